"""Racing betahat against its peers: timing, checking that the answers agree, and saving rows.

Each benchmark script calls `race` or `record` once for each row of its table. A row is saved at
once to `results/<area>.json`, in place of the row with the same name.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

RESULTS = Path(__file__).parent / "results"
RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
CORES = os.process_cpu_count()
BUDGET = 1.0  # seconds of repeats for one contender
ROUNDS = 4  # the host is slow for seconds at a time, so quick contenders take turns
QUICK = 1.0  # seconds


@dataclass(frozen=True)
class Timing:
    """A contender's best time, and its answer as numbers in an order that all share."""

    seconds: float
    answer: Any


def timed(run: Callable[[], Any], rounds: int = 1) -> Timing:
    """The best of several runs. The first warms up, and counts only if it is the best.

    The runs take the share of the budget that one of several `rounds` has.
    """
    best, spent, runs = np.inf, 0.0, 0
    with warnings.catch_warnings(action="ignore"):
        while runs < 2 or (spent < BUDGET / rounds and runs < 200):
            if best > 0.05:
                gc.collect()
            start = time.perf_counter()
            answer = run()
            seconds = time.perf_counter() - start
            best, spent, runs = min(best, seconds), spent + seconds * bool(runs), runs + 1
    return Timing(best, answer)


def in_r(frame: pd.DataFrame, setup: str, expression: str) -> Callable[[], Timing] | None:
    """A contender that times `expression`, a numeric vector, in R, with `frame` as `d`.

    Loading the data is not timed. None if R is not installed.
    """

    def run() -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            lines = ["d <- list()"]
            for at, (name, column) in enumerate(frame.items()):
                path = Path(folder, str(at)).as_posix()
                if column.dtype.kind in "fiub":
                    kind = "double" if column.dtype.kind == "f" else "integer"
                    column.to_numpy("f8" if kind == "double" else "i4").tofile(path)
                    lines.append(f'd[["{name}"]] <- readBin("{path}", "{kind}", {len(frame)})')
                else:
                    column.to_csv(path, index=False, header=False)
                    lines.append(f'd[["{name}"]] <- readLines("{path}")')
            lines += [
                f"d <- as.data.frame(d); cores <- {CORES}; {setup}",
                "best <- Inf; spent <- 0; runs <- 0",
                f"while (runs < 200 && (spent < {BUDGET} || (runs < 2 && spent < 10))) {{",
                f"  start <- Sys.time(); answer <- {{ {expression} }}",
                '  seconds <- as.numeric(Sys.time() - start, units = "secs")',
                "  best <- min(best, seconds); spent <- spent + seconds; runs <- runs + 1 }",
                'cat("\\n", sprintf("%.17g", c(best, answer)))',
            ]
            script = Path(folder, "race.R")
            script.write_text("\n".join(lines))
            done = subprocess.run([str(RSCRIPT), script], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip()[-300:])
        numbers = np.array(done.stdout.splitlines()[-1].replace("NA", "nan").split(), float)
        return Timing(numbers[0], numbers[1:])

    run.times_itself = True  # type: ignore[attr-defined]
    return run if RSCRIPT else None


