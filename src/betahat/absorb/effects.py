"""An absorbed effect, and its parts: the sets of dummies or slopes, made orthogonal by level."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Floats, frozen, product
from betahat.numerics.threads import map_ordered

EPS = float(np.finfo(np.float64).eps)

# Below this many rows NumPy is about as quick as the kernels, and spares loading numba.
KERNEL_ROWS = 2**14
_THREADED_ROWS = 400_000

# A slope variable that varies within a level by less than this share of its size is constant.
FLAT = 64 * EPS


@dataclass(frozen=True, slots=True, eq=False)
class Effect:
    """One absorbed effect: a dummy per level, and a slope per level for each of `slopes`.

    `codes` (n,) lie in 0..size-1, and every level is present. Each slope variable is (n,).
    """

    name: str
    codes: Codes
    size: int
    slopes: tuple[Floats, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """One column per level: `values` on the level's rows (ones if None), and zero elsewhere.

    The parts of one effect are orthogonal. A slope's `values` are its variable over `unit`, less
    `loadings[j][codes]` times the values of the effect's part j, for each earlier part.
    """

    codes: Codes
    values: Floats | None
    squares: Floats  # (size,) weighted sums of squared values; 0 where there is nothing to fit
    loadings: tuple[Floats, ...] = ()
    unit: float = 1.0  # a power of two that keeps the variable's squares within float64

    @property
    def size(self) -> int:
        return len(self.squares)


@dataclass(frozen=True, slots=True, eq=False)
class Tally:
    """The rows of each level of an effect, and whether its codes never fall from row to row."""

    counts: NDArray[np.uint32]
    in_order: bool


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 where a value is not positive."""
    return 1.0 / np.where(values > 0, values, np.inf)


def unsigned(codes: Codes) -> NDArray[np.uint32]:
    """Codes as the kernels take them."""
    return frozen(codes.astype(np.int32, copy=False)).view(np.uint32)


NONE = frozen(np.empty(0))  # what a kernel is given in place of None


def aligned(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no four lanes straddle two."""
    room = np.zeros(math.prod(shape) + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + math.prod(shape)].reshape(shape)


def tally(codes: Codes, size: int) -> Tally:
    if len(codes) < KERNEL_ROWS:
        counts = np.bincount(codes, minlength=size).astype(np.uint32)
        return Tally(counts, bool((codes[1:] >= codes[:-1]).all()))
    from betahat.absorb import level_kernels

    counts = np.zeros(size, dtype=np.uint32)
    return Tally(counts, level_kernels.count(unsigned(codes), counts))


def level_sums(codes: Codes, size: int, *factors: Floats | None) -> Floats:
    """By level, the sum of the product of up to three factors, of which None stands for ones."""
    given = [factor for factor in factors if factor is not None]
    if not given:
        return tally(codes, size).counts.astype(np.float64)
    if len(codes) < KERNEL_ROWS:
        return np.bincount(codes, product(*given), size).astype(np.float64, copy=False)
    from betahat.absorb import level_kernels

    totals = np.zeros(size)
    level_kernels.add_products(unsigned(codes), *[*map(frozen, given), NONE, NONE][:3], totals)
    return totals


def _subtract(values: Floats, part: Part, table: Floats) -> None:
    if len(values) < KERNEL_ROWS:
        values -= table[part.codes] * (1.0 if part.values is None else part.values)
        return
    from betahat.absorb import level_kernels

    factor = NONE if part.values is None else frozen(part.values)
    level_kernels.subtract(unsigned(part.codes), table, factor, values)


def split(effect: Effect, counts: NDArray[np.uint32], weights: Floats | None) -> list[Part]:
    """The effect's dummies, then each of its slopes net of the parts before it."""
    codes, size = effect.codes, effect.size
    totals = counts.astype(np.float64) if weights is None else level_sums(codes, size, weights)
    parts = [Part(codes, None, totals)]
    for variable in effect.slopes:
        unit = math.ldexp(0.5, math.frexp(max(variable.max(), -variable.min()))[1])
        values = np.divide(variable, unit, dtype=np.float64)
        loadings = [np.zeros(size) for _ in parts]
        # The second round removes what rounding left of a large mean, such as a date's.
        for _ in range(2):
            for part, loading in zip(parts, loadings):
                step = level_sums(codes, size, weights, values, part.values)
                step *= reciprocal(part.squares)
                _subtract(values, part, step)
                loading += step
        squares = level_sums(codes, size, weights, values, values)
        removed = sum(loading**2 * part.squares for part, loading in zip(parts, loadings))
        flat = squares <= FLAT**2 * removed
        if flat.any():
            squares[flat] = 0.0
            values[flat[codes]] = 0.0
        parts.append(Part(codes, values, squares, tuple(loadings), unit))
    return parts


def for_each[T, R](work: Callable[[T], R], items: Sequence[T], nobs: int) -> list[R]:
    """`work` on each item, on threads if passes over `nobs` rows are long enough to gain."""
    return list((map_ordered if nobs >= _THREADED_ROWS else map)(work, items))
