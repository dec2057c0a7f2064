"""Estimates of J = sum f_i x_i x_i', where f_i is the outcome's density at the row's quantile.

Every covariance but the bootstrap's has J^-1 for its bread. Weights multiply x and the residual
u, as in R's quantreg. All matrices are in the coordinates of `Estimate.directions`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from betahat.estimators.quantile.direct import solve_rows
from betahat.estimators.quantile.estimate import (
    NORMAL,
    QuantileEstimate,
    Residuals,
    bandwidth,
    beside,
    solve_at,
)
from betahat.estimators.quantile.order import Column, Values, condense, nearest_zero
from betahat.estimators.quantile.passes import Job, Passes
from betahat.estimators.quantile.rows import Regressors, Rows
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block

_TRIM = 2.0**-26
_MOST_RANKS = 10**6  # frequency weights can ask the iid estimate for more residuals than this


def _grams(estimate: Estimate, scales: Callable[[Block], Iterable[Floats]]) -> Floats:
    """sum scale_i q_i q_i' for each of a block's `scales`, stacked, in one pass."""
    scores = estimate.scores()

    def summarise(block: Block) -> Floats:
        columns = scores(block)
        return np.array([products.gram(columns, scale) for scale in scales(block)])

    return scores.directions.T @ estimate.problem.reduce(summarise) @ scores.directions


def _weights(block: Block) -> Floats | float:
    """The analytic weights alone."""
    if block.weights is None:
        return 1.0
    return block.weights if block.freq is None else block.weights / block.freq


def _squared_weights(block: Block) -> Floats | float:
    return 1.0 if block.weights is None else block.weights * _weights(block)


def meat(estimate: Estimate) -> Floats:
    """X'X."""
    if estimate.problem.sample.encoder.weights is None:
        return np.eye(len(estimate.coef))
    return _grams(estimate, lambda block: [np.asarray(_squared_weights(block))])[0]


def by_differences(estimates: Sequence[QuantileEstimate]) -> Floats:
    """Hendricks and Koenker (1992): f_i = 2h / x_i'(b(tau + h) - b(tau - h)), if positive."""
    first = estimates[0]
    missing = {e.tau: beside(e.tau, e.nobs) for e in estimates if not e.neighbours}
    solved = solve_at(first.table, sum(missing.values(), ())) if missing else {}
    sample = first.problem.sample
    gaps, limits, spans = [], [], []
    for estimate in estimates:
        low, high = estimate.neighbours or (solved[tau] for tau in missing[estimate.tau])
        gap = high.point.coef - low.point.coef
        gaps.append(first.residuals.coordinates.directions @ gap)
        root = math.sqrt(sample.weight_total)
        typical = float(np.linalg.norm(gap)) / root
        rounding = 8 * (low.point.blur + high.point.blur) * math.sqrt(len(gap)) / root
        # quantreg takes 2^-26 from each gap to clear it of rounding. In small units that would
        # be much of the gap, and the floor, which has the outcome's units, does the job alone.
        trim = _TRIM * (typical * sample.weight_total / sample.nobs > 2**13 * _TRIM)
        limits.append((trim, _TRIM * typical + rounding))
        spans.append(2 * bandwidth(estimate.tau, estimate.nobs))
    matrix = np.column_stack(gaps)

    def scales(block: Block) -> Iterator[Floats]:
        weights = _weights(block)
        for start in range(0, len(limits), 10):
            some = products.combine(block, matrix[:, start : start + 10])
            for gap, (trim, floor) in zip(some, limits[start:]):
                gap -= trim / weights
                gap[gap <= floor] = np.inf
                yield np.divide(1.0 if block.weights is None else block.weights, gap, out=gap)

    return _grams(first, scales) * np.array(spans)[:, None, None]


def by_kernel(estimates: Sequence[QuantileEstimate]) -> Floats:
    """Powell (1991), with a normal kernel."""
    widths = Passes(estimates[0].problem, map(_kernel_width, estimates)).finish()
    return _smoothed(estimates, widths, _normal_density)


def _normal_density(z: Floats) -> Floats:
    return np.exp(-(np.minimum(z, 40) ** 2) / 2) * NORMAL.pdf(0)


