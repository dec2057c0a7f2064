"""From a file on disk to printed coefficients, each contender in a fresh process."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import race, wanted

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


if __name__ == "__main__":
    large_csv("1 GB of CSV, 11 of 12 columns used, 17 digits", 8, 8, None)
    large_csv("1 GB of CSV, 8 of 24 columns used, 4 decimals", 20, 5, 4)
