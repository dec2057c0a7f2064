"""Finding the coefficients that a caller names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from betahat.errors import FormulaError, IdentificationError, listing, suggestion
from betahat.moments.estimate import Estimate


def several(names: object) -> list[Any]:
    """An option that takes one name or some, as a list."""
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def by_formula_term(estimate: Estimate) -> dict[str, list[int]]:
    """The coefficients of each term of the formula, such as all the dummies of `C(region)`."""
    ingredients = estimate.problem.sample.design.ingredients
    found: dict[str, list[int]] = {}
    for at, j in enumerate(estimate.columns):
        if ingredients[j]:
            found.setdefault(":".join(part.node.text for part in ingredients[j]), []).append(at)
    return found


def finder(estimate: Estimate) -> Callable[[str | Iterable[str]], list[int]]:
    """`positions` for one estimate, to be called many times."""
    known = by_formula_term(estimate) | {name: [at] for at, name in enumerate(estimate.terms)}
    respelt = {squeezed(name): found for name, found in known.items()}
    dropped = {dependency.term: dependency for dependency in estimate.dependencies}

    def one(name: object) -> list[int]:
        if not isinstance(name, str):
            raise FormulaError(f"A term is named by text. {suggestion('', estimate.terms)}")
        if name in dropped and name not in known:
            raise IdentificationError(
                f"{name!r} was dropped, so it has no coefficient: {dropped[name]}."
            )
        if (found := known.get(name) or respelt.get(squeezed(name))) is None:
            raise FormulaError(f"The fit has no term {name!r}. {suggestion(name, known)}")
        return found

    return lambda names: list(dict.fromkeys(at for name in several(names) for at in one(name)))


def positions(estimate: Estimate, names: str | Iterable[str]) -> list[int]:
    """Where some coefficients are. A factor's name stands for all its dummies."""
    return finder(estimate)(names)


def position(estimate: Estimate, name: str) -> int:
    """Where one coefficient is."""
    found = positions(estimate, [name])
    if len(found) > 1:
        terms = listing(estimate.terms[at] for at in found)
        raise FormulaError(f"{name!r} has several coefficients. Choose one of {terms}.")
    return found[0]


def squeezed(name: str) -> str:
    """A term's name without what differs between spellings of it."""
    return "".join(name.split()).replace("`", "").replace("^", "**").replace("np.", "")
