"""Parquet and Arrow files. Their columns carry types, so they are taken as they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from betahat.sources.files.base import Piece, Reader
from betahat.sources.files.missing import blank_codes
from betahat.sources.files.options import File

BATCH_ROWS = 1 << 20
_BUFFER_BYTES = 1 << 16  # without a buffer, Arrow reads a row group's whole column at once


class _ColumnarReader(Reader):
    def _describe(self, schema: pa.Schema) -> None:
        self.types: list[pa.DataType] = schema.types
        # pandas stores its index as columns of its own naming, which `y ~ .` must not take.
        self._name_columns(["" if n.startswith("__index_level_") else n for n in schema.names])
        for field in schema:
            if label := (field.metadata or {}).get(b"label"):
                self.labels[field.name] = label.decode(errors="replace")

    def _source(self) -> Any:
        source = self.stored.seekable()
        return pa.OSFile(source) if isinstance(source, str) else pa.BufferReader(source.getvalue())

    def _chosen(self, rows: pa.Table | pa.RecordBatch, columns: Sequence[str]) -> pa.Table:
        which = -1 if self.file.duplicates == "last" else 0
        found = {
            name: rows.column(rows.schema.get_all_field_indices(name)[which]) for name in columns
        }
        return pa.table({name: blank_codes(values, self.file) for name, values in found.items()})


class ParquetReader(_ColumnarReader):
    """A Parquet file, of which only the columns asked for are decoded."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self.stored.guard(), self._source() as source:
            parquet = self._parquet(source)
            self._describe(parquet.schema_arrow)
        self.footer = parquet.metadata  # may be set to None, to be read again when it is needed

    def _parquet(self, source: Any, **options: Any) -> Any:
        import pyarrow.parquet as pq

        # Buffering ahead would hold the whole file in memory.
        return pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True, **options)

    def type_of(self, name: str) -> pa.DataType:
        """A column's type."""
        return self.types[self._position(name)]

    def at_once(self, groups: Sequence[int], columns: Sequence[str]) -> pa.Table:
        """These row groups, decoded on the calling thread. For few rows, one call is quickest."""
        with self.stored.guard(), self._source() as source:
            parquet = self._parquet(source, metadata=self.footer)
            rows = parquet.read_row_groups(groups, columns, use_threads=False)
        plain = rows.column_names == columns and not self.file.missing
        return rows if plain else self._chosen(rows, columns)

    @contextmanager
    def row_groups(
        self, groups: Sequence[int], rows: int
    ) -> Iterator[Callable[[str], Iterator[pa.Array]]]:
        """A function that reads one column of these row groups, up to `rows` at a time.

        It decodes on the calling thread, and its failures are for `stored.guard` to word.
        """

        def column(name: str) -> Iterator[pa.Array]:
            batches = parquet.iter_batches(rows, groups, [name], use_threads=False)
            for batch in batches:
                plain = batch.num_columns == 1 and not self.file.missing
                yield from batch.columns if plain else self._chosen(batch, [name])[0].chunks

        with ExitStack() as stack:
            with self.stored.guard():
                source = stack.enter_context(self._source())
                parquet = self._parquet(source, metadata=self.footer, buffer_size=_BUFFER_BYTES)
            yield column
        self.stored.check()

    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        for name in columns:
            self._position(name)
        with self.stored.guard(), self._source() as source:
            for batch in self._parquet(source).iter_batches(BATCH_ROWS, columns=list(columns)):
                yield partial(self._chosen, batch, columns)


class ArrowReader(_ColumnarReader):
    """An Arrow file (Feather) or a saved Arrow stream."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self.stored.guard(), self._source() as source:
            self.indexed = source.read_at(6, 0) == b"ARROW1"
            self._describe(self._ipc(source, None).schema)

    def _ipc(self, source: Any, positions: list[int] | None) -> Any:
        source.seek(0)
        opener = pa.ipc.open_file if self.indexed else pa.ipc.open_stream
        return opener(source, options=pa.ipc.IpcReadOptions(included_fields=positions))

    def likely_rows(self) -> float:
        if not self.indexed or self.file.compression:
            return math.inf
        with self.stored.guard(), self._source() as source:
            ipc = self._ipc(source, [0])
            return ipc.num_record_batches and ipc.num_record_batches * len(ipc.get_batch(0))

    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        positions = [self._position(name) for name in columns]
        with self.stored.guard(), self._source() as source:
            ipc = self._ipc(source, positions)
            for batch in map(ipc.get_batch, range(ipc.num_record_batches)) if self.indexed else ipc:
                batch.validate(full=True)  # the format has no checksum
                yield partial(self._chosen, batch, columns)
