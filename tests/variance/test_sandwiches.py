"""Multi-way clustering, Newey-West, Driscoll-Kraay and Conley: s' K s for some n x n kernel K."""

import numpy as np
import pandas as pd
import pytest
from variance.brute import WEIGHTS, Dense, close, formula, panel

import betahat as bh
from betahat.design import sample
from betahat.sources import memory
from betahat.variance import neighbours, serial
from betahat.variance.grouping import intersection

pytestmark = pytest.mark.filterwarnings("error")


def sandwich(dense, kernel):
    return dense.scores.T @ kernel @ dense.scores


@pytest.mark.parametrize("weights", WEIGHTS, ids=str)
@pytest.mark.parametrize("effects", ["", "unit + year"])
@pytest.mark.parametrize(
    "names",
    [("g", "mover"), ("unit", "mover"), ("g", "unit"), ("unit", "mover", "pair"), ("g", "row")],
)
def test_multiway(names, effects, weights):
    data = panel(0, n=300, clusters=30).assign(row=lambda d: d.index, pair=lambda d: d.index // 2)
    fit = bh.ols(formula(effects), data, bh.Cluster(*names, kind="CR0"), **weights)
    dense = Dense.of(data, effects, **weights)
    close(fit.vcov, sandwich(dense, np.any([dense.same(name) for name in names], axis=0)))
    assert set(fit.dof) == {min(data[name].nunique() for name in names) - 1}


def test_intersections_too_many_to_number():
    codes = np.random.default_rng(0).integers(3, size=(4, 100), dtype=np.int32)
    found, count = intersection([(row, 2**31 - 1) for row in codes])
    same = (codes.T[:, None] == codes.T).all(axis=2)
    shared = (found[:, None] == found) & (found >= 0)
    assert (same == (shared | np.eye(100, dtype=bool))).all()
    assert count == len(set(found) - {-1})


def test_few_clusters_are_noted_with_the_remedy():
    few, many = panel(0), panel(0, n=400, clusters=60)
    shown = " ".join(bh.ols("y ~ x", few, bh.Cluster("g")).summary().notes)
    assert all(word in shown for word in ("only 7 clusters", "CR2", "wild_bootstrap", "webb"))
    assert not bh.ols("y ~ x", few, bh.Cluster("g", kind="CR2")).summary().notes
    assert not bh.ols("y ~ x", many, bh.Cluster("g")).summary().notes


def timed(seed, spread):
    data = panel(seed)
    random = np.random.default_rng(seed)
    data["t"] = data.groupby("g").x.transform(
        lambda x: random.permutation(spread * len(x))[: len(x)]
    )
    return data.assign(t=data.t.astype(int))


@pytest.mark.parametrize("lag", [0, 2, 1000])
@pytest.mark.parametrize("spread", [1, 9])
@pytest.mark.parametrize(("effects", "weights"), [("", {}), ("unit + year", {"weights": "w"})])
@pytest.mark.parametrize("large", [False, True])
def test_newey_west_and_driscoll_kraay(large, effects, weights, spread, lag, monkeypatch):
    monkeypatch.setattr(serial, "_STRETCH", 20)
    data = timed(lag, spread)
    if large:
        monkeypatch.setattr(sample, "COMPILED_CELLS", 0)
        monkeypatch.setattr(memory, "BLOCK_ROWS", 32)
        data = data.sort_values(["g", "t"]) if effects else data
    dense, t, count = Dense.of(data, effects, **weights), data.t.to_numpy(), data.t.nunique()
    kernel = np.maximum(0, 1 - abs(t[:, None] - t) / (lag + 1))
    fit = bh.ols(formula(effects), data, bh.NeweyWest("t", "g", lag, step=1), **weights)
    factor = count / (count - 1) * (fit.nobs - 1) / fit.df_resid
    close(fit.vcov, factor * sandwich(dense, kernel * dense.same("g")))
    close(fit.with_vcov(bh.DriscollKraay("t", lag, step=1)).vcov, factor * sandwich(dense, kernel))
    assert set(fit.dof) == {count - 1}


def test_driscoll_kraay_with_frequencies_equals_repeated_rows():
    data, vcov = timed(0, 1), bh.DriscollKraay("t")
    expected = bh.ols("y ~ x", data.loc[data.index.repeat(data.f)], vcov)
    close(bh.ols("y ~ x", data, vcov, freq="f").vcov, expected.vcov.to_numpy())


def test_a_dropped_row_leaves_a_gap_and_dates_count_as_periods():
    data = panel(1).assign(t=range(150), month=pd.date_range("2000-01-31", periods=150, freq="ME"))
    data.loc[40:44, "x"] = np.nan
    fit = bh.ols("y ~ x", data, bh.NeweyWest("month"))
    assert fit.vcov_type == "Newey-West (lag 4 by default, 145 periods of month)"
    close(
        fit.vcov, bh.ols("y ~ x", data.dropna(), bh.NeweyWest("t", lag=4, step=1)).vcov.to_numpy()
    )
    closed = bh.ols("y ~ x", data.dropna(), bh.NeweyWest("t", lag=4, step="observed"))
    assert not np.allclose(fit.se, closed.se, rtol=1e-6)


def distances(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    across = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    return (
        2 * 6371 * np.arcsin(np.sqrt(np.minimum(np.sin((lat[:, None] - lat) / 2) ** 2 + across, 1)))
    )


@pytest.mark.parametrize("weights", WEIGHTS, ids=str)
@pytest.mark.parametrize("kernel", ["uniform", "bartlett"])
def test_conley(kernel, weights):
    random = np.random.default_rng(2)
    data = panel(2).assign(lat=random.uniform(50, 60, 150), lon=random.uniform(-9, 9, 150))
    fit = bh.ols(formula("year"), data, bh.Conley("lat", "lon", 90, kernel), **weights)
    dense = Dense.of(data, "year", **weights)
    apart = distances(dense.data.lat.to_numpy(), dense.data.lon.to_numpy()) / 90
    near = apart <= 1 if kernel == "uniform" else np.maximum(1 - apart, 0)
    close(fit.vcov, sandwich(dense, near) * fit.nobs / fit.df_resid)


@pytest.mark.parametrize("taper", [False, True])
@pytest.mark.parametrize("cutoff", [0.01, 300, 4000, 15000, 25000])
def test_the_tree_finds_every_pair_across_poles_and_the_date_line(cutoff, taper):
    random = np.random.default_rng(3)
    lat = np.concatenate(
        [
            random.uniform(-90, 90, 300),
            random.uniform(87, 90, 200),
            random.normal(0, 2, 200),
            np.full(100, 9.0),
        ]
    )
    lon = np.concatenate(
        [random.uniform(-180, 360, 500), (random.normal(0, 2, 200) % 360) - 180, np.full(100, 9.0)]
    )
    scores, apart = random.normal(size=(3, 800)), distances(lat, lon) / cutoff
    near = np.maximum(1 - apart, 0) if taper else apart <= 1
    found = neighbours.neighbour_sum(scores, lat, lon, cutoff, taper)
    np.testing.assert_allclose(found, scores @ near @ scores.T, atol=1e-7)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: bh.Cluster(), "name of a column"),
        (lambda: bh.Cluster(np.arange(3)), "not a ndarray"),
        (lambda: bh.Cluster("g", "g"), "different"),
        (lambda: bh.Cluster("g", kind="CR4"), "CR4"),
        (lambda: bh.Cluster("g", "year", kind="CR2"), "CR2 is defined for one"),
        (lambda: bh.Cluster("g", "year", kind="CR3"), "CR3 is defined for one"),
        (lambda: bh.NeweyWest(lag=2), "`time`"),
        (lambda: bh.NeweyWest("t", lag=-1), "lag=-1"),
        (lambda: bh.DriscollKraay("t", lag=1.5), "lag=1.5"),
        (lambda: bh.DriscollKraay("t", step="often"), "step="),
        (lambda: bh.Conley("lat", "lon"), "cutoff_km"),
        (lambda: bh.Conley("lat", "lon", 5, "gauss"), "kernel"),
        (lambda: bh.Bootstrap(reps=1), "reps=1"),
        (lambda: bh.Bootstrap(seed=-1), "seed"),
        (lambda: bh.Bootstrap(cluster=["g", "year"]), "`cluster`"),
    ],
)
def test_bad_options_are_refused_when_built(build, words):
    with pytest.raises(bh.OptionError, match=words):
        build()


