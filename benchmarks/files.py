"""From a file on disk to coefficients: in a warm process, and as a whole command.

The peers are fereg after pandas' reader and after polars', each given the columns by hand.
"""

from __future__ import annotations

import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import fereg
import harness
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
from harness import race, wanted

import betahat as bh

AREA = "files"
OURS = "from betahat.cli import run; run()"
PEER = """
import json, sys, pandas, fereg
frame = pandas.read_csv(sys.argv[2], usecols=sys.argv[3].split(",") if sys.argv[3:] else None)
fit = fereg.feols(sys.argv[1], frame, vcov="iid", lean=True, store_data=False, copy_data=False)
print(json.dumps({"terms": [{"estimate": b, "se": s} for b, s in zip(fit.coef(), fit.se())]}))
"""


def write(path, size, columns, decimals):
    """A CSV of about `size` bytes: an outcome, regressors, a firm, a year and a word."""
    random, rows = np.random.default_rng(0), 100_000
    with path.open("wb") as out:
        while out.tell() < size:
            data = {f"x{j}": random.standard_normal(rows) for j in range(columns)}
            data["y"] = sum(data.values()) + random.standard_normal(rows)
            data["firm"], data["year"] = (
                random.integers(0, 10**4, rows),
                random.integers(1990, 2020, rows),
            )
            data["region"] = random.choice(["North", "South", "East", "West"], rows)
            pl.DataFrame(data).write_csv(
                out, include_header=not out.tell(), float_precision=decimals
            )


def answer(*arguments):
    done = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-300:])
    return np.array([(term["estimate"], term["se"]) for term in json.loads(done.stdout)["terms"]])


def large_csv(work, columns, used, decimals):
    if not wanted(work):
        return
    names = [f"x{j}" for j in range(used)]
    formula = f"y ~ {' + '.join(names)} | firm + year"
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "data.csv"), 10**9, columns, decimals)
        only = ",".join([*names, "y", "firm", "year"])
        race(
            AREA,
            work,
            lambda: answer(OURS, "fit", formula, path, "--format", "json"),
            {
                "pandas+fereg": lambda: answer(PEER, formula, path),
                "usecols+fereg": lambda: answer(PEER, formula, path, only),
            },
            target=2,
            against="pandas+fereg",
            note="Whole processes, imports included. usecols is pandas given the columns by hand. "
            "pandas 3.1 parses on all cores, about as fast as Arrow, which betahat uses.",
        )


