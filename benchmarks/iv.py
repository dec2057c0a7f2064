"""Instrumental variables: from a pandas frame to coefficients and standard errors."""

from __future__ import annotations

import numpy as np
import pandas as pd
from harness import extra_memory, in_r, race, record, wanted

import betahat as bh

AREA = "iv"


def make(rows, controls, endogenous, instruments, levels=(2000, 50), seed=0):
    """The frame, and the names of the controls, the endogenous regressors and the instruments.

    The two effects have `levels` levels, drawn at random; with None they make a balanced panel.
    """
    random = np.random.default_rng(seed)
    ids = [random.integers(0, size, rows) for size in levels or ()] or np.divmod(
        np.arange(rows), 10
    )
    data = dict(zip(("firm", "market"), ids))
    shock = random.standard_normal(rows) + 0.5 * np.sin(data["firm"]) + np.cos(data["market"])
    names = [
        [f"{letter}{j}" for j in range(count)]
        for letter, count in zip("xdz", (controls, endogenous, instruments))
    ]
    for name in names[0] + names[2]:
        data[name] = random.standard_normal(rows) + 5
    for j, name in enumerate(names[1]):
        moved = sum(0.3 * data[z] for z in names[2][j::endogenous])
        data[name] = moved + 0.2 * data["x0"] + shock + random.standard_normal(rows)
    data["y"] = sum(0.5 * data[name] for name in names[0] + names[1]) + shock + 3
    data["y"] += random.standard_normal(rows)
    return pd.DataFrame(data), names


def formula_of(names, effects):
    x, d, z = (" + ".join(part) for part in names)
    return f"y ~ {x} | {'firm + market | ' * effects}{d} ~ {z}"


def ours(frame, names, effects, vcov, method="2sls"):
    option = bh.Cluster("firm") if vcov == "cluster" else vcov
    fit, terms = (
        bh.iv(formula_of(names, effects), frame, option, method=method),
        names[0] + names[1],
    )
    return fit, (fit.coef[terms].to_numpy(), fit.se[terms].to_numpy())


def like_fixest(module, frame, names, effects, vcov):
    style = {"iid": "iid", "HC1": "hetero", "cluster": {"CRV1": "firm"}}[vcov]
    lean, terms = {"lean": True, "store_data": False, "copy_data": False}, names[0] + names[1]
    fit = __import__(module).feols(formula_of(names, effects), frame, vcov=style, **lean)
    return fit.coef()[terms].to_numpy(), fit.se()[terms].to_numpy()


def linearmodels(frame, names, vcov, method):
    from linearmodels.iv import IV2SLS, IVGMM, IVLIML

    x, d, z = (frame[part].to_numpy() for part in names)
    estimator = {"2sls": IV2SLS, "liml": IVLIML, "gmm": IVGMM}[method]
    model = estimator(frame["y"].to_numpy(), np.column_stack([np.ones(len(x)), x]), d, z)
    fit = model.fit(cov_type="unadjusted" if vcov == "iid" else "robust", debiased=True)
    return fit.params.to_numpy()[1:], fit.std_errors.to_numpy()[1:]


def row(work, frame, names, effects, vcov, target, against=None):
    if not wanted(work):
        return
    errors = {"iid": '"iid"', "HC1": '"hetero"', "cluster": "~firm"}[vcov]
    terms = ", ".join(f'"{name}"' for name in [*names[0], *(f"fit_{d}" for d in names[1])])
    call = (
        f"f <- feols({formula_of(names, effects)}, d, vcov = {errors}, lean = TRUE, "
        f"notes = FALSE); k <- c({terms}); c(coef(f)[k], se(f)[k])"
    )
    small = len(frame) <= 10_000
    peers = {
        "fereg": lambda: like_fixest("fereg", frame, names, effects, vcov),
        "fixest": in_r(frame, "library(fixest); setFixest_nthreads(cores)", call),
        "pyfixest": (lambda: like_fixest("pyfixest", frame, names, effects, vcov))
        if small
        else None,
        "linearmodels": (lambda: linearmodels(frame, names, vcov, "2sls")) if small else None,
    }
    race(AREA, work, lambda: ours(frame, names, effects, vcov)[1], peers, target, against)


def tall():
    for millions, *shape in [(2, 5, 1, 2), (4, 8, 2, 4)]:
        rows = millions * 1_000_000
        size = "2SLS, {}M rows, {} controls, {} endogenous, {} instruments".format(millions, *shape)
        designs = {
            "iid": ((2000, 50), False, "iid"),
            "clustered": ((2000, 50), False, "cluster"),
            "effects of 2,000 and 50 levels, clustered": ((2000, 50), True, "cluster"),
            "a panel of 10 periods, both effects, clustered": (None, True, "cluster"),
            "effects of 100,000 and 500 levels, shuffled, clustered": (
                (100_000, 500),
                True,
                "cluster",
            ),
        }
        for design, (levels, effects, vcov) in designs.items():
            if wanted(work := f"{size}, {design}"):
                row(work, *make(rows, *shape, levels, millions), effects, vcov, 4, "fereg")


def small():
    frame, names = make(3000, 6, 1, 2, (100, 10))
    row("2SLS, 3,000 rows, HC1", frame, names, False, "HC1", 2)


def other_methods():
    for method in ("liml", "gmm"):
        if wanted(work := f"{method.upper()}, 500k rows, 5 controls, 4 instruments, HC1"):
            frame, names = make(500_000, 5, 1, 4)
            given = frame, names, False, "HC1", method
            peers = {"linearmodels": lambda g=given: linearmodels(*g[:2], *g[3:])}
            race(AREA, work, lambda g=given: ours(*g)[1], peers, 2)


def whole_summary():
    """Our fit with all that its summary prints, beside a peer's fit alone."""
    if not wanted(work := "2SLS with first-stage F, Hansen J and Anderson-Rubin set, 2M rows"):
        return
    frame, names = make(2_000_000, 5, 1, 2)

    def run():
        fit, answer = ours(frame, names, True, "cluster")
        fit.summary()
        return answer

    peers = {"fereg": lambda: like_fixest("fereg", frame, names, True, "cluster")}
    race(AREA, work, run, peers, note="Two effects, clustered. fereg has no Anderson-Rubin set.")


def memory():
    if not wanted(work := "Extra memory, 2SLS, 3M rows, two effects, clustered"):
        return
    frame, names = make(3_000_000, 8, 1, 2)
    every = f"y ~ {' + '.join(name for part in names for name in part)} | firm + market"
    runs = {
        "betahat": lambda data: ours(data, names, True, "cluster"),
        "betahat OLS": lambda data: bh.ols(every, data, bh.Cluster("firm")),
        "fereg": lambda data: like_fixest("fereg", data, names, True, "cluster"),
    }
    used = {}
    for name, run in runs.items():
        run(frame.head(600_000))
        used[name] = extra_memory(lambda run=run: run(frame))
    record(
        AREA, work, used, "MB", against="fereg", note="The target is OLS's, on the same columns."
    )


if __name__ == "__main__":
    for part in (tall, small, other_methods, whole_summary, memory):
        part()
