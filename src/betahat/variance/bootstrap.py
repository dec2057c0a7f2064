"""The pairs bootstrap, of rows or of whole clusters."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.request import Needs
from betahat.design.sample import Sample
from betahat.errors import listing, warn
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Codes, Floats, Mask
from betahat.variance import replicates
from betahat.variance.base import (
    Covariance,
    Vcov,
    check_column,
    check_seed,
    check_whole,
    fixed_seed,
    named,
)
from betahat.variance.cluster import Cluster, cluster_count, cluster_ranks, few_clusters
from betahat.variance.grams import cluster_grams
from betahat.variance.grouping import TooLarge, nested_effects
from betahat.variance.resampling import Resamples
from betahat.variance.robust import Robust
from betahat.variance.sums import in_rows

MOST_REPS = 10**7
_MOST_CELLS = 2**25  # in the cross-products of all clusters, or of all resamples
_MOST_JOINED = 200  # levels of crossing effects; for more, solving each resample anew is quicker
_NARROW = 40  # past this many columns a row's products are better left to BLAS


@dataclass(frozen=True)
class Bootstrap(Vcov):
    """The covariance of estimates on resampled data: `Bootstrap(reps=999, cluster="firm", seed=1)`.

    Args:
        reps: The number of resamples.
        cluster: Draw whole clusters of this column, in place of single rows.
        seed: Makes the draws repeatable. Without it, a fresh seed is chosen and kept here.
    """

    reps: int = 999
    cluster: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_whole("reps", self.reps, 2, MOST_REPS)
        check_seed(self.seed)
        object.__setattr__(self, "seed", fixed_seed(self.seed))
        if self.cluster is not None:
            check_column("Bootstrap's `cluster`", self.cluster)

    @property
    def needs(self) -> Needs:
        return Needs(identifiers=() if self.cluster is None else (self.cluster,))

    def resamples(self, sample: Sample) -> tuple[Resamples, Codes | None]:
        """The draws, and each row's cluster among their units; None if the units are the rows.

        Rows with frequency weights are drawn as their copies, so a count replaces the frequency.
        """
        seed, reps = fixed_seed(self.seed), int(self.reps)
        if self.cluster is None:
            freq = sample.encoder.freq
            return Resamples(sample.rows, reps, seed, sample.numbers(freq) if freq else None), None
        count, codes = cluster_count(sample, self.cluster), sample.codes(self.cluster)
        return Resamples(count, reps, seed), cluster_ranks(sample, self.cluster).take(codes)

    def describe(self, sample: Sample, df_resid: int) -> tuple[int, str, dict[str, int]]:
        """The degrees of freedom, the label and the count of clusters."""
        if self.cluster is None:
            return df_resid, f"pairs bootstrap ({self.reps:,} draws)", {}
        count = sample.size(self.cluster)
        label = f"cluster bootstrap by {self.cluster} ({self.reps:,} draws, {count:,} clusters)"
        return count - 1, label, {self.cluster: count}

    def meat(self, estimate: Estimate) -> Floats:
        return (Robust("HC0") if self.cluster is None else Cluster(self.cluster)).meat(estimate)

    @named
    def compute(self, estimate: Estimate) -> Covariance:
        replicates.require_method(estimate, "Bootstrap", ("2sls", "liml", "fuller"))
        sample, k = estimate.problem.sample, len(estimate.coef)
        draws, codes = self.resamples(sample)
        dof, label, counts = self.describe(sample, estimate.df_resid)
        if not (k and estimate.df_resid):
            return Covariance(np.full((k, k), np.nan), dof, label, counts=counts)
        own = replicates.frame(estimate)
        found = [replicates.deviations(own, grams) for grams in _grams(own, self, draws, codes)]
        moves, lost = (np.concatenate(parts) for parts in zip(*found))
        notes = (
            few_clusters(self.cluster, draws.units, True, replicates.method_of(estimate))
            if self.cluster
            else ()
        )
        covariance = Covariance(np.empty(0), dof, label, notes, counts)
        if lost.any():
            return _with_gaps(estimate, covariance, moves, lost)
        moves -= moves.mean(axis=0)
        return replace(covariance, core=moves.T @ moves / (len(moves) - 1))


def _with_gaps(estimate: Estimate, covariance: Covariance, moves: Floats, lost: Mask) -> Covariance:
    """Each term's variance from just the resamples that determine it."""
    used = len(moves) - lost.sum(axis=0)
    terms = np.where(lost, 0.0, moves @ estimate.lift.T)
    terms = np.where(lost, 0.0, terms - terms.sum(axis=0) / np.maximum(used, 1))
    moves = np.linalg.solve(estimate.lift, (terms / np.sqrt(np.maximum(used - 1, 1))).T)
    unknown = np.linalg.qr(np.linalg.inv(estimate.lift)[:, used < 2])[0]
    names = listing(term for term, gap in zip(estimate.terms, used < len(lost)) if gap)
    note = (
        f"{names} could not be estimated in up to {len(lost) - used.min():,} of the {len(lost):,} "
        "resamples. Their errors come from the others, and may be too small."
    )
    warn(note)
    return replace(
        covariance,
        core=moves @ moves.T,
        notes=(*covariance.notes, note),
        unknown=unknown @ unknown.T if unknown.size else None,
    )


