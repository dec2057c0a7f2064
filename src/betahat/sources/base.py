"""What every back end provides: a `Table` to choose columns from, and a `Source` of their rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.errors import DataError, FormulaError, suggestion
from betahat.numerics.arrays import Codes, Mask, Positions
from betahat.numerics.block import Picked
from betahat.sources.columns import Column, Kind, numbers


class Lazy[S](Mapping[str, S]):
    """Values by name, each made when it is first asked for."""

    def __init__(self, names: Collection[str], make: Callable[[str], S]) -> None:
        self.names, self.make = names, make
        self.made: dict[str, S] = {}

    def __getitem__(self, name: str) -> S:
        if name not in self.made:
            if name not in self.names:
                raise KeyError(name)
            self.made[name] = self.make(name)
        return self.made[name]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class Batch(Lazy[Column]):
    """Consecutive rows of a stream. A column is read only if a pass asks for it."""

    def __init__(
        self,
        names: Collection[str],
        make: Callable[[str], Column],
        index: pd.Index,
        part: int,
        first: int,
        origin: str,
        offset: int,
    ) -> None:
        super().__init__(names, make)
        self.index = index  # the caller's labels of the rows
        self.part, self.first = part, first  # the stream's part, and where the rows begin in it
        self.origin, self.offset = origin, offset  # what holds the rows, and where they begin in it


@dataclass(frozen=True, slots=True, eq=False)
class ByRow:
    """An array with an entry for each row in use, of which a pass takes only a block's span.

    A function that holds the array in this form sends each of a cluster's tasks just its own rows.
    """

    values: NDArray[Any]

    def __getitem__(self, span: slice) -> NDArray[Any]:
        return self.values[span]


@dataclass(slots=True, eq=False)
class Rows:
    """A run of raw rows. `rows[name]` is one column of them, cut out when it is first asked for."""

    columns: Mapping[str, Column]
    span: slice  # of `columns`
    chosen: Positions | None = None  # the rows of the span that are in use, if not all
    start: int = 0  # the first one's position among all the rows in use
    codes: Mapping[str, Codes] = field(default_factory=dict)  # of the rows in use, by identifier
    cut: dict[str, Column] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of rows in use."""
        return self.span.stop - self.span.start if self.chosen is None else len(self.chosen)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        if name not in self.cut:
            column = self.columns[name][self.span]
            if self.chosen is not None and isinstance(column, np.ndarray):
                packed = column.flags.c_contiguous  # or `take` would first copy all of it
                column = column.take(self.chosen, 0, mode="clip") if packed else column[self.chosen]
            elif self.chosen is not None:
                column = column.take(self.chosen)
            self.cut[name] = column
        return self.cut[name]

    def in_place(self, name: str) -> Picked | None:
        """A column of plain numbers with the rows in use not yet copied out; None for another."""
        if self.chosen is None or name in self.cut:
            return None
        column = self.columns[name][self.span]
        if column.ndim != 1 or column.dtype.kind not in "fiub":
            return None
        if not isinstance(column, np.ndarray) and len(column) > 2 * self.count:
            return None  # converting the rows that are not in use would cost more
        return Picked(numbers(column), self.chosen)

    def part(self, rows: slice) -> Rows:
        """Some consecutive rows of these."""
        first, last, _ = rows.indices(self.count)
        codes = _some_codes(self.codes, rows)
        if self.chosen is not None:
            return Rows(self.columns, self.span, self.chosen[rows], self.start + first, codes)
        span = slice(self.span.start + first, self.span.start + last)
        return Rows(self.columns, span, None, self.start + first, codes)

    def marked(self, mask: Mask) -> Rows:
        """The marked ones of these rows."""
        kept = np.flatnonzero(mask)
        chosen = kept if self.chosen is None else self.chosen[kept]
        return Rows(self.columns, self.span, chosen, self.start, _some_codes(self.codes, kept))

    def place(self, row: int) -> str:
        """Where one of these rows is in the data, for a message."""
        position = self.span.start + (row if self.chosen is None else self.chosen[row])
        if isinstance(self.columns, Batch):
            return (
                f"row {self.columns.offset + position} of {self.columns.origin} (counting from 0)"
            )
        return f"row {position} (counting from 0)"


def _some_codes(codes: Mapping[str, Codes], rows: slice | Positions) -> Mapping[str, Codes]:
    if isinstance(codes, Lazy):
        return Lazy(codes, lambda name: codes[name][rows])
    return {name: own[rows] for name, own in codes.items()}


Labels = Callable[[Rows], Column]  # one label a row, of which none is missing


