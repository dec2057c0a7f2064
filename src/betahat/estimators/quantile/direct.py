"""Minimising the check function over rows that are all at hand."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.errors import ConvergenceError
from betahat.estimators.quantile.interior import approach
from betahat.estimators.quantile.rows import Rows, gather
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
    solutions = []
    for tau, (program, vertex) in zip(
        taus, sweep(rows, level, taus, needs_compiling(rows, len(taus)))
    ):
        vertex, unique = settle_ties(program, vertex)
        resid = rows.y - rows.x.fitted(vertex.point.coef)
        resid[np.abs(resid) <= vertex.point.blur * rows.reach] = 0
        objective = float(rows.cost @ (resid * (tau - (resid < 0))))
        solutions.append(Solution(tau, vertex.point, objective, unique))
    return solutions


def search(program: Program, start: Point, nearest: int = 0) -> Vertex | None:
    """`minimise` from a start that may be some way off."""
    rows = program.rows
    if rows.x.width >= WIDE:
        coef = _approach_nearest(program, start.coef, nearest) if program.compiled else None
        start = Point(
            approach(rows, program.pull, start.coef) if coef is None else coef, start.lean
        )
        nearest = 4 * rows.x.width
    return minimise(program, start, nearest if len(rows) > 1500 else 0)


def _approach_nearest(program: Program, start: Floats, count: int) -> Floats | None:
    """`approach` on the rows nearest to `start`, with the rest pooled; None if they do not do."""
    rows, k = program.rows, len(start)
    # Among the nearest rows, some level of a large factor would nearly always have too few.
    if len(rows.x.places) or not 10 * k <= count <= len(rows) // 2:
        return None
    resid = rows.y - rows.x.fitted(start)
    distance = np.abs(resid) / rows.reach
    far = distance > np.partition(distance, count)[count]
    pull = program.pull + rows.x.total(np.copysign(rows.cost, resid) * far) / 2
    coef = approach(gather((rows, np.flatnonzero(~far))), pull, start)
    crossed = far & ((rows.y > rows.x.fitted(coef)) != (resid > 0))
    return coef if coef is not start and np.count_nonzero(crossed) <= k else None


def sweep(
    rows: Rows, level: Floats, taus: Sequence[float], compiled: bool
) -> Iterator[tuple[Program, Vertex]]:
    """Solve at each tau in turn, from the last answer shifted to have the right share below it."""
    n, k = len(rows), rows.x.width
    stride = 1 + n // 2000
    point, last = Point.at(_first_guess(rows)), None
    for tau in taus:
        resid = (rows.y - rows.x.fitted(point.coef))[::stride]
        rank = int(tau * len(resid))
        resid.partition(rank)
        start = Point(point.coef + resid[rank] * level, point.lean)
        if last is None:
            nearest = n // 4 if k < WIDE else 0
        else:
            nearest = int(6 * np.sqrt(n * k * (tau - last)) + 20 * k)
        program = Program.at(tau, rows, compiled)
        vertex = search(program, start, nearest)
        if vertex is None:
            raise ConvergenceError(
                f"Rounding hides the minimum at tau = {tau:g}. Use a less extreme tau, or centre "
                "or drop regressors that are nearly collinear."
            )
        yield program, vertex
        point, last = vertex.point, tau


def _first_guess(rows: Rows) -> Floats:
    """Least squares, unless outliers or large factors make this formula for it a poor start."""
    coef = rows.x.total(rows.cost * rows.y)
    better = rows.cost @ (np.abs(rows.y) - np.abs(rows.y - rows.x.fitted(coef))) > 0
    return coef if better else np.zeros(len(coef))
