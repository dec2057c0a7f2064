"""The variables of a formula in the rows used: their means, spreads and ranges."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from betahat.design.expressions import Node
from betahat.design.sample import Sample, pieces_of
from betahat.design.survey import weight_values
from betahat.numerics.arrays import Floats, Positions
from betahat.sources.base import Rows

_SOME = 512  # rows


@dataclass(frozen=True, slots=True)
class Spread:
    """One numeric variable. The mean and the variance are weighted; the variance divides by n."""

    mean: float
    variance: float
    low: float
    high: float
    binary: bool  # whether its values are 0 and 1
    some: Floats = field(compare=False, repr=False)  # its values in a few rows, the same for all


@dataclass(frozen=True, slots=True)
class _Tally:
    sums: Floats  # (3, variables): of w d and w d^2, d from the first row's value; and of x == 0, 1
    ends: Floats  # (2, variables): the least of x and of -x
    some: Floats  # (variables, a few rows)

    def __add__(self, other: _Tally) -> _Tally:
        some = np.hstack([self.some, other.some])
        return _Tally(self.sums + other.sums, np.minimum(self.ends, other.ends), some)


def _picked(rows: int, everyone: int) -> Positions:
    """A piece's share of the few rows. A regular stride would fall in step with a panel."""
    if everyone <= 2 * _SOME:
        return np.arange(rows)
    return np.random.default_rng(0).integers(rows, size=-(-_SOME * rows // everyone))


def describe(sample: Sample, nodes: Iterable[Node]) -> dict[str, list[Spread]]:
    """Each numeric variable's columns (one, but for the like of `poly(x, 3)`), in one pass."""
    distinct = list({node.text: node for node in nodes}.values())
    design, everyone = sample.design, sample.rows
    weighting = (sample.encoder.weights, sample.encoder.freq)
    scope = design.scope
    first = sample.source.probe(
        1,
        lambda rows: [np.atleast_2d(scope.variable(n, rows))[:, 0].astype(float) for n in distinct],
    )
    origins = np.concatenate([np.empty(0), *first])

    def tally(rows: Rows) -> _Tally:
        given = [weight_values(name, rows) for name in weighting if name]
        weights = np.prod(given, axis=0) if given else None
        columns = (c for node in distinct for c in np.atleast_2d(scope.variable(node, rows)))
        sums, ends = np.zeros((3, len(origins))), np.zeros((2, len(origins)))
        picked = _picked(rows.count, everyone)
        some = np.empty((len(origins), len(picked)))
        for j, column in enumerate(columns):
            some[j] = column[picked]
            low, high = float(column.min()), float(column.max())
            apart = column - origins[j]
            weighted = apart if weights is None else apart * weights
            flags = low >= 0 and high <= 1 and np.count_nonzero((column == 0) | (column == 1))
            sums[:, j], ends[:, j] = (weighted.sum(), weighted @ apart, flags), (low, -high)
        return _Tally(sums, ends, some)

    def summarise(rows: Rows) -> _Tally:
        parts = map(tally, pieces_of(rows, design))
        return sum(parts, next(parts))

    found = sample.source.reduce(summarise)
    shift, square = found.sums[:2] / sample.weight_total
    binary = (found.sums[2] == sample.rows) & (found.ends[0] < -found.ends[1])
    table = (
        origins + shift,
        np.maximum(square - shift**2, 0),
        found.ends[0],
        -found.ends[1],
        binary,
    )
    spreads = (Spread(*row) for row in zip(*(column.tolist() for column in table), found.some))
    return {node.text: [next(spreads) for _ in own] for node, own in zip(distinct, first)}
