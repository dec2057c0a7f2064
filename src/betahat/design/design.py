"""The columns of a model: their names, what each means, and how rows become a block of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.design import factors
from betahat.design.expressions import Node
from betahat.design.factors import Coding
from betahat.design.formula import Formula
from betahat.design.reduction import Scoped, reduce_rank
from betahat.design.syntax import quoted
from betahat.design.terms import MOST_COLUMNS, Term
from betahat.design.values import Scope, not_finite
from betahat.errors import DataError, FormulaError
from betahat.numerics.arrays import Positions
from betahat.numerics.block import Coded, Piece, ones
from betahat.sources.base import Rows, Source
from betahat.sources.columns import kind_of
from betahat.sources.identifiers import factorise

INTERCEPT = "Intercept"
_GLANCE = 2 * MOST_COLUMNS  # rows
_ROLES = ("exog", "instruments", "endog", "outcomes")


@dataclass(frozen=True, slots=True, eq=False)
class Ingredient:
    """One of the things that are multiplied to give a column."""

    node: Node  # the variable as the formula has it, such as log(x), C(g) or i(g, x, ref=0)
    name: str  # with its level or field, such as C(g)[T.b] or poly(x, 2)[1]
    categorical: bool = False
    level: Any = None  # of a dummy; None for a contrast, and for a number
    reference: Any = None  # the level or levels that have no dummy


@dataclass(frozen=True, slots=True, eq=False)
class _Variable:
    node: Node
    names: tuple[str, ...]
    coding: Coding | None = None

    def ingredients(self) -> list[Ingredient]:
        if self.coding is None:
            return [Ingredient(self.node, name) for name in self.names]
        pairs = zip(self.names, self.coding.levels)
        return [Ingredient(self.node, n, True, level, self.coding.reference) for n, level in pairs]


@dataclass(frozen=True, eq=False)
class _Product:
    """Every product of one column from each variable, the first variable changing fastest."""

    variables: tuple[_Variable, ...]

    @property
    def names(self) -> tuple[str, ...]:
        if len(self.variables) == 1:
            return self.variables[0].names
        return self._joined_names

    @cached_property
    def _joined_names(self) -> tuple[str, ...]:
        return tuple(":".join(n) or INTERCEPT for n in _each([v.names for v in self.variables]))

    @property
    def is_bare(self) -> bool:
        """Whether these are columns of the data as they stand."""
        first = self.variables[0] if len(self.variables) == 1 else None
        return first is not None and first.node.kind == "column" and first.coding is None

    @cached_property
    def is_coded(self) -> bool:
        """Whether a row is zero in all these columns but one, so that one code can say which."""
        return any(v.coding for v in self.variables) and all(
            len(v.names) == 1 if v.coding is None else v.coding.position is not None
            for v in self.variables
        )

    def encode(self, rows: Rows, scope: Scope) -> list[Piece]:
        if not self.variables:
            return [ones(rows.count)]
        if len(self.variables) == 1 and self.variables[0].coding is None:
            values = scope.variable(self.variables[0].node, rows)
            return list(values) if values.ndim == 2 else [values]
        parts: list[list[NDArray[Any]]] = []
        codes, size = None, 1
        for variable in self.variables:
            coding = variable.coding
            if coding is None:
                values = scope.variable(variable.node, rows)
                parts.append(list(values) if values.ndim == 2 else [values])
            elif self.is_coded and coding.position is not None:
                own = coding.position.take(rows.codes[coding.key])
                codes = own if codes is None else np.where(own | codes < 0, -1, codes + size * own)
                size *= len(coding.names)
            else:
                parts.append(coding.dense(rows.codes[coding.key]))
            if (slope := factors.slope_of(variable.node)) is not None:
                parts.append([scope.variable(slope, rows)])
        if len(parts) == 1 and codes is None:
            return list(parts[0])
        with np.errstate(all="ignore"):
            columns = [_multiply(chosen) for chosen in _each(parts)] if parts else [None]
        return columns if codes is None else [Coded(codes, size, columns[0])]  # type: ignore[return-value]


def _each(choices: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [chosen[::-1] for chosen in itertools.product(*choices[::-1])]


def _multiply(columns: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    return functools.reduce(np.multiply, columns[1:], columns[0].astype(np.float64, copy=False))


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """One formula, and where its columns are in the design."""

    formula: Formula
    exog: Positions
    instruments: Positions
    endog: Positions
    outcomes: Positions

    @property
    def outcome(self) -> int:
        """The column of the one outcome."""
        if len(self.outcomes) != 1:
            raise FormulaError(
                f"The outcome of {self.formula.text!r} has {len(self.outcomes)} columns. Pick one, "
                "or use fit_many."
            )
        return int(self.outcomes[0])


@dataclass(frozen=True, eq=False)
class Design:
    """The columns [Intercept, exog, instruments, endog, outcomes] of one or more models.

    There is no intercept column when effects are absorbed.
    """

    scope: Scope
    products: tuple[_Product, ...]
    models: tuple[Model, ...]
    levels: Mapping[str, pd.Index]  # of each factor, by the text of its variable
    groupings: Mapping[str, Node]  # those variables

    @cached_property
    def names(self) -> list[str]:
        """Each column's name."""
        return [name for product in self.products for name in product.names]

    @cached_property
    def ingredients(self) -> list[tuple[Ingredient, ...]]:
        """What each column is the product of; nothing, for the intercept."""
        each = (_each([v.ingredients() for v in product.variables]) for product in self.products)
        return list(itertools.chain.from_iterable(each))

    @cached_property
    def is_bare(self) -> list[bool]:
        """Whether each column is a column of the data as it stands."""
        return [product.is_bare for product in self.products for _ in product.names]

    @cached_property
    def computed_width(self) -> int:
        """About how many arrays encoding a block has to make."""
        wide = (p for p in self.products if p.variables and not p.is_bare)
        return sum(1 if product.is_coded else len(product.names) for product in wide)

    @property
    def has_intercept(self) -> bool:
        """Whether column 0 is the intercept."""
        return not self.products[0].variables

    def variables(self, columns: Sequence[int] | Positions) -> list[Node]:
        """The variables that some columns are made of, each once."""
        nodes = (part.node for j in columns for part in self.ingredients[j])
        return list({node.text: node for node in nodes}.values())

    def encode(self, rows: Rows, needed: Positions | None = None) -> tuple[Piece, ...]:
        """The columns for rows with nothing missing. Those not `needed` may be left as zeros."""
        if needed is None:
            return tuple(piece for each in self.products for piece in each.encode(rows, self.scope))
        pieces: list[Piece] = []
        start = 0
        for product in self.products:
            stop = start + len(product.names)
            if ((start <= needed) & (needed < stop)).any():
                pieces += product.encode(rows, self.scope)
            else:
                pieces += [np.broadcast_to(0.0, rows.count)] * (stop - start)
            start = stop
        return tuple(pieces)

    def encode_in_place(self, rows: Rows) -> tuple[Piece, ...]:
        """`encode` for the kernel, which picks the rows in use from the data's own columns."""
        pieces: list[Piece] = []
        for product in self.products:
            name = product.variables[0].node.name if product.is_bare else None
            picked = None if name is None or name in self.scope.context else rows.in_place(name)
            pieces += product.encode(rows, self.scope) if picked is None else [picked]
        return tuple(pieces)

    def check_finite(self, rows: Rows, columns: Sequence[int] | Positions) -> int:
        """Raise the error for the first variable of `columns` that is not finite in a row."""
        for node in self.variables(columns):
            numeric = factors.slope_of(node) if node.calls("C", "i") else node
            if numeric is not None and numeric.text not in (self.levels if numeric is node else ()):
                check_finite(numeric, self.scope, rows)
        return 0


