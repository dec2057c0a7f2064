"""Rows that sum up other rows. Taken as data, one of them would outweigh the whole sample."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import DataError
from betahat.sources.files.cells import Rows
from betahat.sources.files.numbers import matches
from betahat.sources.files.options import File, option

LAST_ROWS = 8
_WORDS = "totals?|totale|totaal|totalt|sum|summe|gesamt|insgesamt|gesamtergebnis|итого|合计|合計"
_STEMS = (b"tota", b"sum", b"gesamt")  # one is in each of those that are ASCII
_ANYWHERE = rf"(?i)^\s*(?:(?:grand |sub-?)?(?:{_WORDS})|.+ total)\s*:?\s*$"
_IN_A_CELL = re.compile(_ANYWHERE)
# These are also ordinary levels, so they mark a total only in the last rows, and only once.
_AT_THE_END = re.compile(r"(?i)\s*(?:(?:total|sum of) .*|mean|average|avg\.?|median)\s*:?\s*")


def labelled_positions(last_rows: Iterable[Sequence[str]]) -> set[int]:
    """The columns in which one of a file's last rows has a word for a total."""
    return {
        position
        for row in last_rows
        for position, cell in enumerate(row)
        if _IN_A_CELL.match(cell) or _AT_THE_END.fullmatch(cell)
    }


def without_totals(rows: Rows, watched: Iterable[int], last: bool, file: File) -> Rows:
    """Drop or refuse the rows that a watched column labels as totals."""
    if file.totals == "keep" or not len(rows):
        return rows
    totals = np.zeros(len(rows), bool)
    for position in sorted(watched):
        cells = rows.columns[position]
        found = _labelled(cells, last) if pa.types.is_string(cells.type) else []
        if len(found) and file.totals is None:
            row = int(found[0])
            raise DataError(
                f"{rows.place(rows.line(row), position)}: {cells[row].as_py().strip()!r} looks "
                "like a row of totals, not an observation. Leave such rows out, or keep them, "
                f"with {option('totals', 'drop', 'keep')}."
            )
        totals[found] = True
    return rows.where(~totals) if totals.any() else rows


def _labelled(cells: pa.Array, last: bool) -> list[int]:
    labels = []
    letters = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes().lower()
    if not letters.isascii() or any(stem in letters for stem in _STEMS):
        distinct = cells.unique()
        labels = distinct.filter(matches(distinct, _ANYWHERE)).to_pylist()
    for cell in cells[-LAST_ROWS:].drop_null().to_pylist() if last else ():
        if _AT_THE_END.fullmatch(cell) and pc.equal(cells, cell).true_count == 1:
            labels.append(cell)
    return pc.indices_nonzero(pc.is_in(cells, pa.array(labels))).to_pylist() if labels else []


def refuse_unlabelled_total(table: pa.Table, identifiers: Iterable[str], file: File) -> None:
    """Refuse a last row that is, in every column of numbers, the sum of the rows above it."""
    numeric = [
        table[name]
        for name in set(table.column_names).difference(identifiers)
        if pa.types.is_integer(table[name].type) or pa.types.is_floating(table[name].type)
    ]
    filled = [column for column in numeric if column[-1].is_valid]
    if file.totals == "keep" or len(filled) < 2 or table.num_rows < 8:
        return
    for column in filled:
        above = pc.sum(column[:-1], min_count=0).as_py()
        if not math.isclose(column[-1].as_py(), above, rel_tol=1e-4):
            return
    if any(column[-1].as_py() for column in filled):
        raise DataError(
            f"{file.name}: the last row is the sum of the rows above it, so it looks like a row of "
            "totals. Delete it or name its line with the option skip, or keep it with "
            f"{option('totals', 'keep')}."
        )
