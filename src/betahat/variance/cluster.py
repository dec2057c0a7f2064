"""Errors that are correlated within clusters."""

from __future__ import annotations

from dataclasses import dataclass

from betahat.design.request import Needs
from betahat.errors import DataError, OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance.base import Covariance, Vcov, ratio


@dataclass(frozen=True, init=False)
class Cluster(Vcov):
    """Cluster-robust errors: `Cluster("firm")`."""

    names: tuple[str, ...]
    kind: str

    def __init__(self, *names: str, kind: str = "CR1") -> None:
        if len(names) != 1 or not isinstance(names[0], str):
            raise OptionError("Cluster takes the name of a column, as in bh.Cluster('firm').")
        if kind not in ("CR0", "CR1"):
            raise OptionError(f"kind={kind!r} is not known. Choose 'CR0' or 'CR1'.")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "kind", kind)

    @property
    def needs(self) -> Needs:
        return Needs(identifiers=self.names)

    def compute(self, estimate: Estimate) -> Covariance:
        (name,) = self.names
        sample, effects = estimate.problem.sample, estimate.problem.effects
        count = sample.size(name)
        if count < 2:
            raise DataError(
                f"Cluster column {name!r} has one value in the rows used, and clustering needs at "
                "least two. Choose a finer column, or vcov='HC1'."
            )
        sums = cluster_scores(estimate, name)
        core = sums.T @ sums * ratio(estimate.df_resid, estimate.df_resid)
        if self.kind == "CR1":
            counted = len(estimate.coef)
            if effects is not None:
                counted += effects.absorber.rank_outside([(sample.codes(name), count)])
            core *= count / (count - 1) * ratio(estimate.nobs - 1, estimate.nobs - counted)
        label = f"clustered by {name} ({self.kind}, {count:,} clusters)"
        return Covariance(core, count - 1, label, counts={name: count})


def cluster_scores(estimate: Estimate, name: str) -> Floats:
    """(G, k): the sum of w e q over each level of an identifier."""
    scores, count = estimate.scores(), estimate.problem.sample.size(name)

    def add(block: Block, sums: Floats) -> None:
        groups = [(block.coded(name, count), sums)]
        products.add_group_sums(scores(block), groups, block.weights, scores.residual)

    return estimate.problem.accumulate((count, scores.width), add) @ scores.directions
