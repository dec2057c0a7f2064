"""The passes over the data that the covariances share: scores by row, and sums by cluster."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.moments.estimate import Estimate, Scores
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.block import Block, Coded
from betahat.numerics.reader import reader

# Cross-products of the columns as they are lose this factor at most, when turned afterwards.
_STEADY = 2.0**13
_FEW_DUMMIES = 6


def block_scores(scores: Scores, block: Block) -> Floats:
    """(width, rows): w e times the columns of `scores`; its `directions` turn them into w e q."""
    values = products.dense(scores(block))
    factor = scores.residual @ values
    values *= factor if block.weights is None else factor * block.weights
    return values


def row_scores(estimate: Estimate) -> Floats:
    """(k, n): w e q for each row."""
    scores = estimate.scores()
    return estimate.problem.collect(lambda block: scores.directions.T @ block_scores(scores, block))


@dataclass(frozen=True, slots=True, eq=False)
class Grouping:
    """`count` groups of rows: the levels of an identifier or of several crossed, or given codes."""

    count: int
    sizes: Mapping[str, int] = field(default_factory=dict)
    codes: Codes | None = None  # (n,), -1 for a row in no group

    def of(self, block: Block) -> Coded:
        if self.codes is not None:
            return Coded(self.codes[block.span], self.count)
        first, *others = self.sizes
        codes = block.ids[first]
        for name in others:
            codes = codes * np.int32(self.sizes[name]) + block.ids[name]
        return Coded(codes, self.count)


def group_scores(estimate: Estimate, groupings: Sequence[Grouping]) -> list[Floats]:
    """For each grouping, (count, k): the sum of w e q over each group. One pass serves all."""
    scores = estimate.scores()
    ends = list(itertools.accumulate((grouping.count for grouping in groupings), initial=0))
    spans = [slice(*pair) for pair in itertools.pairwise(ends)]

    def add(block: Block, sums: Floats) -> None:
        groups = [(grouping.of(block), sums[span]) for grouping, span in zip(groupings, spans)]
        products.add_group_sums(scores(block), groups, block.weights, scores.residual)

    sums = estimate.problem.accumulate((ends[-1], scores.width), add) @ scores.directions
    return [sums[span] for span in spans]


def lone_scores(estimate: Estimate, grouped: Codes | None) -> Floats:
    """(k, k): the cross-products of the scores of the rows that are in no group of `grouped`."""
    scores = estimate.scores()

    def add(block: Block, sums: Floats) -> None:
        scale = None if block.weights is None else np.square(block.weights)
        if grouped is not None:
            scale = (grouped[block.span] < 0) * (1.0 if scale is None else scale)
        products.add_gram(scores(block), sums, scale, scores.residual)

    sums = estimate.problem.accumulate((scores.width, scores.width), add)
    return scores.directions.T @ sums @ scores.directions


def side_by_side(problem: Problem, compute: Callable[[Block], Floats], width: int) -> Floats:
    """(n, width) from each block's (rows, width), so that rows can be picked in any order fast."""
    whole = f"V{8 * width}"  # `collect` wants one element a row
    joined = problem.collect(lambda block: np.ascontiguousarray(compute(block)).view(whole)[:, 0])
    return joined[:, None].view(np.float64)


def in_rows(problem: Problem, matrix: Floats) -> Floats:
    """(n, c): the columns times `matrix`."""

    def rows(block: Block) -> Floats:
        out = np.empty((block.rows, matrix.shape[1]))
        for span, slab in reader(block).slabs():
            np.matmul(slab.T, matrix, out=out[span])
        return out

    return side_by_side(problem, rows, matrix.shape[1])


def sums_cheaply(problem: Problem, matrix: Floats, count: int, further: int = 0) -> bool:
    """Whether `cluster_grams`, widened by `further` columns, is better than holding the rows."""
    c, rows = matrix.shape[1], problem.sample.rows
    if count * (c + 4 * further) > 2 * rows or count * (c + further) ** 2 > 2**25:
        return False
    if c <= 16 or not _sums_raw(problem, matrix, count):
        return c <= 16
    return sum(1 if _is_wide(p) else _size(p) for p in problem.sample.head(1).pieces) <= 16


