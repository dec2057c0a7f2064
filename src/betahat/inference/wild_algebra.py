"""The wild cluster bootstrap from sums by cluster, so that a draw costs nothing per row.

After Roodman, MacKinnon, Nielsen and Webb (2019). Hypotheses arrive standardised: `shift` (q,) is
the estimate less its hypothesised value, in coordinates where the regressors are orthonormal. Each
statistic is a Wald form without CR1's constant factor, which cancels from the comparison.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.numerics.arrays import Codes, Floats, Mask
from betahat.numerics.threads import map_ordered, single_blas

if TYPE_CHECKING:
    from betahat.variance.spill import Spill

WEIGHTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
_CHUNK_CELLS = 2**16
_FEW_CLUSTERS = 100
_KEPT_CELLS = 2**24  # multipliers, at a byte each
_MOST_CELLS = 2**21  # past the cache, a chunk still has some draws if memory allows


@dataclass(frozen=True, slots=True, eq=False)
class Draws:
    """One multiplier per cluster and draw. Unless they are few, they are made anew for each use."""

    clusters: int
    reps: int
    weights: str
    seed: int
    ranks: Codes | None = None  # which of the random rows each cluster takes
    _kept: dict[tuple[int, int], Any] = field(default_factory=dict, init=False)  # by chunk

    @property
    def exhaustive(self) -> bool:
        """Whether there are so few patterns that each is taken once."""
        return self.clusters < 63 and len(WEIGHTS[self.weights]) ** self.clusters <= self.reps

    @property
    def count(self) -> int:
        return len(WEIGHTS[self.weights]) ** self.clusters if self.exhaustive else self.reps

    def map(self, work: Callable[[Floats], Floats], least: int = 1) -> Floats:
        """`work` on chunks of multipliers (G, draws), joined along the last axis.

        A chunk has `least` draws if memory allows. That does not change the multipliers.
        """
        values = WEIGHTS[self.weights]
        step = max(_CHUNK_CELLS // self.clusters, min(_MOST_CELLS // self.clusters, 16), 1)
        length = step * max(min(least, _MOST_CELLS // 4 // self.clusters) // step, 1)

        def chunk(first: int) -> Floats:
            if (drawn := self._kept.get((first, length))) is None:
                starts = range(first, min(first + length, self.count), step)
                drawn = np.hstack([self._drawn(at, min(step, self.count - at)) for at in starts])
                if self.clusters * self.count <= _KEPT_CELLS:
                    self._kept[first, length] = drawn
            return work(values.take(drawn) if len(values) > 2 else drawn.astype(np.float64))

        if self.count <= length:
            return chunk(0)
        # On few clusters the work is many short calls, and threads would only wait for each other.
        each = map_ordered if self.clusters > _FEW_CLUSTERS else map
        with single_blas():
            return np.concatenate(list(each(chunk, range(0, self.count, length))), axis=-1)

    def _drawn(self, start: int, count: int) -> Any:
        """(G, count) from draw `start` on: signs, or else positions among the weights."""
        kinds, cells = len(WEIGHTS[self.weights]), self.clusters * count
        if self.exhaustive:
            places = kinds ** np.arange(self.clusters)[:, None]
            rows = (np.arange(start, start + count) // places % kinds).astype(np.uint8)
        else:
            random = np.random.default_rng([self.seed, start])
            if kinds > 2:
                rows = random.integers(kinds, size=cells, dtype=np.uint8)
            else:
                bits = np.frombuffer(random.bytes(cells // 8 + 1), np.uint8)
                rows = np.unpackbits(bits, count=cells)
            rows = rows.reshape(-1, count)[slice(None) if self.ranks is None else self.ranks]
        return rows if kinds > 2 else rows.view(np.int8) * 2 - 1


def wald(numerators: Floats, covariances: Floats) -> Floats:
    """n' C^-1 n for n (q, draws) and C (q, q, draws); infinite where C is singular."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = (numerators * _solve(covariances, numerators[:, None])[:, 0]).sum(axis=0)
    return np.where(found >= 0, found, np.inf)


def _solve(matrices: Floats, right: Floats) -> Floats:
    """Elimination on semidefinite (p, p, draws) and (p, t, draws); a singular draw gives NaN."""
    p = len(matrices)
    both = np.concatenate([matrices, right], axis=1)
    for j in range(p):
        both[j] /= both[j, j].copy()
        for i in range(p):
            if i != j:
                both[i] -= both[i, j] * both[j]
    return both[:, p:]


def _constant(multipliers: Floats) -> Mask:
    if len(multipliers) > 48:  # such a draw never comes
        return np.zeros(multipliers.shape[1], bool)
    return (multipliers == multipliers[0]).all(axis=0)


@dataclass(frozen=True, slots=True, eq=False)
class Polynomials:
    """For least squares: each draw's numerators and covariances, as polynomials in one distance.

    The restricted residual is e + distance * z, so both are found once and serve every null.
    """

    numerators: Floats  # (2, q, draws): constant and linear terms
    covariances: Floats  # (3, q, q, draws)
    tied: Mask  # draws that only rescale the data, and so give the sample's own statistic

    def __call__(self, distance: float) -> Floats:
        terms = self.covariances
        found = wald(
            self.numerators[0] + distance * self.numerators[1],
            terms[0] + distance * (terms[1] + distance * terms[2]),
        )
        found[self.tied] = np.inf
        return found


