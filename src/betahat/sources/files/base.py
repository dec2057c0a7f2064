"""What every file reader does, and the one place that opens files and words their failures."""

from __future__ import annotations

import io
import math
import os
import stat
import sys
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from betahat.errors import BetahatError, DataError, FormulaError, listing, suggestion
from betahat.numerics.threads import map_ordered
from betahat.sources.files.options import File, option

Piece = Callable[[], pa.Table]

_TITLES = {"csv": "text", "spss": "SPSS", "sas": "SAS"}


class Stored:
    """A file's bytes, to be read any number of times, and proof that they have not changed."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.path = os.path.join(os.getcwd(), os.path.expanduser(file.path))
        self.held: bytes | None = None  # a pipe can be read only once
        if file.path == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise DataError("Nothing is piped to standard input. Give a file's path instead.")
            self.held = sys.stdin.buffer.read()
        else:
            with self._reachable():
                status = os.stat(self.path)
                self.stamp = _stamp(status)
                if stat.S_ISDIR(status.st_mode):
                    raise DataError(f"{file.name} is a folder. Give the path of a data file.")
                if stat.S_ISFIFO(status.st_mode):
                    self.held = Path(self.path).read_bytes()
        if not (status.st_size if self.held is None else self.held):
            raise DataError(f"{file.name} is empty.")

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise DataError(f"There is no file {self.file.name}.{self._hint()}") from None
        except (OSError, ValueError) as error:
            if isinstance(error, BetahatError):
                raise
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"Cannot open {self.file.name}: {cause}.") from None

    def _hint(self) -> str:
        if "://" in self.file.name:
            return " Only local files are read: download it first."
        path = Path(self.path)
        near = suggestion(path.name, (entry.name for entry in path.parent.glob("*")))
        return f" {near}" if near.startswith("Did") else ""

    @property
    def size(self) -> int:
        """The bytes as they are stored."""
        return self.stamp[0] if self.held is None else len(self.held)

    def check(self) -> None:
        """Refuse to go on if the file is not the one that was opened."""
        if self.held is None:
            with self._reachable():
                changed = _stamp(os.stat(self.path)) != self.stamp
            if changed:
                raise DataError(f"{self.file.name} has changed since it was opened. Fit again.")

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Check the file before and after some reading, and word a library's failure in a line."""
        self.check()
        try:
            yield
        except BetahatError, MemoryError:
            self.check()
            raise
        except Exception as error:  # each library has its own exceptions for a broken file
            self.check()
            kind = self.file.kind
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
            raise DataError(
                f"Cannot read {self.file.name} as {_TITLES.get(kind, kind.title())}: it is cut "
                f"off, damaged or in another format ({cause[:160]}). Save it again, or name its "
                f"format as in {option('format', 'stata' if kind == 'csv' else 'csv')}."
            ) from error
        self.check()

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The bytes as a stream, decompressed."""
        from xopen import xopen

        with ExitStack() as stack:
            raw: Any = io.BytesIO(self.held or b"")
            if self.held is None:
                with self._reachable():
                    named = stack.enter_context(open(self.path, "rb", buffering=0))
                # Given no name, xopen goes by the content: a browser may unpack a .gz in place.
                raw = stack.enter_context(open(named.fileno(), "rb", closefd=False))
            piped_lz4 = (self.held or b"").startswith(b"\x04\x22\x4d\x18")  # unknown to xopen
            match ".lz4" if piped_lz4 else self.file.compression:
                case ".zip":
                    stream = self._member(stack.enter_context(zipfile.ZipFile(raw)))
                case ".lz4":
                    stream = pa.CompressedInputStream(raw, "lz4")
                case _:
                    stream = xopen(raw, "rb", threads=0)
            yield stack.enter_context(stream)

    def _member(self, archive: zipfile.ZipFile) -> Any:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not PurePath(name).name.startswith(".")
        ]
        if len(names) != 1:
            held = listing(names) or "nothing"
            raise DataError(f"{self.file.name} holds {held}. Unzip it and give one data file.")
        return archive.open(names[0])

    def seekable(self) -> str | io.BytesIO:
        """The path, or the bytes in memory where a library could not seek in the file itself."""
        if self.held is None and not self.file.compression:
            with self._reachable(), open(self.path, "rb", buffering=0):
                return self.path
        with self.open() as stream:
            return io.BytesIO(stream.read())


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


class Reader(ABC):
    """An opened file. It holds no handle, so it pickles, and each read starts afresh.

    Every read gives the same rows in the same order, whichever columns it asks for.
    """

    names: list[str]
    labels: dict[str, str]

    def __init__(self, file: File) -> None:
        self.file = file
        self.stored = Stored(file)
        self.labels = {}
        self._positions: dict[str, list[int]] = {}

    def _name_columns(self, header: Sequence[str]) -> None:
        for position, name in enumerate(header):
            if name:
                self._positions.setdefault(name, []).append(position)
        self.names = list(self._positions)

    def _position(self, name: str) -> int:
        """Where a column stands in the file. A shared name is a fault only when it is used."""
        if name not in self._positions:
            raise FormulaError(
                f"{self.file.name} has no column {name!r}. {suggestion(name, self.names)}"
            )
        found = self._positions[name]
        if len(found) > 1 and self.file.duplicates is None:
            raise DataError(
                f"{self.file.name}: columns {listing(at + 1 for at in found)} have the same name, "
                f"{name!r}. Rename one, or choose with {option('duplicates', 'first', 'last')}."
            )
        return found[-1 if self.file.duplicates == "last" else 0]

    @abstractmethod
    def pieces(self, columns: Sequence[str], identifiers: Collection[str]) -> Iterator[Piece]:
        """The file in order, as calls that each give some rows and may run on any thread.

        Numbers may be integers in one piece and floats in the next. Identifiers may be integers
        in one piece and text in the next; the integers then stand for their own digits.
        """

    def likely_rows(self) -> float:
        """About how many rows there are, or infinity where only reading them all would tell."""
        return math.inf

    def levels(self, name: str, distinct: pa.Array, identifier: bool) -> pa.Array:
        """What each distinct text of a column stands for, once all of them have been seen."""
        return distinct

    def read(self, columns: Sequence[str], identifiers: Collection[str]) -> pa.Table:
        """Whole columns, with missing values as nulls. `identifiers` keep every digit."""
        return pa.concat_tables(self._parts(columns, identifiers))

    def _parts(self, columns: Sequence[str], identifiers: Collection[str]) -> list[pa.Table]:
        with self.stored.guard():
            pieces = self.pieces(columns, identifiers)
            first = list(islice(pieces, 2))  # a list of one is run on this thread
            every = chain(first, pieces) if len(first) > 1 else first
            parts = list(map_ordered(lambda piece: piece(), every))
        if not any(part.num_rows for part in parts):
            raise DataError(f"{self.file.name} has column names but no rows of data.")
        return parts
