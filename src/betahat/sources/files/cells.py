"""From cells of text to typed columns. Delimited files and workbooks share these rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from betahat.errors import DataError
from betahat.sources.files import dates, numbers
from betahat.sources.files.missing import blank_codes, present, spellings
from betahat.sources.files.numbers import first, matches
from betahat.sources.files.options import File, option

PLAIN_INTEGER = r"^(?:0|-?[1-9]\d{0,17})$"
_INTEGERS = re.compile(r"(?:(?:0|-?[1-9][0-9]{0,17}+)\n)++")
_DECIMALS = {  # lines of numbers with this mark, and a fraction that cannot be a group of three
    mark: (
        re.compile(rf"(?:-?+[0-9]++(?:[{mark}][0-9]++)?+(?:[eE][+-]?[0-9]++)?+\n)++"),
        re.compile(rf"[{mark}](?![0-9]{{3}}[^0-9])"),
    )
    for mark in ".,"
}
_TRUE = ("true", "wahr", "vrai", "verdadero")
_FALSE = ("false", "falsch", "faux", "falso")
_STATES_AND_PROVINCES = frozenset(
    "AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ "  # noqa: SIM905
    "NM NY NC ND OH OK OR PA PR RI SC SD TN TX UT VT VA WA WV WI WY GU VI AS MP "
    "AB BC MB NB NL NS NT NU ON PE QC SK YT".split()
)


@dataclass(frozen=True, slots=True)
class Rule:
    """How one column is read. It is chosen from the first values and holds for all the rest."""

    kind: Literal["number", "date", "boolean", "text"]
    whole: bool = False  # only plain integers so far
    mark: str | None = None  # the decimal mark, where it is known
    point_is_plain: bool = False  # with the mark unknown, 1.234 is still not a thousand
    order: str | None = None  # of day and month, where it is known


@dataclass(frozen=True, slots=True)
class Rows:
    """Some rows of a sheet or a text file, and how to point a person to one of their cells."""

    columns: dict[int, pa.Array]  # by position in the file
    line: Callable[[int], int]  # a row's number in the file; may be slow
    place: Callable[[int, int], str]  # words for a line number and a position

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, keep: NDArray[np.bool_]) -> Rows:
        """The rows that `keep` marks."""
        kept = np.flatnonzero(keep)
        columns = {position: cells.take(kept) for position, cells in self.columns.items()}
        return Rows(columns, lambda row: self.line(int(kept[row])), self.place)


def plain_rule(cells: Iterable[str], file: File, as_text: bool) -> Rule | None:
    """`choose_rule` for bare numbers, most columns, without the millisecond that it takes."""
    values = set(cells).difference(spellings(file, text=as_text))
    text = "\n".join(values) + "\n"
    if text.count("\n") != len(values):
        return None
    if _INTEGERS.fullmatch(text):
        return Rule("text", True) if as_text else Rule("number", True, file.decimal)
    for mark, (decimals, proof) in () if as_text else _DECIMALS.items():
        if decimals.fullmatch(text) and proof.search(text):
            return Rule("number", False, file.decimal or mark)
    return None


def choose_rule(cells: pa.Array, file: File, as_text: bool) -> Rule | None:
    """The rule that these first cells call for, or None if they are all missing."""
    values = present(cells, file, text=as_text).drop_null()
    if not len(values):
        return None
    whole = matches(values, PLAIN_INTEGER).true_count == len(values)
    if as_text:
        return Rule("text", whole)
    if whole:
        return Rule("number", whole, file.decimal)
    if mostly(values, numbers.look_like_numbers):
        whole = not matches(values, r"^-?\d{1,19}$").false_count
        return Rule("number", whole, file.decimal or numbers.evident_mark(values))
    if mostly(values, dates.look_like_dates):
        return Rule("date", order=file.dates or dates.evident_order(values))
    if pc.is_in(pc.utf8_lower(values), pa.array(_TRUE + _FALSE)).false_count == 0:
        return Rule("boolean")
    return Rule("text")


def mostly(values: pa.Array, test: Callable[[pa.Array], pa.Array]) -> bool:
    """Whether more than half of the cells pass, or more than half of the distinct ones."""
    counted = values.value_counts()
    passed = test(counted.field("values"))
    cells = pc.sum(counted.field("counts").filter(passed), min_count=0).as_py()
    return 2 * cells > len(values) or 2 * passed.true_count > len(passed)


def convert(rows: Rows, position: int, rule: Rule, file: File) -> pa.Array:
    """One column of `rows` under its rule, or an error that names the first cell to break it."""
    cells = rows.columns[position]
    if not pa.types.is_string(cells.type):
        return blank_codes(cells, file)

    def fault(row: int, problem: str) -> DataError:
        written = cells[row].as_py().strip()
        shown = written if len(written) <= 40 else f"{written[:40]}..."
        return DataError(f"{rows.place(rows.line(row), position)}: {shown!r} {problem}")

    if rule.kind == "text":
        return _texts(cells, rule.whole, file, fault)
    trimmed = present(cells, file, text=False)
    if rule.kind == "number":
        values, stray = numbers.parse_numbers(trimmed, rule.mark, rule.point_is_plain, file, fault)
    elif rule.kind == "date":
        values, stray = dates.parse_dates(trimmed, rule.order, fault)
    else:
        found = pc.index_in(pc.utf8_lower(trimmed), pa.array(_TRUE + _FALSE))
        values, stray = pc.less(found, len(_TRUE)), pc.and_(trimmed.is_valid(), found.is_null())
    if stray.true_count:
        stray = pc.and_not(stray, _notes(rows, position))
    if (row := first(stray)) >= 0:
        others = f" (nor are {stray.true_count - 1:,} more)" if stray.true_count > 1 else ""
        raise fault(
            row,
            f"is not a {rule.kind}{others}. Correct the cell, count it as missing with "
            f"{option('missing', [trimmed[row].as_py()[:40]])}, or leave the row out with "
            f"{option('skip', [rows.line(row)])}. If the column holds categories, put it in C().",
        )
    return blank_codes(values, file)


def _notes(rows: Rows, position: int) -> pa.Array:
    """Which rows are remarks, such as a source: in the first column, with nothing beside them."""
    others = [cells for at, cells in rows.columns.items() if at != position]
    alone = pa.repeat(bool(others) and position == min(rows.columns), len(rows))
    for cells in others:
        alone = pc.and_(alone, is_blank(cells))
    return alone


def is_blank(cells: pa.Array) -> pa.Array:
    """Which cells hold nothing, or nothing but padding."""
    if not pa.types.is_string(cells.type):
        return cells.is_null()
    return pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)


def first_bytes(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Each text's first byte (anything, where it is empty) and its length, without a copy."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    letters = np.frombuffer(data if data and data.size else b"\0", np.uint8)
    return letters.take(bounds[:-1], mode="clip"), np.diff(bounds)


def _texts(cells: pa.Array, whole: bool, file: File, fault: numbers.Fault) -> pa.Array:
    """Trimmed text as a dictionary; or integers, where they lose nothing, which code faster."""
    if whole:
        lead, length = first_bytes(cells)
        plain = (length == 1) | ((lead != ord("0")) & (length <= 18))
        plain = pc.and_(pc.ascii_is_decimal(cells), pa.array(plain)).fill_null(False)
        others = cells.filter(pc.invert(plain))
        if not len(others):
            digits = cells
        elif set(others.unique().to_pylist()).issubset(spellings(file, text=True)):
            digits = pc.if_else(plain, cells, None)
        else:
            digits = None
        if digits is not None:
            return blank_codes(digits.cast(pa.int64()), file)
    coded = cells.dictionary_encode()
    words = present(coded.dictionary, file, text=True)
    if words.null_count and "NA" not in file.missing:
        _refuse_namibia(cells, coded.dictionary, words, fault)
    if whole and matches(words, PLAIN_INTEGER).true_count == len(words) - words.null_count:
        return blank_codes(words.cast(pa.int64()), file).take(coded.indices)
    if not words.null_count:
        return pa.DictionaryArray.from_arrays(coded.indices, words, safe=False)
    tidy = words.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        tidy.indices.take(coded.indices), tidy.dictionary, safe=False
    )


def _refuse_namibia(
    cells: pa.Array, written: pa.Array, words: pa.Array, fault: numbers.Fault
) -> None:
    """Among two-letter codes, NA may be Namibia or North America as well as a missing value."""
    at = pc.index(pc.utf8_trim_whitespace(written), "NA").as_py()
    codes = words.drop_null()
    if at < 0 or words[at].is_valid or matches(codes, "^[A-Z]{2}$").false_count:
        return
    if not _STATES_AND_PROVINCES.issuperset(codes.to_pylist()):
        raise fault(
            pc.index(cells, written[at]).as_py(),
            "stands among two-letter codes, so it may be a code (Namibia, North America) or a "
            f"missing value. Keep it with {option('not_missing', ['NA'])}, or leave it out with "
            f"{option('missing', ['NA'])}.",
        )
