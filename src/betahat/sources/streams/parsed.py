"""Sets of files that must be parsed, such as CSV: once, by the rules for one file, into a spool."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import DataError
from betahat.numerics.threads import map_ordered
from betahat.sources.base import Source
from betahat.sources.columns import Column, Kind, from_arrow, kind_of
from betahat.sources.files import Reader, open_file
from betahat.sources.files.base import Stored
from betahat.sources.files.totals import refuse_unlabelled_total
from betahat.sources.files.written import TEXT, WrittenReader, as_text
from betahat.sources.frames import FileTable
from betahat.sources.memory import block_rows
from betahat.sources.streams import source
from betahat.sources.streams.arrow import as_type, column_of, common_type, kind_of_type
from betahat.sources.streams.levels import KeySet, keys_of
from betahat.sources.streams.paths import FileSet, spread
from betahat.sources.streams.progress import Progress
from betahat.sources.streams.scan import Scan
from betahat.sources.streams.spool import Entry, Piece, Spool, Spooled, SpoolScan

_TINY_BYTES = 2**17  # the time for such a file is all Python's, and threads would only take turns
_FEWEST_ROWS = 8  # that `refuse_unlabelled_total` looks at


class ParsedFiles(source.Stream):
    """One or more files with the same columns. `wanted` locate their headers."""

    def __init__(self, files: FileSet, wanted: Collection[str]) -> None:
        self.files = files
        self.wanted = [name for name in wanted if name not in files.keys[0]]
        self.first = open_file(files.files[0], self.wanted)
        # A reader keeps a thousand rows, so the others are opened only while they are read.
        self.stored = [self.first.stored, *map(Stored, files.files[1:])]
        self.names, self.labels = files.names(0, self.first.names), self.first.labels

    def select(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        # More is loaded than from Parquet, since the other way is to write it all to a spool.
        if len(self.stored) == 1 and not self.files.keys[0]:
            cells = self.first.likely_rows() * max(len(names), 1)
            if source.worth_loading(cells, times=4):
                return FileTable(self.first).select(names, identifiers)
        return super().select(names, identifiers)

    def scan(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        return _ParsedScan(self, self.parse(names, identifiers), identifiers)

    def check(self) -> None:
        """Refuse to go on if a file has changed since it was opened."""
        for stored in self.stored:
            stored.check()

    def _pieces(
        self, names: Sequence[str], identifiers: Collection[str]
    ) -> Iterator[tuple[int, Callable[[], pa.Table]]]:
        for at, file in enumerate(self.files.files):
            self.stored[at].check()
            if os.path.abspath(file.path) != self.stored[at].path:  # the working folder may change
                file = replace(file, path=self.stored[at].path)
            reader = open_file(file, self.wanted) if at else self.first
            self.files.check_names(at, reader.names, self.names)
            with reader.stored.guard():
                for piece in reader.pieces(names, identifiers):
                    yield at, piece

    def _tables(
        self, names: Sequence[str], identifiers: Collection[str]
    ) -> Iterator[tuple[int, pa.Table]]:
        def parse(job: tuple[int, Callable[[], pa.Table]]) -> tuple[int, pa.Table]:
            with self.stored[job[0]].guard():
                return job[0], job[1]()

        tiny = sum(stored.size for stored in self.stored) <= _TINY_BYTES * len(self.stored)
        pieces = self._pieces(names, identifiers)
        return map(parse, pieces) if tiny else map_ordered(parse, pieces)

    def parse(self, names: Sequence[str], identifiers: Collection[str]) -> Spooled:
        """Read these columns of every file."""
        inside = [name for name in names if name in self.first.names] or self.first.names[:1]
        spool, step = Spool(), block_rows(1)
        columns = {n: _Gathered(n, spool, self.first, n in identifiers) for n in inside}
        pieces: list[Piece] = []
        owners: list[int] = []
        sums: dict[int, _Sums] = {}
        with Progress().bar(None, "rows") as advance:
            for at, table in self._tables(inside, identifiers):
                file, own = self.files.files[at], sums.setdefault(at, _Sums())
                for start in range(0, table.num_rows, step):
                    some = table.slice(start, step)
                    pieces.append(
                        Piece(some.num_rows, f"the data in {file.name}", own.rows + start)
                    )
                    owners.append(at)
                    for name, column in columns.items():
                        column.put(some[name], file.name)
                own.add(table, identifiers)
                advance(table.num_rows)
        self.check()
        if not pieces:
            raise DataError(f"{self.files.title} has column names but no rows of data.")
        for at, own in sums.items() if isinstance(self.first, WrittenReader) else ():
            if own.rows >= _FEWEST_ROWS:
                refuse_unlabelled_total(own.condensed(), (), self.files.files[at])
        kinds, readers = {}, {}
        for name in names:
            if name in columns:
                kinds[name], readers[name] = columns[name].finish()
            else:
                values = self.files.key_column(name, name in identifiers)
                kinds[name] = kind_of(values)
                readers[name] = lambda at, v=values: spread(v, owners[at], pieces[at].rows)  # type: ignore[misc]
        return Spooled(pieces, kinds, readers, {n: own.holed for n, own in columns.items()})


class _ParsedScan(SpoolScan):
    def __init__(self, table: ParsedFiles, spooled: Spooled, identifiers: Collection[str]) -> None:
        super().__init__(table.files.title, spooled, identifiers)
        self.table = table

    def again(self) -> Spooled:
        return self.table.parse(list(self.kinds), self.identifiers)

    def check(self) -> None:
        self.table.check()
        super().check()

    def widen(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        more = self.table.parse(names, identifiers)
        if more.pieces != self.pieces:
            raise DataError(
                f"The rows of {self.title} are not the same in the columns {list(names)} as in "
                "the model's. Pass the option when you fit the model."
            )
        labels = self.identifiers | set(names).intersection(identifiers)
        return _ParsedScan(self.table, self.spooled | more, labels)


class _Gathered:
    """One column on its way into a spool. Written text goes in as codes, and is tidied last."""

    def __init__(self, name: str, spool: Spool, reader: Reader, identifier: bool) -> None:
        self.name, self.spool, self.reader, self.identifier = name, spool, reader, identifier
        self.written = isinstance(reader, WrittenReader)
        self.entries: list[Entry] = []
        self.coded: list[bool] = []
        self.types: dict[pa.DataType, str] = {}  # each with the first file that has it
        self.known = KeySet()
        self.texts: list[pa.Array] = []
        self.holed = False

    def put(self, values: pa.ChunkedArray, origin: str) -> None:
        self.holed |= bool(values.null_count)
        if values.null_count < len(values):
            self.types.setdefault(values.type, origin)
        self.coded.append(self.written and values.type == TEXT)
        self.entries.append(self.spool.put(self._codes(values) if self.coded[-1] else values))

    def _codes(self, values: pa.ChunkedArray) -> pa.Array:
        coded = as_text(values.chunk(0) if values.num_chunks == 1 else values.combine_chunks())
        found, fresh = self.known.add(keys_of(from_arrow(coded.dictionary)))
        self.texts.append(coded.dictionary.take(fresh))
        return pa.array(np.append(found, np.int32(-1)).take(coded.indices.fill_null(-1).to_numpy()))

    def finish(self) -> tuple[Kind, Callable[[int], Column]]:
        """What the column holds, and the function that reads a piece of it."""
        kept = self.written and self.name in self.reader.file.text
        if kept or (self.written and self.identifier and TEXT in self.types):
            kind = TEXT
        else:
            kind = common_type(self.name, self.types)
        if not (self.written and kind == TEXT):
            return kind_of_type(kind), functools.partial(self._plain, kind)
        for at, coded in enumerate(self.coded):
            if not coded:
                self.entries[at] = self.spool.put(self._codes(self.spool.get(self.entries[at])))
        values = self.reader.levels(self.name, pa.concat_arrays(self.texts), self.identifier)
        self.known, self.texts = KeySet(), []
        if not pa.types.is_string(values.type):
            self.holed |= bool(values.null_count)
            return "number", functools.partial(self._numbers, values)
        ordered = values.unique().sort()
        places = np.append(pc.index_in(values, ordered).to_numpy(), np.int32(-1))
        levels = pd.CategoricalDtype(pd.Index(ordered.to_pandas()))
        return "category", functools.partial(self._levels, places, levels)

    def _plain(self, kind: pa.DataType, at: int) -> Column:
        values = self.spool.get(self.entries[at])
        values = pa.nulls(len(values)) if self.coded[at] else values  # text with no value at all
        return as_type(values, kind, self.identifier, f"Column {self.name!r} in some parts")

    def _numbers(self, values: pa.Array, at: int) -> Column:
        codes = self.spool.get(self.entries[at]).to_numpy()
        return column_of(values.take(pa.array(codes, mask=codes < 0)))

    def _levels(self, places: np.ndarray, levels: pd.CategoricalDtype, at: int) -> Column:
        codes = places.take(self.spool.get(self.entries[at]).to_numpy())
        return pd.Categorical.from_codes(codes, dtype=levels, validate=False)


class _Sums:
    """A file's last row and the sums above it, which is all that the check for totals needs."""

    def __init__(self) -> None:
        self.rows = 0
        self.sums: dict[str, float] = {}
        self.last: dict[str, float | None] = {}

    def add(self, table: pa.Table, identifiers: Collection[str]) -> None:
        self.rows += table.num_rows
        for name, values in zip(table.column_names, table.columns):
            numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
            if numeric and len(values) and name not in identifiers:
                above = pc.sum(values[:-1], min_count=0).as_py() + (self.last.get(name) or 0)
                self.sums[name] = self.sums.get(name, 0.0) + above
                self.last[name] = values[-1].as_py()

    def condensed(self) -> pa.Table:
        between = [0.0] * (_FEWEST_ROWS - 2)
        rows = {name: [total, *between, self.last[name]] for name, total in self.sums.items()}
        return pa.table(
            {name: pa.array(np.array(own, float), from_pandas=True) for name, own in rows.items()}
        )
