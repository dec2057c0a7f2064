"""Errors that are correlated within clusters, in one way or several."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.factors import level_order
from betahat.design.request import Needs
from betahat.design.sample import Sample
from betahat.errors import DataError, OptionError, listing
from betahat.moments import windows
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Codes, Floats
from betahat.sources.base import ByRow
from betahat.variance import corrected
from betahat.variance.base import Covariance, Vcov, check_column, named, ratio, semidefinite
from betahat.variance.grouping import intersection
from betahat.variance.replicates import method_of
from betahat.variance.sums import Grouping, group_scores, lone_scores, squared_scores

Summing = Callable[[Estimate, Sequence[Grouping]], list[Floats]]

FEW_CLUSTERS = 40
_KINDS = ("CR0", "CR1", "CR2", "CR3")
_MOST_WAYS = 8  # each further column doubles the work


@dataclass(frozen=True, init=False, repr=False)
class Cluster(Vcov):
    """Cluster-robust errors: `Cluster("firm")`, or two-way, `Cluster("firm", "year")`.

    Args:
        names: The columns that tell the clusters apart. `"state^year"` is one way of clustering,
            by the combinations of two columns.
        kind: `"CR0"` has no small-sample factor, and `"CR1"` the usual one. `"CR2"` corrects for
            leverage and has Bell and McCaffrey's degrees of freedom. `"CR3"` is the jackknife.
            The last two suit few or unequal clusters, and take one column.
    """

    names: tuple[str, ...]
    kind: str

    def __init__(self, *names: str | Sequence[str], kind: str = "CR1") -> None:
        flat = [n for name in names for n in (name if isinstance(name, list | tuple) else [name])]
        for name in flat or [None]:
            check_column("Cluster", name)
        if len(set(flat)) < len(flat) or len(flat) > _MOST_WAYS:
            raise OptionError(
                f"Cluster takes up to {_MOST_WAYS} different columns; got {listing(flat, 9)}."
            )
        if not isinstance(kind, str) or kind.upper() not in _KINDS:
            raise OptionError(f"kind={kind!r} is not known. Choose from {listing(_KINDS)}.")
        if len(flat) > 1 and kind.upper() in ("CR2", "CR3"):
            raise OptionError(
                f"{kind.upper()} is defined for one cluster column, not for {listing(flat)} "
                "together. Use kind='CR1', or cluster on the column with the fewest clusters."
            )
        object.__setattr__(self, "names", tuple(flat))
        object.__setattr__(self, "kind", kind.upper())

    def __repr__(self) -> str:
        return f"Cluster({', '.join(map(repr, self.names))}, kind={self.kind!r})"

    @property
    def needs(self) -> Needs:
        return Needs(identifiers=self.names)

    @named
    def compute(self, estimate: Estimate) -> Covariance:
        if self.kind in ("CR0", "CR1") or not (estimate.df_resid and len(estimate.coef)):
            return self.joint([estimate])
        (name,) = self.names
        counts = {name: cluster_count(estimate.problem.sample, name)}
        found = (corrected.cr2 if self.kind == "CR2" else corrected.cr3)(estimate, name)
        notes = []
        if found.lonely.any():
            terms = listing(term for term, lonely in zip(estimate.terms, found.lonely) if lonely)
            notes.append(
                f"Without one of the clusters of {name}, {terms} could not be estimated. "
                f"{self.kind} cannot see that cluster's part of the variance, so those errors are "
                "too small."
            )
        dof = counts[name] - 1 if found.dof is None else found.dof
        return Covariance(
            found.core, dof, self._label(counts), tuple(notes), counts, found.wishart_dof
        )

    def meat(self, estimate: Estimate) -> Floats:
        return Cluster(*self.names, kind="CR0").compute(estimate).core

    def joint(self, estimates: Sequence[Estimate], summing: Summing = group_scores) -> Covariance:
        """CR0 or CR1 for the coefficients of several estimates on one sample, side by side.

        The small-sample factor is the first one's. `summing` makes an estimate's sums by group.
        """
        first = estimates[0]
        counts = {name: cluster_count(first.problem.sample, name) for name in self.names}
        core = _meat(estimates, counts, summing)
        core *= ratio(first.df_resid, first.df_resid)
        if self.kind == "CR1":
            core *= cr1_factor(first, self.names)
        fewest = min(counts, key=counts.__getitem__)
        notes = few_clusters(fewest, counts[fewest], len(counts) == 1, method_of(first))
        unclipped = core if len(counts) > 1 else None
        if len(counts) > 1:
            cause = (
                "That is common with several cluster columns when one has few clusters, or has "
                "its dummies among the regressors."
            )
            core, repaired = semidefinite(core, cause)
            notes += repaired
        label = self._label(counts)
        return Covariance(core, counts[fewest] - 1, label, notes, counts, unclipped=unclipped)

    def _label(self, counts: dict[str, int]) -> str:
        numbers = " and ".join(f"{count:,}" for count in counts.values())
        return f"clustered by {' and '.join(counts)} ({self.kind}, {numbers} clusters)"


def cluster_count(sample: Sample, name: str) -> int:
    """The number of clusters, which must be two or more."""
    count = sample.size(name)
    if count < 2:
        raise DataError(
            f"Cluster column {name!r} has one value in the rows used, and clustering needs at "
            "least two. Choose a finer column, or vcov='HC1'."
        )
    return count


def cluster_ranks(sample: Sample, name: str) -> Codes:
    """Each code's place among the sorted labels, which is the same for any source and row order."""
    return np.argsort(level_order(sample.levels(name), False)).astype(np.int32)


