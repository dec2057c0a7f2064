"""The in-memory tables: pandas, polars, Arrow, dicts of arrays, and files that are read whole."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betahat.errors import DataError
from betahat.sources.columns import Column, from_arrow, from_pandas
from betahat.sources.memory import SMALL_CELLS, MemoryTable


class PandasTable(MemoryTable):
    """A pandas frame as it is now: a later write to it makes a copy."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame.copy(deep=False)
        self.names = _names(frame.columns)
        self.index = self.frame.index
        levels = (name for name in self.index.names if isinstance(name, str))
        self.index_names = [name for name in levels if name not in self.names]
        self.names += self.index_names
        self.labels = dict(frame.attrs.get("variable_labels") or {})

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        places = dict(zip(self.names, range(len(self.names))))
        return {name: self._column(places[name]) for name in names}

    def _column(self, place: int) -> Column:
        if self.index_names and place >= len(self.frame.columns):
            return from_pandas(self.frame.index.get_level_values(self.names[place]))
        # Making a Series of each column would be a fifth of a small fit, so take the array itself.
        array = getattr(self.frame, "_get_column_array", lambda place: None)(place)
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
            return array
        if isinstance(array, pd.arrays.ArrowStringArray | pd.Categorical):
            return array
        return from_pandas(self.frame.iloc[:, place])


def _names(columns: pd.Index) -> list[str]:
    held = columns.values
    arrow = isinstance(held, pd.arrays.ArrowStringArray)  # which pandas lists one cell at a time
    return list(map(str, held.__arrow_array__().to_pylist() if arrow else columns.tolist()))


class ArrowTable(MemoryTable):
    """An Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self.names = table.column_names

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        return {name: from_arrow(self.table.column(name)) for name in names}


class PolarsTable(MemoryTable):
    """A polars frame, read through Arrow."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame.clone()
        self.names = frame.columns

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        return from_polars(self.frame[list(names)])


def from_polars(frame: Any) -> dict[str, Column]:
    """The columns of a polars frame. An Enum's levels have an order; a Categorical's are sorted."""
    import polars as pl

    # Arrow has no 128-bit integers, so those go through Python's.
    wide = [name for name, dtype in frame.schema.items() if str(dtype).endswith("Int128")]
    columns = {name: as_column(name, frame[name].to_list()) for name in wide}
    frame = frame.drop(wide) if wide else frame
    for name, dtype, chunks in zip(frame.columns, frame.dtypes, frame.to_arrow().columns):
        column = columns[name] = from_arrow(chunks)
        if dtype == pl.Categorical and isinstance(column, pd.Categorical):
            columns[name] = column.reorder_categories(column.categories.sort_values())
    return columns


class DictTable(MemoryTable):
    """A mapping from names to arrays or lists. A 2-D array is several columns under one name."""

    def __init__(self, arrays: Mapping[Any, Any]) -> None:
        self.arrays = {str(name): values for name, values in arrays.items()}
        self.names = [str(name) for name in arrays]
        plain = {k: v for k, v in self.arrays.items() if isinstance(v, np.ndarray | list)}
        if (
            sum(getattr(values, "size", 0) or len(values) for values in plain.values())
            <= SMALL_CELLS
        ):
            self.arrays |= {name: values.copy() for name, values in plain.items()}

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        for name in names:
            values = self.arrays[name]
            if isinstance(values, pd.Series | pd.DataFrame):
                self.index = values.index if self.index is None else self.index
                if not values.index.equals(self.index):
                    raise DataError(
                        f"Column {name!r} has another index than the other Series, so its rows "
                        "may not line up. Join them with pandas.DataFrame(...) first."
                    )
        return {name: as_column(name, self.arrays[name]) for name in names}


def as_column(name: str, values: Any) -> Column:
    """Anything that holds one value a row, as a Column."""
    if isinstance(values, pd.Series | pd.Index):
        return from_pandas(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow(values)
    if type(values).__module__.startswith("polars.") and hasattr(values, "to_frame"):
        return from_polars(values.to_frame(name))[name]
    if isinstance(values, np.ma.MaskedArray):
        filled = values.data.astype(float if values.dtype.kind == "f" else object)
        values = np.where(np.ma.getmaskarray(values), np.nan, filled)
    if isinstance(values, list | tuple | range) and not (values and np.ndim(values[0])):
        # Through objects, so that large integers beside a None keep their digits.
        series = pd.Series(values, dtype=object)
        return from_pandas(series if series.hasnans else series.infer_objects())
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return from_pandas(pd.Series(values, copy=False))
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of column {name!r} differ in length. Make them equal.") from None
    if array.ndim not in (1, 2):
        raise DataError(
            f"Column {name!r} has {array.ndim} dimensions. Give a list or a 1-D array with one "
            "value a row, or a 2-D array with one column a variable."
        )
    if array.dtype.kind in "mM" and array.ndim == 1:
        return pd.Series(array).array
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class FileTable(MemoryTable):
    """A file, of which the columns in use are read into memory."""

    owned = from_file = True

    def __init__(self, reader: Any) -> None:
        self.reader = reader
        self.names = reader.names
        self.labels = reader.labels

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        return ArrowTable(self.reader.read(names, identifiers)).read(names, identifiers)
