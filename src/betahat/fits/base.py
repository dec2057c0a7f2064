"""What every fit reports. The work is done in lower layers; a method here is one call to them."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from betahat.design.survey import SampleCounts
from betahat.errors import UndefinedError, listing
from betahat.fits import tabling, work
from betahat.inference import batches, predict, wald
from betahat.inference.results import Combination, Test
from betahat.moments.estimate import Estimate
from betahat.numerics import distributions
from betahat.numerics.arrays import Floats
from betahat.report.parquet import write_parquet
from betahat.report.summary import Summary
from betahat.variance import Classical, Covariance, Vcov, resolve

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@lru_cache(maxsize=32)
def _index(terms: tuple[str, ...]) -> pd.Index:
    """An index of names takes pandas a tenth of a small fit to make. Hand out only views of it."""
    return pd.Index(terms, name="term")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It cannot be changed, it prints as its summary, and it pickles.

    A pickle holds the columns that the fit used. It is for passing a fit between processes, not
    for storage: another release may not read it.
    """

    _estimate: Estimate
    _option: Vcov
    _covariance: Covariance

    _family: ClassVar[str]  # "ols", "iv", "gls" or "quantile"
    # The names of the scalars that `statistics` reports.
    _scalars: ClassVar[tuple[str, ...]] = ("nobs", "df_resid")

    def __post_init__(self) -> None:
        if self._family != "quantile" and not isinstance(self._option, Classical):
            object.__setattr__(self, "_covariance", self._covariance.floored(self._estimate))

    @property
    @abstractmethod
    def estimator(self) -> str:
        """The estimator's name, as the summary gives it."""

    @abstractmethod
    def _facts(self) -> list[tuple[str, str]]:
        """The labelled figures under the summary's table."""

    def _notes(self) -> list[str]:
        """Sentences that end the summary, beyond those that every fit has."""
        return []

    @property
    def _live(self) -> Estimate:
        """The estimate, for work that reads the rows again: it is known that they are unchanged."""
        self._estimate.problem.check_unchanged()
        return self._estimate

    # The model and its sample

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._estimate.model.formula.text

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return self._estimate.problem.names[self._estimate.outcome]

    @property
    def effects(self) -> list[str]:
        """The absorbed effects."""
        return [str(effect) for effect in self._estimate.problem.sample.effects]

    @property
    def labels(self) -> dict[str, str]:
        """Descriptions of the data's columns, from its file or its `attrs["variable_labels"]`."""
        return dict(self._estimate.problem.sample.labels)

    @property
    def nobs(self) -> int:
        """The rows used, each counted as often as its frequency weight says."""
        return self._estimate.nobs

    @property
    def df_resid(self) -> int:
        """`nobs` less the coefficients and the absorbed effects, whatever the vcov."""
        return self._estimate.df_resid

    @property
    def sample(self) -> SampleCounts:
        """The rows `read` and `used`, those `dropped` by reason, and those `missing` by column."""
        counts = self._estimate.problem.sample.counts
        return replace(counts, dropped=dict(counts.dropped), missing=dict(counts.missing))

    @property
    def dropped(self) -> list[str]:
        """The terms that were dropped as collinear, or as absorbed by the effects."""
        return [dependency.term for dependency in self._estimate.dependencies]

    # By term

    @cached_property
    def _terms(self) -> pd.Index:
        return _index(tuple(self._estimate.terms))

    @cached_property
    def _se(self) -> Floats:
        return self._covariance.errors(self._estimate.lift)

    @cached_property
    def _stat(self) -> Floats:
        with np.errstate(all="ignore"):
            return self._estimate.coef / self._se

    @cached_property
    def _pvalue(self) -> Floats:
        return distributions.t_pvalue(self._stat, self._covariance.dof)

    def _by_term(self, values: Any, name: str) -> pd.Series:
        return pd.Series(np.array(values), self._terms.view(), name=name, copy=False)

    @property
    def coef(self) -> pd.Series:
        """The coefficients."""
        return self._by_term(self._estimate.coef, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors."""
        return self._by_term(self._se, "se")

    @property
    def stat(self) -> pd.Series:
        """The t statistics."""
        return self._by_term(self._stat, "stat")

    @property
    def dof(self) -> pd.Series:
        """The degrees of freedom of each term's t distribution."""
        return self._by_term(np.broadcast_to(self._covariance.dof, self._se.shape), "dof")

    @property
    def pvalue(self) -> pd.Series:
        """The two-sided p-values, from Student's t."""
        return self._by_term(self._pvalue, "pvalue")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients."""
        matrix = self._covariance.matrix(self._estimate.lift)
        return pd.DataFrame(matrix, self._terms.view(), self._terms.view())

    @property
    def vcov_type(self) -> str:
        """The kind of standard error, in words."""
        return self._covariance.label

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """The `lower` and `upper` confidence limits of each coefficient."""
        return pd.DataFrame(self._limits(level), self._terms.view())

    def _limits(self, level: float) -> dict[str, Floats]:
        coef = self._estimate.coef
        half = distributions.t_critical(level, self._covariance.dof) * self._se
        return {"lower": coef - half, "upper": coef + half}

    def _table(self, level: float = 0.95) -> dict[str, Floats]:
        columns = {"estimate": self._estimate.coef, "se": self._se, "stat": self._stat}
        return {**columns, "pvalue": self._pvalue, **self._limits(level)}

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row a term, indexed by it: term, estimate, se, stat, pvalue, lower and upper."""
        return pd.DataFrame({"term": self._terms, **self._table(level)}, self._terms.rename(None))

    # By row

    @cached_property
    def _resid(self) -> Floats:
        return self._live.resid()

    @cached_property
    def _fitted(self) -> Floats:
        return self._live.fitted()

    def _by_row(self, values: Floats, name: str) -> pd.Series:
        return self._estimate.problem.sample.series(values.copy(), name)

    @property
    def resid(self) -> pd.Series:
        """The outcome less its fitted value, for each row used, on the caller's index."""
        return self._by_row(self._resid, "resid")

    @property
    def fitted(self) -> pd.Series:
        """The fitted values, absorbed effects included, on the caller's index."""
        return self._by_row(self._fitted, "fitted")

    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95, weights: str | None = None
    ) -> pd.Series | pd.DataFrame:
        """Predict the outcome for the rows of `new`, which may be anything that `data` may be.

        With `interval="confidence"` (for the mean) or `"prediction"` (for one new outcome), the
        result is a frame of `fit`, `lower` and `upper`. A row with a missing value, or with an
        absorbed level that the fit has not seen, gives NaN. `weights` names the new rows'
        analytic weights, which divide the error variance in a prediction interval.
        """
        return predict.predict(self._estimate, self._covariance, new, interval, level, weights)

    def resid_batches(self, keep: str | Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        """`fitted` and `resid` a batch of rows at a time, beside the data's columns `keep`."""
        return batches.residuals(self._live, keep)

    def write_resid(self, path: str | os.PathLike[str], keep: str | Sequence[str] = ()) -> None:
        """Write `resid_batches` to a Parquet file, without holding them all."""
        write_parquet(path, self.resid_batches(keep))

    def predict_batches(
        self,
        new: Any,
        interval: str | None = None,
        level: float = 0.95,
        keep: str | Sequence[str] = (),
    ) -> Iterator[pd.DataFrame]:
        """`predict` as frames of a batch of rows each, beside the columns `keep` of `new`."""
        return batches.predictions(self._estimate, self._covariance, new, interval, level, keep)

    def write_predictions(
        self,
        new: Any,
        path: str | os.PathLike[str],
        interval: str | None = None,
        level: float = 0.95,
        keep: str | Sequence[str] = (),
    ) -> None:
        """Write `predict_batches` to a Parquet file, without holding them all."""
        write_parquet(path, self.predict_batches(new, interval, level, keep))

    # Inference

    def with_vcov(self, vcov: str | Vcov) -> Self:
        """The same fit with other standard errors. Refuses a vcov that would change the sample."""
        option = resolve(vcov)
        estimate = self._live.extended(option.needs)
        return replace(
            self, _estimate=estimate, _option=option, _covariance=option.compute(estimate)
        )

    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """The Wald F test of one or more restrictions, such as `"educ = exper, tenure = 0"`.

        A bare expression is tested against zero, and a factor's name tests all its dummies.
        """
        return wald.test(self._estimate, self._covariance, hypothesis)

    def combine(self, expression: str) -> Combination:
        """A function of the coefficients, such as `"-exper / (2 * expersq)"`, with its error."""
        return wald.combine(self._estimate, self._covariance, expression)

    # What only some kinds of fit define

    @property
    def diagnostics(self) -> Any:
        """Influence and tests of the classical assumptions, for least squares and GLS."""
        raise self._undefined("`diagnostics`", "See assumptions(), or fit the model with bh.ols.")

    @property
    def leverage(self) -> pd.Series:
        """The hat matrix's diagonal, where the fit has one."""
        raise self._undefined("`leverage`", "bh.ols gives that of the same regressors.")

    def wild_bootstrap(self, hypothesis: str | Sequence[str], *args: Any, **options: Any) -> Any:
        """The restricted wild cluster bootstrap, for least squares, GLS and 2SLS."""
        raise self._undefined("The wild bootstrap", "Use vcov=bh.Bootstrap(cluster=...).")

    def _undefined(self, what: str, instead: str) -> UndefinedError:
        return UndefinedError(f"{what} is not defined for this fit ({self.estimator}). {instead}")

    # Its work

    def anatomy(self, term: str) -> work.Anatomy:
        """One coefficient as the slope of a simple regression, with the other terms taken out."""
        return work.anatomy(self, term)

    def identification(self) -> work.Identification:
        """The rank, the condition number, and each dropped term as a combination of the others."""
        return work.identification(self)

    def projection(self) -> LinearOperator:
        """The hat matrix P of least squares, effects included: `P @ y` is `fitted`.

        It acts on one value for each row used, and is never formed. With weights W, P is
        X (X'WX)^-1 X'W, so W P is symmetric and P is not.
        """
        return work.operator(self, leftover=False)

    def annihilator(self) -> LinearOperator:
        """M = I - P, as `projection` has it: `M @ y` is `resid`."""
        return work.operator(self, leftover=True)

    def interpret(self, term: str, *, logs: Collection[str] = ()) -> str:
        """A coefficient in one plain sentence. `logs` names columns that hold natural logs."""
        return work.interpret(self, term, logs)

    def decompose(
        self, term: str, groups: Mapping[str, str | Iterable[str]] | None = None
    ) -> work.Decomposition:
        """How much of a least-squares coefficient's move each group of controls accounts for.

        The short model leaves out the terms in `groups`. By default each control is a group.
        """
        return work.decompose(self, term, groups)

    def sensitivity(
        self,
        term: str,
        benchmark: str | Iterable[str] | Mapping[str, str | Iterable[str]] | None = None,
        *,
        kd: float | Sequence[float] = (1, 2, 3),
        ky: float | Sequence[float] | None = None,
        q: float = 1.0,
        alpha: float = 0.05,
    ) -> work.Sensitivity:
        """How strong an omitted variable must be to take away a share `q` of a coefficient.

        `benchmark` is a control, a list of them, or a dict of groups. Bounds are for confounders
        `kd` times as strong as it for the term, and `ky` (by default `kd`) times for the outcome.
        """
        return work.sensitivity(self, term, benchmark, kd, ky, q, alpha)

    def assumptions(self, *, alpha: float = 0.05) -> work.Assumptions:
        """What the data say of each assumption, which results are left standing, and what to do."""
        return work.assumptions(self, alpha)

    def pretrend_test(self, term: str | None = None, *, start: Any = None) -> Test:
        """The joint test that an `i()` term's coefficients before the period `start` are zero.

        `start` is by default 0 if some periods are negative, and else the one after the reference.
        """
        return work.pretrend_test(self, term, start)

    def explain(
        self, terms: str | Iterable[str] | None = None, *, logs: Collection[str] = ()
    ) -> work.Report:
        """One HTML page that explains this fit. It shows in a notebook, and `.save` writes it.

        `terms` chooses the coefficients that get a picture; `logs` is as in `interpret`.
        """
        return work.explain(self, terms, logs)

    @property
    def plot(self) -> work.Plots:
        """The fit's pictures: `coefficients()`, `residuals()`, `fit()` and `event_study()`."""
        return work.Plots(self)

    # Reporting

    def statistics(self) -> dict[str, float]:
        """The scalars that this fit has, by name."""
        return {name: getattr(self, name) for name in self._scalars if hasattr(self, name)}

    def summary(self) -> Summary:
        """The coefficient table with what a reader needs beside it. Printing a fit shows this."""
        estimate = self._estimate
        sample, encoder = estimate.problem.sample, estimate.problem.sample.encoder
        details = [("Standard errors", self.vcov_type)]
        if sample.effects:
            sizes = (f"{effect} ({sample.size(effect.name):,} levels)" for effect in sample.effects)
            details.append(("Absorbed", ", ".join(sizes)))
        weights = {"Analytic weights": encoder.weights, "Frequency weights": encoder.freq}
        details += [(label, name) for label, name in weights.items() if name is not None]
        notes = [str(sample.counts)] if sample.counts.dropped else []
        notes += [f"Dropped as collinear: {why}" for why in estimate.dependencies[:20]]
        if len(estimate.dependencies) > 20:
            notes.append(f"{len(estimate.dependencies) - 20} more dropped terms are in `dropped`.")
        if not self.df_resid:
            notes.append("There are no more rows than parameters, so no error can be estimated.")
        if self._covariance.floor and np.isnan(self._se).any():
            known = np.isfinite(replace(self._covariance, floor=0.0).errors(estimate.lift))
            if cancelled := list(self._terms[known & np.isnan(self._se)]):
                notes.append(
                    f"There is no standard error for {listing(cancelled)}: the residuals that it "
                    "rests on cancel, as when each cluster or period has a dummy of its own. Use "
                    "finer clusters, or another vcov."
                )
        notes += [*self._covariance.notes, *self._notes()]
        facts = [("Observations", f"{self.nobs:,}"), *self._facts()]
        table = np.column_stack(list(self._table().values())).tolist()
        return Summary(self.estimator, self.formula, details, estimate.terms, table, facts, notes)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return str(self.summary()._repr_html_())

    # maketables' plug-in protocol

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        return tabling.maketables_coefficients(self)

    def __maketables_stat__(self, key: str) -> Any:
        return tabling.maketables_statistic(self, key)

    @property
    def __maketables_depvar__(self) -> str:
        return self.outcome

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self.effects) or None

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        return self.labels