def cluster_grams(
    problem: Problem, name: str, matrix: Floats, powers: int = 1, dummies: Sequence[Coded] = ()
) -> tuple[Floats, Floats]:
    """Each cluster's cross-products (powers, G, c, c) of the columns times `matrix` (m, c).

    With one power they are weighted as the fit is. With more, the i-th has the frequency weights
    times the analytic weights to the power i. The same pass gives the columns' weighted products
    (size, c) with the sum of `dummies`, which have a row for each of the sample's.
    """
    count = problem.sample.size(name)
    raw = _sums_raw(problem, matrix, count)
    width, size = matrix.shape[0 if raw else 1], dummies[0].size if dummies else 0

    def summarise(run: Iterable[Block]) -> tuple[Floats, Floats]:
        packed, sums = np.zeros((powers, count, width * (width + 1) // 2)), np.zeros((size, width))
        for block in run:
            scales = [block.weights]
            if powers > 1:
                assert block.weights is not None
                analytic = block.weights if block.freq is None else block.weights / block.freq
                scales = [block.freq, block.weights, block.weights * analytic]
            if not raw:
                block = block.holding(products.combine(block, matrix))
            elif dummies:  # take the effects out once, not twice
                block = block.holding(products.dense(block))
            _add_grams(block, block.ids[name], scales, packed)
            if dummies:
                groups = [(coded.cut(block.span), sums) for coded in dummies]
                products.add_group_sums(block, groups, block.weights)
        return packed, sums

    packed, sums = problem.fold(summarise, least_rows=4 * (powers * count * width + size))
    index = np.arange(width)
    grams = packed.take(_packed(index[:, None], index), axis=2)
    return (matrix.T @ grams @ matrix, sums @ matrix) if raw else (grams, sums)


def _sums_raw(problem: Problem, matrix: Floats, count: int) -> bool:
    """Whether to sum the columns as they are, and turn each cluster's cross-products afterwards."""
    triangle = problem.factor.triangle
    growth = np.square(triangle).sum(axis=0) @ np.square(matrix)
    steady = (growth <= _STEADY * np.square(triangle @ matrix).sum(axis=0)).all()
    m, c = matrix.shape
    return bool(steady) and m <= c + 4 and 20 * count * m <= problem.sample.rows


def _packed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where entry (a, b) of a symmetric matrix lies in its lower triangle, read by rows."""
    high = np.maximum(a, b)
    return high * (high + 1) // 2 + np.minimum(a, b)


def _size(piece: object) -> int:
    return piece.size if isinstance(piece, Coded) else 1


def _is_wide(piece: object) -> bool:
    return _size(piece) > _FEW_DUMMIES


def _add_grams(block: Block, codes: Codes, scales: list[Floats | None], sums: Floats) -> None:
    """Add each row's packed outer product, times each scale, to its cluster's row of `sums`."""
    if not block.compiled:
        a, b = np.tril_indices(block.width)
        for rows, slab in reader(block).slabs():
            cells = (codes[rows].astype(np.intp) * len(a) + np.arange(len(a))[:, None]).ravel()
            pairs = slab[a] * slab[b]
            for scale, table in zip(scales, sums):
                np.add.at(
                    table.ravel(), cells, (pairs if scale is None else pairs * scale[rows]).ravel()
                )
        return
    from betahat.variance import sum_kernels

    # A wide factor's dummies stay codes: a row has one of them, so it is one column that moves.
    starts = np.cumsum([0, *map(_size, block.pieces)])
    moving = {} if block.effects else {j: p for j, p in enumerate(block.pieces) if _is_wide(p)}
    places = np.concatenate(
        [
            np.arange(starts[j], starts[j] + 1 if j in moving else starts[j + 1])
            for j in range(len(starts) - 1)
        ]
    )
    pieces, shifts = list(block.pieces), np.zeros((len(moving), block.rows), np.int32)
    for shift, (j, coded) in zip(shifts, moving.items()):
        assert isinstance(coded, Coded)
        pieces[j] = coded.codes >= 0 if coded.values is None else (coded.codes >= 0) * coded.values
        np.maximum(coded.codes, 0, out=shift)
    centre = None if block.centre is None else block.centre[places]
    which = np.searchsorted(places, starts[list(moving)])
    codes = np.require(codes, np.int32, ["C", "W"])
    for rows, slab in reader(replace(block, pieces=tuple(pieces), centre=centre)).slabs():
        for scale, table in zip(scales, sums):
            factor = np.ones(slab.shape[1]) if scale is None else np.array(scale[rows], np.float64)
            if moving:
                moved = np.ascontiguousarray(shifts[:, rows])
                sum_kernels.add_moving(slab, factor, codes[rows], places, which, moved, table)
            else:
                sum_kernels.add_products(slab, factor, codes[rows], table)
