"""CR2, its degrees of freedom, and CR3."""

import pickle

import numpy as np
import pytest
from variance.brute import EFFECTS, WEIGHTS, Dense, close, formula, panel, wishart_dof

import betahat as bh
from betahat.design import sample
from betahat.variance import (
    adjustment,
    batches,
    corrected,
    dummies,
    enclosed,
    grams,
    iterated,
    satterthwaite,
    widened,
)

CR2, CR3 = bh.Cluster("g", kind="CR2"), bh.Cluster("g", kind="CR3")


def check_cr2(data, effects, weights):
    fit = bh.ols(formula(effects), data, CR2, **weights)
    matrix, p = Dense.of(data, effects, **weights).cr2("g")
    axes = np.eye(len(matrix))
    close(fit.vcov, matrix)
    np.testing.assert_allclose(fit.dof, [wishart_dof(p, row[None]) for row in axes], rtol=1e-8)
    assert fit.combine("x - 2 * d").dof == pytest.approx(
        wishart_dof(p, axes[-2:-1] - 2 * axes[-1:])
    )
    eta, coef = wishart_dof(p, axes[-2:]), fit.coef.to_numpy()[-2:]
    test = fit.test("x = 0, d = 0")
    assert test.df == pytest.approx((2, eta - 1))
    assert test.stat == pytest.approx(
        coef @ np.linalg.solve(matrix[-2:, -2:], coef) * (eta - 1) / eta / 2
    )


def jackknife(data, estimate):
    moves = np.array([estimate(data[data.g != g]) - estimate(data) for g in set(data.g)])
    return moves.T @ moves * (len(moves) - 1) / len(moves)


def check_cr3(data, effects, weights):
    def estimate(rows):
        dense = Dense.of(rows, effects, **weights)
        return dense.solve(dense.x, dense.y)[0]

    fit = bh.ols(formula(effects), data, CR3, **weights)
    close(fit.vcov, jackknife(data, estimate))
    assert set(fit.dof) == {data.g.nunique() - 1}


@pytest.mark.parametrize("weights", WEIGHTS, ids=str)
@pytest.mark.parametrize("effects", EFFECTS)
def test_against_explicit_dummies(effects, weights):
    data = panel(len(effects), n=90, clusters=5)
    check_cr2(data, effects, weights)
    check_cr3(data, effects, weights)


@pytest.mark.parametrize("weights", WEIGHTS[:2], ids=str)
@pytest.mark.parametrize("effects", EFFECTS)
def test_the_routes_for_large_data(effects, weights, monkeypatch):
    monkeypatch.setattr(adjustment, "_DENSE_ROWS", 0)
    monkeypatch.setattr(satterthwaite, "_DIRECT", 0)
    monkeypatch.setattr(satterthwaite, "_HEAVY", 0.05)
    monkeypatch.setattr(dummies, "_FEW_LEVELS", 0)
    monkeypatch.setattr(dummies, "_SMALL_TABLE", 0)
    monkeypatch.setattr(widened, "LOOPED_CLUSTERS", 3)
    monkeypatch.setattr(batches, "_SHARED_LEVELS", 2)
    monkeypatch.setattr(batches, "_SPARSE_LEVELS", 2)
    monkeypatch.setattr(batches, "_BATCH_CELLS", 300)
    monkeypatch.setattr(corrected, "_KEPT_CELLS", 0)
    monkeypatch.setattr(corrected, "_GATHERED_CELLS", 1)
    monkeypatch.setattr(corrected, "_THREADED_ROWS", 0)
    check_cr2(panel(1, n=240, clusters=40), effects, weights)
    check_cr2(panel(2, n=200, clusters=4), effects, weights)
    check_cr3(panel(3, n=150, clusters=3), effects, weights)


