"""Rank and factorisation of cross-products, in column order and with the lost digits counted.

Cross-products square the condition number. So each column's *growth* is measured: the squared
size of the terms that cancel when the columns before it are taken out, over the squared size of
what is left. Rounding errors in that column's pivot are about growth x 2^-53. Where growth is
too large the columns are measured again, in one of two ways; see `factorise`.
"""

from __future__ import annotations

import decimal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import ConvergenceError
from betahat.numerics.arrays import Floats, Mask, Positions, lower_mask
from betahat.numerics.extended import Extended, sharp_product
from betahat.numerics.threads import single_blas

_BLIND = 2.0**44  # past this growth a float64 pivot has hardly a right digit
_MOST_ROUNDS = 8
_FEW_COLUMNS = 64

_Attempt = tuple[Floats, Floats, Floats]  # R, the combinations and the pivots of some columns


@dataclass(frozen=True, slots=True, eq=False)
class Noise:
    """How far each column may be from what it stands for. All are (m,) and free of units.

    A column is dependent when what is left of it could be noise of the columns that cancel.
    """

    floor: Floats  # the norm of the error that arithmetic, or a solver, leaves in a column
    size: Floats  # its norm before centring
    unit: Floats  # the relative precision that it arrived in
    cap: Floats  # the coarsest such precision that counts when this column is judged

    def of(self, combinations: Floats, columns: Positions | slice) -> Floats:
        """The squared noise in each of `combinations` (m, q), judged as those `columns`."""
        rounding = np.minimum(self.unit[:, None], self.cap[columns]) * self.size[:, None]
        errors = combinations * (self.floor[:, None] + rounding)
        return np.vecdot(errors.T, errors.T)

    def select(self, columns: Positions) -> Noise:
        """The noise of some of the columns."""
        return Noise(*(part[columns] for part in (self.floor, self.size, self.unit, self.cap)))


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """Gram-Schmidt on m columns Z under the weights W, done on their cross-products.

    Z @ combinations[:, j] is what is left of column j after the kept columns before it, and
    pivots[j] its weighted sum of squares. For the outcome these are the residual and SSR.
    """

    kept: Positions  # (rank,), rising: the columns that those before them do not reproduce
    triangle: Floats  # (rank, m): each column in the orthonormal basis, so that R'R = Z'WZ
    combinations: Floats  # (m, m), upper triangular with a unit diagonal
    pivots: Floats  # (m,); zero where not kept
    constants: Floats  # (m,): combinations[0], were the columns not centred
    noise: Noise
    centre: Floats  # (m,): what was taken from each column; zero unless column 0 is constant

    @property
    def basis(self) -> Floats:
        """(m, rank): Z @ basis has orthonormal columns under the weights."""
        return self.combinations[:, self.kept] / np.sqrt(self.pivots[self.kept])

    @property
    def uncentred(self) -> Floats:
        """`combinations`, for the columns as the user knows them."""
        return np.concatenate([self.constants[None], self.combinations[1:]])

    @property
    def growth(self) -> Floats:
        """(rank,): the factor by which cancellation magnifies rounding in each kept pivot."""
        return np.square(self.triangle).sum(axis=0) @ np.square(self.basis)

    def select(self, columns: Sequence[int] | Positions) -> Factor:
        """The factor of some of the columns, in the order given, with no pass over the data.

        If the columns are centred, the constant must stay first.
        """
        index = np.asarray(columns, np.intp)
        chosen = self.triangle[:, index]

        def measure(change: Floats, changed: Positions) -> Floats:
            mapped = chosen @ change
            return mapped.T @ mapped

        noise = self.noise.select(index)
        return factorise(chosen.T @ chosen, noise, self.centre[index], 2.0**6, Passes(measure))


@dataclass(frozen=True, slots=True, eq=False)
class Passes:
    """The ways to look at the columns Z again."""

    # The products of Z @ change, given `change` and the columns in which it is not the identity.
    products: Callable[[Floats, Positions], Floats]
    # The weighted sum of squares of each column of Z @ combinations.
    squares: Callable[[Floats], Floats] | None = None
    # Z'WZ in extended precision, if that is worth it; told if float64 cannot resolve a kept column.
    extended: Callable[[bool], Extended | None] = lambda blind: None


