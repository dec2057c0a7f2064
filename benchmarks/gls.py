"""Generalised least squares: from a pandas frame to coefficients and standard errors."""

from __future__ import annotations

import numpy as np
import pandas as pd
from harness import race, wanted
from scipy.signal import lfilter

import betahat as bh

AREA = "gls"


def make(rows, columns, seed=0):
    """One series whose errors are AR(1) in `y`, and heteroskedastic in `v`."""
    random = np.random.default_rng(seed)
    data = {f"x{j}": random.standard_normal(rows) + 3 for j in range(columns)}
    names, mean = list(data), 2 + sum(data.values())
    data["y"] = mean + lfilter([1], [1, -0.6], random.standard_normal(rows))
    data["v"] = mean + np.exp(0.4 * data["x0"] - 0.2 * data["x1"]) * random.standard_normal(rows)
    return pd.DataFrame({**data, "t": np.arange(rows)}), names


def answer(fit):
    return fit.coef.to_numpy(), fit.se.to_numpy()


def with_constant(frame, names):
    x = np.ones((len(frame), len(names) + 1), order="F")
    x[:, 1:] = frame[names]
    return x


def by_formula(kind, formula, frame, **options):
    import statsmodels.formula.api as smf

    return getattr(smf, kind)(formula, frame, **options)


def ar1(rows, columns):
    if not wanted(work := f"AR(1), {rows:,} rows, {columns} columns"):
        return
    frame, names = make(rows, columns, rows)
    formula = "y ~ " + " + ".join(names)

    def statsmodels():
        from statsmodels.regression.linear_model import GLSAR

        if rows < 10_000:
            model = by_formula("glsar", formula, frame, rho=1)
        else:
            model = GLSAR(frame["y"].to_numpy(), with_constant(frame, names), 1, hasconst=True)
        fit = model.iterative_fit(maxiter=50, rtol=1e-8)
        return np.asarray(fit.params), np.asarray(fit.bse)

    note = "statsmodels has Cochrane-Orcutt, which drops the first row, so answers differ by 1/n."
    ours, close = lambda: answer(bh.gls(formula, frame, bh.AR1("t"))), 100 / rows
    race(AREA, work, ours, {"statsmodels": statsmodels}, 2, rtol=close, note=note)


def variance(rows, columns):
    if not wanted(work := f"Variance model, {rows:,} rows, {columns} columns"):
        return
    frame, names = make(rows, columns, rows)
    formula = "v ~ " + " + ".join(names)

    def statsmodels():
        from statsmodels.regression.linear_model import OLS, WLS

        if rows < 10_000:
            first = by_formula("ols", formula, frame)
            y, x = first.endog, first.exog
        else:
            y, x = frame["v"].to_numpy(), with_constant(frame, names)
            first = OLS(y, x, hasconst=True)
        logs = np.log(np.asarray(first.fit().resid) ** 2)
        fitted = OLS(logs, x[:, :4], hasconst=True).fit().fittedvalues
        fit = WLS(y, x, np.exp(-fitted), hasconst=True).fit()
        return fit.params, fit.bse

    errors = bh.Variance("x0 + x1 + x2")
    race(
        AREA, work, lambda: answer(bh.gls(formula, frame, errors)), {"statsmodels": statsmodels}, 2
    )


def known(rows, block):
    shape = "dense" if block == rows else f"in blocks of {block}"
    if not wanted(work := f"Known covariance, {rows:,} rows, {shape}"):
        return
    frame, names = make(rows, 6, rows)
    formula, t = "y ~ " + " + ".join(names), np.arange(rows)
    omega = (t[:, None] // block == t // block) / (1 + 0.3 * np.abs(t[:, None] - t))

    def statsmodels():
        fit = by_formula("gls", formula, frame, sigma=omega).fit()
        return fit.params.to_numpy(), fit.bse.to_numpy()

    race(AREA, work, lambda: answer(bh.gls(formula, frame, omega)), {"statsmodels": statsmodels}, 2)


if __name__ == "__main__":
    for size in [(500, 5), (1_000_000, 8)]:
        ar1(*size)
        variance(*size)
    for size in [(300, 300), (3000, 3000), (3000, 20)]:
        known(*size)
