"""The result of least squares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from betahat.fits.base import Fit
from betahat.fits.diagnostics import Diagnostics
from betahat.inference import effects, statistics, wald, wild
from betahat.inference.results import Test
from betahat.numerics.arrays import Floats
from betahat.report.summary import amount, probability, statistic


@dataclass(frozen=True, eq=False, repr=False)
class OlsFit(Fit):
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
    def sigma(self) -> float:
        """The residual standard error: the root of `ss_resid / df_resid`."""
        return math.sqrt(self._estimate.sigma2)

    @property
    def ss_total(self) -> float:
        """The outcome's weighted sum of squares: about its mean, if the model has a constant."""
        return statistics.ss_total(self._estimate)

    @property
    def ss_model(self) -> float:
        """`ss_total - ss_resid`."""
        return statistics.ss_model(self._estimate)

    @property
    def ss_resid(self) -> float:
        """The weighted sum of squared residuals."""
        return self._estimate.ss_resid

    @property
    def r2(self) -> float:
        """The share of `ss_total` that the model explains, absorbed effects included."""
        return statistics.share(self.ss_model, self.ss_total)

    @property
    def adj_r2(self) -> float:
        """R-squared adjusted for the number of parameters, absorbed effects included."""
        return statistics.adj_r2(self._estimate)

    @property
    def within_r2(self) -> float:
        """The share that the regressors explain of what the absorbed effects leave."""
        return statistics.within_r2(self._estimate)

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

    def fixef(self) -> effects.FixedEffects:
        """The absorbed effects' values: a dict with a Series by level for each effect and slope.

        Its `normalisation`, `components` and `unique` say which values can be compared.
        """
        return effects.fixef(self._estimate)

    def f_test(self) -> Test:
        """The Wald test, under this fit's vcov, that all coefficients but the intercept are 0."""
        return wald.all_slopes(self._estimate, self._covariance)

    @property
    def diagnostics(self) -> Diagnostics:
        """Influence, variance inflation, and tests of the classical assumptions."""
        return Diagnostics(lambda: self._live)

    def wild_bootstrap(
        self,
        hypothesis: str | Sequence[str],
        cluster: str | None = None,
        reps: int = 9999,
        seed: int | None = None,
        weights: str = "rademacher",
    ) -> wild.WildBootstrap:
        """The restricted wild cluster bootstrap of a linear hypothesis, such as `"treated = 0"`.

        The result has `pvalue` and `confint()`. `cluster` defaults to the fit's own cluster column;
        with neither, each row is its own cluster. `weights="webb"` suits fewer than 12 clusters.
        """
        return wild.bootstrap(self._live, self._option, hypothesis, cluster, reps, seed, weights)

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
