"""What a scatter plot needs of any number of rows: some of the points, and means by bin."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.errors import OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block

MOST_POINTS = 2000
_BINS = 30
_MOST_BINS = 1000

Reduce = Callable[[Callable[[Block], Any]], Any]  # such as `Problem.reduce`


@dataclass(frozen=True, slots=True, eq=False)
class Cloud:
    """The points of one scatter plot: all `rows`, or a random choice of them."""

    x: Floats
    y: Floats
    weights: Floats
    rows: int
    means: Floats | None  # (2, bins): weighted means of x and y, over all rows, in bins of x


def chosen_rows(rows: int) -> Positions:
    """The rows to draw, in order. A regular stride would fall in step with a panel."""
    if rows <= MOST_POINTS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))


def within(chosen: Positions, block: Block) -> Positions:
    """Those of the `chosen` rows that are in a block, counted from its start."""
    first, last = np.searchsorted(chosen, [block.start, block.start + block.rows])
    return chosen[first:last] - block.start


def clouds(
    reduce: Reduce, rows: int, pairs: Callable[[Block], Floats], bins: int | None = None
) -> list[Cloud]:
    """A cloud for each of the q pairs x, y that `pairs` gives for a block, as (2q, rows).

    By default only clouds with too many points to draw are binned; `bins=0` never bins.
    """
    if bins is None:
        bins = _BINS if rows > MOST_POINTS else 0
    if isinstance(bins, bool) or not isinstance(bins, numbers.Integral) or bins < 0:
        raise OptionError(f"`bins` is a whole number, or 0 for no bins; got {bins!r}.")
    if bins > _MOST_BINS:
        raise OptionError(f"`bins` is at most {_MOST_BINS:,}; got {bins:,}.")
    chosen = chosen_rows(rows)

    def pick(block: Block) -> list[Floats]:
        here = within(chosen, block)
        weights = np.ones(len(here)) if block.weights is None else block.weights[here]
        return [np.vstack([pairs(block)[:, here], weights])]

    points = np.hstack(reduce(pick))
    xs, ys, weights = points[:-1:2], points[1::2], points[-1]
    found = [Cloud(x, y, weights, rows, None) for x, y in zip(xs, ys)]
    if not bins:
        return found
    edges = [_edges(x, bins) for x in xs]

    def add(block: Block) -> Floats:
        sums, values, w = np.zeros((len(edges), 3, bins)), pairs(block), block.weights
        for own, inner, x, y in zip(sums, edges, values[::2], values[1::2]):
            place = _bin_of(x, inner)
            for row, summed in zip(own, (w, x, y) if w is None else (w, w * x, w * y)):
                row += np.bincount(place, summed, bins)
        return sums

    return [
        replace(cloud, means=sums[1:, sums[0] > 0] / sums[0, sums[0] > 0])
        for cloud, sums in zip(found, reduce(add))
    ]


def combined(estimate: Estimate, combinations: list[Floats], bins: int | None) -> list[Cloud]:
    """The clouds of (m,) combinations of an estimate's columns, taken as x, y, x, y, ..."""
    matrix, problem = np.column_stack(combinations), estimate.problem
    return clouds(problem.reduce, problem.sample.rows, lambda b: products.combine(b, matrix), bins)


def _edges(x: Floats, bins: int) -> Floats:
    """Inner edges for bins with equal counts. They fall between values, so ties stay together."""
    ordered = np.sort(x)
    gaps = np.flatnonzero(np.diff(ordered) > 1e-9 * (ordered[-1] - ordered[0]))
    if len(gaps) >= bins:
        wanted = np.arange(1, bins) * len(x) / bins - 1
        gaps = np.unique(gaps[np.searchsorted(gaps, wanted).clip(max=len(gaps) - 1)])
    return (ordered[gaps] + ordered[gaps + 1]) / 2


def _bin_of(x: Floats, edges: Floats) -> Positions:
    """How many edges lie below each value. For so few, counting beats a search's branches."""
    count: Any = np.zeros(len(x), np.uint8 if len(edges) < 256 else np.uint16)
    for edge in edges:
        count += (x > edge).view(np.uint8)
    return count.astype(np.intp)
