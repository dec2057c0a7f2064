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

    resid: Floats  # (m,) its sign is the row's side; infinite for a basic row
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
    x = rows.x.dense
    resid = rows.y - coef.dot(x)
    np.copyto(resid, held, where=abs(resid) <= blur * rows.reach)
    if nudge:
        resid += nudge * (rows.jitter - lean.dot(x))
    signed, basic = np.copysign(rows.cost, resid), basis[basis >= 0]
    resid[basic], signed[basic] = np.inf, 0.0
    return resid, x.dot(signed) / 2


def descend(rows: Rows, tableau: Tableau, noise: float, compiled: bool) -> bool:
    """Pivot until no edge descends by more than `noise` for each unit of its length.

    Returns False if the objective falls without limit along an edge. It may also stop early, as
    rounding builds up: the caller checks every answer afresh.
    """
    most = 100 + 20 * rows.x.width
    if not compiled:
        with np.errstate(all="ignore"):  # a residual may reach a signed zero
            return _descend(rows, tableau, noise, most)
    from betahat.estimators.quantile import kernels

    state = (tableau.resid, tableau.basis, tableau.edges, tableau.force, tableau.hold)
    return kernels.descend(rows.arrays, state, noise, most)


def _descend(rows: Rows, tableau: Tableau, noise: float, most: int) -> bool:
    """`kernels.descend` in whole-array steps, which spares a small fit the loading of numba.

    A pivot's time goes on the count of NumPy calls, not on their size. The rows must be dense.
    """
    x, cost = rows.x.dense, rows.cost
    resid, basis, edges = tableau.resid, tableau.basis, tableau.edges
    force, hold = tableau.force, tableau.hold
    half = cost / 2
    half[basis[basis >= 0]] = 0.0
    pull = force - x.dot(np.copysign(half, resid))
    empty = [j for j, row in enumerate(basis.tolist()) if row == EMPTY]
    far = np.inf
    for _ in range(most):
        pushes = edges.dot(force)
        if empty:
            j = empty.pop()
            length = edges[j].dot(edges[j]) ** 0.5
        else:
            lengths = np.sqrt(np.vecdot(edges, edges))
            j = int(((abs(pushes) - hold) / lengths).argmax())
            length = lengths.item(j)
        push, leaving = pushes.item(j), basis.item(j)
        slope = abs(push) - hold.item(j) - noise * length / 2
        if leaving != EMPTY and slope <= noise * length / 2:
            break
        edge = edges[j] if push > 0 else -edges[j]
        move = edge.dot(x)
        entering = _line_search(rows, move, resid, slope, length / far, length)
        if entering < 0 and slope <= 0:
            edge, move = -edge, -move
            entering = _line_search(rows, move, resid, slope, 0.0, length)
        if entering < 0:
            if slope > 0:
                return False
            basis[j], hold[j] = IDLE, np.inf
            continue

        pivot = move.item(entering)
        step = resid.item(entering) / pivot
        far = 4 * step * length or np.inf
        move *= step
        resid -= move
        resid[entering], half[entering] = np.inf, 0.0
        if leaving >= 0:
            resid[leaving], half[leaving] = (-step if push > 0 else step), hold[j]
        force = pull + x.dot(np.copysign(half, resid))
        edge = edge / pivot
        edges -= edges.dot(x[:, entering, None]) * edge
        edges[j], basis[j], hold[j] = edge, entering, cost.item(entering) / 2
    return True


def _line_search(
    rows: Rows, move: Floats, resid: Floats, slope: float, soon: float, length: float
) -> int:
    """The row at which an edge stops descending, or -1. Rows met by step 1 / `soon` come first."""
    soonness, cost, least = move / resid, rows.cost, LEAST_PIVOT * length
    # Near the minimiser an edge passes few rows, and finding each costs less than a sort.
    if slope < 8 * length * rows.push / len(cost) / len(rows.x.dense) ** 0.5:
        for _ in range(8):
            row = int(soonness.argmax())
            if soonness.item(row) <= 0:  # NaN is a tied row that the edge does not move
                return -1
            rate, soonness[row] = abs(move.item(row)), 0.0
            if rate > least * rows.reach.item(row):
                slope -= rate * cost.item(row)
                if slope <= 0:
                    return row
    return _sorted_search(rows, move, soonness, slope, soon, least)


def _sorted_search(
    rows: Rows, move: Floats, soonness: Floats, slope: float, soon: float, least: float
) -> int:
    for bar in (soon, soon / 8, 0.0):
        ahead = (soonness > bar).nonzero()[0]
        ahead = ahead.take(soonness.take(ahead).argsort()[::-1])
        rates = abs(move.take(ahead) * rows.cost.take(ahead))
        last = rates.cumsum().searchsorted(max(slope, TINY))
        if last < len(ahead):
            entering = ahead.item(last)
            if abs(move.item(entering)) > least * rows.reach.item(entering):
                return entering
            soonness[abs(move) <= least * rows.reach] = 0.0
            return _sorted_search(rows, move, soonness, slope, bar, least)
    return -1
