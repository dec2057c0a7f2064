"""Excel and OpenDocument workbooks, read by calamine."""

from __future__ import annotations

import datetime
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat.errors import DataError, OptionError, listing, suggestion
from betahat.sources.files import numbers
from betahat.sources.files.base import Piece
from betahat.sources.files.cells import Rows, Rule, convert
from betahat.sources.files.header import SEARCHED_ROWS, column_names, header_row, mentions
from betahat.sources.files.missing import blank_codes, present
from betahat.sources.files.options import File, option
from betahat.sources.files.totals import LAST_ROWS, labelled_positions
from betahat.sources.files.written import SAMPLE_ROWS, WrittenReader

Grid = list[list[Any]]


class ExcelReader(WrittenReader):
    """One sheet of a workbook: the one that the caller names, or that has the model's columns."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        super().__init__(file)
        with self.stored.guard(), self._workbook() as book:
            self.sheet, grid = self._choose_sheet(book, wanted)
        top = _top(grid, file)
        at = file.header - 1 if file.header else header_row(top, wanted)
        if at >= len(top) or not any(top[at]):
            raise DataError(f"{file.name} has no column names in row {at + 1}. Correct header=.")
        self.header_row = at + 1
        # Parsing is the slow part and takes the whole sheet, so the first read reuses it.
        self._unread: dict[int, list[Any]] | None = self._body(grid)
        first = list(self._unread.values())[:SAMPLE_ROWS]
        self.typed_sample = [[cell for cell in row if type(cell) is str] for row in first]
        self._start(column_names(top[at], wanted), (list(map(_shown, row)) for row in first))

    def _workbook(self) -> CalamineWorkbook:
        # Given a stream, calamine goes by the content: many an .xls is an .xlsx by another name.
        with self.stored.open() as stream:
            return CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))

    def _choose_sheet(self, book: CalamineWorkbook, wanted: Collection[str]) -> tuple[str, Grid]:
        file, names = self.file, book.sheet_names
        if file.sheet is not None:
            numbered = {str(at): name for at, name in enumerate(names, 1)}
            name = file.sheet if file.sheet in names else numbered.get(str(file.sheet))
            if name is None:
                hint = suggestion(str(file.sheet), names)
                raise OptionError(f"{file.name} has no sheet {file.sheet!r}. {hint}")
            names = [str(name)]
        else:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and sheet.visible == SheetVisibleEnum.Visible
            ]
        best: list[tuple[str, Grid]] = []
        most = 0
        for name in names:
            if grid := _grid(book, name):
                top = _top(grid, file) if len(names) > 1 else [[]]  # one sheet needs no search
                found = max(mentions(row, wanted) for row in top)
                if found > most:
                    best, most = [], found
                if found == most:
                    best.append((name, grid))
        if not best:
            raise DataError(f"{file.name} is empty: there is no cell in {listing(names)}.")
        if len(best) > 1 and most == len(set(wanted)):
            raise DataError(
                f"{file.name}: the sheets {listing(name for name, _ in best)} each have the "
                f"model's columns. Choose one with {option('sheet', best[0][0])}."
            )
        return best[0]

    def _body(self, grid: Grid) -> dict[int, list[Any]]:
        """The rows under the header that hold anything, by their number."""
        skipped = set(self.file.skip)
        return {
            number: row
            for number, row in enumerate(grid[self.header_row :], self.header_row + 1)
            if number not in skipped and _holds_anything(row)
        }

    def _written_as_text(self) -> Iterable[Sequence[str]]:
        return self.typed_sample

    def _later_cells(self, position: int) -> Iterator[pa.Array]:
        yield pa.array([_shown(row[position]) for row in self._sheet().values()], pa.string())

    def _sheet(self) -> dict[int, list[Any]]:
        if self._unread is None:
            with self.stored.guard(), self._workbook() as book:
                self._unread = self._body(_grid(book, self.sheet))
        return self._unread

    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        rules = self._rules(columns, identifiers)
        body, self._unread = self._sheet(), None
        yield partial(self._piece, body, rules)

    def _piece(self, body: dict[int, list[Any]], rules: dict[str, Rule]) -> pa.Table:
        grid = list(body.values())
        watched = self.watched | labelled_positions(list(map(_shown, r)) for r in grid[-LAST_ROWS:])
        numeric = {self._position(name) for name, rule in rules.items() if rule.kind == "number"}
        shown = {}
        for at in watched.union(map(self._position, rules)):
            cells = [row[at] for row in grid]
            if at in numeric:  # a stored number needs no spelling, but its cell is not blank
                cells = ["0" if type(cell) is float else cell for cell in cells]
            texts = [cell if type(cell) is str else _shown(cell) for cell in cells]
            shown[at] = pa.array(texts, pa.string())
        rows = Rows(shown, list(body).__getitem__, self._place)
        rows = self._observations(rows, watched, last=True)
        if len(rows) < len(grid):
            grid = [body[rows.line(row)] for row in range(len(rows))]
        columns = {}
        for name, rule in rules.items():
            at = self._position(name)
            if rule.kind == "number":
                columns[name] = self._numbers(rows, at, [row[at] for row in grid], rule)
            else:
                columns[name] = convert(rows, at, rule, self.file)
        return pa.table(columns)

    def _numbers(self, rows: Rows, position: int, cells: list[Any], rule: Rule) -> pa.Array:
        """Numbers as the sheet stores them; only those that were typed as text need parsing."""
        stored = pa.array([c if type(c) in (float, int) else None for c in cells], pa.float64())
        values = blank_codes(stored, self.file)
        if stored.null_count:
            text = pc.if_else(stored.is_null(), rows.columns[position], None)
            mark = self.file.decimal or numbers.evident_mark(present(text, self.file, text=False))
            typed = replace(rows, columns={**rows.columns, position: text})
            rule = replace(rule, mark=mark or self._file_mark())
            parsed = convert(typed, position, rule, self.file)
            values = pc.coalesce(values, parsed.cast(pa.float64(), safe=False))
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
        return values if whole.false_count else values.cast(pa.int64())

    def _place(self, row: int, position: int) -> str:
        letters, rest = "", position + 1
        while rest:
            rest, letter = divmod(rest - 1, 26)
            letters = chr(ord("A") + letter) + letters
        column = f", column {self.header[position]!r}" if self.header[position] else ""
        return f"{self.file.name}, sheet {self.sheet!r}, row {row} (cell {letters}{row}){column}"


def _grid(book: CalamineWorkbook, name: str) -> Grid:
    """A sheet's cells from A1. A cell that is merged down several rows holds in each of them."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    grid: Grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = grid[top][left]
    return grid


def _holds_anything(row: list[Any]) -> bool:
    for cell in row:  # noqa: SIM110 (a generator for each row takes four times as long)
        if type(cell) is not str or cell.strip():
            return True
    return False


def _top(grid: Grid, file: File) -> list[list[str]]:
    return [[_shown(cell).strip() for cell in row] for row in grid[: file.header or SEARCHED_ROWS]]


def _shown(cell: Any) -> str:
    """A cell as text that loses nothing."""
    if type(cell) is float:
        return str(int(cell) if cell.is_integer() and abs(cell) < 1e18 else cell)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
