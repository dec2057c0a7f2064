"""Evaluating a formula's variables on some rows."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.design import functions
from betahat.design.expressions import Node
from betahat.design.syntax import quoted
from betahat.errors import DataError, FormulaError, listing
from betahat.numerics.arrays import Floats, Mask
from betahat.sources.base import Rows
from betahat.sources.columns import Column, kind_of, missing, numbers

_WRITTEN_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\s*[-+]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?\s*[%)€]?\s*")


class Transform(Protocol):
    """What a stateful function learned from the data."""

    @property
    def fields(self) -> tuple[str, ...] | None:
        """The names of its columns, where it gives several."""

    def __call__(self, values: Floats) -> Floats: ...


def derived_name(node: Node) -> str:
    """The name under which a call that needs whole columns is stored beside the data's own."""
    return "\0" + node.text


def needs_whole_columns(node: Node) -> bool:
    """Whether a row's value may depend on other rows, so that blocks cannot compute it."""
    return node.kind == "context" or node.calls(*functions.SHIFTS)


@dataclass(frozen=True, eq=False)
class Scope:
    """What a variable needs besides rows: the caller's context, and what transforms learned."""

    context: Mapping[str, Any] = field(default_factory=dict)
    transforms: dict[str, Transform] = field(default_factory=dict)

    def inputs(self, nodes: Iterable[Node]) -> list[str]:
        """The columns that must be present in a row for these variables to be, each once."""
        names = []
        pending = list(nodes)[::-1]
        while pending:
            node = pending.pop()
            if node.kind == "column":
                names += [] if node.name in self.context else [node.name]
            elif node.calls(*functions.SHIFTS):
                names.append(derived_name(node))
            else:
                pending += reversed((*node.args, *node.options.values()))
        return list(dict.fromkeys(names))

    def absent(self, nodes: Iterable[Node], rows: Rows) -> Mask:
        """The rows that lack one of those inputs."""
        absent = np.zeros(rows.count, bool)
        for name in self.inputs(nodes):
            if (found := missing(rows[name])) is not None:
                absent |= found
        return absent

    def constant(self, node: Node) -> Any:
        """The value of an option, which may not depend on the data."""
        if names := self.inputs([node]):
            raise FormulaError(
                f"The option {node.text!r} must be a constant, but it names {listing(names)}. "
                "Put text in quotes, or pass the value with context={...}."
            )
        return self.value(node, Rows({}, slice(0, 0)))

    def value(self, node: Node, rows: Rows) -> Any:
        """A column as it was given, a computed (rows,) or (fields, rows) array, or a constant."""
        if node.kind == "literal":
            return node.name
        if node.kind == "column" and node.name in self.context:
            return self.context[node.name]
        if node.kind == "column" or needs_whole_columns(node):
            found = rows[node.name if node.kind == "column" else derived_name(node)]
            return found.T if found.ndim == 2 else found
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported later, with its row
                return self._call(node, rows)
        except (TypeError, OverflowError, IndexError, ValueError, NotImplementedError) as error:
            if isinstance(error, DataError | FormulaError):
                raise
            raise FormulaError(f"Cannot compute {node.text!r}: {error}") from None

    def native(self, node: Node, rows: Rows) -> NDArray[Any]:
        """`value` as numbers, in the type that they came in."""
        value = self.value(node, rows)
        if type(value) is np.ndarray and value.dtype.kind in "fiub":
            return value
        if isinstance(value, int | float | np.number | np.bool_):
            return np.asarray(value)
        if not hasattr(value, "dtype"):
            raise FormulaError(f"{node.text} stands where a number or a numeric column is needed.")
        if (kind := kind_of(value)) != "number":
            raise _not_numeric(node, value, kind)
        return numbers(value)

    def floats(self, node: Node, rows: Rows) -> Floats:
        """`value` as float64, which every number becomes before any arithmetic."""
        return self.native(node, rows).astype(np.float64, copy=False)

    def variable(self, node: Node, rows: Rows) -> NDArray[Any]:
        """`native`, with a constant spread over the rows."""
        value = self.native(node, rows)
        if not value.ndim:
            return np.broadcast_to(value.astype(np.float64), rows.count)
        if value.ndim > 2 or value.shape[-1] != rows.count:
            raise FormulaError(
                f"{node.text!r} does not give one value a row. Apply it to a column."
            )
        return value

    def labels(self, node: Node, rows: Rows) -> Column:
        """`value` as one identifier a row."""
        value = self.value(node, rows)
        if getattr(value, "shape", None) != (rows.count,) or kind_of(value) == "other":
            raise DataError(f"{node.text!r} cannot tell groups apart: give it one label a row.")
        computed = node.kind != "column"
        if value.dtype.kind == "f" and not (finite := np.isfinite(numbers(value))).all():
            bad = ~finite if computed else np.isinf(numbers(value))
            if bad.any():
                raise not_finite(node, self, rows, int(bad.argmax()))
        if computed and _is_test(node):
            return value.astype(bool)
        return value

    def _call(self, node: Node, rows: Rows) -> Any:
        name, args = node.name, node.args
        if name in functions.OPERATORS or name in functions.ELEMENTWISE:
            function = functions.OPERATORS.get(name) or functions.ELEMENTWISE[name][0]
            return function(*[self.floats(argument, rows) for argument in args])
        if name in functions.LEARNED:
            if node.text not in self.transforms:
                raise FormulaError(f"{node.text!r} needs a column to work on.")
            given = self.variable(args[0], rows).astype(np.float64, copy=False)
            return self.transforms[node.text](given)
        if name in functions.FACTORS:
            raise FormulaError(
                f"{node.text!r} makes dummies, so it cannot stand inside another function or as an "
                "outcome. To multiply it by a variable, write C(g):x."
            )
        values = [self.value(argument, rows) for argument in args]
        if name in functions.COMPARISONS or name == "isin":
            return self._compare(node, *values)
        if name == "where":
            condition = self.floats(args[0], rows)
            if any(isinstance(value, str) for value in values):
                if np.isnan(condition).any():
                    raise not_finite(args[0], self, rows, int(np.isnan(condition).argmax()))
                return np.where(condition, *(np.asarray(value, object) for value in values[1:]))
            chosen = np.where(condition, self.floats(args[1], rows), self.floats(args[2], rows))
            return np.where(np.isnan(condition), np.nan, chosen)
        if name == "[]":
            if np.ndim(values[0]) != 2:
                raise FormulaError(f"In {node.text!r}, [] picks a column of a 2-D array only.")
            return values[0][values[1]]
        if name in functions.CONTRASTS:
            from formulaic.transforms import TRANSFORMS

            first, _, second = name.partition(".")
            make = getattr(TRANSFORMS[first], second) if second else TRANSFORMS[first]
            return make(*values, **{key: self.constant(o) for key, o in node.options.items()})
        if name == "dict":
            return dict(zip(values[::2], values[1::2]))
        return values if name == "list" else values[0]

    def _compare(self, node: Node, left: Any, right: Any) -> Floats:
        """A comparison as 0 and 1. Integers keep all their digits, and NaN stays NaN."""
        sides = [_comparable(left), _comparable(right)]
        if node.name == "isin":
            listed = isinstance(right, list | tuple | set | range | np.ndarray)
            if not listed or np.ndim(left) != 1 or self.inputs(node.args[1:]):
                raise FormulaError(
                    f"{node.text!r} must look for one column in a list: g in [1, 2]."
                )
            textual = {isinstance(member, str) for member in right}
            result = pd.Series(sides[0], copy=False).isin(list(right))
            del sides[1]
        else:
            textual = {isinstance(side, str) for side in sides if np.ndim(side) == 0}
            result = getattr(operator, functions.COMPARISONS[node.name])(*sides)
        for side in (left, right)[: len(sides)]:
            kind = kind_of(side) if hasattr(side, "dtype") else None
            if textual and kind in ("number", "text") and (kind == "text") not in textual:
                raise DataError(
                    f"{node.text!r} compares text with a number, and they are never equal. "
                    "Add or remove the quotes, or convert the column."
                )
        result = np.asarray(result.fillna(False) if hasattr(result, "fillna") else result, float)
        for side in sides:
            if isinstance(side, np.ndarray) and side.dtype.kind == "f":
                result = np.where(np.isnan(side), np.nan, result)
            elif isinstance(side, pd.Series) and side.dtype.kind in "iu":
                result = np.where(side.isna(), np.nan, result)
        return result


