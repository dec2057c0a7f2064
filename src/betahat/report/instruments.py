"""What an IV fit's summary says about its instruments."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from betahat.errors import listing
from betahat.inference.anderson_rubin import ConfidenceSet
from betahat.inference.results import Test
from betahat.report.summary import probability, statistic

_RULE_OF_THUMB = 10  # Staiger and Stock's; no robust critical value exists for several terms


@dataclass(frozen=True, slots=True, eq=False)
class Strength:
    """The figures that could be computed, and the reasons for those that could not."""

    endogenous: Sequence[str]
    instruments: Sequence[str]
    refusals: Sequence[str]
    first_stage_f: Mapping[str, float] = field(default_factory=dict)
    effective_f: tuple[float, float] | None = None  # with its critical value
    ar_set: ConfidenceSet | None = None
    kleibergen_paap: Test | None = None
    overid: Test | None = None

    def facts(self) -> list[tuple[str, str]]:
        """The labelled figures."""
        several = len(self.endogenous) > 1
        facts = [
            (f"First-stage F{f' ({term})' * several}", statistic(f))
            for term, f in self.first_stage_f.items()
        ]
        if self.effective_f and statistic(self.effective_f[0]) not in dict(facts).values():
            facts.append(("Effective F", statistic(self.effective_f[0])))
        if self.kleibergen_paap:
            facts.append(("Kleibergen-Paap F", statistic(self.kleibergen_paap.stat)))
        if self.ar_set:
            facts.append(("Anderson-Rubin 95% set", f"{self.ar_set:.6g}"))
        if self.overid:
            shown = f"{statistic(self.overid.stat)} (p-value {probability(self.overid.pvalue)})"
            facts.append((f"{self.overid.name.removesuffix(' test')}({self.overid.df[0]})", shown))
        return facts

    def notes(self) -> list[str]:
        """Who instruments whom, and whether the usual interval can be trusted."""
        roles = f"Instruments for {listing(self.endogenous)}: {listing(self.instruments, 8)}."
        return [roles, *self._verdicts(), *self.refusals]

    def _verdicts(self) -> list[str]:
        found = []
        exact = [term for term, f in self.first_stage_f.items() if math.isinf(f)]
        if exact:
            found.append(
                f"The instruments reproduce {listing(exact)} exactly, which is the same as "
                "treating it as exogenous."
            )
        if self.ar_set and not self.ar_set.bounded:
            found.append(
                "Do not trust the usual interval: the instruments are so weak that the "
                "Anderson-Rubin set, which stays valid, is unbounded."
            )
        elif self.effective_f and self.effective_f[0] < self.effective_f[1]:
            f, critical = self.effective_f
            instead = " Report the Anderson-Rubin set, which stays valid." * bool(self.ar_set)
            found.append(
                f"Do not trust the usual interval: the instruments may be weak (the effective F, "
                f"{f:.1f}, is below its critical value of {critical:.1f}).{instead}"
            )
        elif self.kleibergen_paap and self.kleibergen_paap.stat < _RULE_OF_THUMB:
            found.append(
                "Do not trust the usual intervals: taken together the instruments are weak "
                f"(the Kleibergen-Paap F is below {_RULE_OF_THUMB}). anderson_rubin([...]) stays "
                "valid."
            )
        if self.ar_set and not self.ar_set.intervals:
            found.append(
                "Do not trust the usual interval: the Anderson-Rubin set is empty, so no one "
                "coefficient fits all the instruments. Some are invalid, or they pick out "
                "different effects."
            )
        return found