def _grams(
    own: replicates.Frame, option: Bootstrap, draws: Resamples, codes: Codes | None
) -> Iterable[Floats]:
    """Stacks of the resamples' cross-products in the frame's columns, net of refitted effects."""
    estimate, width = own.estimate, own.basis.shape[1]
    problem = estimate.problem
    grams = None if option.cluster is None else _by_cluster(own, option.cluster, draws.reps)
    if grams is not None and option.cluster is not None:
        grams = grams[np.argsort(cluster_ranks(problem.sample, option.cluster))]
        size = grams.shape[1]
        totals = draws.sums(grams.reshape(draws.units, -1).__getitem__).reshape(-1, size, size)
        if size > width:  # take out the effects that cross clusters, which follow the columns
            totals = np.roll(totals, size - width, axis=(1, 2))
            totals = (totals - replicates.explained(totals, size - width))[:, -width:, -width:]
        return [totals]
    columns, weights = in_rows(problem, own.basis), problem.sample.weights()
    weights = np.ones(len(columns)) if weights is None else weights
    if draws.freq is not None:
        weights = weights / draws.freq
    narrow = width <= _NARROW and draws.reps * width**2 <= _MOST_CELLS
    if codes is None and problem.effects is None and narrow:
        a, b = np.tril_indices(width)
        packed = draws.sums(lambda rows: columns[rows, a] * columns[rows, b] * weights[rows, None])
        totals = np.empty((draws.reps, width, width))
        totals[:, a, b] = totals[:, b, a] = packed
        return [totals]
    drawn = (weights * (counts if codes is None else counts.take(codes)) for counts in draws)
    return replicates.refitted_grams(estimate, columns, drawn)


def _by_cluster(own: replicates.Frame, name: str, reps: int) -> Floats | None:
    """Cross-products by cluster that add up to any resample's; None if there are no such few.

    Effects within clusters are fitted the same in every resample. Others join the columns.
    """
    problem, width = own.estimate.problem, own.basis.shape[1]
    sample, absorber = problem.sample, None if problem.effects is None else problem.effects.absorber
    count = sample.size(name)
    nested = nested_effects(absorber, sample.codes(name)) if absorber else []
    room = math.isqrt(_MOST_CELLS // max(count, reps)) - width
    if room < 0:
        return None
    if absorber is None or all(nested):
        return cluster_grams(problem, name, own.basis)[0][0]

    from betahat.variance.dummies import arrange
    from betahat.variance.widened import widened_grams

    try:
        dummies = arrange(absorber, nested, joined=min(room, _MOST_JOINED))
    except TooLarge:
        return None
    return widened_grams(problem, name, own.basis, dummies)
