"""Breadth: other kinds of input, and the methods that are called after a fit.

With --growth, each row is timed at two sizes instead, to show what grows faster than its job.
"""

from __future__ import annotations

import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from harness import race, record, timed, wanted
from ols import make, ours

import betahat as bh

AREA = "breadth"
ROWS = 1_000_000


def inputs(rows):
    """Name -> a function that gives the formula, the data, the vcov and any further options."""
    frame, formula = make(rows, 10, seed=7)
    xs, random = list(frame.columns[:10]), np.random.default_rng(8)

    def holed():
        return frame.mask((random.random(frame.shape) < 0.01) & frame.columns.isin(xs))

    def late_hole():
        return frame.assign(x3=frame.x3.mask(frame.index == rows - 9))

    def rowwise():
        return pd.DataFrame(
            np.ascontiguousarray(frame.to_numpy()), columns=frame.columns, copy=False
        )

    def words(count):
        return frame.assign(g=("firm " + (frame.g % count).astype(str)))

    def years():
        return frame.assign(t=random.integers(1950, 2025, rows) * 1.0)

    whole = (frame[xs] * 100).round()
    return {
        "polars": lambda: (formula, pl.from_pandas(frame), "HC1"),
        "Arrow, in chunks": lambda: (
            formula,
            pa.Table.from_batches(pa.table(frame).to_batches(65_000)),
            "HC1",
        ),
        "1% of cells missing": lambda: (formula, holed(), "HC1"),
        "one late cell missing": lambda: (formula, late_hole(), "HC1"),
        "float32 columns": lambda: (formula, frame.astype(dict.fromkeys(xs, "f4")), "HC1"),
        "int32 columns": lambda: (formula, frame.assign(**whole.astype("i4")), "HC1"),
        "nullable integers": lambda: (formula, frame.assign(**whole.astype("Int64")), "HC1"),
        "a row-major array": lambda: (formula, rowwise(), "HC1"),
        "weights": lambda: (formula, frame.assign(w=random.uniform(1, 9, rows)), "HC1", "w"),
        "clusters named by strings": lambda: (formula, words(2000), "cluster"),
        "a text factor with 12 levels": lambda: (formula + " + g", words(12), "HC1"),
        "transforms": lambda: (
            "y ~ x0 + I(x0**2) + np.log(x1 + 9) + np.exp(x2) + x3",
            frame,
            "HC1",
        ),
        "interactions": lambda: ("y ~ x0 * x1 * x2 + x3:x4", frame, "HC1"),
        "a collinear column": lambda: (
            formula + " + s",
            frame.assign(s=frame.x0 + frame.x1),
            "HC1",
        ),
        "a quadratic in the year": lambda: (formula + " + t + I(t**2)", years(), "HC1"),
    }


def fereg(formula, data, vcov, weights=None):
    import fereg

    style = {"iid": "iid", "HC1": "hetero", "cluster": {"CRV1": "g"}}[vcov]
    data = data.to_pandas() if isinstance(data, pa.Table) else data
    lean = {"lean": True, "store_data": False, "copy_data": False}
    fit = fereg.feols(formula, data, vcov=style, weights=weights, **lean)
    return fit.coef().to_numpy(), fit.se().to_numpy()


def fitting(formula, data, vcov, weights=None):
    return lambda: ours(formula, data, vcov, weights=weights)


