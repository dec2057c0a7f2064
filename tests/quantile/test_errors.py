"""Standard errors, against R's quantreg and against the formulas written out in full."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import betahat as bh
from betahat.estimators.quantile.estimate import bandwidth


@pytest.mark.parametrize(
    ("tau", "vcov", "weights", "se"),
    [  # quantreg 6.1: summary(rq(foodexp ~ income, tau, engel, weights = w), se = vcov)
        (0.02, "nid", None, [30.4565637422, 0.039970709851]),
        (0.7, "nid", "w", [11.7783939555, 0.0175674699765]),
        (0.02, "iid", None, [3.45965522496, 0.00311477622026]),
        (0.7, "iid", "w", [13.6358969368, 0.0182262667694]),
        (0.02, "ker", None, [10.2124283364, 0.0124286452896]),
        (0.7, "ker", "w", [19.9293941636, 0.0269059232539]),
    ],
)
def test_errors_match_quantreg(engel, tau, vcov, weights, se):
    data = engel.assign(w=1000 / engel.income)
    fit = bh.quantile("foodexp ~ income", data, tau, vcov, weights)
    np.testing.assert_allclose(fit.se, se, rtol=1e-9)
    later = bh.quantile("foodexp ~ income", data, tau, "ker", weights).with_vcov(vcov)
    np.testing.assert_allclose(later.se, se, rtol=1e-9)


@pytest.mark.parametrize("vcov", ["nid", "iid", "ker", bh.Cluster("g")], ids=str)
@pytest.mark.parametrize("weights", [None, "w"])
def test_frequency_weights_are_repeated_rows(spread, vcov, weights):
    fit = bh.quantile("y ~ x + z", spread, 0.35, vcov, weights, freq="f")
    long = bh.quantile("y ~ x + z", spread.loc[spread.index.repeat(spread.f)], 0.35, vcov, weights)
    pd.testing.assert_frame_equal(fit.tidy(), long.tidy(), rtol=1e-8)
    assert fit.statistics() == pytest.approx(long.statistics())


def influence(fit, data, weights):
    """Each row's J^-1 psi x, as in Parente and Santos Silva (2016)."""
    x = np.column_stack([np.ones(len(data)), data.x, data.z]) * weights[:, None]
    u, h = fit.resid.to_numpy() * weights, bandwidth(fit.tau, len(data))
    c = np.median(np.abs(u - np.median(u))) * (norm.ppf(fit.tau + h) - norm.ppf(fit.tau - h))
    near = x[np.abs(u) <= c]
    return (fit.tau - (u <= 0))[:, None] * x @ np.linalg.inv(near.T @ near / (2 * c))


def summed(scores, *keys):
    sums = pd.DataFrame(scores).groupby([key.to_numpy() for key in keys]).sum().to_numpy()
    return sums.T @ sums


@pytest.mark.parametrize("weights", [None, "w"])
def test_clustered_errors(spread, weights):
    fit = bh.quantile("y ~ x + z", spread, 0.3, bh.Cluster("g", kind="CR0"), weights)
    scores = influence(fit, spread, spread.w.to_numpy() if weights else np.ones(400))
    one_way, factor = summed(scores, spread.g), 45 / 44 * 399 / 397
    np.testing.assert_allclose(fit.vcov, one_way, rtol=1e-9)
    np.testing.assert_allclose(fit.with_vcov(bh.Cluster("g")).vcov, one_way * factor, rtol=1e-9)
    two_way = one_way + summed(scores, spread.h) - summed(scores, spread.g, spread.h)
    both = fit.with_vcov(bh.Cluster("g", "h"))
    np.testing.assert_allclose(both.vcov, two_way * factor, rtol=1e-9)
    assert set(both.dof) == {44}


