"""CSV, TSV and other delimited text.

Arrow parses each stretch of lines, straight to numbers where it can. A stretch that it cannot take
as it stands goes through the `csv` module, which is slower but knows the line of every row.
"""

from __future__ import annotations

import csv
import functools
import io
import math
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice, takewhile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from betahat.errors import DataError
from betahat.numerics.threads import thread_count
from betahat.sources.files import lines
from betahat.sources.files.base import Piece
from betahat.sources.files.cells import Rows, Rule, is_blank
from betahat.sources.files.header import SEARCHED_ROWS, column_names, header_line
from betahat.sources.files.lines import Stretch
from betahat.sources.files.missing import spellings
from betahat.sources.files.numbers import look_like_numbers
from betahat.sources.files.options import File, option
from betahat.sources.files.totals import LAST_ROWS, labelled_positions
from betahat.sources.files.written import SAMPLE_ROWS, WrittenReader

# The rarer a character is inside a column's name, the sooner it is taken as the separator.
_SEPARATORS = "\t;|, "
_SAMPLE_BYTES = 1 << 18
_LEAST_SAMPLE = 30  # lines, however wide
_BLOCK_BYTES = 1 << 19  # what Arrow parses at a time, so that it stays in the processor's cache
_UNDECODED = re.compile("[\udc80-\udcff]")


