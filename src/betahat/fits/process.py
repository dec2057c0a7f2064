"""The result of quantile regression at several quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from betahat.errors import IdentificationError, OptionError, listing
from betahat.estimators.ols import least_squares
from betahat.estimators.quantile import process, variance
from betahat.estimators.quantile.estimate import QuantileEstimate
from betahat.fits.ols import OlsFit
from betahat.fits.quantile import QuantileFit
from betahat.inference import predict, wald
from betahat.inference.results import Test
from betahat.report.markup import tag
from betahat.report.summary import amount
from betahat.variance import Cluster, Vcov, resolve

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class QuantileProcess(Sequence[QuantileFit]):
    """One model at several quantiles: a sequence of `QuantileFit`, in the order of `taus`."""

    _fits: tuple[QuantileFit, ...]
    _errors: variance.Errors

    @classmethod
    def _of(cls, estimates: Sequence[QuantileEstimate], option: Vcov) -> QuantileProcess:
        errors = variance.errors(estimates, option)
        fits = (QuantileFit(e, option, own) for e, own in zip(estimates, errors.each))
        return cls(tuple(fits), errors)

    def __len__(self) -> int:
        return len(self._fits)

    @overload
    def __getitem__(self, index: int) -> QuantileFit: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[QuantileFit, ...]: ...
    def __getitem__(self, index: int | slice) -> QuantileFit | tuple[QuantileFit, ...]:
        if isinstance(index, float):
            raise OptionError(
                f"A process is indexed by position. For a quantile, use .at({index})."
            )
        return self._fits[index]

    @property
    def taus(self) -> list[float]:
        """The quantiles."""
        return [fit.tau for fit in self]

    def at(self, tau: float) -> QuantileFit:
        """The fit at one of `taus`."""
        if not isinstance(tau, Real):
            raise OptionError(f"`at` takes one quantile, such as {self.taus[0]:g}; got {tau!r}.")
        nearest = min(self, key=lambda fit: abs(fit.tau - tau))
        if not abs(nearest.tau - tau) <= 1e-12:
            shown = listing((float(f"{known:.12g}") for known in self.taus), 20)
            raise OptionError(f"There is no fit at tau = {tau}. The quantiles are {shown}.")
        return nearest

    @property
    def _estimates(self) -> list[QuantileEstimate]:
        return [fit._estimate for fit in self]

    def _by_tau(self, columns: Any, index: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(columns, index, pd.Index(self.taus, name="tau"))

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients: a row for each term, a column for each quantile."""
        return self._by_tau(np.column_stack([e.coef for e in self._estimates]), self[0].coef.index)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, laid out as `coef`."""
        return self._by_tau(np.column_stack([fit._se for fit in self]), self[0].coef.index)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Every fit's `tidy()`, one under another, with the quantile in a first column `tau`."""
        table = pd.concat([fit.tidy(level) for fit in self])
        table.insert(0, "tau", np.repeat(self.taus, len(table) // len(self)))
        return table

    def predict(self, new: Any, rearrange: bool = True) -> pd.DataFrame:
        """The predicted quantiles of the rows of `new`, with a column for each of `taus`.

        Lines that are fitted apart can cross. So each row's predictions are sorted to rise with
        tau, which never takes them further from the true quantiles, unless `rearrange` is False.
        """
        first, *others = self._estimates
        compute = predict.predictor(first)
        source = compute.open(new)
        found = source.collect(compute)
        columns = [predict.finish(found, source.index, first, self._errors.each[0], None, 0.95)]
        columns += [source.collect(predict.predictor(estimate))[0] for estimate in others]
        values = np.column_stack(columns)
        values = process.rearranged(values, self.taus) if rearrange else values
        return self._by_tau(values, source.index)

    def test_equal(self, terms: str | Sequence[str] | None = None) -> Test:
        """The Wald F test that coefficients are the same at all the quantiles.

        It tests every slope, or else `terms`. Equal slopes mean that the regressors shift the
        outcome's distribution without changing its spread or its shape.
        """
        first = self[0]._estimate
        if terms is None:
            chosen = [j for j, name in enumerate(first.terms) if name != "Intercept"]
        else:
            chosen = process.choose_terms(first, terms)
        tested = "every slope" if terms is None else listing(first.terms[j] for j in chosen)
        null = f"no change over {len(self)} quantiles in {tested}"
        found = wald.wald(*process.differences(self._estimates, self._errors, chosen), null)
        if np.isnan(found.stat) and first.df_resid:
            raise IdentificationError(
                f"These {found.df[0]} differences cannot be tested together: with errors "
                f"{self[0].vcov_type} their covariance is singular. Test fewer terms or quantiles."
            )
        return found

    def with_vcov(self, vcov: str | Vcov) -> QuantileProcess:
        """The same fits with other standard errors. Refuses a vcov that would change the sample."""
        option = variance.resolve(vcov)
        problem = self[0]._live.extended(option.needs).problem
        return self._of([replace(e, problem=problem) for e in self._estimates], option)

    def plot(
        self, terms: str | Sequence[str] | None = None, level: float = 0.95, ax: Axes | None = None
    ) -> Figure:
        """Each coefficient over tau, with its band, beside the OLS estimate and its interval.

        The OLS errors are HC1, or clustered as these are. By default the dummies of a factor with
        more than 8 levels are left out. `ax` takes the panel of a single term.
        """
        from betahat.report.process_plot import plot_process, usual_terms

        first, own = self[0]._estimate, self[0]._option
        clusters = own.needs.identifiers
        option = Cluster(*clusters) if clusters else resolve("HC1")
        estimate = least_squares(self[0]._live.problem)
        ols = OlsFit(estimate, option, option.compute(estimate)).tidy(level)
        names = usual_terms(first.terms)
        if terms is not None:
            names = [first.terms[j] for j in process.choose_terms(first, terms)]
        return plot_process(self.tidy(level), ols, names, level, ax)

    def _shown(self) -> tuple[list[str], pd.DataFrame]:
        first = self[0]
        lines = [
            f"Quantile process: {first.formula}",
            f"Standard errors, in parentheses: {first.vcov_type}",
            f"Observations {first.nobs:,}",
        ]
        if first.sample.dropped:
            lines.append(str(first.sample))
        if first.dropped:
            lines.append(f"Dropped as collinear: {listing(first.dropped)}")
        if tied := [float(f"{fit.tau:.10g}") for fit in self if not fit.unique]:
            lines.append(f"The minimiser is not unique at tau = {listing(tied)}.")
        cells = self.coef.map(amount) + " (" + self.se.map(amount) + ")"
        cells.loc["Pseudo R²"] = [f"{fit.pseudo_r2:.4f}" for fit in self]
        return lines, cells.rename_axis(index=None).rename(columns="{:.10g}".format)

    def __repr__(self) -> str:
        lines, cells = self._shown()
        return "\n".join([*lines, "", cells.to_string(max_rows=200, line_width=100)])

    def _repr_html_(self) -> str:
        lines, cells = self._shown()
        return "".join(str(tag("div", line)) for line in lines) + cells.to_html(max_rows=200)