def _is_test(node: Node) -> bool:
    while node.calls("I"):
        node = node.args[0]
    return node.calls(*functions.COMPARISONS, "isin", "logical_and", "logical_or", "logical_not")


def _comparable(value: Any) -> Any:
    if not hasattr(value, "dtype"):
        return value
    if kind_of(value) != "number":
        series = pd.Series(value, copy=False)
        return pd.to_datetime(series) if value.dtype.kind == "M" else series
    if value.dtype == object and pd.api.types.infer_dtype(value.ravel(), skipna=False) == "integer":
        return value
    if value.dtype.kind in "iu" and hasattr(value, "isna") and value.isna().any():
        return pd.Series(value, copy=False)  # NaN would make floats of them
    value = numbers(value) if np.ndim(value) else value
    return value.astype(np.float64, copy=False) if value.dtype.kind == "f" else value


def written_numbers(values: Iterable[Any]) -> Mask:
    """Which of some cells look like numbers, in any of the ways that people write them."""
    return np.array([_WRITTEN_NUMBER.fullmatch(str(value)) is not None for value in values], bool)


def text_for_numbers(name: str, distinct: Iterable[Any]) -> str:
    """What keeps a text column from being numeric, and the way out."""
    cells = pd.Series(list(distinct), dtype=object).dropna()
    strays = cells[pd.to_numeric(cells, errors="coerce").isna()]
    if strays.empty:
        return f"{name!r} holds numbers that are stored as text. Convert it to numbers"
    return (
        f"{name!r} is text, because of cells such as {listing(strays)}. Correct them or make them "
        "missing, and convert it to numbers"
    )


