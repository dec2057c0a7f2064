"""The exact minimiser for rows that are in memory, with its proof.

Every problem is put as: minimise sum cost_i |y_i - x_i'b| / 2 - pull'b. The check function at tau
is the case pull = (tau - 1/2) sum cost_i x_i, and rows whose residuals have a known sign add to
`pull` as well. A vertex is optimal when every basic row can bear the force along its edge
(Koenker 2005, theorem 2.1). A row with a zero residual may be counted on either side.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.pivots import EMPTY, Tableau, descend, weigh
from betahat.estimators.quantile.rows import LEAST_REACH, Rows, gather, uniform
from betahat.numerics.arrays import Floats, Positions

EPSILON = 2.0**-52
# Ties would stall the descent, so it runs on y + NUDGE * scale * jitter. The proof uses y itself.
NUDGE = 1e-8
MOST_ROUNDS = 40


@dataclass(frozen=True, eq=False)
class Point:
    """Coefficients, with what is needed to put every row on one side of the fit."""

    coef: Floats
    lean: Floats  # how `coef` moves as y is nudged along its jitter; it decides tied rows
    blur: float = 0.0  # a residual within blur * reach is zero, as far as rounding can tell

    @classmethod
    def at(cls, coef: Floats) -> Point:
        return cls(coef, np.zeros(len(coef)))

    def meets(self, other: Point, slack: float = 2.0) -> bool:
        """Whether the two differ by no more than rounding."""
        gap = self.coef - other.coef
        return bool(np.sqrt(gap @ gap) <= slack * (self.blur + other.blur))


@dataclass(frozen=True, eq=False)
class Vertex:
    """A proven minimiser."""

    point: Point
    basis: Positions  # the rows fitted exactly; negative where the rows leave a direction free
    edges: Floats
    resid: Floats  # as in a tableau: its sign is the side on which the proof counts the row
    flat: bool  # some edge is level, so there may be other minimisers


@dataclass(frozen=True, eq=False)
class Program:
    """One problem for the simplex method."""

    rows: Rows
    pull: Floats
    compiled: bool  # whether the job is large enough to repay loading numba
    noise: float  # a bound on the rounding in `pull`, and in any sum of cost_i x_i

    @classmethod
    def at(cls, tau: float, rows: Rows, compiled: bool) -> Program:
        """The check function at tau, over these rows alone."""
        # Rounding in a long sum of like terms does not cancel.
        noise = rounding(rows) * max(1.0, len(rows) ** 0.5 / 8)
        return cls(rows, (tau - 0.5) * rows.x.total(rows.cost), compiled, noise)


def rounding(rows: Rows) -> float:
    """The rounding in a sum of cost_i x_i whose terms mostly cancel."""
    return 8 * EPSILON * float(rows.cost @ rows.reach)


def minimise(program: Program, start: Point | Vertex, nearest: int = 0) -> Vertex | None:
    """The minimiser, or None if the objective has no lower bound.

    `nearest` is a guess at how many rows, those nearest to `start`, will decide the answer. Pivots
    then touch only those, and more are taken in until the proof holds for all.
    """
    rows, noise, compiled = program.rows, program.noise, program.compiled
    k, nearest = rows.x.width, nearest or len(rows)
    if isinstance(start, Vertex):
        point, edges = start.point, start.edges.copy()
        basis = np.maximum(start.basis, EMPTY)
    else:
        point, edges, basis = start, np.eye(k), np.full(k, EMPTY)
    nudge, slack = NUDGE * _scale(rows, point), 4.0
    zeros = np.zeros(len(rows))
    hold = _hold(rows, basis) if isinstance(start, Vertex) else np.zeros(k)

    for _ in range(MOST_ROUNDS):
        at = (point.coef, point.lean, point.blur, nudge)
        ended, force = weigh(rows, at, basis, zeros, compiled)
        tableau = Tableau(ended, basis, edges, force + program.pull, hold)
        stuck = False
        if compiled and 2 * nearest <= len(rows):
            ended, stuck = _descend_nearest(program, tableau, nearest)
            nearest *= 3
        elif not descend(rows, tableau, noise, compiled):
            return None

        if basis.min() >= 0:
            basis.sort()  # so that not even the last digit depends on the path
        before = point
        point, edges = _corner(rows, basis, before)
        # A tied row stays on the side where the descent left it.
        at = (point.coef, point.lean, slack * point.blur, 1e-200)
        resid, force = weigh(rows, at, basis, ended, compiled)
        hold = _hold(rows, basis)
        excess = abs(edges.dot(force + program.pull)) - hold
        margin = noise * np.sqrt(np.vecdot(edges, edges)) + 2e-11 * hold
        if not stuck and EMPTY not in basis.tolist():
            if (worst := (excess / margin).max()) <= 2:
                return Vertex(point, basis, edges, resid, flat=bool(worst > -4))
            if np.linalg.norm(point.coef - before.coef) <= 1e3 * nudge:
                # The nudge itself has put some rows on the wrong side.
                if nudge <= point.blur:
                    slack *= 2
                nudge = max(nudge / 1e3, point.blur / 1e3, 1e-200)
    raise ConvergenceError(
        "The quantile solver could not prove that its answer is the minimum: rounding hides the "
        "differences between neighbouring fits. Centre or drop regressors that are nearly "
        "collinear, and look for extreme regressor values or weights."
    )


def lowest(program: Program, vertex: Vertex, direction: float = 1.0) -> Vertex | None:
    """One end of the set of minimisers, the same whatever the path; None if the set has no end.

    A slight tilt of the objective, in a fixed direction, picks it.
    """
    if not vertex.flat:
        return vertex
    rows = program.rows
    tilt = direction * (1 + uniform(np.arange(rows.x.width), 1))
    tilt *= 1e3 * program.noise + 1e-7 * float(np.median(rows.cost * rows.reach))
    free = vertex.edges[vertex.basis < 0].T
    if free.size:  # the rows say nothing of these directions, so a tilt along them would run away
        tilt -= free @ np.linalg.lstsq(free, tilt)[0]
    end = minimise(replace(program, pull=program.pull - tilt), vertex)
    return end and minimise(program, end)


def settle_ties(program: Program, vertex: Vertex) -> tuple[Vertex, bool]:
    """The `lowest` minimiser, and whether it is the only one: whether the far end is the same."""
    if not vertex.flat:
        return vertex, True
    low, high = lowest(program, vertex), lowest(program, vertex, -1.0)
    unique = low is not None and high is not None and low.point.meets(high.point)
    return low or vertex, unique and bool(vertex.basis.min() >= 0)


def _scale(rows: Rows, point: Point) -> float:
    """A typical size of the coefficients, in the units of y, that outliers do not sway."""
    few = np.arange(0, len(rows), 1 + len(rows) // 32)
    resid, reach = rows.y.take(few) - rows.x.pick(few).dot(point.coef), rows.reach.take(few)
    sizes = np.sort(abs(resid / reach)[reach > 2 * LEAST_REACH]).tolist() or [0.0]
    scale = sizes[len(sizes) // 3] + 1e-3 * point.coef.dot(point.coef) ** 0.5
    if scale == 0 and rows.y.any():  # most of y is zero
        scale = np.median(np.abs(rows.y[rows.y != 0])) / rows.reach.max()
    return float(scale or 1.0)


def _hold(rows: Rows, basis: Positions) -> Floats:
    return rows.cost.take(basis, mode="clip") * (basis >= 0) / 2


def _descend_nearest(program: Program, tableau: Tableau, count: int) -> tuple[Floats, bool]:
    """Descend as if no row but the nearest could change sides. The basis is updated in place.

    Returns their nudged residuals among zeros, and whether they were too few to end the descent.
    """
    basis = tableau.basis
    distance = np.abs(tableau.resid / program.rows.reach)
    distance[basis[basis >= 0]] = 0
    index = np.flatnonzero(distance <= np.partition(distance, count)[count])
    local = np.where(basis >= 0, index.searchsorted(basis), basis)
    part = replace(tableau, resid=tableau.resid[index], basis=local)
    bounded = descend(gather((program.rows, index)), part, program.noise, True)
    basis[:] = np.where(local >= 0, index.take(local, mode="clip"), EMPTY)
    ended = np.zeros(len(distance))
    ended[index] = part.resid
    return ended, not bounded


def _corner(rows: Rows, basis: Positions, before: Point) -> tuple[Point, Floats]:
    """The point that fits the basic rows, and its edges, computed afresh from the data."""
    chosen = np.maximum(basis, 0)
    matrix, y = rows.x.pick(chosen), rows.y[chosen]
    jitter = rows.jitter_of(chosen)
    if basis.min() < 0:
        free = basis < 0
        matrix[free] = np.eye(len(basis))[free]
        y[free], jitter[free] = before.coef[free], before.lean[free]
    inverse = np.linalg.inv(matrix)
    coef = inverse.dot(y)
    coef += inverse.dot(y - matrix.dot(coef))
    edges = np.ascontiguousarray(inverse.T)
    sizes = abs(matrix).dot(abs(coef))
    blur = 4 * EPSILON * (np.vecdot(edges, edges).dot(sizes * sizes) + coef.dot(coef)) ** 0.5
    return Point(coef, inverse.dot(jitter), float(blur)), edges
