"""`Fit.plot`: the pictures of a fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.anatomy import curves, events, residuals
from betahat.anatomy.terms import finder, several
from betahat.errors import FormulaError, IdentificationError, OptionError, listing
from betahat.fits.work.family import observed
from betahat.inference.results import Test
from betahat.numerics.distributions import t_critical
from betahat.report.plots import intervals, scatter, style
from betahat.report.plots import residuals as residual_plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.fits.base import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Plots:
    """The pictures of a fit. Each returns its matplotlib figure, and draws on `ax` if given one."""

    _fit: Fit

    def coefficients(
        self,
        *others: Fit | Iterable[Fit],
        terms: str | Iterable[str] | None = None,
        labels: Sequence[str] | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """The coefficients with their intervals, beside those of any `others`.

        See `betahat.plot_coefficients` for the options.
        """
        fits = [self._fit, *(fit for other in others for fit in several(other))]
        return plot_coefficients(fits, terms=terms, labels=labels, level=level, ax=ax)

    def residuals(self, kind: str | None = None, *, ax: Axes | None = None) -> Figure:
        """The residual panel, or one `kind` of its views.

        The views are `"fitted"` (residuals by fitted value), `"spread"` (their size), `"normal"`
        (their quantiles) and, for least squares, `"leverage"`. Given only `ax`, it is the first.
        """
        kinds = residual_plots.VIEWS[self._fit._family]
        if kind is not None and str(kind) not in kinds:
            raise OptionError(
                f"kind={kind!r} is not a view of this fit. Choose from {listing(kinds)}."
            )
        chosen = [kind or kinds[0]] if kind or ax is not None else list(kinds)
        found = residuals.survey(self._fit._live, "leverage" in chosen)
        if len(chosen) == 1:
            figure, ax = style.panel(ax)
            axes = [ax]
        else:
            figure, axes = style.panels(*((2, 2) if len(chosen) == 4 else (1, len(chosen))))
        for view, panel in zip(chosen, axes):
            residual_plots.draw(panel, view, found)
        return figure

    def fit(
        self,
        x: str | None = None,
        *,
        level: float = 0.95,
        bins: int | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """The fitted line or curve along `x`, with its bands, over the data.

        `x` is a term or a column of the data, and by default the first that is not a dummy. Other
        terms are held at their means, and the points are moved to match. The band for one new
        outcome is drawn for unweighted least squares without effects. With effects the line passes
        through the means, and its band shows only the error in its slope. `bins` is as in
        `Anatomy.plot`.
        """
        fit = self._fit
        critical = float(t_critical(level, np.min(fit._covariance.dof)))
        estimate = observed(fit)
        if bins is None and fit._family == "quantile":
            bins = 0  # means by bin would not follow a quantile
        curve = curves.curve(estimate, fit._covariance, x, bins)
        plain = not fit.effects and estimate.problem.sample.encoder.weights is None
        sigma = float(np.sqrt(estimate.sigma2)) if plain and fit._family == "ols" else None
        figure, ax = style.panel(ax, (style.SIZE[0], 4.4))
        scatter.fit_plot(ax, curve, fit.outcome, level, critical, sigma)
        return figure

    def event_study(
        self,
        term: str | None = None,
        *,
        start: Any = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Figure:
        """The coefficients of an `i()` term by period, with the joint test of `pretrend_test`."""
        fit = self._fit
        study = events.events(fit._estimate, fit._covariance, term, start)
        table = fit.tidy(level).iloc[study.positions]
        figure, ax = style.panel(ax)
        note = f"{100 * level:g}% intervals, {style.short(fit.vcov_type, 56)}"
        intervals.event_plot(ax, study, table, fit.outcome, note)
        return figure

    def __repr__(self) -> str:
        return "Call .coefficients(), .residuals(), .fit() or .event_study() to draw this fit."


def plot_coefficients(
    fits: Fit | Iterable[Fit] | Mapping[str, Fit],
    *,
    terms: str | Iterable[str] | None = None,
    labels: Sequence[str] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw the coefficients of one fit or several, with their confidence intervals.

    Args:
        fits: The fits, or a dict of them by label.
        terms: The terms to draw, in order; a factor's name stands for its dummies. By default,
            all but the intercept.
        labels: A name for each fit in the legend.
        level: The intervals' confidence level.
        ax: The matplotlib axes to draw on.
    """
    if isinstance(fits, Mapping):
        labels, fits = list(fits) if labels is None else labels, fits.values()
    if labels is None:
        labels = getattr(fits, "names", None)  # as `fit_many` gives them
    chosen = several(fits)
    if not chosen or not all(isinstance(getattr(fit, "plot", None), Plots) for fit in chosen):
        raise OptionError("Pass one or more fits. To choose terms, write terms=[...].")
    numbered = [f"({n})" for n in range(1, len(chosen) + 1)]
    names = numbered if labels is None else list(map(str, several(labels)))
    if len(set(names)) != len(chosen) or len(names) != len(chosen):
        raise OptionError(f"`labels` needs a different name for each of the {len(chosen)} fits.")
    rows = _rows(chosen, terms)
    tables = {name: fit.tidy(level) for name, fit in zip(names, chosen)}
    figure, ax = style.panel(ax, intervals.list_size(len(rows), len(chosen)))
    intervals.interval_plot(ax, tables, rows)
    outcomes, errors = {fit.outcome for fit in chosen}, {fit.vcov_type for fit in chosen}
    title = (
        f"Coefficients for {style.short(chosen[0].outcome, 28)}"
        if len(outcomes) == 1
        else "Coefficients"
    )
    note = f"{100 * level:g}% intervals" + (
        f", {style.short(chosen[0].vcov_type, 48)}" if len(errors) == 1 else ""
    )
    style.label(ax, title, "Estimate", note=note)
    return figure


def _rows(fits: list[Fit], terms: str | Iterable[str] | None) -> list[str]:
    estimates = [fit._estimate for fit in fits]
    if terms is None:
        rows = [e.terms[at] for e in estimates for at in e.slopes]
        rows = rows or [term for e in estimates for term in e.terms]
    else:
        rows, finders = [], list(map(finder, estimates))
        for name in several(terms):
            failures = []
            for estimate, find in zip(estimates, finders):
                try:
                    rows += [estimate.terms[at] for at in find([name])]
                except (FormulaError, IdentificationError) as error:
                    failures.append(error)
            if len(failures) == len(estimates):
                raise failures[0]
    if not rows:
        raise OptionError("There is no coefficient to draw.")
    return list(dict.fromkeys(rows))


def pretrend_test(fit: Fit, term: str | None, start: Any) -> Test:
    """The joint test that an event study's coefficients before `start` are zero."""
    study = events.events(fit._estimate, fit._covariance, term, start)
    if study.pretrend is None:
        raise OptionError(
            f"No period of {study.name!r} before the event has a coefficient. Set `ref` to the "
            "last untreated period, or pass the first treated one as `start`."
        )
    return study.pretrend
