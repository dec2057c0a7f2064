"""The pairs and cluster bootstrap, against refits on the same draws."""

import numpy as np
import pytest
from variance.brute import WEIGHTS, Dense, close, formula, panel

import betahat as bh
from betahat.variance import resampling


def resampled(fit, vcov, data, freq):
    """The data of each of the fit's resamples, with the counts as frequencies `f`."""
    draws, codes = vcov.resamples(fit._estimate.problem.sample)
    for counts in draws:
        f = counts if codes is None else counts[codes] * (data.f if freq else 1)
        yield data.assign(f=f.astype(int))[f > 0]


@pytest.mark.parametrize("weights", WEIGHTS[::3], ids=str)
@pytest.mark.parametrize("effects", ["", "unit", "unit + year", "g[z] + year", "mover"])
@pytest.mark.parametrize("cluster", [None, "g"])
def test_against_refits(cluster, effects, weights):
    data, vcov = panel(0, n=240 if effects == "mover" else 100), bh.Bootstrap(6, cluster, seed=1)
    fit = bh.ols(formula(effects), data, vcov, **weights)
    coefs = []
    for rows in resampled(fit, vcov, data, "freq" in weights):
        dense = Dense.of(rows.assign(w=rows.f * (rows.w if weights else 1.0)), effects, "w")
        coefs.append(dense.solve(dense.x, dense.y)[0])
    close(fit.vcov, np.cov(coefs, rowvar=False))
    assert set(fit.dof) == {6 if cluster else fit.df_resid}


@pytest.mark.parametrize("freq", [None, np.arange(1.0, 51)])
def test_counts_are_multinomial_across_stretches(freq, monkeypatch):
    monkeypatch.setattr(resampling, "_STRETCH", 16)
    draws = resampling.Resamples(50, 5000, 0, freq)
    counts, mean = np.array(list(draws)), np.ones(50) if freq is None else freq
    assert (counts.sum(axis=1) == mean.sum()).all()
    np.testing.assert_allclose(counts.mean(axis=0), mean, rtol=0.06)
    np.testing.assert_allclose(counts.var(axis=0), mean * (1 - mean / mean.sum()), rtol=0.12)
    np.testing.assert_array_equal(draws.sums(np.eye(50).__getitem__), counts)


def test_it_approaches_the_sandwich_and_repeats_with_a_seed(monkeypatch):
    data = panel(1, n=9000, clusters=300)
    fit = bh.ols("y ~ x + d", data, bh.Bootstrap(500, seed=3))
    np.testing.assert_allclose(fit.se, fit.with_vcov("HC0").se, rtol=0.1)
    clustered = fit.with_vcov(bh.Bootstrap(500, "g", 3))
    np.testing.assert_allclose(clustered.se, fit.with_vcov(bh.Cluster("g")).se, rtol=0.1)
    monkeypatch.setenv("BETAHAT_THREADS", "1")
    assert fit.se.equals(fit.with_vcov(bh.Bootstrap(500, seed=3)).se)
    assert not fit.se.equals(fit.with_vcov(bh.Bootstrap(500, seed=4)).se)


def test_a_term_that_some_resamples_lack_uses_the_others():
    data, vcov = panel(2).assign(d=lambda d: (d.index < 2) * 1.0), bh.Bootstrap(60, seed=0)
    with pytest.warns(bh.BetahatWarning, match="^'d' could not be estimated in up to"):
        fit = bh.ols("y ~ x + d", data, vcov)
    slopes, jumps = [], []
    for rows in resampled(fit, vcov, data, False):
        coef = bh.ols("y ~ x + d" if rows.d.any() else "y ~ x", rows, freq="f").coef
        slopes.append(coef["x"])
        jumps += [coef["d"]] if "d" in coef else []
    assert len(jumps) < len(slopes)
    np.testing.assert_allclose(fit.se[["x", "d"]], [np.std(slopes, ddof=1), np.std(jumps, ddof=1)])


@pytest.mark.parametrize("effects", ["", "mover"])
def test_seeded_cluster_draws_do_not_depend_on_row_order(effects):
    data = panel(3, n=300, clusters=20).assign(g=lambda d: "cluster " + d.g.astype(str))
    one, other = (
        bh.ols(formula(effects), rows, bh.Bootstrap(9, "g", 0)) for rows in (data, data[::-1])
    )
    np.testing.assert_allclose(one.se, other.se)
    limits = [fit.wild_bootstrap("x", reps=99, seed=0).confint() for fit in (one, other)]
    np.testing.assert_allclose(*limits)
