"""The two passes of a large fit: drawing a pilot sample, and pooling the rows far from a fit.

This is Portnoy and Koenker's (1997) preprocessing. A row whose residual keeps its sign enters the
objective linearly, so all such rows come to one sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.estimators.quantile.rows import Rows, Table, stack, uniform
from betahat.numerics.arrays import Floats, Positions


@dataclass(frozen=True, eq=False)
class _Drawn:
    parts: list[Rows]
    total: Floats

    def __add__(self, other: _Drawn) -> _Drawn:
        return _Drawn(self.parts + other.parts, self.total + other.total)


def draw_pilot(table: Table, size: int) -> tuple[Rows, Floats]:
    """About `size` rows, each costing as much as all that it stands for; and the sum of cost_i x_i.

    A row's chance grows with its leverage, so that a rare dummy is not missed.
    """
    drawn = table.reduce(partial(_draw, size, table.count))
    return stack(drawn.parts), drawn.total


def _draw(size: int, count: int, rows: Rows) -> _Drawn:
    chance = rows.cost * rows.reach**2 * (size / 2 / rows.x.width) + size / 2 / count
    index = np.flatnonzero(uniform(rows.position, 1) < chance)
    part = rows.take(index)
    part = replace(part, cost=part.cost / np.minimum(chance[index], 1))
    return _Drawn([part], rows.x.total(rows.cost))


@dataclass(frozen=True, eq=False)
class Band:
    """The rows near a fit. Widths are in units of each row's reach.

    Discrete data can put most rows exactly on the fit. Their tiebreaks then take the place of
    residuals, with a band of their own.
    """

    coef: Floats
    lean: Floats
    doubt: Floats  # widens the band by |x'doubt|, where the fit is least sure
    blur: float  # a residual within this is a tie
    depth: float  # the width below the fit
    height: float  # and above it
    tie_width: float


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass finds about several bands."""

    parts: list[tuple[Rows, Positions, Positions]]  # rows in any band; each band's rows; its bounds
    force: Floats  # (bands, k) the sum of side_i cost_i x_i / 2 over the rows outside the band
    above: Floats  # (bands,) the sum of cost_i |residual_i| over all rows above the fit
    below: Floats

    def __add__(self, other: Survey) -> Survey:
        sums = (self.force + other.force, self.above + other.above, self.below + other.below)
        return Survey(self.parts + other.parts, *sums)

    def joined(self) -> Survey:
        """The same with all parts as one, so that `near` takes one step."""
        starts = np.cumsum([0] + [len(part[0]) for part in self.parts])
        members = [
            index[bounds[band] : bounds[band + 1]] + start
            for band in range(len(self.force))
            for (_, index, bounds), start in zip(self.parts, starts)
        ]
        rows, bounds = stack([part[0] for part in self.parts]), sum(p[2] for p in self.parts)
        return replace(self, parts=[(rows, np.concatenate(members), np.asarray(bounds))])

    def near(self, band: int) -> Rows:
        """The rows in one band."""
        return stack([rows.take(index[at[band] : at[band + 1]]) for rows, index, at in self.parts])


def take_survey(table: Table, bands: Sequence[Band]) -> Survey:
    """One pass that serves all `bands`."""
    fields = ("coef", "lean", "doubt", "blur", "depth", "height", "tie_width")
    arrays = tuple(np.array([getattr(band, field) for band in bands]) for field in fields)
    return table.reduce(partial(_survey, arrays)).joined()


def _survey(bands: tuple[Floats, ...], rows: Rows) -> Survey:
    from betahat.estimators.quantile import kernels

    count = len(bands[0])
    near = np.empty((count, len(rows)), np.bool_)
    sums = (np.zeros((count, rows.x.width)), np.zeros(count), np.zeros(count))
    jitter = rows.jitter if np.isfinite(bands[-1]).any() else np.empty(0)
    kernels.survey(rows.arrays, rows.y, jitter, bands, (near, *sums))
    wanted = np.flatnonzero(near.any(axis=0))
    rank = np.empty(len(rows), np.intp)
    rank[wanted] = np.arange(len(wanted))
    marks = np.flatnonzero(near)
    bounds = marks.searchsorted(np.arange(count + 1) * len(rows))
    return Survey([(rows.take(wanted), rank.take(marks, mode="wrap"), bounds)], *sums)