def methods(rows):
    """Name -> what betahat and statsmodels (or None) do with a fit that they have already."""
    from statsmodels.regression.linear_model import OLS
    from statsmodels.stats import diagnostic, outliers_influence, stattools

    frame, formula = make(rows, 10, seed=9)
    x = np.column_stack([np.ones(rows), frame.iloc[:, :10]])
    fit, theirs = bh.ols(formula, frame), OLS(frame.y.to_numpy(), x).fit()
    checks, ends = fit.diagnostics, slice(None, None, rows // 9)

    def fresh():
        """A fit keeps its residuals, so each run takes a copy that has none yet."""
        return type(fit)(fit._estimate, fit._option, fit._covariance)

    def resid():
        return theirs.model.endog - x @ theirs.params

    return {
        "resid": (lambda: fresh().resid.to_numpy()[ends], lambda: resid()[ends]),
        "predict with intervals": (
            lambda: fit.predict(frame, "confidence")["upper"].to_numpy()[ends],
            lambda: theirs.get_prediction(x).conf_int()[ends, 1],
        ),
        'with_vcov("HC3")': (
            lambda: fit.with_vcov("HC3").se,
            lambda: (
                type(theirs._results)(
                    theirs.model, theirs.params, theirs.normalized_cov_params
                ).HC3_se
            ),
        ),
        "influence()": (
            lambda: checks.influence()["cooks"].to_numpy()[ends],
            lambda: outliers_influence.OLSInfluence(theirs).cooks_distance[0][ends],
        ),
        "vif()": (
            lambda: checks.vif(),
            lambda: np.linalg.inv(np.corrcoef(x[:, 1:].T)).diagonal(),
        ),
        "breusch_pagan()": (
            lambda: checks.breusch_pagan().stat,
            lambda: diagnostic.het_breuschpagan(resid(), x)[0],
        ),
        "white()": (lambda: checks.white().stat, lambda: diagnostic.het_white(resid(), x)[0]),
        "reset()": (
            lambda: checks.reset().stat,
            lambda: diagnostic.linear_reset(theirs, 3, use_f=True).statistic,
        ),
        "breusch_godfrey(4)": (
            lambda: checks.breusch_godfrey(4).stat,
            lambda: diagnostic.acorr_breusch_godfrey(theirs, 4)[0],
        ),
        "jarque_bera()": (
            lambda: checks.jarque_bera().stat,
            lambda: stattools.jarque_bera(resid())[0],
        ),
        "summary and tests": (
            lambda: (str(fresh()), fit.test("x0 = x1, x2"), fit.combine("x0 / x1")),
            None,
        ),
        "anatomy": (lambda: fit.anatomy("x0").x_resid, None),
        "decompose": (lambda: fit.decompose("x0"), None),
        "sensitivity": (lambda: fit.sensitivity("x0", benchmark="x1"), None),
        "assumptions": (lambda: fit.assumptions(), None),
    }


def growth(name, small, large):
    with warnings.catch_warnings(action="ignore"):
        print(f"{name}: ten times the rows take {timed(large).seconds / timed(small).seconds:.1f}x")


def main():
    grown = "--growth" in sys.argv
    for rows in () if grown else (10_000, 100_000):
        frame, formula = make(rows, 10)
        for vcov in ("iid", "cluster"):
            if wanted(work := f"{rows:,} rows, 10 columns, {vcov.replace('cluster', 'clustered')}"):
                peer = {"fereg": lambda a=(formula, frame, vcov): fereg(*a)}
                race(AREA, work, fitting(formula, frame, vcov), peer, 1)
    large = inputs(5 * ROWS) if grown else None
    for name, build in inputs(ROWS // 2 if grown else ROWS).items():
        if wanted(work := f"1M rows: {name}"):
            job = build()
            if grown:
                growth(name, fitting(*job), fitting(*large[name]()))
            else:
                race(AREA, work, fitting(*job), {"fereg": lambda job=job: fereg(*job)}, 1)
    large = methods(2 * ROWS) if grown else None
    for name, (mine, peer) in methods(ROWS // 5 if grown else ROWS).items():
        if not wanted(work := f"After a fit on 1M rows: {name}"):
            continue
        if grown:
            growth(name, mine, large[name][0])
        elif peer is None:
            record(AREA, work, {"betahat": timed(mine).seconds})
        else:
            race(AREA, work, mine, {"NumPy" if name in ("resid", "vif()") else "statsmodels": peer})


if __name__ == "__main__":
    main()
