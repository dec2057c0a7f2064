"""How much of a stream may be brought into memory."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from betahat.errors import DataError, OptionError


class NoRoom(DataError):
    """Something that grows with a stream's rows would not fit in memory."""


def room() -> float:
    """The bytes that one request may take: BETAHAT_MEMORY_GB, or half of what is free."""
    if setting := os.environ.get("BETAHAT_MEMORY_GB"):
        with suppress(ValueError):
            if 0 <= float(setting) < math.inf:
                return float(setting) * 1e9
        raise OptionError(f"BETAHAT_MEMORY_GB is {setting!r}. Set it to a number, such as 8.")
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # psutil does not see a container's limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free / 2


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Say what it was that a stream had no room for, such as the vcov."""
    try:
        yield
    except NoRoom as error:
        if str(error).startswith("This needs"):
            error.args = (f"{subject}{str(error).removeprefix('This')}",)
        raise


def check_room(needed: float, what: str, way_out: str) -> None:
    """Refuse `what`, the start of a sentence, if it needs more bytes than there is room for."""
    if needed > (allowed := room()):
        raise NoRoom(
            f"{what} would take about {needed / 1e9:.3g} GB of memory, and {allowed / 1e9:.3g} GB "
            f"is allowed. {way_out} BETAHAT_MEMORY_GB sets the allowance."
        )
