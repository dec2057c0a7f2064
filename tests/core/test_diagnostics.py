"""Diagnostics with weights and effects, against fits that have neither."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh

TESTS = ["breusch_pagan", "white", "reset", "jarque_bera"]


@pytest.fixture
def data(wage1):
    return wage1.assign(w=1 + wage1.tenure / 7, f=1 + wage1.exper % 3, region=wage1.index % 7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_absorbed_effects_act_as_dummies(data, weights):
    absorbed = bh.ols("lwage ~ educ + exper | region + female", data, weights=weights).diagnostics
    dummies = bh.ols("lwage ~ educ + exper + C(region) + female", data, weights=weights).diagnostics
    pd.testing.assert_frame_equal(absorbed.influence(), dummies.influence())
    pd.testing.assert_series_equal(absorbed.vif(), dummies.vif()[["educ", "exper"]])
    assert absorbed.durbin_watson() == pytest.approx(dummies.durbin_watson())
    for test in (lambda d: d.reset(), lambda d: d.breusch_godfrey(3)):
        assert test(absorbed).pvalue == pytest.approx(test(dummies).pvalue, rel=1e-7)


@pytest.mark.parametrize("right", ["educ + exper", "0 + educ + exper"])
def test_heteroskedasticity_tests_are_regressions_of_weighted_squares(data, right):
    fit = bh.ols(f"lwage ~ {right}", data, weights="w")
    squares = data.assign(r2=fit.resid**2 * data.w)
    products = "educ * exper + I(educ**2) + I(exper**2)"
    for found, terms in (
        (fit.diagnostics.breusch_pagan(), "educ + exper"),
        (fit.diagnostics.white(), products),
    ):
        auxiliary = bh.ols(f"r2 ~ {terms}", squares)
        assert found.stat == pytest.approx(526 * auxiliary.r2)
        assert found.df == (len(auxiliary.coef) - 1,)


def test_serial_tests_look_at_the_weighted_model(data):
    weighted = bh.ols("lwage ~ educ", data, weights="w").diagnostics
    scaled = bh.ols("I(lwage * sqrt(w)) ~ 0 + sqrt(w) + I(educ * sqrt(w))", data).diagnostics
    assert weighted.breusch_godfrey(2).stat == pytest.approx(scaled.breusch_godfrey(2).stat)
    assert weighted.durbin_watson() == pytest.approx(scaled.durbin_watson())


def test_frequency_weights_are_repeated_rows(data):
    formula = "lwage ~ educ + female + C(region)"
    counted = bh.ols(formula, data, freq="f").diagnostics
    repeated = bh.ols(formula, data.loc[data.index.repeat(data.f)]).diagnostics
    for name in TESTS:
        assert getattr(counted, name)().pvalue == pytest.approx(getattr(repeated, name)().pvalue)
    pd.testing.assert_frame_equal(
        counted.influence(), repeated.influence().groupby(level=0).first()
    )
    with pytest.raises(bh.OptionError, match="frequency weights"):
        counted.breusch_godfrey()


def test_vif_is_centred_without_an_intercept_too(data):
    found = bh.ols("lwage ~ 0 + educ + exper + tenure", data, weights="w").diagnostics.vif()
    others = bh.ols("educ ~ exper + tenure", data, weights="w")
    assert found["educ"] == pytest.approx(1 / (1 - others.r2))


def test_units_and_shifts_change_no_test(data):
    plain = bh.ols("lwage ~ educ + exper + female", data).diagnostics
    moved = bh.ols(
        "I(1e9 * lwage + 1e12) ~ I(educ * 1e-9) + I(exper + 1e7) + female", data
    ).diagnostics
    for name in TESTS:
        assert getattr(moved, name)().pvalue == pytest.approx(getattr(plain, name)().pvalue, 1e-6)


def test_durbin_watson_joins_blocks():
    random = np.random.default_rng(0)
    fit = bh.ols("y ~ x", {"y": random.normal(size=600_000), "x": random.normal(size=600_000)})
    wanted = np.square(np.diff(fit.resid)).sum() / fit.ss_resid
    assert fit.diagnostics.durbin_watson() == pytest.approx(wanted, rel=1e-12)


def test_what_cannot_be_tested_is_refused(data):
    with pytest.raises(bh.OptionError, match="nothing to test"):
        bh.ols("lwage ~ female", data).diagnostics.reset()
    with pytest.raises(bh.OptionError, match="needs a regressor"):
        bh.ols("lwage ~ 1", data).diagnostics.white()
    with pytest.raises(bh.DataError, match="exactly"):
        bh.ols("I(2 * educ) ~ educ", data).diagnostics.jarque_bera()
