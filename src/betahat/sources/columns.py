"""A raw column, whatever library it came from, and the few things that we ask of one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from betahat.numerics.arrays import Mask

# Arrow data is wrapped, uncopied, in pandas' ArrowExtensionArray. Only NumPy's may be 2-D.
type Column = NDArray[Any] | ExtensionArray
Kind = Literal["number", "text", "category", "time", "other"]

_MANY_STRINGS = 2**14
_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64"}


def from_arrow(column: pa.ChunkedArray | pa.Array) -> Column:
    """An Arrow column as a Column. A dictionary keeps the order of its levels."""
    if pa.types.is_dictionary(column.type):
        signed = pa.dictionary(pa.int32(), column.type.value_type, column.type.ordered)
        return column.cast(signed).to_pandas().array
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    elif pa.types.is_null(column.type):
        column = column.cast(pa.float64())
    return pd.arrays.ArrowExtensionArray(column)


def from_pandas(series: pd.Series | pd.Index) -> Column:
    """A pandas column as a Column, uncopied."""
    if isinstance(series.dtype, pd.SparseDtype):
        return np.asarray(series)
    if isinstance(series.dtype, pd.IntervalDtype):
        return pd.Categorical(series)
    if isinstance(series.dtype, pd.ArrowDtype):
        return from_arrow(series.array.__arrow_array__())
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
    return series.values if plain else series.array


def as_labels(column: Column) -> Column:
    """A column that only tells groups apart. Many Python strings are searched faster in Arrow."""
    many = type(column) is np.ndarray and column.dtype == object and len(column) >= _MANY_STRINGS
    if many and column.ndim == 1 and pd.api.types.infer_dtype(column) == "string":
        # A lone surrogate has no UTF-8, and Arrow does not take a float32 NaN for a gap.
        with suppress(UnicodeError, pa.ArrowTypeError):
            return from_arrow(pa.array(column, pa.large_string(), from_pandas=True))
    return column


def kind_of(column: Column) -> Kind:
    """What a column holds. Booleans are numbers, and so are Python's numbers of every type."""
    dtype = column.dtype
    if dtype.kind in "fiub":
        return "number"
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return "time"
    if dtype.kind in "UST" or isinstance(dtype, pd.StringDtype):
        return "text"
    if isinstance(dtype, pd.ArrowDtype):
        held = dtype.pyarrow_dtype
        if pa.types.is_binary(held) or pa.types.is_large_binary(held):
            return "text"
        return (
            "number" if pa.types.is_decimal(held) else "time" if pa.types.is_time(held) else "other"
        )
    if dtype.kind != "O":
        return "other"
    inferred = pd.api.types.infer_dtype(column.ravel(), skipna=True)
    if inferred in _NUMBERS or inferred in _TIMES:
        return "number" if inferred in _NUMBERS else "time"
    present = () if inferred == "string" else column.ravel()[~pd.isna(column.ravel())]
    types = set(map(type, present))
    if types and all(hasattr(t, "__float__") and not issubclass(t, str) for t in types):
        return "number"
    return "other" if types & {list, dict, set, np.ndarray, complex} else "text"


def numbers(column: Column) -> NDArray[Any]:
    """A numeric column as a NumPy array, uncopied and in its own type where it can be.

    Missing values come as NaN.
    """
    if isinstance(column, np.ndarray):
        if column.dtype.kind != "O":
            return column
        cells = np.where(pd.isna(column), np.nan, column)
        try:
            return cells.astype(np.float64)
        except OverflowError:  # an integer past float64 is infinite there, and is refused as such
            return np.vectorize(lambda cell: float(Decimal(cell)), [float])(cells)
    if isinstance(column, pd.arrays.ArrowExtensionArray):
        chunks = column.__arrow_array__()
        if pa.types.is_decimal(chunks.type) or pa.types.is_boolean(chunks.type):
            chunks = chunks.cast(pa.float64())
        return chunks.to_numpy()
    if column.isna().any():
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.to_numpy(column.dtype.numpy_dtype)


def missing(column: Column) -> Mask | None:
    """Which rows are null or NaN, or None if the type cannot hold either."""
    if column.dtype.kind == "f":
        found = np.isnan(numbers(column))
    elif isinstance(column, np.ndarray) and column.dtype.kind in "iubUS":
        return None
    elif isinstance(column, pd.arrays.ArrowExtensionArray):
        return column.isna() if column.__arrow_array__().null_count else None
    else:
        found = np.asarray(pd.isna(column))
    return found.any(axis=1) if found.ndim == 2 else found


def private_copy(column: Column) -> Column:
    """A copy that shares no changeable memory with the caller's."""
    if isinstance(column, pd.arrays.ArrowExtensionArray) and column.dtype.kind in "fiu":
        chunks = column.__arrow_array__()  # may be a view of the caller's NumPy array
        if column.dtype.kind == "f" or not chunks.null_count:
            return chunks.to_numpy().copy()
        return pd.arrays.ArrowExtensionArray(pa.concat_arrays(chunks.chunks))
    return column.copy()


def private_copies(columns: Mapping[str, Column]) -> dict[str, Column]:
    """`private_copy` of each. Floats share one allocation, whose pages come ten times as fast."""
    plain = {
        name: column
        for name, column in columns.items()
        if type(column) is np.ndarray and column.ndim == 1 and column.dtype == np.float64
    }
    copies = dict(zip(plain, np.array(list(plain.values()))))
    return {k: copies[k] if k in copies else private_copy(v) for k, v in columns.items()}
