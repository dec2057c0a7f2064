"""The levels of an identifier in a stream: found in one pass, and looked up in every later one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from betahat.errors import DataError
from betahat.numerics.arrays import Codes, Positions, frozen
from betahat.sources.columns import Column, from_pandas, missing, numbers
from betahat.sources.identifiers import Identifier, factorise
from betahat.sources.streams.budget import check_room

MOST_LEVELS = 2**30
_LEVEL_BYTES = 100  # about what one level takes, in the tables that find it
_WINDOW = 2**23
_ABSENT = np.uint64(0x9E3779B97F4A7C15)
_NO_BOUNDS, _NO_LETTERS = np.empty(0, np.int64), np.empty(0, np.uint8)


class Keys(NamedTuple):
    """Labels as the kernel takes them. Equal labels have equal keys, whatever their width."""

    keys: NDArray[np.int64]  # a number itself, or a hash of a text
    bounds: NDArray[np.int64] = _NO_BOUNDS  # of each text in `letters`
    letters: NDArray[np.uint8] = _NO_LETTERS


def keys_of(column: Column) -> Keys:
    """The keys of labels of which none is missing. An identifier never passes through float64."""
    from betahat.sources.streams import level_kernels

    if column.dtype.kind in "iubf":
        return Keys(_number_keys(numbers(column)))
    try:
        array = pa.array(column)
    except pa.ArrowException, OverflowError:  # objects of several types, or huge integers
        array = pa.array(map(repr, column), pa.large_string())
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_primitive(array.type):
        if pa.types.is_temporal(array.type):
            array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        return Keys(_number_keys(array.to_numpy(zero_copy_only=False)))
    if isinstance(array.type, pa.BaseExtensionType):  # such as periods and intervals
        array = pa.array(map(str, column), pa.large_string())
    elif pa.types.is_decimal(array.type):
        array = array.cast(pa.large_string())
    array = array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    bounds, letters = frozen(bounds), frozen(np.frombuffer(data or b"", np.uint8))
    keys = np.empty(len(array), np.int64)
    level_kernels.hash_texts(bounds, letters, keys)
    return Keys(keys, bounds, letters)


def value_hashes(column: Column) -> NDArray[np.uint64]:
    """A number for each row that equal values share, whichever block they are in."""
    if isinstance(column, pd.Categorical):
        return np.append(value_hashes(from_pandas(column.categories)), _ABSENT)[column.codes]
    absent = missing(column)
    if absent is None or not absent.any():
        return keys_of(column).keys.view(np.uint64)
    hashes = np.full(len(column), _ABSENT)
    hashes[~absent] = keys_of(column[~absent]).keys.view(np.uint64)
    return hashes


def _number_keys(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False)
    # pandas makes floats of the integers in a partition that lacks one, so 7.0 must be 7.
    values = values.astype(np.float64, copy=False)
    whole = (values == np.rint(values)) & (np.abs(values) <= 2**53)
    return np.where(whole, np.where(whole, values, 0).astype(np.int64), values.view(np.int64))


def _integers(column: Column) -> NDArray[Any]:
    """The keys of numbers, left as int32 if they came so."""
    values = numbers(column) if column.dtype.kind == "i" else None
    return values if values is not None and values.dtype == np.int32 else keys_of(column).keys


def _with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    if length <= len(array):
        return array
    grown = np.zeros(max(length, len(array) * 3 // 2), array.dtype)
    grown[: len(array)] = array
    return grown


class KeySet:
    """Distinct keys, numbered in the order in which they came."""

    def __init__(self) -> None:
        self.size, self.text = 0, False
        self.room = Keys(np.zeros(0, np.int64), np.zeros(1, np.int64), np.zeros(0, np.uint8))
        self.slots = np.full(1, -1, np.int32)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeySet, (), self.keys

    def __setstate__(self, keys: Keys) -> None:
        self.add(keys)

    @property
    def keys(self) -> Keys:
        """All of them, in order."""
        keys, bounds, letters = self.room
        if not self.text:
            return Keys(keys[: self.size])
        return Keys(keys[: self.size], bounds[: self.size + 1], letters[: bounds[self.size]])

    def find(self, labels: Keys) -> Codes:
        """Each label's number, or -1. Any number of threads may ask at once."""
        if self.text != bool(len(labels.bounds)):
            return np.full(len(labels.keys), -1, np.int32)
        return self._find(labels, np.empty(0, np.intp))

    def add(self, labels: Keys) -> tuple[Codes, Positions]:
        """Each label's number, and the first row of each label that is new."""
        before, count = self.size, len(labels.keys)
        if not count:
            return np.empty(0, np.int32), np.empty(0, np.intp)
        if before and self.text != bool(len(labels.bounds)):
            raise DataError(
                "A column of labels holds numbers in some parts of the data and text in others. "
                "Convert it to one type."
            )
        self.text = bool(len(labels.bounds))
        keys, bounds, letters = self.room
        if self.text:
            bounds = _with_room(bounds, before + count + 1)
            letters = _with_room(letters, bounds[before] + labels.bounds[-1] - labels.bounds[0])
        self.room = Keys(_with_room(keys, before + count), bounds, letters)
        if 2 * (before + count) > len(self.slots):
            self._spread(before + count)
        fresh = np.empty(count, np.intp)
        return self._find(labels, fresh), fresh[: self.size - before]

    def _spread(self, most: int) -> None:
        if most > 2**20:
            way_out = "Absorb or cluster by a coarser column."
            check_room(most * _LEVEL_BYTES, f"An identifier with {self.size:,} levels", way_out)
            if most > MOST_LEVELS:
                raise DataError(f"An identifier has over {MOST_LEVELS:,} levels. {way_out}")
        own = self.keys
        self.slots, self.size = np.full(2 ** (2 * most - 1).bit_length(), -1, np.int32), 0
        self._find(own, np.empty(len(own.keys), np.intp))  # writes each key onto itself

    def _find(self, labels: Keys, fresh: Positions) -> Codes:
        from betahat.sources.streams import level_kernels

        codes = np.empty(len(labels.keys), np.int32)
        given = frozen(labels.keys), frozen(labels.bounds), frozen(labels.letters)
        self.size = level_kernels.find(given, tuple(self.room), self.slots, self.size, fresh, codes)
        return codes