def factorise(
    products: Floats,
    noise: Noise,
    centre: Floats,
    allowed: float | Floats,
    again: Passes,
    fine: Extended | None = None,
) -> Factor:
    """Factor Z'WZ so that no pivot's rounding is magnified more than `allowed` times.

    Where it would be, the products are taken `again` in extended precision, or else with each
    doubtful column replaced by what is left of it, which is as accurate as a QR decomposition.
    Where it would not, the last digits are set right from `fine`: `products` with further digits.
    """
    width = len(products)
    norms, change = np.sqrt(products.diagonal()), None
    changed = np.zeros(width, bool)
    for _ in range(_MOST_ROUNDS):
        kept, triangle, local, pivots = _eliminate(products, noise, change)
        combinations = local if change is None else change @ local
        # What float64 leaves unknown in a pivot, and the pivot below which a column is dropped.
        cancelled = _cancelled(norms if change is None else np.sqrt(products.diagonal()), local)
        doubtful = cancelled > allowed * pivots
        if not _all(kept):
            dependent = pivots + cancelled / _BLIND <= noise.of(combinations, slice(None))
            doubtful = np.where(kept, doubtful, ~dependent)
        if change is None and not np.count_nonzero(doubtful & kept):
            if fine is None:
                factor = _as_found(kept, triangle, combinations, pivots, noise, centre)
            else:
                factor = _polish(fine, kept, combinations, noise, centre)
            if not np.count_nonzero(doubtful) or _dependent(factor, doubtful.nonzero()[0], again):
                return factor
        blind = bool((_cancelled(norms, combinations) > _BLIND * pivots)[kept].any())
        if (blind or doubtful.any()) and (extended := again.extended(blind)) is not None:
            return _eliminate_extended(extended, noise, centre)
        if change is not None and not doubtful.any():
            triangle = _solve_triangular(change, triangle.T, transposed=True).T
            return _as_found(kept, triangle, combinations, pivots, noise, centre)
        changed |= doubtful
        change = np.where(doubtful, combinations, np.eye(width) if change is None else change)
        products = again.products(change, np.flatnonzero(changed))
    raise ConvergenceError(
        "The regressors are so nearly collinear that their rank cannot be settled. Centre "
        "variables before raising them to powers, or use poly()."
    )


def _as_found(
    kept: Mask, triangle: Floats, combinations: Floats, pivots: Floats, noise: Noise, centre: Floats
) -> Factor:
    constants, pivots = combinations[0] - centre @ combinations, np.where(kept, pivots, 0.0)
    return Factor(np.flatnonzero(kept), triangle, combinations, pivots, constants, noise, centre)


def _dependent(factor: Factor, columns: Positions, again: Passes) -> bool:
    """Whether the rows leave only noise of these columns. Their products alone cannot tell."""
    if again.squares is None:
        return False
    combinations = factor.combinations[:, columns]
    return _all(again.squares(combinations) <= factor.noise.of(combinations, columns))


def _cancelled(norms: Floats, combinations: Floats) -> Floats:
    """The squared size of the terms in each combination, before they cancel."""
    terms = combinations.T * norms
    return np.vecdot(terms, terms)


def _eliminate(
    products: Floats, noise: Noise, change: Floats | None
) -> tuple[Mask, Floats, Floats, Floats]:
    """Cholesky in float64 that passes over the columns it cannot resolve, or finds dependent.

    Returns the columns kept, R, the combinations and the pivots. A run of columns is tried at
    once, and halved when it fails, so that the work stays in LAPACK.
    """
    width, norms = len(products), np.sqrt(products.diagonal())

    def attempt(rest: Floats, left: Floats | None, run: slice) -> _Attempt | None:
        upper = _cholesky(rest)
        if upper is None:
            return None
        root = upper.diagonal()
        tried, pivots = _inverse(upper / root[:, None]), root * root
        tried = tried if left is None else left @ tried
        unknown = _cancelled(norms, tried) / _BLIND
        blur = noise.of(tried if change is None else change @ tried, run)
        return (upper, tried, pivots) if _all(pivots > np.maximum(unknown, blur)) else None

    if found := attempt(products, None, slice(None)):
        return np.ones(width, bool), *found
    kept, pivots = np.zeros(width, bool), np.zeros(width)
    triangle, combinations = np.zeros((width, width)), np.eye(width)

    def settle(rest: Floats, run: slice) -> None:
        """`rest` has the run's products, and `combinations` its columns, net of those before."""
        if _all(rest.diagonal() > 0) and (found := attempt(rest, combinations[:, run], run)):
            kept[run], (triangle[run, run], combinations[:, run], pivots[run]) = True, found
        else:
            halve(rest, run)

    def halve(rest: Floats, run: slice) -> None:
        if len(rest) == 1 or not np.count_nonzero(rest):
            pivots[run] = np.maximum(rest.diagonal(), 0.0)
            return
        half = len(rest) // 2
        first, second = slice(run.start, run.start + half), slice(run.start + half, run.stop)
        settle(rest[:half, :half], first)
        own = np.flatnonzero(kept[first])
        before = own + run.start
        square = triangle[before[:, None], before]
        known = _solve_triangular(square, rest[own, half:], transposed=True)
        triangle[before, second] = known
        combinations[:, second] -= (combinations[:, before] / square.diagonal()) @ known
        settle(rest[half:, half:] - known.T @ known, second)

    with _two_libraries(width):
        halve(products, slice(0, width))
    return kept, triangle[kept], combinations, pivots


