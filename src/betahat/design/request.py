"""What the caller asked for, and the data opened to match: the step before any row is dropped."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from betahat.design import functions
from betahat.design.derived import derive
from betahat.design.expressions import Node, column
from betahat.design.formula import Formula, parse_effects, parse_formula
from betahat.design.stateful import learn
from betahat.design.values import Scope, derived_name, needs_whole_columns
from betahat.errors import DataError, FormulaError, OptionError
from betahat.sources.base import Source
from betahat.sources.frames import as_column
from betahat.sources.opening import open_table


@dataclass(frozen=True, slots=True)
class Needs:
    """The columns that an option uses. A row that lacks one is dropped."""

    identifiers: tuple[str, ...] = ()  # coded, as clusters are; `a^b` combines two columns
    values: tuple[str, ...] = ()  # read as they are, as times and coordinates are

    def __add__(self, other: Needs) -> Needs:
        return Needs(self.identifiers + other.identifiers, self.values + other.values)


@dataclass(frozen=True, eq=False)
class Request:
    """One or more formulas that share their rows, their weights and their absorbed effects."""

    formulas: tuple[Formula, ...]
    weights: str | None = None
    freq: str | None = None
    needs: Needs = Needs()
    context: Mapping[str, Any] = field(default_factory=dict)

    @property
    def weight_columns(self) -> list[str]:
        """The names of the weights that were given."""
        return [name for name in (self.weights, self.freq) if name is not None]

    def single(self, estimator: str) -> Request:
        """This request, if it is for one model with one outcome, and has instruments only in IV."""
        formula = self.formulas[0] if len(self.formulas) == 1 else None
        if formula is None or len(formula.outcomes) > 1:
            raise FormulaError(
                f"{estimator} fits one formula with one outcome. For several, use fit_many; for "
                "the sum of two columns, write I(a + b)."
            )
        if formula.endog and estimator != "iv":
            raise FormulaError(
                f"{formula.text!r} has instruments, which {estimator} does not take. Use iv."
            )
        return self


def request(
    formulas: str | Sequence[str],
    weights: str | None = None,
    freq: str | None = None,
    needs: Needs | None = None,
    context: Mapping[str, Any] | None = None,
) -> Request:
    """Check and parse the arguments that every estimator shares."""
    for option, name in (("weights", weights), ("freq", freq)):
        if name is not None and not isinstance(name, str):
            raise OptionError(
                f"`{option}` takes a column's name in quotes, not a {type(name).__name__}. "
                f"Add the weights to the data, and pass {option}='that column'."
            )
    if not isinstance(context, Mapping | None):
        raise OptionError("`context` takes a dict of the names that the formula may use.")
    texts = formulas if isinstance(formulas, list | tuple) else [formulas]
    parsed = tuple(parse_formula(text, context or ()) for text in texts)  # type: ignore[arg-type]
    return Request(parsed, weights, freq, needs or Needs(), context or {})


def identifier_variables(name: str, known: Sequence[str]) -> tuple[Node, ...]:
    """The columns behind an identifier's name: itself, or both sides of `a^b`."""
    if name in known or "^" not in name:
        return (column(name),)
    effect, *others = parse_effects(name)
    if others or effect.slopes:
        raise FormulaError(f"{name!r} is neither a column nor columns joined by ^.")
    return effect.variables


@dataclass(frozen=True, eq=False)
class Opened:
    """A request with its data: every row, with the derived columns and the learned transforms."""

    request: Request
    source: Source
    scope: Scope
    identifiers: Mapping[str, tuple[Node, ...]]  # of `request.needs`
    labels: Mapping[str, str]
    names: Sequence[str]  # of all the data's columns

    def variables(self) -> list[Node]:
        """Everything that a row must have."""
        return _variables(self.request, self.identifiers)


def _variables(asked: Request, identifiers: Mapping[str, tuple[Node, ...]]) -> list[Node]:
    return [
        *(node for formula in asked.formulas for node in formula.variables()),
        *(node for nodes in identifiers.values() for node in nodes),
        *map(column, (*asked.needs.values, *asked.weight_columns)),
    ]


def open_data(asked: Request, data: Any) -> Opened:
    """Open the columns that `asked` uses, and learn what its transforms need."""
    reserved = [*asked.needs.values, *asked.weight_columns]
    mentioned = [name for formula in asked.formulas for name in formula.columns]
    grouped = [part for name in asked.needs.identifiers for part in name.split("^")]
    table = open_table(
        data, [n for n in (*mentioned, *reserved, *grouped) if n not in asked.context]
    )
    identifiers = {n: identifier_variables(n, table.names) for n in asked.needs.identifiers}
    labelling = [node for nodes in identifiers.values() for node in nodes]
    reserved += [name for node in labelling for name in node.columns]
    reserved += table.index_names
    formulas = tuple(formula.with_columns(table.names, reserved) for formula in asked.formulas)
    asked = replace(asked, formulas=formulas)
    nodes = _variables(asked, identifiers)
    labelling += [v for formula in formulas for effect in formula.effects for v in effect.variables]
    every = [inner for node in nodes for inner in node.walk()]
    known = set(table.names) if asked.context else ()
    context = {
        node.name: asked.context[node.name]
        for node in every
        if node.kind == "context"
        or (node.kind == "column" and node.name in asked.context and node.name not in known)
    }
    names = dict.fromkeys(n.name for n in every if n.kind == "column" and n.name not in context)
    source = table.select(list(names), only_labels(nodes, labelling))
    for name, value in list(context.items()):
        sized = hasattr(value, "__len__") and not isinstance(value, str | Mapping | type)
        if sized and getattr(value, "shape", None) != () and len(value) == source.count:
            if isinstance(value, pd.Series) and not value.index.equals(source.index):
                raise DataError(
                    f"context[{name!r}] has another index than the data, so its rows may not line "
                    "up. Add it to the data as a column, which aligns it."
                )
            source = source.derive(name, as_column(name, context.pop(name)).copy())
        elif not callable(value):
            context[name] = copy.copy(value)  # the caller may change a list later
    scope = Scope(context)
    source = complete(every, scope, source, asked.freq)
    return Opened(asked, source, scope, identifiers, table.labels, table.names)


def only_labels(nodes: Iterable[Node], labelling: Iterable[Node]) -> set[str]:
    """The columns that are used only to tell groups apart, so that a file keeps every digit."""
    labels = set(labelling)
    columns = []
    for root in nodes:
        for node in root.walk():
            if node.kind == "column":
                columns.append(node)
            elif node.calls(*functions.FACTORS):
                labels.add(node.args[0])
            elif node.calls(*functions.SHIFTS) and (by := node.options.get("by")):
                labels.update((by, *by.args) if by.calls("list") else (by,))
    return {n.name for n in columns} - {n.name for n in columns if n not in labels}


def complete(
    nodes: Iterable[Node], scope: Scope, source: Source, freq: str | None = None
) -> Source:
    """Derive the whole columns that `nodes` need, inner ones first, and learn what is not known."""
    for node in nodes:
        if needs_whole_columns(node) and derived_name(node) not in source.kinds:
            source = source.derive(derived_name(node), derive(node, scope, source.whole(node.text)))
        elif node.calls(*functions.LEARNED) and node.text not in scope.transforms:
            scope.transforms[node.text] = learn(node, scope, source, freq)
    return source
