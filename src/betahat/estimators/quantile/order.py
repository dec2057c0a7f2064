"""Exact quantiles of one number a row, in two passes that keep only a small part of the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat.estimators.quantile.passes import Job
from betahat.estimators.quantile.rows import WHOLE, one_in
from betahat.numerics.arrays import Floats, Mask
from betahat.numerics.block import Block


@dataclass(frozen=True, eq=False)
class Values:
    """One number for each of some consecutive rows."""

    values: Floats
    mass: Floats | None  # what each row counts for; None for 1
    start: int  # the first row's position in the sample


@dataclass(frozen=True, eq=False)
class Column:
    """One number for every row of the sample, made afresh in each pass."""

    values: Callable[[Block], Values]
    count: int

    def pass_for(self, summarise: Callable[[Values], Any]) -> Callable[[Block], Any]:
        """What a job yields to have `summarise` summed over the column."""
        return lambda block: summarise(self.values(block))


@dataclass(frozen=True, eq=False)
class Distribution:
    """Values in rising order, where a run of no interest may stand as its mean."""

    values: Floats
    mass: Floats
    pooled: Mask  # the entries that are such means

    def at(self, mass: Any) -> Any:
        """The least value with at least this much mass at or below it."""
        return self.values[self._place(mass)]

    def quantile(self, share: float) -> float:
        """The quantile that interpolates linearly between rows, a row being one unit of mass."""
        rank, part = divmod(share * (self.mass.sum() - 1), 1)
        low, high = self.at(np.array([rank + 0.5, rank + 1.5]))
        return float(low + part * (high - low))

    def least_loss(self, tau: float) -> float:
        """The sum of the check function about the tau-th quantile."""
        gap = self.values - self.at(tau * self._running[-1])
        return float(self.mass @ (gap * (tau - (gap < 0))))

    def resolves(self, shares: Floats, count: int) -> bool:
        """Whether the entries within two of `count` rows of these shares are real values."""
        total = self.mass.sum()
        near = (shares * total)[:, None] + np.arange(-2, 3) * min(total / count, 1.0)
        return not self.pooled[self._place(near)].any()

    @cached_property
    def _running(self) -> Floats:
        return self.mass.cumsum()

    def _place(self, mass: Any) -> Any:
        return self._running[:-1].searchsorted(mass)


def condense(column: Column, shares: Sequence[float]) -> Job[Distribution]:
    """The column's distribution, exact around each of `shares` and pooled elsewhere."""
    rough, wanted = (yield from _sample(column)), np.asarray(shares)
    if len(rough.values) == column.count:
        return rough
    total = rough.mass.sum()
    size = total**2 / (rough.mass @ rough.mass)
    margin = 4.5 * np.sqrt(wanted * (1 - wanted) / size) + 8 / size
    while True:  # ends at the latest when the brackets hold everything
        low = np.where(wanted > margin, rough.at((wanted - margin) * total), -np.inf)
        high = np.where(wanted + margin < 1, rough.at((wanted + margin) * total), np.inf)
        edges = np.unique(np.concatenate([low, high, [-np.inf, np.inf]]))
        inside: Any = ((low[:, None] <= edges[:-1]) & (edges[1:] <= high[:, None])).any(axis=0)
        cells = yield column.pass_for(partial(_sort_into_cells, edges, inside))
        found = cells.distribution(edges)
        if found.resolves(wanted, column.count):
            return found
        margin = 3 * margin


def _sample(column: Column) -> Job[Distribution]:
    """All the rows of a short column; of a long one, a row from each of about n^(2/3) stretches."""
    stride = 1 if column.count <= WHOLE else int(column.count ** (1 / 3))
    return _in_order((yield column.pass_for(partial(_thin, stride))))


def nearest_zero(column: Column, mass: float) -> Job[Distribution]:
    """The values nearest to zero, apart from zero itself, with at least `mass` in all.

    They come in order of size, and fall short of `mass` only if there are no more.
    """
    rough = yield from _sample(column)
    sizes = np.abs(rough.values)
    order = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
    scale = column.count / len(sizes)
    count = int(1.2 * np.searchsorted(rough.mass[order].cumsum() * scale, mass)) + 30
    while True:  # ends at the latest when the limit is infinite
        limit = sizes[order[count]] if count < len(order) else np.inf
        found = _in_order((yield column.pass_for(partial(_within, limit))))
        others = np.argsort(np.abs(found.values), kind="stable")
        others = others[found.values[others] != 0]
        if limit == np.inf or found.mass[others].sum() >= mass:
            return Distribution(found.values[others], found.mass[others], found.pooled[others])
        count *= 3


Part = tuple[Floats, Floats | None]


def _thin(stride: int, part: Values) -> list[Part]:
    if stride == 1:
        return [(part.values, part.mass)]
    index = one_in(stride, part.start, len(part.values))
    return [(part.values[index], None if part.mass is None else part.mass[index])]


def _within(limit: float, part: Values) -> list[Part]:
    keep = np.abs(part.values) <= limit
    values, which = np.unique(part.values[keep], return_inverse=True)
    mass = np.bincount(which, None if part.mass is None else part.mass[keep])
    return [(values, mass.astype(np.float64))]


def _in_order(parts: list[Part], pools: int = 0) -> Distribution:
    """The distribution of all `parts`, of which the last `pools` entries are means."""
    values = np.concatenate([values for values, _ in parts])
    if all(mass is None for _, mass in parts):
        return Distribution(np.sort(values), np.ones(len(values)), np.zeros(len(values), bool))
    mass = np.concatenate([np.ones(len(v)) if mass is None else mass for v, mass in parts])
    order = np.argsort(values)
    return Distribution(values[order], mass[order], order >= len(values) - pools)


@dataclass(frozen=True, eq=False)
class _Cells:
    """Cell 2j holds the values equal to edge j, and cell 2j + 1 those between it and the next."""

    kept: list[Part]  # the values of the cells that lie inside a bracket
    mass: Floats  # of the other cells
    sums: Floats

    def __add__(self, other: _Cells) -> _Cells:
        return _Cells(self.kept + other.kept, self.mass + other.mass, self.sums + other.sums)

    def distribution(self, edges: Floats) -> Distribution:
        on_edge, between, sums = self.mass[::2], self.mass[1::2], self.sums[1::2]
        atoms = (edges[:-1][on_edge > 0], on_edge[on_edge > 0])
        means = (sums[between > 0] / between[between > 0], between[between > 0])
        return _in_order([*self.kept, atoms, means], len(means[0]))


def _sort_into_cells(edges: Floats, inside: Mask, part: Values) -> _Cells:
    if part.mass is None:
        values, mass = np.sort(part.values), None
    else:
        order = np.argsort(part.values)
        values, mass = part.values[order], part.mass[order]
    bounds = np.stack([values.searchsorted(edges), values.searchsorted(edges, "right")], axis=1)
    sizes = np.diff(bounds.ravel()[:-1])
    kept = np.stack([np.zeros_like(inside), inside], axis=1).ravel()
    masses, sums = sizes * 1.0, np.zeros(len(sizes))
    filled = np.flatnonzero(sizes)
    starts = bounds.ravel()[filled]
    sums[filled] = np.add.reduceat(values if mass is None else values * mass, starts)
    if mass is not None:
        masses[filled] = np.add.reduceat(mass, starts)
    keep = np.repeat(kept, sizes)
    return _Cells([(values[keep], None if mass is None else mass[keep])], masses * ~kept, sums)
