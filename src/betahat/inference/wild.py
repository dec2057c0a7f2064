"""The restricted wild cluster bootstrap: its p-value, and the interval that inverts it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.design.request import Needs
from betahat.errors import FormulaError, IdentificationError, OptionError, listing
from betahat.inference import wald, wild_algebra
from betahat.inference.wild_algebra import WEIGHTS, Draws
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.block import Block
from betahat.numerics.distributions import check_level
from betahat.sources.base import ByRow
from betahat.sources.streams.budget import naming
from betahat.variance import Bootstrap, Cluster, Vcov, replicates
from betahat.variance.base import check_column, check_seed, check_whole, fixed_seed, ratio
from betahat.variance.bootstrap import MOST_REPS
from betahat.variance.cluster import cluster_count, cluster_ranks, cr1_factor
from betahat.variance.grams import cluster_grams, sums_cheaply
from betahat.variance.grouping import TooLarge, nested_effects
from betahat.variance.robust import Classical, Robust
from betahat.variance.sums import Grouping

if TYPE_CHECKING:
    from betahat.variance.spill import Spill

_TIE = 1e-10  # statistics this close, relative to their size, are equal
# Where the test is tried, in standard errors from the estimate, to find the farthest it accepts.
_PROBES = (1e6, 1e3, 100.0, 30.0, 15.0, 9.0, 6.0, 4.5, 3.5, 2.8, 2.3, 1.9, 1.5, 1.0, 0.5, 0.0)


class Interval(NamedTuple):
    """Confidence limits. One is infinite if the test rejects no value on that side."""

    lower: float
    upper: float


@dataclass(frozen=True, slots=True, eq=False)
class _Line:
    """The test of every value of one contrast."""

    statistics: Callable[[float], Floats]  # of the draws, at a distance from the estimate
    estimate: float
    unit: float  # the change in the contrast per unit of distance
    spread: float  # the CR0 standard error, as a distance


@dataclass(frozen=True, eq=False, repr=False)
class WildBootstrap:
    """A wild bootstrap test.

    Attributes:
        null: The hypothesis, as it was typed.
        stat: The sample's CR1 t statistic; for several restrictions, its F statistic.
        pvalue: The share of draws whose statistic is at least as far from zero.
        reps: The number of draws.
        exhaustive: Whether those were all the patterns that there are, each once.
        cluster: The cluster column, or None if each row had its own multiplier.
        clusters: The number of clusters.
        weights: The multipliers' distribution.
        seed: What reproduces the draws.
    """

    null: str
    stat: float
    pvalue: float
    reps: int
    exhaustive: bool
    cluster: str | None
    clusters: int
    weights: str
    seed: int
    _line: _Line | None = field(default=None)

    def confint(self, level: float = 0.95) -> Interval:
        """The least and the greatest value that the test does not reject at 1 - `level`.

        They are values of the hypothesis' terms: of `2 * a - b` for `"2 * a = b + 1"`.
        """
        check_level(level)
        if self._line is None:
            raise OptionError(
                f"{self.null!r} has several restrictions, and an interval is for one. "
                "Bootstrap each on its own."
            )
        line = self._line
        # A value stands while more than this many draws reach the sample's statistic.
        allowed = min(math.floor((1 - level) * self.reps + 1e-9), self.reps - 1)
        ends = [
            line.estimate - side * line.unit * _farthest(line, side, allowed) for side in (1, -1)
        ]
        return Interval(*sorted(ends))

    def __repr__(self) -> str:
        by = "rows" if self.cluster is None else f"clusters of {self.cluster}"
        draws = f"{'all ' * self.exhaustive}{self.reps:,} {self.weights.capitalize()} draws"
        text = (
            f"Wild bootstrap (null: {self.null}; {self.clusters:,} {by}, {draws}): "
            f"{'F' if self._line is None else 't'} = {self.stat:.6g}, p = {self.pvalue:.4g}"
        )
        if self._line is not None:
            text += ", 95% interval [{:.6g}, {:.6g}]".format(*self.confint())
        if self.weights == "rademacher" and self.clusters < 12:
            text += f"\nWith {self.clusters} {by} signs give a coarse p-value; try weights='webb'."
        return text


@naming("wild_bootstrap")
def bootstrap(
    estimate: Estimate,
    option: Vcov,
    hypothesis: str | Sequence[str],
    cluster: str | None,
    reps: int,
    seed: int | None,
    weights: str,
) -> WildBootstrap:
    """Test a linear hypothesis about an estimate that was fitted with the vcov `option`."""
    check_whole("reps", reps, 1, MOST_REPS)
    check_seed(seed)
    if not isinstance(weights, str) or weights.lower() not in WEIGHTS:
        raise OptionError(f"weights={weights!r} is not known. Choose from {listing(WEIGHTS)}.")
    replicates.require_method(estimate, "wild_bootstrap", ("2sls",))
    null = wald.read(estimate, hypothesis)
    if not null.linear:
        raise FormulaError(
            f"wild_bootstrap imposes the null, so {null.text!r} must be linear in the "
            "coefficients. Write a / b = 2 as a = 2 * b, or use `test`."
        )
    name = _cluster_name(estimate, option, cluster)
    if name is None:
        rows = estimate.problem.sample.rows
        grouping = Grouping(rows, codes=ByRow(np.arange(rows, dtype=np.int32)))
        factor = ratio(estimate.nobs, estimate.df_resid)
    else:
        estimate = estimate.extended(Needs(identifiers=(name,)))
        count = cluster_count(estimate.problem.sample, name)
        grouping, factor = Grouping(count, {name: count}), cr1_factor(estimate, [name])
    ranks = None if name is None else cluster_ranks(estimate.problem.sample, name)
    draws = Draws(grouping.count, int(reps), weights.lower(), fixed_seed(seed), ranks)

    own = replicates.frame(estimate)
    tested, shift, unit = _standardised(null.jacobian @ own.lift, null.values, null.text)
    q, distance = len(shift), float(np.linalg.norm(shift))
    heading = shift / distance if q > 1 and distance else np.eye(q)[0]
    distance = float(shift @ heading)
    build = _least_squares if estimate.instruments is None else _instrumented
    scores, statistics = build(own, grouping, tested, heading, draws, null.jacobian)
    spread = np.linalg.svd(scores, compute_uv=False)
    if not (estimate.df_resid and len(spread) == q and spread[-1] > 1e-9 * estimate.sigma2**0.5):
        raise IdentificationError(
            f"{null.text!r} cannot be tested: with {grouping.count:,} clusters its covariance is "
            "singular. Test fewer restrictions, or terms that vary across more clusters."
        )
    observed = float(shift @ np.linalg.solve(scores.T @ scores, shift))
    pvalue = float(np.mean(statistics(distance) >= observed * (1 - _TIE)))
    stat, line = observed / q / factor, None
    if q == 1:
        stat = math.copysign(math.sqrt(stat), null.values[0])
        line = _Line(statistics, float(null.jacobian[0] @ estimate.coef), unit, float(spread[0]))
    return WildBootstrap(
        null.text, stat, pvalue, draws.count, draws.exhaustive,
        name, grouping.count, draws.weights, draws.seed, line,
    )  # fmt: skip


def _cluster_name(estimate: Estimate, option: Vcov, cluster: str | None) -> str | None:
    """The column that the caller names, or else the fit's own; None for single rows."""
    if isinstance(cluster, Cluster):
        option, cluster = cluster, None
    if cluster is not None:
        check_column("wild_bootstrap's `cluster`", cluster)
        return cluster
    if isinstance(option, Cluster) and len(option.names) == 1:
        return option.names[0]
    if isinstance(option, Bootstrap) and option.cluster is not None:
        return option.cluster
    if not isinstance(option, Classical | Robust | Bootstrap):
        raise OptionError(
            f"wild_bootstrap draws by one cluster column, and cannot follow {option!r}. "
            "Name the column with cluster=."
        )
    sample = estimate.problem.sample
    if sample.nobs != sample.rows:
        raise OptionError(
            f"With freq={sample.encoder.freq!r}, wild_bootstrap needs cluster=: the copies of a "
            "row cannot have signs of their own."
        )
    return None


