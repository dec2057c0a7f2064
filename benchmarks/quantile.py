"""Quantile regression beside R's quantreg and pinball-qr.

Fits with nid errors are compared on coefficients and errors. The peers' interior point methods stop
just short of the vertex, so answers may differ by 1e-4.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_r, race, wanted

import betahat as bh

TAUS = [t / 20 for t in range(1, 20)]
SETUP = "suppressMessages(library(quantreg)); options(warn = -1); taus <- 1:19 / 20"
MATRIX = SETUP + '; X <- cbind(1, as.matrix(d[names(d) != "y"]))'


def sample(rows, columns, seed):
    """Normal, skewed and uniform regressors, with errors that are heavy-tailed and unequal."""
    random = np.random.default_rng(seed)
    draws = (random.normal, random.exponential, random.uniform)
    frame = pd.DataFrame({f"x{j}": draws[j % 3](size=rows) for j in range(columns - 1)})
    errors = random.standard_t(5, rows) * (1 + 0.3 * frame["x0"].abs())
    return frame.assign(y=1 + frame.sum(axis=1) + errors)


def with_errors(fits):
    return np.concatenate([[fit.coef, fit.se] for fit in fits], axis=None)


def quantreg(frame, method, taus, formula="y ~ ."):
    one = f'summary(rq({formula}, tau, d, method = "{method}"), se = "nid")$coefficients[, 1:2]'
    return in_r(frame, SETUP, f"sapply({taus}, function(tau) {one})")


def pinball(frame, method, taus):
    def run():
        from pinball import QuantileRegressor

        fits = (QuantileRegressor(tau=tau, method=method).fit(x, y) for tau in taus)
        return np.concatenate([[fit.intercept_, *fit.coef_] for fit in fits])

    x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    return run


def one_tau(rows, columns, tau, method, target):
    work = f"tau = {tau}, {rows:,} rows, {columns} columns, nid errors"
    if wanted(work):
        frame = sample(rows, columns, rows + columns)
        peers = {f"quantreg {method}": quantreg(frame, method, tau)}

        def ours():
            return with_errors([bh.quantile("y ~ .", frame, tau)])

        race("quantile", work, ours, peers, target, rtol=1e-4)


def process():
    work = "19 taus, 100,000 rows, 10 columns, nid errors"
    if wanted(work):
        frame = sample(100_000, 10, 1)

        def ours():
            return with_errors(bh.quantile_process("y ~ .", frame, TAUS))

        peers = {"quantreg pfn": quantreg(frame, "pfn", "taus")}
        race("quantile", work, ours, peers, 15, rtol=1e-3)


def coefficients_only():
    note = "betahat's time includes nid errors and the formula"
    work = "tau = 0.5, 1,000,000 rows, 10 columns; peers give coefficients only"
    if wanted(work):
        frame = sample(1_000_000, 10, 2)
        peers = {
            "quantreg pfnb": in_r(frame, MATRIX, "rq.fit.pfnb(X, d$y, 0.5)$coefficients"),
            "pinball-qr pfn": pinball(frame, "pfn", [0.5]),
        }
        race("quantile", work, lambda: bh.quantile("y ~ .", frame).coef, peers, 2, None, 1e-4, note)
    work = "19 taus, 100,000 rows, 10 columns; peers give coefficients only"
    if wanted(work):
        frame = sample(100_000, 10, 3)
        peers = {
            f"quantreg {name}": in_r(frame, MATRIX, f"rq.fit.{name}(X, d$y, taus)$coefficients")
            for name in ("pfnb", "qfnb", "ppro")
        }
        peers["pinball-qr pfn"] = pinball(frame, "pfn", TAUS)

        def ours():
            return bh.quantile_process("y ~ .", frame, TAUS).coef.T

        race("quantile", work, ours, peers, 2, None, 1e-4, note)


def small_process():
    frame = sample(200, 3, 6)
    if wanted(work := "9 taus and the test of equal slopes, 200 rows, 3 columns"):
        peers = {"quantreg br": in_r(frame, SETUP, "anova(rq(y ~ ., 1:9 / 10, d))$table$Tn")}
        race("quantile", work, lambda: bh.quantile_process("y ~ .", frame).test_equal().stat, peers)


def bootstrap(rows, columns):
    if wanted(work := f"tau = 0.5, {rows:,} rows, {columns} columns, 999 bootstrap draws"):
        frame, option = sample(rows, columns, 7), bh.Bootstrap(reps=999, seed=1)
        errors = 'summary(rq(y ~ ., 0.5, d), se = "boot", R = 999)$coefficients[, 2]'
        peers = {"quantreg xy": in_r(frame, SETUP, errors)}
        race("quantile", work, lambda: bh.quantile("y ~ .", frame, 0.5, option).se, peers, rtol=0.2)


def censored():
    if wanted(work := "tau = 0.75, 20,000 rows, 6 columns, half the outcomes zero, nid errors"):
        frame = sample(20_000, 6, 8)
        frame["y"] = np.maximum(frame["y"] - frame["y"].median(), 0)
        peers = {"quantreg pfn": quantreg(frame, "pfn", 0.75)}

        def ours():
            return with_errors([bh.quantile("y ~ .", frame, 0.75)])

        race("quantile", work, ours, peers, 2, rtol=1e-3)


def parquet():
    work = (
        "tau = 0.5, a Parquet file of 1,000,000 rows, 10 columns; the peer gives coefficients only"
    )
    if wanted(work):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sample.parquet")
            sample(1_000_000, 10, 9).to_parquet(path)
            peers = {"pinball-qr pfn": lambda: pinball(pd.read_parquet(path), "pfn", [0.5])()}
            race("quantile", work, lambda: bh.quantile("y ~ .", path).coef, peers, rtol=1e-4)


def factor(rows, levels):
    work = (
        f"tau = 0.3, {rows:,} rows, a factor of {levels} levels; the peer gives coefficients only"
    )
    if wanted(work):
        frame = sample(rows, 4, 4)
        frame["g"] = np.random.default_rng(5).integers(levels, size=len(frame))
        frame["y"] += np.sin(frame["g"])
        fit = 'rq(y ~ x0 + x1 + x2 + factor(g), 0.3, d, method = "sfn")$coefficients[2:4]'

        def ours():
            return bh.quantile("y ~ x0 + x1 + x2 + C(g)", frame, 0.3).coef[["x0", "x1", "x2"]]

        peers = {"quantreg sfn": in_r(frame, SETUP, fit)}
        race("quantile", work, ours, peers, rtol=1e-4, note="betahat's time includes nid errors")


if __name__ == "__main__":
    # The small fits come first: once a large fit has loaded the kernels, small ones use them too.
    one_tau(200, 3, 0.5, "br", 1)
    for columns, tau in ((2, 0.5), (5, 0.9), (10, 0.5), (15, 0.25)):
        one_tau(1_000, columns, tau, "br", 2)
    one_tau(5_000, 30, 0.5, "fn", 2)
    one_tau(5_000, 100, 0.5, "fn", 2)
    one_tau(20_000, 6, 0.99, "pfn", 2)
    censored()
    small_process()
    bootstrap(200, 3)
    bootstrap(1_000, 5)
    for columns, tau in ((5, 0.5), (10, 0.9), (15, 0.25)):
        one_tau(1_000_000, columns, tau, "pfn", 10)
    process()
    coefficients_only()
    parquet()
    factor(3_000, 300)
    factor(100_000, 300)