def test_clustered_test_across_quantiles(spread):
    process = bh.quantile_process("y ~ x + z", spread, [0.3, 0.8], bh.Cluster("g", kind="CR0"))
    low, high = (influence(fit, spread, np.ones(400)) for fit in process)
    gap = (process[1].coef - process[0].coef).to_numpy()[1:]
    stat = gap @ np.linalg.solve(summed((high - low)[:, 1:], spread.g), gap) / 2
    assert process.test_equal().stat == pytest.approx(stat)
    assert process.test_equal().df == (2, 44)


def test_few_clusters_are_noted_without_remedies_for_least_squares(spread):
    text = repr(bh.quantile("y ~ x", spread, vcov=bh.Cluster("f")))
    assert "only 3 clusters" in text
    assert "CR2" not in text


@pytest.mark.parametrize(("cluster", "freq"), [(None, None), ("g", None), (None, "f")])
def test_the_bootstrap_refits_each_resample(spread, cluster, freq):
    option, taus = bh.Bootstrap(12, cluster, seed=4), [0.31, 0.77]
    process = bh.quantile_process("y ~ x + z", spread, taus, option, "w", freq)
    draws, codes = option.resamples(process[0]._estimate.problem.sample)
    refits = [
        bh.quantile_process("y ~ x + z", spread.assign(n=counts), taus, "ker", "w", "n").coef
        for counts in (drawn if codes is None else drawn[codes] for drawn in draws)
    ]
    for fit in process:
        np.testing.assert_allclose(fit.vcov, np.cov([b[fit.tau] for b in refits], rowvar=False))
    gaps = [np.diff(b.loc["z"]).item() for b in refits]
    stat = np.diff(process.coef.loc["z"]).item() ** 2 / np.var(gaps, ddof=1)
    assert process.test_equal("z").stat == pytest.approx(stat)


def test_resamples_that_miss_a_rare_dummy_are_left_out_of_its_error(spread):
    data = spread.assign(rare=spread.index < 2)
    with pytest.warns(bh.BetahatWarning, match="resamples say nothing of 'rare"):
        fit = bh.quantile("y ~ x + rare", data, 0.4, bh.Bootstrap(60, seed=0))
    plain = bh.quantile("y ~ x", data, 0.4, bh.Bootstrap(60, seed=0))
    assert fit.se["x"] == pytest.approx(plain.se["x"], rel=0.1)
    assert 0 < fit.se.iloc[-1] < 2 * abs(data.y[0] - data.y[1]) + 3


def test_a_lone_dummy_has_no_error_and_spoils_no_other(spread):
    with pytest.warns(bh.BetahatWarning, match="density cannot be estimated"):
        fit = bh.quantile("y ~ x + lone", spread.assign(lone=(spread.index == 0) * 1.0), 0.4)
    assert np.isnan(fit.se["lone"])
    np.testing.assert_allclose(fit.se[:2], bh.quantile("y ~ x", spread[1:], 0.4).se, rtol=0.05)


@pytest.mark.parametrize("vcov", ["nid", "ker", bh.Cluster("g")], ids=str)
def test_an_outcome_without_a_density_gives_nan_errors(spread, vcov):
    with pytest.warns(bh.BetahatWarning, match="Bootstrap"):
        fit = bh.quantile("y ~ x", spread.assign(y=(spread.index % 10 == 0) * 1.0), vcov=vcov)
    assert fit.coef.tolist() == [0, 0]
    assert fit.se.isna().all()


def test_errors_with_a_large_factor_match_its_written_out_dummies(spread):
    dummies = pd.get_dummies(spread.g).to_numpy(float)[:, 1:]
    data = {"y": spread.y, "x": spread.x, "g": spread.g, "D": dummies, "w": spread.w}
    coded, plain = (bh.quantile(f"y ~ x + {g}", data, 0.43, weights="w") for g in ("C(g)", "D"))
    np.testing.assert_allclose(coded.coef, plain.coef, rtol=1e-8)
    np.testing.assert_allclose(coded.se, plain.se, rtol=1e-6)
