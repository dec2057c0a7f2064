"""`Fit.decompose` and `Fit.sensitivity`: what controls did, and what a missing one could do."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from betahat.anatomy import confounding, gelbach, terms
from betahat.anatomy.confounding import Exposure
from betahat.anatomy.partial import partials
from betahat.anatomy.wording import brief, figure, percent
from betahat.errors import DataError, OptionError
from betahat.fits.work.family import check_alpha, require_ols
from betahat.inference.results import Combination
from betahat.inference.statistics import share
from betahat.numerics.distributions import t_critical, t_pvalue
from betahat.report.plots import contours, intervals, style
from betahat.report.printed import Grid, Printed
from betahat.variance.robust import Classical

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from betahat.fits.base import Fit

Benchmarks = str | Iterable[str] | Mapping[str, str | Iterable[str]] | None
Multiples = float | Sequence[float]


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Printed):
    """Gelbach's split of a coefficient's move: `short - full` is the sum of `contributions`.

    Attributes:
        term: The coefficient's name.
        short: The coefficient without the groups, on the same rows.
        full: The coefficient with them.
    """

    term: str
    short: float
    full: float
    _shares: gelbach.Shares

    @property
    def _groups(self) -> pd.Index:
        return pd.Index(self._shares.names, name="group")

    @property
    def contributions(self) -> pd.Series:
        """Each group's part of `short - full`. It does not depend on the order of the groups."""
        return pd.Series(self._shares.contributions.copy(), self._groups, name="contribution")

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the contributions."""
        return pd.DataFrame(self._shares.covariance.core.copy(), self._groups, self._groups)

    @property
    def se(self) -> pd.Series:
        """Their standard errors, which allow for the noise in both regressions."""
        variances = self._shares.covariance.core.diagonal()
        return pd.Series(np.sqrt(np.maximum(variances, 0)), self._groups, name="se")

    @property
    def total(self) -> Combination:
        """`short - full`, with its standard error."""
        covariance = self._shares.covariance
        se = math.sqrt(max(covariance.core.sum(), 0))
        moved = float(self._shares.contributions.sum())
        return Combination("short - full", moved, se, float(np.min(covariance.dof)))

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row a group: estimate, se, stat, pvalue, lower, upper, and `share` of the move."""
        estimate, se, total = self.contributions, self.se, self.total
        half, stat = t_critical(level, total.dof) * se, estimate / se
        columns = {
            "estimate": estimate,
            "se": se,
            "stat": stat,
            "pvalue": t_pvalue(stat, total.dof),
        }
        limits = {"lower": estimate - half, "upper": estimate + half}
        return pd.DataFrame({**columns, **limits, "share": estimate / total.estimate})

    def plot(self, ax: Axes | None = None, *, level: float = 0.95) -> Figure:
        """The contributions, with their confidence intervals."""
        table = self.tidy(level)
        drawn, ax = style.panel(ax, intervals.list_size(len(table) + 1))
        intervals.interval_plot(ax, {"": table}, list(table.index))
        note = f"From {figure(self.short)} without the controls to {figure(self.full)} with them"
        title = f"What moved {style.short(self.term, 28)}"
        style.label(
            ax,
            title,
            f"Contribution to short − full, with its {100 * level:g}% interval",
            note=note,
        )
        return drawn

    def _parts(self) -> list[str | Grid]:
        total = self.total
        rows = [
            *zip(map(str, self._groups), self.contributions, self.se),
            ("Total", total.estimate, total.se),
        ]
        cells = [
            [
                name,
                figure(value, 4),
                figure(se),
                percent(value / total.estimate if total.estimate else math.nan),
            ]
            for name, value, se in rows
        ]
        return [
            f"What moved the coefficient of {self.term}",
            f"It is {figure(self.short, 4)} without these controls and "
            f"{figure(self.full, 4)} with them.",
            Grid(["Group", "Contribution", "Std. error", "Share"], cells),
            f"Standard errors: {self._shares.covariance.label}.",
        ]


