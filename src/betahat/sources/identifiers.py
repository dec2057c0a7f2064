"""Turning identifiers into codes. An identifier never passes through float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Mask
from betahat.numerics.threads import map_ordered
from betahat.sources.columns import Column, missing, numbers

_STEP = 2**18


@dataclass(frozen=True, slots=True, eq=False)
class Identifier:
    """A code for each row, and the levels that the codes stand for. Every level occurs."""

    codes: Codes
    levels: pd.Index

    def keep(self, rows: Mask) -> Identifier:
        """The identifier of some of the rows, without the levels that no longer occur."""
        codes, present = _compact(self.codes[rows], 0, len(self.levels))
        return Identifier(codes, self.levels[present])


def factorise(column: Column) -> Identifier:
    """Code a column that has no missing value. Categories keep their order; others have none."""
    if isinstance(column, pd.Categorical):
        codes, present = _compact(column.codes, 0, len(column.categories))
        return Identifier(codes, column.categories[present])
    if column.dtype.kind in "iuf" and len(column):
        values = column = numbers(column)
        ends = list(map_ordered(lambda rows: _ends(values[rows]), _runs(len(values))))
        low, high = min(end[0] for end in ends), max(end[1] for end in ends)
        if high - low < min(4 * len(values) + 1024, 2**31) and all(end[2] for end in ends):
            codes, present = _compact(values, low, int(high - low) + 1)
            wide = np.uint64 if values.dtype == np.uint64 else np.int64
            levels = present.astype(wide) + wide(low)
            return Identifier(codes, pd.Index(levels * 1.0 if values.dtype.kind == "f" else levels))
    found, uniques = pd.factorize(column if column.dtype != np.float16 else column.astype("f4"))
    return Identifier(found.astype(np.int32), pd.Index(uniques, tupleize_cols=False))


def look_up(column: Column, levels: pd.Index) -> Codes:
    """Each row's position among `levels`; -1 where it is not there, or is missing."""
    absent = missing(column)
    present = slice(None) if absent is None or not absent.any() else ~absent
    own = factorise(column[present])
    codes = np.full(len(column), -1, np.int32)
    codes[present] = levels.get_indexer(own.levels)[own.codes]
    return codes


def _runs(count: int) -> list[slice]:
    return [slice(start, start + _STEP) for start in range(0, count, _STEP)]


def _ends(values: NDArray[Any]) -> tuple[Any, Any, bool]:
    """The least and greatest value, and whether all are whole numbers."""
    low, high = values.min().item(), values.max().item()
    if values.dtype.kind != "f":
        return low, high, True
    exact = 2.0 ** np.finfo(values.dtype).nmant
    return low, high, -exact < low and high < exact and bool((values == np.rint(values)).all())


def _compact(values: NDArray[Any], low: Any, span: int) -> tuple[Codes, NDArray[np.intp]]:
    """Codes for whole numbers in low..low + span, by table, and which offsets occur."""
    codes, seen = np.empty(len(values), np.int32), np.zeros(span, bool)
    wide = values.dtype if values.dtype.itemsize == 8 else np.dtype(np.int64)

    def mark(rows: slice) -> None:
        offsets = values[rows].astype(wide, copy=False)
        offsets = offsets - wide.type(low) if low else offsets
        codes[rows] = offsets
        if span > _STEP or not seen.all():
            seen[offsets.astype(np.intp, copy=False)] = True

    def renumber(rows: slice) -> None:
        codes[rows] = rank.take(codes[rows])

    list(map_ordered(mark, _runs(len(values))))
    if not seen.all():
        rank = np.cumsum(seen, dtype=np.int32) - 1
        list(map_ordered(renumber, _runs(len(values))))
    return codes, np.flatnonzero(seen)
