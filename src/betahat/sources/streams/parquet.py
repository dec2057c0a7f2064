"""Parquet files, read in place in every pass, and only in the columns that the pass asks for."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.base import Batch, Source
from betahat.sources.columns import Column, kind_of
from betahat.sources.files.columnar import ParquetReader
from betahat.sources.frames import FileTable
from betahat.sources.memory import block_rows
from betahat.sources.streams import scan, source
from betahat.sources.streams.arrow import as_type, common_type, kind_of_type, rebatched
from betahat.sources.streams.paths import FileSet, spread

_FOOTER_BYTES = 2**22  # kept of small files, by their size on disk: thousands would add up


@dataclass(frozen=True, slots=True)
class _Part:
    """Consecutive row groups of one file."""

    file: int
    groups: range
    offset: int  # of the first row in the file
    rows: int


class ParquetFiles(source.Stream):
    """One or more Parquet files with the same columns. `wanted` are likely to be selected."""

    def __init__(self, files: FileSet, wanted: Collection[str]) -> None:
        self.files = files
        self.readers: list[ParquetReader] = []
        self.parts: list[_Part] = []
        told: dict[str, list[bool]] = {name: [] for name in wanted}
        footer_bytes = 0
        for at, reader in enumerate(map(ParquetReader, files.files)):  # threads only slow this
            if not at:
                self.names, self.labels = files.names(0, reader.names), reader.labels
            files.check_names(at, reader.names, self.names)
            parts = _parts(at, reader)
            for name, gap in _gaps(reader, told).items():
                told[name].append(gap)
            footer_bytes += reader.footer.serialized_size
            if len(parts) < 2 and footer_bytes > _FOOTER_BYTES:
                reader.footer = None
            self.readers.append(reader)
            self.parts += parts
        self.gaps = {
            name: any(own) for name, own in told.items() if any(own) or len(own) == len(files.files)
        }

    def select(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        cells = sum(part.rows for part in self.parts) * len(names)
        if len(self.readers) == 1 and not self.files.keys[0] and source.worth_loading(cells):
            return FileTable(self.readers[0]).select(names, identifiers)
        return super().select(names, identifiers)

    def scan(self, names: Sequence[str], identifiers: Collection[str]) -> scan.Scan:
        return _ParquetScan(self, names, frozenset(identifiers))


def _parts(at: int, reader: ParquetReader) -> list[_Part]:
    parts, first, offset, rows = [], 0, 0, 0
    count = reader.footer.num_row_groups
    for group in range(count):
        rows += reader.footer.row_group(group).num_rows
        if rows >= scan.PART_ROWS or group == count - 1:
            parts.append(_Part(at, range(first, group + 1), offset, rows))
            first, offset, rows = group + 1, offset + rows, 0
    return parts or [_Part(at, range(0), 0, 0)]


def _gaps(reader: ParquetReader, names: Collection[str]) -> dict[str, bool]:
    """Whether each of `names` has a null, for those of which the footer tells."""
    footer, found = reader.footer, {}
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    for position in range(footer.num_columns):
        if (name := footer.schema.column(position).path) in names:
            counted = (group.column(position).statistics for group in groups)
            counts = [None if own is None else own.null_count for own in counted]
            if any(counts) or not (None in counts or reader.file.missing or reader.file.duplicates):
                found[name] = any(counts)
    return found


class _ParquetScan(scan.LocalScan):
    def __init__(
        self, table: ParquetFiles, names: Sequence[str], identifiers: frozenset[str]
    ) -> None:
        self.table, self.identifiers = table, identifiers
        self.title, self.gaps = table.files.title, table.gaps
        self.types: dict[str, pa.DataType] = {}
        self.keys: dict[str, Column] = {}  # a value for each file
        for name in names:
            if all(name in reader.names for reader in table.readers):
                found = {r.type_of(name): r.file.name for r in reversed(table.readers)}
                self.types[name] = common_type(name, found)
            else:
                self.keys[name] = table.files.key_column(name, name in identifiers)
        self.kinds = {
            n: kind_of_type(self.types[n]) if n in self.types else kind_of(self.keys[n])
            for n in names
        }

    @functools.cached_property
    def sizes(self) -> Sequence[int]:
        return [part.rows for part in self.table.parts]

    def widen(self, names: Sequence[str], identifiers: Collection[str]) -> scan.Scan:
        labels = self.identifiers | set(names).intersection(identifiers)
        return _ParquetScan(self.table, [*self.kinds, *names], labels)

    def check(self) -> None:
        for reader in self.table.readers:
            reader.stored.check()

    def batches(self, part: int) -> Iterator[Batch]:
        own, step = self.table.parts[part], block_rows(len(self.kinds))
        reader = self.table.readers[own.file]
        with ExitStack() as stack:
            if 0 < own.rows <= min(scan.TINY_ROWS, step) and self.types:
                table = reader.at_once(own.groups, list(self.types))
                cursors = _Cursors(lambda name: iter(table[name].chunks), own.rows)
            else:
                cursors = _Cursors(stack.enter_context(reader.row_groups(own.groups, step)), step)
            for number, first in enumerate(range(0, max(own.rows, 1), step)):
                count, start = min(step, own.rows - first), self.starts[part] + first
                read = functools.partial(self._column, own.file, cursors, number, count)
                index = pd.RangeIndex(start, start + count)
                yield Batch(
                    self.kinds, read, index, part, first, reader.file.name, own.offset + first
                )

    def _column(self, file: int, cursors: _Cursors, number: int, count: int, name: str) -> Column:
        if name in self.keys:
            return spread(self.keys[name], file, count)
        reader = self.table.readers[file]
        try:
            values = cursors.read(name, number, count)
        except Exception:
            with reader.stored.guard():  # it looks at the file, which costs too much every time
                raise
        if len(values) != count or (values.null_count and self.gaps.get(name) is False):
            raise DataError(
                f"{reader.file.name} is damaged: column {name!r} does not have the values that "
                "the file's footer counts. Save it again."
            )
        what = f"Column {name!r} of {reader.file.name}"
        return as_type(values, self.types[name], name in self.identifiers, what)


class _Cursors:
    """Reads each column forward from where it was left, so that unused columns cost nothing."""

    def __init__(self, begin: Callable[[str], Iterator[pa.Array]], step: int) -> None:
        self.begin, self.step = begin, step
        self.open: dict[str, Iterator[tuple[int, pa.Array | pa.ChunkedArray]]] = {}

    def read(self, name: str, number: int, count: int) -> pa.Array | pa.ChunkedArray:
        """A batch of `count` rows, later than any that has been read; empty if there is none."""
        if count and name not in self.open:
            self.open[name] = enumerate(rebatched(self.begin(name), self.step))
        for at, values in self.open[name] if count else ():
            if at == number:
                return values
        return pa.nulls(0)
