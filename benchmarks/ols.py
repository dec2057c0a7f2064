"""Least squares: from a pandas frame to coefficients and standard errors."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import extra_memory, in_r, race, record, wanted

import betahat as bh

AREA = "ols"
ARRAYS = "statsmodels and linearmodels are given bare arrays here, and so read no formula."
WAGE1 = Path(__file__).parent.parent / "examples" / "wage1.csv"


def make(rows, columns, seed=0, hard=False, clusters=2000):
    """`hard` regressors have means in the thousands, and correlations of 0.95."""
    random = np.random.default_rng(seed)
    shared, y, data = random.standard_normal(rows), random.standard_normal(rows), {}
    for j in range(columns):
        x = random.standard_normal(rows)
        data[f"x{j}"] = 1000.0 * (j + 1) + 0.95**0.5 * shared + 0.05**0.5 * x if hard else x
        y += (0.5 + 0.1 * (j % 5)) * data[f"x{j}"]
    frame = pd.DataFrame({**data, "y": y + 3, "g": random.integers(0, clusters, rows)})
    return frame, "y ~ " + " + ".join(data)


def ours(formula, frame, vcov, **options):
    fit = bh.ols(formula, frame, bh.Cluster("g") if vcov == "cluster" else vcov, **options)
    return fit.coef.to_numpy(), fit.se.to_numpy()


def peers(formula, frame, vcov, weights=None):
    """Each peer with its leanest options. Their answers are put in betahat's order of terms."""
    terms = list(bh.ols(formula, frame.head(50_000)).coef.index)
    style = {"iid": "iid", "HC1": "hetero", "cluster": {"CRV1": "g"}}[vcov]

    def like_fixest(module):
        def run():
            lean = {"lean": True, "store_data": False, "copy_data": False}
            fit = __import__(module).feols(formula, frame, vcov=style, weights=weights, **lean)
            return fit.coef()[terms].to_numpy(), fit.se()[terms].to_numpy()

        return run

    def arrays():
        """The direct route, for the peers whose formula route is slower."""
        if not set(terms[1:]) <= set(frame.columns) or frame.isna().any(axis=None):
            import formulaic

            y, x = formulaic.model_matrix(formula, frame)
            return y.to_numpy()[:, 0], x.to_numpy(float), frame.loc[x.index]
        x = np.ones((len(frame), len(terms)), order="F")
        x[:, 1:] = frame[terms[1:]]
        return frame["y"].to_numpy(), x, frame

    def statsmodels():
        from statsmodels.regression.linear_model import OLS, WLS

        y, x, used = arrays()
        model = OLS(y, x, hasconst=True) if weights is None else WLS(y, x, used[weights].to_numpy())
        kind = "nonrobust" if vcov == "iid" else vcov
        more = {"cov_kwds": {"groups": used["g"].to_numpy()}} if vcov == "cluster" else {}
        fit = model.fit(cov_type=kind, **more)
        return fit.params, fit.bse

    def linearmodels():
        from linearmodels.iv import IV2SLS

        y, x, used = arrays()
        kind = {"iid": "unadjusted", "HC1": "robust", "cluster": "clustered"}[vcov]
        more = {"clusters": used["g"].to_numpy()} if vcov == "cluster" else {}
        model = IV2SLS(y, x, None, None, weights=weights and used[weights].to_numpy())
        fit = model.fit(cov_type=kind, debiased=True, **more)
        return fit.params.to_numpy(), fit.std_errors.to_numpy()

    errors = "~g" if vcov == "cluster" else f'"{style}"'
    call = (
        f"f <- feols({formula.replace('C(', 'factor(')}, d, vcov = {errors}, lean = TRUE, "
        f"notes = FALSE, weights = {f'~{weights}' if weights else 'NULL'}); c(coef(f), se(f))"
    )
    # These three hold many copies of the design matrix, so the largest rows leave them out.
    fits = len(frame) * len(terms) <= 5e7
    return {
        "fereg": like_fixest("fereg"),
        "fixest": in_r(frame, "library(fixest); setFixest_nthreads(cores)", call),
        "pyfixest": like_fixest("pyfixest") if fits else None,
        "statsmodels": statsmodels if fits else None,
        "linearmodels": linearmodels if len(frame) * len(terms) <= 2e7 else None,
    }


def row(work, formula, frame, vcov, target, **options):
    if wanted(work):
        contenders = peers(formula, frame, vcov, **options)
        note = ARRAYS if len(frame) <= 1000 else ""
        race(
            AREA, work, lambda: ours(formula, frame, vcov, **options), contenders, target, note=note
        )


def tall():
    for rows, columns, hard in [(2, 8, False), (3, 12, True), (10, 10, False), (5, 20, True)]:
        kind = "correlated columns with large means" if hard else "columns"
        size = f"{rows}M rows, {columns} {kind}"
        works = {
            vcov: f"{size}, {vcov.replace('cluster', 'clustered')}"
            for vcov in ("iid", "HC1", "cluster")
        }
        if wanted(works.values()):
            frame, formula = make(rows * 1_000_000, columns, rows, hard)
            for vcov, work in works.items():
                row(work, formula, frame, vcov, 8 if vcov == "iid" else 5)


def wide():
    for rows, columns, vcov in [
        (400_000, 100, "iid"),
        (400_000, 100, "HC1"),
        (150_000, 300, "HC1"),
    ]:
        if wanted(work := f"{rows // 1000}k rows, {columns} columns, {vcov}"):
            frame, formula = make(rows, columns, columns)
            row(work, formula, frame, vcov, 3)


def factor():
    if wanted(work := "160k rows, 5 columns and C(g) with 300 levels, HC1"):
        frame, formula = make(160_000, 5, clusters=300)
        row(work, formula + " + C(g)", frame, "HC1", 10)


def small():
    frame, formula = make(1000, 6, clusters=40)
    for vcov in ("iid", "HC1", "cluster"):
        row(
            f"1,000 rows, 6 columns, {vcov.replace('cluster', 'clustered')}",
            formula,
            frame,
            vcov,
            2,
        )


def memory():
    import fereg

    if not wanted(work := "Extra memory, 5M rows, 12 columns, clustered"):
        return
    runs = {
        "betahat": lambda data: bh.ols(formula, data, bh.Cluster("g")),
        "fereg": lambda data: fereg.feols(
            formula, data, vcov={"CRV1": "g"}, lean=True, store_data=False, copy_data=False
        ),
    }
    frame, formula = make(5_000_000, 12)
    size, shares = frame.memory_usage().sum() / 1e6, {}
    for name, run in runs.items():
        run(frame.head(300_000))
        shares[name] = 100 * extra_memory(lambda run=run: run(frame)) / size
    record(AREA, work, shares, "% of the data", note="The target is at most 10%.")


def fresh_process():
    formula = "log(wage) ~ educ + female + nonwhite + smsa + exper"
    script = (
        "import pandas, statsmodels.formula.api as smf; from numpy import log; "
        f"print(smf.ols({formula!r}, pandas.read_csv({str(WAGE1)!r})).fit().summary())"
    )

    def educ(*arguments):
        printed = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, check=True
        )
        line = next(line for line in printed.stdout.splitlines() if line.startswith("educ"))
        return round(float(line.split()[1]), 4)

    if wanted(work := "A fresh process to a printed summary of wage1"):
        others = {"statsmodels": lambda: educ("-c", script)}
        race(AREA, work, lambda: educ("-m", "betahat", "fit", formula, str(WAGE1)), others, 1.5)


if __name__ == "__main__":
    for part in (tall, wide, factor, small, memory, fresh_process):
        part()