def panel(rows):
    random = np.random.default_rng(rows)
    data = {f"x{j}": random.standard_normal(rows).round(5) for j in range(8)}
    data["y"] = (sum(data.values()) + random.standard_normal(rows)).round(5)
    data["firm"] = random.integers(0, rows // 50, rows)
    data["year"] = random.integers(1990, 2020, rows)
    data["region"] = random.choice(["North", "South", "East", "West"], rows)
    return pl.DataFrame(data).with_columns(name=pl.format("Firm {} Ltd", "firm"))


def with_blanks(frame, path):
    random = np.random.default_rng(0)
    kept = {name: pl.Series(random.random(len(frame)) > 0.02) for name in frame.columns}
    frame.select(pl.when(kept[name]).then(name) for name in frame.columns).write_csv(path)


def in_parts(frame, path):
    path.mkdir()
    for at, part in enumerate(frame.iter_slices(100)):
        getattr(part, f"write_{path.suffix[1:]}")(path / f"part-{at}{path.suffix}")


def csv_readers(sep=",", decimal="."):
    return {
        "pandas": lambda path, only: pd.read_csv(path, usecols=only, sep=sep, decimal=decimal),
        "polars": lambda path, only: pl.read_csv(
            path, columns=only, separator=sep, decimal_comma=decimal == ","
        ),
    }


@dataclass(frozen=True)
class Kind:
    """A kind of file, and a model to fit from it."""

    ending: str
    write: Callable
    readers: dict = field(default_factory=csv_readers)
    terms: str = ""
    cluster: str | None = None
    sizes: tuple = (500, 100_000, 1_000_000)
    opened: Callable = str


EFFECTS = " | firm + year"
PARQUET = {
    "pandas": lambda path, only: pd.read_parquet(path, columns=only),
    "polars": lambda path, only: pl.read_parquet(path, columns=only),
}
KINDS = {
    "CSV": Kind("csv", pl.DataFrame.write_csv),
    "CSV with blanks, two effects": Kind("csv", with_blanks, terms=EFFECTS),
    "CSV with quoted text as factor and clusters": Kind(
        "csv",
        lambda frame, path: frame.write_csv(path, quote_style="non_numeric"),
        terms=" + C(region)",
        cluster="name",
    ),
    "CSV with decimal commas": Kind(
        "csv",
        lambda frame, path: frame.write_csv(path, separator=";", decimal_comma=True),
        csv_readers(";", ","),
        sizes=(100_000,),
    ),
    "gzipped CSV": Kind(
        "csv.gz",
        lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)),
    ),
    "Parquet": Kind("parquet", pl.DataFrame.write_parquet, PARQUET),
    "Parquet, two effects and text clusters": Kind(
        "parquet", pl.DataFrame.write_parquet, PARQUET, EFFECTS, "name", (100_000, 1_000_000)
    ),
    "Feather": Kind(
        "feather",
        lambda frame, path: frame.to_pandas().to_feather(path),
        {
            "pandas": lambda path, only: pd.read_feather(path, columns=only),
            "polars": lambda path, only: pl.read_ipc(path, columns=only),
        },
    ),
    "Stata": Kind(
        "dta",
        lambda frame, path: frame.to_pandas().to_stata(path, write_index=False),
        {"pandas": lambda path, only: pd.read_stata(path, columns=only)},
    ),
    "SPSS": Kind(
        "sav",
        lambda frame, path: pyreadstat.write_sav(frame.to_pandas(), path),
        {"pandas": lambda path, only: pd.read_spss(path, usecols=only)},
        sizes=(50_000,),
    ),
    "Excel": Kind(
        "xlsx",
        pl.DataFrame.write_excel,
        {
            "pandas": lambda path, only: pd.read_excel(path, usecols=only, engine="calamine"),
            "polars": lambda path, only: pl.read_excel(path, columns=only),
        },
        sizes=(500, 20_000),
    ),
    "polars LazyFrame": Kind(
        "parquet",
        pl.DataFrame.write_parquet,
        {"polars": PARQUET["polars"]},
        opened=pl.scan_parquet,
    ),
    "DuckDB relation": Kind(
        "parquet",
        pl.DataFrame.write_parquet,
        {"DuckDB": lambda path, only: duckdb.read_parquet(str(path)).select(*only).df()},
        opened=lambda path: duckdb.read_parquet(str(path)),
    ),
    "Parquet files of 100 rows": Kind("parquet", in_parts, PARQUET, sizes=(100_000,)),
    "CSV files of 100 rows": Kind(
        "csv",
        in_parts,
        {
            "pandas": lambda path, only: pd.concat(
                [pd.read_csv(part, usecols=only) for part in path.iterdir()], ignore_index=True
            ),
            "polars": lambda path, only: pl.scan_csv(path / "*").select(only).collect(),
        },
        sizes=(30_000,),
    ),
}


def warm(name, kind, rows):
    if not wanted(work := f"{name}, {rows:,} rows"):
        return
    formula = "y ~ x0 + x1 + x2 + x3" + kind.terms
    frame = panel(rows)
    only = [column for column in frame.columns if column in formula or column == kind.cluster]

    def ours():
        vcov = bh.Cluster(kind.cluster) if kind.cluster else "iid"
        fit = bh.ols(formula, kind.opened(path), vcov=vcov)
        return fit.coef["x0"], fit.se["x0"]

    def peer(read):
        vcov = {"CRV1": kind.cluster} if kind.cluster else "iid"
        fit = fereg.feols(
            formula, read(path, only), vcov=vcov, lean=True, store_data=False, copy_data=False
        )
        return fit.coef()["x0"], fit.se()["x0"]

    with tempfile.TemporaryDirectory() as folder:
        kind.write(frame, path := Path(folder, f"data.{kind.ending}"))
        peers = {f"{by}+fereg": lambda read=read: peer(read) for by, read in kind.readers.items()}
        race(AREA, work, ours, peers, target=1)


def command(rows):
    if not wanted(work := f"betahat fit on a CSV of {rows:,} rows"):
        return
    formula = "y ~ x0 + x1 + x2 + x3"
    with tempfile.TemporaryDirectory() as folder:
        panel(rows).write_csv(path := Path(folder, "data.csv"))
        race(
            AREA,
            work,
            lambda: answer(OURS, "fit", formula, path, "--format", "json"),
            {"pandas+fereg": lambda: answer(PEER, formula, path)},
            target=1,
            note="Whole processes, imports included.",
        )


if __name__ == "__main__":
    large_csv("1 GB of CSV, 11 of 12 columns used, 17 digits", 8, 8, None)
    large_csv("1 GB of CSV, 8 of 24 columns used, 4 decimals", 20, 5, 4)
    for rows in (500, 100_000):
        command(rows)
    harness.BUDGET = 0.3  # there are many rows
    for name, kind in KINDS.items():
        for rows in kind.sizes:
            warm(name, kind, rows)
