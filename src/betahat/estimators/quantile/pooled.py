"""Minimising the check function over more rows than are worth holding at once.

The problem is solved on a pilot sample, and then corrected: each pass keeps the rows near the
current fit and pools the others. Once a correction is too short for any pooled row to have
changed sides, the fit is proved. All quantiles share the passes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.direct import Solution, search, sweep
from betahat.estimators.quantile.rows import Rows, Table, gather
from betahat.estimators.quantile.simplex import Point, Program, minimise, rounding, settle_ties
from betahat.estimators.quantile.survey import (
    Band,
    Survey,
    classify,
    draw_pilot,
    lay_band,
    take_survey,
)
from betahat.numerics.arrays import Floats
from betahat.numerics.distributions import normal_quantile
from betahat.numerics.threads import map_ordered

PATIENCE = 5  # passes after which the bands widen; a band that holds every row cannot fail
MOST_PASSES = 24
_LEAD = 2  # passes by which the leading quantiles go ahead of those in between
_LEADER_GAP = 0.3  # between leading quantiles, in standard normal scores
_MOST_LED = 2_000_000  # rows; with more, a pass costs more than the pivots that leading saves


@dataclass(frozen=True, eq=False)
class _Attempt:
    """The state of one tau between passes."""

    tau: float
    point: Point
    origin: Floats  # the pilot's answer
    share: float  # of all rows, to be kept in the band
    passes: int = 0
    close: bool = False  # the last step moved no scout across the fit, so it may well be the answer


@dataclass(frozen=True, eq=False)
class _Tied:
    """A minimiser that the band takes for one of several, though a pooled tie may bar the rest."""

    solution: Solution
    way: Floats  # a short step towards the others
    noise: float  # the rounding in the force of all rows
    wider: _Attempt


def solve_pooled(table: Table, taus: Sequence[float], size: int) -> list[Solution]:
    """The exact minimiser at each of `taus`, in rising order, from a pilot of `size` rows."""
    pilot = draw_pilot(table, size)
    share = size / table.count
    attempts = _begin(pilot, table.level, _leaders(taus, table.count), share)
    waiting = sorted(set(taus) - {attempt.tau for attempt in attempts})
    if waiting and any(_band(pilot, attempt).tie_width < np.inf for attempt in attempts):
        # Tied outcomes make the coefficients jump with tau: neighbours are no guide.
        attempts, waiting = attempts + _begin(pilot, table.level, waiting, share), []
    latest = {attempt.tau: attempt for attempt in attempts}
    solved: dict[float, Solution] = {}
    for passes in range(MOST_PASSES):
        if waiting and (passes == _LEAD or not attempts):
            attempts, waiting = attempts + _between(list(latest.values()), waiting, share), []
        bands = [_band(pilot, attempt) for attempt in attempts]
        survey, scouts = take_survey(table, bands), _scout(pilot, attempts, bands)
        jobs = list(zip(range(len(bands)), attempts, bands))
        steps = list(map_ordered(partial(_correct, survey, scouts), jobs))
        latest |= {
            attempt.tau: replace(attempt, point=step.point)
            for attempt, step in zip(attempts, steps)
            if not isinstance(step, _Tied)
        }
        if tied := [step for step in steps if isinstance(step, _Tied)]:
            steps += _confirm(table, tied)
        solved |= {step.tau: step for step in steps if isinstance(step, Solution)}
        attempts = [step for step in steps if isinstance(step, _Attempt)]
        if len(solved) == len(taus):
            return [solved[tau] for tau in taus]
    raise ConvergenceError(
        f"The quantile solver could not prove its answer at tau = {attempts[0].tau:g} in "
        f"{MOST_PASSES} passes. Centre or drop regressors that are nearly collinear, and look for "
        "extreme regressor values or weights."
    )


def _begin(pilot: Rows, level: Floats, taus: Sequence[float], share: float) -> list[_Attempt]:
    vertices = sweep(pilot, level, taus, compiled=True)
    return [_Attempt(tau, v.point, v.point.coef, share) for tau, (_, v) in zip(taus, vertices)]


def _leaders(taus: Sequence[float], count: int) -> Sequence[float]:
    """The quantiles to solve first. On a fine grid, the others then start from their neighbours."""
    if count > _MOST_LED or len(taus) < 12:
        return taus
    scores, chosen = normal_quantile(taus), [0]
    for t in range(1, len(taus)):
        if t == len(taus) - 1 or scores[t + 1] - scores[chosen[-1]] > _LEADER_GAP:
            chosen.append(t)
    return [taus[t] for t in chosen] if 2 * len(chosen) <= len(taus) else taus


def _between(leaders: Sequence[_Attempt], taus: Sequence[float], share: float) -> list[_Attempt]:
    """Starts that interpolate the leaders' fits, which is exact for normal errors."""
    known = normal_quantile([leader.tau for leader in leaders])
    attempts = []
    for tau, score in zip(taus, normal_quantile(taus)):
        t = int(np.clip(known.searchsorted(score), 1, len(known) - 1))
        low, high = leaders[t - 1], leaders[t]
        part = (score - known[t - 1]) / (known[t] - known[t - 1] or 1.0)
        coef = (1 - part) * low.point.coef + part * high.point.coef
        origin = (1 - part) * low.origin + part * high.origin
        origin = coef + (origin - coef) / 3
        attempts.append(_Attempt(tau, Point.at(coef), origin, max(0.33 * share, 0.006), passes=1))
    return attempts