@pytest.mark.parametrize("effects", ["g", "year", "unit + year", "unit + year[z]"])
@pytest.mark.parametrize("varies", ["row", "unit", "hardly"])
def test_weighted_cr2_from_sums_by_level(varies, effects, monkeypatch):
    monkeypatch.setattr(corrected, "_LARGE_CLUSTER", 0)
    data = panel(9, n=120, clusters=4)
    if varies != "row":
        data["w"] = (1 + data.unit) * (1 + 1e-10 * data.w * (varies == "hardly"))
    check_cr2(data, effects, WEIGHTS[3 if effects == "unit + year" else 1])


@pytest.mark.parametrize("weights", WEIGHTS[::3], ids=str)
def test_many_regressors(weights, monkeypatch):
    monkeypatch.setattr(grams, "_NARROW", 2)
    monkeypatch.setattr(grams, "_BLAS_ROWS", 2)
    check_cr2(panel(10, n=90), "", weights)


def test_past_the_limit_cr3_refits_and_cr2_is_refused(monkeypatch):
    monkeypatch.setattr(dummies, "MOST_LEVELS", 2)
    check_cr3(panel(0), "mover + year", {"weights": "w"})
    with pytest.raises(bh.OptionError, match=r"CR2 by 'g' is too large.*'mover' and 'year'"):
        bh.ols(formula("mover + year"), panel(0), CR2)


@pytest.mark.parametrize("weights", WEIGHTS, ids=str)
@pytest.mark.parametrize(
    "right", ["x + d", "I(x + 1e7) + d", "x + C(k) + C(k):z", "C(k) + C(year)"]
)
def test_kernels_agree_with_numpy(right, weights, monkeypatch):
    data = panel(0, n=3000, clusters=4).assign(k=np.arange(3000) % 11)
    plain = [bh.ols(formula("", right), data, vcov, **weights) for vcov in (CR2, CR3)]
    monkeypatch.setattr(sample, "COMPILED_CELLS", 0)
    for vcov, expected in zip((CR2, CR3), plain):
        fit = bh.ols(formula("", right), data, vcov, **weights)
        close(fit.vcov, expected.vcov.to_numpy())
        np.testing.assert_allclose(fit.dof, expected.dof, rtol=1e-8)


@pytest.mark.parametrize("weights", WEIGHTS[:2], ids=str)
def test_cluster_dummies_as_terms_equal_absorbing_them(weights):
    data = panel(4)
    for vcov in (CR2, CR3):
        explicit = bh.ols("y ~ x + d + C(g)", data, vcov, **weights)
        absorbed = bh.ols("y ~ x + d | g", data, vcov, **weights)
        np.testing.assert_allclose(
            explicit.tidy().loc[["x", "d"], ["se", "pvalue"]], absorbed.tidy()[["se", "pvalue"]]
        )


