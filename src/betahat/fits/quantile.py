"""The result of quantile regression."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from betahat.errors import OptionError
from betahat.estimators.quantile import variance
from betahat.estimators.quantile.estimate import QuantileEstimate
from betahat.fits.base import Fit
from betahat.inference import statistics
from betahat.report.summary import amount
from betahat.variance import Vcov


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(Fit):
    """A fit of one conditional quantile: the exact minimiser of the check function."""

    _estimate: QuantileEstimate

    _family = "quantile"
    _scalars = ("nobs", "df_resid", "tau", "objective", "pseudo_r2")

    @property
    def estimator(self) -> str:
        return f"Quantile regression at tau = {self.tau:.10g}"

    @property
    def tau(self) -> float:
        """The quantile that was fitted."""
        return self._estimate.tau

    @property
    def objective(self) -> float:
        """The minimum: the weighted sum of u (tau - [u < 0]) over the residuals u."""
        return self._estimate.solution.objective

    @property
    def pseudo_r2(self) -> float:
        """Koenker and Machado's R1: the share by which `objective` is below a constant's.

        In a model without an intercept, the comparison is with a fit of zero.
        """
        null = self._estimate.null_objective
        return statistics.share(max(null - self.objective, 0.0), null)

    @property
    def unique(self) -> bool:
        """False if other coefficients reach the same `objective`."""
        return self._estimate.solution.unique

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, weights: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """Predict the outcome's tau-th quantile for the rows of `new`.

        With `interval="confidence"`, the result is a frame of `fit`, `lower` and `upper`.
        """
        if interval == "prediction":
            raise OptionError(
                "One quantile says nothing of an outcome's spread. For a 95% prediction interval, "
                "predict from bh.quantile_process(..., taus=[0.025, 0.975])."
            )
        return super().predict(new, interval, level, weights)

    def with_vcov(self, vcov: str | Vcov) -> Self:
        """The same fit with other standard errors. Refuses a vcov that would change the sample."""
        option = variance.resolve(vcov)
        estimate = self._live.extended(option.needs)
        assert isinstance(estimate, QuantileEstimate)
        (covariance,) = variance.errors([estimate], option).each
        return replace(self, _estimate=estimate, _option=option, _covariance=covariance)

    def _facts(self) -> list[tuple[str, str]]:
        return [("Pseudo R²", f"{self.pseudo_r2:.4f}"), ("Objective", amount(self.objective))]

    def _notes(self) -> list[str]:
        if self.unique:
            return []
        return ["The minimiser is not unique: other coefficients fit exactly as well as these."]