def _band(pilot: Rows, attempt: _Attempt) -> Band:
    # The scouts do most of the first correction, and a fit that is close needs little room.
    passes = attempt.passes
    size = 0.4 if passes == 0 else 0.2 if passes == 2 and attempt.close else 2.0
    size *= 3 ** max(passes - PATIENCE, 0)
    # Where the errors are widely spread, so is the fit's own error; the distance that the fit has
    # come shows where that is. A correction leaves about (k / m)^(1/4) of it (Bahadur's rate).
    left = (pilot.x.width / len(pilot)) ** 0.25
    doubt = (attempt.point.coef - attempt.origin) * 3 * size * left
    return lay_band(pilot, attempt.tau, attempt.point, size * attempt.share, doubt)


def _scout(pilot: Rows, attempts: Sequence[_Attempt], bands: Sequence[Band]) -> Survey:
    """The pilot's rows outside each band, and their pool. Once a fit is near, so are its scouts."""
    inside, pools = classify(pilot, bands)
    limits = [band.widened(4 if a.passes in (1, 2) else np.inf) for a, band in zip(attempts, bands)]
    within, beyond = classify(pilot, limits)
    members = [np.flatnonzero(scouts) for scouts in within & ~inside]
    return Survey(pilot, members, replace(pools, force=pools.force - beyond.force))


def _correct(
    survey: Survey, scouts: Survey, job: tuple[int, _Attempt, Band]
) -> _Attempt | _Tied | Solution:
    """Minimise over one band and its pool.

    The pool alone is linear, and would let a fit that leaves the band run away. So the pilot's
    pooled rows come along as scouts: their share is taken out of the pool, which leaves the problem
    unchanged until one crosses the fit, and then it resists for all the rows that it stands for.
    """
    t, attempt, band = job
    attempt = replace(attempt, passes=attempt.passes + 1)
    tau, pools, expected = attempt.tau, survey.pools, scouts.pools.force[t]
    rows = gather((survey.rows, survey.members[t]), (scouts.rows, scouts.members[t]))
    noise, k = 2 * rounding(scouts.rows.push), rows.x.width
    program = Program(rows, pools.force[t] - expected, True, noise)
    if len(rows) == 0:
        vertex = None
    elif attempt.passes > 2 and attempt.close:
        vertex = minimise(program, attempt.point, 10 * k)
    else:
        vertex = search(program, attempt.point, len(rows) // 4 + 20 * k)
    if vertex is None:
        return replace(attempt, share=3 * attempt.share, close=False)
    vertex, unique, far_end = settle_ties(program, vertex)

    # The proof holds for the real rows if the scouts push just as they did in the pool.
    point, first = vertex.point, len(survey.members[t])
    signed = np.copysign(rows.cost, vertex.resid)
    signed[:first] = 0
    shift = np.abs(rows.x.total(signed) / 2 - expected).max()
    close = bool(vertex.basis.max() < first and shift <= noise)
    # Errors that are themselves as small as rounding keep the fit moving by that much.
    still = point.meets(attempt.point, min(2.0**attempt.passes, 128))
    # The bound of `holds` needs each row's reach to be its length, which codes do not give.
    if not (close and (still or (band.holds(point) and not len(rows.x.places)))):
        return replace(attempt, point=point, close=close)
    before, after = (np.abs(rows.y - rows.x.fitted(coef)) for coef in (band.coef, point.coef))
    gain = rows.cost @ (before - after) / 2 + program.pull @ (point.coef - band.coef)
    objective = tau * pools.above[t] + (1 - tau) * pools.below[t] - gain
    solution = Solution(tau, point, max(float(objective), 0.0), unique)
    if unique or band.tie_width == np.inf:
        return solution
    wider = replace(attempt, point=point, share=3 * attempt.share)
    if far_end is None or vertex.basis.min() < 0:
        return wider
    way = far_end.point.coef - point.coef
    way *= min(1.0, min(band.depth, band.height) / np.linalg.norm(way)) / 8
    return _Tied(solution, way, rounding(scouts.rows.push, len(rows)), wider)


def _confirm(table: Table, tied: Sequence[_Tied]) -> Iterator[_Attempt | Solution]:
    """Each solution if the objective of all rows is level along its way; or else its attempt."""
    bands = [Band.empty(one.solution.tau, one.solution.point.coef + one.way) for one in tied]
    for one, force in zip(tied, take_survey(table, bands).pools.force):
        level = abs(force.dot(one.way)) <= 1e3 * one.noise * np.linalg.norm(one.way)
        yield one.solution if level else one.wider
