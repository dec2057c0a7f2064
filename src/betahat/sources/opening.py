"""Recognising what the caller passed as `data`."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.base import Table
from betahat.sources.files import File, open_file
from betahat.sources.files.options import COMPRESSED
from betahat.sources.frames import ArrowTable, DictTable, FileTable, PandasTable, PolarsTable

WHOLE_BYTES = 2**26  # a file of text up to this size is read whole


def open_table(data: Any, wanted: Collection[str]) -> Table:
    """Open `data`. `wanted` are the columns that the model names, which locate a file's header."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, Mapping):
        return DictTable(data)
    if isinstance(data, str | os.PathLike | File):
        return _open_files(_file(data), wanted)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictTable({name: data[name] for name in data.dtype.names})
    several = isinstance(data, list | tuple) and data
    if several and all(isinstance(path, str | os.PathLike | File) for path in data):
        return _open_files(list(map(_file, data)), wanted)
    # By name, so that no library is imported to learn that the data is not its own.
    classes = {(t.__module__.lstrip("_").partition(".")[0], t.__name__) for t in type(data).__mro__}
    if ("polars", "DataFrame") in classes:
        return PolarsTable(data)
    if ("polars", "LazyFrame") in classes or ("duckdb", "DuckDBPyRelation") in classes:
        from betahat.sources.streams.queries import DuckQuery, PolarsQuery

        return PolarsQuery(data) if ("polars", "LazyFrame") in classes else DuckQuery(data)
    if ("dask", "DataFrame") in classes:
        from betahat.sources.streams.cluster import DaskFrame

        return DaskFrame(data)
    if isinstance(data, Iterator | pa.RecordBatchReader):
        raise DataError(
            f"`data` is a {type(data).__name__}, which can be read only once, and a fit reads its "
            "data several times. Pass the path of the file, or write the rows to Parquet first."
        )
    raise DataError(
        f"`data` is a {type(data).__name__}, which has no named columns that betahat can read. "
        "Pass a pandas, polars or Arrow table, a dict of arrays, a path or glob, a polars "
        "LazyFrame, a DuckDB relation or a Dask frame."
    )


def _file(path: str | os.PathLike[str] | File) -> File:
    return path if isinstance(path, File) else File(path)


def _open_files(given: File | list[File], wanted: Collection[str]) -> Table:
    from betahat.sources.streams.paths import FileSet, find_files

    files = find_files(given)
    if files is None:
        assert isinstance(given, File)
        if not _is_large(given):
            return FileTable(open_file(given, wanted))
        files = FileSet(given.name, [given], [{}])
    if files.files[0].kind == "parquet":
        from betahat.sources.streams.parquet import ParquetFiles

        return ParquetFiles(files, wanted)
    from betahat.sources.streams.parsed import ParsedFiles

    return ParsedFiles(files, wanted)


def _is_large(file: File) -> bool:
    """Whether one file may be too large to read whole. Parquet's own footer will say."""
    path = os.path.expanduser(file.path)
    if file.path == "-" or not os.path.isfile(path):
        return False
    packed = path.lower().endswith(COMPRESSED)
    if file.kind == "parquet":
        return not packed
    return file.kind in ("csv", "arrow") and os.path.getsize(path) * (1 + 3 * packed) > WHOLE_BYTES