def check_finite(node: Node, scope: Scope, rows: Rows) -> NDArray[Any]:
    """A numeric variable's values, or the error that names the first row where it is not finite."""
    values = scope.variable(node, rows)
    finite = np.atleast_2d(np.isfinite(values)).all(axis=0)
    if not finite.all():
        raise not_finite(node, scope, rows, int(finite.argmin()))
    return values


def build_design(
    formulas: Sequence[Formula], scope: Scope, source: Source
) -> tuple[Design, Source]:
    """The design of some formulas on the rows in use, and the source with their factors coded."""
    head = source.head(256)
    terms = [t for f in formulas for t in (*f.exog, *f.instruments, *f.endog)]
    nodes = {node.text: node for term in terms for node in term}
    found = {text: factors.grouping_of(node, scope, head) for text, node in nodes.items()}
    groups = {text: group for text, group in found.items() if group is not None}
    if not groups:
        every = {node for term in terms for node in term}.union(*(f.outcomes for f in formulas))
        fields = frozenset((node, _field_names(node, scope, head)) for node in every)
        return Design(scope, *_arrange_numbers(tuple(formulas), fields), {}, {}), source
    for text, group in groups.items():
        if group.text not in source.levels:
            if not source.streamed and source.count > 20 * _GLANCE:
                # Early rows often show too many levels, long before all of them are coded.
                seen = factorise(scope.labels(group, source.head(_GLANCE)))
                _check_width({(nodes[text],): len(seen.levels) - 1}, groups)
            source = source.identify(group.text, functools.partial(scope.labels, group))
        factors.refuse_twins(group.text, source.levels[group.text])
        if group is nodes[text]:
            codes = source.head(4096).codes[group.text]
            categorical = kind_of(scope.value(group, head)) == "category"
            factors.refuse_numbers_as_text(group, source.levels[group.text], codes, categorical)
    levels = {group.text: source.levels[group.text] for group in groups.values()}
    sizes = {text: len(levels[group.text]) for text, group in groups.items()}
    for formula in formulas:  # the fewest columns that the terms can have, before any is made
        own = (*formula.exog, *formula.instruments, *formula.endog)
        _check_width(
            {t: math.prod(max(sizes.get(n.text, 2) - 1, 1) for n in t) for t in own}, groups
        )

    @functools.cache
    def variable(node: Node, reduced: bool, numeric: bool = False) -> _Variable:
        if numeric or node.text not in groups:
            return _Variable(node, _field_names(node, scope, head))
        group = groups[node.text]
        slope = factors.slope_of(node)
        if slope is not None and scope.variable(slope, head).ndim > 1:
            raise FormulaError(f"{node.text!r} takes one column for its slopes, not several.")
        order = factors.level_order(
            levels[group.text], kind_of(scope.value(group, head)) == "category"
        )
        coding = factors.code(node, scope, levels[group.text], order, reduced)
        return _Variable(node, coding.names, coding)

    spanning = {text for text in groups if factors.spans_constant(nodes[text])}
    by_text = {group.text: group for group in groups.values()}
    return Design(scope, *_arrange(formulas, variable, groups, spanning), levels, by_text), source


