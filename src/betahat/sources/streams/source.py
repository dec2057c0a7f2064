"""The `Source` of a stream. Its memory is set by the identifiers' levels, not by the rows."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Mask
from betahat.sources.base import Batch, Labels, Lazy, Rows, Source, Table
from betahat.sources.columns import Column, Kind, from_pandas
from betahat.sources.identifiers import Identifier
from betahat.sources.memory import MemorySource, MemoryTable, block_rows, on_one_blas
from betahat.sources.streams.budget import NoRoom, check_room, naming, room
from betahat.sources.streams.levels import common_categories, joined
from betahat.sources.streams.scan import Scan, Task
from betahat.sources.streams.steps import Code, Filter, Recipe, Renumber, Step, sift

LOADED_CELLS = 2**24  # see `worth_loading`
_HEAD_ROWS = 4096
_STREAMED = (
    "Least squares, IV and quantile fits with classical, robust or CR1 errors need no such thing, "
    "nor do resid_batches and predict_batches. Otherwise use fewer rows, or a larger machine."
)


def worth_loading(cells: float, times: int = 1) -> bool:
    """Whether to read a stream of this size once, into memory. `times` raises the limit."""
    if cells <= LOADED_CELLS // 4:
        return True
    return cells <= times * LOADED_CELLS and 2 * 8 * cells <= room()


class Stream(Table):
    """A table that may be too large for memory."""

    @abstractmethod
    def scan(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        """A scan of these columns, which exist."""

    def select(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        self.check_names(names)
        source = StreamSource(self, self.scan(names or self.names[:1], identifiers))
        small = not source.remote and worth_loading(source.count * len(source.kinds))
        return source.loaded() if small else source


@dataclass(frozen=True, eq=False)
class StreamSource(Source):
    """See `Source`. What needs an entry for every row is loaded if it fits, and else refused."""

    table: Table
    scan: Scan
    steps: tuple[Step, ...] = ()
    kept: Sequence[int] | None = None  # the rows in use in each part, if a pass has counted them
    levels: Mapping[str, pd.Index] = field(default_factory=dict)
    tallies: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    held: dict[str, Codes] = field(default_factory=dict)  # the codes that have been asked for

    private = True
    streamed = True

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_head"}

    @property
    def kinds(self) -> Mapping[str, Kind]:  # type: ignore[override]
        return self.scan.kinds

    @property
    def remote(self) -> bool:
        return self.scan.remote

    @property
    def gaps(self) -> Mapping[str, bool]:
        return self.scan.gaps

    @property
    def count(self) -> int:
        return sum(self.scan.sizes if self.kept is None else self.kept)

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        with naming(what), self.scan.progress.clock(what[0].lower() + what[1:]):
            yield

    # Passes

    def _plan(self) -> tuple[Recipe, Sequence[int]]:
        """The recipe, and the parts that may have a row in use."""
        if self.kept is None and self.remote:  # counting the rows would take a pass
            return Recipe(self.steps), self.scan.parts
        kept = self.scan.sizes if self.kept is None else self.kept
        starts = list(itertools.accumulate(kept, initial=0))
        parts = [part for part, count in enumerate(kept) if count] or [0]
        return Recipe(self.steps, starts, {} if self.remote else dict(self.held)), parts

    def fold[S](self, summarise: Callable[[Iterable[Rows]], S], least_rows: int = 0) -> S:
        recipe, parts = self._plan()
        return self.scan.fold(Task(recipe, summarise), parts, least_rows)

    def _each[S](self, compute: Callable[[Rows], S]) -> Iterator[S]:
        recipe, parts = self._plan()
        return self.scan.each(Task(recipe, functools.partial(map, on_one_blas(compute))), parts)

    def each[S](self, compute: Callable[[Rows], S]) -> Iterator[tuple[pd.Index, S]]:
        return self._each(lambda rows: (_labels(rows), compute(rows)))

    def probe[S](self, count: int, summarise: Callable[[Rows], S]) -> S:
        if not self.remote:
            return summarise(self.head(count))
        return self._early(lambda rows: summarise(rows.part(slice(count))))

    def _early[S](self, compute: Callable[[Rows], S]) -> S:
        recipe, parts = self._plan()
        return self.scan.early(Task(recipe, lambda run: compute(next(run))), parts[0])

    @cached_property
    def _head(self) -> Rows:
        if not self.remote:
            return self._early(lambda rows: _detached(rows.part(slice(_HEAD_ROWS))))
        columns = self.scan.stand_ins(_HEAD_ROWS)
        early = Lazy(self.levels, lambda n: self.probe(_HEAD_ROWS, lambda rows: rows.codes[n]))
        return Rows(columns, slice(0, _HEAD_ROWS), codes=early)

    def head(self, count: int) -> Rows:
        return self._head.part(slice(count))

    # Choosing rows, and coding them

    def where[S](
        self,
        choose: Callable[[Rows], tuple[Mask | None, S]],
        wanted: Mapping[str, Labels] | None = None,
    ) -> tuple[Source, S]:
        sizes = {name: len(levels) for name, levels in self.levels.items()}
        return self._sifted(choose, wanted or {}, sizes)

    def identify(self, name: str, values: Labels) -> Source:
        others = {key: levels for key, levels in self.levels.items() if key != name}
        return replace(self, levels=others)._sifted(lambda rows: (None, 0), {name: values}, {})[0]

    def _sifted[S](
        self,
        choose: Callable[[Rows], tuple[Mask | None, S]],
        wanted: Mapping[str, Labels],
        sizes: Mapping[str, int],
    ) -> tuple[Source, S]:
        wanted = {name: labels for name, labels in wanted.items() if name not in self.levels}
        least_rows = 8 * sum(sizes.values())
        if wanted and not self.remote:  # each run's levels are merged on one thread
            least_rows = max(least_rows, min(self.count // 16, 2**23))
        found = self.fold(functools.partial(sift, choose, wanted, sizes), least_rows)
        steps, levels, tallies = list(self.steps), dict(self.levels), dict(self.tallies)
        if found.thinned:
            later = choose.again(found.summary) if hasattr(choose, "again") else choose
            steps.append(Filter(later, frozenset(found.thinned)))
        for name, lost in found.lost.items():
            tallies[name] = tallies[name] - lost
            if not (left := tallies[name] > 0).all():
                steps.append(Renumber(name, np.cumsum(left, dtype=np.int32) - np.int32(1)))
                levels[name], tallies[name] = levels[name][left], tallies[name][left]
        for name, census in found.censuses.items():
            levels[name], tallies[name], coder = census.finish()
            steps.append(Code(name, wanted[name], coder))
        kept = [found.kept[part] for part in self.scan.parts]
        held = {n: c for n, c in self.held.items() if not found.thinned and n not in wanted}
        source = StreamSource(self.table, self.scan, tuple(steps), kept, levels, tallies, held)
        return source, found.summary

    def tally(self, name: str) -> NDArray[np.int64]:
        return self.tallies[name]

    def unfiltered(self) -> StreamSource:
        return StreamSource(self.table, self.scan)

    def widen(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        new = [name for name in dict.fromkeys(names) if name not in self.kinds]
        if not new:
            return self
        self.table.check_names(new)
        return replace(self, scan=self.scan.widen(new, identifiers), held=dict(self.held))

    # An entry for every row

    def _check_room(self, row_bytes: float, what: str) -> None:
        """Twice the bytes themselves are asked for, since work on them needs room too."""
        subject = f"{what} for all {self.count:,} rows of {self.scan.title} at once, which"
        check_room(2 * row_bytes * self.count, subject, _STREAMED)

    def collect(self, compute: Callable[[Rows], NDArray[Any]]) -> NDArray[Any]:
        return self._collect(compute, "This needs a value")

    def _collect(self, compute: Callable[[Rows], NDArray[Any]], what: str) -> NDArray[Any]:
        if self.remote and self.kept is None:  # such as predictions: one pass, not two
            parts: list[NDArray[Any]] = []
            size = 0
            for part in self._each(compute):
                parts.append(part)
                if (size := size + part.nbytes) > 2**24:
                    check_room(2 * size, f"{what} for each row of {self.scan.title}", _STREAMED)
            return np.concatenate(parts, axis=-1)
        out, start = None, 0
        for part in self._each(compute):
            if out is None:
                self._check_room(part.itemsize * int(np.prod(part.shape[:-1])), what)
                out = np.empty((*part.shape[:-1], self.count), part.dtype)
            out[..., start : start + part.shape[-1]] = part
            start += part.shape[-1]
        assert out is not None
        return out

    def codes(self, name: str) -> Codes:
        if name not in self.held:
            what = f"This needs the level of {name.replace(chr(0), '^')!r}"
            if self.count >= 2**31:  # whoever takes codes also numbers the rows in 32 bits
                raise NoRoom(f"{what} for each row, and the limit for that is {2**31:,} rows.")
            self.held[name] = self._collect(lambda rows: rows.codes[name], what)
        return self.held[name]

    @property
    def index(self) -> pd.Index:
        self._check_room(8, "This needs a label")
        return joined(list(self._each(_labels)))

    def _columns(self, names: Sequence[str], what: str) -> dict[str, Column]:
        if self.remote or self.count * len(names) > LOADED_CELLS // 4:
            self._check_room(sum(8 if self.kinds[n] == "number" else 24 for n in names), what)
        blocks = list(self._each(lambda rows: [rows[name] for name in names]))
        return {name: end_to_end(own) for name, own in zip(names, zip(*blocks))}

    def whole(self, purpose: str) -> Rows:
        def column(name: str) -> Column:
            subject = "This" if purpose == name else purpose
            return self._columns([name], f"{subject} needs column {name!r}")[name]

        return Rows(
            Lazy(self.kinds, column), slice(0, self.count), codes=Lazy(self.levels, self.codes)
        )

    def _mask(self) -> Mask | None:
        """Which of the data's rows are in use."""
        every = self.unfiltered()
        if self.count == every.count:
            return None
        every._check_room(1, "This needs a mark")
        starts = np.cumsum([0, *self.scan.sizes])
        mask = np.zeros(every.count, bool)
        for part, positions in self._each(_positions):
            mask[starts[part] + positions] = True
        return mask

    def narrow(self, values: NDArray[Any]) -> NDArray[Any]:
        mask = self._mask()
        return values if mask is None else values[mask]

    def loaded(self, purpose: str = "This") -> MemorySource:
        """The same rows and identifiers, in memory."""
        every = self.unfiltered()
        columns = every._columns(list(self.kinds), f"{purpose} needs the model's columns")
        identifiers = {n: Identifier(self.codes(n), levels) for n, levels in self.levels.items()}
        return MemorySource(
            _Loaded(every), columns, dict(self.kinds), every.count, block_rows(len(columns)), True,
            every.index if self.remote else None, self._mask(), identifiers,
        )  # fmt: skip

    def keep(self, rows: Mask) -> Source:
        return self.loaded().keep(rows)

    def derive(self, name: str, column: Column) -> Source:
        return self.loaded(name.lstrip("\0")).derive(name, column)