def _standardised(gradients: Floats, values: Floats, text: str) -> tuple[Floats, Floats, float]:
    """Orthonormal contrasts (k, q) that span `gradients`, their values, and the first's scale."""
    basis, triangle = np.linalg.qr(gradients.T)
    new = np.abs(triangle.diagonal()) > 1e-11 * np.linalg.norm(triangle, axis=0)[: len(triangle)]
    if new.sum() < len(values):
        raise FormulaError(f"A restriction of {text!r} repeats or contradicts others. Remove it.")
    return basis, np.linalg.solve(triangle.T, values), float(triangle[0, 0])


def _sums(estimate: Estimate, grouping: Grouping, columns: Floats, times: Floats) -> Floats:
    """(t, G, c): by cluster, the weighted products of `times` (m, t) with `columns` (m, c)."""
    m, c = columns.shape
    direct = estimate.scores().rotation is None
    both = np.hstack([columns, times])
    width = m if direct else both.shape[1]
    factors = np.ascontiguousarray(times.T) if direct else np.eye(width)[c:]

    def add(block: Block, sums: Floats) -> None:
        coded = grouping.of(block)
        source = block if direct else block.holding(products.combine(block, both))
        for table, factor in zip(sums, factors):
            products.add_group_sums(source, [(coded, table)], block.weights, factor)

    sums = estimate.problem.accumulate((len(factors), grouping.count, width), add)
    return sums @ columns if direct else sums[:, :, :c]


