"""Many models at once, against one of them alone and against a loop."""

from __future__ import annotations

import numpy as np
import pandas as pd
from harness import in_r, race, wanted

import betahat as bh

AREA = "many"


def panel(rows, workers, firms, seed=0):
    random = np.random.default_rng(seed)
    data = {"worker": random.integers(0, workers, rows), "firm": random.integers(0, firms, rows)}
    y = random.standard_normal(workers)[data["worker"]] + random.standard_normal(rows)
    for j in range(10):
        data[f"x{j}"] = random.standard_normal(rows) + random.standard_normal(firms)[data["firm"]]
        y += 0.5 * data[f"x{j}"]
    return pd.DataFrame({**data, "y": y})


def last(fits):
    return [(fit.coef.to_numpy(), fit.se.to_numpy()) for fit in fits][-1]


def nested(rows, workers, firms, clustered):
    errors = "clustered" if clustered else "iid"
    work = f"10 nested models, {rows:,} rows, effects of {workers:,} and {firms:,} levels, {errors}"
    if not wanted(work):
        return
    frame, vcov = panel(rows, workers, firms), bh.Cluster("worker") if clustered else "iid"
    names = [f"x{j}" for j in range(10)]
    formulas = [f"y ~ {' + '.join(names[:k])} | worker + firm" for k in range(1, 11)]
    style = "~worker" if clustered else '"iid"'
    stepwise = f"y ~ csw({', '.join(names)}) | worker + firm"
    race(
        AREA,
        work,
        lambda: last(bh.fit_many(formulas, frame, vcov=vcov)),
        {
            "the largest alone": lambda: last([bh.ols(formulas[-1], frame, vcov)]),
            "fixest": in_r(
                frame,
                "library(fixest); setFixest_nthreads(cores); setFixest_notes(FALSE)",
                f"m <- feols({stepwise}, d, vcov = {style}, lean = TRUE)[[10]]; c(coef(m), se(m))",
            ),
        },
        target=0.25 if clustered else 0.5,
        against="the largest alone",
        note=f"The ten may cost at most {4 if clustered else 2} times the largest.",
    )


def groups(rows, count):
    work = f"one model in each of {count:,} groups, {rows:,} rows"
    if wanted(work):
        frame, formula = panel(rows, 1000, count), "y ~ x0 + x1 + x2"
        race(
            AREA,
            work,
            lambda: last(bh.fit_many(formula, frame, by="firm")),
            {
                "fixest": in_r(
                    frame,
                    "library(fixest); setFixest_nthreads(cores); setFixest_notes(FALSE)",
                    f'm <- feols({formula}, d, split = ~firm, vcov = "iid", lean = TRUE)'
                    f"[[{count}]]; c(coef(m), se(m))",
                ),
                "ols in a loop over groupby": lambda: last(
                    bh.ols(formula, g) for _, g in frame.groupby("firm")
                ),
            },
        )


if __name__ == "__main__":
    for size in ((2_000_000, 200_000, 20), (2_000_000, 100_000, 5_000), (20_000, 2_000, 10)):
        for clustered in (False, True):
            nested(*size, clustered)
    groups(1_000_000, 200)
