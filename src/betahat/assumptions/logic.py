"""What follows from what."""

from __future__ import annotations

from collections.abc import Iterable

from betahat.anatomy.terms import several
from betahat.assumptions.statements import ASSUMPTIONS, CHAINS, IMPLICATIONS, RESULTS, Result
from betahat.errors import OptionError, suggestion

_BY_LABEL = {a.label: a.name for a in ASSUMPTIONS.values() if a.label}


def implied(assumptions: Iterable[str]) -> set[str]:
    """The names of the results that follow from `assumptions`.

    An assumption is given by name (`"linear"`) or by its textbook label (`"MLR1"`). The conditions
    are sufficient, not necessary: a result that is left out is not guaranteed, but may be true.
    """
    held = closure(assumptions)
    return {name for name in RESULTS if requires(name) <= held}


def requires(result: str) -> set[str]:
    """The names of the assumptions that are together enough for `result`."""
    if not isinstance(result, str) or result not in RESULTS:
        raise OptionError(f"There is no result {result!r}. {suggestion(str(result), RESULTS)}")
    found = RESULTS[result]
    return set(found.adds) | (requires(found.builds_on) if found.builds_on else set())


def closure(assumptions: Iterable[str]) -> set[str]:
    """The names of `assumptions` and of every assumption that they imply."""
    held = set(map(_name, several(assumptions)))
    while new := {i.conclusion for i in IMPLICATIONS if held.issuperset(i.premises)} - held:
        held |= new
    return held


def rungs(first: str) -> list[list[Result]]:
    """The chain that starts at result `first`; results with the same premises share a rung."""
    chain = [[RESULTS[first]]]
    while above := [r for r in RESULTS.values() if r.builds_on in {b.name for b in chain[-1]}]:
        chain.append(above)
    return chain


def results_for(estimator: str) -> list[str]:
    """The results about `estimator`, each after the one that it builds on."""
    return [r.name for _, first in CHAINS[estimator] for rung in rungs(first) for r in rung]


def _name(assumption: str) -> str:
    text = str(assumption)
    name = _BY_LABEL.get(text.upper().replace(".", ""), text)
    if name in RESULTS:
        raise OptionError(f"{name!r} is a result. Its assumptions are requires({name!r}).")
    if name not in ASSUMPTIONS:
        raise OptionError(f"There is no assumption {text!r}. {suggestion(text, ASSUMPTIONS)}")
    return name
