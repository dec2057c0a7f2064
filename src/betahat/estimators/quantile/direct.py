"""Minimising the check function over rows that are all at hand."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.approach import WIDE, approach
from betahat.estimators.quantile.batch import CELLS, solve_batch
from betahat.estimators.quantile.rows import Rows
from betahat.estimators.quantile.simplex import (
    Point,
    Program,
    Vertex,
    guessed_corner,
    minimise,
    settle_ties,
)
from betahat.numerics.arrays import Floats

_SMOOTHED = 7  # columns from which smoothing saves more of NumPy's pivots than it costs
COMPILED_WORK = 2_000_000  # fits times columns times (rows + 1,000): about 0.15 s of NumPy


@dataclass(frozen=True, eq=False)
class Solution:
    """A proven minimiser, in the table's coordinates."""

    tau: float
    point: Point
    objective: float
    unique: bool


def needs_compiling(rows: Rows, fits: int) -> bool:
    """Whether so many fits to these rows repay the loading of numba, or it is paid for already."""
    if len(rows.x.places) or f"{__package__}.kernels" in sys.modules:
        return True
    return fits * rows.x.width * (len(rows) + 1000) > COMPILED_WORK


def solve_rows(rows: Rows, level: Floats, taus: Sequence[float]) -> list[Solution]:
    """The exact minimiser at each of `taus`, which are in rising order."""
    compiled = needs_compiling(rows, len(taus))
    if not suits_batch(rows, len(taus), compiled):
        found = sweep(rows, level, taus, compiled)
        return [_settled(tau, program, vertex) for tau, (program, vertex) in zip(taus, found)]
    guess, step = _first_guess(rows).coef, CELLS // len(rows)
    resid = np.sort(rows.y - rows.x.fitted(guess))
    solutions = []
    for first in range(0, len(taus), step):
        some = np.array(taus[first : first + step])
        starts = guess + resid.take((some * len(rows)).astype(np.intp))[:, None] * level
        batch = solve_batch(rows, some, rows.cost[None].repeat(len(some), axis=0), starts)
        for t, tau in enumerate(some.tolist()):
            if batch.proved[t]:
                point = Point(batch.coef[t], np.zeros(len(level)), batch.blur.item(t))
                solutions.append(Solution(tau, point, batch.objective.item(t), True))
            else:
                program = Program.at(tau, rows, compiled)
                start = guessed_corner(rows, batch.basis[t], Point.at(starts[t]))
                solutions.append(_settled(tau, program, _bounded(tau, minimise(program, start))))
    return solutions


def suits_batch(rows: Rows, fits: int, compiled: bool) -> bool:
    """Whether so many fits to these rows take less time side by side than one after another."""
    k = rows.x.width
    most_cells, least_fits = (2000, 2 * k + 2) if compiled else (5000, 3)
    return k <= 10 and len(rows) * k <= most_cells and fits >= least_fits


def _settled(tau: float, program: Program, vertex: Vertex) -> Solution:
    rows, (vertex, unique, _) = program.rows, settle_ties(program, vertex)
    resid = rows.y - rows.x.fitted(vertex.point.coef)
    resid[abs(resid) <= vertex.point.blur * rows.reach] = 0
    objective = float(rows.cost.dot(np.maximum(tau * resid, (tau - 1) * resid)))
    return Solution(tau, vertex.point, objective, unique)


def _bounded(tau: float, vertex: Vertex | None) -> Vertex:
    if vertex is None:
        raise ConvergenceError(
            f"Rounding hides the minimum at tau = {tau:g}. Use a less extreme tau, or centre or "
            "drop regressors that are nearly collinear."
        )
    return vertex


def search(program: Program, start: Point, nearest: int) -> Vertex | None:
    """`minimise` from a start that may be some way off; see there for `nearest`."""
    rows, k = program.rows, program.rows.x.width
    # Compiled pivots cost less than the steps that would save them, unless there are many.
    if k >= (WIDE if program.compiled else _SMOOTHED):
        return minimise(program, approach(rows, program.pull, start, nearest), 6 * k + 300)
    return minimise(program, start, nearest)


def sweep(
    rows: Rows, level: Floats, taus: Sequence[float], compiled: bool
) -> Iterator[tuple[Program, Vertex]]:
    """Solve at each tau in turn, each from the answer before."""
    n, k = len(rows), rows.x.width
    vertex, last = None, 0.0
    for tau in taus:
        program, between = Program.at(tau, rows, compiled), n * (tau - last)
        nearest = int(6 * (between * k) ** 0.5) + 20 * k
        if vertex is None:
            vertex = search(program, _shifted(rows, _first_guess(rows), level, tau), n // 4)
        elif between < 1.5 * k and k < WIDE:  # so near that much of the basis stays
            vertex = minimise(program, vertex, nearest)
        else:
            vertex = search(program, _shifted(rows, vertex.point, level, tau), nearest)
        yield program, _bounded(tau, vertex)
        last = tau


def _shifted(rows: Rows, point: Point, level: Floats, tau: float) -> Point:
    """The point, raised or lowered to have about the share tau of the rows below it."""
    resid = (rows.y - rows.x.fitted(point.coef))[:: 1 + len(rows) // 2000]
    rank = int(tau * len(resid))
    resid.partition(rank)
    return Point(point.coef + resid.item(rank) * level, point.lean)


def _first_guess(rows: Rows) -> Point:
    """Least squares, unless outliers or large factors make this formula for it a poor start."""
    coef = rows.x.total(rows.cost * rows.y)
    better = rows.cost.dot(abs(rows.y) - abs(rows.y - rows.x.fitted(coef))) > 0
    return Point.at(coef if better else np.zeros(len(coef)))
