"""Monte Carlo: draw many samples from a known population, and estimate on each."""

from __future__ import annotations

import inspect
import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.api.ols import ols
from betahat.errors import (
    BetahatError,
    ConvergenceError,
    DataError,
    IdentificationError,
    OptionError,
    listing,
    suggestion,
    warn,
)
from betahat.fits.base import Fit
from betahat.lab import pictures
from betahat.lab.summaries import as_html, as_text, summarise
from betahat.numerics.arrays import Floats
from betahat.numerics.distributions import check_level, t_critical
from betahat.variance.base import check_whole, fixed_seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Generate = Callable[[np.random.Generator, int], Any]
Estimator = str | Callable[[Any], Any]

MOST_REPS = 10_000_000
MOST_ROWS = 100_000_000
# These can come from one unlucky sample. Any other error is in the request, and is raised at once.
_UNLUCKY = (DataError, IdentificationError, ConvergenceError)
_HOPELESS = 200  # an estimator that fails on this many samples, with no success, is given up


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """What `simulate` found. It prints as its table.

    Attributes:
        draws: One row for each estimator, replication and term: `estimator`, `rep`, `term`,
            `estimate`, `se`, `lower`, `upper` and `truth`.
        n: The size of each sample.
        reps: The number of samples.
        seed: The seed, which repeats the run even if it was picked at random.
        level: The level of the intervals.
        failures: For each estimator, the number of samples on which it raised an error.
    """

    draws: pd.DataFrame
    n: int
    reps: int
    seed: int
    level: float
    failures: Mapping[str, int]

    @property
    def table(self) -> pd.DataFrame:
        """The sampling distribution of each term, and of each estimator if there are several.

        The columns are `truth`, `mean`, `bias`, `mc_se` (the simulation error of the mean),
        `median`, `sd`, `rmse`, `mean_se`, `coverage` and `reps` (the samples that gave an
        estimate). Those that need a truth or a standard error are left out without one.
        """
        by = ["estimator", "term"] if len(self.failures) > 1 else ["term"]
        return summarise(self.draws, by).dropna(axis=1, how="all")

    def estimates(self, term: str | None = None, estimator: str | None = None) -> pd.Series:
        """One term's estimates, by replication. A name may be left out if there is no choice."""
        rows = _choose(_choose(self.draws, "estimator", estimator), "term", term)
        return rows.set_index("rep")["estimate"].rename(rows["term"].iloc[0])

    def plot(self, term: str | None = None) -> Figure:
        """Histograms of the estimates, with the truth marked.

        There is a panel for `term`, or by default for each of the first six terms besides the
        intercept.
        """
        rows = self.draws if term is None else _choose(self.draws, "term", term)
        terms = [name for name in rows["term"].unique() if name != "Intercept"] or ["Intercept"]
        return pictures.histograms(rows[rows["term"].isin(terms[:6])], "term", "estimator")

    def __repr__(self) -> str:
        return f"{self._caption()}\n\n{as_text(self.table)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._caption()}</p>{as_html(self.table)}"

    def _caption(self) -> str:
        return (
            f"{self.reps:,} samples of n = {self.n:,}, seed {self.seed}; "
            f"intervals at {100 * self.level:g}%"
        )


def simulate(
    generate: Generate,
    estimator: Estimator | Mapping[str, Estimator],
    *,
    n: int = 100,
    reps: int = 1000,
    seed: int | None = 0,
    truth: float | Mapping[str, float] | None = None,
    level: float = 0.95,
) -> Simulation:
    """Draw `reps` samples from your own population, and see how estimators behave on them.

    Args:
        generate: A function of `(rng, n)` that returns one sample, as a dict of arrays or any
            other data that betahat fits. It should take all its randomness from `rng`, a NumPy
            `Generator`.
        estimator: A formula, which is fitted by `ols`; or a function of the sample that returns a
            fit, a number, or numbers by name; or a dict of these by label, all of which then see
            the same samples.
        n: The size of each sample.
        reps: The number of samples. Raising it keeps the earlier samples as they were.
        seed: A whole number that fixes every sample, or None to pick one.
        truth: The true values by term, for the bias and the coverage. A lone number is the truth
            for the only term besides the intercept.
        level: The level of the intervals whose coverage is counted.

    A sample on which an estimator fails, say for want of variation, is left out of that
    estimator's results. One warning at the end says how often that happened.

    Example:
        >>> def world(rng, n):
        ...     x = rng.normal(size=n)
        ...     return {"x": x, "y": 1 + 2 * x + rng.normal(size=n)}
        >>> simulate(world, "y ~ x", truth={"x": 2}).table  # doctest: +SKIP
    """
    if not callable(generate):
        raise OptionError(
            "`generate` is a function of (rng, n) that returns one sample; "
            f"got {type(generate).__name__}."
        )
    check_whole("n", n, 1, MOST_ROWS)
    check_whole("reps", reps, 2, MOST_REPS)
    n, reps, seed = int(n), int(reps), fixed_seed(seed)
    check_level(level)
    _check_call(generate)
    records = [_Record(label, estimate) for label, estimate in _labelled(estimator).items()]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rep in range(reps):
            # A stream for each sample: none depends on how many numbers the earlier ones drew.
            rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(rep,)))
            data = generate(rng, n)
            if data is None:
                raise OptionError("`generate` returned None; it must return the sample.")
            for record in records:
                record.add(rep, data)
                if caught:
                    record.warnings.append(str(caught[0].message))
                    caught.clear()
    draws = pd.concat([record.frame(level) for record in records], ignore_index=True)
    draws["truth"] = draws["term"].map(_truths(truth, list(draws["term"].unique()))).astype(float)
    for record in records:
        record.report(reps)
    return Simulation(draws, n, reps, seed, level, {r.label: len(r.errors) for r in records})