@functools.lru_cache(maxsize=32)
def _arrange_numbers(
    formulas: tuple[Formula, ...], fields: frozenset[tuple[Node, tuple[str, ...]]]
) -> tuple[tuple[_Product, ...], tuple[Model, ...]]:
    """`_arrange` with no factor, which depends on names alone and so is kept like a parse."""
    variables = {node: _Variable(node, names) for node, names in fields}
    return _arrange(formulas, lambda node, *_: variables[node], {}, set())


def _arrange(
    formulas: Sequence[Formula],
    variable: Callable[..., _Variable],
    groups: Mapping[str, Node],
    spanning: set[str],
) -> tuple[tuple[_Product, ...], tuple[Model, ...]]:
    """The design's products and models, given `variable(node, reduced, numeric=False)`."""
    chosen: list[dict[str, list[_Product]]] = []
    for formula in formulas:
        scoped = _scoped(formula, spanning)
        products = {
            role: [_Product(tuple(variable(*pair) for pair in each)) for each in scoped[role]]
            for role in scoped
        }
        products["outcomes"] = [_Product((variable(y, False, True),)) for y in formula.outcomes]
        every = itertools.chain.from_iterable(products.values())
        widths = {p: math.prod(len(v.names) for v in p.variables) for p in every}
        _check_width({tuple(v.node for v in p.variables): w for p, w in widths.items()}, groups)
        chosen.append(products)
    return _lay_out(formulas, chosen)


