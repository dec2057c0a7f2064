"""`betahat.quantile` and `betahat.quantile_process`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from betahat.design.formula import Formula
from betahat.design.request import Request, request
from betahat.errors import FormulaError, OptionError
from betahat.estimators.dummies import as_dummies
from betahat.estimators.ols import least_squares
from betahat.estimators.quantile.estimate import check_taus, quantile_estimates
from betahat.estimators.quantile.variance import Density, resolve
from betahat.fits.process import QuantileProcess
from betahat.fits.quantile import QuantileFit
from betahat.moments.estimate import Estimate, warn_of_dropped
from betahat.moments.problem import prepare
from betahat.variance import Vcov

DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def quantile(
    formula: str,
    data: Any,
    tau: float = 0.5,
    vcov: str | Vcov = "nid",
    weights: str | None = None,
    freq: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> QuantileFit:
    """Fit a conditional quantile, by minimising the check function exactly.

    Args:
        formula: Such as `"log(wage) ~ educ + C(region)"`. A factor may have hundreds of levels,
            but effects cannot be absorbed.
        data: Anything that `ols` takes.
        tau: The quantile, between 0 and 1. The default is the median.
        vcov: `"nid"` or `"ker"`, which allow for heteroskedasticity; `"iid"`; `Cluster(...)`; or
            `Bootstrap(...)`.
        weights: The column of weights that multiply each row's check function.
        freq: The column of frequency weights: how many times each row occurred.
        context: Further names that the formula may use: constants, arrays and functions.

    Rows and collinear terms are dropped as in `ols`. The answer is proved to be a minimiser, or
    `ConvergenceError` is raised; `unique` says whether it is the only one.
    """
    if isinstance(tau, Iterable) and not isinstance(tau, str):
        raise OptionError("`tau` is one quantile. For several, use quantile_process(taus=[...]).")
    taus, option = check_taus([tau], "tau"), resolve(vcov)
    asked = request(formula, weights, freq, option.needs, context).single("quantile")
    return _fit(asked, data, taus, option)[0]


def quantile_process(
    formula: str,
    data: Any,
    taus: Iterable[float] = DECILES,
    vcov: str | Vcov = "nid",
    weights: str | None = None,
    freq: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> QuantileProcess:
    """Fit one model at several quantiles, by default the nine deciles.

    The other arguments are those of `quantile`. The result is a sequence of its fits, with `tidy`,
    `plot`, `test_equal` and `predict` for all of them together. They share their passes over the
    data, so this is much faster than a loop.
    """
    checked, option = check_taus(taus, "taus"), resolve(vcov)
    asked = request(formula, weights, freq, option.needs, context).single("quantile_process")
    return _fit(asked, data, checked, option)


def _fit(asked: Request, data: Any, taus: list[float], option: Vcov) -> QuantileProcess:
    check_formula(asked.formulas[0])
    ols = least_squares(prepare(asked, data))
    warn_of_dropped(ols.dependencies)
    return process_from(ols, taus, option)


def check_formula(formula: Formula) -> None:
    """Refuse the parts of a formula that quantile regression has no form for."""
    if formula.endog:
        raise FormulaError(f"Quantile regression takes no instruments, which {formula.text!r} has.")
    if formula.effects:
        raise FormulaError(
            "Quantile regression cannot absorb effects: absorbing subtracts group means, and the "
            "quantile of a difference is not the difference of quantiles. In place of the part "
            f"after |, add the dummies to the regressors: + {as_dummies(formula.effects)}."
        )


def process_from(ols: Estimate, taus: list[float], option: Vcov) -> QuantileProcess:
    """The fits at `taus`, on the rows and the terms that least squares kept."""
    estimates = quantile_estimates(ols, taus, with_neighbours=option == Density("nid"))
    return QuantileProcess._of(estimates, option)
