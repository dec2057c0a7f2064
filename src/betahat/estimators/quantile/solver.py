"""Minimising the check function at several quantiles, for a table of any size.

A small table is solved whole. A large one is solved on a pilot sample, and then corrected: each
pass keeps the rows near the current fit and pools the others. The pass in which the fit does not
move has seen every row on its true side, and so proves it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.interior import approach
from betahat.estimators.quantile.rows import Rows, Table, stack
from betahat.estimators.quantile.simplex import (
    Point,
    Program,
    Vertex,
    minimise,
    residuals,
    settle_ties,
)
from betahat.estimators.quantile.survey import Band, Survey, draw_pilot, take_survey
from betahat.numerics.arrays import Floats
from betahat.numerics.threads import map_ordered

WHOLE = 20_000  # rows up to which pooling saves nothing
WIDE = 30  # columns from which an interior point start repays its cost
COMPILED_WORK = 400_000  # fits times columns times (rows + 1,000): about 20 ms of NumPy
PATIENCE = 4  # passes after which the bands widen; a band that holds every row cannot fail
MOST_PASSES = 24


@dataclass(frozen=True, eq=False)
class Solution:
    """A proven minimiser, in the table's coordinates."""

    tau: float
    point: Point
    objective: float
    unique: bool


def solve(table: Table, taus: Sequence[float], whole: int = WHOLE) -> list[Solution]:
    """The exact minimiser at each of `taus`, which are distinct and in rising order."""
    size = int(4 * np.sqrt(table.count * (len(table.level) + 2)))
    if table.count <= max(whole, 4 * size):
        return solve_rows(stack(table.reduce(lambda rows: [rows])), table.level, taus)
    return _solve_pooled(table, taus, size)


def needs_compiling(rows: Rows, fits: int) -> bool:
    """Whether so many fits to these rows repay the loading of numba."""
    return fits * rows.x.width * (len(rows) + 1000) > COMPILED_WORK


def solve_rows(rows: Rows, level: Floats, taus: Sequence[float]) -> list[Solution]:
    """`solve` for rows that are all at hand."""
    total, compiled = rows.x.total(rows.cost), needs_compiling(rows, len(taus))
    solutions = []
    for tau, vertex in zip(taus, _sweep(rows, level, taus, compiled)):
        vertex, unique = settle_ties(Program(rows, (tau - 0.5) * total, compiled), vertex)
        resid = rows.y - rows.x.fitted(vertex.point.coef)
        resid[np.abs(resid) <= vertex.point.blur * rows.reach] = 0
        objective = float(rows.cost @ (resid * (tau - (resid < 0))))
        solutions.append(Solution(tau, vertex.point, objective, unique))
    return solutions


def search(program: Program, start: Point, nearest: int = 0) -> Vertex | None:
    """`minimise` from a start that may be some way off."""
    rows = program.rows
    if rows.x.width >= WIDE:
        start = Point(approach(rows, program.pull, start.coef), start.lean)
        nearest = 4 * rows.x.width
    return minimise(program, start, nearest if len(rows) > 1500 else 0)


def _sweep(rows: Rows, level: Floats, taus: Sequence[float], compiled: bool) -> list[Vertex]:
    """Solve at each tau, starting from the last answer, shifted to have the right share below it."""
    total, n, k = rows.x.total(rows.cost), len(rows), rows.x.width
    stride = 1 + n // 2000
    point, last = Point.at(np.zeros(k)), None
    vertices = []
    for tau in taus:
        resid = (rows.y - rows.x.fitted(point.coef))[::stride]
        rank = int(tau * len(resid))
        shift = np.partition(resid, rank)[rank]
        start = Point(point.coef + shift * level, point.lean)
        nearest = 0 if last is None else int(6 * np.sqrt(n * k * (tau - last)) + 20 * k)
        vertex = search(Program(rows, (tau - 0.5) * total, compiled), start, nearest)
        if vertex is None:
            raise ConvergenceError(
                f"Rounding hides the minimum at tau = {tau:g}. Use a less extreme tau, or centre "
                "or drop regressors that are nearly collinear."
            )
        vertices.append(vertex)
        point, last = vertex.point, tau
    return vertices


@dataclass(frozen=True, eq=False)
class _Attempt:
    """The state of one tau between passes."""

    tau: float
    point: Point
    origin: Floats  # the pilot's answer
    share: float  # of all rows, to be kept in the band
    close: bool = False  # the last step moved none of the pilot's pooled rows across the fit


