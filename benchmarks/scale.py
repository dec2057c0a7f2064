"""Fits on 100 million rows of Parquet: time, peak memory, and the cost of Dask.

The data takes 5 GB of disk. It is made in a temporary folder, or once in BETAHAT_BENCH_DATA if that
is set. Each row runs in a process of its own, so that its peak memory is the whole process's.
"""

from __future__ import annotations

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import CORES, difference, race, record, timed, wanted

import betahat as bh

FILES, ROWS, WORKERS, FIRMS = 20, 5_000_000, 2_000_000, 100_000
MODEL, COLUMNS = "y ~ x1 + x2 + x3 + x4", ["y", "x1", "x2", "x3", "x4"]


def make(folder: Path) -> list[str]:
    """Rows in random order, which is the worst case for sums by level."""
    random = np.random.default_rng(0)
    of_worker, of_firm = random.normal(size=WORKERS), random.normal(size=FIRMS)
    paths = [folder / f"part-{part:02}.parquet" for part in range(FILES)]
    for part, path in enumerate(paths):
        if not path.exists():
            random = np.random.default_rng(part + 1)
            ranges = {"worker": (0, WORKERS), "firm": (0, FIRMS), "year": (2000, 2020)}
            ids = {name: random.integers(*own, ROWS, np.int32) for name, own in ranges.items()}
            x = {name: random.standard_normal(ROWS) for name in COLUMNS[1:]}
            effects = of_worker[ids["worker"]] + of_firm[ids["firm"]]
            y = sum(x.values()) + effects + random.standard_normal(ROWS)
            pq.write_table(pa.table({"y": y, **x, **ids}), path)
    return list(map(str, paths))


def peak() -> float:
    """This process's greatest resident size so far, in MB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def clustered(data: object, cluster: str = "firm") -> tuple[np.ndarray, np.ndarray]:
    fit = bh.ols(MODEL, data, vcov=bh.Cluster(cluster))
    return fit.coef.to_numpy(), fit.se.to_numpy()


def memory_and_growth(paths: list[str]) -> None:
    tenth, whole = timed(lambda: clustered(paths[:2])), timed(lambda: clustered(paths))
    values = {"betahat": peak(), "limit": 600}
    record("scale", "Peak memory: 100M rows, 100,000 clusters", values, "MB", 1.0)
    values = {"betahat": whole.seconds, "11 times 10M rows": 11 * tenth.seconds}
    record("scale", "Growth: 100M rows, 100,000 clusters", values, "s", 1.0)


def passes(paths: list[str]) -> None:
    """Each pass that reads the model's columns, beside two ways to read and discard the same."""
    from betahat.sources.streams.scan import LocalScan

    fold, seconds = LocalScan.fold, []

    def stopwatch(*arguments: object) -> object:
        start = time.perf_counter()
        result = fold(*arguments)
        seconds.append(time.perf_counter() - start)
        return result

    def plain(columns: list[str]) -> int:
        files = (pq.ParquetFile(path, pre_buffer=False) for path in paths)
        return sum(len(batch) for file in files for batch in file.iter_batches(columns=columns))

    def tuned(columns: list[str]) -> int:
        def read(path: str) -> int:
            file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16)
            return sum(map(len, file.iter_batches(columns=columns, use_threads=False)))

        with ThreadPoolExecutor(CORES) as pool:
            return sum(pool.map(read, paths))

    def compare(work: str, ours: float, columns: list[str]) -> None:
        values = {
            "betahat": ours,
            "bare read": timed(lambda: plain(columns)).seconds,
            "bare read, a thread a file": timed(lambda: tuned(columns)).seconds,
        }
        record("scale", f"One pass, 100M rows: {work}", values, "s", 0.77, "bare read")

    LocalScan.fold = stopwatch
    for cluster, count in (("firm", FIRMS), ("year", 20)):
        seconds.clear()
        timed(lambda cluster=cluster: clustered(paths, cluster))
        _, products, scores = np.reshape(seconds, (-1, 3)).min(axis=0)
        if cluster == "firm":
            compare("cross-products", products, COLUMNS)
        compare(f"scores of {count:,} clusters", scores, [*COLUMNS, cluster])


def effects(paths: list[str], absorbed: str = "worker + firm + year") -> None:
    bh.ols(f"{MODEL} | {absorbed}", paths[:1], vcov=bh.Cluster("firm"))  # loads the kernels
    start = time.perf_counter()
    fit = bh.ols(f"{MODEL} | {absorbed}", paths, vcov=bh.Cluster("firm"))
    note = f"{time.perf_counter() - start:.0f} s"
    assert (np.abs(fit.coef - 1) < 5 * fit.se).all()
    if "+" in absorbed:
        work, values = "three effects", {"betahat": peak(), "limit": 4000}
    else:
        work, values = "one effect of 100,000 levels", {"betahat": peak()}
    record(
        "scale",
        f"Peak memory: 100M rows, {work}",
        values,
        "MB",
        values.get("limit") and 1.0,
        note=note,
    )


def one_effect(paths: list[str]) -> None:
    effects(paths, "firm")


def duckreg(paths: list[str]) -> None:
    """duckreg sums rows by their regressors, so it applies where those take few values.

    It needs duckdb<2, so run this row alone after installing that.
    """

    def ours() -> tuple[np.ndarray, np.ndarray]:
        fit = bh.ols("y ~ I(year - 2010) + I(firm > 50000)", paths, vcov="HC1")
        return fit.coef.to_numpy(), fit.se.to_numpy()

    def theirs() -> tuple[np.ndarray, np.ndarray]:
        if int(metadata.version("duckdb").partition(".")[0]) > 1:
            raise RuntimeError("duckreg 0.4 needs duckdb<2")
        from duckreg.estimators import DuckRegression

        columns = "y, year - 2010 AS t, (firm > 50000)::INT AS d"
        table = f"(SELECT {columns} FROM read_parquet({paths}))"
        model = DuckRegression(":memory:", table, "y ~ t + d", "", seed=0, n_bootstraps=0)
        model.fit()
        model.fit_vcov()
        return model.point_estimate, np.sqrt(np.diag(model.vcov))

    race(
        "scale",
        "duckreg's case: 100M rows, two discrete regressors, HC1",
        ours,
        {"duckreg": theirs},
    )


def dask(paths: list[str]) -> None:
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    local = timed(lambda: clustered(paths))
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=CORES, threads_per_worker=1, **options) as cluster, Client(cluster):
        frame = dd.read_parquet(paths)
        remote = timed(lambda: clustered(frame))
        read = timed(lambda: frame[[*COLUMNS, "firm"]].map_partitions(len).compute())
    assert difference(remote.answer, local.answer) < 1e-9
    record(
        "scale",
        "Dask's overhead: 100M rows, 100,000 clusters, a worker a core",
        {"betahat": remote.seconds, "without Dask": local.seconds},
        note=f"Three passes; Dask alone reads these columns once in {read.seconds:.1f} s",
    )


RUNS = {
    memory_and_growth: "Peak memory Growth clusters",
    passes: "One pass",
    one_effect: "Peak memory one effect",
    effects: "Peak memory three effects",
    duckreg: "duckreg",
    dask: "Dask",
}


def apart(work: Callable[[Any], Any], given: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, given).result()


if __name__ == "__main__" and wanted(RUNS.values()):
    with tempfile.TemporaryDirectory() as scratch:
        found = apart(make, Path(os.environ.get("BETAHAT_BENCH_DATA") or scratch))
        for run, words in RUNS.items():
            if wanted(words):
                apart(run, found)