def decompose(fit: Fit, term: str, groups: gelbach.Groups | None) -> Decomposition:
    """Split the move of one coefficient among groups of controls."""
    require_ols(fit, "Gelbach's decomposition")
    estimate = fit._live
    at = terms.position(estimate, term)
    shares = gelbach.decompose(estimate, fit._option, at, groups)
    return Decomposition(estimate.terms[at], shares.short, float(estimate.coef[at]), shares)


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printed):
    """How strong an omitted variable would have to be to change a finding (Cinelli and Hazlett).

    A confounder's strength is its partial R² with the term, and with the outcome. Adjusted
    estimates are exact under any vcov. Adjusted errors are exact for classical errors; any other
    kind is taken to change in the same proportion as they would.
    """

    term: str
    outcome: str
    q: float
    alpha: float
    _exposure: Exposure
    _bounds: Mapping[str, tuple[float, float]]
    _classical: bool

    @property
    def estimate(self) -> float:
        """The coefficient as it was fitted."""
        return self._exposure.estimate

    @property
    def partial_r2(self) -> float:
        """The term's with the outcome: also the share of the term that a confounder would need to
        explain, to bring the estimate to zero, if it explained all the rest of the outcome."""
        return self._exposure.partial_r2

    @property
    def robustness_value(self) -> float:
        """The partial R², with both term and outcome, that removes a share `q` of the estimate."""
        return self._exposure.robustness(self.q)

    @property
    def robustness_value_alpha(self) -> float:
        """The same to bring that value inside the 1 - `alpha` confidence interval."""
        return self._exposure.robustness(self.q, self.alpha)

    @property
    def bounds(self) -> pd.DataFrame:
        """A row for each multiple of each benchmark, with the columns of `adjusted`.

        A row is NaN if such a confounder cannot exist: it would explain more than all of the term.
        """
        rows = {label: self._adjusted(*place) for label, place in self._bounds.items()}
        columns = list(self._adjusted(0, 0))
        table = pd.DataFrame([*rows.values()], [*rows], columns, dtype=float)
        return table.rename_axis("confounder")

    def adjusted(self, r2_term: float, r2_outcome: float) -> pd.Series:
        """The `estimate`, `se`, `lower` and `upper` after controlling for a confounder with these
        partial R²s, if it biases the estimate away from zero."""
        if not (
            _is_number(r2_term)
            and _is_number(r2_outcome)
            and 0 <= r2_term < 1
            and 0 <= r2_outcome <= 1
        ):
            raise OptionError(
                f"A partial R² lies between 0 and 1; got {r2_term!r} and {r2_outcome!r}."
            )
        return pd.Series(self._adjusted(r2_term, r2_outcome), name=self.term)

    def _adjusted(self, with_term: float, with_outcome: float) -> dict[str, float]:
        estimate = float(self._exposure.adjusted(with_term, with_outcome))
        se = float(self._exposure.adjusted_se(with_term, with_outcome))
        half = self._exposure.critical(self.alpha) * se
        strength = {"r2_term": with_term, "r2_outcome": with_outcome}
        return {
            **strength,
            "estimate": estimate,
            "se": se,
            "lower": estimate - half,
            "upper": estimate + half,
        }

    def plot(self, ax: Axes | None = None, *, of: str = "estimate") -> Figure:
        """Contours of the adjusted `"estimate"`, or of its `"t"` statistic, with the benchmarks."""
        if str(of) not in ("estimate", "t"):
            raise OptionError(f"of={of!r} is not known. Choose 'estimate' or 't'.")
        threshold = (1 - self.q) * self.estimate
        if of == "t":
            threshold = math.copysign(self._exposure.critical(self.alpha), self.estimate)
        drawn, ax = style.panel(ax, (5.8, 5.4))
        names = self.term, self.outcome
        contours.contour_plot(ax, self._exposure, names, self._bounds, threshold, of == "t")
        return drawn

    def _parts(self) -> list[str | Grid]:
        target = brief((1 - self.q) * self.estimate + 0.0, 3)
        level, loosened = f"{100 * (1 - self.alpha):g}%", self.robustness_value_alpha
        cells = [
            [str(label), *map(percent, row[:2]), *map(figure, row[2:])]
            if math.isfinite(row[0])
            else [str(label), "impossible", *[""] * 5]
            for label, *row in self.bounds.itertuples()
        ]
        header = [
            "A confounder like",
            "R² term",
            "R² outcome",
            "Estimate",
            "Std. error",
            "Lower",
            "Upper",
        ]
        return [
            f"Sensitivity of {self.term} to an omitted variable",
            f"To bring the estimate from {figure(self.estimate)} to {target}, a confounder would "
            f"have to explain {percent(self.robustness_value)} of the variation left in both "
            f"{self.term} and {self.outcome} (the robustness value). "
            + (
                f"At {percent(loosened)}, the {level} interval would include {target}."
                if loosened
                else f"The {level} interval includes {target} already."
            )
            + f" The term's own partial R² is {percent(self.partial_r2)}.",
            Grid(header, cells) if cells else "",
            confounding.PROPORTIONAL * (not self._classical),
        ]


