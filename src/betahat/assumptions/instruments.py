"""The review of an instrumental-variables fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

from betahat.anatomy.wording import figure, series
from betahat.assumptions import least_squares
from betahat.assumptions.case import Case, quoted
from betahat.assumptions.verdicts import Finding, Review
from betahat.inference.anderson_rubin import ConfidenceSet
from betahat.inference.results import Test

_RULE_OF_THUMB = 10.0  # Staiger and Stock's


@dataclass(frozen=True, slots=True)
class Instruments:
    """What an IV fit has measured of its instruments; None where it could not."""

    names: list[str]
    surplus: int  # instruments beyond the endogenous terms
    statistic: str  # the name of the measure of strength
    strength: float | None
    critical: float | None
    overid: Test | None
    robust_set: ConfidenceSet | None

    @property
    def weak(self) -> bool:
        return self.strength is not None and self.strength < (self.critical or _RULE_OF_THUMB)


def review(case: Case, instruments: Instruments) -> Review:
    """The evidence on an IV fit."""
    spread = least_squares.breusch_pagan(case)
    findings = {
        "linear": Finding(
            "untestable",
            "With an endogenous term, a bend in the residuals need not be the model's.",
        ),
        "random_sample": case.random_sample(),
        "relevance": _relevance(instruments),
        "valid_instruments": _validity(case, instruments),
        "fourth_moments": case.fourth_moments(),
        "iv_homoskedastic": _constant_variance(case, spread),
    }
    advice = []
    if instruments.weak:
        found = instruments.robust_set
        instead = (
            "anderson_rubin([...])" if found is None else f"the Anderson-Rubin set, {found:.3g}"
        )
        advice.append(
            f"Rely on {instead}, and not on the usual interval: the instruments may be weak, and "
            "it stays valid if they are."
        )
    if findings["valid_instruments"].status == "rejected":
        advice.append(
            "Fit with each instrument alone and compare. They disagree, so one is invalid or they "
            "pick out different effects."
        )
    advice += [*least_squares.error_advice(case, spread), *case.tail_advice()]
    advice.append(
        f"Make the case for the validity of {series(instruments.names)} from how the data came "
        "about. No test can supply it."
    )
    return Review("iv", findings, advice)


def _relevance(instruments: Instruments) -> Finding:
    strength, critical = instruments.strength, instruments.critical
    if strength is None or math.isnan(strength):
        return Finding("untestable", "The first stage's strength could not be measured.")
    text = f"The {instruments.statistic} is {figure(strength)}"
    if strength < _RULE_OF_THUMB and instruments.weak:
        return Finding(
            "rejected",
            f"{text}, below even the rule of thumb of 10. The instruments are irrelevant, or too "
            "weak for results that assume otherwise.",
        )
    if critical is None:
        return Finding("not rejected", f"{text}, above the rule of thumb of 10.")
    if instruments.weak:
        return Finding(
            "not rejected",
            f"{text}: the instruments do move the term, but it takes {figure(critical)} "
            "to rule out that they are weak.",
        )
    return Finding("not rejected", f"{text}, above the {figure(critical)} that rules out weakness.")


def _validity(case: Case, instruments: Instruments) -> Finding:
    test = instruments.overid
    if test is None or math.isnan(test.pvalue):
        why = (
            "With no more instruments than endogenous terms, the fit makes the residuals "
            "orthogonal to them all."
        )
        return Finding("untestable", "The test could not be made." if instruments.surplus else why)
    if case.rejects(test):
        return Finding(
            "rejected", f"The instruments give different answers. {quoted(test)}", (test,)
        )
    text = f"The instruments agree. {quoted(test)} They could still all be invalid in the same way."
    return Finding("not rejected", text, (test,))


def _constant_variance(case: Case, spread: Test | None) -> Finding:
    if spread is None:
        return Finding("untestable", "There is nothing to test it on.")
    varies = case.rejects(spread)
    text = f"The variance {'changes' if varies else 'shows no change'} with the first-stage fits."
    return Finding("rejected" if varies else "not rejected", f"{text} {quoted(spread)}", (spread,))