def _spill(estimate: Estimate, grouping: Grouping, left: Floats, right: Floats) -> Spill | None:
    """What effects that cross the clusters add, for the columns times `left` and `right`."""
    problem = estimate.problem
    if problem.effects is None:
        return None
    codes: Codes = (
        problem.sample.codes(*grouping.sizes) if grouping.codes is None else grouping.codes.values
    )
    nested = nested_effects(problem.effects.absorber, codes)
    if all(nested):
        return None

    from betahat.variance.spill import spill

    sides = np.split(problem.combine(np.hstack([left, right])), [left.shape[1]])
    try:
        return spill(problem.effects.absorber, nested, codes, grouping.count, *sides)
    except TooLarge as why:
        raise OptionError(
            f"wild_bootstrap with {grouping.count:,} clusters is too large to compute exactly: the "
            f"absorbed effects {listing(e.name for e in problem.sample.effects)} {why}. With so "
            "many clusters, Cluster(...) needs no bootstrap."
        ) from None


def _least_squares(
    own: replicates.Frame,
    grouping: Grouping,
    tested: Floats,
    heading: Floats,
    draws: Draws,
    _: Floats,
) -> tuple[Floats, Callable[[float], Floats]]:
    """The clusters' scores (G, q) for the contrasts, and the draws' statistics by distance."""
    estimate = own.estimate
    influence = estimate.directions @ tested
    sums = _sums(
        estimate, grouping, estimate.directions, np.column_stack([estimate.residual, influence])
    )
    moving = np.column_stack([estimate.residual, influence @ heading])
    spill = _spill(estimate, grouping, influence, moving)
    return sums[0] @ tested, wild_algebra.least_squares(sums, tested, heading, spill, draws)


def _instrumented(
    own: replicates.Frame,
    grouping: Grouping,
    tested: Floats,
    heading: Floats,
    draws: Draws,
    jacobian: Floats,
) -> tuple[Floats, Callable[[float], Floats]]:
    """The same for 2SLS."""
    estimate, size = own.estimate, own.instruments
    if grouping.codes is None and sums_cheaply(estimate.problem, own.basis, grouping.count):
        (name,) = grouping.sizes
        grams = cluster_grams(estimate.problem, name, own.basis)[0][0, :, :size]
    else:
        grams = _sums(estimate, grouping, own.basis, own.basis[:, :size]).swapaxes(0, 1)
    exogenous = ~np.isin(estimate.columns, estimate.model.endog)
    first = 0 if jacobian[:, exogenous].any() else own.exogenous
    projected = own.regressors[:size] @ tested
    projected[:first] = 0.0
    moving = own.regressors @ (tested @ heading)
    spill = _spill(estimate, grouping, own.basis[:, first:size], own.basis)
    return grams @ own.residual @ projected, wild_algebra.Instrumented(
        grams, own.exogenous, own.endogenous, own.residual, moving, projected, first, spill, draws
    )


def _farthest(line: _Line, side: int, allowed: int) -> float:
    """The greatest distance on one side at which over `allowed` draws reach the sample's t."""

    def margin(errors: float) -> float:
        """The critical value less the sample's |t|, which is continuous, unlike the p-value."""
        statistics = line.statistics(side * errors * line.spread)
        return math.sqrt(np.partition(statistics, -1 - allowed)[-1 - allowed]) - errors

    far, below = math.inf, 0.0
    for near in _PROBES:
        if (above := margin(near)) >= 0:
            break
        far, below = near, above
    if far == math.inf:
        return far
    # Regula falsi with the Illinois step, which keeps the crossing between `near` and `far`.
    moved = 0
    for _ in range(100):
        share = above / (above - below) if math.isfinite(above) else 0.5
        middle = near + share * (far - near)
        found = margin(middle)
        if min(abs(found), far - near) <= 1e-12 * middle or not near < middle < far:
            break
        if found > 0:
            near, above, below, moved = middle, found, below / 2 if moved > 0 else below, 1
        else:
            far, below, above, moved = middle, found, above / 2 if moved < 0 else above, -1
    return middle * line.spread
