"""What is dropped, what is refused, and what the message says."""

import warnings

import numpy as np
import pytest
from iv.reference import left, market
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture(scope="module")
def data():
    data = market(20)
    controls = np.column_stack([np.ones(len(data)), data["x"]])
    instruments = np.column_stack([controls, data[["z1", "z2"]]])
    return data.assign(
        twice_x=2 * data["x"] + 1,
        by_firm=np.sqrt(data["firm"] + 1) * 1e5,
        total=data["z1"] + data["z2"],
        unrelated=left(np.column_stack([controls, data["d"]]), data["z1"]),
        twin=2 * data["d"] + left(instruments, data["e"]),
        copy=data["d"],
        one=1.0,
    )


@pytest.mark.parametrize("method", ["2sls", "liml", "gmm"])
@pytest.mark.parametrize(
    ("formula", "mentions"),
    [
        ("y ~ x | d + e ~ z1", ["'d' and 'e'", "only 1"]),
        ("y ~ x | d ~ twice_x", ["'d'", "twice_x = Intercept + 2 × x"]),
        ("y ~ x | d ~ x", ["'d'", "x is a control"]),
        ("y ~ x | d ~ 1", ["'d'", "none"]),
        ("y ~ x | d ~ one", ["'d'", "one = Intercept"]),
        ("y ~ x | firm + year | d ~ by_firm", ["'d'", "by_firm is absorbed"]),
        ("y ~ x | firm | by_firm ~ z1", ["'by_firm'", "absorbed"]),
        ("y ~ x | twice_x ~ z1", ["'twice_x'", "no variation"]),
        ("y ~ x | d ~ unrelated", ["'d'", "do not move it"]),
        ("y ~ x | d + twin ~ z1 + z2", ["'d' and 'twin'", "separately"]),
    ],
)
def test_what_is_not_identified_is_named(data, formula, mentions, method):
    with pytest.raises(bh.IdentificationError) as caught:
        bh.iv(formula, data, method=method)
    assert all(words in str(caught.value) for words in mentions), caught.value


def test_a_function_of_an_endogenous_regressor_among_the_controls(data):
    with pytest.warns(bh.BetahatWarning, match="'d:x' is taken to be exogenous"):
        bh.iv("y ~ x + d:x | d ~ z1", data)
    with warnings.catch_warnings(action="error"):
        bh.iv("y ~ x | d + d:x ~ z1 + z1:x + lag(d, 1, time=year, by=firm)", data)


def test_float32_does_not_hide_a_first_stage(data):
    single = data.assign(d=(data["d"] + 2e6).astype("float32"))
    wanted = bh.iv("y ~ x | d ~ z2", single.astype({"d": float}))
    assert_allclose(bh.iv("y ~ x | d ~ z2", single).coef, wanted.coef)


def test_a_very_weak_instrument_is_still_an_instrument(data):
    fit = bh.iv("y ~ x | d ~ faint", data.eval("faint = unrelated + 1e-8 * d"))
    assert fit.first_stage_f["d"] < 1e-10
    assert not fit.ar_set().bounded


@pytest.mark.parametrize(
    ("formula", "dropped", "same"),
    [
        ("y ~ x | d ~ z1 + z2 + total", "total", "y ~ x | d ~ z1 + z2"),
        ("y ~ x | d ~ twice_x + z1 + z2", "twice_x", "y ~ x | d ~ z1 + z2"),
        ("y ~ x + twice_x | d ~ z1 + z2", "twice_x", "y ~ x | d ~ z1 + z2"),
        ("y ~ x | firm | d ~ by_firm + z1 + z2", "by_firm", "y ~ x | firm | d ~ z1 + z2"),
        ("y ~ x | d + copy ~ z1 + z2", "copy", "y ~ x | d ~ z1 + z2"),
    ],
)
def test_what_the_model_can_spare_is_dropped(data, formula, dropped, same):
    with pytest.warns(bh.CollinearityWarning, match=dropped):
        fit = bh.iv(formula, data, "HC1", method="fuller")
    assert fit.dropped == [dropped]
    found, wanted = (
        [*f.coef, *f.se, *f.first_stage_f, f.overid().pvalue, *f.ar_set().intervals[0]]
        for f in (fit, bh.iv(same, data, "HC1", method="fuller"))
    )
    assert_allclose(found, wanted, rtol=1e-8)
    assert_allclose(fit.predict(data), fit.fitted)