@pytest.mark.parametrize(
    ("vcov", "options", "words"),
    [
        (bh.NeweyWest("year"), {}, "'year' has repeated times.*panel="),
        (bh.NeweyWest("year", "g"), {}, "within a unit"),
        (bh.NeweyWest("t", "g"), {"freq": "f"}, "NeweyWest cannot be combined with freq"),
        (bh.DriscollKraay("one"), {}, "'one' has one period"),
        (bh.Cluster("g", "one"), {}, "'one' has one value"),
        (bh.Cluster("one", kind="CR2"), {}, "'one' has one value"),
        (bh.Bootstrap(cluster="one"), {}, "'one' has one value"),
        (bh.Conley("w", "x", 10), {}, "Latitude column 'w'"),
        (bh.Conley("x", "z", 5000), {}, "one cluster"),
    ],
)
def test_what_the_data_cannot_support_is_refused(vcov, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("y ~ x", timed(0, 1).assign(one=1), vcov, **options)


@pytest.mark.parametrize(
    "vcov",
    [
        *(bh.Cluster("g", kind=kind) for kind in ("CR2", "CR3")),
        bh.Cluster("g", "t"),
        bh.NeweyWest("t"),
        bh.DriscollKraay("t"),
        bh.Conley("x", "d", 1),
        bh.Bootstrap(20, seed=0),
        bh.Bootstrap(20, "g", seed=0),
    ],
    ids=repr,
)
def test_degenerate_models(vcov):
    data = panel(0).assign(t=range(150), flat=3.0)
    assert bh.ols("y ~ x + d", data[:3].assign(g=[0, 0, 1]), vcov).se.isna().all()
    assert not bh.ols("flat ~ x", data, vcov).se.any()
    assert bh.ols("y ~ 1 | year", data, vcov).se.empty


@pytest.mark.parametrize(
    "vcov",
    ["HC1", "HC3", bh.Cluster("unit", "mover"), bh.Cluster("g", kind="CR3"), bh.NeweyWest("t")],
    ids=repr,
)
@pytest.mark.parametrize(("y", "w"), [(1e120, 1), (1e-120, 1), (1, 1e170), (1, 1e-170)])
def test_extreme_units(y, w, vcov, monkeypatch):
    monkeypatch.setattr(sample, "COMPILED_CELLS", 0)
    data = panel(0, n=300, clusters=30).assign(t=range(300))
    fit = bh.ols("y ~ x", data.assign(y=data.y * y, w=data.w * w), vcov, "w")
    np.testing.assert_allclose(fit.se / y, bh.ols("y ~ x", data, vcov, "w").se, rtol=1e-10)
