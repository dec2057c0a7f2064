"""The pairs bootstrap of quantile estimates: an exact fit to each resample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from betahat.errors import ConvergenceError, listing, warn
from betahat.estimators.quantile.batch import CELLS, solve_batch
from betahat.estimators.quantile.direct import needs_compiling, search, suits_batch
from betahat.estimators.quantile.estimate import QuantileEstimate
from betahat.estimators.quantile.rows import Rows, gather, stack
from betahat.estimators.quantile.simplex import Point, Program, lowest
from betahat.numerics.arrays import Floats, Mask
from betahat.numerics.threads import map_ordered, single_blas
from betahat.variance import Bootstrap, Covariance

_THREADED_ROWS = 5000  # with fewer, a fit is too short to share the interpreter

Starts = Sequence[tuple[float, Point]]  # each tau, and its fit to the sample
Refit = tuple[
    Floats, Mask
]  # how each fit moves in a resample, (T, k); the terms that are left free


def bootstrap(
    estimates: Sequence[QuantileEstimate], option: Bootstrap
) -> tuple[list[Covariance], Floats]:
    """Each estimate's covariance; and a root of their joint core, (reps, T k).

    All the quantiles are fitted to the same resamples, which are those that `ols` would draw.
    """
    first = estimates[0]
    sample, frame = first.problem.sample, first.residuals.coordinates
    draws, codes = option.resamples(sample)
    rows = stack(first.table.reduce(lambda part: [part]))
    if draws.freq is not None:
        rows = replace(rows, cost=rows.cost / draws.freq)
    counts = (drawn if codes is None else drawn.take(codes) for drawn in draws)
    starts = [(e.tau, e.solution.point) for e in estimates]
    compiled = needs_compiling(rows, draws.reps * len(starts))
    refit = partial(_refit, rows, frame.lift, compiled)
    if suits_batch(rows, draws.reps, compiled):
        found = _in_batches(rows, starts, counts, refit)
    else:
        run = map_ordered if len(rows) >= _THREADED_ROWS else map
        with single_blas():
            found = list(run(partial(refit, starts), counts))
    moves, lost = (np.array(parts) for parts in zip(*found))

    dof, label, clusters = option.describe(sample, first.df_resid)
    notes: tuple[str, ...] = ()
    unknown = None
    if lost.any():
        root, unknown, note = _with_gaps(first, moves @ frame.lift.T, lost)
        notes = (note,)
        warn(note)
    else:
        factor = first.problem.factor
        root = moves @ (factor.triangle[: moves.shape[2]] @ frame.directions).T
        root = (root - root.mean(axis=0)) / np.sqrt(len(root) - 1)
    cores = (one.T @ one for one in root.swapaxes(0, 1))
    each = [Covariance(core, dof, label, notes, clusters, unknown=unknown) for core in cores]
    return each, root.reshape(len(root), -1)


def _in_batches(
    rows: Rows, starts: Starts, counts: Iterator[Floats], refit: Callable[[Starts, Floats], Refit]
) -> list[Refit]:
    """`refit` for each of `counts`, but side by side wherever that proves the answer."""
    found: list[Refit] = []
    while some := list(islice(counts, CELLS // len(rows))):
        costs, ones = np.array(some) * rows.cost, np.ones(len(some))
        moves = np.empty((len(some), len(starts), rows.x.width))
        lost = np.zeros((len(some), rows.x.width), bool)
        for t, (tau, start) in enumerate(starts):
            batch = solve_batch(rows, tau * ones, costs, np.outer(ones, start.coef))
            moves[:, t] = batch.coef - start.coef
            for b in np.flatnonzero(~batch.proved):
                moves[b, t : t + 1], free = refit([(tau, start)], some[b])
                lost[b] |= free
        found += zip(moves, lost)
    return found


def _refit(everything: Rows, lift: Floats, compiled: bool, starts: Starts, counts: Floats) -> Refit:
    drawn = np.flatnonzero(counts != 0)
    rows = gather((everything, drawn)) if compiled else everything.take(drawn)
    rows = replace(rows, cost=rows.cost * counts[drawn])
    k = len(lift)
    moves, lost = [], np.zeros(k, bool)
    for tau, start in starts:
        program = Program.at(tau, rows, compiled)
        vertex = search(program, start, int(4 * np.sqrt(len(rows) * k)) + 20 * k)
        if vertex is None:
            raise ConvergenceError(
                f"Rounding hides the minimum at tau = {tau:g} in a bootstrap resample. Centre or "
                "drop regressors that are nearly collinear, or use vcov='nid'."
            )
        # Of several minimisers, the one nearest to the start would understate the spread.
        moves.append((lowest(program, vertex) or vertex).point.coef - start.coef)
        if vertex.basis.min() < 0:
            free = vertex.edges[vertex.basis < 0]
            sizes = np.outer(np.linalg.norm(lift, axis=1), np.linalg.norm(free, axis=1))
            lost |= (np.abs(lift @ free.T) > 1e-8 * sizes).any(axis=1)
    return np.array(moves), lost


def _with_gaps(
    estimate: QuantileEstimate, moves: Floats, lost: Mask
) -> tuple[Floats, Floats | None, str]:
    """Each term's spread from just the resamples that determine it; `moves` is (reps, T, terms)."""
    kept = ~lost[:, None]
    used = kept.sum(axis=0)
    means = (moves * kept).sum(axis=0) / np.maximum(used, 1)
    back = np.linalg.inv(estimate.lift)
    root = (moves - means) * kept / np.sqrt(np.maximum(used - 1, 1)) @ back.T
    never = np.linalg.qr(back[:, used[0] < 2])[0]
    note = (
        f"Up to {lost.sum(axis=0).max():,} of the {len(lost):,} resamples say nothing of "
        f"{listing(np.array(estimate.terms)[lost.any(axis=0)].tolist())}. Those errors rest on the "
        "other resamples, and may be too small."
    )
    return root, never @ never.T if never.size else None, note
