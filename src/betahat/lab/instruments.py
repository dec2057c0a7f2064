"""Experiments on instrumental variables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from betahat.api.iv import iv
from betahat.lab import pictures
from betahat.lab.experiment import Case, Experiment, Findings, Trial
from betahat.lab.large_samples import NORMALITY_COLUMNS, convergence, normality, standard_errors
from betahat.lab.shocks import line, skewed, wild
from betahat.lab.summaries import side_by_side
from betahat.numerics.arrays import Floats

_TWO_STAGE = partial(iv, "y ~ 1 + [x ~ z]")
_INSTRUMENTS = ("z1", "z2", "z3", "z4")


def _endogenous(
    rng: np.random.Generator,
    n: int,
    shock: Callable[[np.random.Generator, int], Floats] = skewed,
    leak: float = 0.0,
    spreads: bool = False,
) -> dict[str, Floats]:
    """A hidden factor moves both x and the error; z moves x, and the error too by `leak`."""
    z, hidden = rng.normal(size=(2, n))
    error = (hidden + shock(rng, n)) * (np.abs(z) if spreads else 1) + leak * z
    return line(z + hidden, error, z=z)


def _first_stage(rng: np.random.Generator, n: int, strength: float) -> dict[str, Floats]:
    """The first-stage F averages about 1 + `strength`, whatever n."""
    z = rng.normal(size=(len(_INSTRUMENTS), n))
    hidden = rng.normal(size=n)
    x = np.sqrt(strength / n) * z.sum(axis=0) + hidden
    return line(x, 0.8 * hidden + 0.6 * rng.normal(size=n), **dict(zip(_INSTRUMENTS, z)))


def _two_intervals(data: Any) -> dict[str, float]:
    fit = iv(f"y ~ 1 + [x ~ {' + '.join(_INSTRUMENTS)}]", data)
    return {
        "slope": fit.coef["x"],
        "first_stage_f": fit.first_stage_f["x"],
        "t_covers": fit.test("x = 1").pvalue >= 0.05,
        "ar_covers": fit.anderson_rubin(1.0).pvalue >= 0.05,
    }


def _weak_instruments(trial: Trial) -> Findings:
    draws = trial.draw({"2SLS": _two_intervals}, term=None)
    draws["truth"] = draws["truth"].where(draws["term"] == "slope")
    slopes = draws[draws["term"] == "slope"]
    groups = side_by_side(draws).groupby("case", sort=False)
    table = pd.DataFrame(
        {
            "truth": slopes.groupby("case", sort=False)["truth"].first(),
            "median": groups["slope"].median(),
            "median_f": groups["first_stage_f"].median(),
            "coverage": groups["t_covers"].mean(),
            "ar_coverage": groups["ar_covers"].mean(),
        }
    )
    return Findings(
        draws, table, partial(pictures.histograms, slopes, x="2SLS slope", centre="median")
    )


_VALID = "A hidden factor moves x and the error; z moves only x. The errors are skewed."

EXPERIMENTS = (
    Experiment(
        "iv_consistent",
        "IV is consistent where OLS is not, if the instrument is valid",
        "iv_consistent",
        (
            Case("Valid instrument", _VALID, _endogenous),
            Case(
                "Invalid instrument",
                "The same, but z also enters the error, with a slope of 1.",
                partial(_endogenous, leak=1.0),
                lacks="valid_instruments",
            ),
        ),
        partial(convergence, estimators={"OLS": "y ~ x", "IV": _TWO_STAGE}),
        "near is the share of estimates within 0.25 of the truth. OLS closes in on the wrong "
        "number in both cases, and IV on the right one only with a valid instrument. In the second "
        "case the two agree, and both are wrong: agreement is no evidence of validity.",
        n=50,
        reps=250,
    ),
    Experiment(
        "weak_instruments",
        "Weak instruments pull 2SLS toward OLS, and break its intervals",
        "iv_consistent",
        (
            Case(
                "Strong",
                "Four valid instruments, with a first-stage F near 50.",
                partial(_first_stage, strength=49.0),
            ),
            Case(
                "Weak",
                "The same, with an F near 2: relevant, but barely.",
                partial(_first_stage, strength=1.0),
            ),
            Case(
                "Irrelevant",
                "The instruments do not move x at all.",
                partial(_first_stage, strength=0.0),
                lacks="relevance",
            ),
        ),
        _weak_instruments,
        "The error has a slope of 0.8 on the rest of x, so as the instruments weaken, 2SLS drifts "
        "toward 1.8, where OLS is, and the usual 95% interval covers far too rarely. The "
        "Anderson-Rubin set (ar_coverage) covers 95% of the time at any strength. The first stage "
        "is scaled to keep F the same for every n: it is F that counts, not the sample size.",
        n=200,
        reps=1000,
    ),
    Experiment(
        "iv_asymptotically_normal",
        "In large samples IV is normal, if the tails are not too heavy",
        "iv_asymptotically_normal",
        (
            Case("Finite moments", _VALID, _endogenous),
            Case(
                "No variance",
                "The same, with errors from Student's t with 1.3 degrees of freedom.",
                partial(_endogenous, shock=wild),
                lacks="fourth_moments",
            ),
        ),
        partial(normality, label="IV", fit=_TWO_STAGE),
        f"{NORMALITY_COLUMNS} With finite moments both happen, although in small samples IV is "
        "skewed and heavy-tailed. Without a variance, the scaled spread keeps growing and the "
        "tails stay heavy.",
        n=25,
        reps=600,
    ),
    Experiment(
        "iv_classical_se",
        "Classical IV standard errors need a variance that is free of the instrument",
        "iv_classical_se",
        (
            Case("Homoskedastic", _VALID, _endogenous),
            Case(
                "Heteroskedastic",
                "The same, with the error multiplied by |z|.",
                partial(_endogenous, spreads=True),
                lacks="iv_homoskedastic",
            ),
        ),
        partial(standard_errors, fit=_TWO_STAGE),
        "Classical 95% intervals cover as they should only in the first case, and in the second a "
        "larger sample does not help. Robust intervals approach 95% in both.",
        n=100,
        reps=400,
    ),
)
