"""The result of least squares."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from betahat.fits.diagnostics import Diagnostics
from betahat.fits.squares import SquaresFit
from betahat.inference import statistics, wald
from betahat.inference.results import Test
from betahat.numerics.arrays import Floats
from betahat.report.summary import amount, probability, statistic


@dataclass(frozen=True, eq=False, repr=False)
class OlsFit(SquaresFit):
    """A least-squares fit, weighted or not, with or without absorbed effects."""

    _family = "ols"
    _scalars = (
        *("nobs", "df_resid", "sigma", "r2", "adj_r2", "within_r2"),
        *("ss_total", "ss_model", "ss_resid", "loglik", "aic", "bic"),
    )

    @property
    def estimator(self) -> str:
        weighted = self._estimate.problem.sample.encoder.weights is not None
        return "Weighted least squares" if weighted else "Ordinary least squares"

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood."""
        return statistics.loglik(self._estimate)

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts sigma as a parameter, as R does."""
        return 2 * statistics.parameters(self._estimate) - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, which counts sigma as a parameter, as R does."""
        return math.log(self.nobs) * statistics.parameters(self._estimate) - 2 * self.loglik

    @cached_property
    def _leverage(self) -> Floats:
        return self._live.problem.collect(self._estimate.leverage_of())

    @property
    def leverage(self) -> pd.Series:
        """The hat matrix's diagonal, absorbed effects included; of one copy of a repeated row."""
        return self._by_row(self._leverage, "leverage")

    def f_test(self) -> Test:
        """The Wald test, under this fit's vcov, that all coefficients but the intercept are 0."""
        return wald.all_slopes(self._estimate, self._covariance)

    @property
    def diagnostics(self) -> Diagnostics:
        """Influence, variance inflation, and tests of the classical assumptions."""
        return Diagnostics(lambda: self._live)

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("R²", f"{self.r2:.4f}"), ("Adjusted R²", f"{self.adj_r2:.4f}")]
        if self.effects:
            facts.append(("Within R²", f"{self.within_r2:.4f}"))
        facts.append(("Residual std. error", f"{amount(self.sigma)} on {self.df_resid:,} df"))
        most = 500 if self._covariance.wishart_dof is None else 30  # Hotelling's test costs k^4
        if len(self._se) <= most and np.isfinite((joint := self.f_test()).stat):
            shown = f"{statistic(joint.stat)} (p-value {probability(joint.pvalue)})"
            facts.append((f"F({joint.df[0]}, {round(joint.df[1], 1):.10g})", shown))
        return facts
