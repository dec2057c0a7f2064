"""The passes over the data that the covariances share: scores by row, and summed by group."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.moments import windows
from betahat.moments.estimate import Estimate, Scores
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, Coded
from betahat.numerics.reader import reader
from betahat.sources.base import ByRow


def balanced(estimate: Estimate) -> tuple[Scores, float]:
    """Scores whose squares stay in range whatever the units, and what to divide the weights by.

    The residual is made small and the directions large by the same factor, so q e is unchanged.
    """
    scores, sample = estimate.scores(), estimate.problem.sample
    unit, size = sample.weight_total / sample.nobs, estimate.ss_resid
    if 1e-30 < unit < 1e30 and not (0 < size < 1e-60 or size > 1e60):
        return scores, 1.0
    size = np.sqrt(size) / np.sqrt(unit) if size > 0 else 1.0
    return replace(
        scores, residual=scores.residual / size, directions=scores.directions * size * unit
    ), unit


def block_scores(scores: Scores, block: Block, unit: float = 1.0) -> Floats:
    """(width, rows): w e times the columns of `scores`; its `directions` turn them into w e q."""
    values = products.dense(scores(block))
    factor = scores.residual @ values
    values *= factor if block.weights is None else factor * (block.weights / unit)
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
    codes: ByRow | None = None  # (n,), -1 for a row in no group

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


def squared_scores(estimate: Estimate, name: str) -> Floats:
    """(k, k): the cross-products of the clusters' scores, for an identifier that has windows."""
    scores = estimate.scores()

    def add(block: Block, coded: Coded, table: Floats) -> None:
        products.add_group_sums(scores(block), [(coded, table)], block.weights, scores.residual)

    return windows.squared_sums(estimate.problem, name, scores.directions, add)


def lone_scores(estimate: Estimate, grouped: ByRow | None) -> Floats:
    """(k, k): the cross-products of the scores of the rows that are in no group of `grouped`."""
    scores, unit = balanced(estimate)

    def add(block: Block, sums: Floats) -> None:
        scale = None if block.weights is None else np.square(block.weights / unit)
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
