"""A problem's blocks, in the coordinates that the solvers want."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.estimators.quantile.approach import WIDE
from betahat.estimators.quantile.passes import Passes
from betahat.estimators.quantile.rows import Regressors, Rows, one_in, stack
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.block import Block, Coded
from betahat.sources.base import total

_MANY_LEVELS = 10  # in a wide model, a factor with more stays codes
_DENSE_WORK = 3_000_000  # rows times terms squared; codes need numba, which so few do not repay
_MOST_INFLATION = 1e8
_PART_CELLS = 2**19  # the most numbers that are written out at a time


@dataclass(frozen=True, eq=False)
class _Factor:
    """Where a factor's dummies go. Both arrays end in an entry for the code -1."""

    piece: int
    places: Codes
    scales: Floats  # zero for a dummy that was dropped


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The solver's regressors x = z @ directions, and its outcome. It holds no rows.

    They are orthonormal, but that large factors are only scaled, so as to stay sparse.
    """

    directions: Floats  # (m, k)
    lift: Floats  # (k, k): from the solver's coefficients to the terms'
    centre: Floats | None  # the problem's, but a median for the outcome, which outliers do not move
    outcome: int
    dense: Floats  # (m, p + 1): gives the first p regressors, and the outcome
    factors: tuple[_Factor, ...]
    split: int  # see `Regressors`
    orthonormal: Floats  # (m, k)

    @property
    def shift(self) -> float:
        """What is taken from the outcome."""
        return 0.0 if self.centre is None else float(self.centre[self.outcome])

    def y(self, block: Block) -> Floats:
        """The solver's outcome: the block's last column, less the shift."""
        return np.subtract(np.asarray(block.pieces[-1]), self.shift, dtype=np.float64)

    def rows(self, block: Block) -> Iterator[Rows]:
        """The block's rows, a part at a time."""
        step = max(block.rows, 1) if self.factors else max(_PART_CELLS // self.dense.shape[1], 2048)
        parts = -(-block.rows // step) or 1
        for part in range(parts):
            span = slice(block.rows * part // parts, block.rows * (part + 1) // parts)
            yield self._convert(_cut(block, span, self.centre))

    def thinned(self, stride: int, block: Block) -> list[Rows]:
        """The block's rows that `one_in` picks. No others are read."""
        index = one_in(stride, block.start, block.rows)
        return [
            replace(self._convert(_cut(block, index, self.centre)), position=block.start + index)
        ]

    def _convert(self, block: Block) -> Rows:
        mapped = products.combine(block, self.dense)
        cost = np.ones(block.rows) if block.weights is None else np.array(block.weights)
        if not self.factors:
            return Rows.of(Regressors.of(mapped[:-1]), mapped[-1], cost, block.start)
        shape = (len(self.factors), block.rows)
        places, values = np.empty(shape, np.int32), np.empty(shape)
        for f, factor in enumerate(self.factors):
            coded = block.pieces[factor.piece]
            assert isinstance(coded, Coded)
            places[f], values[f] = factor.places[coded.codes], factor.scales[coded.codes]
            if coded.values is not None:
                values[f] *= coded.values
        x = Regressors(mapped[:-1], places, values, len(self.lift), self.split)
        # The lengths of these x would overlook a reference level, however rare.
        squares = products.squared_norms(block, self.orthonormal)
        return Rows.of(x, mapped[-1], cost, block.start, squares)


def _cut(block: Block, span: slice | Positions, centre: Floats | None) -> Block:
    pieces = tuple(p.cut(span) if isinstance(p, Coded) else p[span] for p in block.pieces)
    weights = None if block.weights is None else block.weights[span]
    rows, start = len(pieces[-1]), block.start + getattr(span, "start", 0)  # type: ignore[arg-type]
    return Block(pieces, rows, block.compiled, start, weights, centre=centre)


def coordinates(ols: Estimate) -> Coordinates:
    """The coordinates for the terms that least squares kept."""
    problem, k = ols.problem, len(ols.columns)
    width, head = len(problem.names), problem.sample.head(1024)
    centre = problem.netting.centre
    if centre is not None:
        centre, early = centre.copy(), np.array(head.pieces[-1], np.float64)
        early.partition(len(early) // 2)
        centre[ols.outcome] = early[len(early) // 2]

    directions, lift, factors, count, split = ols.directions, ols.lift, [], k, k
    if large := _large_factors(ols, head):
        dummies, triangle = np.concatenate([kept for _, _, kept in large]), problem.factor.triangle
        plain = ols.columns[~np.isin(ols.columns, dummies)]
        count, split = len(plain), k - len(large[-1][2])
        places, scales = np.zeros(width + 1, np.int32), np.zeros(width + 1)
        places[dummies] = np.arange(count, k)
        scales[dummies] = 1 / np.linalg.norm(triangle, axis=0)[dummies]
        directions = np.zeros((width, k))
        directions[dummies, places[dummies]] = scales[dummies]
        upper = np.linalg.qr(triangle[:, plain]).R
        directions[plain, :count] = np.linalg.inv(upper * np.sign(upper.diagonal())[:, None])
        lift = directions[ols.columns]
        if centre is not None:
            lift[0] -= centre @ directions
        for piece, span, kept in large:
            span = np.append(span, width)  # a row without a dummy has a zero in the first place
            factors.append(_Factor(piece, np.maximum(places[span], places[kept[0]]), scales[span]))
    dense = np.zeros((width, count + 1))
    dense[:, :count], dense[ols.outcome, count] = directions[:, :count], 1.0
    return Coordinates(
        directions, lift, centre, ols.outcome, dense, tuple(factors), split, ols.directions
    )


def _large_factors(ols: Estimate, head: Block) -> list[tuple[int, Positions, Positions]]:
    """The factors that stay codes, the largest last: piece, columns, and columns not dropped."""
    k = len(ols.columns)
    if k < WIDE or ols.problem.sample.rows * k**2 <= _DENSE_WORK:
        return []
    large, j = [], 0
    for p, piece in enumerate(head.pieces):
        span = np.arange(j, j := j + (piece.size if isinstance(piece, Coded) else 1))
        if len(span) > _MANY_LEVELS and len(kept := span[np.isin(span, ols.columns)]):
            large.append((p, span, kept))
    # A code's column is not made orthogonal to the others, and ties are told from rounding only
    # to within eps times its variance inflation factor.
    inflation = np.vecdot(ols.directions, ols.directions) * (ols.problem.factor.triangle**2).sum(0)
    if any(inflation[kept].max() > _MOST_INFLATION for _, _, kept in large):
        return []
    return sorted(large, key=lambda factor: len(factor[2]))


@dataclass(frozen=True, eq=False)
class ProblemTable:
    """The `Table` of a problem."""

    passes: Passes
    coordinates: Coordinates

    @property
    def count(self) -> int:
        return self.passes.problem.sample.rows

    @property
    def level(self) -> Floats:
        level = np.zeros(len(self.coordinates.lift))
        if self.coordinates.centre is not None:  # the first regressor is then the constant
            level[0] = 1 / self.coordinates.directions[0, 0]
        return level

    def reduce[S](self, summarise: Callable[[Rows], S]) -> S:
        rows = self.coordinates.rows
        return self.passes.reduce(lambda block: total(map(summarise, rows(block))))

    def thinned(self, stride: int) -> Rows | None:
        if self.coordinates.factors:
            return None
        return stack(self.passes.reduce(partial(self.coordinates.thinned, stride)))