def race(
    area: str,
    work: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any] | None],
    target: float | None = None,
    against: str | None = None,
    rtol: float = 1e-6,
    note: str = "",
    larger: Callable[[], Any] | None = None,
) -> None:
    """Time betahat and each peer, compare their answers, and save the row.

    An answer is an array, or a tuple of arrays. The ratio is to the peer `against`, or else to the
    fastest. A peer that is None, or not installed, is left out. A peer whose answer differs by
    more than `rtol` is marked in the table, and the race goes on. `larger` is betahat's same work
    at ten times the size.
    """
    mine, again = timed(ours, ROUNDS), {"betahat": ours}
    seconds, differences = {"betahat": mine.seconds}, {}
    for name, run in peers.items():
        if run is None or (options().peers and name.split()[0] not in [*options().peers, against]):
            continue
        in_python = not hasattr(run, "times_itself")
        try:
            theirs = timed(run, ROUNDS) if in_python else run()
        except (ImportError, RuntimeError, MemoryError) as error:
            print(f"  {name} did not run: {error}", file=sys.stderr)
            continue
        seconds[name], differences[name] = theirs.seconds, difference(mine.answer, theirs.answer)
        if in_python:
            again[name] = run
    for _ in range(ROUNDS - 1):
        for name, run in again.items():
            if seconds[name] < QUICK:
                seconds[name] = min(seconds[name], timed(run, ROUNDS).seconds)
    differing = {name: gap for name, gap in differences.items() if not gap <= rtol}
    growth = None if larger is None else timed(larger).seconds / seconds["betahat"]
    record(area, work, seconds, "s", target, against, note, differing, growth)


def difference(ours: Any, theirs: Any) -> float:
    """The largest relative difference between two answers."""
    a, b = (
        np.hstack([np.ravel(p) for p in x] if isinstance(x, tuple) else [np.ravel(x)])
        for x in (ours, theirs)
    )
    return (
        float(np.max(np.abs(a - b) / np.maximum(np.abs(a), 1e-300)))
        if a.shape == b.shape
        else np.inf
    )


def record(
    area: str,
    work: str,
    values: Mapping[str, float],
    unit: str = "s",
    target: float | None = None,
    against: str | None = None,
    note: str = "",
    differing: Mapping[str, float] | None = None,
    growth: float | None = None,
) -> None:
    """Save one row. `values` has "betahat" and whatever it is compared with; less is better.

    The row's ratio is the other's value over betahat's, and `target` is the least ratio wanted.
    `growth` is betahat's value at ten times the size, over this one.
    """
    others = {name: value for name, value in values.items() if name != "betahat"}
    if against not in others:
        against = min(others, key=lambda name: others[name], default=None)
    ratio = others[against] / values["betahat"] if against and values["betahat"] else None
    row = {
        "work": work,
        "unit": unit,
        "values": {name: float(f"{value:.4g}") for name, value in values.items()},
        "against": against,
        "ratio": ratio and float(f"{ratio:.3g}"),
        "target": target,
        "differing": {name: f"{gap:.0e}" for name, gap in (differing or {}).items()},
        "note": note,
        "growth": growth and float(f"{growth:.2g}"),
    }
    print(
        work,
        row["values"],
        unit,
        f"{row['ratio']}x (target {target})",
        f"growth {row['growth']}x" if growth else "",
        row["differing"] or "",
        flush=True,
    )
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{area}.json"
    rows = {old["work"]: old for old in json.loads(path.read_text())} if path.exists() else {}
    path.write_text(json.dumps([*(rows | {work: row}).values()], indent=1) + "\n")


def extra_memory(run: Callable[[], Any]) -> float:
    """How many MB the process grows by at its peak during `run`. Warm `run` up on other data."""
    import ctypes

    import psutil

    gc.collect()
    if sys.platform == "linux":  # or memory freed earlier would be reused unseen
        ctypes.CDLL(None).malloc_trim(0)
    process, finished = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.0005):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = run()
        peak = max(peak, process.memory_info().rss)
        del result
    finally:
        finished.set()
        watcher.join()
    return (peak - before) / 1e6


def options() -> argparse.Namespace:
    """The command line that every benchmark script takes."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", default=[], help="rows with one of these in the name")
    parser.add_argument("--peers", nargs="+", default=[], help="race only these peers")
    return parser.parse_known_args()[0]


def wanted(*works: str | Iterable[str]) -> bool:
    """Whether the command line asks for any of these rows. Ask before making their data."""
    names = [name for work in works for name in ([work] if isinstance(work, str) else work)]
    return not options().only or any(word in name for word in options().only for name in names)
