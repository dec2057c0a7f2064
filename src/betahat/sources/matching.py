"""Finding new rows' labels among a fit's levels, when the two came in different types."""

from __future__ import annotations

from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from betahat.errors import DataError
from betahat.numerics.arrays import Codes
from betahat.sources.columns import Column, Kind, from_pandas, kind_of, missing
from betahat.sources.identifiers import factorise


def look_up(column: Column, levels: pd.Index, name: str) -> Codes:
    """Each row's position among `levels`; -1 where it is not there, or is missing."""
    absent = missing(column)
    present = slice(None) if absent is None or not absent.any() else ~absent
    own = factorise(column[present])
    known, new = levels, own.levels
    if known.dtype != new.dtype and len(new):
        known, new = _alike(known, new, name)
    codes = np.full(len(column), -1, np.int32)
    codes[present] = known.get_indexer(new)[own.codes]
    return codes


def _alike(known: pd.Index, new: pd.Index, name: str) -> tuple[pd.Index, pd.Index]:
    """Both in one type, so that equal labels match and no others do."""
    kinds = [kind_of(from_pandas(side)) for side in (known, new)]
    if kinds == ["time", "time"]:
        return _as_dates(known), _as_dates(new)
    if kinds == ["number", "number"]:
        return _as_numbers(known, new, name)
    if kinds[0] == kinds[1]:
        return known, new
    # One file's identifiers may be text for a single leading zero, and another's numbers.
    if "text" in kinds:
        kind = kinds[1 - kinds.index("text")]
        sides = [[_read(label, kind) for label in side.tolist()] for side in (known, new)]
        read = [pd.Index(side, object, tupleize_cols=False) for side in sides]
        if read[0].is_unique and not all(isinstance(v, str) for v in sides[kinds.index("text")]):
            return read[0], read[1]
    raise DataError(
        f"{name!r} had labels such as {known.tolist()[0]!r} in the fit, but the new rows have "
        f"{new.tolist()[0]!r}, which cannot be matched with them. Convert it to the same type."
    )


def _read(label: Any, kind: Kind) -> Any:
    """The number or the date that a label spells exactly, or else the label."""
    try:
        if kind == "time":
            return pd.Timestamp(datetime.fromisoformat(label) if isinstance(label, str) else label)
        if isinstance(label, str) and label.lower() in ("true", "false"):
            return int(label.lower() == "true")
        number = Decimal(int(label) if isinstance(label, bool) else str(label))
        return int(number) if number.adjusted() < 100 and number == int(number) else float(number)
    except ValueError, TypeError, ArithmeticError:
        return label


def _as_dates(labels: pd.Index) -> pd.Index:
    values = pd.Index(labels.tolist())
    return pd.DatetimeIndex(values) if values.inferred_type == "date" else values


def _as_numbers(known: pd.Index, new: pd.Index, name: str) -> tuple[pd.Index, pd.Index]:
    floats = [side.dtype.itemsize for side in (known, new) if side.dtype.kind == "f"]
    if not floats:  # Python compares its integers, booleans and decimals exactly
        whole = ([int(v) if v == int(v) else v for v in side.tolist()] for side in (known, new))
        return pd.Index(next(whole), object), pd.Index(next(whole), object)
    precision = np.float32 if min(floats) < 8 else np.float64
    known, new = (pd.Index(np.array(side.tolist(), precision)) for side in (known, new))
    if not known.is_unique or np.abs(new).max() > 2.0 ** (np.finfo(precision).nmant + 1):
        raise DataError(
            f"{name!r} is {np.dtype(precision)} on one side, which has too few digits to tell its "
            "levels apart. Keep identifiers as integers (Int64 allows missing values) or as text."
        )
    return known, new
