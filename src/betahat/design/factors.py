"""Factors: which variables are one, the order of their levels, and the columns they give."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betahat.design.expressions import Node
from betahat.design.syntax import quoted
from betahat.design.values import Scope, text_for_numbers, written_numbers
from betahat.errors import DataError, FormulaError, listing
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.sources.base import Rows
from betahat.sources.columns import kind_of


@dataclass(frozen=True, eq=False)
class Coding:
    """How a factor's levels become columns: one dummy each, or by a matrix of contrasts."""

    key: str  # of the identifier that holds its codes
    names: tuple[str, ...]
    levels: tuple[Any, ...]  # the level of each dummy; None for a contrast
    reference: Any  # the level or levels without a dummy, or None
    position: Codes | None = None  # code -> its dummy, or -1
    matrix: Floats | None = None  # (names, codes)

    def dense(self, codes: Codes) -> list[Floats]:
        """The columns for rows with these codes."""
        if self.matrix is not None:
            return list(self.matrix[:, codes])
        assert self.position is not None
        return list((self.position[codes] == np.arange(len(self.names))[:, None]).astype(float))


def grouping_of(node: Node, scope: Scope, head: Rows) -> Node | None:
    """The variable whose levels `node` gives dummies for, or None if it is numeric."""
    if node.calls("C", "i"):
        return node.args[0]
    value = scope.value(node, head)
    return node if hasattr(value, "dtype") and kind_of(value) in ("text", "category") else None


def slope_of(node: Node) -> Node | None:
    """The x of `i(g, x)`."""
    return node.options.get("var") if node.calls("i") else None


def spans_constant(node: Node) -> bool:
    """Whether a factor's dummies add up to one, so that a model may need one fewer."""
    return not (node.calls("i") and node.options)


def refuse_numbers_as_text(node: Node, levels: pd.Index, codes: Codes, categorical: bool) -> None:
    """Refuse to make dummies, unasked, of a text column that is mostly numbers.

    A categorical is taken at its word, unless it has many levels that are not all whole numbers.
    """
    if categorical and (
        len(levels) <= 20 or levels.inferred_type != "string" or levels.str.isdigit().all()
    ):
        return
    counts = np.bincount(codes)
    seen = np.flatnonzero(counts)
    counts, numeric = counts[seen], written_numbers(_picked(levels, seen))
    most_rows = 2 * counts[numeric].sum() > len(codes)
    if numeric.mean() >= (0.6 if most_rows else 0.9):
        cause = text_for_numbers(node.text, levels[:100_000].tolist())
        raise DataError(f"Column {cause}; or write C({quoted(node.text)}) if they are categories.")


def _picked(levels: pd.Index, codes: Positions) -> list[Any]:
    if len(levels) > 2 * len(codes):
        return levels[codes].tolist()
    listed = levels.tolist()
    return [listed[code] for code in codes.tolist()]


def refuse_twins(name: str, levels: pd.Index) -> None:
    """Refuse levels such as 1 and "1", which are probably one level that was typed in two ways."""
    if levels.dtype == object and levels.inferred_type.startswith("mixed"):
        texts = levels.map(str)
        if not texts.is_unique:
            raise DataError(
                f"{name!r} has {texts[texts.duplicated()][0]!r} both as text and as a number. "
                "Convert the whole column to one type."
            )


def level_order(levels: pd.Index, categorical: bool) -> Positions:
    """The codes in the order of their levels: a categorical's own, or else sorted."""
    if categorical:
        return np.arange(len(levels))
    try:
        return np.asarray(levels.argsort())
    except TypeError:  # numbers mixed with text
        return np.asarray(levels.map(str).argsort())


def code(node: Node, scope: Scope, levels: pd.Index, order: Positions, reduced: bool) -> Coding:
    """The coding of the factor `node`, with one column fewer if it is `reduced`."""
    key, given = (node.args[0].text, node.options) if node.calls("C", "i") else (node.text, {})
    options = {name: scope.constant(option) for name, option in given.items() if name != "var"}
    if options.get("levels") is not None:
        order = _listed(node, levels, options["levels"])
    ordered = _picked(levels, order)
    # A factor with one level keeps its dummy, which is then dropped by name as collinear.
    reduced = reduced and len(ordered) > 1
    contrasts = options.get("contrasts")
    left_out = ordered[:1] if reduced else []
    if "ref" in options:
        left_out = _references(node, levels, options["ref"])
    elif contrasts is not None:
        from formulaic.transforms.contrasts import TreatmentContrasts
        from formulaic.utils.sentinels import UNSET

        if not isinstance(contrasts, TreatmentContrasts):
            return _contrasts(node, key, contrasts, ordered, order, reduced)
        if contrasts.base is not UNSET:
            base = _references(node, levels, contrasts.base)
            left_out = base if reduced else []
        elif reduced and type(contrasts) is not TreatmentContrasts:  # SAS's: the last level
            left_out = ordered[-1:]
    has_dummy = np.array([level not in left_out for level in ordered], bool)
    position = np.full(len(levels), -1, np.int32)
    position[order[has_dummy]] = np.arange(has_dummy.sum())
    kept = tuple(level for level, has in zip(ordered, has_dummy) if has)
    mark = "T." if reduced and not node.calls("i") else ""
    names = tuple(f"{node.text}[{mark}{level}]" for level in kept)
    reference = None if not left_out else left_out[0] if len(left_out) == 1 else tuple(left_out)
    return Coding(key, names, kept, reference, position)


def _contrasts(
    node: Node, key: str, given: Any, ordered: list[Any], order: Positions, reduced: bool
) -> Coding:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    try:
        contrasts = given if isinstance(given, Contrasts) else CustomContrasts(given)
        table = contrasts.get_coding_matrix(ordered, reduced_rank=reduced)
        matrix = table.to_numpy(np.float64)[np.argsort(order)].T
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise FormulaError(
            f"The contrasts of {node.text!r} do not fit its {len(ordered)} levels: {error}"
        ) from None
    pattern = contrasts.get_factor_format(ordered, reduced_rank=reduced)
    names = tuple(pattern.format(name=node.text, field=name) for name in table.columns)
    return Coding(key, names, (None,) * len(names), None, matrix=matrix)


def _find(levels: pd.Index, wanted: Iterable[Any]) -> Positions:
    """Where each of `wanted` is among the levels, or -1. A date may be given as text."""
    by_value = {level: at for at, level in enumerate(levels.tolist())}
    by_text = {str(level).removesuffix(" 00:00:00"): at for level, at in by_value.items()}
    try:
        return np.array([by_value.get(w, by_text.get(w, -1)) for w in wanted], np.intp)
    except TypeError:
        raise FormulaError(f"{wanted!r} is not a list of levels.") from None


def _references(node: Node, levels: pd.Index, given: Any) -> list[Any]:
    wanted = list(given) if isinstance(given, list | tuple) else [given]
    found = _find(levels, wanted)
    if (found < 0).any():
        raise DataError(
            f"The reference level {wanted[found.argmin()]!r} of {node.text!r} is in no row that is "
            f"used. Choose from {listing(levels[level_order(levels, False)].tolist(), 12)}."
        )
    return levels[found].tolist()


def _listed(node: Node, levels: pd.Index, given: Any) -> Positions:
    found = _find(
        levels, given if isinstance(given, list | tuple | range | np.ndarray) else [given]
    )
    order = pd.unique(found[found >= 0])
    if len(order) < len(levels):
        raise DataError(
            f"The data has {listing(levels.delete(order).tolist())}, which {node.text!r} does not "
            "list among its levels. List them, or leave those rows out."
        )
    return order
