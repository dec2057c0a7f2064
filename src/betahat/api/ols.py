"""`betahat.ols`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from betahat.design.request import request
from betahat.estimators.ols import least_squares
from betahat.fits.ols import OlsFit
from betahat.moments.estimate import warn_of_dropped
from betahat.moments.problem import prepare
from betahat.variance import Vcov, resolve


def ols(
    formula: str,
    data: Any,
    vcov: str | Vcov = "iid",
    weights: str | None = None,
    freq: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> OlsFit:
    """Fit a linear model by least squares.

    Args:
        formula: Such as `"log(wage) ~ educ + C(region) | firm + year"`. Effects after `|` are
            absorbed.
        data: A pandas, polars or Arrow table, a dict of arrays, a path, glob or folder, a polars
            LazyFrame, a DuckDB relation or a Dask frame.
        vcov: `"iid"`, `"HC0"` to `"HC3"`, or an option such as `Cluster("firm")`.
        weights: The column of analytic weights, inversely proportional to each row's variance.
        freq: The column of frequency weights: how many times each row occurred.
        context: Further names that the formula may use: constants, arrays and functions.

    Rows with a missing value or a zero weight are dropped and counted in `sample`. Of collinear
    terms the later is dropped, with a warning.
    """
    option = resolve(vcov)
    asked = request(formula, weights, freq, option.needs, context).single("ols")
    estimate = least_squares(prepare(asked, data))
    warn_of_dropped(estimate.dependencies)
    return OlsFit(estimate, option, option.compute(estimate))