def sensitivity(
    fit: Fit,
    term: str,
    benchmark: Benchmarks,
    kd: Multiples,
    ky: Multiples | None,
    q: float,
    alpha: float,
) -> Sensitivity:
    """The sensitivity of one coefficient, with bounds from multiples of some benchmarks."""
    require_ols(fit, "The sensitivity analysis")
    estimate = fit._estimate
    at = terms.position(estimate, term)
    if not (_is_number(q) and q > 0):
        raise OptionError(
            f"`q` is the share of the estimate to explain away, such as 1; got {q!r}."
        )
    check_alpha(alpha)
    if estimate.df_resid < 2 or not estimate.ss_resid:
        raise DataError(
            "The model leaves no residual variation for a confounder to explain. The analysis "
            "needs an inexact fit with two residual degrees of freedom or more."
        )
    (partial,) = partials(estimate, [at])
    scale = math.sqrt(share(estimate.ss_resid, partial.ss_x))
    exposure = Exposure(partial.slope, scale, estimate.df_resid, fit._se[at], fit.dof.iloc[at])
    bounds, multiples = {}, _multiples(kd, ky)
    find, controls = terms.finder(estimate), set(estimate.slopes) - {at}
    for name, members in _benchmarks(benchmark).items():
        chosen = find(members)
        if not chosen or not controls.issuperset(chosen):
            raise OptionError(
                f"The benchmark {name!r} must be one or more controls: not {term!r} itself, nor "
                "the intercept."
            )
        strength = confounding.strength(estimate, at, chosen)
        for d, y in multiples:
            label = f"{d:g}× {name}" if d == y else f"{d:g}×/{y:g}× {name}"
            bounds[label] = confounding.bound(*strength, d, y)
    classical = isinstance(fit._option, Classical)
    return Sensitivity(estimate.terms[at], fit.outcome, q, alpha, exposure, bounds, classical)


def _benchmarks(given: Benchmarks) -> Mapping[str, str | Iterable[str]]:
    if given is None or isinstance(given, Mapping):
        return given or {}
    return {str(name): name for name in terms.several(given)}


def _multiples(kd: Multiples, ky: Multiples | None) -> list[tuple[float, float]]:
    try:
        pairs = np.array(
            np.broadcast_arrays(np.ravel(kd), np.ravel(kd if ky is None else ky)), float
        )
        if np.isfinite(pairs).all() and (pairs >= 0).all():
            return list(zip(*pairs.tolist()))
    except TypeError, ValueError, OverflowError:
        pass
    raise OptionError(
        "`kd` and `ky` are positive numbers, or lists of them of one length; got "
        f"{kd!r} and {ky!r}."
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