def _solve_pooled(table: Table, taus: Sequence[float], size: int) -> list[Solution]:
    pilot, total = draw_pilot(table, size)
    vertices = _sweep(pilot, table.level, taus, compiled=True)
    share = size / table.count
    attempts = [_Attempt(tau, vertex.point, vertex.point.coef, share) for tau, vertex in zip(taus, vertices)]
    solved: dict[float, Solution] = {}
    for passes in range(MOST_PASSES):
        plans = [_plan(pilot, attempt) for attempt in attempts]
        survey = take_survey(table, [band for band, _ in plans])
        steps = [
            _correct(attempt, pilot, sides, total, survey, t)
            for t, (attempt, (_, sides)) in enumerate(zip(attempts, plans))
        ]
        solved |= {step.tau: step for step in steps if isinstance(step, Solution)}
        attempts = [step for step in steps if isinstance(step, _Attempt)]
        if not attempts:
            return [solved[tau] for tau in taus]
        if passes >= PATIENCE:
            attempts = [replace(attempt, share=3 * attempt.share) for attempt in attempts]
    raise ConvergenceError(
        f"The quantile solver could not prove its answer at tau = {attempts[0].tau:g} in "
        f"{MOST_PASSES} passes. Centre or drop regressors that are nearly collinear, and look for "
        "extreme regressor values or weights."
    )


def _plan(pilot: Rows, attempt: _Attempt) -> tuple[Band, Floats]:
    """The band that holds the wanted share of the pilot; and each pilot row's side, 0 if inside."""
    point, k = attempt.point, pilot.x.width
    resid, tiebreak = residuals(pilot, point)
    offset, blur = resid / pilot.reach, 4 * point.blur
    count = int(attempt.share * len(pilot) / 2) + 1
    depth = max(_short_of(-offset[offset < -blur], count), blur)
    height = max(_short_of(offset[offset > blur], count), blur)
    # Where the errors are widely spread, so is the fit's own error; the distance that the fit has
    # come shows where that is. A correction leaves about (k / m)^(1/4) of it (Bahadur's rate).
    doubt = (point.coef - attempt.origin) * 3 * (k / len(pilot)) ** 0.25
    limit = np.where(resid > 0, height, depth) * pilot.reach + np.abs(pilot.x.fitted(doubt))
    sides = np.copysign(np.abs(resid) > limit, resid)
    tied = np.flatnonzero(np.abs(offset) <= blur)
    distance = np.abs(tiebreak[tied]) / pilot.reach[tied]
    tie_width = _short_of(distance, 2 * count + k)
    sides[tied] = np.copysign(distance > tie_width, tiebreak[tied])
    return Band(point.coef, point.lean, doubt, blur, depth, height, tie_width), sides


def _short_of(distances: Floats, count: int) -> float:
    """A width that holds about `count` distances. It stops short of the next, which discrete data
    may share among a great many rows."""
    if count >= len(distances):
        return np.inf
    return 0.999 * float(np.partition(distances, count)[count])


def _correct(
    attempt: _Attempt, pilot: Rows, sides: Floats, total: Floats, survey: Survey, t: int
) -> _Attempt | Solution:
    """Minimise over the band and the pool. The answer is final if it is where the band was laid.

    The pool alone is linear, and would let a fit that leaves the band run away. So the pilot's
    pooled rows come along as scouts: their share is taken out of the pool, which leaves the problem
    unchanged until one crosses the fit, and then it resists for all the rows that it stands for.
    """
    tau, near, k = attempt.tau, survey.near(t), pilot.x.width
    pull = (tau - 0.5) * total + survey.force[t]
    objective = float(tau * survey.above[t] + (1 - tau) * survey.below[t])
    if attempt.close and len(near):
        program = Program(near, pull, True)
        vertex = minimise(program, attempt.point, 10 * k)
        if vertex is not None and not vertex.flat and vertex.point.meets(attempt.point):
            return Solution(tau, vertex.point, objective, True)

    scouts = np.flatnonzero(sides)
    rows = stack([near, pilot.take(scouts)])
    program = Program(rows, pull - pilot.x.total(sides * pilot.cost) / 2, True)
    vertex = search(program, attempt.point, len(near) // 2 + 20 * k)
    if vertex is None:
        return replace(attempt, share=3 * attempt.share, close=False)
    vertex, unique = settle_ties(program, vertex)
    close = bool((vertex.side[len(near) :] == sides[scouts]).all())
    if close and vertex.point.meets(attempt.point):
        return Solution(tau, vertex.point, objective, unique)
    return replace(attempt, point=vertex.point, close=close)
