"""polars LazyFrames and DuckDB relations. A query runs once for a fit, into a spool."""

from __future__ import annotations

import functools
import glob
import os
import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betahat.errors import BetahatError, DataError, listing
from betahat.sources.columns import Column
from betahat.sources.files import File
from betahat.sources.files.options import EXTENSIONS
from betahat.sources.memory import block_rows
from betahat.sources.streams.arrow import as_type, common_type, kind_of_type, rebatched
from betahat.sources.streams.budget import room
from betahat.sources.streams.levels import value_hashes
from betahat.sources.streams.paths import find_files
from betahat.sources.streams.progress import Progress
from betahat.sources.streams.scan import Scan
from betahat.sources.streams.source import Stream, end_to_end
from betahat.sources.streams.spool import Entry, Piece, Spool, Spooled, SpoolScan

# A path in a serialised LazyFrame, which is MessagePack: a key, a text's length, and the text.
_PACKED_PATH = re.compile(rb"(?s)\xa5inner(?:[\xa0-\xbf]|\xd9.|\xda..)([ -~]+)")


class Query(Stream):
    """A lazy table of another library. It may give other rows, or none, if it runs again."""

    title: str
    query: Any

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "query": None}

    @abstractmethod
    def run(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """These columns, about `rows` at a time."""

    @abstractmethod
    def paths(self) -> list[str]:
        """The paths and globs that the query reads, as far as they can be told."""

    def failed(self, error: Exception, names: Sequence[str] = ()) -> DataError:
        """The error for a query that its library could not run."""
        cause = " ".join(str(error).split())[:600].rstrip(".")
        with suppress(Exception):  # the library's own words must not be lost to a second failure
            if (fault := _faulty_file(self.paths(), names)) is not None:
                return DataError(f"Cannot read {self.title} ({cause}). {fault}")
        return DataError(f"Cannot read {self.title}: {cause}. Correct the query or its files.")

    def tables(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        """One run, in tables whose sizes do not depend on the library's threads."""
        count = 0
        try:
            with Progress().bar(None, "rows") as advance:
                for table in rebatched(self.run(names, rows), rows):
                    count += table.num_rows
                    yield table
                    advance(table.num_rows)
        except BetahatError, MemoryError:
            raise
        except Exception as error:  # each library has its own exceptions
            if (
                isinstance(error.__context__, KeyboardInterrupt)
                or str(error) == "Query interrupted"
            ):
                raise KeyboardInterrupt from None
            raise self.failed(error, names) from error
        if not count:
            raise DataError(
                f"The data has no rows: {self.title} gave none. Check its filters. If it reads a "
                "stream that can be read only once, such as a RecordBatchReader, that is used up: "
                "make it anew, or save it as Parquet."
            )

    def scan(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        rows = block_rows(len(names))
        return _QueryScan(self, _spooled(self.tables(names, rows), names, self.title), rows)


class PolarsQuery(Query):
    """A LazyFrame, on polars' streaming engine."""

    title = "the polars LazyFrame"

    def __init__(self, frame: Any) -> None:
        import polars as pl

        if tuple(map(int, pl.__version__.split(".")[:2])) < (1, 38):
            raise DataError(
                f"polars {pl.__version__} does not pass on every error of a streamed query. "
                "Upgrade it to 1.38 or later, or pass the result of collect()."
            )
        self.query = frame
        try:
            self.names = frame.collect_schema().names()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise self.failed(error) from error

    def paths(self) -> list[str]:
        # `explain` shows only the first of the files.
        found = _PACKED_PATH.findall(self.query.serialize())
        return [path.decode() for path in found]

    def run(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        import polars as pl

        # By position, since a name such as ^a$ would be taken for a pattern.
        chosen = self.query.select(pl.nth([self.names.index(name) for name in names]))
        for frame in chosen.collect_batches(chunk_size=rows, engine="streaming"):
            table = frame.to_arrow()
            for at, dtype in enumerate(frame.dtypes):
                if dtype == pl.Categorical:  # its levels have no order, so they are sorted
                    table = table.set_column(at, names[at], _sorted_levels(table[at]))
            yield table


def _sorted_levels(values: pa.ChunkedArray) -> pa.Array:
    import pyarrow.compute as pc

    texts = values.cast(pa.large_string()).combine_chunks()
    levels = texts.unique().drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(texts, levels), levels)


class DuckQuery(Query):
    """A DuckDB relation."""

    title = "the DuckDB relation"

    def __init__(self, relation: Any) -> None:
        self.query, self.names = relation, list(relation.columns)

    def paths(self) -> list[str]:
        quoted = re.findall(r"'([^']+)'", self.query.sql_query())
        known = (*EXTENSIONS["parquet"], *EXTENSIONS["csv"])
        return [text for text in quoted if File(text).extension in known]

    def run(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        # By position, so that no name is ever read as SQL.
        positions = ", ".join(f"#{self.names.index(name) + 1}" for name in names)
        with self.query.project(positions).to_arrow_reader(rows) as reader:
            for batch in reader:
                yield pa.table(batch.columns, names=list(names))


def _faulty_file(paths: Sequence[str], names: Sequence[str]) -> DataError | None:
    """Our own readers' complaint about a failed query's files, since its library may name none."""
    from betahat.sources.streams.parquet import ParquetFiles
    from betahat.sources.streams.parsed import ParsedFiles

    together: dict[tuple[str, str], list[str]] = {}  # files of one folder are likely one table
    for path in dict.fromkeys(paths):
        if glob.glob(path, recursive=True):
            together.setdefault((os.path.dirname(path), File(path).kind), []).append(path)
    for own in together.values():
        try:
            files = find_files(list(map(File, own)))
            assert files is not None
            table = (ParquetFiles if files.files[0].kind == "parquet" else ParsedFiles)(files, ())
            used = [name for name in table.names if name in names] or table.names
            table.select(used).reduce(lambda rows: len([rows[name] for name in rows.columns]))
        except DataError as fault:
            return fault
    return None


def _spooled(tables: Iterator[pa.Table], names: Sequence[str], title: str) -> Spooled:
    spool, pieces, gaps, offset = Spool(), [], dict.fromkeys(names, False), 0
    entries: dict[str, list[Entry]] = {name: [] for name in names}
    for table in tables:
        pieces.append(Piece(table.num_rows, title, offset))
        offset += table.num_rows
        for name in names:
            entries[name].append(spool.put(table[name]))
            gaps[name] |= bool(table[name].null_count)
    types = {name: common_type(name, {table[name].type: title}) for name in names}

    def read(name: str, at: int) -> Column:
        return as_type(spool.get(entries[name][at]), types[name], True, f"Column {name!r}")

    kinds = {name: kind_of_type(kind) for name, kind in types.items()}
    return Spooled(pieces, kinds, {name: functools.partial(read, name) for name in names}, gaps)


class _QueryScan(SpoolScan):
    def __init__(self, table: Query, spooled: Spooled, rows: int) -> None:
        super().__init__(table.title, spooled, ())
        self.table, self.rows = table, rows

    def widen(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        """Run the query again for the old columns and the new, and line its rows up with ours."""
        old, every = self.spooled, [*self.kinds, *names]
        if self.table.query is None:
            self.again()
        new = _spooled(self.table.tables(every, self.rows), every, self.title)
        hashes = [functools.partial(_row_hashes, own, list(self.kinds)) for own in (old, new)]
        if new.pieces == old.pieces:
            if all(np.array_equal(hashes[0](at), hashes[1](at)) for at in self.parts):
                return _QueryScan(self.table, new, self.rows)
            if sum(self.sizes) * (48 + 32 * len(names)) <= room():
                before, after = (np.concatenate(list(map(own, self.parts))) for own in hashes)
                ours, theirs = np.argsort(before), np.argsort(after)
                # Rows that are alike in all the old columns may change places.
                if np.array_equal(before[ours], after[theirs]):
                    order = np.empty_like(ours)
                    order[ours] = theirs
                    return _QueryScan(
                        self.table, old | self._reordered(new, names, order), self.rows
                    )
        raise DataError(
            f"To get {listing(names)}, {self.title} was run again, and its rows were not those of "
            "the fit, or not in their order. Pass the option when you fit the model."
        )

    def _reordered(self, new: Spooled, names: Sequence[str], order: np.ndarray) -> Spooled:
        columns = {n: end_to_end(list(map(new.columns[n], self.parts)))[order] for n in names}
        starts = self.starts
        readers = {
            name: lambda at, own=own: own[starts[at] : starts[at + 1]]
            for name, own in columns.items()
        }
        return Spooled(new.pieces, {name: new.kinds[name] for name in names}, readers, new.gaps)


def _row_hashes(spooled: Spooled, names: Sequence[str], at: int) -> np.ndarray:
    hashes = np.zeros(spooled.pieces[at].rows, np.uint64)
    for name in names:
        hashes = pd.util.hash_array(
            hashes + value_hashes(spooled.columns[name](at)), categorize=False
        )
    return hashes
