"""`Fit.assumptions`, and what it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from betahat.assumptions import instruments, least_squares, quantiles
from betahat.assumptions.case import Case
from betahat.assumptions.statements import ASSUMPTIONS, RESULTS
from betahat.assumptions.verdicts import Finding, Review
from betahat.fits.work.family import check_alpha, is_feasible
from betahat.report.diagrams.assumption_map import MARKS, assumption_map
from betahat.report.diagrams.diagram import Diagram
from betahat.report.markup import tag
from betahat.report.printed import QUIET, Grid, wrapped

if TYPE_CHECKING:
    from betahat.fits.base import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Assumptions(Mapping[str, Finding]):
    """What the data say of a fit's assumptions, and what follows.

    Each assumption is `verified`, `not rejected`, `rejected` or `untestable`. Indexing by its name
    gives its `status`, its `evidence` in words, and the `tests` behind that.
    """

    _review: Review

    def __getitem__(self, name: str) -> Finding:
        return self._review.findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._review.findings)

    def __len__(self) -> int:
        return len(self._review.findings)

    @property
    def status(self) -> pd.Series:
        """Each assumption's status."""
        return self.tidy()["status"]

    def tidy(self) -> pd.DataFrame:
        """One row an assumption: its `status` and the `evidence`."""
        rows = {name: (own.status, own.evidence) for name, own in self._review.findings.items()}
        return _frame(rows, "assumption", "evidence")

    @property
    def results(self) -> pd.DataFrame:
        """One row a result: its `status` and the `reason`.

        It `holds` if its assumptions are all verified, is `standing` if none is rejected, and is
        otherwise `not guaranteed`; or `approximate`, if it is left for the best linear fit.
        """
        rows = {name: (own.status, own.reason) for name, own in self._review.standings().items()}
        return _frame(rows, "result", "reason")

    @property
    def standing(self) -> set[str]:
        """The results of which no assumption is rejected."""
        return {
            name
            for name, own in self._review.standings().items()
            if own.status in ("holds", "standing")
        }

    @property
    def advice(self) -> list[str]:
        """What to do, the most pressing first."""
        return list(self._review.advice)

    def diagram(self) -> Diagram:
        """The map from assumptions to results, coloured by the evidence."""
        return assumption_map(self._review.chain, self._review.statuses())

    def __repr__(self) -> str:
        lines = ["Assumptions", *map(wrapped, filter(None, [self._review.scope]))]
        for name, found in self._review.findings.items():
            lines.append(f"  {name}: {found.status}")
            lines.append(wrapped(found.evidence, " " * 6, " " * 6))
        lines += ["", "Results"]
        for name, left in self._review.standings().items():
            lines.append(wrapped(f"{name}: {left.status}. {left.reason}", "  ", " " * 6))
        lines += ["", "What to do", *(wrapped(item, "  - ", "    ") for item in self.advice)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        review = self._review
        rows = [
            *([ASSUMPTIONS[n].title, f.status, f.evidence] for n, f in review.findings.items()),
            *([RESULTS[n].title, s.status, s.reason] for n, s in review.standings().items()),
        ]
        marked = [[title, f"{MARKS[status][0]}\xa0{status}", why] for title, status, why in rows]
        parts = (
            tag("div", self.diagram().svg, style="overflow-x:auto"),
            tag("p", review.scope),
            tag("strong", "What to do"),
            tag("ul", (tag("li", item) for item in review.advice)),
            Grid(["", "Status", "Why"], marked, left=3).html(),
        )
        return str(tag("div", parts, class_=QUIET, style="max-width:62em"))


def _frame(rows: dict[str, Any], index: str, words: str) -> pd.DataFrame:
    return pd.DataFrame([*rows.values()], pd.Index([*rows], name=index), ["status", words])


def review(fit: Fit, alpha: float) -> Review:
    """Gather the evidence that a fit's estimator calls for."""
    check_alpha(alpha)
    case = Case(fit._live, fit._option, fit._covariance, alpha)
    kind = fit._family
    if kind == "iv":
        return instruments.review(case, _strength(fit))
    if kind == "quantile":
        return quantiles.review(case)
    return least_squares.review(case, kind == "gls", is_feasible(fit))


def _strength(fit: Any) -> instruments.Instruments:
    found = fit._strength
    name, strength, critical = "first-stage F", None, None
    if found.effective_f:
        strength, critical = found.effective_f
        name = "effective first-stage F" if len(found.instruments) > 1 else name
    elif found.kleibergen_paap:
        name, strength = "Kleibergen-Paap F", found.kleibergen_paap.stat
    surplus = len(found.instruments) - len(found.endogenous)
    return instruments.Instruments(
        list(found.instruments), surplus, name, strength, critical, found.overid, found.ar_set
    )


def assumptions(fit: Fit, alpha: float) -> Assumptions:
    """The review of a fit, as its user holds it."""
    return Assumptions(review(fit, alpha))