@pytest.mark.parametrize("method", ["2sls", "liml", "fuller"])
def test_perfect_compliance_is_least_squares(data, method):
    fit, ols = (
        bh.iv("y ~ x | d ~ copy", data, "HC1", method=method),
        bh.ols("y ~ x + d", data, "HC1"),
    )
    assert_allclose([*fit.coef, *fit.se], [*ols.coef, *ols.se], rtol=1e-9)
    assert fit.first_stage_f["d"] == fit.effective_f == np.inf
    assert_allclose(fit.ar_set().intervals, ols.confint().loc[["d"]], rtol=1e-9)
    assert "reproduce 'd' exactly" in repr(fit)
    with pytest.raises(bh.IdentificationError, match="no difference"):
        fit.wu_hausman()


@pytest.mark.parametrize("method", ["2sls", "liml", "fuller", "gmm"])
def test_an_exact_fit(data, method):
    fit = bh.iv("I(1 + x + 2 * d) ~ x | d ~ z1 + z2", data, method=method)
    assert_allclose(fit.coef, [1, 1, 2])
    assert fit.ss_resid == 0
    assert_allclose(fit.ar_set().intervals, [(2, 2)])
    assert np.isnan(fit.overid().stat)
    assert "R² 1.0000" in repr(fit)


@pytest.mark.parametrize("method", ["2sls", "liml", "fuller", "gmm"])
def test_no_more_rows_than_parameters(data, method):
    fit = bh.iv("y ~ x | d ~ z1", data.head(3), method=method)
    assert fit.se.isna().all()
    assert np.isnan(fit.first_stage_f["d"])
    assert "no more rows than parameters" in repr(fit)
    saturated = bh.iv("y ~ x | d ~ z1 + z2 + z3", data.head(5), method="liml")
    assert_allclose(saturated.coef, bh.ols("y ~ x + d", data.head(5)).coef)
    assert "as many instruments as rows" in repr(saturated)


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ x + d", {}, bh.FormulaError, "no instruments"),
        ("y ~ x + d | d ~ z1", {}, bh.FormulaError, "both a control and endogenous"),
        ("y ~ x | d ~ y", {}, bh.FormulaError, "its own"),
        ("y ~ x | d ~ z9", {}, bh.FormulaError, "z9"),
        ("y ~ x | d ~ z1", {"method": "3sls"}, bh.OptionError, "liml"),
        ("y ~ x | d ~ z1", {"fuller": 4}, bh.OptionError, "method='fuller'"),
        ("y ~ x | d ~ z1", {"method": "fuller", "fuller": -1}, bh.OptionError, "from 0"),
        ("y ~ x | d ~ z1", {"gmm_weighting": "HC0"}, bh.OptionError, "method='gmm'"),
        ("y ~ x | d ~ z1", {"method": "gmm", "vcov": "HC3"}, bh.OptionError, "HC3"),
        (
            "y ~ x | d ~ z1 + z2",
            {"method": "gmm", "vcov": bh.Cluster("firm", kind="CR2")},
            bh.OptionError,
            "GMM",
        ),
    ],
)
def test_bad_requests(data, formula, options, error, words):
    with pytest.raises(error, match=words):
        bh.iv(formula, data, **options)


def test_tests_that_do_not_apply_say_why(data):
    several = bh.iv("y ~ x | d + e ~ z1 + z4", data)
    with pytest.raises(bh.IdentificationError, match="further instrument"):
        several.overid()
    with pytest.raises(bh.OptionError, match="one endogenous term"):
        several.ar_set()
    with pytest.raises(AttributeError, match="kleibergen_paap"):
        _ = several.effective_f
    for value in ([1, 2, 3], {"d": 1}, "1", np.nan):
        with pytest.raises(bh.OptionError, match="'d' and 'e'"):
            several.anderson_rubin(value)
    few = bh.iv("y ~ x | d ~ z1 + z2 + z3 + z4", data.assign(g=data["t"] % 2), bh.Cluster("g"))
    for ask in (few.ar_set, few.anderson_rubin, few.overid):
        with pytest.raises(bh.IdentificationError, match="singular"):
            ask()
    assert "singular" in repr(few)
