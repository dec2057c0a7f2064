"""Standard errors beyond one-way CR1, and the wild bootstrap: from a pandas frame to the answer."""

from __future__ import annotations

import functools

import numpy as np
import pandas as pd
from harness import in_r, race, record, timed, wanted

import betahat as bh

AREA = "inference"
MODEL = "y ~ x0 + x1 + x2 + x3 + x4"
TWO_WAY = MODEL + " | unit + year"
DUMMIES = MODEL + " + C(unit)"
FIXEST = "library(fixest); setFixest_nthreads(cores); setFixest_notes(FALSE)"


@functools.cache
def make(rows):
    """Units seen for ten years, in 50 states of unequal size; `group` crosses the units."""
    random = np.random.default_rng(rows)
    unit = np.arange(rows) // 10
    shares = np.linspace(1, 5, 50)
    state = random.permutation(
        np.searchsorted(shares.cumsum() / shares.sum(), np.linspace(0, 0.999, rows // 10))
    )[unit]
    columns = {f"x{j}": random.normal(size=rows) + random.normal(size=50)[state] for j in range(5)}
    y = (
        sum(columns.values())
        - columns["x0"]
        + random.normal(size=rows)
        + random.normal(size=50)[state]
    )
    return pd.DataFrame(
        {
            **columns,
            "y": y,
            "unit": unit,
            "year": np.arange(rows) % 10,
            "t": np.arange(rows),
            "month": np.arange(rows) % 200,
            "state": state,
            "group": random.integers(0, max(rows // 200, 50), rows),
            "w": random.lognormal(size=rows),
            "lat": random.uniform(30, 48, rows),
            "lon": random.uniform(-120, -75, rows),
            "firm": random.integers(0, 1000, rows),
        }
    )


def ours(frame, vcov, model=MODEL, weights=None):
    return lambda: bh.ols(model, frame, vcov, weights).se.to_numpy()


def fereg(frame, vcov, model=MODEL, rescale=False, **options):
    def run():
        import fereg

        # Its jackknife takes CR1's factors, where the definition has (G - 1)/G.
        ssc = {"ssc": fereg.ssc(k_adj=False, G_adj=False)} if rescale else {}
        fit = fereg.feols(
            model, frame, vcov, options or None, lean=not rescale, copy_data=False, **ssc
        )
        return fit.se().to_numpy() * (np.sqrt(1 - 1 / rescale) if rescale else 1)

    return run


def fixest(frame, vcov):
    return in_r(frame, FIXEST, f"se(feols({MODEL}, d, vcov = {vcov}))")


def statsmodels(frame, kind, factor=1.0, **options):
    def run():
        import statsmodels.api as sm

        x = np.ones((len(frame), 6), order="F")
        x[:, 1:] = frame[[f"x{j}" for j in range(5)]]
        return (
            sm.OLS(frame["y"].to_numpy(), x).fit(cov_type=kind, cov_kwds=options).bse * factor**0.5
        )

    return run


def hac_factor(frame, periods):
    return periods / (periods - 1) * (len(frame) - 1) / (len(frame) - 6)


def two_way(frame, second):
    peers = {
        "fereg": fereg(frame, {"CRV1": f"unit+{second}"}),
        "fixest": fixest(frame, f"~ unit + {second}"),
    }
    return ours(frame, bh.Cluster("unit", second)), peers


def series(frame):
    peers = {
        "fereg": fereg(frame, "NW", time_id="t", lag=12),
        # On one thread: on two, fixest 0.14 gives other errors than it and sandwich do on one.
        "fixest": in_r(frame, FIXEST.replace("cores", "1"), f"se(feols({MODEL}, d, NW(12) ~ t))"),
        "statsmodels": statsmodels(frame, "HAC", maxlags=12, use_correction=True),
    }
    return ours(frame, bh.NeweyWest("t", lag=12)), peers


def within_units(frame, shuffled=False):
    if shuffled:
        frame = frame.sample(frac=1, random_state=0, ignore_index=True)
    peers = {
        "fereg": fereg(frame, "NW", time_id="year", panel_id="unit", lag=3),
        "fixest": fixest(frame, "NW(3) ~ unit + year"),
    }
    return ours(frame, bh.NeweyWest("year", "unit", 3)), peers


def driscoll_kraay(frame):
    months = frame["month"].to_numpy()
    peers = {
        "fereg": fereg(frame, "DK", time_id="month", lag=4),
        "fixest": fixest(frame, "DK(4) ~ month"),
        "statsmodels": statsmodels(
            frame,
            "hac-groupsum",
            hac_factor(frame, 200),
            time=months,
            maxlags=4,
            use_correction=False,
        ),
    }
    return ours(frame, bh.DriscollKraay("month", 4)), peers


def conley(frame):
    cutoff = 100 * 6376 / 6371  # the peers' Earth is a little larger
    peers = {
        "fereg": fereg(frame, "conley", lat="lat", lon="lon", cutoff=cutoff, distance="spherical"),
        "fixest": fixest(
            frame,
            f"vcov_conley(lat = 'lat', lon = 'lon', cutoff = {cutoff}, distance = 'spherical')",
        ),
    }
    return ours(frame, bh.Conley("lat", "lon", 100)), peers


def cr2(frame, name="state", model=MODEL):
    slopes = [f"x{j}" for j in range(5)]

    def run():
        fit = bh.ols(model, frame, bh.Cluster(name, kind="CR2"))
        return fit.se[slopes].to_numpy(), fit.dof[slopes].to_numpy()

    call = f"m <- lm_robust({model.replace('C(', 'factor(')}, d, clusters = {name})"
    call += "; c(m$std.error[2:6], m$df[2:6])"
    return run, {"estimatr": in_r(frame, "library(estimatr)", call)}


def cr3(frame, name="state", model=MODEL):
    peer = fereg(frame, {"CRV3": name}, model, rescale=frame[name].nunique())
    return ours(frame, bh.Cluster(name, kind="CR3"), model), {"fereg": peer}


def wild_test(frame, model=MODEL, weights=None):
    def run():
        found = bh.ols(model, frame, weights=weights).wild_bootstrap("x0 = 0", "state", seed=0)
        found.confint()
        return found.stat

    return run


def wild(frame):
    def peer():
        import statsmodels.formula.api as smf
        from wildboottest.wildboottest import wildboottest

        states = frame["state"].to_numpy()
        found = wildboottest(smf.ols(MODEL, frame), 9999, states, "x0", seed=0, show=False)
        return np.ravel(found["statistic"].iloc[0])

    return wild_test(frame), {"wildboottest": peer}


# What is raced, at which sizes, and how closely the answers must agree.
RACES = [
    ("two-way clusters, unit and year", lambda d: two_way(d, "year"), (1_000, 1_000_000), 1e-6),
    ("two-way clusters, crossed at random", lambda d: two_way(d, "group"), (1_000_000,), 1e-6),
    ("Newey-West, one series", series, (1_000, 1_000_000), 1e-6),
    ("Newey-West, panel", within_units, (1_000, 1_000_000), 1e-6),
    ("Newey-West, shuffled panel", lambda d: within_units(d, True), (1_000_000,), 1e-6),
    ("Driscoll-Kraay", driscoll_kraay, (1_000, 1_000_000), 1e-6),
    ("Conley, 100 km", conley, (1_000, 50_000), 1e-6),
    ("CR2, 50 clusters", cr2, (1_000, 10_000), 1e-6),
    ("CR2, a dummy for each cluster of ten", lambda d: cr2(d, "unit", DUMMIES), (2_000,), 1e-6),
    ("CR3, 50 clusters", cr3, (1_000, 1_000_000), 1e-6),
    ("CR3, clusters of ten", lambda d: cr3(d, "unit"), (1_000_000,), 1e-6),
    ("CR3, 50 clusters, unit and year effects", lambda d: cr3(d, model=TWO_WAY), (200_000,), 1e-6),
    ("wild bootstrap, 9,999 draws, 50 clusters", wild, (1_000, 1_000_000), 1e-6),
]
# Designs whose cost is given in plain clustered fits: the model, its weights and its clusters.
COSTS = [
    ("50 clusters", MODEL, None, "state"),
    ("50 clusters, weights", MODEL, "w", "state"),
    ("50 clusters, unit and year effects", TWO_WAY, None, "state"),
    ("50 clusters, unit and year effects, weights", TWO_WAY, "w", "state"),
    ("50 clusters that cross 1,000 firms", MODEL + " | firm", None, "state"),
    ("50 clusters, unit effects and 1,000 firms", MODEL + " | unit + firm", None, "state"),
    ("10 clusters that cross the unit effects", TWO_WAY, None, "year"),
    ("100,000 clusters", MODEL, None, "unit"),
]


def costs(design, model, weights, name):
    """A million rows. The target is at most five plain fits, which is a ratio of 0.2."""
    kinds = ["CR2", "CR3"] + ["wild bootstrap and interval"] * (
        name == "state" and "firm" not in model
    )
    works = {kind: f"{kind} against a plain clustered fit, {design}" for kind in kinds}
    if not wanted(works.values()):
        return
    frame = make(1_000_000)
    plain = timed(ours(frame, bh.Cluster(name), model, weights)).seconds
    for kind, work in works.items():
        run = wild_test(frame, model, weights)
        if kind.startswith("CR"):
            run = ours(frame, bh.Cluster(name, kind=kind), model, weights)
        seconds = timed(run).seconds
        values = {"betahat": seconds, "betahat CR1": plain}
        note = f"{seconds / plain:.1f} plain fits, on 1,000,000 rows"
        record(AREA, work, values, target=None if name == "unit" else 0.2, note=note)


def instrumented_wild(work):
    """The interval needs a round of draws for each value that it tries, whatever the rows."""
    frame, model = make(1_000_000), "y ~ x0 + x2 + x3 + x4 | x1 ~ z"
    frame = frame.assign(z=frame["x1"] + np.random.default_rng(0).normal(size=len(frame)))
    plain = timed(lambda: bh.iv(model, frame, bh.Cluster("state")).se).seconds
    run = timed(lambda: bh.iv(model, frame).wild_bootstrap("x1 = 1", "state", seed=0).confint())
    note = f"{run.seconds / plain:.1f} plain fits, on 1,000,000 rows"
    record(AREA, work, {"betahat": run.seconds, "betahat CR1": plain}, target=0.2, note=note)


def main():
    for name, build, sizes, rtol in RACES:
        for rows in sizes:
            if wanted(work := f"{name}, {rows:,} rows"):
                note = "the peer gives no interval" if build is wild else ""
                race(AREA, work, *build(make(rows)), target=2, rtol=rtol, note=note)
    for design in COSTS:
        costs(*design)
    if wanted(work := "wild bootstrap and interval after 2SLS against a plain clustered fit"):
        instrumented_wild(work)


if __name__ == "__main__":
    main()
