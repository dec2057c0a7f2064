"""Recognising what the caller passed as `data`."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.base import Table
from betahat.sources.files import File, open_file
from betahat.sources.frames import ArrowTable, DictTable, FileTable, PandasTable, PolarsTable


def open_table(data: Any, wanted: Collection[str]) -> Table:
    """Open `data`. `wanted` are the columns that the model names, which locate a file's header."""
    if isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if isinstance(data, Mapping):
        return DictTable(data)
    if isinstance(data, str | os.PathLike | File):
        return FileTable(open_file(data if isinstance(data, File) else File(data), wanted))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowTable(pa.table(data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return DictTable({name: data[name] for name in data.dtype.names})
    if any(f"{t.__module__}.{t.__name__}" == _POLARS for t in type(data).__mro__):
        return PolarsTable(data)
    raise DataError(
        f"`data` is a {type(data).__name__}, which has no named columns that betahat can read. "
        "Pass a pandas, polars or Arrow table, a dict of arrays, or the path of a file."
    )


_POLARS = "polars.dataframe.frame.DataFrame"
