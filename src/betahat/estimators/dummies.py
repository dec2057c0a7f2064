"""Absorbed effects written as regressors, for the estimators that have to refuse them."""

from __future__ import annotations

from collections.abc import Iterable

from betahat.design.expressions import Node
from betahat.design.formula import Absorbed
from betahat.design.syntax import quoted


def as_dummies(effects: Iterable[Absorbed]) -> str:
    """The terms that give the same model: `a^b + c[x]` is `C(a):C(b) + C(c) + C(c):x`."""
    terms = []
    for effect in effects:
        levels = ":".join(f"C({spelt(variable)})" for variable in effect.variables)
        terms += [levels, *(f"{levels}:{spelt(slope)}" for slope in effect.slopes)]
    return " + ".join(terms)


def spelt(variable: Node) -> str:
    """A variable as a formula has to write it."""
    return quoted(variable.text) if variable.kind == "column" else variable.text
