"""A progress bar for long passes, in terminals and notebooks only."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 1.0  # work that ends sooner shows no bar
_TICK_SECONDS = 0.5
_PAUSE_SECONDS = 5.0  # a pass that begins later than this after the last is new work


def visible() -> bool:
    """Whether a person is watching standard error, and has not turned the bar off."""
    stream = sys.stderr
    if stream is None or stream.closed or os.environ.get("BETAHAT_PROGRESS") == "0":
        return False
    return stream.isatty() or type(stream).__module__.startswith("ipykernel.")


class Progress:
    """The bars of one stream. Its passes are numbered, and short ones add up to long work."""

    def __init__(self) -> None:
        self.passes, self.began, self.ended = 0, 0.0, -float("inf")
        self.open = 0  # bars, of which only the innermost is drawn

    @contextmanager
    def bar(self, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
        """One pass. The function that it gives takes the units just done, on any thread."""
        with self._shown(None, total=total, unit=f" {unit}", unit_scale=unit == "rows") as advance:
            yield advance

    @contextmanager
    def clock(self, doing: str) -> Iterator[None]:
        """Work of unknown length, which shows its time between its passes."""
        with self._shown(doing, bar_format="{desc} [{elapsed}]"):
            yield

    @contextmanager
    def _shown(self, doing: str | None, **options: Any) -> Iterator[Callable[[int], object]]:
        if not visible():
            yield lambda done: None
            return
        from tqdm import tqdm

        now = time.monotonic()
        if not self.open and not 0 <= now - self.ended <= _PAUSE_SECONDS:
            self.passes, self.began = 0, now
        self.passes += doing is None
        depth = self.open = self.open + 1
        lock, finished = threading.Lock(), threading.Event()
        shown = tqdm(
            desc=f"betahat, {doing or f'pass {self.passes}'}",
            delay=max(self.began + QUIET_SECONDS - now, 0.0),
            miniters=0,
            position=0,
            leave=False,
            **options,
        )

        def advance(done: int) -> None:
            with lock:
                shown.update(done)

        def tick() -> None:  # a query or a solver may give no sign of life for minutes
            while not finished.wait(_TICK_SECONDS):
                if self.open == depth:
                    advance(0)

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield advance
        finally:
            finished.set()
            ticker.join()
            shown.close()
            self.open, self.ended = self.open - 1, time.monotonic()
