"""The exact minimiser for rows that are in memory, with its proof.

Every problem is put as: minimise sum cost_i |y_i - x_i'b| / 2 - pull'b. The check function at tau
is the case pull = (tau - 1/2) sum cost_i x_i, and rows whose residuals have a known sign add to
`pull` as well. A vertex is optimal when every basic row can bear the force along its edge
(Koenker 2005, theorem 2.1). A row with a zero residual may be counted on either side.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.arrow import transposed_inverse
from betahat.estimators.quantile.pivots import EMPTY, Tableau, descend, weigh
from betahat.estimators.quantile.rows import LEAST_REACH, Rows, gather, uniform
from betahat.numerics.arrays import Floats, Positions

EPSILON = 2.0**-52
# Ties would stall the descent, so it runs on y + NUDGE * scale * jitter. The proof uses y itself.
NUDGE = 1e-8
MOST_ROUNDS = 40
SLACK = 4.0  # times a point's blur, within which the proof takes a row for tied
FLAT = -4.0  # a `strain` above this may be that of a level edge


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
class Corner:
    """The point that fits some rows exactly."""

    point: Point
    basis: Positions  # those rows; negative where they leave a direction free
    edges: Floats


@dataclass(frozen=True, eq=False)
class Vertex(Corner):
    """A proven minimiser."""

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
        return cls(rows, (tau - 0.5) * rows.total, compiled, rounding(rows.push, len(rows)))


def rounding[F: (float, Floats)](push: F, count: int = 1) -> F:
    """The rounding in a sum of cost_i x_i, from `Rows.push`. Over `count` like terms it grows."""
    return 8 * EPSILON * max(1.0, count**0.5 / 8) * push


def minimise(program: Program, start: Point | Corner, nearest: int = 0) -> Vertex | None:
    """The minimiser, or None if the objective has no lower bound.

    `nearest` is a guess at how many rows, those nearest to `start`, will decide the answer. Pivots
    then touch only those, and more are taken in until the proof holds for all.
    """
    rows, noise, compiled = program.rows, program.noise, program.compiled
    k, nearest = rows.x.width, nearest or len(rows)
    if isinstance(start, Corner):
        point, edges, basis = start.point, start.edges, np.maximum(start.basis, EMPTY)
        hold = _hold(rows, basis)
    else:
        point, edges, basis, hold = start, np.eye(k), np.array([EMPTY] * k), np.zeros(k)
    nudge, slack = nudge_for(rows, point), SLACK

    for _ in range(MOST_ROUNDS):
        at = (point.coef, point.lean, point.blur, nudge)
        ended, force = weigh(rows, at, basis, np.zeros(len(rows)), compiled)
        tableau = Tableau(ended, basis, edges.copy(), force + program.pull, hold)
        begun, stuck = basis.tolist(), False
        if partly := len(rows) > max(2 * nearest, 1500 if compiled else 4000):
            ended, stuck = _descend_nearest(program, tableau, nearest)
            nearest *= 3
        elif not descend(rows, tableau, noise, compiled):
            return None

        before, ends = point, basis.tolist()
        if ends != begun:
            found = corner(rows, basis, before)
            point, basis, edges = found.point, found.basis, found.edges
        # A tied row stays on the side where the descent left it, or else where its jitter does.
        at = (point.coef, point.lean, slack * point.blur, 1e-200 * partly)
        resid, force = weigh(rows, at, basis, ended, compiled)
        hold = _hold(rows, basis)
        if not stuck and EMPTY not in ends:
            if (worst := strain(edges, force + program.pull, hold, noise)) <= 2:
                return Vertex(point, basis, edges, resid, flat=bool(worst > FLAT))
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


def strain(edges: Floats, force: Floats, hold: Floats, noise: float | Floats) -> Any:
    """By how many times its rounding the force along an edge most exceeds what its row can bear.

    The arguments may have a leading axis, with an entry for each of several problems.
    """
    excess = abs(np.vecdot(edges, force[..., None, :])) - hold
    return (excess / (noise * np.sqrt(np.vecdot(edges, edges)) + 2e-11 * hold)).max(axis=-1)


def lowest(program: Program, vertex: Vertex, direction: float = 1.0) -> Vertex | None:
    """One end of the set of minimisers, the same whatever the path; None if the set has no end.

    A slight tilt of the objective, in a fixed direction, picks it.
    """
    if not vertex.flat:
        return vertex
    rows = program.rows
    tilt = direction * (1 + uniform(np.arange(rows.x.width), 1))
    tilt *= 1e3 * program.noise + 1e-7 * float(np.median(rows.cost * rows.reach))
    nearest = 12 * rows.x.width + 1000
    free = vertex.edges[vertex.basis < 0].T
    if free.size:  # the rows say nothing of these directions, so a tilt along them would run away
        tilt -= free @ np.linalg.lstsq(free, tilt)[0]
    end = minimise(replace(program, pull=program.pull - tilt), vertex, nearest)
    return end and minimise(program, end)


def settle_ties(program: Program, vertex: Vertex) -> tuple[Vertex, bool, Vertex | None]:
    """The `lowest` minimiser; whether it is the only one; and the far end, if there is one."""
    if not vertex.flat:
        return vertex, True, vertex
    low, high = lowest(program, vertex), lowest(program, vertex, -1.0)
    unique = low is not None and high is not None and low.point.meets(high.point)
    return low or vertex, unique and bool(vertex.basis.min() >= 0), high


def nudge_for(rows: Rows, point: Point) -> float:
    """NUDGE times a typical size of the coefficients, in y's units, that outliers do not sway."""
    few = slice(None, None, 1 + len(rows) // 24)
    x = rows.x.take(np.arange(len(rows))[few]) if len(rows.x.places) else None
    resid = rows.y[few] - (x.fitted(point.coef) if x else point.coef.dot(rows.x.dense[:, few]))
    pairs = zip(resid.tolist(), rows.reach[few].tolist())
    sizes = sorted([abs(r) / reach for r, reach in pairs if reach > 2 * LEAST_REACH]) or [0.0]
    scale = sizes[len(sizes) // 3] + 1e-3 * point.coef.dot(point.coef) ** 0.5
    if scale == 0 and rows.y.any():  # most of y is zero
        scale = np.median(np.abs(rows.y[rows.y != 0])) / rows.reach.max()
    return NUDGE * float(scale or 1.0)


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
    near = gather((program.rows, index)) if program.compiled else program.rows.take(index)
    bounded = descend(near, part, program.noise, program.compiled)
    basis[:] = np.where(local >= 0, index.take(local, mode="clip"), EMPTY)
    ended = np.zeros(len(distance))
    ended[index] = part.resid
    return ended, not bounded


def corner(rows: Rows, basis: Positions, before: Point) -> Corner:
    """The point that fits the basic rows, and its edges, computed afresh from the data.

    Where the basis has no row, the coefficient stays as it was `before`.
    """
    full = min(basis.tolist()) >= 0
    if full:
        basis = np.array(sorted(basis.tolist()))  # so that not the last digit depends on the path
    chosen = basis if full else np.maximum(basis, 0)
    matrix, y, jitter = rows.x.pick(chosen), rows.y.take(chosen), rows.jitter_of(chosen)
    if not full:
        free = (basis < 0).nonzero()[0]
        matrix[free], matrix[free, free] = 0.0, 1.0
        y[free], jitter[free] = before.coef[free], before.lean[free]
    edges = transposed_inverse(matrix, rows.x.split)
    coef, blur = fit_exactly(matrix, edges, y)
    return Corner(Point(coef, jitter.dot(edges), float(blur)), basis, edges)


def fit_exactly(matrix: Floats, edges: Floats, y: Floats) -> tuple[Floats, Any]:
    """The coefficients with matrix @ coef = y, and their blur. A leading axis is as in `strain`."""
    coef = y[..., None, :] @ edges
    coef += (y - np.vecdot(matrix, coef))[..., None, :] @ edges
    sizes, coef = np.vecdot(abs(matrix), abs(coef)), coef[..., 0, :]
    squares = np.vecdot(np.vecdot(edges, edges), sizes * sizes) + np.vecdot(coef, coef)
    return coef, 4 * EPSILON * squares**0.5


def guessed_corner(rows: Rows, basis: Positions, point: Point) -> Point | Corner:
    """The corner of a likely basis, which spares a pivot for each row; `point` if it is none."""
    if len(basis) != rows.x.width:
        return point
    try:
        with np.errstate(all="ignore"):
            found = corner(rows, basis, point)
            return found if well_posed(found.edges, rows.reach.take(found.basis)) else point
    except np.linalg.LinAlgError:
        return point


def well_posed(edges: Floats, reach: Floats) -> Any:
    """Whether basic rows of this reach are far from singular. A leading axis is as in `strain`."""
    return np.vecdot(np.vecdot(edges, edges), reach * reach) < (1e4 * reach.shape[-1]) ** 2
