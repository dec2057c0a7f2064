"""A start for the simplex method, whose count of pivots grows with the columns.

Newton's method on a smoothed objective shows which rows are near the minimiser. The others are
pooled, and the smoothing narrows, until a few rows are left for each column. Nothing is proved
here, so a poor start costs only time.

Every objective is sum cost |y - x'b| / 2 - pull'b, and distances are in units of a row's reach.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat.estimators.quantile.interior import interior
from betahat.estimators.quantile.pivots import EMPTY, TINY
from betahat.estimators.quantile.rows import Rows, ranked
from betahat.estimators.quantile.simplex import Corner, Point, guessed_corner
from betahat.numerics.arrays import Floats, Mask, Positions

WIDE = 30  # columns from which the interior point method repays its cost
_MOST_STEPS = 12
_TIE = 1e-5  # of the first band's width: what `interior` may leave of a residual that is zero


@dataclass(frozen=True, eq=False)
class _Near:
    """The rows near a fit, as a problem of their own."""

    rows: Rows  # their `y` is the residual
    index: Positions  # among all the rows
    pull: Floats  # with that of the other rows
    step: Floats  # from the start to the fit


def approach(rows: Rows, pull: Floats, start: Point, nearest: int) -> Point | Corner:
    """A point near the minimiser. `nearest` guesses how many rows around `start` decide it."""
    x, k, reach = rows.x, rows.x.width, rows.reach
    resid = rows.y - x.fitted(start.coef)
    sizes = abs(resid) / reach
    blur = 4 * start.blur + 1e-11 * start.coef.dot(start.coef) ** 0.5
    apart = sizes > blur
    # With a discrete outcome, the minimiser at a near quantile is often the very same.
    if k >= WIDE and len(rows) - np.count_nonzero(apart) >= 4 * k:
        ties, rest = _ties(rows, pull, resid, ~apart, start.lean)
        step, _, settled = _smooth(ties, ties.y, rest, 0.1, _MOST_STEPS)
        if settled:
            lean = step + _solve(replace(ties, y=ties.y - ties.x.fitted(step)), rest, 0.05)
            if (abs(ties.x.fitted(lean)) / ties.reach).max() < 3:  # or else it has run away
                return Point(start.coef, start.lean + lean, blur)
    if len(x.places):
        spread = _spread_by_level(rows, resid, apart)
        sizes, reach = sizes / spread, reach * spread
    sizes = sizes[apart]
    if not len(sizes):
        return start
    width = ranked(sizes, max(min(nearest, len(rows) // 4) // 2, 2 * k))
    moved = Rows(x, resid, rows.cost, reach, rows.position)
    if k < WIDE:
        step, basis = _guess_basis(moved, pull, width)
        return guessed_corner(rows, basis, Point(start.coef + step, start.lean))

    step, zero = _solve(moved, pull, width), _TIE * width
    point, resid = Point(start.coef + step, start.lean), resid - x.fitted(step)
    tied = abs(resid) <= zero * rows.reach
    basis = tied.nonzero()[0]
    if len(basis) >= 2 * k:
        return Point(point.coef, _solve(*_ties(rows, pull, resid, tied, np.zeros(k)), 0.1), zero)
    if len(basis) != k and len(x.places):  # each can at least stand for its level of the factor
        fitted, basis = basis[x.values[-1, basis] != 0], np.full(k, EMPTY)
        basis[x.places[-1, fitted]] = fitted
    return guessed_corner(rows, basis, point)


def _ties(rows: Rows, pull: Floats, resid: Floats, tied: Mask, lean: Floats) -> tuple[Rows, Floats]:
    """Which of many tied rows make the basis is a problem of the same kind, in their jitter."""
    ties = rows.take(tied.nonzero()[0])
    pull = pull + rows.x.total(np.copysign(rows.cost, resid) * ~tied) / 2
    return replace(ties, y=ties.jitter - ties.x.fitted(lean)), pull


def _spread_by_level(rows: Rows, resid: Floats, apart: Mask) -> Floats:
    """How widely each row's level of the largest factor is spread, relative to all.

    With bands to match, a level whose errors are large still has its share of the near rows.
    """
    level = np.where(rows.x.values[-1] != 0, rows.x.places[-1], rows.x.width)
    logs, cost = np.log(np.where(apart, abs(resid), 1.0)), rows.cost * apart
    logs -= cost.dot(logs) / (cost.sum() + TINY)
    mass = np.bincount(level, cost) + 2 * rows.cost.mean()  # two rows more of the usual spread
    return np.exp(np.bincount(level, cost * logs) / mass).take(level)


def _guess_basis(rows: Rows, pull: Floats, width: float) -> tuple[Floats, Positions]:
    """A step by smoothing alone, and the k rows that are then nearest."""
    k, near = rows.x.width, _narrow(rows, pull, width, 1000)
    step, part, resid = near.step, near.rows, near.rows.y
    for count in (8 * k, 3 * k):
        width = max(ranked(abs(resid) / part.reach, count), 1e-3 * width)
        moved, resid, _ = _smooth(part, resid, near.pull, width, 1)
        step = step + moved
    order = (abs(resid) / part.reach).argpartition(min(k, len(part)) - 1)
    return step, near.index.take(order[:k])


def _solve(rows: Rows, pull: Floats, width: float) -> Floats:
    """The step that `interior` finds from the rows near a smoothed fit, and any that then cross."""
    x, k = rows.x, rows.x.width
    # Some level of a factor has far fewer than its share of the near rows.
    near = _narrow(rows, pull, width, (10 if len(x.places) else 4) * k + 100)
    if near.rows is rows:
        return interior(rows, pull)
    rows = replace(rows, y=rows.y - x.fitted(near.step))
    far, side = np.ones(len(rows), bool), np.copysign(1.0, rows.y)
    far[near.index] = False
    part, pooled = near.rows, near.pull
    for _ in range(6):
        step = interior(part, pooled)
        move = x.fitted(step)
        resid = rows.y - move
        crossed = np.flatnonzero(far & (resid * side < -_TIE * width * rows.reach))
        if len(crossed) <= 1 + k // 20 + len(part) // 500:  # their pivots cost less than this
            return near.step + step
        # A step that ran away crossed many rows, of which the first would have stopped it.
        when = rows.y[crossed] / move[crossed]
        far[crossed[when <= ranked(when, len(part))]] = False
        part, pooled = rows.take((~far).nonzero()[0]), pull + x.total(rows.cost * side * far) / 2
    return near.step + interior(rows, pull)


def _narrow(rows: Rows, pull: Floats, width: float, few: int) -> _Near:
    """Smooth over `width`, pool the rows beyond twice that, and so on until about `few` are left.

    A smoothed fit balances the pooled rows, so those that are kept have a minimiser. If they turn
    out to have none, the smoothing had stopped too soon, and all the rows are taken up again.
    """
    near = whole = _Near(rows, np.arange(len(rows)), pull, np.zeros(rows.x.width))
    least, retries = 1e-3 * width, 3
    while len(part := near.rows) > 1.5 * few:
        step, resid, settled = _smooth(part, part.y, near.pull, width, _MOST_STEPS)
        if not settled and len(part) < len(rows):
            if not retries:
                break
            again = replace(rows, y=rows.y - rows.x.fitted(near.step))
            near, retries = replace(whole, rows=again, step=near.step), retries - 1
            continue
        sizes = abs(resid) / part.reach
        far = sizes > max(2 * width, ranked(sizes, few))
        kept = (~far).nonzero()[0]
        pull = near.pull + part.x.total(np.copysign(part.cost, resid) * far) / 2
        near = _Near(replace(part, y=resid).take(kept), near.index[kept], pull, near.step + step)
        width = min(width / 2, ranked(sizes, max(len(kept) // 4, few) // 2))
        if width < least or (len(kept) > 0.9 * len(part) and part is not rows):
            break  # what is left is ties
    return near


def _smooth(
    rows: Rows, resid: Floats, pull: Floats, width: float, most: int
) -> tuple[Floats, Floats, bool]:
    """Newton's method, with each kink rounded off over `width` as in Huber's loss.

    Returns the step from the fit that has `resid`, the residuals after it, and whether it settled.
    """
    x, half, unit, total = rows.x, rows.cost / 2, width * rows.reach, np.zeros(rows.x.width)
    u, curvature = resid / unit, half / unit
    # A share of every row's curvature keeps the step short where the band has no rows.
    sides, damping, settled = clipped(u), 0.2, False
    for _ in range(most):
        force, inside = x.total(half * sides) + pull, sides == u
        if len(x.places):
            share = damping * (np.count_nonzero(inside) + 1) / len(u)
            step = x.solver(curvature * (inside + share), 0.0)(force)
        else:
            index = inside.nonzero()[0]
            weight = curvature.take(index)
            ridge = damping * weight.dot(rows.reach.take(index) ** 2) / x.width
            step = x.take(index).solver(weight, ridge)(force)
        move = x.fitted(step)
        rates, move = half * move, move / unit
        found = _line_search(u, move, rates, force.dot(step), pull.dot(step))
        if found is None:
            break
        length, u, sides = found
        total += length * step
        damping = min(damping / length, 1.0)
        if settled := most > 1 and max(length, 0.5) * float(abs(move).max()) < 1:
            break
    return total, u * unit, settled


def clipped(u: Floats) -> Floats:
    """The slope of Huber's loss. On short arrays np.clip takes longer."""
    return np.maximum(np.minimum(u, 1.0), -1.0)


def _line_search(
    u: Floats, move: Floats, rates: Floats, first: float, pull: float
) -> tuple[float, Floats, Floats] | None:
    """A length at which the rate of descent is well below the `first`; u there, and u clipped."""
    low, high, at_low, at_high, length = 0.0, np.inf, first, 0.0, 1.0
    for _ in range(12):
        moved = u - length * move
        sides = clipped(moved)
        rate = rates.dot(sides) + pull
        if abs(rate) <= 0.3 * first:
            return length, moved, sides
        if rate > 0:
            low, at_low = length, rate
        else:
            high, at_high = length, rate
        if high == np.inf:
            length *= first / max(first - rate, first / 8)
        else:  # the secant, kept from creeping along one end
            length = low + (high - low) * min(max(at_low / (at_low - at_high), 0.1), 0.9)
    return None
