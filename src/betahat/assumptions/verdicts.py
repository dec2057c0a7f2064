"""From the evidence on each assumption to the results that are left standing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from betahat.anatomy.wording import series
from betahat.assumptions.logic import requires, results_for
from betahat.assumptions.statements import ASSUMPTIONS
from betahat.inference.results import Test

Status = Literal["verified", "not rejected", "rejected", "untestable"]


@dataclass(frozen=True, slots=True)
class Finding:
    """What the data say of one assumption."""

    status: Status
    evidence: str
    tests: tuple[Test, ...] = ()


@dataclass(frozen=True, slots=True)
class Standing:
    """What that leaves of one result.

    It `holds` if all its assumptions are verified, and is `standing` if none is rejected.
    Otherwise it is `not guaranteed`, which does not make it false; or `approximate`, if it still
    stands for the best linear approximation to a model that is not linear.
    """

    status: Literal["holds", "standing", "approximate", "not guaranteed"]
    reason: str


@dataclass(frozen=True, slots=True)
class Review:
    """The evidence on one fit. `chain` names the estimator whose map applies."""

    chain: str
    findings: Mapping[str, Finding]
    advice: list[str]
    scope: str = ""  # what the map is about, where that is not the data as they stand
    voided: Mapping[str, str] = field(default_factory=dict)  # results that the method forfeits

    def standings(self) -> dict[str, Standing]:
        """Each result of the chain, in order."""
        return {name: self._standing(name) for name in results_for(self.chain)}

    def statuses(self) -> dict[str, str]:
        """The status of every assumption and result, as the map takes them."""
        found: dict[str, str] = {name: each.status for name, each in self.findings.items()}
        return found | {name: each.status for name, each in self.standings().items()}

    def _standing(self, result: str) -> Standing:
        needed = requires(result)

        def those(status: Status) -> str:
            names = (
                n for n, found in self.findings.items() if n in needed and found.status == status
            )
            return series([ASSUMPTIONS[name].title.lower() for name in names], 8)

        failed = {name for name in needed if self.findings[name].status == "rejected"}
        # The error of a linear projection is orthogonal to the terms by definition.
        survives = "orthogonality" in needed and "spherical" not in needed
        if failed == {"linear"} and survives and result not in self.voided:
            reason = "The model is not linear, so this is about the best linear approximation."
            return Standing("approximate", reason)
        if rejected := those("rejected"):
            return Standing("not guaranteed", f"Rejected: {rejected}.")
        if result in self.voided:
            return Standing("not guaranteed", self.voided[result])
        if untestable := those("untestable"):
            return Standing("standing", f"Taken on trust: {untestable}.")
        if unrefuted := those("not rejected"):
            return Standing("standing", f"Not rejected: {unrefuted}.")
        return Standing("holds", "It needs only what is verified.")
