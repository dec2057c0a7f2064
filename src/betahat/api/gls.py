"""`betahat.gls`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from betahat.design.request import Opened, Request, open_data, request
from betahat.errors import OptionError
from betahat.estimators import gls_ar1, gls_known, gls_variance
from betahat.estimators.gls import GlsEstimate
from betahat.estimators.gls_ar1 import AR1, Serial
from betahat.estimators.gls_known import Known
from betahat.estimators.gls_variance import Scedastic, Variance
from betahat.estimators.ols import least_squares
from betahat.fits.gls import GlsFit
from betahat.moments.estimate import Estimate, warn_of_dropped
from betahat.moments.problem import Problem, prepare_opened
from betahat.sources.streams.budget import naming
from betahat.variance import Vcov, resolve

Transform = Callable[[Estimate], tuple[GlsEstimate, Serial | Scedastic | Known]]


def gls(
    formula: str,
    data: Any,
    errors: AR1 | Variance | Any,
    vcov: str | Vcov | None = None,
    weights: str | None = None,
    freq: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> GlsFit:
    """Fit a linear model by generalised least squares.

    Args:
        formula: As in `ols`. Effects can be absorbed unless the transform mixes their levels:
            under `AR1` they must be constant within units, and a covariance must be diagonal.
        data: As in `ols`.
        errors: `AR1(time=...)`, `Variance("terms")`, or the errors' covariance up to scale: an
            n x n array or SciPy sparse matrix, or n variances, in the order of the data's rows.
        vcov: As in `ols`, computed on the transformed rows. A robust one guards against a wrong
            model of the errors. The default is `"iid"`; but errors are clustered by unit where
            `AR1` estimates rho beside absorbed unit effects, from under 30 periods a unit.
        weights: The column of analytic weights. They divide the variance that `errors` gives.
        freq: The column of frequency weights, where the rows are uncorrelated.
        context: Further names that the formula and a `Variance` may use.
    """
    option = None if vcov is None else resolve(vcov)
    needs = None if option is None else option.needs
    asked = request(formula, weights, freq, needs, context).single("gls")
    with naming("gls"):
        opened, transform = open_for(asked, errors, data)
        problem = prepare_opened(opened)
    fit = fit_with(transform, option, problem)
    warn_of_dropped(fit._estimate.dependencies)
    return fit


def open_for(asked: Request, errors: Any, data: Any) -> tuple[Opened, Transform]:
    """The data with the columns that `errors` uses, and the way from an OLS fit of it to GLS."""
    if isinstance(errors, Variance):
        opened, formula = gls_variance.open_with(asked, errors, data)
        return opened, partial(gls_variance.fit, option=errors, formula=formula)
    if isinstance(errors, AR1):
        if asked.freq is not None:
            raise OptionError(
                "`freq` cannot be combined with AR1: a repeated row would repeat a time. For rows "
                "that are averages, use `weights`."
            )
        opened = open_data(replace(asked, needs=asked.needs + errors.needs), data)
        return opened, partial(gls_ar1.fit, option=errors)
    covariance = gls_known.as_covariance(errors)
    return open_data(asked, data), partial(gls_known.fit, covariance=covariance)


def fit_with(transform: Transform, option: Vcov | None, problem: Problem) -> GlsFit:
    """Fit a problem that has one model. The caller warns of the terms that the model drops."""
    with naming("gls"):
        estimate, fitted = transform(least_squares(problem))
    if isinstance(fitted, Serial):
        option = option or gls_ar1.default_vcov(estimate, fitted)
        gls_ar1.check_vcov(estimate, option)
    elif isinstance(fitted, Scedastic):
        warn_of_dropped(fitted.estimate.dependencies)
    option = option or resolve("iid")
    return GlsFit(estimate, option, option.compute(estimate), fitted)