class Source(ABC):
    """The rows of some columns, handed out in blocks. A method that changes it returns a new one.

    Blocks, and the order in which their summaries are added, never depend on the thread count.
    """

    kinds: Mapping[str, Kind]
    levels: Mapping[str, pd.Index]  # by identifier
    private: bool  # whether later changes by the caller are ruled out, or noticed by the source
    streamed: ClassVar[bool] = False  # whether every pass reads the data anew

    @property
    def remote(self) -> bool:
        """Whether the rows are with a cluster's workers, where they should stay."""
        return False

    @property
    def from_file(self) -> bool:
        """Whether the rows have to be read from a file or a query, or were for this fit."""
        return self.streamed

    @property
    def gaps(self) -> Mapping[str, bool]:
        """Whether a column has a null, where that is known without reading it."""
        return {}

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of rows in use."""

    @property
    @abstractmethod
    def index(self) -> pd.Index:
        """The caller's labels of the rows in use."""

    @abstractmethod
    def head(self, count: int) -> Rows:
        """Up to `count` early rows, and at least one if there is one.

        If they are `remote`, only their types and codes are real. See `probe`.
        """

    def working(self, what: str) -> AbstractContextManager[object]:
        """Around long work. A stream shows its time, and names it if it finds no room."""
        return nullcontext()

    def probe[S](self, count: int, summarise: Callable[[Rows], S]) -> S:
        """Summarise up to `count` early rows, wherever they are."""
        return summarise(self.head(count))

    @abstractmethod
    def fold[S](self, summarise: Callable[[Iterable[Rows]], S], least_rows: int = 0) -> S:
        """Summarise runs of consecutive blocks, and add the summaries in order with `add`.

        A run has about `least_rows` rows or more, so that a large summary is made seldom.
        """

    @abstractmethod
    def each[S](self, compute: Callable[[Rows], S]) -> Iterator[tuple[pd.Index, S]]:
        """Each block's labels and its result, in order, with only a few blocks taken ahead."""

    @abstractmethod
    def where[S](
        self,
        choose: Callable[[Rows], tuple[Mask | None, S]],
        wanted: Mapping[str, Labels] | None = None,
    ) -> tuple[Source, S]:
        """Keep the rows that `choose` marks (None keeps all), and add up what else it returns.

        `wanted` are identifiers that will be asked for next. A stream codes them in the same pass.
        It also chooses anew in every later pass: with `choose.again(summary)`, if there is that.
        """

    @abstractmethod
    def keep(self, rows: Mask) -> Source:
        """Keep the marked ones of the rows in use."""

    @abstractmethod
    def identify(self, name: str, values: Labels) -> Source:
        """Give every block `codes[name]`, for values of which none is missing."""

    @abstractmethod
    def codes(self, name: str) -> Codes:
        """An identifier's codes for all the rows in use."""

    def tally(self, name: str) -> NDArray[np.int64]:
        """The number of rows in each of an identifier's levels."""
        return np.bincount(self.codes(name), minlength=len(self.levels[name]))

    @abstractmethod
    def whole(self, purpose: str) -> Rows:
        """All the rows in use at once. `purpose` is named if that is refused."""

    @abstractmethod
    def unfiltered(self) -> Source:
        """The same columns with every row, as they were before `where` and `keep`."""

    @abstractmethod
    def narrow(self, values: NDArray[Any]) -> NDArray[Any]:
        """From an array with an entry for every row of the data, those of the rows in use."""

    @abstractmethod
    def derive(self, name: str, column: Column) -> Source:
        """Add a column that has an entry for every row of the data."""

    @abstractmethod
    def widen(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        """Add further columns of the table, for the same rows."""

    def reduce[S](self, summarise: Callable[[Rows], S]) -> S:
        """Summarise each block, and add the summaries in order."""
        return self.fold(lambda run: total(map(summarise, run)))

    def collect(self, compute: Callable[[Rows], NDArray[Any]]) -> NDArray[Any]:
        """Join an array from each block, along its last axis."""
        return np.concatenate(self.reduce(lambda rows: [compute(rows)]), axis=-1)


class Table(ABC):
    """Data that has been opened, but not yet read."""

    names: Sequence[str]
    index_names: Sequence[str] = ()  # those of `names` that label the rows; `.` leaves them out
    labels: Mapping[str, str] = {}  # descriptions of the columns, where the format has them

    @abstractmethod
    def select(self, names: Sequence[str], identifiers: Collection[str] = ()) -> Source:
        """A source of these columns. `identifiers` are used only to tell rows' groups apart."""

    def check_names(self, names: Sequence[str]) -> None:
        """Refuse a name that no column has, or that two have."""
        known = set(self.names)
        for name in names:
            if name not in known:
                raise FormulaError(f"No column is named {name!r}. {suggestion(name, self.names)}")
        if len(known) < len(self.names):
            for name in names:
                if self.names.count(name) > 1:
                    raise DataError(f"Two columns are named {name!r}. Rename or drop one of them.")


def add(first: Any, second: Any) -> Any:
    """The sum of two summaries. Tuples add by element, lists join, and `first` may be reused."""
    if isinstance(first, tuple):
        return tuple(map(add, first, second))
    first += second
    return first


def total[S](summaries: Iterable[S]) -> S:
    """The sum, in order, of one or more summaries."""
    remaining = iter(summaries)
    result = next(remaining)
    for summary in remaining:
        result = add(result, summary)
    return result
