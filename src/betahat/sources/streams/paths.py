"""Sets of files: globs, lists and partitioned folders, and the columns that their paths hold."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from betahat.errors import DataError, listing
from betahat.sources.columns import Column
from betahat.sources.files import File
from betahat.sources.streams.arrow import column_of

_WILD = re.compile(r"[*?[]")
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
_NOT_DATA = re.compile(
    r"(?i)(readme|licen[sc]e)(\.\w+)?|thumbs\.db|.*\.(md|json|ya?ml|crc|log|pdf)"
)


@dataclass(frozen=True, eq=False)
class FileSet:
    """Files of one format in order, each with the `key=value` pairs in its folders' names."""

    title: str
    files: Sequence[File]
    keys: Sequence[Mapping[str, str]]

    def names(self, at: int, own: Sequence[str]) -> list[str]:
        """The columns of a file that has `own` inside it."""
        return [*own, *(key for key in self.keys[at] if key not in own)]

    def check_names(self, at: int, own: Sequence[str], first: Sequence[str]) -> None:
        """Refuse a file whose columns are not `first`, those of the first file, in some order."""
        names = self.names(at, own)
        lacking = [name for name in first if name not in set(names)] if names != first else []
        extra = [name for name in names if name not in set(first)] if names != first else []
        if lacking or extra:
            faults = [f"lacks {listing(lacking)}"] * bool(lacking)
            faults += [f"has {listing(extra)} too"] * bool(extra)
            raise DataError(
                f"The parts have different columns: beside {self.files[0].name}, "
                f"{self.files[at].name} {' and '.join(faults)}. Correct the file or narrow the "
                "pattern; or select the common columns in a DuckDB relation or a polars LazyFrame."
            )

    def key_column(self, name: str, identifier: bool) -> Column:
        """The value that each file's path gives a column."""
        for file, keys in zip(self.files, self.keys):
            if name not in keys:
                raise DataError(
                    f"{file.name} has {name!r} inside it, but others have it in their folders' "
                    "names. Partition all the parts alike."
                )
        written = [keys[name] for keys in self.keys]
        texts = pa.array([None if text in _NO_VALUE else text for text in written], pa.string())
        for kind in (pa.int64(), pa.float64(), pa.date32()):
            with suppress(pa.ArrowInvalid):
                values = texts.cast(kind)
                if not identifier or len(values.unique()) == len(texts.unique()):  # 01 is not 1
                    return column_of(values)
        return pd.Categorical(texts.to_pylist())


def spread(values: Column, at: int, rows: int) -> Column:
    """One of `values`, for each of some rows."""
    if isinstance(values, np.ndarray):
        return np.full(rows, values[at])
    return values.take(np.full(rows, at))


def find_files(given: File | Sequence[File]) -> FileSet | None:
    """The files that a glob, a folder or a list stands for; None for the path of one file."""
    if isinstance(given, File) and not _is_several(given):
        return None
    patterns = [given] if isinstance(given, File) else given
    found = [pair for pattern in patterns for pair in _expand(pattern)]
    files = [file for file, _ in found]
    seen: dict[str, File] = {}
    for file in files:
        if (other := seen.setdefault(os.path.realpath(file.path), file)) is not file:
            raise DataError(
                f"{other.name} and {file.name} are the same file, whose rows would count twice. "
                "Leave one of them out."
            )
        if file.kind != files[0].kind:
            raise DataError(
                f"The parts are in different formats: {files[0].name} and {file.name}. Choose the "
                "data files with a pattern, such as 'folder/**/*.parquet'."
            )
    title = patterns[0].name + (" and others" if len(patterns) > 1 else "")
    return FileSet(title, files, [keys for _, keys in found])


def _is_several(file: File) -> bool:
    path = os.path.expanduser(file.path)
    wild = _WILD.search(path) and not os.path.lexists(path) and "://" not in path
    return os.path.isdir(path) or bool(wild)


def _expand(pattern: File) -> list[tuple[File, dict[str, str]]]:
    if not _is_several(pattern):
        return [(pattern, _keys(PurePath(pattern.path).parts[:-1]))]
    path = os.path.expanduser(pattern.path)
    parts = PurePath(path).parts
    if os.path.isdir(path):
        fixed, matches = len(parts), [path]
    else:
        fixed = next(at for at, part in enumerate(parts) if _WILD.search(part))
        matches = glob.glob(path, recursive=True)
    paths: set[str] = set()
    for match in matches:
        *folders, name = PurePath(match).parts or ("",)
        if any(_hidden(folder) and folder not in parts for folder in folders[fixed:]):
            continue  # such as Spark's _temporary
        if os.path.isdir(match):
            paths.update(_walk(match) if match == path or not _hidden(name) else ())
        elif not path.endswith("*") or _is_data(name):  # *.csv means all that it matches
            paths.add(os.path.normpath(match))
    if not paths:
        raise DataError(f"No data file matches {pattern.name}. Check the path.")
    homes = {home: PurePath(home) for home in set(map(os.path.dirname, paths))}
    for folder in {parent for home in homes.values() for parent in (home, *home.parents)}:
        if os.path.isdir(folder / "_delta_log"):
            raise DataError(
                f"{folder} is a Delta table, whose folder also holds rows that were deleted. "
                "Open it with polars.scan_delta."
            )
    depth = len(PurePath(os.path.normpath(PurePath(*parts[:fixed]))).parts)  # a/../b is one deep
    return [
        (replace(pattern, path=path), _keys(homes[os.path.dirname(path)].parts[depth:]))
        for path in sorted(paths, key=_naturally)
    ]


def _walk(folder: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot open {error.filename}: {error.strerror}.")

    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            raise DataError(f"{parent} is a link to a folder that is read already. Remove it.")
        visited.add(real)
        folders[:] = [name for name in folders if not _hidden(name)]
        yield from (os.path.normpath(os.path.join(parent, n)) for n in names if _is_data(n))


def _is_data(name: str) -> bool:
    return not (_hidden(name) or _NOT_DATA.fullmatch(name))


def _hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _keys(folders: Collection[str]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): unquote(value) for key, value in pairs}


def _naturally(path: str) -> tuple[list[str | int], str]:
    """An order in which part-2 comes before part-10."""
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path
