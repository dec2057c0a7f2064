"""Columns that are costly or unsafe to make twice, kept in a temporary file for the later passes.

Parsing text is ten times slower than a pass, and a query may give its rows in another order, or no
rows at all, when it runs again.
"""

from __future__ import annotations

import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.base import Batch
from betahat.sources.columns import Column, Kind
from betahat.sources.streams.scan import LocalScan

HELD_BYTES = 2**25  # a spool stays in memory up to this size

type Entry = pa.ChunkedArray | tuple[int, int]  # values, or their offset and length in a file


class Spool:
    """Arrays that one thread puts, and any then get. The file has no name, so it never stays."""

    def __init__(self) -> None:
        self.held = 0
        self.file: IO[bytes] | None = None
        self.lock = threading.Lock()

    def put(self, values: pa.ChunkedArray | pa.Array) -> Entry:
        """Keep some values."""
        table = pa.table({"": values})
        if self.file is None and self.held + table.nbytes <= HELD_BYTES:
            self.held += table.nbytes
            # A copy, since a query's result may be a view of the caller's own array.
            return pa.chunked_array(
                [pa.concat_arrays(table[0].chunks or [pa.nulls(0, values.type)])]
            )
        try:
            with self.lock:
                if self.file is None:
                    self.file = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, _close, self.file)
                offset = self.file.seek(0, os.SEEK_END)
                with pa.ipc.new_stream(self.file, table.schema) as writer:
                    writer.write_table(table)
                self.file.flush()
                return offset, self.file.tell() - offset
        except OSError as error:
            raise DataError(
                f"Cannot keep the model's columns in a temporary file ({error.strerror or error}). "
                "Set TMPDIR to a folder with more room, or save the data as Parquet, which is "
                "read in place."
            ) from None

    def get(self, entry: Entry) -> pa.ChunkedArray:
        """The values that `put` gave this entry for."""
        if not isinstance(entry, tuple):
            return entry
        assert self.file is not None
        buffer = pa.allocate_buffer(entry[1])
        if hasattr(os, "preadv"):  # forked processes share the file's position
            count = os.preadv(self.file.fileno(), [buffer], entry[0])
        else:
            with self.lock:
                self.file.seek(entry[0])
                count = self.file.readinto(buffer)  # type: ignore[attr-defined]
        return pa.ipc.open_stream(buffer[:count]).read_all()[0]


def _close(file: IO[bytes]) -> None:
    try:
        file.close()
    except OSError:  # flushing to a full disk, which `put` has reported
        return


@dataclass(frozen=True, slots=True)
class Piece:
    """Some rows of a spooled stream."""

    rows: int
    origin: str
    offset: int  # of the first row in its origin


@dataclass(frozen=True, eq=False)
class Spooled:
    """Columns in a spool: for each one, the function from a piece's number to its values."""

    pieces: Sequence[Piece]
    kinds: Mapping[str, Kind]
    columns: Mapping[str, Callable[[int], Column]]
    gaps: dict[str, bool]  # see `Source.gaps`

    def __or__(self, other: Spooled) -> Spooled:
        kinds, columns = {**self.kinds, **other.kinds}, {**self.columns, **other.columns}
        return Spooled(self.pieces, kinds, columns, self.gaps | other.gaps)


class SpoolScan(LocalScan):
    """A scan of a spool. A pickle leaves the spool behind, and `again` then says what follows."""

    def __init__(self, title: str, spooled: Spooled, identifiers: Collection[str]) -> None:
        self.title, self.identifiers = title, frozenset(identifiers)
        self.pieces, self.kinds, self.gaps = spooled.pieces, spooled.kinds, spooled.gaps
        self.spooled = spooled

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "spooled"}

    @functools.cached_property
    def spooled(self) -> Spooled:
        """The columns."""
        return self.again()

    def again(self) -> Spooled:
        """The columns, after a pickle."""
        raise DataError(
            f"A pickled fit does not hold the rows of {self.title}. Its coefficients and errors "
            "still stand; for anything that needs the rows, fit the model again."
        )

    @functools.cached_property
    def sizes(self) -> Sequence[int]:
        return [piece.rows for piece in self.pieces]

    def check(self) -> None:
        self.spooled  # noqa: B018

    def batches(self, part: int) -> Iterator[Batch]:
        piece, columns, start = self.pieces[part], self.spooled.columns, self.starts[part]
        index = pd.RangeIndex(start, start + piece.rows)
        yield Batch(
            self.kinds, lambda name: columns[name](part), index, part, 0, piece.origin, piece.offset
        )