@dataclass(slots=True)
class _Record:
    """What one estimator has given so far."""

    label: str
    estimate: Callable[[Any], Any]
    reps: list[int] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    values: list[Floats] = field(default_factory=list)  # each (3, terms): estimate, se, dof
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    last_error: BetahatError | None = None

    def add(self, rep: int, data: Any) -> None:
        try:
            terms, values = _read(self.estimate(data), self.label)
        except _UNLUCKY as error:
            self.errors.append(str(error))
            self.last_error = error
            if not self.values and len(self.errors) >= _HOPELESS:
                raise
            return
        self.reps += [rep] * len(terms)
        self.terms += terms
        self.values.append(values)

    def frame(self, level: float) -> pd.DataFrame:
        if not self.values and self.last_error:
            raise self.last_error
        estimate, se, dof = np.concatenate(self.values, axis=1)
        distinct, which = np.unique(dof, return_inverse=True)
        margin = t_critical(level, distinct)[which] * se
        names = {"estimator": self.label, "rep": self.reps, "term": self.terms}
        limits = {"lower": estimate - margin, "upper": estimate + margin}
        return pd.DataFrame({**names, "estimate": estimate, "se": se, **limits})

    def report(self, reps: int) -> None:
        if self.errors:
            warn(
                f"{self.label!r} failed on {len(self.errors):,} of {reps:,} samples, which its "
                f"results leave out. The first error: {self.errors[0]}"
            )
        if self.warnings:
            warn(
                f"{self.label!r} met a warning on {len(self.warnings):,} of {reps:,} samples. "
                f"The first: {self.warnings[0]}"
            )


def _read(answer: Any, label: str) -> tuple[list[str], Floats]:
    """The terms of an estimator's answer, and their estimates, errors and degrees of freedom."""
    if isinstance(answer, Fit):
        # The arrays behind `coef`, `se` and `dof`: three Series cost half as much as a small fit.
        terms = list(answer._estimate.terms)
        values = np.empty((3, len(terms)))
        values[0], values[1], values[2] = answer._estimate.coef, answer._se, answer._covariance.dof
        return terms, values
    named = dict(answer.items()) if isinstance(answer, Mapping | pd.Series) else {"value": answer}
    if not named or not all(isinstance(v, numbers.Real | np.bool_) for v in named.values()):
        raise OptionError(
            f"The estimator {label!r} must return a fit, a number, or a dict or Series of "
            f"numbers; got {answer!r:.80}."
        )
    values = np.full((3, len(named)), np.nan)
    values[0] = list(named.values())
    return [str(name) for name in named], values


def _labelled(estimator: Estimator | Mapping[str, Estimator]) -> dict[str, Callable[[Any], Any]]:
    given: Mapping[str, Estimator]
    if isinstance(estimator, Mapping):
        given = estimator
    else:
        given = {estimator if isinstance(estimator, str) else "estimator": estimator}
    if not given or not all(isinstance(e, str) or callable(e) for e in given.values()):
        raise OptionError(
            "`estimator` is a formula, a function of the sample, or a dict of these by label; "
            f"got {estimator!r:.80}."
        )
    return {str(label): partial(ols, e) if isinstance(e, str) else e for label, e in given.items()}


def _check_call(generate: Generate) -> None:
    try:
        inspect.signature(generate).bind(None, None)
    except TypeError:
        raise OptionError(
            "`generate` is called as generate(rng, n), with a NumPy Generator and the sample "
            f"size; yours takes {inspect.signature(generate)}."
        ) from None


def _truths(truth: Any, terms: list[str]) -> dict[str, float]:
    if truth is None:
        return {}
    if not isinstance(truth, Mapping | pd.Series):
        slopes = [term for term in terms if term != "Intercept"] or terms
        if len(slopes) > 1:
            raise OptionError(f"Give `truth` as a dict by term; the terms are {listing(terms)}.")
        truth = {slopes[0]: truth}
    named = dict(truth.items())
    for term, value in named.items():
        if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
            raise OptionError(f"The truth for {term!r} must be a finite number; got {value!r}.")
        if term not in terms:
            raise OptionError(
                f"`truth` names {term!r}, which was never estimated. {suggestion(str(term), terms)}"
            )
    return named


def _choose(draws: pd.DataFrame, column: str, name: str | None) -> pd.DataFrame:
    names = list(draws[column].unique())
    if name is None and len(names) > 1:
        raise OptionError(f"Say which {column}: there are {listing(names)}.")
    if name is not None and (not isinstance(name, str) or name not in names):
        raise OptionError(f"There is no {column} {name!r}. {suggestion(str(name), names)}")
    return draws if name is None else draws[draws[column] == name]