@pytest.mark.parametrize("weights", WEIGHTS[::3], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        "y ~ x + C(unit)",
        "y ~ 0 + C(unit) + x + C(year)",
        "y ~ 0 + i(unit, ref=3) + x",
        "y ~ x + g + C(unit)",
        "y ~ x + C(g) + C(unit)",
        "y ~ x + C(g) + C(g):z",
        "y ~ x + z + C(unit) + C(g):z",
        "y ~ x + C(g):z",
        "y ~ x + C(g):z | g + year",
        "y ~ x + C(unit) | mover",
        "y ~ x + C(unit) | g",
        "y ~ x + C(year)",
        "y ~ x + C(unit) | d ~ z1 + z2",
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
def test_dummies_within_clusters_need_no_adjusting(model, weights, monkeypatch):
    data, estimator = panel(11, n=200), bh.iv if model.count("~") > 1 else bh.ols
    monkeypatch.setattr(corrected, "_KEPT_CELLS", 0)
    for vcov in (CR2, CR3):
        monkeypatch.setattr(enclosed, "FEW_DUMMIES", 1000)
        expected = estimator(model, data, vcov, **weights)
        monkeypatch.setattr(enclosed, "FEW_DUMMIES", 2)
        fit = estimator(model, data, vcov, **weights)
        scale = expected.vcov.abs().max(axis=None)
        np.testing.assert_allclose(fit.vcov, expected.vcov, rtol=1e-7, atol=1e-10 * scale)
        known = expected.se > 1e-6
        np.testing.assert_allclose(fit.dof[known], expected.dof[known], rtol=1e-6)
        assert fit.combine("2 * x").dof == pytest.approx(expected.dof["x"])
        assert fit.summary().notes == expected.summary().notes


@pytest.mark.parametrize("weights", WEIGHTS[:3], ids=str)
@pytest.mark.parametrize("effects", ["unit + mover", "mover + year", "g[z] + year", "mover[z] + g"])
def test_iterating_on_large_clusters(effects, weights, monkeypatch):
    monkeypatch.setattr(iterated, "MANY_LEVELS", 0)
    monkeypatch.setattr(iterated, "LARGE_CLUSTER", 0)
    monkeypatch.setattr(iterated, "_STEP_WORK", 1e-9)
    monkeypatch.setattr(batches, "_SPARSE_LEVELS", 0)
    monkeypatch.setattr(iterated, "_BATCH_ROWS", 100)
    if "weights" not in weights:
        monkeypatch.delattr(batches.Cutter, "adjust")
    data = panel(12, n=400, clusters=6).assign(mover=np.arange(400) % 12)
    check_cr2(data, effects, weights)
    check_cr3(data, effects, weights)


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_iterating_gives_way_where_one_cluster_alone_shows_a_term(vcov, monkeypatch):
    data = panel(13, n=300).assign(own=lambda d: d.z * (d.g == 0))
    expected = bh.ols("y ~ x + own | unit + year", data, vcov)
    monkeypatch.setattr(iterated, "MANY_LEVELS", 0)
    monkeypatch.setattr(iterated, "LARGE_CLUSTER", 0)
    monkeypatch.setattr(iterated, "_STEP_WORK", 1e-9)
    monkeypatch.setattr(batches, "_SPARSE_LEVELS", 0)
    fit = bh.ols("y ~ x + own | unit + year", data, vcov)
    close(fit.vcov, expected.vcov.to_numpy())
    assert "'own' could not be estimated" in fit.summary().notes[0]


def test_one_row_clusters_give_hc2():
    data = panel(5).assign(g=lambda d: d.index)
    close(bh.ols("y ~ x + d", data, CR2).vcov, bh.ols("y ~ x + d", data, "HC2").vcov.to_numpy())


@pytest.mark.parametrize("vcov", [CR2, CR3])
def test_a_single_treated_cluster_is_pointed_out(vcov):
    data = panel(6).assign(treated=lambda d: d.g == 0, pair=lambda d: d.g < 2)
    assert (
        "'treated' could not be estimated"
        in bh.ols("y ~ x + treated", data, vcov).summary().notes[0]
    )
    assert not bh.ols("y ~ x + pair", data, vcov).summary().notes


def test_a_cluster_of_extreme_leverage_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(satterthwaite, "_DIRECT", 0)
    data = panel(7, n=200, clusters=40)
    data.loc[data.g == 3, "x"] *= 3e4
    _, p = Dense.of(data, "").cr2("g")
    assert bh.ols("y ~ x + d", data, CR2).dof["x"] == pytest.approx(
        wishart_dof(p, np.eye(3)[1:2]), 1e-5
    )


def test_a_pickled_fit_still_tests():
    fit = bh.ols(formula("mover + year"), panel(8), CR2, weights="w")
    assert pickle.loads(pickle.dumps(fit)).test("x, d") == fit.test("x, d")


@pytest.mark.parametrize("ratio", [1, 1 + 1e-9, 1.03, 1.5, 10, 1e4, 1e8, 1e12])
def test_the_rational_inverse_root_is_exact_to_rounding(ratio):
    shifts, weights = adjustment._root_nodes(0.3, 0.3 * ratio)
    x = np.geomspace(0.3, 0.3 * ratio, 500)
    np.testing.assert_allclose(
        1 / (x[:, None] + shifts) @ weights, x**-0.5, rtol=1e-13 + 1e-15 * ratio**0.5
    )
