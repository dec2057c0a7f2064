"""The result of generalised least squares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from betahat.errors import OptionError
from betahat.estimators.gls import GlsEstimate
from betahat.estimators.gls_ar1 import Serial, check_vcov
from betahat.estimators.gls_known import Known
from betahat.estimators.gls_variance import Scedastic
from betahat.fits.diagnostics import Diagnostics
from betahat.fits.ols import OlsFit
from betahat.fits.squares import SquaresFit
from betahat.inference import predict, statistics, wald
from betahat.inference.results import Test
from betahat.report.summary import Summary, amount
from betahat.variance import Classical, Vcov, resolve

_FEW_ROWS = 25  # for each term of a variance model; at 10, a 5% test rejects about 20%


class _MixedRows(Diagnostics):
    """Where the transform mixes rows, only the residuals can still be examined."""

    def _refuse(self) -> NoReturn:
        raise OptionError(
            "vif, breusch_pagan, white and reset examine each row's own regressors, and GLS for "
            "correlated errors mixes the rows. Run them on the ols fit."
        )

    vif = breusch_pagan = white = reset = _refuse


@dataclass(frozen=True, eq=False, repr=False)
class GlsFit(SquaresFit):
    """A GLS fit: least squares on transformed rows.

    `resid` and `fitted` are in the outcome's units. The sums of squares, `sigma`, `r2` and every
    vcov are those of the transformed rows, with the transform taken as known. So `ss_total` is
    what GLS on the constant alone leaves, `r2` is Buse's, and under AR(1) `sigma` is the
    innovations' standard error.
    """

    _estimate: GlsEstimate
    _errors: Serial | Scedastic | Known

    _family = "gls"
    _scalars = (
        *("nobs", "df_resid", "sigma", "r2", "adj_r2", "within_r2"),
        *("ss_total", "ss_model", "ss_resid", "loglik", "rho"),
    )

    @property
    def _live(self) -> GlsEstimate:
        self._estimate.problem.check_unchanged()
        return self._estimate

    @property
    def estimator(self) -> str:
        if isinstance(self._errors, Serial):
            return "Prais-Winsten GLS"
        return "Feasible GLS" if isinstance(self._errors, Scedastic) else "GLS"

    @property
    def rho(self) -> float:
        """The errors' autocorrelation, in a fit with `AR1`."""
        if not isinstance(self._errors, Serial):
            raise AttributeError("Only a fit with errors=AR1(...) has a rho.")
        return self._errors.rho

    @property
    def variance_model(self) -> OlsFit:
        """The regression of the log squared OLS residuals, in a fit with `Variance`."""
        if not isinstance(self._errors, Scedastic):
            raise AttributeError("Only a fit with errors=Variance(...) has a variance_model.")
        option = resolve("iid")
        return OlsFit(self._errors.estimate, option, option.compute(self._errors.estimate))

    @property
    def loglik(self) -> float:
        """The Gaussian log-likelihood of the untransformed outcome, at the fitted covariance."""
        return statistics.loglik(self._estimate)

    @property
    def leverage(self) -> pd.Series:
        """The leverage of each transformed row, absorbed effects included."""
        return self._by_row(self._live.problem.collect(self._estimate.leverage_of()), "leverage")

    @property
    def whitened_resid(self) -> pd.Series:
        """The transformed residuals: uncorrelated and of one variance, if `errors` is right."""
        estimate = self._estimate
        resid, sample = self._live.problem.combine(estimate.residual), estimate.problem.sample
        if sample.encoder.weights is not None:
            resid *= np.sqrt(sample.numbers(sample.encoder.weights))
        return self._by_row(resid, "whitened_resid")

    def f_test(self) -> Test:
        """The Wald test, under this vcov, that every coefficient but the intercept is zero."""
        return wald.all_slopes(self._estimate, self._covariance)

    @property
    def diagnostics(self) -> Diagnostics:
        """The checks of `OlsFit.diagnostics`, on the transformed rows."""
        errors = self._errors
        weighted = isinstance(errors, Scedastic) or (isinstance(errors, Known) and errors.diagonal)
        return (Diagnostics if weighted else _MixedRows)(lambda: self._live.transformed())

    def with_vcov(self, vcov: str | Vcov) -> Self:
        """The same fit with other standard errors, computed on the transformed rows."""
        if isinstance(self._errors, Serial):
            check_vcov(self._estimate, resolve(vcov))
        return super().with_vcov(vcov)

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, weights: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """As `Fit.predict`. It gives x'b, and does not carry a last residual forward.

        A prediction interval adds the variance of a new error of weight 1: the fitted one under
        `Variance`, and sigma^2 / (1 - rho^2) under `AR1`.
        """
        if interval != "prediction":
            return super().predict(new, interval, level, weights)
        if isinstance(self._errors, Known):
            raise OptionError(
                "A known covariance does not give the variance of a new row, so there is no "
                "prediction interval. Use interval='confidence'."
            )
        if isinstance(self._errors, Serial):
            relative = 1 / (1 - self.rho**2)
        else:
            relative = np.exp(self.variance_model.predict(new).to_numpy())
        estimate, covariance = self._estimate, self._covariance
        return predict.predict(estimate, covariance, new, interval, level, weights, relative)

    def summary(self) -> Summary:
        """The coefficient table with what a reader needs beside it. Printing a fit shows this."""
        summary, given = super().summary(), self._estimate.original.sample.encoder.weights
        details = [pair for pair in summary.details if pair[0] != "Analytic weights"]
        details += [] if given is None else [("Analytic weights", given)]
        return replace(summary, details=[("Errors", self._described()), *details])

    def _described(self) -> str:
        errors = self._errors
        if isinstance(errors, Known):
            return "known variances" if errors.diagonal else "known covariance"
        if isinstance(errors, Scedastic):
            return f"log variance linear in {errors.option.terms}"
        text = f"AR(1) in {errors.option.time}"
        if errors.option.panel is not None:
            text += f" within {errors.option.panel} ({errors.units:,} series)"
        return text + f", with {errors.gaps:,} gap{'s' * (errors.gaps > 1)}" * bool(errors.gaps)

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("R²", f"{self.r2:.4f}")]
        if isinstance(self._errors, Serial):
            facts.append(
                ("rho", f"{self.rho:.4f}{' (given)' * (self._errors.option.rho is not None)}")
            )
        return [*facts, ("Residual std. error", f"{amount(self.sigma)} on {self.df_resid:,} df")]

    def _notes(self) -> list[str]:
        errors, notes = self._errors, []
        if isinstance(errors, Scedastic):
            if errors.exact:
                notes.append(
                    f"Rows fitted exactly, and so left out of the variance model: {errors.exact:,}."
                )
            if (rows := errors.estimate.nobs / len(errors.estimate.coef)) < _FEW_ROWS:
                notes.append(
                    f"The variance model has {rows:.3g} rows for each of its terms, so the weights "
                    "are noisy and these errors too small. Use fewer terms, or ols with HC3."
                )
        if (
            isinstance(errors, Serial)
            and errors.dynamic
            and not isinstance(self._option, Classical)
        ):
            notes.append(
                "Beside a lag of the outcome, errors that take rho as known are too small. Only "
                "vcov='iid' allows for its estimation."
            )
        if isinstance(errors, Serial) and errors.biased:
            cluster = f"Cluster({errors.option.panel!r})"
            notes.append(
                f"With unit effects and {self.nobs / errors.units:.3g} periods a unit, rho is "
                f"biased downward. The coefficients are not; {cluster} gives errors that do not "
                "rest on rho."
            )
        return notes
