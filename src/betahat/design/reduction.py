"""Which factors of a term lose a level, so that the model has full rank. formulaic decides."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

import pandas as pd

from betahat.design.expressions import Node
from betahat.design.terms import Term
from betahat.errors import FormulaError

MOST_FACTORS = 8  # in one term

# The variables of some columns, each with whether it is a factor that lost a level.
Scoped = tuple[tuple[Node, bool], ...]


def reduce_rank(terms: Sequence[Term], factors: Collection[str]) -> list[list[Scoped]]:
    """For each term, the sets of columns that it adds to those before it.

    `factors` names the variables whose dummies add up to one.
    """
    mixed = [term for term in terms if any(node.text in factors for node in term)]
    if all(len(term) == 1 for term in mixed):  # only the first may have to supply the constant
        full = mixed[0] if mixed and () not in terms else None
        return [[tuple((n, n.text in factors and t is not full) for n in t)] for t in terms]
    nodes = {node.text: node for term in terms for node in term}
    for term in mixed:
        if sum(node.text in factors for node in term) > MOST_FACTORS:
            raise FormulaError(
                f"{':'.join(node.text for node in term)!r} crosses more than {MOST_FACTORS} "
                "factors. Absorb it instead, as in `y ~ x | a^b^c`."
            )
    # Terms bear on each other only if they have the same numeric variables.
    numeric = [frozenset(n.text for n in term if n.text not in factors) for term in terms]
    shared = {part for part, term in zip(numeric, terms) if len(part) < len(term)}
    asked = [at for at, part in enumerate(numeric) if part in shared]
    alias = {text: f"{'f' if text in factors else 'x'}{at}" for at, text in enumerate(nodes)}
    named = dict(zip(alias.values(), nodes.values()))
    answers = _ask(tuple(":".join(alias[n.text] for n in terms[at]) or "1" for at in asked))
    result: list[list[Scoped]] = [[tuple((node, False) for node in term)] for term in terms]
    for at, answer in zip(asked, answers):
        result[at] = [tuple((named[name], less) for name, less in scoped) for scoped in answer]
    return result


@functools.lru_cache(maxsize=64)
def _ask(terms: tuple[str, ...]) -> list[list[list[tuple[str, bool]]]]:
    """formulaic's reduction of terms in stand-in variables, read from a frame of two rows."""
    from formulaic import Formula

    names = {name for term in terms for name in term.split(":")} - {"1"}
    columns = {n: pd.Categorical(["a", "b"]) if n[0] == "f" else [0.0, 1.0] for n in names}
    matrix = Formula(list(terms), _ordering="none").get_model_matrix(
        pd.DataFrame(columns), output="numpy", na_action="ignore"
    )
    return [
        [
            [(part.factor.expr, part.reduced) for part in scoped.factors]
            for scoped in row.scoped_terms
        ]
        for row in matrix.model_spec.structure
    ]
