"""Least squares on other kinds and sizes of input, each beside fereg and at ten times the rows."""

from __future__ import annotations

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from harness import race, wanted
from ols import make, ours

import betahat as bh

AREA = "breadth"
ROWS = 500_000
XS = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(XS)


def draws(frame):
    return np.random.default_rng(len(frame))


def holed(frame):
    gaps = {
        x: frame[x].mask(own) for x, own in zip(XS, draws(frame).random((10, len(frame))) < 0.01)
    }
    return frame.assign(**gaps)


def whole(frame, dtype):
    return frame.assign(**(frame[XS] * 100).round().astype(dtype))


def words(frame, count, dtype="str"):
    return frame.assign(g=("firm " + (frame.g % count).astype(str)).astype(dtype))


def row_major(frame):
    return pd.DataFrame(np.ascontiguousarray(frame.to_numpy()), columns=frame.columns, copy=False)


def uniform(frame, low, high):
    return frame.assign(t=draws(frame).integers(low, high, len(frame)) * 1.0)


def crossed(frame):
    """Two factors of 12 levels, half of whose combinations never occur."""
    return frame.assign(a=frame.g % 12, b=(frame.g % 12 + frame.g // 12 % 6) % 12)


# Name -> what makes the data from a plain frame, the formula, the vcov, and the weights if any.
INPUTS = {
    "polars": (pl.from_pandas, FORMULA, "HC1"),
    "Arrow, in chunks": (
        lambda d: pa.Table.from_batches(pa.table(d).to_batches(65_000)),
        FORMULA,
        "HC1",
    ),
    "1% of cells missing": (holed, FORMULA, "HC1"),
    "1% of cells missing, polars, clustered": (
        lambda d: pl.from_pandas(holed(d)),
        FORMULA,
        "cluster",
    ),
    "one late cell missing": (
        lambda d: d.assign(x3=d.x3.mask(d.index == len(d) - 9)),
        FORMULA,
        "HC1",
    ),
    "float32 columns": (lambda d: d.astype(dict.fromkeys(XS, "f4")), FORMULA, "HC1"),
    "int32 columns": (lambda d: whole(d, "i4"), FORMULA, "HC1"),
    "nullable integers": (lambda d: whole(d, "Int64"), FORMULA, "HC1"),
    "a row-major array": (row_major, FORMULA, "HC1"),
    "weights": (lambda d: uniform(d, 1, 9), FORMULA, "HC1", "t"),
    "clusters named by strings": (lambda d: words(d, 2000), FORMULA, "cluster"),
    "clusters named by Python objects": (lambda d: words(d, 2000, object), FORMULA, "cluster"),
    "clusters named by dates": (
        lambda d: d.assign(g=pd.to_datetime(d.g, unit="D")),
        FORMULA,
        "cluster",
    ),
    "a text factor with 12 levels": (lambda d: words(d, 12), FORMULA + " + g", "HC1"),
    "transforms": (None, "y ~ x0 + I(x0**2) + np.log(x1 + 9) + np.exp(x2) + x3", "HC1"),
    "scale and center": (None, "y ~ scale(x0) + center(x1) + x2", "HC1"),
    "poly(x, 4)": (None, "y ~ poly(x0, 4) + x1", "HC1"),
    "a B-spline": (None, "y ~ bs(x0, df=6) + x1", "HC1"),
    "a natural spline": (None, "y ~ cr(x0, df=6) + x1 - 1", "HC1"),
    "interactions": (None, "y ~ x0 * x1 * x2 + x3:x4", "HC1"),
    "a collinear column": (lambda d: d.assign(s=d.x0 + d.x1), FORMULA + " + s", "HC1"),
    "crossed factors with empty cells": (crossed, "y ~ x0 + C(a) * C(b)", "HC1"),
    "a quadratic in the year": (
        lambda d: uniform(d, 1950, 2025),
        FORMULA + " + t + I(t**2)",
        "HC1",
    ),
}


@functools.lru_cache(maxsize=2)
def plain(rows):
    return make(rows, 10, seed=7)[0]


def fereg(formula, data, vcov, weights=None):
    import fereg

    style = {"iid": "iid", "HC1": "hetero", "cluster": {"CRV1": "g"}}[vcov]
    data = data.to_pandas() if isinstance(data, pa.Table) else data
    lean = {"lean": True, "store_data": False, "copy_data": False}
    fit = fereg.feols(formula, data, vcov=style, weights=weights, **lean)
    return fit.coef().dropna().to_numpy(), fit.se().dropna().to_numpy()


def row(work, data, larger, formula, vcov, weights=None):
    race(
        AREA,
        work,
        lambda: ours(formula, data, vcov, weights=weights),
        {"fereg": lambda: fereg(formula, data, vcov, weights)},
        2,
        larger=lambda: ours(formula, larger, vcov, weights=weights),
    )


def sizes():
    for rows, columns in ((200, 3), (5_000, 6), (20_000, 10), (5_000, 60), (100_000, 10)):
        for vcov in ("iid", "cluster"):
            work = f"{rows:,} rows, {columns} columns, {vcov.replace('cluster', 'clustered')}"
            if wanted(work):
                (data, formula), (larger, _) = (
                    make(n, columns, clusters=rows // 20) for n in (rows, 10 * rows)
                )
                row(work, data, larger, formula, vcov)


def kinds():
    for name, (change, *model) in INPUTS.items():
        if wanted(work := f"{ROWS // 1000}k rows: {name}"):
            frames = plain(ROWS), plain(10 * ROWS)
            row(work, *(map(change, frames) if change else frames), *model)


def lags():
    def panel(rows):
        return plain(rows).assign(unit=np.arange(rows) // 10, t=np.arange(rows) % 10)

    if wanted(work := f"{ROWS // 1000}k rows: a lag in a panel"):
        data, larger = panel(ROWS), panel(10 * ROWS)
        formula = "y ~ x0 + lag(x1, 1, time=t, by=unit)"

        def shifted():
            return fereg("y ~ x0 + l", data.assign(l=data.groupby("unit").x1.shift()), "HC1")

        race(
            AREA,
            work,
            lambda: ours(formula, data, "HC1"),
            {"pandas+fereg": shifted},
            note="pandas shifts by position, and so does not look at the times.",
            larger=lambda: ours(formula, larger, "HC1"),
        )


def survey(rows):
    """Columns of mixed types, with gaps, a skewed category and clusters named by strings."""
    random = np.random.default_rng(91)
    age, z = random.integers(18, 70, rows).astype("i2"), random.normal(size=rows)
    school, female = 12 + z + random.normal(size=rows), random.random(rows) < 0.5
    columns = {"age": age, "age2": age**2.0, "z": z, "school": school, "female": female}
    columns |= {
        "y": 0.02 * age + 0.1 * school - 0.2 * female + random.standard_t(5, rows),
        "income": random.lognormal(10, 1, rows),
        "hours": random.gamma(9, 4, rows).astype("f4"),
        "tenure": np.where(random.random(rows) < 0.12, np.nan, random.exponential(6, rows)),
        "w": 1 + random.pareto(3, rows),
        "job": pd.Categorical.from_codes(random.zipf(1.6, rows) % 23, [f"j{i}" for i in range(23)]),
        "g": "Z" + pd.Series((random.power(3, rows) * (rows // 90)).astype(int)).astype(str),
        "year": random.integers(1998, 2021, rows),
    }
    return pd.DataFrame(columns)


def surveys():
    controls = "age + age2 + np.log(income) + hours + female + tenure"
    models = {
        "a factor, weights": (bh.ols, pd.DataFrame, f"y ~ school + {controls} + job", "w"),
        "polars": (bh.ols, pl.from_pandas, f"y ~ school + {controls}", None),
        "three effects": (bh.ols, pd.DataFrame, f"y ~ school + {controls} | g + year + job", None),
        "2SLS, an effect, weights": (bh.iv, pd.DataFrame, f"y ~ {controls} | g | school ~ z", "w"),
    }
    for rows in (7_000, 70_000, 700_000):
        for name, (estimator, kind, formula, weights) in models.items():
            if not wanted(work := f"A survey of {rows:,} rows, clustered: {name}"):
                continue
            data = kind(survey(rows))

            def mine(data=data, estimator=estimator, formula=formula, weights=weights):
                fit = estimator(formula, data, bh.Cluster("g"), weights)
                return np.sort(fit.coef), np.sort(fit.se)  # the packages order terms differently

            def theirs(job=(formula, data, "cluster", weights)):
                return tuple(map(np.sort, fereg(*job)))

            race(AREA, work, mine, {"fereg": theirs}, 2)


if __name__ == "__main__":
    for part in (sizes, kinds, lags, surveys):
        part()
