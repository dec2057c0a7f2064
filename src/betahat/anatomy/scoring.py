"""A fit's kind of standard error, applied to sums other than its own coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import numpy as np

from betahat.moments.estimate import Estimate, Scores
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, ones
from betahat.variance import Bootstrap, Classical, Cluster, Covariance, Robust, Vcov, resolve


@dataclass(frozen=True, eq=False)
class _Given(Scores):
    """Scores that are computed whole, and so have a residual of one."""

    compute: Callable[[Block], Floats] = field(kw_only=True)

    def __call__(self, block: Block) -> Block:
        return block.holding([*self.compute(block), ones(block.rows)])


@dataclass(frozen=True, eq=False)
class _Rescored(Estimate):
    given: Scores = field(kw_only=True)

    def scores(self) -> Scores:
        return self.given


def of_sums(
    estimate: Estimate, option: Vcov, compute: Callable[[Block], Floats], count: int
) -> Covariance:
    """The covariance, as `core`, of the weighted sums of `count` scores (count, rows) a block.

    Corrections for leverage and resampling belong to one regression, so they give way to the
    plain sandwich over the same independent units.
    """
    units = option.needs.identifiers
    if isinstance(option, Classical | Robust):
        option = option if option == resolve("HC0") else resolve("HC1")
    elif isinstance(option, Cluster):
        option = option if option.kind == "CR0" else Cluster(*option.names)
    elif isinstance(option, Bootstrap):
        option = Cluster(*units) if units else resolve("HC1")
    given = _Given(np.eye(count + 1)[count], np.eye(count + 1, count), compute=compute)
    same = {each.name: getattr(estimate, each.name) for each in fields(Estimate)}
    return option.compute(_Rescored(**same, given=given))