def _all(mask: Mask) -> bool:
    """`mask.all()` at a third of the cost, which counts in a small fit."""
    return np.count_nonzero(mask) == len(mask)


def _polish(fine: Extended, kept: Mask, start: Floats, noise: Noise, centre: Floats) -> Factor:
    """One Newton step from the combinations `start`, given products with further digits."""
    width = len(centre)
    # Powers of two put all columns on one scale. The last row undoes the centring.
    scale = np.ldexp(1.0, np.frexp(np.sqrt(fine.high.diagonal()))[1])
    rows = np.zeros((2, width + 1, width))
    rows[0, :width], rows[0, width] = fine.high, -centre
    rows[1, :width], rows[1, width, 0] = fine.low, 1.0
    rows /= scale
    applied = sharp_product(rows[0], rows[1], start * scale[:, None])
    above, index = lower_mask(width).T, kept.nonzero()[0]
    left = start.T @ (applied[:width] * above)  # what each column keeps of earlier ones
    pivots = np.where(kept, left.diagonal(), 0.0)
    step = np.where(above.T, 0.0, left) / np.where(kept, pivots, np.inf)[:, None]
    applied -= applied @ step
    triangle = np.where(above, applied[:width].T, 0.0).take(index, 0)
    triangle /= np.sqrt(pivots.take(index))[:, None]
    return Factor(index, triangle, start - start @ step, pivots, applied[-1], noise, centre)


def _cholesky(matrix: Floats) -> Any:
    """The upper factor, or None if there is none."""
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None


def _inverse(upper: Floats) -> Floats:
    """Of a triangle, by halves: NumPy's general inverse does eight times the work."""
    if len(upper) <= _FEW_COLUMNS:
        return np.linalg.inv(upper).astype(np.float64, copy=False)
    half, found = len(upper) // 2, np.zeros(upper.shape)
    found[:half, :half], found[half:, half:] = map(
        _inverse, (upper[:half, :half], upper[half:, half:])
    )
    found[:half, half:] = -found[:half, :half] @ (upper[:half, half:] @ found[half:, half:])
    return found


def _two_libraries(width: int) -> AbstractContextManager[None]:
    """NumPy and SciPy each bring a BLAS, and their threads spin while the other one works."""
    if width <= _FEW_COLUMNS:
        return nullcontext()
    import scipy.linalg  # noqa: F401

    return single_blas()


def _solve_triangular(upper: Floats, right: Floats, transposed: bool = False) -> Floats:
    from scipy.linalg import solve_triangular

    return solve_triangular(upper, right, trans=int(transposed), check_finite=False)


def _eliminate_extended(products: Extended, noise: Noise, centre: Floats) -> Factor:
    """The same elimination in 40 decimal digits, rounded to float64 only at the end."""
    width = len(centre)
    exact: Any = np.frompyfunc(decimal.Decimal.from_float, 1, 1)
    kept, pivots, triangle = [], np.zeros(width), np.zeros((width, width))
    with decimal.localcontext(decimal.Context(prec=40)):
        rest = exact(products.high) + exact(products.low)
        left = exact(np.eye(width))
        for j in range(width):
            limit = noise.of(left[:, j : j + 1].astype(float), np.array([j]))[0]
            if float(rest[j, j]) > limit:
                kept.append(j)
                pivots[j], triangle[j, j:] = rest[j, j], rest[j, j:] / rest[j, j].sqrt()
                share = rest[j, j + 1 :] / rest[j, j]
                rest[j + 1 :, j + 1 :] -= np.outer(rest[j, j + 1 :], share)
                left[: j + 1, j + 1 :] -= np.outer(left[: j + 1, j], share)
        constants = (left[0] - exact(centre) @ left).astype(float)
    index = np.array(kept, np.intp)
    return Factor(index, triangle[index], left.astype(float), pivots, constants, noise, centre)
