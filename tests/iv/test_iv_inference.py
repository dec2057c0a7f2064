"""The tests of an IV fit against the regressions that define them, under every vcov."""

import numpy as np
import pytest
from iv.reference import Dense, left, market
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:The covariance matrix was not positive")

INSTRUMENTS = ["z1", "z2", "z3", "z4"]
VCOVS = [
    *("iid", "HC1", "HC2", "HC3"),
    *(bh.Cluster("town", kind=kind) for kind in ("CR1", "CR2", "CR3")),
    bh.Cluster("town", "year"),
    bh.NeweyWest(time="year", panel="firm", lag=2),
    bh.DriscollKraay(time="year", lag=1),
    bh.Conley(lat="lat", lon="lon", cutoff_km=100),
    bh.Bootstrap(reps=40, cluster="firm", seed=1),
]


@pytest.mark.parametrize("vcov", VCOVS, ids=str)
@pytest.mark.parametrize(("effects", "weights"), [("", None), (" | firm", "w")])
def test_three_f_tests_are_those_of_ols(vcov, effects, weights):
    data = market(30)
    fit = bh.iv(f"y ~ x{effects} | d ~ z1 + z2", data, vcov, weights)
    first = bh.ols(f"d ~ x + z1 + z2{effects}", data, vcov, weights)
    assert fit.first_stage["d"].formula == first.formula
    assert_allclose(fit.first_stage["d"].vcov, first.vcov, rtol=1e-7)
    assert fit.first_stage_f["d"] == pytest.approx(first.test("z1, z2").stat)
    assert fit.kleibergen_paap().stat == pytest.approx(fit.first_stage_f["d"])
    moved = bh.ols(f"I(y - 0.3 * d) ~ x + z1 + z2{effects}", data, vcov, weights)
    added = bh.ols(f"y ~ x + d + v{effects}", data.assign(v=first.resid), vcov, weights)
    pairs = [(fit.anderson_rubin(0.3), moved.test("z1, z2")), (fit.wu_hausman(), added.test("v"))]
    for ours, theirs in pairs:
        assert_allclose(
            [ours.stat, ours.pvalue, *ours.df], [theirs.stat, theirs.pvalue, *theirs.df]
        )
    for end in np.ravel(fit.ar_set(0.9).intervals):
        assert np.isinf(end) or fit.anderson_rubin(end).pvalue == pytest.approx(0.1, rel=1e-8)


@pytest.mark.parametrize(
    "vcov", ["iid", "HC1", bh.Cluster("town"), bh.Cluster("town", "year")], ids=str
)
def test_the_set_is_exactly_what_the_test_accepts(vcov):
    shapes = set()
    for seed in range(24):
        data = market(seed, 96, strength=(0.02, 0.3, 1.5)[seed % 3])
        data["y"] += (seed % 4 == 3) * 2 * data["z2"]  # an invalid instrument
        fit = bh.iv(f"y ~ x | d ~ {' + '.join(INSTRUMENTS[: 1 + seed % 4])}", data, vcov)
        found = fit.ar_set()
        ends = [end for end in np.ravel(found.intervals) if np.isfinite(end)]
        near = [end + side * 1e-7 * (1 + abs(end)) for end in ends for side in (-1, 1)]
        for value in (*near, *np.tan(np.linspace(-1.57, 1.57, 15)) + 0.7):
            try:
                accepted = fit.anderson_rubin(value).pvalue >= 0.05
            except bh.IdentificationError:  # clipping left a direction with no variance
                accepted = False
            assert accepted == (value in found), (seed, value)
        shapes.add((len(found.intervals), found.bounded))
    assert shapes >= {(0, True), (1, True), (1, False), (2, False)}


def test_the_set_keeps_its_digits_with_very_strong_instruments():
    fit = bh.iv("y ~ x | d ~ z1 + z2 + z3", market(31, strength=1e6).eval("y = y + 0.2 * e"), "HC1")
    (piece,) = fit.ar_set().intervals
    assert [fit.anderson_rubin(end).pvalue for end in piece] == pytest.approx([0.05] * 2, rel=1e-6)