def _not_numeric(node: Node, value: Column, kind: str) -> DataError:
    name = quoted(node.text) if node.kind == "column" else node.text
    if kind == "time":
        return DataError(
            f"{node.text!r} holds dates or times, which have no one unit. Convert it to a number "
            f"(days since a date, say), or write C({name}) for one dummy for each."
        )
    if kind == "other":
        return DataError(f"{node.text!r} holds {value.dtype} values, not numbers. Convert it.")
    if kind == "category":
        return DataError(
            f"{node.text!r} holds categories ({listing(pd.unique(value), 3)}) where numbers are "
            f"needed. Convert it to numbers, or compare it with a level: I({name} == ...)."
        )
    return DataError(f"Numbers are needed, but {text_for_numbers(node.text, set(value.ravel()))}.")


def not_finite(node: Node, scope: Scope, rows: Rows, row: int) -> DataError:
    """The error for a variable that is infinite or NaN in a row whose inputs are all present."""
    one = rows.part(slice(row, row + 1))
    inputs = {name: np.ravel(one[name]) for name in scope.inputs([node])}
    for name, cells in inputs.items():
        if cells.dtype.kind in "fO" and any(cell in (np.inf, -np.inf) for cell in cells):
            return DataError(
                f"Column {name.lstrip(chr(0))!r} is infinite at {rows.place(row)}. Correct the "
                "value, or make it missing to leave the row out."
            )
    given = ", ".join(f"{name.lstrip(chr(0))} is {cells[0]}" for name, cells in inputs.items())
    return DataError(
        f"{node.text!r} is infinite or undefined at {rows.place(row)}"
        f"{', where ' if given else ''}{given}. Leave such rows out, or choose a transform that is "
        "defined there."
    )
