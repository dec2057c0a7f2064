"""What an omitted variable could do to a coefficient (Cinelli and Hazlett, 2020).

A confounder is described by two partial R-squareds: with the term, given the controls, and with
the outcome, given the term and the controls.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.moments.estimate import Estimate
from betahat.numerics.distributions import t_critical

# To be said wherever an adjusted interval rests on errors that are not classical.
PROPORTIONAL = (
    "Intervals take this fit's errors to change in the same proportion as classical ones."
)


@dataclass(frozen=True, slots=True)
class Exposure:
    """All that the analysis needs to know of one coefficient."""

    estimate: float
    scale: float  # sd(residual) / sd(residualised term); the classical error times root df_resid
    df_resid: float
    se: float  # under the fit's vcov
    dof: float

    @property
    def partial_r2(self) -> float:
        return self.estimate**2 / (self.estimate**2 + self.scale**2)

    def adjusted(self, with_term: ArrayLike, with_outcome: ArrayLike) -> Any:
        """The estimate had the confounder been controlled for, if it pulls toward zero."""
        share = np.asarray(with_term)
        bias = self.scale * np.sqrt(np.asarray(with_outcome) * share / (1 - share))
        return self.estimate - math.copysign(1, self.estimate) * bias

    def adjusted_se(self, with_term: ArrayLike, with_outcome: ArrayLike) -> Any:
        """Exact for classical errors; any other kind is taken to change in the same proportion."""
        left = (1 - np.asarray(with_outcome)) / (1 - np.asarray(with_term))
        return self.se * np.sqrt(left * self.df_resid / (self.df_resid - 1))

    def critical(self, alpha: float) -> float:
        """The t value to beat once the confounder has taken its degree of freedom."""
        return float(t_critical(1 - alpha, min(self.dof, self.df_resid - 1)))

    def robustness(self, q: float, alpha: float | None = None) -> float:
        """The least strength, as a cap on both R-squareds, that takes away a share `q` of the
        estimate; or, with `alpha`, that brings the interval to that value."""
        f = q * abs(self.estimate) / self.scale
        margin = 0.0
        if alpha is not None:
            margin = self.critical(alpha) * float(self.adjusted_se(0, 0)) / self.scale
        if f <= margin:
            return 0.0
        if f * margin > 1:  # the worst confounder then explains less of the outcome than it may
            return (f**2 - margin**2) / (1 + f**2)
        return 2 / (1 + math.sqrt(1 + 4 / (f - margin) ** 2))


def bound(with_term: float, with_outcome: float, kd: float, ky: float) -> tuple[float, float]:
    """The two R-squareds of a confounder `kd` and `ky` times as strong as a benchmark that has
    those given. Both are NaN if it would have to explain more than all of the term."""
    share = kd * with_term / (1 - with_term)
    if share >= 1:
        return math.nan, math.nan
    # Conditioning on the term, which both cause, links the confounder to the benchmark.
    link = share * with_term / (1 - kd * with_term)
    gain = (math.sqrt(ky) + math.sqrt(link)) ** 2 / (1 - link)
    return share, min(1.0, gain * with_outcome / (1 - with_outcome))


def strength(estimate: Estimate, at: int, benchmark: list[int]) -> tuple[float, float]:
    """The partial R-squareds of some controls together: with the term at `at`, and the outcome."""
    own = estimate.lift[at]
    rows = estimate.lift[benchmark]
    # `lift` times its transpose is (X'WX)^-1. With its rows as vectors, the squared cosine between
    # the term's and the span of the benchmark's is their squared partial correlation.
    basis, triangle = np.linalg.qr(rows.T)
    with_term = float(np.square(own @ basis).sum() / (own @ own))
    explained = float(np.square(np.linalg.solve(triangle.T, estimate.coef[benchmark])).sum())
    return with_term, explained / (explained + estimate.ss_resid)