class DelimitedReader(WrittenReader):
    """A text file of separated cells, which may be compressed or on standard input."""

    def __init__(self, file: File, wanted: Collection[str]) -> None:
        super().__init__(file)
        with self.stored.guard():
            self.encoding = lines.encoding_of(self.stored)
            top = lines.stretches(self.stored, self.encoding, size=lines.TOP_BYTES)
            with closing(top):  # type: ignore[type-var]
                self._read_top(chain.from_iterable(_physical_lines(s.data) for s in top), wanted)

    def _stretches(self) -> Iterator[Stretch]:
        """The lines under the header."""
        return lines.stretches(self.stored, self.encoding, self.header_bytes)

    def _read_top(self, text: Iterator[str], wanted: Collection[str]) -> None:
        file = self.file
        raw, size = [], 0
        for line in islice(text, (file.header or SEARCHED_ROWS) + SAMPLE_ROWS):
            raw.append(line)
            size += len(line)
            if size > _SAMPLE_BYTES and len(raw) > (file.header or 0) + _LEAST_SAMPLE:
                break
        top = [line if line.isascii() else _UNDECODED.sub("\ufffd", line) for line in raw]
        if not any(line.strip() for line in top):
            raise DataError(f"{file.name} is empty.")
        if top[0].lstrip().startswith(("<!", "<?xml", "<html", '{"', "[{", "{\n", "[\n")):
            raise DataError(f"{file.name} holds HTML, XML or JSON, not a table. Save it as CSV.")
        at = file.header - 1 if file.header else header_line(top[:SEARCHED_ROWS], wanted)
        if at >= len(top) or not top[at].strip():
            raise DataError(f"{file.name} has no column names on line {at + 1}. Correct header=.")
        top[at] = top[at].removeprefix("# ")
        self.sep = file.sep or _separator(top[at])
        self.point_is_plain = self.sep not in ";\t"
        reader = self._csv(iter(top[at:]))
        header = column_names(next(reader), wanted)
        self.header_lines = at + reader.line_num
        self.header_bytes = len(
            "".join(raw[: self.header_lines]).encode("utf-8", "surrogateescape")
        )
        self.line_bytes = size / len(raw)
        self.block_bytes = max(_BLOCK_BYTES, 256 * size // len(raw))
        sample: list[list[str]] = []
        with suppress(csv.Error):  # reported, with its line, when the rows are read
            for row in reader:
                if any(map(str.strip, row)):
                    sample.append(row)
        self.header_is_short = _one_wider(header, sample)
        if self.header_is_short and _starts_with_names(sample, top[self.header_lines], self.sep):
            header, self.header_is_short = ["", *header], False
        self.width = max(at + 1 for at, name in enumerate(["?", *header[1:]]) if name)
        # A separator at the end of every line makes one more column, with no name and no values.
        header += (
            [""] * (len(sample[0]) == len(header) + 1 and not sample[0][-1].strip())
            if sample
            else []
        )
        self._start(header, sample)

    def _csv(self, text: Iterator[str], strict: bool = False) -> csv.Reader:  # type: ignore[name-defined]
        if self.sep == " ":  # columns lined up with spaces
            text = (line.strip() + "\n" for line in text)
        return csv.reader(text, delimiter=self.sep, skipinitialspace=True, strict=strict)

    def likely_rows(self) -> float:
        return math.inf if self.file.compression else self.stored.size / self.line_bytes

    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        rules = self._rules(columns, identifiers)
        for stretch in self._stretches():
            yield functools.partial(self._piece, stretch, rules)

    def _later_cells(self, position: int) -> Iterator[pa.Array]:
        for stretch in self._stretches():
            rows = self._rows(stretch, dict.fromkeys({*self.watched, position}, pa.string()), ".")
            yield self._observations(rows, self.watched, stretch.last).columns[position]

    def _piece(self, stretch: Stretch, rules: dict[str, Rule]) -> pa.Table:
        marks = [rule.mark for rule in rules.values() if rule.mark]
        mark = marks[0] if marks else "."
        types = dict.fromkeys(self.watched, pa.string())
        for name, rule in rules.items():
            types[self._position(name)] = _direct_type(rule, mark)
        watched = self.watched
        if stretch.last:
            tail = stretch.data[-self.block_bytes // 8 :].decode(errors="replace").splitlines()
            filled = (line for line in reversed(tail) if line.strip(f" {self.sep}"))
            with suppress(csv.Error):
                labelled = labelled_positions(self._csv(reversed([*islice(filled, LAST_ROWS)])))
                labelled &= set(range(len(self.header)))
                types |= dict.fromkeys(labelled, pa.string())
                watched = watched | labelled
        rows = self._rows(stretch, types, mark)
        return self._table(self._observations(rows, watched, stretch.last), rules)

    def _rows(self, stretch: Stretch, types: dict[int, pa.DataType], mark: str) -> Rows:
        """The stretch's rows that are not blank, typed as `types` hopes or else as text."""
        floats = {at: pa.float64() if kind == pa.int64() else kind for at, kind in types.items()}
        attempts = [types, dict.fromkeys(types, pa.string())]
        if floats != types and self.point_is_plain:
            attempts.insert(1, floats)
        for attempt in attempts:
            columns = None
            with suppress(pa.ArrowInvalid):
                columns = self._by_arrow(stretch, attempt, mark)
                if columns is None or not any(
                    _rounded(columns[at]) for at in types if types[at] != attempt[at] == floats[at]
                ):
                    break
        if columns is None:
            columns = self._by_line(stretch, list(types))
        for at, column in columns.items():
            if types[at] == pa.int64() and column.type == pa.float64():
                with suppress(pa.ArrowInvalid):  # unless this is the column that has a fraction
                    columns[at] = column.cast(pa.int64())

        def line(row: int) -> int:
            return next(islice(self._records(stretch), row, None))[0] + self._lines_before(stretch)

        return Rows(columns, line, self._place)

    def _by_arrow(
        self, stretch: Stretch, types: dict[int, pa.DataType], mark: str
    ) -> dict[int, pa.Array] | None:
        """Columns as Arrow parses them, or None where its reading might not be the right one."""
        body = stretch.data
        quoted = b'"' in body
        if self.sep == " " or (quoted and lines.has_padded_quote(body, self.sep)):
            return None
        # A file's only stretch is parsed on the caller's thread, which leaves the others idle.
        threads = stretch.last and not stretch.index and thread_count() >= pa.cpu_count()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(
                use_threads=threads and len(body) > self.block_bytes,
                block_size=self.block_bytes,
                column_names=list(map(str, range(len(self.header)))),
            ),
            pyarrow.csv.ParseOptions(delimiter=self.sep, quote_char='"' if quoted else False),
            pyarrow.csv.ConvertOptions(
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=spellings(self.file, text=False),
                decimal_point=mark,
            ),
        )
        if quoted:
            # A quote that is never closed swallows the lines after it without a complaint.
            ended = body[-1:] == b"\n"
            if lines.count(body, b"\n") + (not ended) != table.num_rows:
                return None
            if stretch.last and body.count(b'"', body.rfind(b"\n", 0, -1) + 1) % 2:
                return None
        parsed = {at: table[str(at)] for at in types}
        columns = {
            at: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for at, column in parsed.items()
        }
        return None if self._has_blank_row(stretch, columns) else columns

    def _has_blank_row(self, stretch: Stretch, columns: dict[int, pa.Array]) -> bool:
        """Whether a line holds separators only. It is no observation with missing values."""
        if any(not pa.types.is_string(c.type) and not c.null_count for c in columns.values()):
            return False
        if not functools.reduce(pc.and_, map(is_blank, columns.values())).true_count:
            return False
        bare = rf'[\r\n][{re.escape(self.sep)} \t"]+(?:[\r\n]|$)'.encode()
        return re.search(bare, b"\n" + stretch.data) is not None

    def _by_line(self, stretch: Stretch, positions: list[int]) -> dict[int, pa.Array]:
        cells: dict[int, list[str]] = {at: [] for at in positions}
        for _, row in self._records(stretch):
            for at, column in cells.items():
                column.append(row[at] if at < len(row) else "")
        try:
            return {at: pa.array(column, pa.string()) for at, column in cells.items()}
        except UnicodeError:
            for (line, _), *row in zip(self._records(stretch), *cells.values()):
                if _UNDECODED.search("".join(row)):
                    place = self._place(line + self._lines_before(stretch))
                    raise lines.wrong_encoding(place, self.encoding) from None
            raise

    def _records(self, stretch: Stretch) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its line in the stretch, from 1. Malformed rows are refused."""
        text = list(_physical_lines(stretch.data))
        reader = self._csv(iter(text))
        start, blank_before = 0, False
        notes: list[tuple[int, list[str]]] = []
        try:
            for row in reader:
                line, start = start + 1, reader.line_num
                if start > line or (start == len(text) and text[-1].count('"') % 2):
                    list(self._csv(iter(text[line - 1 : start]), strict=True))
                if not any(map(str.strip, row)):
                    blank_before = True
                    continue
                if len(row) >= self.width and not any(map(str.strip, row[len(self.header) :])):
                    if notes:
                        raise self._ragged(stretch, *notes[0])
                    blank_before = False
                    yield line, row
                elif row[0].startswith("#") and row[0] not in spellings(self.file, text=True):
                    continue
                elif stretch.last and _is_note(row, blank_before or bool(notes), text[start - 1]):
                    notes.append((line, row))
                else:
                    raise self._ragged(stretch, line, row, start == len(text) and stretch.last)
        except csv.Error:
            line = start + 1 if reader.line_num > start else line
            raise DataError(
                f"{self._place(line + self._lines_before(stretch))}: a quotation mark is never "
                "closed. The file is cut off, or the mark is a stray one that should be deleted."
            ) from None

    def _ragged(
        self, stretch: Stretch, line: int, row: list[str], final: bool = False
    ) -> DataError:
        line += self._lines_before(stretch)
        if self.header_is_short and len(row) == len(self.header) + 1:
            return DataError(
                f"{self._place(line)}: {len(row)} cells where the header has {len(self.header)}, "
                "as in the other first rows. If they start with row names, as R's write.table "
                "leaves them, add a name for that column to the header. If not, put quotes around "
                f"any cell that holds {self.sep!r}."
            )
        if len(row) < self.width:
            cause = "The file looks cut off: save it again" if final else "Correct the line"
        else:
            cause = f"Put quotes around any cell that holds {self.sep!r}"
        return DataError(
            f"{self._place(line)}: {len(row)} cell{'s' * (len(row) > 1)} where the header has "
            f"{self.width}. {cause}, or leave the line out with {option('skip', [line])}."
        )

    def _lines_before(self, stretch: Stretch) -> int:
        """Counted only for a message, by reading the file again."""
        earlier = takewhile(lambda other: other.index < stretch.index, self._stretches())
        return self.header_lines + sum(len(other.data.splitlines()) for other in earlier)

    def _place(self, line: int, position: int | None = None) -> str:
        name = "" if position is None else self.header[position]
        return f"{self.file.name}, line {line}" + (f", column {name!r}" if name else "")


def _physical_lines(data: bytearray) -> Iterator[str]:
    """Lines with their ends. Bytes that are not UTF-8 matter only in a cell that is used."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogateescape", newline="")


