"""The one wrapper of numba.

Importing this module loads numba, which costs half a second. So kernels live in modules of their
own, named `*kernels.py`, which are imported inside the function that needs them. A kernel calls
only kernels of its own file, because numba's cache does not notice a change in another file.
"""

from __future__ import annotations

import os
import stat
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Sums may be reordered and fused, so that loops vectorise. NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract"}
_setup = threading.Lock()


def kernel(
    function: Callable[..., Any] | None = None, *, reorder: bool = False, inline: bool = False
) -> Any:
    """Compile `function` on first use: without the GIL, cached on disk, never `parallel=True`.

    `reorder` lets sums vectorise; leave it off where the order of rounding matters.
    """

    def wrap(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(
            function,
            nogil=True,
            error_model="numpy",
            fastmath=_REORDER if reorder else False,
            inline="always" if inline else "never",
        )
        _cache(compiled)
        return compiled

    return wrap if function is None else wrap(function)


def _cache(compiled: Any) -> None:
    """Keep the machine code beside the source, in the user's cache, or in a private temp folder."""
    with _setup:
        try:
            compiled.enable_caching()
        except RuntimeError:  # numba found neither of its own two folders writable
            folder = _private_folder()
            if folder is None:
                return
            settings: Any = numba.config
            before, settings.CACHE_DIR = settings.CACHE_DIR, str(folder)
            try:
                compiled.enable_caching()
            finally:
                settings.CACHE_DIR = before


def _private_folder() -> Path | None:
    """A temp folder that only this user can write: cached kernels are code that we will run."""
    if not hasattr(os, "getuid"):
        return None
    try:
        folder = Path(tempfile.gettempdir()) / f"betahat-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    private = found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700
    return folder if private else None


class _Notice(event.Listener):
    """Says once a process why a fit pauses. numba sends no event for a kernel that is cached."""

    said = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("betahat.")
        if ours and not self.said and sys.stderr is not None:
            self.said = True
            print(
                "betahat: compiling kernels for large data. This takes some seconds, once.",
                file=sys.stderr,
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