class _Window:
    """Counts of integers that lie close together, which need no hashing. Few pages are touched."""

    def __init__(self, least: int, most: int) -> None:
        near_zero = least >= 0 and most < _WINDOW
        self.low = 0 if near_zero else max(least - (_WINDOW - 1 - most + least) // 2, -(2**63))
        self.counts = np.zeros(_WINDOW, np.uint32)
        self.least, self.most, self.rows = least, most, 0

    def admit(self, least: int, most: int, rows: int) -> bool:
        """Make room for so many more rows with keys in this range, if that is possible."""
        if least < self.low or most >= self.low + _WINDOW or self.rows + rows >= 2**32:
            return False
        self.least, self.most = min(self.least, least), max(self.most, most)
        self.rows += rows
        return True

    def between(self, least: int, most: int) -> NDArray[np.uint32]:
        """The counts of the keys in this range, as a view."""
        return self.counts[least - self.low : most - self.low + 1]


class Census:
    """The distinct labels of some rows, and the rows that each has. Censuses add."""

    def __init__(self) -> None:
        self.known = KeySet()
        self.counts = np.zeros(0, np.int64)
        self.window: _Window | None = None  # further counts, not yet among those
        self.labels: list[pd.Index] = []  # together, one for each key
        self.categories: list[pd.Index] = []  # the different lists that categorical blocks had

    def __getstate__(self) -> dict[str, Any]:
        if self.window is None:
            return {**vars(self), "counts": self.counts[: self.known.size]}
        closed = Census()  # Dask may pickle a result while a task reads it
        closed += self
        closed._close_window()
        return closed.__getstate__()

    def count(self, column: Column) -> None:
        """Count some more rows."""
        from betahat.sources.streams import level_kernels

        if isinstance(column, pd.Categorical):
            self._note(column.categories)
            if len(column.categories) <= len(column):
                counts = np.bincount(column.codes)
                used = column.categories[np.flatnonzero(counts)]
                return self._merge(keys_of(from_pandas(used)), used, counts[counts > 0])
            column = from_pandas(column.categories.take(column.codes))
        elif column.dtype.kind == "i":
            keys = _integers(column)
            least, most = int(keys.min()), int(keys.max())
            if most - least < _WINDOW:
                window = self._window(least, most, len(keys))
                return level_kernels.count(frozen(keys), window.low, window.counts)
        codes, fresh = self.known.add(keys_of(column))
        self.counts = _with_room(self.counts, self.known.size)
        level_kernels.count(frozen(codes), 0, self.counts)
        if len(fresh):
            new = numbers(column[fresh]) if column.dtype.kind in "iuf" else column[fresh]
            wide = new.astype(np.float32) if new.dtype == np.float16 else new
            self.labels.append(pd.Index(wide, tupleize_cols=False))

    def __iadd__(self, other: Census) -> Census:
        for categories in other.categories:
            self._note(categories)
        if other.labels:
            self._merge(other.known.keys, joined(other.labels), other.counts[: other.known.size])
        if (theirs := other.window) is not None:
            ends = theirs.least, theirs.most
            self._window(*ends, theirs.rows).between(*ends)[:] += theirs.between(*ends)
        return self

    def _window(self, least: int, most: int, rows: int) -> _Window:
        if self.window is None or not self.window.admit(least, most, rows):
            self._close_window()
            self.window = _Window(least, most)
            self.window.admit(least, most, rows)
        return self.window

    def _close_window(self) -> None:
        if (window := self.window) is not None:
            counts = window.between(window.least, window.most)
            found = np.flatnonzero(counts)
            self._merge(Keys(found + window.least), pd.Index(found + window.least), counts[found])
            self.window = None

    def _note(self, categories: pd.Index) -> None:
        if not (self.categories and self.categories[-1].equals(categories)):
            self.categories = [common_categories([*self.categories, categories])]

    def _merge(self, keys: Keys, labels: pd.Index, counts: NDArray[Any]) -> None:
        codes, fresh = self.known.add(keys)
        self.counts = _with_room(self.counts, self.known.size)
        self.counts[codes] += counts
        if len(fresh):
            self.labels.append(labels[fresh])

    def finish(self) -> tuple[pd.Index, NDArray[np.int64], Coder]:
        """The levels, the rows of each, and their coder. The order does not depend on the parts."""
        self._close_window()
        labels = joined(self.labels) if self.labels else pd.Index([], np.int64)
        if self.categories:
            identifier = factorise(pd.Categorical(labels, self.categories[0]))
        elif labels.dtype.kind in "iuf":
            levels, codes = np.unique(labels.to_numpy(), return_inverse=True)
            identifier = Identifier(codes.astype(np.int32), pd.Index(levels))
        else:
            identifier = factorise(from_pandas(labels))
        counts = np.zeros(len(identifier.levels), np.int64)
        np.add.at(counts, identifier.codes, self.counts[: self.known.size])
        return identifier.levels, counts, Coder.of(self.known, identifier.codes)


@dataclass(frozen=True, eq=False)
class Coder:
    """Gives labels their codes: by a table if they are integers close together, else by hashing."""

    table: Codes  # by key less `low` (empty if that is the code), or by number in `known`
    low: int = 0
    span: int = 0
    known: KeySet | None = None

    @classmethod
    def of(cls, known: KeySet, codes: Codes) -> Coder:
        """The coder that gives the keys of `known` these codes."""
        keys = known.keys.keys
        if known.size and not known.text:
            low, high = int(keys.min()), int(keys.max())
            if high - low < min(4 * known.size + 2**16, 2**31 - 1):
                table = np.full(high - low + 1, -1, np.int32)
                table[keys - low] = codes
                plain = np.array_equal(table, np.arange(len(table), dtype=np.int32))
                return cls(table[:0].copy() if plain else table, low, len(table))
        return cls(np.append(codes, np.int32(-1)), known=known)

    def __call__(self, column: Column) -> Codes:
        """Each row's code, or -1 for a label that was not counted."""
        from betahat.sources.streams import level_kernels

        if isinstance(column, pd.Categorical):
            if len(column.categories) <= len(column):
                return self(from_pandas(column.categories)).take(column.codes)
            column = from_pandas(column.categories.take(column.codes))
        if self.known is not None:
            return self.table.take(self.known.find(keys_of(column)))
        keys = _integers(column)
        codes = np.empty(len(keys), np.int32)
        level_kernels.find_in_range(frozen(keys), self.low, self.span, frozen(self.table), codes)
        return codes


def joined(indexes: Sequence[pd.Index]) -> pd.Index:
    """Indexes end to end."""
    return indexes[0].append(list(indexes[1:])) if len(indexes) > 1 else indexes[0]


def common_categories(lists: Sequence[pd.Index]) -> pd.Index:
    """The order of the longest list if it holds the others in their order; else sorted."""
    longest = max(lists, key=len)
    places = (longest.get_indexer(own) for own in lists if own is not longest)
    if all((np.diff(at, prepend=-1) > 0).all() for at in places):
        return longest
    return joined(lists).unique().sort_values()
