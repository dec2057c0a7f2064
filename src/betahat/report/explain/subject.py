"""What the report is about: one fit, as the values that the sections need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from betahat.anatomy.confounding import Exposure
from betahat.anatomy.partial import Partial, partials
from betahat.anatomy.reading import Reader
from betahat.anatomy.wording import series
from betahat.assumptions.verdicts import Review
from betahat.estimators.iv import IvEstimate, two_stage
from betahat.moments.estimate import Estimate
from betahat.report.summary import Summary
from betahat.variance import Covariance, Vcov


@dataclass(frozen=True, eq=False)
class Subject:
    """A fit to explain."""

    family: str  # "ols", "iv", "gls" or "quantile"
    estimate: Estimate
    option: Vcov
    covariance: Covariance
    summary: Summary
    table: pd.DataFrame  # `tidy()`, with each term's `dof`
    reader: Reader
    review: Review
    pictured: list[int]  # the coefficients that get a picture; the first is the worked example
    has_anatomy: bool
    exposure: Exposure | None = None  # of the worked example, for least squares
    method: str = "ols"  # such as "liml"
    particulars: Mapping[str, float] = field(default_factory=dict)  # such as tau, kappa or rho

    @property
    def outcome(self) -> str:
        return self.estimate.problem.names[self.estimate.outcome]

    @property
    def effects(self) -> list[str]:
        return [str(effect) for effect in self.estimate.problem.sample.effects]

    @property
    def instrumented(self) -> tuple[str, str]:
        """The endogenous terms and their instruments, each as a list in words."""
        names, model = self.estimate.problem.names, self.estimate.model
        return series([names[j] for j in model.endog]), series(
            [names[j] for j in model.instruments]
        )

    @property
    def weighted(self) -> bool:
        encoder = self.estimate.problem.sample.encoder
        return encoder.weights is not None or encoder.freq is not None

    @cached_property
    def partials(self) -> list[Partial]:
        """Each coefficient's anatomy. Without `has_anatomy`, only their x is a residual."""
        estimate = self.estimate
        if isinstance(estimate, IvEstimate) and not self.has_anatomy:
            estimate = replace(two_stage(estimate.problem, estimate.stages), coef=estimate.coef)
        return partials(estimate, list(range(len(estimate.coef))))

    @property
    def is_simple(self) -> bool:
        """Whether it is least squares on a constant and one regressor."""
        return self.family == "ols" and not self.effects and self.estimate.slopes == [1]
