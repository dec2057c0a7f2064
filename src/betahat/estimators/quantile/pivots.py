"""The pivots of the simplex method, after Barrodale and Roberts (1973).

A vertex fits k rows, the basis, exactly. Each pivot frees the basic row whose edge descends most
steeply, and follows that edge past as many other rows as lower the objective. A place in the basis
may also be EMPTY: it then pins one coefficient at no cost, so that a descent can start anywhere.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.estimators.quantile.rows import Rows
from betahat.numerics.arrays import Floats, Positions

EMPTY = -1
IDLE = -2  # an empty place whose edge moves none of the rows
# A row that an edge moves by less than this share of its reach lies in the span of the rest of the
# basis: the movement is rounding, and taking the row in would make the basis singular.
LEAST_PIVOT = 1e-10
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Tableau:
    """The state of a descent. Pivots change its arrays in place."""

    resid: Floats  # (m,) never zero; infinite for a basic row
    basis: Positions  # (k,) rows, or EMPTY, or IDLE
    edges: Floats  # (k, k) edges[j] raises the fit of basic row j by 1, and holds the others
    force: Floats  # (k,) minus the gradient of the objective, without the basic rows
    hold: Floats  # (k,) the force along its edge that each basic row can bear


def weigh(
    rows: Rows,
    point: tuple[Floats, Floats, float, float],
    basis: Positions,
    held: Floats,
    compiled: bool,
) -> tuple[Floats, Floats]:
    """A tableau's residuals and force, apart from any pull, at (coef, lean, blur, nudge).

    A residual within blur * reach of zero is replaced by `held`. Then y is nudged along its jitter.
    """
    if compiled:
        from betahat.estimators.quantile import kernels

        resid, force = np.empty(len(rows)), np.zeros(rows.x.width)
        kernels.weigh(rows.arrays, point, basis, held, resid, force)
        return resid, force
    coef, lean, blur, nudge = point
    resid = rows.y - rows.x.fitted(coef)
    np.copyto(resid, held, where=np.abs(resid) <= blur * rows.reach)
    resid += nudge * (rows.jitter - rows.x.fitted(lean))
    resid[resid == 0] = TINY
    signed, basic = np.copysign(rows.cost, resid), basis[basis >= 0]
    resid[basic], signed[basic] = np.inf, 0.0
    return resid, rows.x.total(signed) / 2


def descend(rows: Rows, tableau: Tableau, noise: float, compiled: bool) -> bool:
    """Pivot until no edge descends by more than `noise` for each unit of its length.

    Returns False if the objective falls without limit along an edge. It may also stop early, as
    rounding builds up: the caller checks every answer afresh.
    """
    most = 100 + 20 * rows.x.width
    if not compiled:
        return _descend(rows, tableau, noise, most)
    from betahat.estimators.quantile import kernels

    state = (tableau.resid, tableau.basis, tableau.edges, tableau.force, tableau.hold)
    return kernels.descend(rows.arrays, state, noise, most)


def _descend(rows: Rows, tableau: Tableau, noise: float, most: int) -> bool:
    """`kernels.descend` in whole-array steps, which spares a small fit the loading of numba."""
    x, cost = rows.x, rows.cost
    resid, basis, edges = tableau.resid, tableau.basis, tableau.edges
    force, hold = tableau.force, tableau.hold
    empty = np.flatnonzero(basis == EMPTY).tolist()[::-1]
    soon = 0.0
    for _ in range(most):
        if empty:
            j = empty.pop()
            push, length = float(edges[j] @ force), float(edges[j] @ edges[j]) ** 0.5
        else:
            pushes, lengths = edges @ force, np.sqrt(np.vecdot(edges, edges))
            steepness = (np.abs(pushes) - hold) / lengths
            j = int(steepness.argmax())
            if steepness[j] <= noise:
                break
            push, length = float(pushes[j]), float(lengths[j])
        slope = abs(push) - hold[j] - noise * length / 2
        sign = 1.0 if push > 0 else -1.0
        move = x.fitted(sign * edges[j])
        passed = _line_search(rows, move, resid, slope, soon, LEAST_PIVOT * length)
        if passed is None and slope <= 0:
            sign, move = -sign, -move
            passed = _line_search(rows, move, resid, slope, 0.0, LEAST_PIVOT * length)
        if passed is None:
            if slope > 0:
                return False
            basis[j], hold[j] = IDLE, np.inf
            continue

        entering, leaving = passed[-1], basis[j]
        step = resid[entering] / move[entering]
        soon = 0.25 * length / step
        change = np.copysign(cost[passed], resid[passed])
        change[-1] /= 2
        met = x.pick(passed)
        force -= change @ met
        move *= step
        resid -= move
        resid[resid == 0] = TINY
        resid[entering] = np.inf
        if leaving >= 0:
            resid[leaving] = -sign * step
            force -= (sign * cost[leaving] / 2) * x.pick(basis[j : j + 1])[0]
        shares = edges @ met[-1]
        edge = edges[j] / shares[j]
        edges -= shares[:, None] * edge
        edges[j], basis[j], hold[j] = edge, entering, cost[entering] / 2
    return True


def _line_search(
    rows: Rows, move: Floats, resid: Floats, slope: float, soon: float, least: float
) -> Positions | None:
    """The rows that an edge passes, in order, up to the one at which it stops descending."""
    soonness = move / resid
    for bar in (soon * LEAST_PIVOT / least, 0.0):
        ahead = (soonness > bar).nonzero()[0]
        ahead = ahead[soonness[ahead].argsort()[::-1]]
        rates = np.abs(move[ahead])
        rates *= rates > least * rows.reach[ahead]
        last = (rates * rows.cost[ahead]).cumsum().searchsorted(max(slope, TINY))
        if last < len(ahead):
            return ahead[: last + 1]
    return None
