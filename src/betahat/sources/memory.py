"""Columns that are in memory: read in place, a block at a time, on threads."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.errors import DataError, listing
from betahat.numerics.arrays import Codes, Mask
from betahat.numerics.threads import map_ordered, single_blas
from betahat.sources.base import Labels, Rows, Source, Table, total
from betahat.sources.columns import Column, Kind, as_labels, kind_of, private_copies, private_copy
from betahat.sources.identifiers import Identifier, factorise

BLOCK_ROWS = 2**17
SMALL_CELLS = 2**20  # data up to this size is copied, so that a fit can always answer


def block_rows(width: int) -> int:
    """The rows in a block of `width` columns that have to be read into memory."""
    return min(2 * BLOCK_ROWS, max(2**21 // max(width, 1) // 256, 32) * 256)


def on_one_blas[S](compute: Callable[[Rows], S]) -> Callable[[Rows], S]:
    """`compute` with BLAS held to one thread. An iterator cannot hold it while it is suspended."""

    def limited(rows: Rows) -> S:
        with single_blas():
            return compute(rows)

    return limited


def _even_step(length: int, width: int) -> int:
    """The rows in a block that is read in place: an even number of equal blocks, and not many."""
    step = min(max(-(-length // 8), BLOCK_ROWS), 4 * BLOCK_ROWS, max(2**23 // max(width, 1), 4096))
    if length <= step:
        return step
    step = -(-length // (-(-length // (2 * step)) * 2))
    return step if step < 256 else -(-step // 256) * 256


class MemoryTable(Table):
    """A table whose columns can be had whole."""

    index: pd.Index | None = None
    owned = False  # whether `read` returns memory that nobody else holds
    from_file = False

    @abstractmethod
    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        """These columns, uncopied where they can be."""

    def load(
        self, names: Sequence[str], identifiers: Collection[str], count: int | None = None
    ) -> dict[str, Column]:
        """`read`, with the names and the lengths checked."""
        self.check_names(names)
        columns = self.read(names, identifiers)
        for name, column in columns.items():
            count = len(column) if count is None else count
            if len(column) != count:
                raise DataError(
                    f"Column {name!r} has {len(column):,} rows, but the others have {count:,}. "
                    "Give every column one value for each row."
                )
        return {name: as_labels(c) if name in identifiers else c for name, c in columns.items()}

    def select(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        columns = self.load(names or self.names[:1], identifiers)
        length = len(next(iter(columns.values()), ()))
        small = sum(column.size for column in columns.values()) <= SMALL_CELLS
        if small and not self.owned:
            columns = private_copies(columns)
        kinds = {name: kind_of(column) for name, column in columns.items()}
        width = sum(column.size for column in columns.values()) // max(length, 1)
        step = _even_step(length, width)
        return MemorySource(self, columns, kinds, length, step, small or self.owned, self.index)


@dataclass(frozen=True, eq=False)
class MemorySource(Source):
    """See `Source`."""

    table: MemoryTable | None  # None after pickling, which keeps only the columns in use
    columns: Mapping[str, Column]
    kinds: Mapping[str, Kind]
    length: int
    step: int
    private: bool
    row_labels: pd.Index | None = None
    mask: Mask | None = None
    identifiers: Mapping[str, Identifier] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "table": None}

    @cached_property
    def _starts(self) -> list[int]:
        """Where each block begins among the rows in use, and where the last one ends."""
        edges = [*range(0, max(self.length, 1), self.step), self.length]
        if self.mask is None:
            return edges
        counts = [np.count_nonzero(self.mask[a:b]) for a, b in pairwise(edges)]
        return [0, *np.cumsum(counts).tolist()]

    @property
    def from_file(self) -> bool:
        return self.table is not None and self.table.from_file

    @property
    def count(self) -> int:
        return self._starts[-1]

    @property
    def levels(self) -> Mapping[str, pd.Index]:  # type: ignore[override]
        return {name: identifier.levels for name, identifier in self.identifiers.items()}

    @property
    def index(self) -> pd.Index:
        labels = pd.RangeIndex(self.length) if self.row_labels is None else self.row_labels
        return labels if self.mask is None else labels[self.mask]

    def _rows(self, first: int, last: int) -> Rows:
        """Blocks first..last as one."""
        span = slice(first * self.step, min(last * self.step, self.length))
        start, stop = self._starts[first], self._starts[last]
        chosen = None
        if self.mask is not None and stop - start < span.stop - span.start:
            chosen = np.flatnonzero(self.mask[span])
        codes = {name: own.codes[start:stop] for name, own in self.identifiers.items()}
        return Rows(self.columns, span, chosen, start, codes)

    @cached_property
    def _blocks(self) -> list[int]:
        """The blocks that have a row in use; an empty one if there is none."""
        return [b for b, (a, z) in enumerate(pairwise(self._starts)) if z > a] or [0]

    def head(self, count: int) -> Rows:
        return self._rows(self._blocks[0], self._blocks[0] + 1).part(slice(count))

    def whole(self, purpose: str) -> Rows:
        return self._rows(0, len(self._starts) - 1)

    def fold[S](self, summarise: Callable[[Iterable[Rows]], S], least_rows: int = 0) -> S:
        if self.length <= self.step:
            return summarise((self._rows(0, 1),))
        blocks = self._blocks
        count = min(len(blocks), max(self.length // max(least_rows, self.step // 2, 1), 2))
        edges = [len(blocks) * run // count for run in range(count + 1)]
        runs = [blocks[a:b] for a, b in pairwise(edges)]
        with single_blas() if count > 1 else nullcontext():
            return total(
                map_ordered(lambda run: summarise(self._rows(b, b + 1) for b in run), runs)
            )

    def collect(self, compute: Callable[[Rows], NDArray[Any]]) -> NDArray[Any]:
        if len(self._blocks) == 1:
            return super().collect(compute)
        first = compute(self.head(1))
        out = np.empty((*first.shape[:-1], self.count), first.dtype)

        def write(rows: Rows) -> int:
            out[..., rows.start : rows.start + rows.count] = compute(rows)
            return 0

        self.reduce(write)
        return out

    def each[S](self, compute: Callable[[Rows], S]) -> Iterator[tuple[pd.Index, S]]:
        index = self.index
        results = map_ordered(on_one_blas(compute), (self._rows(b, b + 1) for b in self._blocks))
        for b, result in zip(self._blocks, results):
            yield index[self._starts[b] : self._starts[b + 1]], result

    def where[S](
        self,
        choose: Callable[[Rows], tuple[Mask | None, S]],
        wanted: Mapping[str, Labels] | None = None,
    ) -> tuple[Source, S]:
        def mark(rows: Rows) -> tuple[list[tuple[int, Mask]], S]:
            chosen, summary = choose(rows)
            return [] if chosen is None else [(rows.start, chosen)], summary

        marks, summary = self.reduce(mark)
        if not marks:
            return self, summary
        mask = np.ones(self.count, bool)
        for start, chosen in marks:
            mask[start : start + len(chosen)] = chosen
        return self.keep(mask), summary

    def keep(self, rows: Mask) -> Source:
        mask = rows
        if self.mask is not None:
            mask = self.mask.copy()
            mask[self.mask] = rows
        identifiers = {name: own.keep(rows) for name, own in self.identifiers.items()}
        return replace(self, mask=mask, identifiers=identifiers)

    def identify(self, name: str, values: Labels) -> Source:
        identifier = factorise(values(self.whole(name)))
        return replace(self, identifiers={**self.identifiers, name: identifier})

    def codes(self, name: str) -> Codes:
        return self.identifiers[name].codes

    def unfiltered(self) -> Source:
        return self if self.mask is None else replace(self, mask=None, identifiers={})

    def narrow(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.mask is None else values[self.mask]

    def derive(self, name: str, column: Column) -> Source:
        columns, kinds = {**self.columns, name: column}, {**self.kinds, name: kind_of(column)}
        return replace(self, columns=columns, kinds=kinds)

    def widen(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        new = [name for name in names if name not in self.columns]
        if not new:
            return self
        if self.table is None:
            raise DataError(
                f"A pickled fit holds only the columns that it used, and not {listing(new)}. "
                "Fit the model again."
            )
        source: Source = self
        for name, column in self.table.load(new, identifiers, self.length).items():
            shared = self.private and not self.table.owned
            source = source.derive(name, private_copy(column) if shared else column)
        return source
