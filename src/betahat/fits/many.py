"""The result of `fit_many`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pandas as pd

from betahat.errors import OptionError, suggestion
from betahat.estimators.gls import GlsEstimate
from betahat.fits.base import Fit
from betahat.fits.tabling import describe
from betahat.inference import family
from betahat.inference.joint import Member
from betahat.inference.results import Combination, Test
from betahat.report.tables.content import Group
from betahat.report.tables.layout import Choices, lay_out
from betahat.report.tables.table import Table
from betahat.variance import Vcov

_PRINTED = 8


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """One fit, and how its rows relate to the others'; see `inference.joint.Member`."""

    model: str  # the formula's key in a dict, or its number from 1; empty if it is the only one
    keyed: bool
    group: Group
    rows: int
    fit: Fit

    @property
    def name(self) -> str:
        """The model and the group, such as `2, region=South`."""
        return ", ".join(filter(None, [self.model, group_name(self.group)])) or "1"


def group_name(group: Group) -> str:
    """A group in words, such as `region=South, year=2020`."""
    return ", ".join(f"{name}={value}" for name, value in group)


@dataclass(frozen=True, eq=False, repr=False)
class ManyFits(Sequence[Fit]):
    """Several fits, by position or by name, and tests across them. It prints as a table.

    In a hypothesis, `[2]educ` is the coefficient of educ in the model named 2. Tests across models
    use robust errors (HC1) even where the fits' own are classical.
    """

    _entries: tuple[Entry, ...]

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, key: int | str) -> Fit: ...
    @overload
    def __getitem__(self, key: slice) -> ManyFits: ...
    def __getitem__(self, key: int | str | slice) -> Fit | ManyFits:
        if isinstance(key, slice):
            return ManyFits(self._entries[key])
        if isinstance(key, str):
            if key not in self._positions:
                raise KeyError(f"No model is named {key!r}. {suggestion(key, self.names)}")
            key = self._positions[key]
        return self._entries[key].fit

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {entry.name: at for at, entry in enumerate(self._entries)}

    @property
    def names(self) -> list[str]:
        """Each model's name: its key in a dict of formulas or its number from 1, and its group."""
        return [entry.name for entry in self._entries]

    @property
    def _some(self) -> tuple[Entry, ...]:
        if not self._entries:
            raise OptionError("This slice has no model in it.")
        return self._entries

    def _side_by_side(self, attribute: str) -> pd.DataFrame:
        columns = {entry.name: getattr(entry.fit, attribute) for entry in self._some}
        return pd.concat(columns, axis=1, names=["model"], sort=False)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients: a row for each term, a column for each model."""
        return self._side_by_side("coef")

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors, in the same shape."""
        return self._side_by_side("se")

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Every fit's `tidy()` in one frame, with the columns `model` and `outcome` in front."""
        frames = [e.fit.tidy(level).assign(model=e.name, outcome=e.fit.outcome) for e in self._some]
        stacked = pd.concat(frames, ignore_index=True)
        return stacked[[*stacked.columns[-2:], *stacked.columns[:-2]]]

    def with_vcov(self, vcov: str | Vcov) -> ManyFits:
        """The same fits with other standard errors."""
        return ManyFits(tuple(replace(e, fit=e.fit.with_vcov(vcov)) for e in self._entries))

    @property
    def _family(self) -> family.Family:
        if any(hasattr(entry.fit, "tau") for entry in self._some):
            raise OptionError("Tests across quantile models are not available. Test each alone.")
        if any(isinstance(entry.fit._estimate, GlsEstimate) for entry in self._entries):
            raise OptionError("Tests across GLS models are not available. Test each alone.")
        members = [
            Member(e.fit._live, e.fit._covariance, e.group, e.rows, e.fit._estimate.lift)
            for e in self._entries
        ]
        return family.Family(self.names, members, self._entries[0].fit._option)

    @property
    def vcov(self) -> pd.DataFrame:
        """The joint covariance of all the models' coefficients, by model and term."""
        every = self._family
        return pd.DataFrame(
            every.joint(np.arange(len(every.coef))).matrix, every.index, every.index
        )

    def test(self, hypothesis: str | Sequence[str]) -> Test:
        """The Wald F test of restrictions across models, such as `"[1]educ = [2]educ"`."""
        return family.test(self._family, hypothesis)

    def test_equal(self, terms: str | Sequence[str]) -> Test:
        """The Wald F test that a term's coefficient is the same in every model that has it."""
        return family.test_equal(self._family, terms)

    def combine(self, expression: str) -> Combination:
        """A function of several models' coefficients, such as `"[1]educ - [2]educ"`."""
        return family.combine(self._family, expression)

    def romano_wolf(
        self, terms: str | Sequence[str], reps: int = 99_999, seed: int | None = 0
    ) -> pd.DataFrame:
        """P-values that control the chance of any false rejection among all the tests of `terms`.

        The result has a row for each model that has a term, with its `estimate`, `se`, own
        `pvalue` and `adjusted` p-value. `reps` and `seed` are those of the simulation.
        """
        return family.adjusted_pvalues(self._family, terms, reps, seed)

    def _table(self) -> Table:
        shown, rest = self._entries[:_PRINTED], len(self) - _PRINTED
        notes = [f"{rest:,} more models are not shown; see bh.table or tidy()."] if rest > 0 else []
        names = [e.model if e.keyed else f"({e.model or 1})" for e in shown]
        models = [describe(entry.fit, entry.group) for entry in shown]
        return Table(lay_out(models, Choices(names, notes=notes)))

    def __repr__(self) -> str:
        return repr(self._table()) if self._entries else "No fits."

    def _repr_html_(self) -> Any:
        return self._table()._repr_html_() if self._entries else None
