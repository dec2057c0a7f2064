"""Running pieces of work on threads, with results that do not depend on how many there are."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from betahat.errors import OptionError

_local = threading.local()


def thread_count() -> int:
    """The threads that one call may use: BETAHAT_THREADS, or the cores that this process has."""
    if getattr(_local, "inside", False):
        return 1
    setting = os.environ.get("BETAHAT_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise OptionError(f"BETAHAT_THREADS is {setting!r}. Set it to a whole number from 1.")
        return int(setting)
    return os.process_cpu_count() or 1


def map_ordered[T, R](
    work: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None
) -> Iterator[R]:
    """`map` on threads. Results come in order, and only a few items are taken ahead of them.

    Inside `work`, a further call runs on the same thread. `stop` is set when the caller leaves, as
    on Ctrl-C, so that long work can end early.
    """
    count = 1 if isinstance(items, list | tuple | range) and len(items) < 2 else thread_count()
    if count == 1:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_pool(count).submit(work, item))
            if len(pending) > 2 * count:
                yield _next_result(pending)
        while pending:
            yield _next_result(pending)
    finally:
        if stop is not None:
            stop.set()
        wait([future for future in pending if not future.cancel()])


def _next_result[R](pending: deque[Future[R]]) -> R:
    result = pending[0].result()  # it stays in `pending` if Ctrl-C comes first
    pending.popleft()
    return result


@functools.cache
def _pool(count: int) -> ThreadPoolExecutor:
    """Starting threads takes most of a millisecond, and a fit makes many short calls in a row.

    A forked child has none of the threads, so it forgets the pools.
    """
    return ThreadPoolExecutor(count, "betahat", setattr, (_local, "inside", True))


class _BlasLimit:
    """One process-wide limit that is counted, because overlapping limits leave BLAS stuck."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limiter: Any = None

    def forked(self) -> None:
        """The threads that held the limit do not exist in a child."""
        if self.holders:
            self.limiter.restore_original_limits()
        self.lock, self.holders = threading.Lock(), 0


_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.forked)
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _controller(with_scipy: bool) -> Any:
    """SciPy brings a BLAS of its own, which can be found only once it is loaded."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread, while our own threads each call it."""
    with _limit.lock:
        if not _limit.holders:
            _limit.limiter = _controller("scipy.linalg" in sys.modules).limit(limits=1)
        _limit.holders += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.holders -= 1
            if not _limit.holders:
                _limit.limiter.restore_original_limits()
