"""`betahat.gls`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from betahat.design.request import Request, request
from betahat.errors import OptionError
from betahat.estimators import gls_ar1, gls_known, gls_variance
from betahat.estimators.gls import GlsEstimate
from betahat.estimators.gls_ar1 import AR1, Serial
from betahat.estimators.gls_known import Known
from betahat.estimators.gls_variance import Scedastic, Variance
from betahat.estimators.ols import least_squares
from betahat.fits.gls import GlsFit, check_vcov
from betahat.moments.estimate import warn_of_dropped
from betahat.moments.problem import prepare
from betahat.sources.streams.budget import naming
from betahat.variance import Vcov, resolve


def gls(
    formula: str,
    data: Any,
    errors: AR1 | Variance | Any,
    vcov: str | Vcov = "iid",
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
            model of the errors.
        weights: The column of analytic weights. They divide the variance that `errors` gives.
        freq: The column of frequency weights, where the rows are uncorrelated.
        context: Further names that the formula and a `Variance` may use.
    """
    option = resolve(vcov)
    asked = request(formula, weights, freq, option.needs, context).single("gls")
    with naming("gls"):
        estimate, fitted = _estimate(asked, errors, data)
    check_vcov(estimate, fitted, option)
    warn_of_dropped(estimate.dependencies)
    if isinstance(fitted, Scedastic):
        warn_of_dropped(fitted.estimate.dependencies)
    return GlsFit(estimate, option, option.compute(estimate), fitted)


def _estimate(
    asked: Request, errors: Any, data: Any
) -> tuple[GlsEstimate, Serial | Scedastic | Known]:
    if isinstance(errors, Variance):
        problem, formula = gls_variance.prepare(asked, errors, data)
        return gls_variance.fit(least_squares(problem), errors, formula)
    if isinstance(errors, AR1):
        if asked.freq is not None:
            raise OptionError(
                "`freq` cannot be combined with AR1: a repeated row would repeat a time. For rows "
                "that are averages, use `weights`."
            )
        problem = prepare(replace(asked, needs=asked.needs + errors.needs), data)
        return gls_ar1.fit(least_squares(problem), errors)
    covariance = gls_known.as_covariance(errors)
    return gls_known.fit(least_squares(prepare(asked, data)), covariance)
