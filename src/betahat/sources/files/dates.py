"""Dates written as text: ISO 8601, with a named month, or in an order that the column proves."""

from __future__ import annotations

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betahat.sources.files.numbers import Fault, first, matches
from betahat.sources.files.options import option

_TIME = r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_YEAR_FIRST = rf"^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?)({_TIME})$"
_YEAR_LAST = rf"^(\d\d?)[-/.](\d\d?)[-/.](\d{{4}})({_TIME})$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED = rf"^(?:\d\d?[ -]?{_MONTH}[ -]?|{_MONTH} \d\d?,? )\d{{4}}{_TIME}$"
_ABOVE_12 = r"(?:1[3-9]|[23]\d)"


def look_like_dates(cells: pa.Array) -> pa.Array:
    """Which cells are written as dates."""
    return matches(cells, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}")


def has_year_last(cell: str) -> bool:
    """Whether a cell is a date such as 01/02/2024, whose meaning depends on the order."""
    return re.match(_YEAR_LAST, cell.strip()) is not None


def evident_order(cells: pa.Array) -> str | None:
    """The order, "dmy" or "mdy", if a day above 12 or the points of 01.02.2024 prove it."""
    if matches(cells, rf"^{_ABOVE_12}[-/.]|^\d\d?\.(?:0?\d|1[012])\.").true_count:
        return "dmy"
    return "mdy" if matches(cells, rf"^\d\d?[-/.]{_ABOVE_12}[-/.]").true_count else None


def parse_dates(cells: pa.Array, order: str | None, fault: Fault) -> tuple[pa.Array, pa.Array]:
    """Trimmed cells as timestamps, and which of them are no date (those become null)."""
    order = order or evident_order(cells)
    if order is None and (at := first(matches(cells, _YEAR_LAST))) >= 0:
        raise fault(
            at, f"may have the day or the month first. Say with {option('dates', 'dmy', 'mdy')}."
        )
    coded = pc.if_else(look_like_dates(cells), cells, None).dictionary_encode()
    iso = pc.replace_substring_regex(coded.dictionary, _YEAR_FIRST, r"\1-\2-\3\4")
    iso = pc.replace_substring_regex(
        iso, _YEAR_LAST, r"\3-\2-\1\4" if order == "dmy" else r"\3-\1-\2\4"
    )
    style = "mixed" if matches(iso, _NAMED).true_count else "ISO8601"
    moments = pd.to_datetime(iso.to_pylist(), format=style, errors="coerce", utc=True)
    values = pa.array(moments.tz_localize(None).as_unit("us")).take(coded.indices)
    return values, pc.and_(cells.is_valid(), values.is_null())