def test_the_set_does_not_depend_on_the_estimator():
    fits = [
        bh.iv("y ~ x | d ~ z1 + z2", market(32), "HC1", method=m) for m in ("2sls", "liml", "gmm")
    ]
    for fit in fits[1:]:
        assert_allclose(fit.ar_set().intervals, fits[0].ar_set().intervals, rtol=1e-10)


def test_anderson_rubin_for_several_terms():
    data = market(33)
    fit = bh.iv("y ~ x | d + e ~ z1 + z2 + z4", data, "HC1")
    wanted = bh.ols("I(y - d + 2 * e) ~ x + z1 + z2 + z4", data, "HC1").test("z1, z2, z4").stat
    for value in ([1, -2], {"e": -2, "d": 1}):
        assert fit.anderson_rubin(value).stat == pytest.approx(wanted)


def test_kleibergen_paap():
    data = market(34)
    dense = Dense(data, ["d", "e"], INSTRUMENTS, weights="w")
    fit = bh.iv("y ~ x | d + e ~ z1 + z2 + z3 + z4", data, "HC0", "w")
    assert fit.kleibergen_paap().stat == pytest.approx(dense.rank_statistic(False) / 4)
    assert fit.kleibergen_paap("lm").stat == pytest.approx(dense.rank_statistic(True))
    wald = fit.kleibergen_paap()
    assert f"F(3, 234) = {wald.stat * 4 / 3:.6g}, p = {wald.pvalue:.4g}" in repr(wald)
    assert fit.kleibergen_paap("lm").df == (3,)
    net, resid = left(dense.exog, dense.endog), left(dense.Z, dense.endog)
    least = np.linalg.eigvals(np.linalg.solve(resid.T @ resid, net.T @ net)).min() - 1
    cragg_donald = least * (dense.n - 6) / 4
    assert fit.with_vcov("iid").kleibergen_paap().stat == pytest.approx(cragg_donald)


def test_effective_f():
    data = market(35)
    fit = bh.iv("y ~ x | d ~ z1 + z2 + z3", data, bh.Cluster("town"))
    first, dense, names = fit.first_stage["d"], Dense(data, ["d"], INSTRUMENTS[:3]), INSTRUMENTS[:3]
    z = left(dense.exog, dense.excluded)
    wanted = np.square(z @ first.coef[names]).sum() / np.trace(
        first.vcov.loc[names, names] @ z.T @ z
    )
    assert fit.effective_f == pytest.approx(wanted)
    classical = fit.with_vcov("iid")
    assert classical.effective_f == pytest.approx(classical.first_stage_f["d"])
    # With one instrument the critical value is a quantile of the noncentral chi-squared.
    one = bh.iv("y ~ x | d ~ z1", data, "HC1")
    found = [one.effective_f_critical(bias) for bias in (0.05, 0.1, 0.2)]
    assert found == pytest.approx(stats.ncx2.ppf(0.95, 1, [20, 10, 5]))
    wanted = stats.ncx2.ppf(0.95, 3, 30) / 3
    assert classical.effective_f_critical() == pytest.approx(wanted)


def test_overid_follows_the_vcov():
    data = market(36)
    dense = Dense(data, ["d"], INSTRUMENTS)
    formula = "y ~ x | d ~ z1 + z2 + z3 + z4"
    fit = bh.iv(formula, data)
    e = fit.resid.to_numpy()
    sargan = dense.n * (1 - np.square(left(dense.Z, e)).sum() / (e @ e))
    assert (fit.overid().name, fit.overid().df) == ("Sargan test", (3,))
    assert fit.overid().stat == pytest.approx(sargan)
    for method in ("2sls", "gmm"):
        robust = bh.iv(formula, data, "HC1", method=method)
        assert robust.overid("sargan").stat == pytest.approx(sargan)
        assert robust.overid().stat == pytest.approx(dense.gmm()[2])
        assert robust.with_vcov("iid").overid("hansen").stat == pytest.approx(dense.gmm()[2])
        clustered = robust.with_vcov(bh.Cluster("town")).overid()
        assert clustered.stat == pytest.approx(dense.gmm(data["town"].to_numpy())[2])
    liml = bh.iv(formula, data, method="liml")
    assert liml.overid().stat == pytest.approx(dense.n * (1 - 1 / liml.kappa))


