"""The wild cluster bootstrap, against a refit for every draw."""

import itertools
import pickle

import numpy as np
import pytest
from variance.brute import EFFECTS, WEIGHTS, Dense, formula, panel

import betahat as bh
from betahat.inference.wild_algebra import WEIGHTS as MULTIPLIERS
from betahat.inference.wild_algebra import Draws
from betahat.variance import dummies, spill

SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=6)))


def check(fit, dense, patterns=SIGNS, level=0.8, **options):
    """The p-values of one and two restrictions, and that the test flips at the interval's ends."""
    axes = np.eye(len(fit.coef))
    one = axes[-1:]
    found = fit.wild_bootstrap("d = 0.35", "g", **options)
    assert found.pvalue == dense.wild("g", one, 0.35, patterns)
    clustered = fit.with_vcov(bh.Cluster("g"))
    assert found.stat == pytest.approx((fit.coef["d"] - 0.35) / clustered.se["d"])
    joint = fit.wild_bootstrap("x = 0.1, d + x = 0.4", "g", **options)
    assert joint.pvalue == dense.wild(
        "g", np.vstack([axes[-2], axes[-2:].sum(0)]), [0.1, 0.4], patterns
    )
    assert joint.stat == pytest.approx(clustered.test("x = 0.1, d + x = 0.4").stat)
    for end, outward in zip(found.confint(level), (-1e-6, 1e-6)):
        inside, outside = (dense.wild("g", one, end + s * outward, patterns) for s in (-1, 1))
        assert outside <= 1 - level < inside


@pytest.mark.parametrize(
    ("effects", "weights"), list(zip(EFFECTS, itertools.cycle(WEIGHTS))), ids=str
)
def test_all_sign_patterns(effects, weights):
    data = panel(len(effects), n=80, clusters=6)
    check(bh.ols(formula(effects), data, **weights), Dense.of(data, effects, **weights))


@pytest.mark.parametrize(
    "limit", [(spill, "_SMALL"), (dummies, "MOST_LEVELS")], ids=["factors", "solver"]
)
def test_the_routes_for_large_crossing_effects(limit, monkeypatch):
    monkeypatch.setattr(dummies, "_FEW_LEVELS", 0)
    monkeypatch.setattr(*limit, 0)
    data = panel(1, n=80, clusters=6)
    fit = bh.ols(formula("mover + year"), data, weights="w")
    check(fit, Dense.of(data, "mover + year", "w"))


@pytest.mark.parametrize("weights", MULTIPLIERS)
def test_random_draws(weights):
    data = panel(2, n=100, clusters=12)
    patterns = Draws(12, 49, weights, 5).map(np.copy).T
    check(bh.ols("y ~ x + d", data), Dense.of(data, ""), patterns, reps=49, seed=5, weights=weights)


@pytest.mark.parametrize("weights", MULTIPLIERS)
def test_multipliers_are_uniform_and_independent(weights):
    drawn = Draws(70, 5000, weights, 0).map(np.copy)
    values, counts = np.unique(drawn, return_counts=True)
    assert values @ values / len(values) == pytest.approx(1)
    np.testing.assert_allclose(counts, drawn.size / len(values), rtol=0.02)
    np.testing.assert_allclose(drawn @ drawn.T / 5000, np.eye(70), atol=0.07)
    assert np.unique(drawn, axis=1).shape == drawn.shape


def test_without_clusters_each_row_has_its_own_sign():
    data = panel(3, n=60).assign(g=lambda d: d.index)
    fit = bh.ols("y ~ x + d | year", data, "HC1")
    found = fit.wild_bootstrap("x", reps=49, seed=1)
    patterns = Draws(60, 49, "rademacher", 1).map(np.copy).T
    assert found.pvalue == Dense.of(data, "year").wild("g", np.eye(1, 2), 0, patterns)
    assert found.stat == pytest.approx(fit.stat["x"])


def test_intervals_follow_the_contrast_and_not_the_null():
    fit = bh.ols("y ~ x + I(d + 1e7)", panel(4, clusters=10), bh.Cluster("g"))
    lower, upper = fit.wild_bootstrap("x = 0").confint()
    assert lower < fit.coef["x"] < upper
    assert fit.wild_bootstrap("x = 7").confint() == pytest.approx((lower, upper))
    assert fit.wild_bootstrap("-2 * x = 1").confint() == pytest.approx((-2 * upper, -2 * lower))


def test_five_clusters_cannot_reject_at_five_percent_with_signs():
    fit = bh.ols("y ~ x + d", panel(5, clusters=5), bh.Cluster("g"))
    found = pickle.loads(pickle.dumps(fit.wild_bootstrap("d = 100")))
    assert (found.reps, found.exhaustive, found.pvalue) == (32, True, 2 / 32)
    assert found.confint() == (-np.inf, np.inf)
    assert "webb" in repr(found)
    assert np.isfinite(fit.wild_bootstrap("d", weights="webb").confint()).all()


def test_refusals():
    data = panel(6).assign(two=lambda d: d.g % 2, holes=lambda d: d.g.where(d.index > 3))
    fit = bh.ols("y ~ x + d + z", data, bh.Cluster("g", "mover", kind="CR0"))
    for arguments, words in [
        (("x",), "Name the column with cluster="),
        (("x / d = 1", "g"), "must be linear"),
        (("x, 2 * x", "g"), "repeats or contradicts"),
        (("x, d, z", "two"), "covariance is singular"),
        (("x", "holes"), "'holes' is missing"),
        (("x", "g", 0), "reps=0"),
        (("x", "g", 99, 1, "mammen"), "'mammen'"),
    ]:
        with pytest.raises(bh.BetahatError, match=words):
            fit.wild_bootstrap(*arguments)
    with pytest.raises(bh.OptionError, match="several restrictions"):
        fit.wild_bootstrap("x, d", "g").confint()
    with pytest.raises(bh.OptionError, match="freq='f'"):
        bh.ols("y ~ x", data, freq="f").wild_bootstrap("x")
