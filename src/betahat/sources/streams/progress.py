"""A progress bar for long passes, in terminals and notebooks only."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0  # work that ends sooner shows no bar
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

    @contextmanager
    def bar(self, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
        """One pass. The function that it gives takes the units just done, on any thread."""
        if not visible():
            yield lambda done: None
            return
        from tqdm import tqdm

        now = time.monotonic()
        if not 0 <= now - self.ended <= _PAUSE_SECONDS:
            self.passes, self.began = 0, now
        self.passes += 1
        lock = threading.Lock()
        shown = tqdm(
            desc=f"betahat, pass {self.passes}",
            total=total,
            unit=f" {unit}",
            unit_scale=unit == "rows",
            delay=max(self.began + QUIET_SECONDS - now, 0.0),
            miniters=0,
            leave=False,
        )

        def advance(done: int) -> None:
            with lock:
                shown.update(done)

        try:
            yield advance
        finally:
            shown.close()
            self.ended = time.monotonic()
