"""One problem for many models, and each model's own problem cut out of it.

Models with the same absorbed effects are measured together: one absorption and one matrix of
cross-products for the union of their columns. A model's own factor then needs no further pass.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.design.design import Model, build_design
from betahat.design.expressions import Node, parse_expression
from betahat.design.formula import Formula
from betahat.design.request import Opened
from betahat.design.sample import Sample, draw
from betahat.design.syntax import quoted, split
from betahat.errors import DataError
from betahat.estimators.dummies import spelt
from betahat.moments.problem import Problem, prepare_sample
from betahat.numerics.arrays import Positions

# Cross-products cost the square of the width, so thousands of outcomes go in several batches.
_BATCH_TERMS = 96


@dataclass(frozen=True, eq=False)
class Part(Problem):
    """One model's columns of a problem that several share."""

    whole: Problem
    index: Positions  # where each column is in `whole`

    def check_unchanged(self) -> None:
        self.whole.check_unchanged()


def one_per_outcome(formula: Formula, opened: Opened) -> list[Formula]:
    """`y1 + y2 ~ x` as two formulas. An outcome that is a 2-D array gives one for each column."""
    head, outcomes = opened.source.head(1), list[Node]()
    for node in formula.outcomes:
        if node.kind == "column" and node.name in head and head[node.name].ndim == 2:
            columns = range(head[node.name].shape[1])
            outcomes += [
                parse_expression(f"{quoted(node.name)}[{j}]", frozenset()) for j in columns
            ]
        else:
            outcomes.append(node)
    if tuple(outcomes) == formula.outcomes[:1]:
        return [formula]
    right = " ~ ".join(split(formula.text, "~")[1:])
    return [replace(formula, text=f"{spelt(y)} ~ {right}", outcomes=(y,)) for y in outcomes]


def shared_problems(opened: Opened, formulas: Sequence[Formula]) -> list[Problem]:
    """Each formula's problem, on the rows that all of them can use."""
    sample = _common_sample(opened, formulas, trusting=True)
    try:
        return _problems(sample, formulas)
    except DataError:
        if not sample.trusted:
            raise
    # A column that was not searched for missing values has some.
    return _problems(_common_sample(opened, formulas, trusting=False), formulas)


def _common_sample(opened: Opened, formulas: Sequence[Formula], trusting: bool) -> Sample:
    """Singletons of any model's effects leave every model, or the columns would differ in rows."""
    if len({tuple(map(str, formula.effects)) for formula in formulas}) == 1:
        asked = replace(opened.request, formulas=tuple(formulas))
        return draw(replace(opened, request=asked), trusting)
    effects = {effect.name: effect for formula in formulas for effect in formula.effects}
    every = replace(
        formulas[0], effects=tuple(effects.values()), exog=((),), endog=(), instruments=()
    )
    asked = replace(opened.request, formulas=(every, *formulas))
    return draw(replace(opened, request=asked), trusting)


def _problems(sample: Sample, formulas: Sequence[Formula]) -> list[Problem]:
    found: dict[int, Problem] = {}
    for batch in _batches(formulas):
        whole = prepare_sample(_designed(sample, [formulas[at] for at in batch]))
        for at, model in zip(batch, whole.sample.design.models):
            found[at] = whole if len(batch) == 1 else _part(whole, model)
    return [found[at] for at in range(len(formulas))]


def _batches(formulas: Sequence[Formula]) -> Iterator[list[int]]:
    """The positions of formulas that can be measured together."""
    alike: dict[Hashable, list[int]] = {}
    for at, formula in enumerate(formulas):
        alike.setdefault((frozenset(map(str, formula.effects)), formula.intercept), []).append(at)
    for positions in alike.values():
        terms = {at: _terms(formulas[at]) for at in positions}
        most = max(_BATCH_TERMS, 2 * max(map(len, terms.values())))
        batch: list[int] = []
        union: set[tuple[str, ...]] = set()
        for at in positions:
            if len(union | terms[at]) > most:
                yield batch
                batch, union = [], set()
            batch.append(at)
            union |= terms[at]
        yield batch


def _terms(formula: Formula) -> set[tuple[str, ...]]:
    terms = (*formula.exog, *formula.instruments, *formula.endog, formula.outcomes)
    return {tuple(node.text for node in term) for term in terms}


def _designed(sample: Sample, formulas: Sequence[Formula]) -> Sample:
    """The same rows, with the columns of these formulas only."""
    if [model.formula for model in sample.design.models] == list(formulas):
        return sample
    design, source = build_design(formulas, sample.design.scope, sample.source)
    return replace(sample, source=source, encoder=replace(sample.encoder, design=design))


def _columns(model: Model) -> Positions:
    return np.concatenate([model.exog, model.instruments, model.endog, model.outcomes])


def _part(whole: Problem, model: Model) -> Problem:
    # The effects go in the order of the batch's first formula, which is that of the solved tables.
    sample = _designed(whole.sample, [replace(model.formula, effects=whole.sample.effects)])
    index = np.empty(len(sample.design.names), np.intp)
    index[_columns(sample.design.models[0])] = _columns(model)
    factor = whole.factor.select(index)
    lost = np.setdiff1d(index[factor.kept], whole.factor.kept)
    if len(lost) and whole.factor.noise.unit.max() > 2.0**-40:
        # Among all the models' columns one of these was within float32 rounding of the others,
        # so the shared factor holds only its projection on them.
        return prepare_sample(sample)
    centre = whole.netting.centre
    tables = tuple(table.take(index, axis=1) for table in whole.netting.tables)
    netting = replace(
        whole.netting, centre=None if centre is None else centre[index], tables=tables
    )
    effects = whole.effects
    if effects is not None:
        solved = effects.solution
        solution = replace(
            solved, tables=tables, error=solved.error[index], floor=solved.floor[index]
        )
        effects = replace(effects, solution=solution, gross=effects.gross[index])
    return Part(sample, netting, factor, effects, whole.fingerprint, whole, index)
