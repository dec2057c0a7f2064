"""Turning identifiers into codes. An identifier never passes through float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Mask, Positions, frozen, kernels_repay
from betahat.numerics.threads import map_ordered
from betahat.sources.columns import Column, numbers

_STEP = 2**18
_GLANCE = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Identifier:
    """A code for each row, and the levels that the codes stand for. Every level occurs."""

    codes: Codes
    levels: pd.Index
    in_order: bool = False  # whether the codes are known never to fall from row to row

    def keep(self, rows: Mask) -> Identifier:
        """The identifier of some of the rows, without the levels that no longer occur."""
        codes, present, in_order = _compact(self.codes[rows], len(self.levels))
        return Identifier(codes, self.levels[present], in_order)


def factorise(column: Column) -> Identifier:
    """Code a column that has no missing value. Categories keep their order; others have none."""
    if isinstance(column, pd.Categorical):
        codes, present, in_order = _compact(column.codes.astype(np.int32), len(column.categories))
        return Identifier(codes, column.categories[present], in_order)
    if column.dtype.kind in "iuf" and len(column):
        column = numbers(column)
        if not column.dtype.isnative:  # which pandas cannot hash
            column = column.astype(column.dtype.newbyteorder())
        if found := _by_table(column):
            return found
    if kernels_repay(len(column)) and (hashed := _by_hash(column)):
        codes, firsts = hashed
        uniques = column.take(firsts)
    else:
        codes, uniques = pd.factorize(column if column.dtype != np.float16 else column.astype("f4"))
        codes = codes.astype(np.int32)
    return Identifier(codes, pd.Index(uniques, tupleize_cols=False), _steps(codes) is not None)


def _runs(count: int) -> list[slice]:
    return [slice(start, start + _STEP) for start in range(0, count, _STEP)]


def _by_hash(column: Column) -> tuple[Codes, Positions] | None:
    from betahat.sources import hashing

    if column.dtype.kind in "iu":
        return hashing.encode_integers(np.asarray(column))
    if isinstance(column, pd.arrays.DatetimeArray):
        return hashing.encode_integers(column.asi8)
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        strings = column.__arrow_array__()
        if pa.types.is_string(strings.type) or pa.types.is_large_string(strings.type):
            return hashing.encode_strings(strings)
    return None


def _by_table(values: NDArray[Any]) -> Identifier | None:
    """Code whole numbers that lie close together, in the order of their values."""
    most = min(4 * len(values) + 1024, 2**31)
    short = len(values) <= _STEP and values.dtype.kind != "f"
    found = _offsets(values, most) if short else _offsets_in_runs(values, most)
    if found is None:
        return None
    codes, low, high = found
    codes, present, in_order = _compact(codes, high - low + 1)
    if isinstance(present, slice) and values.dtype.kind != "f":
        return Identifier(codes, pd.RangeIndex.from_range(range(low, high + 1)), in_order)
    levels = np.arange(low, high + 1)[present]
    return Identifier(
        codes, pd.Index(levels * 1.0 if values.dtype.kind == "f" else levels), in_order
    )


def _offsets(values: NDArray[Any], most: int) -> tuple[Codes, int, int] | None:
    """Integers less the least, with the least and the greatest; None if those are `most` apart."""
    low, high = int(values.min()), int(values.max())
    if high - low >= most or max(-low, high) >= 2**62:
        return None
    codes = np.empty(len(values), np.int32)
    return np.subtract(values, low, codes, dtype=np.int64, casting="unsafe"), low, high


def _offsets_in_runs(values: NDArray[Any], most: int) -> tuple[Codes, int, int] | None:
    """The same for floats, and for long columns, which are read once."""
    some = values[:: len(values) // 1024 + 1]
    base = min(some.min(), values[:_STEP].min()).item()  # nearly always the least of all
    if not some.max().item() - base < most or not abs(base) < 2**62:
        return None
    codes, compiled = np.empty(len(values), np.int32), kernels_repay(len(values))

    def shift(rows: slice) -> tuple[float, float]:
        own = values[rows]
        if own.dtype.kind == "f":
            exact = 2.0 ** np.finfo(own.dtype).nmant
            if not (np.abs(own).max() < exact and (own == np.rint(own)).all()):
                return -np.inf, np.inf
        own = np.ascontiguousarray(own, np.int64)
        if not compiled:
            np.subtract(own, int(base), out=codes[rows], casting="unsafe")
            return int(own.min()), int(own.max())
        from betahat.sources import id_kernels

        return id_kernels.shift(frozen(own), int(base), codes[rows])

    ends = list(map_ordered(shift, _runs(len(values))))
    low, high = min(end[0] for end in ends), max(end[1] for end in ends)
    if not high - low < most or (low < 0 and values.dtype.kind == "u"):
        return None
    if low < base:
        codes += np.int32(base - low)
    return codes, int(low), int(high)


def _steps(codes: Codes) -> int | None:
    """How often the codes rise from row to row; None if they ever fall."""

    def count(rows: slice) -> tuple[Any, Any]:
        own = codes[rows.start : rows.stop + 1]
        if not kernels_repay(len(codes)):
            return np.count_nonzero(own[1:] > own[:-1]), np.count_nonzero(own[1:] < own[:-1])
        from betahat.sources import id_kernels

        return id_kernels.steps(own)

    rises, falls = count(slice(0, _GLANCE))
    if not falls and len(codes) > _GLANCE:
        rises, falls = map(sum, zip(*map_ordered(count, _runs(len(codes)))))
    return None if falls else int(rises)


def _compact(codes: Codes, span: int) -> tuple[Codes, Positions | slice, bool]:
    """Renumber codes in 0..span-1, in place, so that each occurs.

    Returns them, the old codes that occur, and whether they never fall.
    """
    rises = _steps(codes)
    if rises == span - 1 and len(codes):
        return codes, slice(span), True
    seen, compiled = np.zeros(span, bool), kernels_repay(len(codes))
    if compiled:
        from betahat.sources import id_kernels

    def mark(rows: slice) -> None:
        if compiled:
            id_kernels.mark(codes[rows], seen)
        else:
            seen[codes[rows].astype(np.intp)] = True

    def renumber(rows: slice) -> None:
        if compiled:
            id_kernels.renumber(codes[rows], rank)
        else:
            codes[rows] = rank.take(codes[rows])

    def complete() -> bool:
        return np.count_nonzero(seen) == span

    early = min(16 * span, _STEP)  # few levels are all seen early
    mark(slice(early))
    if early < len(codes) and not complete():
        list(map_ordered(mark, _runs(len(codes))))
    if complete():
        return codes, slice(span), rises is not None
    rank = np.cumsum(seen, dtype=np.int32) - 1
    list(map_ordered(renumber, _runs(len(codes))))
    return codes, np.flatnonzero(seen), rises is not None
