"""What a streamed back end provides, and the engine that reads one on this machine's threads."""

from __future__ import annotations

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.numerics.threads import map_ordered, single_blas
from betahat.sources.base import Batch, Rows, total
from betahat.sources.columns import Column, Kind
from betahat.sources.streams.progress import Progress
from betahat.sources.streams.steps import Recipe

PART_ROWS = 2**19  # parts of about this size repay opening a file, and keep all threads busy
TINY_ROWS = 2**11  # the time for such a part is all Python's, and threads would only take turns


@dataclass(frozen=True, eq=False)
class Task[S]:
    """What a pass does with the batches of some parts."""

    recipe: Recipe
    work: Callable[[Iterator[Rows]], S]

    def __call__(self, batches: Iterable[Batch]) -> S:
        return self.work(self.recipe.rows(batches))


class Scan(ABC):
    """Some columns of a stream, in parts. Every pass gives the same rows, or raises."""

    title: str  # what messages call the data
    kinds: Mapping[str, Kind]
    gaps: Mapping[str, bool] = {}  # see `Source.gaps`
    remote = False

    @property
    @abstractmethod
    def sizes(self) -> Sequence[int]:
        """The rows in each part. There is at least one part."""

    @property
    def parts(self) -> range:
        """The parts' numbers."""
        return range(len(self.sizes))

    @abstractmethod
    def widen(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        """The same rows in the same parts, with these further columns."""

    @abstractmethod
    def fold[S](self, task: Task[S], parts: Sequence[int], least_rows: int = 0) -> S:
        """Run `task` on runs of parts, and add the results in order. A part has a batch or more."""

    @abstractmethod
    def each[S](self, task: Task[Iterable[S]], parts: Sequence[int]) -> Iterator[S]:
        """All that `task` yields for each part, in order, with only a few parts taken ahead."""

    @abstractmethod
    def early[S](self, task: Task[S], part: int) -> S:
        """Run `task`, which may stop after a few rows, on one part."""

    def stand_ins(self, count: int) -> dict[str, Column]:
        """For a `remote` scan: made-up columns of the right types."""
        raise NotImplementedError

    @cached_property
    def progress(self) -> Progress:
        """The bars of this scan's passes."""
        return Progress()


class _Abandoned(Exception):
    """Ends a run whose pass has failed or been interrupted."""


class LocalScan(Scan):
    """A scan whose parts any thread of this process can read."""

    @abstractmethod
    def batches(self, part: int) -> Iterator[Batch]:
        """One part's rows. A batch can be read only until the next is taken."""

    def check(self) -> None:
        """Refuse to go on if the data is known to have changed."""

    @cached_property
    def starts(self) -> list[int]:
        """The position of each part's first row."""
        return list(itertools.accumulate(self.sizes, initial=0))

    def _runs(self, parts: Sequence[int], least_rows: int) -> list[Sequence[int]]:
        """Runs of about equal rows, which depend on the data alone."""
        ends = np.cumsum([self.sizes[part] for part in parts])
        rows = int(ends[-1])
        wanted = max(least_rows, min(4 * least_rows, rows // 32), min(PART_ROWS, rows // 32), 1)
        count = min(len(parts), max(rows // wanted, 2))
        cuts = np.searchsorted(ends, np.arange(1, count) * (rows / count)) + 1
        edges = sorted({0, *cuts.tolist(), len(parts)})
        return [parts[a:b] for a, b in itertools.pairwise(edges)]

    def _map[T, S](
        self, work: Callable[[T], S], items: Sequence[T], stop: threading.Event
    ) -> Iterator[S]:
        if sum(self.sizes) <= TINY_ROWS * len(self.sizes):
            yield from map(work, items)
        else:
            yield from map_ordered(work, items, stop)

    def _read(
        self, run: Sequence[int], stop: threading.Event, advance: Callable[[int], object]
    ) -> Iterator[Batch]:
        for part in run:
            for batch in self.batches(part):
                if stop.is_set():
                    raise _Abandoned
                yield batch
                advance(len(batch.index))

    def fold[S](self, task: Task[S], parts: Sequence[int], least_rows: int = 0) -> S:
        self.check()
        stop, runs = threading.Event(), self._runs(parts, least_rows)
        rows = sum(self.sizes[part] for part in parts)
        with self.progress.bar(rows, "rows") as advance, single_blas():
            results = self._map(lambda run: task(self._read(run, stop, advance)), runs, stop)
            try:
                result = total(results)
            finally:
                results.close()  # type: ignore[attr-defined]
        self.check()
        return result

    def each[S](self, task: Task[Iterable[S]], parts: Sequence[int]) -> Iterator[S]:
        self.check()
        stop, sizes = threading.Event(), [self.sizes[part] for part in parts]
        with self.progress.bar(sum(sizes), "rows") as advance:
            if max(sizes) > 4 * PART_ROWS:  # the results of such parts are too large to hold
                yield from task(self._read(parts, stop, advance))
            else:
                for results in self._map(
                    lambda part: list(task(self._read([part], stop, advance))), parts, stop
                ):
                    yield from results
        self.check()

    def early[S](self, task: Task[S], part: int) -> S:
        return task(self.batches(part))