def least_squares(
    sums: Floats, tested: Floats, heading: Floats, spill: Spill | None, draws: Draws
) -> Polynomials:
    """The draws of the restricted bootstrap, for shifts along the unit vector `heading` (q,).

    With orthonormal regressors x and d = x @ tested, (k, q), `sums` (1 + q, G, k) holds each
    cluster's weighted sums of x e and of x d. `spill` is from [e, d @ heading] to d.
    """
    _, count, k = sums.shape
    q = tested.shape[1]
    residual = np.stack([sums[0], np.tensordot(heading, sums[1:], 1)])  # (2, G, k)
    own = np.ascontiguousarray((residual @ tested).swapaxes(1, 2))  # (2, q, G)
    gathering = np.ascontiguousarray(residual.swapaxes(1, 2)).reshape(2 * k, count)
    fitting = sums[1:].reshape(q * count, k)

    def work(multipliers: Floats) -> Floats:
        size = multipliers.shape[1]
        moved = (gathering @ multipliers).reshape(2, k, size)
        scores = own[..., None] * multipliers
        scores -= (fitting @ moved).reshape(scores.shape)
        if spill is not None:
            for part in range(2):
                placed = np.zeros((2, count, size))
                placed[part] = multipliers
                scores[part] -= (spill @ placed.reshape(-1, size)).reshape(q, count, size)
        first, mixed, second = (
            np.einsum("sgb,tgb->stb", scores[i], scores[j]) for i, j in ((0, 0), (0, 1), (1, 1))
        )
        parts = (tested.T @ moved, first, mixed + mixed.swapaxes(0, 1), second)
        return np.vstack([*(part.reshape(-1, size) for part in parts), _constant(multipliers)])

    found = draws.map(work)
    return Polynomials(
        found[: 2 * q].reshape(2, q, -1), found[2 * q : -1].reshape(3, q, q, -1), found[-1] > 0
    )


@dataclass(frozen=True, slots=True, eq=False)
class Instrumented:
    """For 2SLS: Davidson and MacKinnon's (2010) wild restricted efficient bootstrap.

    Variables are given by their coordinates in an orthonormal basis of c columns, whose first
    `exogenous` span the exogenous regressors and whose first L span all the instruments. The first
    stage is refitted under each null, so every distance needs its own round of draws.
    """

    grams: Floats  # (G, L, c) each cluster's products of the instruments with the basis
    exogenous: int
    endogenous: Floats  # (c, p)
    residual: Floats  # (c,)
    moving: Floats  # (c,) what a unit of distance adds to the restricted residual
    tested: Floats  # (L, q) the contrasts, as they act on the projected fit
    first: int  # `tested` is zero before this row, which is 0 or `exogenous`
    spill: Spill | None  # from the basis to the instruments from `first` on
    draws: Draws

    def __call__(self, distance: float) -> Floats:
        count, size, _ = self.grams.shape
        split, first = self.exogenous, self.first
        restricted = self.residual + distance * self.moving
        # The first stage holds the restricted residual fixed, which is what makes it efficient.
        outside = restricted[size:]
        loading = outside @ self.endogenous[size:] / max(float(outside @ outside), 1e-300)
        stage = self.endogenous[:size] - np.outer(restricted[:size], loading)
        errors = np.column_stack([restricted, self.endogenous])
        errors[:size, 1:] -= stage
        sums = self.grams @ errors  # (G, L, 1 + p)
        gathering = np.ascontiguousarray(sums.reshape(count, -1).T)
        own = np.ascontiguousarray(sums[:, first:]).reshape(count, -1)
        fitting = np.ascontiguousarray(self.grams[:, first:, :size]).reshape(count, -1)
        on_exogenous, on_endogenous = self.tested[:split], self.endogenous[:size].T @ self.tested

        def work(multipliers: Floats) -> Floats:
            draws = multipliers.shape[1]
            moved = (gathering @ multipliers).reshape(size, -1, draws)
            outcome, projected = moved[:, 0], moved[:, 1:] + stage[:, :, None]
            shared, excluded = projected[:split], projected[split:]
            right = np.concatenate(
                [
                    np.einsum("lpb,lb->pb", excluded, outcome[split:])[:, None],
                    on_endogenous[:, :, None] - np.einsum("lpb,lq->pqb", shared, on_exogenous),
                ],
                axis=1,
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                solved = _solve(np.einsum("lpb,lrb->prb", excluded, excluded), right)
            slopes = solved[:, 0]
            influence = np.concatenate(  # (L - first, q, draws): each contrast is influence' Z'u
                [
                    np.repeat(on_exogenous[first:, :, None], draws, axis=2),
                    np.einsum("lpb,pqb->lqb", excluded, solved[:, 1:]),
                ]
            )
            # A draw's residual is multipliers * (errors @ mixture) - Z @ fitted.
            mixture = np.vstack([np.ones(draws), -slopes])
            fitted = stage @ slopes
            fitted[:split] += outcome[:split] - np.einsum("lpb,pb->lb", shared, slopes)
            scores = np.empty((influence.shape[1], count, draws))
            for score, weight in zip(scores, influence.swapaxes(0, 1)):
                np.matmul(own, (weight[:, None] * mixture).reshape(-1, draws), out=score)
                score *= multipliers
                score -= fitting @ (weight[:, None] * fitted).reshape(-1, draws)
            if self.spill is not None:
                placed = (errors @ mixture)[:, None] * multipliers
                spilt = (self.spill @ placed.reshape(-1, draws)).reshape(-1, count, draws)
                scores -= np.einsum("lqb,lgb->qgb", influence, spilt)
            found = wald(
                np.einsum("lqb,lb->qb", influence, outcome[first:]),
                np.einsum("sgb,tgb->stb", scores, scores),
            )
            found[_constant(multipliers) & (multipliers[0] == 1)] = np.inf  # the sample itself
            return found

        return self.draws.map(work, 1024 if self.spill is None else 1)