def _kernel_width(estimate: QuantileEstimate) -> Job[float]:
    column = _residual_column(estimate)
    quartiles = yield from condense(column, [0.25, 0.75])
    low, high = quartiles.quantile(0.25), quartiles.quantile(0.75)
    total, squares = yield column.pass_for(partial(_moments, low))
    variance = max(squares - total**2 / estimate.nobs, 0) / (estimate.nobs - 1)
    return _normal_span(estimate) * min(math.sqrt(variance), (high - low) / 1.34)


def by_window(estimates: Sequence[QuantileEstimate]) -> Floats:
    """Parente and Santos Silva (2016): a flat kernel, scaled by the median absolute deviation."""
    widths = Passes(estimates[0].problem, map(_window_width, estimates)).finish()
    return _smoothed(estimates, widths, lambda z: (z <= 1) / 2)


def _window_width(estimate: QuantileEstimate) -> Job[float]:
    residuals = yield from condense(_residual_column(estimate), [0.5])
    deviations = yield from condense(_residual_column(estimate, residuals.quantile(0.5)), [0.5])
    return _normal_span(estimate) * deviations.quantile(0.5)


def by_sparsity(estimates: Sequence[QuantileEstimate], gram: Floats) -> Floats:
    """One density for all rows, from the slope of the residuals' quantile function at zero."""
    sparsities = Passes(estimates[0].problem, map(_sparsity, estimates)).finish()
    return np.array([gram / (sparsity or np.inf) for sparsity in sparsities])


def _sparsity(estimate: QuantileEstimate) -> Job[float]:
    n, k = estimate.nobs, len(estimate.coef)
    wanted = max(k + 1, math.ceil(n * bandwidth(estimate.tau, n, inside=False))) + 1
    nearest = yield from nearest_zero(_residual_column(estimate), wanted)
    mass = np.diff(np.minimum(nearest.mass.cumsum(), wanted), prepend=0)
    count = int(mass.sum())
    if count < 2:
        return 0.0
    order = np.argsort(nearest.values)
    ranks = np.arange(0, count, -(-count // _MOST_RANKS))
    y = nearest.values[order][mass[order].cumsum().searchsorted(ranks, "right")]
    x = np.array([np.ones(len(y)), ranks - ranks.mean()])
    norms = np.linalg.norm(x, axis=1)
    rows = Rows.of(Regressors.of(x / norms[:, None]), y, np.ones(len(y)))
    (line,) = solve_rows(rows, np.array([norms[0], 0.0]), [0.5])
    slope = line.point.coef[1]
    return float(slope / norms[1] * (n - k)) if slope > 4 * line.point.blur else 0.0


def _normal_span(estimate: QuantileEstimate) -> float:
    h = bandwidth(estimate.tau, estimate.nobs)
    return NORMAL.inv_cdf(estimate.tau + h) - NORMAL.inv_cdf(estimate.tau - h)


def _weighted(residuals: Residuals, block: Block) -> Floats:
    return residuals(block) * _weights(block)


def _residual_column(estimate: QuantileEstimate, about: float | None = None) -> Column:
    """The weighted residuals; or their distances from `about`."""
    residuals = estimate.residuals

    def values(block: Block) -> Values:
        u = _weighted(residuals, block)
        return Values(u if about is None else np.abs(u - about), block.freq, block.start)

    return Column(values, estimate.problem.sample.rows)


def _moments(centre: float, part: Values) -> Floats:
    u = part.values - centre
    counted = u if part.mass is None else u * part.mass
    return np.array([counted.sum(), counted @ u])


def _smoothed(
    estimates: Sequence[QuantileEstimate], widths: list[float], shape: Callable[[Floats], Floats]
) -> Floats:
    """J with f_i = shape(|u_i| / width) / width; zero if the width is."""
    kernels = [(e.residuals, width or np.inf) for e, width in zip(estimates, widths)]

    def scales(block: Block) -> Iterator[Floats]:
        for residuals, width in kernels:
            distance = np.abs(_weighted(residuals, block)) / width
            yield shape(distance) * (_squared_weights(block) / width)

    return _grams(estimates[0], scales)
