"""What runs on Dask's workers.

A task changes nothing that it is given, so one that runs again after a worker dies is harmless.
"""

from __future__ import annotations

import copy
import functools
import io
import pickle
import threading
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.errors import listing
from betahat.numerics.threads import single_blas
from betahat.sources.base import Batch, ByRow, total
from betahat.sources.columns import Column, Kind, from_pandas, kind_of
from betahat.sources.memory import block_rows
from betahat.sources.streams.levels import value_hashes
from betahat.sources.streams.scan import Task

TITLE = "the Dask frame"

# A partition's number, its rows, and a checksum of each column.
Receipt = tuple[int, int, dict[str, int]]

_own = threading.local()


class Unlike(Exception):
    """A partition, by number, is not what the frame says it is; and the rest of that sentence."""


def pack(
    task: Task[Any], kinds: Mapping[str, Kind], dtypes: Mapping[str, Any]
) -> tuple[bytes, list[NDArray[Any]]]:
    """The bytes of a `Job`, and the arrays by row that were left out of it."""
    arrays: list[NDArray[Any]] = []

    class Packer(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, ByRow):
                return super().reducer_override(value)
            arrays.append(value.values)
            return _OwnRows, (len(arrays) - 1,)

    packed = io.BytesIO()
    Packer(packed).dump((task, dict(kinds), dict(dtypes)))
    return packed.getvalue(), arrays


class Job:
    """A pass, which a worker unpickles once for all its tasks.

    It moves between workers as bytes: Dask waits for ever on a value that it cannot move, whereas a
    task that cannot unpickle it raises.
    """

    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.packed,)

    @functools.cached_property
    def contents(self) -> Any:
        """What `pack` was given."""
        return pickle.loads(self.packed)


@dataclass(frozen=True)
class _OwnRows:
    """Stands for a `ByRow`, in a job that all of a worker's tasks share."""

    number: int

    def __getitem__(self, span: slice) -> NDArray[Any]:
        start, arrays = _own.rows
        return arrays[self.number][span.start - start : span.stop - start]


def run(
    job: Job, part: int, frame: pd.DataFrame, start: int, *arrays: NDArray[Any]
) -> tuple[list[Receipt], Any]:
    """Do a job on one partition, given its rows of the job's arrays, which begin at `start`."""
    task, kinds, dtypes = job.contents
    if list(map(str, frame.columns)) != list(kinds):
        raise Unlike(part, f"has the columns {listing(frame.columns)}, not {listing(kinds)}.")
    columns = {
        name: _conformed(name, series, kinds[name], dtypes[name], part)
        for name, (_, series) in zip(kinds, frame.items())
    }
    step, origin = block_rows(len(kinds)), f"partition {part} of {TITLE}"
    sums = {name: _checksum(column) for name, column in columns.items()}

    def batch(first: int) -> Batch:
        rows = slice(first, first + step)
        index = frame.index[rows]
        return Batch(kinds, lambda name: columns[name][rows], index, part, first, origin, first)

    _own.rows = start, arrays
    try:
        with single_blas():
            return [(part, len(frame), sums)], task(map(batch, range(0, max(len(frame), 1), step)))
    finally:
        del _own.rows


def _conformed(name: str, series: pd.Series, kind: Kind, dtype: Any, part: int) -> Column:
    column = from_pandas(series)
    if series.dtype == dtype and dtype != np.dtype("O"):
        return column
    if series.isna().all():
        return np.full(len(series), np.nan)
    if (own := kind_of(column)) != kind:
        raise Unlike(
            part,
            f"holds {own} values in column {name!r}, where the frame says {kind}. Give the column "
            "one type, with astype.",
        )
    return from_pandas(series.astype(dtype)) if kind == "time" else column  # in one unit


def _checksum(column: Column) -> int:
    plain = isinstance(column, np.ndarray) and column.dtype.kind in "fiub"
    return zlib.crc32(np.ascontiguousarray(column if plain else value_hashes(column)).data)


def add(first: Any, *others: Any) -> Any:
    """The sum of some results, which stay as they are."""
    return total([copy.deepcopy(first), *others])


def nothing(_: object) -> int:
    """A result that takes no room."""
    return 0


def object_kinds(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, Kind]:
    """What each of a partition's columns holds, if it has a value."""
    columns = zip(names, (series for _, series in frame.items()))
    return {name: kind_of(from_pandas(own)) for name, own in columns if own.notna().any()}