def test_wild_bootstrap_is_for_two_stage_least_squares():
    data, formula = market(37, strength=2), "y ~ x | d ~ z1 + z2"
    fit = bh.iv(formula, data, bh.Cluster("firm"))
    found = fit.wild_bootstrap("d = 0", reps=499, seed=1)
    assert found.stat == pytest.approx(fit.stat["d"])
    assert_allclose(found.confint(), fit.confint().loc["d"], atol=fit.se["d"])
    with pytest.raises(bh.OptionError, match="LIML"):
        bh.iv(formula, data, method="liml").wild_bootstrap("d = 0", cluster="firm")


@pytest.mark.parametrize(
    ("stage", "strength", "spoilt", "words"),
    [
        ("d ~ z1", 2.0, 0, None),
        ("d ~ z1", 0.45, 0, "below its critical value of 23.1"),
        ("d ~ z1", 0.0, 0, "is unbounded"),
        ("d ~ z1 + z3", 2.0, 3, "set is empty"),
        ("d + e ~ z1 + z4", 0.1, 0, "Kleibergen-Paap F is below 10"),
        ("d + e ~ z1 + z4", 2.0, 0, None),
    ],
)
def test_the_summary_says_when_not_to_trust_the_interval(stage, strength, spoilt, words):
    data = market(38, strength=strength)
    fit = bh.iv(f"I(y + {spoilt} * z3) ~ x | {stage}", data, "HC1")
    text = " ".join(repr(fit).split())
    assert ("Do not trust" in text) == (words is not None)
    assert (words or "First-stage F") in text
    if "+ e" not in stage:
        assert f"Anderson-Rubin 95% set {fit.ar_set():.6g}" in text


def test_two_periods_test_as_their_differences_do():
    """Absorbing a unit of two rows leaves one free row, and the tests must count just that."""
    z1, z2, u, v = np.random.default_rng(0).normal(size=(4, 400))
    data = {"y": z1 + z2 + u + v, "d": z1 + z2 + v, "z1": z1, "z2": z2, "unit": np.arange(400) // 2}
    changes = {name: values[1::2] - values[::2] for name, values in data.items()}
    for vcov, plain in (("iid", "iid"), ("HC1", "HC1"), (bh.Cluster("unit"), "HC1")):
        fit = bh.iv("y ~ 1 | unit | d ~ z1 + z2", data, vcov)
        differenced = bh.iv("y ~ 0 | d ~ z1 + z2", changes, plain)
        found = fit.overid(adjust=True) if vcov == "iid" else fit.overid()
        assert_allclose(found.stat, differenced.overid().stat, rtol=0.006)  # 201 rows for 200
        assert_allclose(*(f.kleibergen_paap("lm").stat for f in (fit, differenced)), rtol=0.006)
        assert fit.assumptions()["valid_instruments"].tests[0].stat == found.stat


def test_the_customary_sargan_statistic_warns_in_a_short_panel():
    z1, z2, u, v = np.random.default_rng(0).normal(size=(4, 200))
    data = {"y": z1 + z2 + u + v, "d": z1 + z2 + v, "z1": z1, "z2": z2, "unit": np.arange(200) // 2}
    fit = bh.iv("y ~ 1 | unit | d ~ z1 + z2", data)
    with pytest.warns(bh.BetahatWarning, match="rejects too often"):
        customary = fit.overid()
    assert customary == fit.overid(adjust=False)
    assert_allclose(fit.overid(adjust=True).stat, customary.stat * 101 / 200)
    assert "Adjusted Sargan" in repr(fit)


def test_an_instrument_that_marks_the_clusters_cannot_be_tested():
    u, v = np.random.default_rng(0).normal(size=(2, 100))
    z = np.arange(100) % 2
    fit = bh.iv("y ~ 1 | d ~ z", {"y": z + u, "d": z + v, "z": z}, bh.Cluster("z"))
    for test in (fit.anderson_rubin, fit.ar_set):
        with pytest.raises(bh.IdentificationError, match="singular"):
            test()