def _separator(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(header.strip(" \r\n")[:2000], _SEPARATORS).delimiter
    except csv.Error:  # a single column
        return ","


def _direct_type(rule: Rule, mark: str) -> pa.DataType:
    """The type that Arrow may try for a column, where success cannot be a misreading."""
    if rule.kind != "number":
        return pa.string()
    if rule.mark == mark or (rule.mark is None and rule.point_is_plain and mark == "."):
        return pa.int64() if rule.whole else pa.float64()
    return pa.int64() if rule.whole and not rule.point_is_plain else pa.string()


def _rounded(floats: pa.Array) -> bool:
    """Whether integers that were parsed as floats may have lost a digit."""
    return (pc.max(pc.abs(floats)).as_py() or 0) >= 2**53


def _one_wider(header: list[str], sample: list[list[str]]) -> bool:
    """Whether the first rows have one cell more than the header, and not just a last separator."""
    wider = all(len(row) == len(header) + 1 for row in sample[:20])
    return wider and any("".join(row[len(header) :]).strip() for row in sample)


def _starts_with_names(sample: list[list[str]], line: str, sep: str) -> bool:
    """Whether a spare cell is the row name that R's write.table puts first, under no heading.

    Unless it is quoted it takes more proof, since a comma or a space may be inside any one cell.
    """
    names = [row[0].strip() for row in sample]
    if line.startswith('"'):
        return True
    if not all(row[-1].strip() for row in sample[:20]):  # the spare cell may be the last
        return False
    if sep == " ":
        return names == [str(at) for at in range(1, len(names) + 1)]
    return sep != "," and len(set(names)) == len(names)


def _is_note(row: list[str], apart: bool, line: str) -> bool:
    """Whether a misfit among the last lines is a remark under the table, not a damaged row."""
    if look_like_numbers(pa.array([row[0].strip().encode(errors="replace").decode()])).true_count:
        return False
    prose = bool(re.search(r"[^\W\d]: |^```", row[0]))
    return prose or (apart and " " in line.strip()) or (len(row) == 1 and line.endswith("\n"))
