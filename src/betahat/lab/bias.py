"""Experiments on where OLS is centred, and on the ways that exogeneity fails."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from betahat.api.iv import iv
from betahat.lab import pictures
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.shocks import line, persistent, skewed, trend
from betahat.lab.summaries import summarise, width
from betahat.numerics.arrays import Floats

_CENTRE = ["truth", "mean", "bias", "mc_se", "sd"]


def _slopes(trial: Trial, multiples: Sequence[int] = (1,)) -> Findings:
    draws = trial.draw({"OLS": "y ~ x"}, multiples=multiples)
    table = summarise(draws, ["case", "n"] if len(multiples) > 1 else ["case"])[_CENTRE]
    return Findings(draws, table, partial(pictures.histograms, draws, series="n", x="slope"))


def _trending(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = 3 * trend(n)
    return {"y": 0.8 * x + persistent(skewed(rng, n), 0.5), "x": x}


def _lagged(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    y = persistent(rng.normal(size=n + 1), 0.8)
    return {"y": y[1:], "x": y[:-1]}


def skewed_parabola(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    """The error is orthogonal to x, because the exponential's moments are 1, 2 and 6."""
    x = rng.exponential(size=n)
    return line(x, x**2 - 4 * x + 2 + rng.normal(size=n))


def symmetric_parabola(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    """The error is orthogonal to x, because the normal's odd moments are zero."""
    x = rng.normal(size=n)
    return line(x, x**2 - 1 + rng.normal(size=n))


def _no_parabola(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    return line(rng.exponential(size=n), np.sqrt(5) * rng.normal(size=n))


def _ability(rng: np.random.Generator, n: int, link: float) -> dict[str, Floats]:
    ability = rng.normal(size=n)
    x = link * ability + np.sqrt(1 - link**2) * rng.normal(size=n)
    return line(x, ability + rng.normal(size=n), ability=ability)


def _confounder(trial: Trial) -> Findings:
    draws = trial.draw({"Ability omitted": "y ~ x", "Ability included": "y ~ x + ability"})
    table = summarise(draws, ["case", "estimator"])[_CENTRE]
    return Findings(draws, table, partial(pictures.histograms, draws, x="slope of x"))


def _loop(rng: np.random.Generator, n: int, forward: float, back: float) -> dict[str, Floats]:
    """The solution of y = forward x + error and x = back y + z + noise."""
    z, noise = rng.normal(scale=[[np.sqrt(0.8)], [np.sqrt(0.2)]], size=(2, n))
    error = rng.normal(size=n)
    x = (z + noise + back * error) / (1 - forward * back)
    return {"y": forward * x + error, "x": x, "z": z}


def _reverse_causation(trial: Trial) -> Findings:
    draws = trial.draw({"OLS": "y ~ x", "IV": partial(iv, "y ~ 1 + [x ~ z]")})
    by = ["case", "estimator"]
    table = summarise(draws, by)[["truth", "median"]].assign(iqr=width(draws, by))
    return Findings(draws, table, partial(pictures.histograms, draws, x="slope", centre="median"))


EXPERIMENTS = (
    Experiment(
        "unbiased",
        "Unbiasedness needs strict exogeneity, not a random sample",
        "unbiased",
        (
            Case(
                "Time trend",
                "x is time; the errors are skewed and autocorrelated, so this is no random sample.",
                _trending,
                truth=0.8,
            ),
            Case(
                "Lagged outcome",
                "x is the last period's y; each error is independent of the past.",
                _lagged,
                truth=0.8,
                lacks="strict_exogeneity",
            ),
        ),
        _slopes,
        "A bias is real if it is several times mc_se, the simulation error. On the trend there is "
        "none. With a lagged outcome, each error enters the later regressors, and the slope is too "
        "small on average, although every error has mean zero given its own row.",
        n=20,
        reps=2000,
    ),
    Experiment(
        "parabola",
        "Orthogonality is not enough for unbiasedness",
        "unbiased",
        (
            Case("No parabola", "x is exponential, and the error is independent.", _no_parabola),
            Case(
                "Skewed x",
                "x is exponential; the error is x² − 4x + 2 plus noise, so E[xU] = 0.",
                skewed_parabola,
                lacks="mean_independence",
            ),
            Case(
                "Symmetric x",
                "x is normal; the error is x² − 1 plus noise, so E[xU] = 0.",
                symmetric_parabola,
                lacks="mean_independence",
            ),
        ),
        partial(_slopes, multiples=(1, 20)),
        "The error is orthogonal to x in every case. With a skewed x, the parabola biases the "
        "slope, and the bias fades only as n grows. With a symmetric x, the slope is biased given "
        "x, but mirror-image samples cancel: a result that is not guaranteed need not be false.",
        n=10,
        reps=1000,
    ),
    Experiment(
        "confounder",
        "A confounder biases the slope unless it is controlled for",
        "unbiased",
        (
            Case(
                "Unrelated",
                "y = x + ability + noise; ability is independent of x.",
                partial(_ability, link=0.0),
            ),
            Case(
                "Confounded",
                "The same, but ability has a slope of 0.5 on x.",
                partial(_ability, link=0.5),
                lacks="orthogonality",
            ),
        ),
        _confounder,
        "The bias from omitting ability is its effect on y, 1, times its slope on x, 0 or 0.5. It "
        "does not shrink with n. Omitting a variable that is unrelated to x costs only precision.",
        n=100,
        reps=1000,
    ),
    Experiment(
        "reverse_causation",
        "A regression cannot tell which way the cause runs",
        "identified",
        (
            Case(
                "x causes y",
                "y = 0.5 x + error; x = z + noise.",
                partial(_loop, forward=0.5, back=0.0),
                truth=0.5,
            ),
            Case(
                "y causes x",
                "y = error; x = y + z + noise.",
                partial(_loop, forward=0.0, back=1.0),
                truth=0.0,
                lacks="orthogonality",
            ),
            Case(
                "Both ways",
                "y = 0.25 x + error; x = 0.5 y + z + noise.",
                partial(_loop, forward=0.25, back=0.5),
                truth=0.25,
                lacks="orthogonality",
            ),
        ),
        _reverse_causation,
        "OLS centres on 0.5 in the first two cases, although in the second x has no effect at "
        "all. Whenever y feeds back into x, the error does too. The instrument z moves x from "
        "outside the loop, and IV finds the effect of x. The table gives medians and interquartile "
        "ranges, since IV with one instrument has no mean.",
        n=200,
        reps=500,
    ),
)