class _Loaded(MemoryTable):
    """The table behind a stream that was loaded, for the columns that `with_vcov` may ask for."""

    owned = True

    def __init__(self, source: StreamSource) -> None:
        self.source, self.names, self.labels = source, source.table.names, source.table.labels

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        source = self.source.widen(names, identifiers)
        assert isinstance(source, StreamSource)
        return source._columns(names, "This needs further columns")


def _labels(rows: Rows) -> pd.Index:
    assert isinstance(rows.columns, Batch)
    return rows.columns.index if rows.chosen is None else rows.columns.index[rows.chosen]


def _positions(rows: Rows) -> tuple[int, NDArray[np.intp]]:
    assert isinstance(rows.columns, Batch)
    own = np.arange(rows.count) if rows.chosen is None else rows.chosen
    return rows.columns.part, rows.columns.first + own


def _detached(rows: Rows) -> Rows:
    """The same rows, with nothing left to read. Codes are still made only when asked for."""
    batch = rows.columns
    assert isinstance(batch, Batch)
    for name in batch:
        batch[name]
    return rows


def end_to_end(columns: Sequence[Column]) -> Column:
    """One column from those of several blocks."""
    columns = [column for column in columns if len(column)] or columns[:1]
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    if all(isinstance(column, pd.Categorical) for column in columns):
        lists = {id(own.categories): own.categories for own in columns}  # type: ignore[union-attr]
        categories = common_categories(list(lists.values()))
        kind = pd.CategoricalDtype(categories, columns[0].ordered)  # type: ignore[union-attr]
        places = {key: np.append(categories.get_indexer(own), -1) for key, own in lists.items()}
        codes = [places[id(own.categories)][own.codes] for own in columns]  # type: ignore[union-attr]
        return pd.Categorical.from_codes(np.concatenate(codes), dtype=kind)
    return from_pandas(pd.concat([pd.Series(column, copy=False) for column in columns]))
