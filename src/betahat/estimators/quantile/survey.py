"""The two passes of a large fit: drawing a pilot sample, and pooling the rows far from a fit.

This is Portnoy and Koenker's (1997) preprocessing. A row whose residual keeps its sign enters the
objective linearly, so all such rows come to one sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from betahat.estimators.quantile.rows import Rows, Table, gather, stack
from betahat.estimators.quantile.simplex import Point
from betahat.numerics.arrays import Floats, Mask, Positions


def draw_pilot(table: Table, size: int) -> Rows:
    """About `size` rows, each costing as much as all the rows that it stands for.

    An even sample costs next to nothing, and will do if its cross-products are near the table's.
    If not, a row's chance grows with its leverage, so that a rare dummy is not missed.
    """
    stride = table.count // size
    even = table.thinned(stride)
    if even is not None:
        even = replace(even, cost=even.cost * stride)
        spread = np.linalg.eigvalsh(even.x.gram(even.cost))
        leverage = even.cost * even.reach**2
        if spread[0] > 0.7 and spread[-1] < 1.4 and leverage.max() < 0.1:
            return even
    return stack(table.reduce(partial(_draw, size, table.count)))


def _draw(size: int, count: int, rows: Rows) -> list[Rows]:
    from betahat.estimators.quantile import kernels

    chance = np.empty(len(rows))
    kernels.mark_pilot(rows.arrays, size / 2 / count, size / 2 / rows.x.width, chance)
    index = np.flatnonzero(chance != 0)
    part = gather((rows, index))
    return [replace(part, cost=part.cost / chance[index])]


@dataclass(frozen=True, eq=False)
class Band:
    """The rows near a fit. Widths are in units of each row's reach.

    Discrete data can put most rows exactly on the fit. Their tiebreaks then take the place of
    residuals, with a band of their own.
    """

    tilt: float  # tau - 1/2
    coef: Floats
    lean: Floats
    doubt: Floats  # widens the band by |x'doubt|, where the fit is least sure
    blur: float  # a residual within this is a tie
    depth: float  # the width below the fit
    height: float  # and above it
    tie_width: float

    @classmethod
    def empty(cls, tau: float, coef: Floats) -> Band:
        """A band that pools every row."""
        none = np.zeros(len(coef))
        return cls(tau - 0.5, coef, none, none, 0.0, -1.0, -1.0, np.inf)

    def holds(self, point: Point) -> bool:
        """Whether every row outside is on the same side of `point`, by Cauchy and Schwarz."""
        step = np.linalg.norm(point.coef - self.coef) + 4 * point.blur
        return bool(self.tie_width == np.inf and step < min(self.depth, self.height))

    def widened(self, times: float) -> Band:
        """A band that holds this one. All ties are in it."""
        if times == np.inf:
            return replace(self, depth=np.inf, height=np.inf, tie_width=np.inf)
        depth, height = times * self.depth, times * self.height
        return replace(self, doubt=times * self.doubt, depth=depth, height=height, tie_width=np.inf)


def lay_band(pilot: Rows, tau: float, point: Point, share: float, doubt: Floats) -> Band:
    """The band around `point` that holds `share` of the pilot, half on each side."""
    blur, count = 4 * point.blur, int(share * len(pilot) / 2) + 1
    offsets = (pilot.y - pilot.x.fitted(point.coef)) / pilot.reach
    ordered = np.sort(offsets)
    low, high = ordered.searchsorted(-blur), ordered.searchsorted(blur, "right")
    depth = max(_short_of(ordered[:low][::-1], count), blur)
    height = max(_short_of(ordered[high:], count), blur)
    tie_width, room = np.inf, 2 * count + pilot.x.width
    if high - low > room:
        tiebreaks = (pilot.jitter - pilot.x.fitted(point.lean)) / pilot.reach
        tie_width = _short_of(np.sort(np.abs(tiebreaks[np.abs(offsets) <= blur])), room)
    return Band(tau - 0.5, point.coef, point.lean, doubt, blur, depth, height, tie_width)


def _short_of(offsets: Floats, count: int) -> float:
    """A width that stops short of offsets[count], which discrete data may share among many rows."""
    return 0.999 * abs(float(offsets[count])) if count < len(offsets) else np.inf


@dataclass(frozen=True, eq=False)
class Pools:
    """For each of several bands, the sums over some rows."""

    force: Floats  # (bands, k) the sum of (tilt + side_i / 2) cost_i x_i, with side_i 0 in the band
    above: Floats  # (bands,) the sum of cost_i |residual_i| over all rows above the fit
    below: Floats

    def __add__(self, other: Pools) -> Pools:
        return Pools(self.force + other.force, self.above + other.above, self.below + other.below)


def classify(rows: Rows, bands: Sequence[Band]) -> tuple[Mask, Pools]:
    """Which rows are in each band, (bands, m), and the pools of the others."""
    return _classify(rows, _as_arrays(bands))


def _as_arrays(bands: Sequence[Band]) -> tuple[Floats, ...]:
    return tuple(np.array([getattr(band, f.name) for band in bands]) for f in fields(Band))


def _classify(rows: Rows, bands: tuple[Floats, ...]) -> tuple[Mask, Pools]:
    from betahat.estimators.quantile import kernels

    count = len(bands[0])
    near = np.empty((count, len(rows)), np.bool_)
    sums = (np.zeros((count, rows.x.width)), np.zeros(count), np.zeros(count))
    kernels.survey(rows.arrays, bands, (near, *sums))
    return near, Pools(*sums)


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass finds about several bands."""

    rows: Rows  # those in any band
    members: list[Positions]  # for each band, its rows among them
    pools: Pools


@dataclass(frozen=True, eq=False)
class _Found:
    parts: list[tuple[Rows, Positions, Positions]]  # rows; all bands' members; where each begins
    pools: Pools

    def __add__(self, other: _Found) -> _Found:
        return _Found(self.parts + other.parts, self.pools + other.pools)


def take_survey(table: Table, bands: Sequence[Band]) -> Survey:
    """One pass that serves all `bands`."""
    found = table.reduce(partial(_survey, _as_arrays(bands)))
    starts = np.cumsum([0] + [len(rows) for rows, _, _ in found.parts])
    shifted = [(index + start, at.tolist()) for (_, index, at), start in zip(found.parts, starts)]
    members = [
        np.concatenate([index[at[t] : at[t + 1]] for index, at in shifted])
        for t in range(len(bands))
    ]
    return Survey(stack([rows for rows, _, _ in found.parts]), members, found.pools)


def _survey(bands: tuple[Floats, ...], rows: Rows) -> _Found:
    near, pools = _classify(rows, bands)
    wanted = np.flatnonzero(near.any(axis=0))
    rank = np.empty(len(rows), np.intp)
    rank[wanted] = np.arange(len(wanted))
    marks = np.flatnonzero(near)
    bounds = marks.searchsorted(np.arange(len(near) + 1) * len(rows))
    return _Found([(gather((rows, wanted)), rank[marks % len(rows)], bounds)], pools)