def cluster_scores(estimate: Estimate, name: str) -> Floats:
    """(G, k): the sum of w e q over each level of an identifier."""
    count = estimate.problem.sample.size(name)
    return group_scores(estimate, [Grouping(count, {name: count})])[0]


def few_clusters(
    name: str, count: int, one_way: bool = True, method: str = "2sls"
) -> tuple[str, ...]:
    """The summary's note, if there are too few clusters for the usual errors. `method` is IV's."""
    if count >= FEW_CLUSTERS:
        return ()
    advice = "Use" if one_way else "Compare with"
    if method != "2sls":
        advice = "Compare with method='2sls' under"
    webb = ", weights='webb'" * (count < 12)
    return (
        f"With only {count} clusters of {name}, too few for these errors, intervals tend to be "
        f"too narrow. {advice} vcov=bh.Cluster({name!r}, kind='CR2'), or "
        f"wild_bootstrap(..., cluster={name!r}{webb}).",
    )


def cr1_factor(estimate: Estimate, names: Sequence[str]) -> float:
    """G/(G - 1) times (n - 1)/(n - K), where K leaves out the effects nested in the clusters."""
    sample, effects = estimate.problem.sample, estimate.problem.effects
    counted, count = len(estimate.coef), min(map(sample.size, names))
    if effects is not None:
        counted += effects.rank_outside(sample, names)
    return count / (count - 1) * ratio(estimate.nobs - 1, estimate.nobs - counted)


def _meat(estimates: Sequence[Estimate], counts: dict[str, int], summing: Summing) -> Floats:
    """The sum over all intersections of the cluster columns, with alternating signs."""
    sample = estimates[0].problem.sample
    if len(counts) == len(estimates) == 1:
        if summing is group_scores and windows.has_windows(sample, *counts):
            return squared_scores(estimates[0], *counts)
        (sums,) = summing(estimates[0], [Grouping(max(counts.values()), counts)])
        return sums.T @ sums
    pieces: list[tuple[int, Grouping]] = []
    cores = []
    all_alone = 0  # the signs of the intersections in which every row is on its own
    for ways in range(1, len(counts) + 1):
        sign = 1 if ways % 2 else -1
        for names in itertools.combinations(counts, ways):
            sizes = {name: counts[name] for name in names}
            cells = math.prod(sizes.values())
            if ways == 1 or cells <= max(sample.rows // 8, 1024):
                pieces.append((sign, Grouping(cells, sizes)))
                continue
            codes, count = intersection([(sample.codes(n), size) for n, size in sizes.items()])
            if len(estimates) > 1:  # lone rows' products across estimates need their scores
                codes = np.full(sample.rows, -1, np.int32) if codes is None else codes
                alone = np.flatnonzero(codes < 0)
                codes[alone] = np.arange(count, count + len(alone))
                count += len(alone)
            if codes is None:
                all_alone += sign
                continue
            pieces.append((sign, Grouping(count, codes=ByRow(codes))))
            if codes.min() < 0:
                cores.append(sign * lone_scores(estimates[0], ByRow(codes)))
    if all_alone:
        cores.append(all_alone * lone_scores(estimates[0], None))
    summed = [summing(estimate, [piece for _, piece in pieces]) for estimate in estimates]
    for (sign, _), parts in zip(pieces, zip(*summed)):
        sums = parts[0] if len(parts) == 1 else np.hstack(parts)
        cores.append(sign * (sums.T @ sums))
    return sum(cores[1:], cores[0])
