"""Minimising the check function over rows that are all at hand."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.interior import approach
from betahat.estimators.quantile.rows import Rows
from betahat.estimators.quantile.simplex import Point, Program, Vertex, minimise, settle_ties
from betahat.numerics.arrays import Floats

WIDE = 30  # columns from which an interior point start repays its cost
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
    total, compiled = rows.x.total(rows.cost), needs_compiling(rows, len(taus))
    solutions = []
    for tau, vertex in zip(taus, sweep(rows, level, taus, compiled)):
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


def sweep(rows: Rows, level: Floats, taus: Sequence[float], compiled: bool) -> list[Vertex]:
    """Solve at each tau, starting from the last answer, shifted to have the right share below it."""
    total, n, k = rows.x.total(rows.cost), len(rows), rows.x.width
    stride = 1 + n // 2000
    point, last = Point.at(_first_guess(rows)), None
    vertices = []
    for tau in taus:
        resid = (rows.y - rows.x.fitted(point.coef))[::stride]
        rank = int(tau * len(resid))
        shift = np.partition(resid, rank)[rank]
        start = Point(point.coef + shift * level, point.lean)
        nearest = n // 4 if last is None else int(6 * np.sqrt(n * k * (tau - last)) + 20 * k)
        vertex = search(Program(rows, (tau - 0.5) * total, compiled), start, nearest)
        if vertex is None:
            raise ConvergenceError(
                f"Rounding hides the minimum at tau = {tau:g}. Use a less extreme tau, or centre "
                "or drop regressors that are nearly collinear."
            )
        vertices.append(vertex)
        point, last = vertex.point, tau
    return vertices


def _first_guess(rows: Rows) -> Floats:
    """Least squares, unless outliers or coordinates that are not orthonormal make it a poor start."""
    coef = rows.x.total(rows.cost * rows.y)
    better = rows.cost @ (np.abs(rows.y) - np.abs(rows.y - rows.x.fitted(coef))) > 0
    return coef if better else np.zeros(len(coef))
