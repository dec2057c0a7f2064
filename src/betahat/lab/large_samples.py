"""Experiments on what happens to OLS as the sample grows, and the three designs that IV shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from betahat.api.ols import ols
from betahat.lab import pictures
from betahat.lab.bias import skewed_parabola, symmetric_parabola
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.shocks import line, skewed, wild
from betahat.lab.simulation import Estimator
from betahat.lab.summaries import summarise, width
from betahat.numerics.arrays import Floats
from betahat.numerics.distributions import normal_quantile

Fitter = Callable[..., Any]  # takes the data, and `vcov`

NORMALITY_COLUMNS = (
    "scaled_iqr is the interquartile range of √n times the estimate, which settles if the limit "
    "exists. tail_ratio compares the middle 95% with the middle half, and is 1 for a normal."
)


def convergence(trial: Trial, estimators: Mapping[str, Estimator]) -> Findings:
    """Whether the estimates close in on the truth."""
    draws = trial.draw(estimators, multiples=(1, 4, 16, 64))
    by = ["case", "estimator", "n"] if len(estimators) > 1 else ["case", "n"]
    draws = draws.sort_values(by[:-1], kind="stable", key=lambda names: names.factorize()[0])
    near = (
        ((draws["estimate"] - draws["truth"]).abs() < 0.25).groupby([draws[c] for c in by]).mean()
    )
    table = summarise(draws, by)[["truth", "median"]].assign(iqr=width(draws, by), near=near)
    return Findings(draws, table, partial(pictures.funnels, draws))


def normality(trial: Trial, label: str, fit: Fitter) -> Findings:
    """Whether the sampling error, times the root of n, settles into a normal shape."""
    draws = trial.draw({label: partial(fit, vcov="HC1")}, multiples=(1, 8, 64))
    by = ["case", "n"]
    iqr = width(draws, by)
    of_normal = normal_quantile(0.975) / normal_quantile(0.75)
    table = summarise(draws, by).assign(
        scaled_iqr=iqr * np.sqrt(iqr.index.get_level_values("n")),
        tail_ratio=width(draws, by, 0.95) / iqr / of_normal,
    )
    columns = ["truth", "median", "scaled_iqr", "tail_ratio", "coverage"]
    return Findings(draws, table[columns], partial(pictures.normal_plots, draws))


def standard_errors(trial: Trial, fit: Fitter) -> Findings:
    """Whether classical and robust intervals come to cover as often as they claim."""
    kinds = {"Classical": partial(fit, vcov="iid"), "Robust (HC1)": partial(fit, vcov="HC1")}
    draws = trial.draw(kinds, multiples=(1, 4, 16))
    table = summarise(draws, ["case", "n", "estimator"])[["sd", "mean_se", "coverage"]]
    return Findings(draws, table, partial(pictures.coverage, table))


def _common_shock(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = rng.normal(size=n)
    return line(x, 0.6 * rng.normal() * x + rng.normal(size=n))


def _correlated(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = rng.normal(size=n)
    return line(x, 0.5 * x + rng.normal(size=n))


def _independent(
    rng: np.random.Generator, n: int, shock: Callable[[np.random.Generator, int], Floats]
) -> dict[str, Floats]:
    return line(rng.normal(size=n), shock(rng, n))


def _spreading(rng: np.random.Generator, n: int) -> dict[str, Floats]:
    x = rng.normal(size=n)
    return line(x, np.abs(x) * skewed(rng, n))


_SIMPLE = partial(ols, "y ~ x")

EXPERIMENTS = (
    Experiment(
        "consistent",
        "Consistency needs orthogonality and a random sample",
        "consistent",
        (
            Case(
                "Orthogonal only",
                "A random sample whose error is a parabola in a skewed x, with E[xU] = 0.",
                skewed_parabola,
            ),
            Case(
                "Common shock",
                "The error holds x times one shock that all the rows share; E[U | X] = 0 still.",
                _common_shock,
                lacks="random_sample",
            ),
            Case(
                "Correlated error",
                "The error has a slope of 0.5 on x.",
                _correlated,
                lacks="orthogonality",
            ),
        ),
        partial(convergence, estimators={"OLS": "y ~ x"}),
        "near is the share of estimates within 0.25 of the truth; it tends to 1 for a consistent "
        "estimator. The first case is biased but consistent. The second is unbiased but not "
        "consistent, since more rows never average away a shock that they share. The third closes "
        "in on the wrong number.",
        n=50,
        reps=400,
    ),
    Experiment(
        "asymptotically_normal",
        "In large samples OLS is normal, if the tails are not too heavy",
        "asymptotically_normal",
        (
            Case("Finite moments", "The errors are skewed, and their spread is |x|.", _spreading),
            Case(
                "No variance",
                "The errors follow Student's t with 1.3 degrees of freedom.",
                partial(_independent, shock=wild),
                lacks="fourth_moments",
            ),
        ),
        partial(normality, label="OLS", fit=_SIMPLE),
        f"{NORMALITY_COLUMNS} With finite moments both happen, and robust intervals come to cover "
        "95% of the time. Without a variance, the scaled spread keeps growing and the tails stay "
        "heavy. Intervals may still cover, since a wild error widens them too, but that is no "
        "longer guaranteed.",
        n=25,
        reps=1000,
    ),
    Experiment(
        "classical_se_asymptotic",
        "A large sample excuses skewed errors, but not heteroskedastic ones",
        "classical_se_asymptotic",
        (
            Case(
                "Homoskedastic",
                "The errors are skewed, and independent of x.",
                partial(_independent, shock=skewed),
            ),
            Case("Heteroskedastic", "Their spread is |x|.", _spreading, lacks="spherical"),
            Case(
                "Parabola",
                "The error is x² − 1 plus noise: given x, its variance is constant, its mean not.",
                symmetric_parabola,
                lacks="mean_independence",
            ),
        ),
        partial(standard_errors, fit=_SIMPLE),
        "Classical 95% intervals cover as they should in the first case, without normal errors. In "
        "the other two they cover too rarely, and a larger sample does not help. Robust intervals "
        "approach 95% in all three, though they too fall short in small samples.",
        n=25,
        reps=500,
    ),
)