def _scoped(formula: Formula, spanning: set[str]) -> dict[str, list[Scoped]]:
    """The sets of columns in each role. Instruments and endogenous terms each add to `exog`."""

    def after_exog(terms: tuple[Term, ...]) -> list[Scoped]:
        reduced = reduce_rank(formula.exog + terms, spanning)[len(formula.exog) :] if terms else []
        return [each for term in reduced for each in term]

    exog = [each for term in reduce_rank(formula.exog, spanning) for each in term]
    return {
        "exog": [each for each in exog if each or not formula.effects],
        "instruments": after_exog(formula.instruments),
        "endog": after_exog(formula.endog),
    }


def _lay_out(
    formulas: Sequence[Formula], chosen: Sequence[dict[str, list[_Product]]]
) -> tuple[tuple[_Product, ...], tuple[Model, ...]]:
    """Put the models' columns in one order, with a column that they share only once."""
    placed: dict[tuple[str, tuple[str, ...]], _Product] = {}
    for role in _ROLES:
        every = [product for products in chosen for product in products[role] if product.names]
        for product in sorted(every, key=lambda product: bool(product.variables)):
            placed.setdefault((role, product.names), product)
    starts = dict(zip(placed, itertools.accumulate((len(key[1]) for key in placed), initial=0)))
    models = []
    for formula, products in zip(formulas, chosen):
        columns = {
            role: [starts[role, p.names] + j for p in products[role] for j in range(len(p.names))]
            for role in _ROLES
        }
        names = [name for role in ("exog", "endog") for p in products[role] for name in p.names]
        if len(set(names)) < len(names) and not formula.endog:
            twice = next(name for name in names if names.count(name) > 1)
            raise DataError(
                f"Two terms would both be named {twice!r}. Rename the column, or the level, that "
                "gives the second; or remove it if it is the same variable."
            )
        models.append(Model(formula, *(np.array(columns[role], np.intp) for role in _ROLES)))
    return tuple(placed.values()), tuple(models)


def _field_names(node: Node, scope: Scope, head: Rows) -> tuple[str, ...]:
    values = scope.variable(node, head)
    if values.ndim == 1:
        return (node.text,)
    fields = getattr(scope.transforms.get(node.text), "fields", None) or range(len(values))
    return tuple(f"{node.text}[{field}]" for field in fields)


def _check_width(widths: Mapping[Term, int], groups: Mapping[str, Node]) -> None:
    total = sum(widths.values())
    if total <= MOST_COLUMNS + 1:
        return
    widest = max(widths, key=lambda term: widths[term])
    grouped = [groups[node.text] for node in widest if node.text in groups]
    effect = "^".join(quoted(g.text) if g.kind == "column" else g.text for g in grouped)
    way_out = f"Absorb it instead: `y ~ x | {effect}`." if grouped else "Use fewer terms."
    raise FormulaError(
        f"The formula expands to at least {total:,} columns; the limit is {MOST_COLUMNS:,}. The "
        f"widest term is {':'.join(n.text for n in widest)!r}, with {widths[widest]:,} of them. "
        f"{way_out}"
    )
