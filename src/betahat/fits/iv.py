"""The result of instrumental variables."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from betahat.design.request import Needs
from betahat.errors import BetahatError, BetahatWarning, listing
from betahat.estimators import iv
from betahat.fits.ols import OlsFit
from betahat.fits.squares import SquaresFit
from betahat.inference import anderson_rubin, instruments
from betahat.inference.anderson_rubin import ConfidenceSet, Curve
from betahat.inference.results import Test
from betahat.report.instruments import Strength
from betahat.report.summary import amount
from betahat.variance import Classical, Covariance, Vcov, resolve

_MOST_SHOWN = 10  # first stages in a summary
_MOST_SOLVED = 400  # instruments for which a summary solves for the Anderson-Rubin set


@dataclass(frozen=True, eq=False, repr=False)
class IvFit(SquaresFit):
    """An instrumental-variables fit. Its residuals and R-squared use the observed regressors.

    IV does not maximise `r2`, which may be negative. `wild_bootstrap` is the wild restricted
    efficient bootstrap, which draws both stages of a 2SLS fit again.
    """

    _estimate: iv.IvEstimate
    _weighting: Vcov | None = None  # of GMM's moments

    _family = "iv"
    _scalars = (
        *("nobs", "df_resid", "sigma", "r2", "adj_r2", "within_r2", "ss_total", "ss_resid"),
        *("kappa", "effective_f"),
    )

    @property
    def _live(self) -> iv.IvEstimate:
        self._estimate.problem.check_unchanged()
        return self._estimate

    @property
    def _for_vcov(self) -> iv.IvEstimate:
        """The estimate, for work that reads the rows only if the vcov does."""
        return self._estimate if isinstance(self._option, Classical) else self._live

    @property
    def estimator(self) -> str:
        return iv.METHODS[self.method]

    @property
    def method(self) -> str:
        """`"2sls"`, `"liml"`, `"fuller"` or `"gmm"`."""
        return self._estimate.method

    @property
    def endogenous(self) -> list[str]:
        """The endogenous terms."""
        return self._estimate.terms[len(self._estimate.stages.controls) :]

    @property
    def instruments(self) -> list[str]:
        """The excluded instruments that were used; redundant ones are in `dropped`."""
        return [self._estimate.problem.names[j] for j in self._estimate.stages.excluded]

    @property
    def kappa(self) -> float:
        """The k-class constant that was used: 1 in 2SLS. GMM has none."""
        if self.method == "gmm":
            raise AttributeError("GMM is not a k-class estimator, so it has no kappa.")
        return self._estimate.kappa

    @property
    def ss_model(self) -> float:
        """`ss_total - ss_resid`, which in IV may be negative."""
        return self.ss_total - self.ss_resid

    @property
    def leverage(self) -> pd.Series:
        """Each row's leverage on the projected regressors, as HC2 and HC3 use it. GMM has none."""
        if self.method == "gmm":
            raise AttributeError("GMM is not a projection, so its rows have no leverage.")
        return self._by_row(self._live.problem.collect(self._estimate.leverage_of()), "leverage")

    def with_vcov(self, vcov: str | Vcov) -> Self:
        """The same coefficients with other standard errors, first stages and tests included."""
        iv.check_vcov(self.method, resolve(vcov))
        return super().with_vcov(vcov)

    # The instruments' strength

    @cached_property
    def _first_stages(self) -> dict[str, OlsFit]:
        estimate, option = self._for_vcov, self._option
        stages = (iv.first_stage(estimate, column) for column in estimate.stages.endogenous)
        fits = (OlsFit(stage, option, option.compute(stage)) for stage in stages)
        return dict(zip(self.endogenous, fits))

    @property
    def first_stage(self) -> dict[str, OlsFit]:
        """Each endogenous term's OLS fit on all the instruments, with this fit's rows and vcov."""
        return dict(self._first_stages)

    @property
    def first_stage_f(self) -> pd.Series:
        """The F statistic of the excluded instruments in each first stage, under this vcov."""
        found = [
            instruments.first_stage_f(self._estimate, fit._estimate, fit._covariance)
            for fit in self._first_stages.values()
        ]
        return pd.Series(found, pd.Index(self.endogenous, name="term"), name="first_stage_f")

    def _only_first_stage(self) -> Covariance:
        if len(self.endogenous) > 1:
            raise AttributeError(
                f"The effective F is for one endogenous term, and this model has "
                f"{listing(self.endogenous)}. See kleibergen_paap()."
            )
        return self._first_stages[self.endogenous[0]]._covariance

    @property
    def effective_f(self) -> float:
        """Montiel Olea and Pflueger's effective F, for one endogenous term.

        It equals `first_stage_f` with one instrument, or with classical errors.
        """
        return instruments.effective_f(self._estimate, self._only_first_stage())

    def effective_f_critical(self, bias: float = 0.1, level: float = 0.95) -> float:
        """What `effective_f` must exceed to reject that the instruments are weak.

        Weak means that the bias may be more than the share `bias` of its worst case. With one
        instrument the default gives 23.1.
        """
        covariance = self._only_first_stage()
        return instruments.effective_f_critical(self._estimate, covariance, bias, level)

    def kleibergen_paap(self, kind: str = "wald") -> Test:
        """The test that the instruments fail to identify the endogenous terms taken together.

        With `"wald"`, `stat` is the rk Wald F, which is divided by the number of instruments: the
        first-stage F for one endogenous term, and Cragg and Donald's under classical errors. The
        p-value is that of the same statistic divided by `df[0]` instead. `"lm"` gives the rk LM
        statistic, which is chi-squared.
        """
        return instruments.kleibergen_paap(self._for_vcov, self._option, kind)

    # Tests of the model

    def overid(self, kind: str | None = None, *, adjust: bool | None = None) -> Test:
        """The test that the instruments agree, which needs more of them than endogenous terms.

        It is `"sargan"` under classical errors. Under any other vcov, and for GMM, it is
        `"hansen"`: the J statistic, robust to what the vcov is robust to.

        `adjust=True` allows for the rows that absorbed effects use up, as the summary does. It is
        the default, except for Sargan's statistic and a GMM fit's own J, which keep their usual
        definitions and warn where that matters.
        """
        return instruments.overid(self._estimate, self._option, self._weighting, kind, adjust)

    def wu_hausman(self) -> Test:
        """The F test, under this vcov, that the endogenous terms are exogenous after all."""
        return instruments.wu_hausman(self._for_vcov, self._option)

    # Inference that holds however weak the instruments are

    def anderson_rubin(self, value: Any = 0.0) -> Test:
        """The Anderson-Rubin F test, under this vcov, that the endogenous coefficient is `value`.

        For several endogenous terms give a list in their order, a dict, or one number for all.
        """
        return anderson_rubin.test(self._for_vcov, self._option, value)

    @cached_property
    def _curve(self) -> Curve:
        return anderson_rubin.curve(self._for_vcov, self._option)

    def ar_set(self, level: float = 0.95) -> ConfidenceSet:
        """All the values of the one endogenous coefficient that `anderson_rubin` accepts.

        Its `intervals` are solved for exactly. There may be one, several or none, and they are
        unbounded when the first stage is not significant at `level`.
        """
        return anderson_rubin.confidence_set(self._curve, level)

    # Reporting

    @cached_property
    def _strength(self) -> Strength:
        if self.df_resid <= self._estimate.stages.surplus:
            why = (
                "Do not trust these estimates: there are as many instruments as rows, so the first "
                "stage fits every row, and they are those of least squares."
            )
            return Strength(self.endogenous, self.instruments, [why])
        found: dict[str, Any] = {}
        single = len(self.endogenous) == 1
        parts: dict[str, Callable[[], Any]] = {
            "first_stage_f": lambda: self.first_stage_f.to_dict(),
            "effective_f": lambda: (self.effective_f, self.effective_f_critical()),
            "ar_set": self.ar_set,
            "kleibergen_paap": self.kleibergen_paap,
            "overid": lambda: self.overid(adjust=True),
        }
        wanted = {
            "first_stage_f": len(self.endogenous) <= _MOST_SHOWN,
            "effective_f": single,
            "ar_set": single and len(self.instruments) <= _MOST_SOLVED,
            "kleibergen_paap": not single,
            "overid": self._estimate.stages.surplus > 0,
        }
        refusals = []
        with warnings.catch_warnings(action="ignore", category=BetahatWarning):
            for name in filter(wanted.get, parts):
                try:
                    found[name] = parts[name]()
                except BetahatError as error:  # a summary prints whatever else can be said
                    refusals.append(str(error))
        return Strength(self.endogenous, self.instruments, [*dict.fromkeys(refusals)], **found)

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("R²", f"{self.r2:.4f}")]
        facts.append(("Residual std. error", f"{amount(self.sigma)} on {self.df_resid:,} df"))
        if self.method in ("liml", "fuller"):
            facts.append(("kappa", f"{self.kappa:.6f}"))
        return facts + self._strength.facts()

    def _notes(self) -> list[str]:
        notes = self._strength.notes()
        dependent = self._weighting and self._weighting.needs == Needs() != self._option.needs
        if dependent and self._estimate.stages.surplus:
            notes.append(
                "GMM's weight matrix treats the rows as independent. The errors do not, and are "
                "valid; pass the vcov as `gmm_weighting` too for the efficient estimate."
            )
        return notes
