"""Experiments on what spherical and normal errors buy in a sample of any size."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from betahat.api.ols import ols
from betahat.lab import pictures
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.shocks import autocorrelated, line, skewed, trend
from betahat.lab.summaries import summarise
from betahat.numerics.arrays import Floats


def _spherical(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(trend(n), skewed(rng, n))


def _heteroskedastic(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = trend(n)
    variance = _noise_at(x)
    return line(x, np.sqrt(variance / variance.mean()) * rng.normal(size=n))


def _noise_at(x: Floats) -> Floats:
    return 0.02 + x**4


def _autocorrelated(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(trend(n), autocorrelated(rng, n))


_SPHERICAL = Case(
    "Spherical",
    "x is a fixed trend; the errors are independent and skewed, with variance 1.",
    _spherical,
)
_HETEROSKEDASTIC = Case(
    "Heteroskedastic",
    "The error variance is proportional to 0.02 + x⁴, and 1 on average.",
    _heteroskedastic,
    lacks="spherical",
)
_AUTOCORRELATED = Case(
    "Autocorrelated",
    "The errors have variance 1, and neighbours have a correlation of 0.8.",
    _autocorrelated,
    lacks="spherical",
)


def _classical_variance(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": "y ~ x"})
    formula_sd = 1 / float(np.linalg.norm(trend(trial.n)))  # sigma is 1, and x has mean 0
    table = summarise(draws, ["case"]).assign(formula_sd=formula_sd)
    return Findings(
        draws,
        table[["bias", "mc_se", "sd", "formula_sd", "mean_se", "coverage"]],
        partial(pictures.histograms, draws, x="slope", predicted_sd=formula_sd),
    )


def _two_divisors(data: Any) -> dict[str, float]:
    fit = ols("y ~ x", data)
    return {"Divide by n − k": fit.sigma**2, "Divide by n": fit.ss_resid / fit.nobs}


def _sigma_unbiased(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": _two_divisors}, term=None)
    return Findings(
        draws,
        summarise(draws, ["case", "term"])[["truth", "mean", "bias", "mc_se"]].rename_axis(
            ["case", "estimator"]
        ),
        partial(pictures.histograms, draws, series="term", x="estimate of the error variance"),
    )


def _end_points(data: Any) -> dict[str, float]:
    x, y = data["x"], data["y"]
    return {"x": (y[-1] - y[0]) / (x[-1] - x[0])}


def _group_means(data: Any) -> dict[str, float]:
    half = len(data["x"]) // 2
    return _end_points({name: (c[:half].mean(), c[half:].mean()) for name, c in data.items()})


def _weighted(data: Any) -> Any:
    return ols("y ~ x", {**data, "w": 1 / _noise_at(data["x"])}, weights="w")


def _gauss_markov(trial: Trial) -> Findings:
    rivals = {"Group means": _group_means, "Weighted": _weighted, "End points": _end_points}
    draws = trial.draw({"OLS": "y ~ x", **rivals})
    table = summarise(draws, ["case", "estimator"])[["bias", "mc_se", "sd"]]
    of_ols = table["sd"].groupby("case").transform("first")
    table = table.assign(variance_ratio=(table["sd"] / of_ols) ** 2)
    return Findings(draws, table, partial(pictures.histograms, draws, x="slope"))


def _lopsided(rng: np.random.Generator, n: int, normal: bool) -> dict[str, Floats]:
    """One row lies far out in x, so its error alone nearly decides the test."""
    x = np.r_[trend(n - 1), 2.0 * n]
    error = rng.normal(size=n) if normal else rng.lognormal(sigma=1.5, size=n) - np.exp(1.5**2 / 2)
    return line(x, error, z=np.resize([1.0, -1.0], n))


def _pvalues(data: Any) -> dict[str, float]:
    fit = ols("y ~ x + z", data)
    return {"t test": fit.test("x = 1").pvalue, "F test": fit.test("x = 1, z = 0").pvalue}


def _exact_inference(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": _pvalues}, term=None).assign(truth=np.nan)
    rejects = {f"rejects_at_{level}%": draws["estimate"] < level / 100 for level in (1, 5, 10)}
    table = pd.DataFrame(rejects).groupby([draws["case"], draws["term"]], sort=False).mean()
    table = table.rename_axis(["case", "test"])
    return Findings(draws, table, partial(pictures.rejection_rates, draws))


EXPERIMENTS = (
    Experiment(
        "classical_variance",
        "The classical variance formula needs spherical errors",
        "classical_variance",
        (_SPHERICAL, _HETEROSKEDASTIC, _AUTOCORRELATED),
        _classical_variance,
        "OLS is unbiased in all three cases. Its actual spread, sd, matches formula_sd, the root "
        "of σ²/Sxx, only with spherical errors. In the other two, the reported standard errors "
        "(mean_se) are too small, and 95% intervals cover too rarely.",
        n=50,
        reps=2000,
    ),
    Experiment(
        "sigma_unbiased",
        "Dividing by n − k gives an unbiased error variance",
        "sigma_unbiased",
        (_SPHERICAL, _AUTOCORRELATED),
        _sigma_unbiased,
        "With spherical errors, the residual sum of squares over n − k is right on average, and "
        "over n it is too small by the share k/n. With autocorrelated errors the line absorbs "
        "much more of the noise, and both are too small.",
        n=10,
        reps=2000,
    ),
    Experiment(
        "gauss_markov",
        "OLS beats other linear unbiased estimators, if the errors are spherical",
        "gauss_markov",
        (_SPHERICAL, _HETEROSKEDASTIC),
        _gauss_markov,
        "The rivals are the line through the means of the two halves of the sample, least squares "
        "with weights 1/(0.02 + x⁴), and the line through the two end points. All are unbiased. "
        "With spherical errors none has a smaller variance than OLS (variance_ratio is above 1). "
        "With heteroskedastic errors, the weights that match them do best.",
        n=30,
        reps=1000,
    ),
    Experiment(
        "exact_inference",
        "In a small sample, t and F tests need normal errors",
        "exact_inference",
        (
            Case(
                "Normal errors",
                "Two fixed regressors, with one row far out in x; independent normal errors.",
                partial(_lopsided, normal=True),
            ),
            Case(
                "Skewed errors",
                "The same, with independent, centred lognormal errors.",
                partial(_lopsided, normal=False),
                lacks="normal",
            ),
        ),
        _exact_inference,
        "Both hypotheses are true: the t test is of one slope, and the F test of both. With normal "
        "errors each rejects as often as its level says, however small the sample. With skewed "
        "errors, though still spherical, a test at the 1% level rejects several times too often.",
        n=10,
        reps=2000,
    ),
)
