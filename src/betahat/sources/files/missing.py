"""The ways in which files spell a missing value."""

from __future__ import annotations

import functools
import string
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from betahat.sources.files.options import File

_ANYWHERE = (
    *("", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "NaT"),
    *("#N/A", "#NA", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NV", "#N/D"),
    *(f".{letter}" for letter in "." + string.ascii_lowercase),  # the World Bank's, and Stata's
)
# In a column of text these may be levels: "None" is an answer to "Which degree do you hold?".
_AMONG_NUMBERS = ("na", "Na", "n.a.", "N.A.", "n.a", "N/a", "NAN", "-nan", "Null", "None", "...")


@functools.lru_cache(maxsize=16)
def spellings(file: File, *, text: bool) -> list[str]:
    """What counts as missing in a column of text, or in one of numbers, dates or booleans."""
    usual = _ANYWHERE if text else _ANYWHERE + _AMONG_NUMBERS
    return [word for word in usual if word not in file.not_missing] + list(map(str, file.missing))


def present(cells: pa.Array, file: File, *, text: bool) -> pa.Array:
    """Cells without their padding, and null where they spell a missing value."""
    trimmed = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(trimmed, pa.array(spellings(file, text=text), pa.string()))
    return pc.if_else(absent, None, trimmed)


def blank_codes(values: pa.Array, file: File) -> pa.Array:
    """Typed values, with those that `file.missing` lists (-99 matches -99.0 too) made null."""
    if not file.missing:
        return values
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    codes = []
    for code in map(str, file.missing):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # no value of this type
            plain = code.removesuffix(".0") if pa.types.is_integer(kind) else code
            codes.append(pa.array([plain]).cast(kind))
    if not codes:
        return values
    return pc.if_else(pc.is_in(values, pa.concat_arrays(codes)), None, values)
