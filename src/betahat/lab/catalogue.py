"""The experiments by name, and how one is run."""

from __future__ import annotations

import pandas as pd

from betahat.errors import OptionError, suggestion
from betahat.lab import algebra, bias, instruments, large_samples, medians, precision
from betahat.lab.experiment import Result, Trial
from betahat.lab.simulation import MOST_REPS
from betahat.variance.base import check_whole, fixed_seed

CATALOGUE = {
    experiment.name: experiment
    for topic in (algebra, bias, precision, large_samples, instruments, medians)
    for experiment in topic.EXPERIMENTS
}
_LEAST_N, _MOST_N = 10, 1_000_000


def experiments() -> pd.DataFrame:
    """The experiments by name: the `title`, the result that it `shows`, and what it `breaks`.

    Results and assumptions carry their names in `betahat.theory`.
    """
    rows = {
        name: {
            "title": experiment.title,
            "shows": experiment.shows or "",
            "breaks": ", ".join(dict.fromkeys(c.lacks for c in experiment.cases if c.lacks)),
            "n": experiment.n,
            "reps": experiment.reps,
        }
        for name, experiment in CATALOGUE.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")


def run(
    name: str, *, seed: int | None = 0, reps: int | None = None, n: int | None = None
) -> Result:
    """Run one of the lab's Monte Carlo experiments.

    Args:
        name: One of the names in `experiments()`, such as "gauss_markov".
        seed: A whole number that fixes every sample, or None to pick one.
        reps: The number of samples for each case, in place of the experiment's own.
        n: The sample size, in place of the experiment's own. An experiment that compares several
            sizes starts from this one.

    Returns:
        A result that prints as the cases, a table and the lesson, and has `table` and `plot()`.
    """
    experiment = CATALOGUE.get(str(name).replace("-", "_"))
    if experiment is None:
        raise OptionError(f"The lab has no experiment {name!r}. {suggestion(str(name), CATALOGUE)}")
    n, reps = experiment.n if n is None else n, experiment.reps if reps is None else reps
    check_whole("n", n, _LEAST_N, _MOST_N)
    check_whole("reps", reps, 2, MOST_REPS)
    trial = Trial(experiment.cases, int(n), int(reps), fixed_seed(seed))
    found = experiment.conduct(trial)
    return Result(
        experiment.name,
        experiment.title,
        tuple(map(str, experiment.cases)),
        found.table,
        experiment.lesson,
        found.draws,
        trial.n,
        trial.reps,
        trial.seed,
        found.picture,
    )
