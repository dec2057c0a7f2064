import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.joint import romano_wolf

FORMULAS = ["y ~ x", "y2 ~ x + z", "y ~ x + z | year"]


def shares(frame, fit):
    """Each row's share in the error of the coefficient of x, with explicit dummies."""
    used = frame.loc[fit.resid.index]
    columns = [used.x, *([used.z] if "z" in fit.coef else [])]
    columns += [used.year == t for t in used.year.unique()] if fit.effects else [used.x * 0 + 1]
    design, w = np.column_stack(columns).astype(float), used.w.to_numpy()
    row = np.linalg.pinv(design * np.sqrt(w)[:, None])[0] * np.sqrt(w)
    return (fit.resid * row).reindex(frame.index, fill_value=0.0)


def of_x(fits):
    return fits.vcov.xs("x", level="term").xs("x", level="term", axis=1).to_numpy()


@pytest.mark.parametrize("by", [None, "region"])
@pytest.mark.parametrize("unit", [None, "firm"])
def test_joint_covariance_against_stacked_scores(panel, by, unit):
    vcov = bh.Cluster(unit, kind="CR0") if unit else "HC0"
    fits = bh.fit_many(FORMULAS, panel, by, vcov=vcov, weights="w")
    stacked = [shares(panel, fit) for fit in fits]
    stacked = np.array([s.groupby(panel[unit]).sum() if unit else s for s in stacked])
    assert_allclose(of_x(fits), stacked @ stacked.T, rtol=1e-7, atol=1e-14)


@pytest.mark.parametrize("vcov", ["HC1", "HC3", bh.Cluster("firm"), bh.Cluster("firm", "year")])
def test_diagonal_blocks_are_the_fits_own(panel, vcov):
    fits = bh.fit_many(["y ~ x", "y2 ~ x"], panel, vcov=vcov, freq="f")
    assert_allclose(np.diag(fits.vcov), fits.tidy()["se"] ** 2, rtol=1e-8)
    if not isinstance(vcov, bh.Cluster) or len(vcov.names) == 1:
        assert_allclose(fits.vcov.loc["2", "2"], fits[1].vcov, rtol=1e-8)


def test_a_difference_of_outcomes_is_the_difference_of_their_models(panel):
    for vcov, same in (("iid", "HC1"), (bh.Cluster("firm"),) * 2):
        fits = bh.fit_many("y + y2 ~ x + z", panel, vcov=vcov)
        direct = bh.ols("I(y - y2) ~ x + z", panel, same)
        assert fits.combine("[1]x - [2]x").se == pytest.approx(direct.se["x"])
        assert fits.test("[1]x = [2]x").pvalue == pytest.approx(direct.pvalue["x"])
        assert fits.test_equal(["x", "z"]).stat == pytest.approx(direct.test("x, z").stat)


def test_a_difference_of_groups_is_an_interaction(panel):
    frame = panel.assign(late=(panel.year > 2002) * 1)
    vcov = bh.Cluster("firm", kind="CR0")
    found = bh.fit_many("y ~ x", frame, "late", vcov=vcov).combine("[late=1]x - [late=0]x")
    direct = bh.ols("y ~ x * late", frame, vcov)
    assert (found.estimate, found.se) == pytest.approx((direct.coef["x:late"], direct.se["x:late"]))


def test_units_do_not_matter(panel):
    def stat(scale):
        fits = bh.fit_many("y + y2 ~ x + z", panel.assign(z=panel.z * scale))
        return fits.test_equal(["x", "z"]).stat

    assert stat(1e9) == pytest.approx(stat(1))


def test_what_cannot_be_tested_is_refused(panel):
    with pytest.raises(bh.IdentificationError, match="singular"):
        bh.fit_many(["y ~ x", "y ~ x"], panel).test_equal("x")
    with pytest.raises(bh.OptionError, match="different rows"):
        bh.fit_many(FORMULAS, panel, common_sample=False).test_equal("x")
    with pytest.raises(bh.OptionError, match="CR2"):
        bh.fit_many(FORMULAS, panel, vcov=bh.Cluster("firm", kind="CR2")).test_equal("x")
    with pytest.raises(bh.FormulaError, match="Only one model"):
        bh.fit_many(FORMULAS[:2], panel).test_equal("z")


def test_romano_wolf_is_sidaks_step_down_for_independent_tests():
    raw = np.array([0.04, 0.01, 0.5, 0.011])
    expected = [1 - 0.96**2, 1 - 0.99**4, 0.5, 1 - 0.99**4]
    assert_allclose(romano_wolf(raw, np.diag([1, 4, 9, 1e9]), 200_000, 0), expected, atol=2e-3)


def test_romano_wolf_charges_nothing_for_a_copy_and_keeps_tiny_values(panel):
    found = bh.fit_many("y2 + I(2 * y2) + I(3 * y2) ~ z", panel, vcov="HC1").romano_wolf("z")
    assert_allclose(found["adjusted"], found["pvalue"], atol=5e-3)
    fits = bh.fit_many("y + y2 + v ~ x", panel, vcov="HC1")
    found = fits.romano_wolf("x")
    assert_allclose(found["pvalue"], [fit.pvalue["x"] for fit in fits])
    assert found["pvalue"].iloc[0] < found["adjusted"].iloc[0] < 1e-9


def test_romano_wolf_holds_the_family_wise_error():
    random = np.random.default_rng(0)
    covariance = 0.7 + 0.3 * np.eye(8)
    draws = random.multivariate_normal(np.zeros(8), covariance, 1000)
    raw = bh.numerics.distributions.t_pvalue(draws, np.inf)
    share = np.mean([romano_wolf(p, covariance, 499, s).min() <= 0.1 for s, p in enumerate(raw)])
    assert 0.075 < share < 0.125
