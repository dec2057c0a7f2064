"""Many small problems on the same regressors, solved side by side.

Alone, a small fit spends its time on the count of NumPy calls. Here all the quantiles of a process,
or many resamples, share each call. Only the usual case is handled: a problem whose minimiser is
not proved, or may be one of several, is left to `simplex.minimise`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from betahat.estimators.quantile.approach import clipped
from betahat.estimators.quantile.pivots import TINY
from betahat.estimators.quantile.rows import Rows
from betahat.estimators.quantile.simplex import (
    FLAT,
    SLACK,
    Point,
    fit_exactly,
    nudge_for,
    rounding,
    strain,
    well_posed,
)
from betahat.numerics.arrays import Floats, Mask, Positions

CELLS = 2**15  # problems times rows in a batch whose arrays stay in cache


@dataclass(frozen=True, eq=False)
class Batch:
    """Where the descent of each of B problems ended."""

    proved: Mask  # (B,) to be the only minimiser
    basis: Positions  # (B, k)
    coef: Floats  # (B, k)
    blur: Floats  # (B,) see `Point`
    objective: Floats  # (B,)


def solve_batch(rows: Rows, taus: Floats, costs: Floats, starts: Floats) -> Batch:
    """Minimise at B taus, with costs (B, m) in place of the rows' own, from starts (B, k)."""
    x, half = rows.x.dense, costs / 2
    pull = (taus - 0.5)[:, None] * costs.dot(x.T)
    noise = rounding(costs.dot(rows.reach), len(rows))[:, None]
    nudged = rows.y + nudge_for(rows, Point.at(starts[0])) * rows.jitter
    with np.errstate(all="ignore"):  # a problem that goes astray fails its proof
        resid = _smoothed(x, half, pull, nudged - starts.dot(x))
        basis, ended = _descend(x, half.copy(), pull, resid, noise)
        basis.sort()
        matrix = x.T[basis]
        edges = _transposed_inverses(matrix)
        coef, blur = fit_exactly(matrix, edges, rows.y.take(basis))

        resid = rows.y - coef.dot(x)
        tied = abs(resid) <= SLACK * blur[:, None] * rows.reach
        signed = np.copysign(half, np.where(tied, ended, resid))
        basic = basis + np.arange(0, half.size, len(rows))[:, None]
        signed.put(basic, 0.0)
        worst = strain(edges, pull + signed.dot(x.T), half.take(basic), noise)
        resid[tied] = 0.0
        objective = np.vecdot(costs, resid * (taus[:, None] - (resid < 0)))
        proved = (worst <= FLAT) & well_posed(edges, rows.reach.take(basis))
    return Batch(proved, basis, coef, blur, objective)


def _smoothed(x: Floats, half: Floats, pull: Floats, resid: Floats) -> Floats:
    """The residuals after two steps as in `approach`, taking the band's rows to be typical."""
    k, m = x.shape
    for count in (min(20 * k, m // 3), min(6 * k, m // 3)):
        width = np.partition(abs(resid), count)[:, count, None]
        force = pull + (half * clipped(resid / width)).dot(x.T)
        resid -= (force * (width * (1.6 * m / (count + 1)))).dot(x)
    return resid


def _transposed_inverses(matrices: Floats) -> Floats:
    """NaN for a matrix that is singular."""
    try:
        return np.asarray(np.linalg.inv(matrices.mT), np.float64)
    except np.linalg.LinAlgError:
        found = np.full(matrices.shape, np.nan)
        for inverse, matrix in zip(found, matrices):
            with suppress(np.linalg.LinAlgError):
                inverse[:] = np.linalg.inv(matrix.T)
        return found


def _descend(
    x: Floats, half: Floats, pull: Floats, resid: Floats, noise: Floats
) -> tuple[Positions, Floats]:
    """`pivots.descend` from empty bases: the last bases, (B, k), and residuals, (B, m).

    `half` is half of each row's cost; it is overwritten, and is zero while the row is basic.
    """
    (count, m), k = resid.shape, len(x)
    bases, ended = np.zeros((count, k), np.intp), np.zeros((count, m))
    basis, hold, edges = bases.copy(), np.zeros((count, k)), np.eye(k) + np.zeros((count, 1, 1))
    which = each = np.arange(count)
    firsts, most_passed = each * m, min(m, 32 + m // 8)
    for pivots in range(10 + 6 * k):
        force = pull + np.copysign(half, resid).dot(x.T)
        pushes = np.vecdot(edges, force[:, None])
        slopes = abs(pushes) - hold
        if pivots < k:
            place = each * k + pivots
        else:
            steepness = slopes / np.sqrt(np.vecdot(edges, edges)) - noise
            place = each * k + steepness.argmax(axis=1)
            going = (steepness.take(place) > 0).nonzero()[0]
            if len(going) < len(each):
                bases[which], ended[which] = basis, resid
                if not len(going):
                    return bases, ended
                each, firsts, place = each[: len(going)], firsts[: len(going)], place.take(going)
                state = (which, half, pull, resid, noise, basis, hold, edges, pushes, slopes)
                which, half, pull, resid, noise, basis, hold, edges, pushes, slopes = (
                    part.take(going, axis=0) for part in state
                )
                place = each * k + place % k

        sign = np.copysign(1.0, pushes.take(place))
        edge = edges.reshape(-1, k).take(place, axis=0) * sign[:, None]
        move = edge.dot(x)
        # An edge that would pass more rows than these stops short, and still descends.
        ahead = (move / resid).argsort()[:, : -most_passed - 1 : -1] + firsts[:, None]
        rates = abs(move.take(ahead) * half.take(ahead)).cumsum(axis=1)
        rates[:, -1] = np.inf
        entering = ahead[each, (rates > (slopes.take(place) / 2 + TINY)[:, None]).argmax(axis=1)]

        pivot = move.take(entering)
        step = resid.take(entering) / pivot
        move *= step[:, None]
        resid -= move
        if pivots >= k:
            leaving = firsts + basis.take(place)
            resid.put(leaving, -sign * step)
            half.put(leaving, hold.take(place))
        row = entering - firsts
        basis.put(place, row)
        hold.put(place, half.take(entering))
        resid.put(entering, np.inf)
        half.put(entering, 0.0)
        edge /= pivot[:, None]
        edges -= np.vecdot(edges, x.take(row, axis=1).T[:, None])[..., None] * edge[:, None]
        edges.reshape(-1, k)[place] = edge
    bases[which], ended[which] = basis, resid
    return bases, ended
