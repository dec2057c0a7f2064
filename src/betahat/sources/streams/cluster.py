"""Dask frames. The user's scheduler runs a task a partition, and adds the results in a tree."""

from __future__ import annotations

import io
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle
import dask
import numpy as np
import pandas as pd
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.dataframe.utils import meta_nonempty
from dask.delayed import Delayed, delayed

from betahat.errors import BetahatError, DataError, listing
from betahat.sources.columns import Column, Kind, from_pandas, kind_of
from betahat.sources.files.options import COMPRESSED, EXTENSIONS
from betahat.sources.streams import progress, worker
from betahat.sources.streams.scan import Scan, Task
from betahat.sources.streams.source import Stream
from betahat.sources.streams.steps import Recipe
from betahat.sources.streams.worker import TITLE, Receipt

_FAN_IN = 4  # summaries that one task adds, and so holds
_AHEAD = 16  # partitions whose results for each row are on the driver at once


class DaskFrame(Stream):
    """A Dask frame."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame.copy()  # assigning a column changes a Dask frame in place
        self.keys = {str(key): key for key in frame.columns}
        self.names = [str(key) for key in frame.columns]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "frame": None}

    def scan(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        return _DaskScan(self, names, {})


class _DaskScan(Scan):
    title, remote = TITLE, True

    def __init__(
        self, table: DaskFrame, names: Sequence[str], seen: dict[int, tuple[int, dict[str, int]]]
    ) -> None:
        self.table, self.seen = table, seen
        frame = _alive(table.frame)[[table.keys[name] for name in names]]
        # Tuning would join partitions by the columns selected, and `widen` must find the same.
        with dask.config.set({"optimization.tune.active": False}):
            steps = frame.optimize(fuse=False).expr.walk()
            if any(word in type(step).__name__ for step in steps for word in ("Shuffle", "P2P")):
                frame = frame.persist()  # a shuffle is dear, and may order rows anew each time
            self.partitions: list[Delayed] | None = frame.to_delayed()
        self.count = len(self.partitions or ())
        self.example = meta_nonempty(frame._meta).iloc[:1].set_axis(list(names), axis=1)
        self.kinds = {name: kind_of(from_pandas(self.example[name])) for name in names}
        self._learn_objects([name for name in names if self.example[name].dtype == np.dtype("O")])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "partitions": None}

    def _learn_objects(self, names: Sequence[str]) -> None:
        """The type `object` does not say what a column holds, so ask the first that has a value."""
        found: dict[str, Kind] = {}
        for part in self.parts if names else ():
            task = delayed(worker.object_kinds)(self._partition(part), list(self.kinds))
            found = self._compute([task], [part])[0] | found
            if found.keys() >= set(names):
                break
        examples = {"number": 1.0, "time": pd.Timestamp(0), "other": []}
        for name in names:
            self.kinds = {**self.kinds, name: found.get(name, "number")}
            self.example[name] = pd.Series(
                [examples.get(self.kinds[name], "a")], self.example.index, object
            )

    @property
    def parts(self) -> range:
        return range(self.count)

    @property
    def sizes(self) -> Sequence[int]:
        if len(self.seen) < self.count:
            self.fold(Task(Recipe(()), worker.nothing), self.parts)
        return [self.seen[part][0] for part in self.parts]

    def stand_ins(self, count: int) -> dict[str, Column]:
        rows = self.example.take(np.zeros(count, np.intp))
        return {name: from_pandas(rows[name]) for name in self.kinds}

    def widen(self, names: Sequence[str], identifiers: Collection[str]) -> Scan:
        scan = _DaskScan(self.table, [*self.kinds, *names], dict(self.seen))
        if scan.count != self.count:
            raise self._changed(0)
        return scan

    # Tasks

    def _partition(self, part: int) -> Delayed:
        return _alive(self.partitions)[part]

    def _tasks(self, task: Task[Any], parts: Sequence[int]) -> list[Delayed]:
        """One task a partition, giving ([receipt], result). The function is sent once a worker."""
        packed, arrays = worker.pack(task, self.kinds, self.example.dtypes.to_dict())
        job, run = delayed(worker.Job)(packed), delayed(worker.run, name="betahat-summarise")
        starts = task.recipe.starts or [0] * (self.count + 1)
        own = {part: [a[starts[part] : starts[part + 1]] for a in arrays] for part in parts}
        return [run(job, part, self._partition(part), starts[part], *own[part]) for part in parts]

    def fold[S](self, task: Task[S], parts: Sequence[int], least_rows: int = 0) -> S:
        level = leaves = self._tasks(task, parts)
        add = delayed(worker.add, name="betahat-add")
        while len(level) > 1:
            level = [add(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        with self.progress.bar(len(parts), "partitions") as advance:
            watched = leaves if progress.visible() else []
            ((receipts, result),) = self._compute(level, parts, watched, advance)
        self._verify(receipts)
        return result

    def each[S](self, task: Task[Iterable[S]], parts: Sequence[int]) -> Iterator[S]:
        work = task.work
        tasks = self._tasks(Task(task.recipe, lambda run: list(work(run))), parts)
        with self.progress.bar(len(parts), "partitions") as advance:
            for at in range(0, len(parts), _AHEAD):
                window = slice(at, at + _AHEAD)
                for receipts, results in self._compute(tasks[window], parts[window]):
                    self._verify(receipts)
                    yield from results
                    advance(1)

    def early[S](self, task: Task[S], part: int) -> S:
        ((receipts, result),) = self._compute(self._tasks(task, [part]), [part])
        self._verify(receipts)
        return result

    def _compute(
        self,
        tasks: Sequence[Delayed],
        parts: Sequence[int],
        watched: Sequence[Delayed] = (),
        advance: Callable[[int], object] = int,
    ) -> list[Any]:
        try:
            return _compute(tasks, watched, advance)
        except worker.Unlike as fault:
            raise DataError(f"{self._named(fault.args[0])} {fault.args[1]}") from None
        except BetahatError, MemoryError, CancelledError:
            raise
        except Exception as error:
            # A fault of the cluster is no fault of the data, and asking again might do more harm.
            ours = not type(error).__module__.startswith("distributed.")
            if not ours or (part := self._unreadable(parts)) is None:
                raise
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise DataError(
                f"{self._named(part)} cannot be read ({type(error).__name__}: {cause}). Correct "
                "it, or leave it out."
            ) from error

    def _unreadable(self, parts: Sequence[int]) -> int | None:
        """A partition that Dask cannot make. Its error names none, so halve the suspects."""

        def fails(some: Sequence[int]) -> bool:
            try:
                _compute([delayed(len)(self._partition(part)) for part in some])
            except Exception:
                return True
            return False

        while len(parts) > 1:
            half = len(parts) // 2
            parts = parts[:half] if fails(parts[:half]) else parts[half:]
        return parts[0] if fails(parts) else None

    # The same rows in every pass

    def _verify(self, receipts: Iterable[Receipt]) -> None:
        for part, rows, sums in receipts:
            before, known = self.seen.get(part, (rows, {}))
            if before != rows or any(known.get(name, own) != own for name, own in sums.items()):
                raise self._changed(part)
            self.seen[part] = rows, known | sums

    def _changed(self, part: int) -> DataError:
        return DataError(
            f"{self._named(part)} has changed since an earlier pass. If its files were written "
            "to, fit again. If the frame comes out differently each time that it is computed, as "
            "with random draws, pass frame.persist()."
        )

    def _named(self, part: int) -> str:
        files = _files_of(self._partition(part))
        return f"Partition {part} of {TITLE}" + (f", from {listing(files, 3)}," if files else "")


def _alive(held: Any) -> Any:
    if held is None:
        raise DataError(
            f"A pickled fit does not hold {TITLE}. Its coefficients and errors still stand; for "
            "anything that needs the rows, fit the model again."
        )
    return held


def _compute(
    tasks: Sequence[Delayed],
    watched: Sequence[Delayed] = (),
    advance: Callable[[int], object] = int,
) -> list[Any]:
    """Compute on the current client, or else on Dask's default scheduler."""
    marks = [
        delayed(worker.nothing)(task) for task in watched
    ]  # holding `watched` would hold results
    client: Any = getattr(get_scheduler(collections=tasks), "__self__", None)
    if not hasattr(client, "gather"):
        keys = {mark.key for mark in marks}
        with Callback(posttask=lambda key, *_: key in keys and advance(1)):
            return list(dask.compute(*tasks, *marks))[: len(tasks)]
    with warnings.catch_warnings():
        # Tables by level are part of the graph so that they outlive any worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute([*tasks, *marks])
    try:
        for future in futures[len(tasks) :]:
            future.add_done_callback(lambda _: advance(1))
        # Ctrl-C inside `gather` would leave its coroutine behind, to log a traceback.
        done = threading.Semaphore(0)
        for future in futures[: len(tasks)]:
            future.add_done_callback(lambda _: done.release())
        for _ in tasks:
            while not done.acquire(timeout=0.2):  # Windows does not interrupt an endless wait
                continue
        return client.gather(futures[: len(tasks)])
    finally:
        for future in futures:  # on Ctrl-C, this is what stops the tasks that are waiting
            future.release()


def _files_of(partition: Delayed) -> list[str]:
    """The data files that a partition's tasks mention. Each Dask reader has its own layout."""
    endings = (*COMPRESSED, *(ending for known in EXTENSIONS.values() for ending in known))
    found: dict[str, None] = {}

    class Finder(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if isinstance(value, str) and os.path.splitext(value)[1].lower() in endings:
                found[value] = None
            return 0 if isinstance(value, pd.DataFrame | np.ndarray) else None

    graph, _ = dask.optimization.cull(dict(partition.dask), [partition.key])
    Finder(io.BytesIO()).dump(graph)
    return [path for path in found if "*" not in path and os.path.dirname(path)]
