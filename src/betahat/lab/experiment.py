"""What an experiment is, and what it hands back."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.lab.simulation import Estimator, Generate, simulate
from betahat.lab.summaries import as_html, as_text
from betahat.report.markup import Markup, tag

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINE = 88  # characters


@dataclass(frozen=True, slots=True)
class Case:
    """One population in an experiment."""

    label: str
    description: str
    generate: Generate
    truth: float | Mapping[str, float] = 1.0  # by estimator, where they have different targets
    lacks: str | None = None  # the assumption, in `theory`, that this population breaks

    def __str__(self) -> str:
        broken = f" (breaks {self.lacks})" if self.lacks else ""
        return f"{self.label}{broken}: {self.description}"


@dataclass(frozen=True, slots=True)
class Trial:
    """An experiment's cases, with the settings of one run."""

    cases: Sequence[Case]
    n: int
    reps: int
    seed: int

    def draw(
        self,
        estimators: Mapping[str, Estimator],
        term: str | None = "x",
        multiples: Sequence[int] = (1,),
    ) -> pd.DataFrame:
        """The draws of `term` (None keeps all) in every case, at these multiples of n."""
        frames = []
        for case in self.cases:
            for n in (self.n * multiple for multiple in multiples):
                draws = simulate(
                    case.generate, estimators, n=n, reps=self.reps, seed=self.seed
                ).draws
                draws = draws if term is None else draws[draws["term"] == term]
                by_estimator = isinstance(case.truth, Mapping)
                truth = draws["estimator"].map(case.truth) if by_estimator else case.truth
                frames.append(draws.assign(case=case.label, n=n, truth=truth))
        together = pd.concat(frames, ignore_index=True)
        return together[["case", "n", *together.columns.drop(["case", "n"])]]

    def samples(self) -> dict[str, Any]:
        """One sample from each case, to draw."""
        return {c.label: c.generate(np.random.default_rng(self.seed), self.n) for c in self.cases}


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    """The numbers and the picture from one trial."""

    draws: pd.DataFrame
    table: pd.DataFrame
    picture: Callable[[], Figure]


@dataclass(frozen=True, slots=True)
class Experiment:
    """A question, the populations that answer it, and how to read the answer."""

    name: str
    title: str
    shows: str | None  # the result, in `theory`, that holds in some cases and fails in others
    cases: tuple[Case, ...]
    conduct: Callable[[Trial], Findings]
    lesson: str
    n: int
    reps: int


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One run of an experiment. It prints as the cases, the table and the lesson.

    Attributes:
        name: The experiment's name.
        title: What it shows, in a line.
        cases: A description of each population, with the assumption that it breaks, if any.
        table: The findings, with a row for each case.
        lesson: How to read the table, and what theory expects of it.
        draws: Every estimate, with its `case`, `n`, `estimator`, `rep` and `term`.
        n: The sample size, or the smallest where the experiment has several.
        reps: The number of samples for each row of the table.
        seed: The seed, which repeats the run even if it was picked at random.
    """

    name: str
    title: str
    cases: tuple[str, ...]
    table: pd.DataFrame
    lesson: str
    draws: pd.DataFrame
    n: int
    reps: int
    seed: int
    _picture: Callable[[], Figure]

    def plot(self) -> Figure:
        """The experiment's picture, as a matplotlib figure."""
        return self._picture()

    def __repr__(self) -> str:
        cases = [textwrap.fill(f"- {case}", _LINE, subsequent_indent="  ") for case in self.cases]
        heading = f"{self.title}\n{self._caption()}"
        lesson = textwrap.fill(self.lesson, _LINE)
        return "\n\n".join([heading, "\n".join(cases), as_text(self.table), lesson])

    def _repr_html_(self) -> str:
        return tag(
            "div",
            tag("p", tag("strong", self.title), Markup("<br>"), self._caption()),
            tag("ul", (tag("li", case) for case in self.cases)),
            Markup(as_html(self.table)),
            tag("p", self.lesson),
        )

    def _caption(self) -> str:
        sizes = ", ".join(str(n) for n in self.draws["n"].unique())
        return f"{self.name}: {self.reps:,} samples of n = {sizes}; seed {self.seed}"
