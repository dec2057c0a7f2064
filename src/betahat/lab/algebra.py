"""Experiments on what pins a coefficient down: rank in the sample, and identification."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import numpy as np

from betahat.api.ols import ols
from betahat.errors import CollinearityWarning
from betahat.lab import pictures
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.shocks import line, skewed
from betahat.lab.summaries import side_by_side
from betahat.numerics.arrays import Floats


def _fit(data: Any) -> Any:
    """y on every other column. Some cases are collinear on purpose, so that is no news."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CollinearityWarning)
        return ols("y ~ x + z" if "z" in data else "y ~ x", data)


def _curved(rng: np.random.Generator, n: int, noise: float) -> dict[str, Floats]:
    x = rng.normal(size=n)
    return {"y": np.exp(x) + x * skewed(rng, n), "x": x, "z": x + noise * rng.normal(size=n)}


def _coefficients(fit: Any) -> Floats:
    return np.array([fit.coef.get(term, 0.0) for term in ("Intercept", "x", "z")])


def _identities(data: Any) -> dict[str, float]:
    fit = _fit(data)
    coef, y = _coefficients(fit), data["y"]
    columns = np.column_stack([np.ones_like(y), data["x"], data["z"]])
    resid = y - columns @ coef
    flattest = np.linalg.svd(columns, full_matrices=False)[2][-1]
    first = ols("x ~ z", data).coef
    own = data["x"] - first["Intercept"] - first["z"] * data["z"]
    return {
        "rank": len(fit.coef),
        "least_rise": np.sum((resid - columns @ flattest) ** 2) - resid @ resid,
        "orthogonality": np.abs(resid @ columns).max(),
        "anatomy_gap": np.nan if fit.dropped else abs(own @ y / (own @ own) - coef[1]),
    }


def _least_squares(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": _identities}, term=None).assign(truth=np.nan)
    worst = {"rank": "min", "least_rise": "min", "orthogonality": "max", "anatomy_gap": "max"}
    table = side_by_side(draws).groupby("case", sort=False).agg(worst).astype({"rank": int})
    samples = trial.samples()
    slopes = [_coefficients(_fit(data))[1:] for data in samples.values()]
    return Findings(
        draws, table.rename_axis(columns=None), partial(pictures.bowls, samples, slopes)
    )


def _orthogonal(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(rng.normal(size=n), rng.normal(size=n))


def _not_orthogonal(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    error = np.sqrt(2) * rng.normal(size=n)
    return {"y": error, "x": error / 2 + np.sqrt(0.5) * rng.normal(size=n)}


def _twins(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = rng.normal(size=n)
    return {"y": 0.25 * x + 0.75 * x + rng.normal(size=n), "x": x, "z": x}


def _observables(data: Any) -> dict[str, float]:
    (var_x, cov), (_, var_y) = np.cov(data["x"], data["y"])
    return {"slope": _fit(data).coef["x"], "var_x": var_x, "var_y": var_y, "cov_xy": cov}


def _identified(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": _observables}, term=None)
    draws["truth"] = draws["truth"].where(draws["term"] == "slope")
    table = side_by_side(draws).groupby("case", sort=False).mean().rename_axis(columns=None)
    table.insert(0, "truth", draws.groupby("case")["truth"].first())
    samples = trial.samples()
    fitted = [_coefficients(_fit(data)) for data in samples.values()]
    return Findings(draws, table, partial(pictures.lines, samples, list(table["truth"]), fitted))


EXPERIMENTS = (
    Experiment(
        "least_squares",
        "Least squares needs only full rank",
        "least_squares",
        (
            Case(
                "Full rank",
                "y is curved in x, with skewed, heteroskedastic errors; z is x plus noise.",
                partial(_curved, noise=1.0),
            ),
            Case("Collinear", "The same, but z = x.", partial(_curved, noise=0.0), lacks="rank"),
        ),
        _least_squares,
        "Each column gives the worst of all the samples. With full rank, any step of length 1 from "
        "the fit raises the sum of squares (least_rise), the residuals are orthogonal to every "
        "regressor, and the slope of x is a simple slope on its residual (anatomy_gap), although "
        "the model is wrong. Without full rank, a whole line of coefficients fits equally well, "
        "and x has no residual to take a slope on.",
        n=50,
        reps=200,
    ),
    Experiment(
        "identified",
        "Different slopes can give the same data",
        "identified",
        (
            Case(
                "Orthogonal error", "The slope is 1; x and the error are independent.", _orthogonal
            ),
            Case(
                "Correlated error",
                "The slope is 0, and x is half the error plus noise.",
                _not_orthogonal,
                truth=0.0,
                lacks="orthogonality",
            ),
            Case(
                "Twin regressors",
                "x has slope 0.25, and an exact copy of it has slope 0.75.",
                _twins,
                truth=0.25,
                lacks="population_rank",
            ),
        ),
        _identified,
        "In all three populations, x and y are jointly normal with the same means, variances and "
        "covariance. No amount of data on x and y can tell them apart, and the fitted slope is the "
        "same. It is the true slope only where orthogonality and population rank both hold.",
        n=500,
        reps=200,
    ),
)
