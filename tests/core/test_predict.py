"""Intervals and warnings of `predict`, and errors that the data cannot give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(120), 6)
    x, v, z, u = random.normal(size=(4, 120))
    columns = {"x": x, "v": v, "z": z, "d": z + u, "y": x + u + random.normal(size=120)}
    weights = {"w": random.uniform(0.3, 3, 120), "f": random.integers(1, 4, 120)}
    labels = {"unit": unit, "year": year, "g": random.choice(list("abc"), 120)}
    return pd.DataFrame(columns | weights | labels)


FITS = {
    "ols": lambda right, data: bh.ols(f"y ~ {right}", data, weights="w", freq="f"),
    "iv": lambda right, data: bh.iv(f"y ~ {right} | d ~ z", data),
    "variance": lambda right, data: bh.gls(f"y ~ {right}", data, bh.Variance("z")),
    "ar1": lambda right, data: bh.gls(f"y ~ {right}", data, bh.AR1("year", "unit"), "iid"),
}
EFFECTS = [("unit + year", "C(unit) + C(year)"), ("g + unit[v] + year", "g + C(unit)*v + C(year)")]


@pytest.mark.parametrize(
    ("kind", "effects", "dummies"),
    [(kind, "unit", "C(unit)") for kind in FITS] + [("ols", *pair) for pair in EFFECTS],
)
def test_intervals_with_effects_are_those_of_dummies(data, kind, effects, dummies):
    new = data.assign(x=data.x + 1, v=2 * data.v, year=5 - data.year).iloc[::7].copy()
    new.loc[7, "x"] = np.nan
    absorbed, written = FITS[kind](f"x | {effects}", data), FITS[kind](f"x + {dummies}", data)
    for options in ({"interval": "confidence"}, {"interval": "prediction", "weights": "w"}):
        assert_allclose(absorbed.predict(new, **options), written.predict(new, **options), 1e-8)
    assert absorbed.predict(new.assign(unit=99), "confidence").isna().all(axis=None)


def test_robust_errors_say_nothing_of_the_effects(data):
    with pytest.raises(bh.OptionError, match=r"with_vcov\('iid'\)"):
        bh.ols("y ~ x | unit", data, bh.Cluster("unit")).predict(data, "confidence")


def test_a_weighted_prediction_interval_is_free_of_the_weights_units(data):
    found = []
    for scaled in (data, data.assign(w=data.w * 1e6)):
        fit = bh.ols("y ~ x", scaled, weights="w")
        found.append(fit.predict(scaled, "prediction", weights="w"))
    assert_allclose(*found)
    with pytest.warns(bh.BetahatWarning, match="weight 1"):
        plain = fit.predict(data, "prediction")
    assert_allclose(plain, fit.predict(data.assign(w=1), "prediction", weights="w"))
    with pytest.raises(bh.DataError, match="'w' is -1 at row 0"):
        fit.predict(data.assign(w=-1), "prediction", weights="w")


@pytest.mark.parametrize("made", ["unit % 3", "2 * x + unit"])
def test_a_change_to_a_term_that_the_effects_took_is_noticed(data, made, recwarn):
    data = data.assign(c=data.eval(made))
    fit = bh.ols("y ~ x + c | unit", data)
    recwarn.clear()
    assert_allclose(fit.predict(data), fit.predict(data.drop(columns="c")))
    assert not recwarn
    with pytest.warns(bh.BetahatWarning, match="120 new rows break"):
        fit.predict(data.assign(c=data.c + 1))


def test_no_interval_rests_on_a_row_that_is_fitted_exactly(data):
    data = data.assign(only=data.index == 0)
    found = bh.ols("y ~ x + only", data, "HC3").predict(data, "confidence")
    assert found.lower.isna().tolist() == data.only.tolist()
    assert_allclose(found[1:], bh.ols("y ~ x", data[1:], "HC3").predict(data[1:], "confidence"))


@pytest.mark.parametrize(
    ("formula", "vcov"),
    [
        *(("y ~ g", bh.Cluster("g", kind=kind)) for kind in ("CR1", "CR2", "CR3")),
        ("y ~ I(unit < 10):I(year > 2) | unit + year", bh.Cluster("half")),
        ("y ~ C(year)", bh.DriscollKraay(time="year")),
    ],
)
def test_scores_that_cancel_by_construction_give_no_error(data, formula, vcov):
    fit = bh.ols(formula, data.assign(half=data.unit < 10), vcov)
    assert fit.se.isna().all() and fit.pvalue.isna().all()
    assert np.isnan(fit.test(f"`{fit.coef.index[-1]}`").pvalue)
    assert "no standard error" in repr(fit)


def test_a_small_error_that_is_real_is_kept(data):
    quiet = data.assign(y=np.where(data.g == "a", data.y * 1e-7, data.y))
    own = quiet.y[quiet.g == "a"]
    assert_allclose(bh.ols("y ~ 0 + g", quiet, "HC0").se.iloc[0], own.sem(ddof=0), rtol=1e-6)


@pytest.mark.parametrize("kind", ["ols", "iv"])
@pytest.mark.parametrize("effects", ["", "| unit"])
def test_rounding_in_an_exact_fit_is_not_significant(data, kind, effects):
    fit = FITS[kind](f"x + v {effects}", data.assign(y=1.1 + 2.3 * data.x))
    assert fit.coef["v"] == 0 and np.isnan(fit.pvalue["v"])
    assert fit.coef["x"] == pytest.approx(2.3)


def test_an_error_whose_square_float64_cannot_hold(data):
    fit = bh.ols("y ~ x", data.assign(x=data.x * 1e100, y=data.y * 1e-100), "HC1")
    expected = bh.ols("y ~ x", data, "HC1").se["x"] * 1e-200
    assert_allclose([fit.se["x"], fit.combine("x").se], expected)


@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
@pytest.mark.parametrize("term", ["born", "C(born)"])
def test_a_term_that_the_effects_absorbed_does_not_stop_a_prediction(data, term):
    data = data.assign(born=data.unit // 4)
    new = data.head(3).assign(born=[0, np.nan, 99], unit=[0, 0, 99])
    fit, plain = (bh.ols(f"y ~ {right} | unit", data) for right in (f"x + {term}", "x"))
    assert np.isfinite(plain.predict(new)).tolist() == [True, True, False]
    for interval in (None, "confidence"):
        assert_allclose(fit.predict(new, interval), plain.predict(new, interval))
