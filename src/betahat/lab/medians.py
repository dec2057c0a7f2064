"""Experiments on median and quantile regression."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from betahat.api.quantile import quantile
from betahat.lab import pictures
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.shocks import line, skewed
from betahat.lab.summaries import summarise
from betahat.numerics.arrays import Floats

_TAUS = {f"τ = {tau}": tau for tau in (0.1, 0.5, 0.9)}


def _coefficients(data: Any, tau: float) -> Any:
    # Only the slope is wanted, and the kernel errors are the ones that need no further fits.
    return quantile("y ~ x", data, tau=tau, vcov="ker").coef


def _compare(trial: Trial, estimators: dict[str, Any]) -> Findings:
    draws = trial.draw(estimators)
    table = summarise(draws, ["case", "estimator"])[["truth", "mean", "mc_se", "sd"]]
    return Findings(draws, table, partial(pictures.histograms, draws, x="slope"))


def _normal(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(rng.uniform(0, 4, size=n), rng.normal(size=n))


def _heavy(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(rng.uniform(0, 4, size=n), rng.standard_t(2.2, size=n))


def _shifted(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(rng.uniform(0, 4, size=n), skewed(rng, n))


def _fanned(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = rng.uniform(0, 4, size=n)
    return line(x, x * skewed(rng, n))


def _fan_slope(tau: float) -> float:
    """In the fan y is x times an exponential variable, so the slope is that variable's quantile."""
    return float(-np.log1p(-tau))


_FAN = "The error is x times a skewed shock with mean zero."

EXPERIMENTS = (
    Experiment(
        "mean_vs_median",
        "Mean and median slopes agree, until a skewed error fans out",
        None,
        (
            Case("Normal", "The errors are normal, and independent of x.", _normal),
            Case(
                "Heavy tails",
                "They are independent of x, from Student's t with 2.2 degrees of freedom.",
                _heavy,
            ),
            Case("Skewed fan", _FAN, _fanned, truth={"OLS": 1.0, "LAD": _fan_slope(0.5)}),
        ),
        partial(_compare, estimators={"OLS": "y ~ x", "LAD": partial(_coefficients, tau=0.5)}),
        "With an independent error, OLS and least absolute deviations (LAD) estimate the same "
        "slope: OLS more precisely if the error is normal, and LAD if its tails are heavy. In the "
        "skewed fan, the mean of y rises faster than its median. Neither estimator is wrong: each "
        "finds its own target.",
        n=200,
        reps=1000,
    ),
    Experiment(
        "quantile_slopes",
        "Heteroskedasticity makes the slope vary with the quantile",
        None,
        (
            Case("Independent error", "The errors are skewed, and independent of x.", _shifted),
            Case("Skewed fan", _FAN, _fanned, truth={k: _fan_slope(t) for k, t in _TAUS.items()}),
        ),
        partial(_compare, estimators={k: partial(_coefficients, tau=t) for k, t in _TAUS.items()}),
        "An independent error shifts every quantile line by a constant, so all have the mean's "
        "slope, however skewed the error. When x widens the distribution, the slope rises with τ. "
        "Slopes are least precise where the outcomes are thin: here, in the long upper tail.",
        n=200,
        reps=500,
    ),
)
