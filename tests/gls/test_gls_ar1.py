"""Prais-Winsten against GLS on the explicit AR(1) covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from gls.reference import Dense, ar1_covariance, design, figures, panel
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import betahat as bh

MODEL = "y ~ x + z + g"
ERRORS = bh.AR1(time="t", panel="firm", step=1)


def autocorrelation(data, resid):
    """Of the pairs of rows that are one period apart."""
    rows = data.assign(e=resid)
    pairs = rows.merge(rows.assign(t=rows["t"] + 1), on=["firm", "t"])
    return pairs["e_x"] @ pairs["e_y"] / (pairs["e_y"] @ pairs["e_y"])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("rho", "units", "keep"), [(0.6, 6, 0.8), (-0.7, 6, 0.5), (0.9, 1, 0.9)])
def test_gaps_panels_and_weights(rho, units, keep, weights):
    data = panel(1, units, 120 // units, rho, keep)
    fit = bh.gls(MODEL, data, ERRORS, weights=weights)
    ordered = data.sort_values(["firm", "t"])
    found = 0.0
    for _ in range(60):
        dense = Dense(design(ordered), ordered["y"], ar1_covariance(ordered, found, weights))
        found = autocorrelation(ordered, dense.resid * np.sqrt(ordered[weights] if weights else 1))
    assert fit.rho == pytest.approx(found, abs=1e-10)
    assert_allclose(figures(fit), dense.figures(), rtol=1e-8)
    assert fit.resid.index.equals(data.index)
    assert_allclose(fit.resid[ordered.index], dense.resid, atol=1e-8)
    assert_allclose(fit.whitened_resid[ordered.index], dense.whitened, atol=1e-8)
    assert_allclose(fit.predict(data), fit.fitted)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "rho", [None, 0.5]
)  # 0.5 turns the constant to 0 where w falls from 4 to 1
@pytest.mark.parametrize("effects", ["firm", "firm + t", "t", "firm[t]"])
def test_effects_are_those_of_explicit_dummies(effects, rho, weights):
    data, errors = panel(2), bh.AR1("t", "firm", rho, step=1)
    explicit = {"firm[t]": "C(firm) + C(firm):t", "firm + t": "C(firm) + C(t)"}
    dummies = bh.gls(
        f"y ~ x + z + {explicit.get(effects, f'C({effects})')}", data, errors, "iid", weights
    )
    if effects != "firm":
        with pytest.raises(bh.OptionError, match=r"before the \| as C\("):
            bh.gls(f"y ~ x + z | {effects}", data, errors, weights=weights)
        return
    fit = bh.gls(f"y ~ x + z | {effects}", data, errors, weights=weights)
    for vcov in ("iid", "HC3", bh.Cluster("g", kind="CR3"), bh.NeweyWest("t", "firm", 2, step=1)):
        assert_allclose(fit.with_vcov(vcov).se, dummies.with_vcov(vcov).se[["x", "z"]], rtol=1e-7)
    for name in ("rho", "sigma", "r2", "loglik", "df_resid", "resid", "leverage"):
        assert_allclose(getattr(fit, name), getattr(dummies, name), rtol=1e-7, atol=1e-8)
    assert_allclose(fit.coef, dummies.coef[["x", "z"]], rtol=1e-8)
    assert_allclose(fit.predict(data), dummies.fitted, rtol=1e-8)
    assert ("biased downward" in " ".join(repr(fit).split())) == (rho is None)


def test_a_missing_value_leaves_a_gap():
    data = panel(3, 1, 50, keep=1).sort_values("t")
    holed = data.assign(x=data["x"].mask(data["t"].isin([2000, 2001, 2020])))
    fit = bh.gls(MODEL, holed, bh.AR1("t"))
    assert_allclose(figures(fit), figures(bh.gls(MODEL, holed.dropna(), bh.AR1("t", step=1))))
    assert "2 gaps" in repr(fit)
    dates = holed.assign(t=pd.date_range("2001-01-31", periods=50, freq="ME"))
    assert bh.gls(MODEL, dates, bh.AR1("t")).rho == fit.rho


def test_large_data_is_ols_on_the_transformed_rows():
    data = panel(4, 3000, 60, keep=1)
    columns = {name: data[name].to_numpy(copy=True) for name in data}
    fit = bh.gls("y ~ x + z + w + f", columns, bh.AR1("t", "firm"), bh.Cluster("firm"))
    assert fit.rho == pytest.approx(autocorrelation(data, fit.resid.to_numpy()), abs=1e-11)
    rows = data.assign(one=1.0).sort_values("t")
    names = ["y", "one", "x", "z", "w", "f"]
    moved = rows[names] - fit.rho * rows.groupby("firm")[names].shift()
    moved = moved.fillna(rows[names] * np.sqrt(1 - fit.rho**2)).assign(firm=rows["firm"])
    ols = bh.ols("y ~ 0 + one + x + z + w + f", moved, bh.Cluster("firm"))
    assert_allclose([*fit.coef, *fit.se], [*ols.coef, *ols.se], rtol=1e-8)
    columns["x"][5] += 1
    with pytest.raises(bh.DataError, match="has changed"):
        _ = fit.fitted


def test_large_means_and_collinear_terms():
    data = panel(5).round(2)
    far = data.assign(x=data["x"] + 1e7, total=lambda d: d["x"] + d["z"])
    with pytest.warns(bh.CollinearityWarning, match="total"):
        fit = bh.gls("y ~ x + z + total", far, ERRORS)
    assert_allclose(fit.stat[1:], bh.gls("y ~ x + z", data, ERRORS).stat[1:], rtol=1e-7)


def test_prediction_interval_has_the_errors_whole_variance():
    data = panel(6)
    fit = bh.gls(MODEL, data, ERRORS)
    mean, new = (fit.predict(data.head(3), kind) for kind in ("confidence", "prediction"))
    critical = (fit.confint()["upper"] - fit.coef).iloc[0] / fit.se.iloc[0]
    added = (new["upper"] - new["fit"]) ** 2 - (mean["upper"] - mean["fit"]) ** 2
    assert_allclose(added, (critical * fit.sigma) ** 2 / (1 - fit.rho**2))


def test_diagnostics_see_the_transformed_residuals():
    data = panel(7, 1, 300, keep=1).sort_values("t")
    fit = bh.gls(MODEL, data, bh.AR1("t"))
    e = fit.whitened_resid.to_numpy()
    assert fit.diagnostics.durbin_watson() == pytest.approx(np.square(np.diff(e)).sum() / (e @ e))
    with pytest.raises(bh.OptionError, match="ols fit"):
        fit.diagnostics.white()


def test_a_fit_pickles():
    fit = bh.gls("y ~ x + g | firm", panel(8), ERRORS)
    again = pickle.loads(pickle.dumps(fit))
    assert again.with_vcov("HC1").tidy().equals(fit.with_vcov("HC1").tidy())
    assert again.resid.equals(fit.resid)


def test_refusals():
    data = panel(9)
    with pytest.raises(bh.DataError, match="panel="):
        bh.gls(MODEL, data, bh.AR1("t"))
    with pytest.raises(bh.OptionError, match="freq"):
        bh.gls(MODEL, data, ERRORS, freq="f")
    with pytest.raises(bh.OptionError, match="CR2"):
        bh.gls("y ~ x | firm", data, ERRORS, bh.Cluster("firm", kind="CR2"))
    with pytest.raises(bh.DataError, match="one period"):
        bh.gls(MODEL, data[data["t"] % 2 == 0], ERRORS)
    with pytest.raises(bh.DataError, match="exactly"):
        bh.gls("I(2 * x) ~ x", data, ERRORS)
    with pytest.raises(bh.ConvergenceError, match="diff"):
        bh.gls("I(1.5 ** (t - 1990)) ~ 0 + z", data, ERRORS)
    for options in ({"time": 3}, {"time": "t", "rho": 1}, {"time": "t", "rho": np.nan}):
        with pytest.raises(bh.OptionError):
            bh.AR1(**options)


def test_errors_are_clustered_by_default_where_absorbed_effects_bias_rho():
    data = panel(2)
    estimated, given = bh.AR1("t", "firm", step=1), bh.AR1("t", "firm", 0.5, step=1)
    fit = bh.gls("y ~ x | firm", data, estimated)
    assert_allclose(fit.se, bh.gls("y ~ x | firm", data, estimated, bh.Cluster("firm")).se)
    assert "iid" in bh.gls("y ~ x | firm", data, estimated, "iid").vcov_type
    assert "iid" in bh.gls("y ~ x | firm", data, given).vcov_type
    assert "iid" in bh.gls("y ~ x", data, estimated).vcov_type
    dummies = bh.gls("y ~ x + C(firm)", data, estimated)
    assert "iid" in dummies.vcov_type and "biased downward" in dummies.summary().notes[0]
    for terms in ("x:C(firm)", "poly(x, 4) + poly(z, 4)"):  # as many terms, but no unit's own mean
        assert not bh.gls(f"y ~ {terms}", data, estimated).summary().notes


def test_errors_beside_a_lagged_outcome_are_those_of_nonlinear_least_squares():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = lfilter([1], [1, -0.5], x + lfilter([1], [1, -0.6], noise))
    data = {"y": y, "x": x, "t": np.arange(2000)}
    fit = bh.gls("y ~ lag(y, 1, time=t) + x", data, bh.AR1("t"))

    def model(_, constant, lagged, slope, rho):
        mean = constant + lagged * y[:-1] + slope * x[1:]
        return mean[1:] + rho * (y[1:] - mean)[:-1]

    covariance = curve_fit(model, x[2:], y[2:], [*fit.coef, fit.rho])[1]
    assert_allclose(fit.se, np.sqrt(covariance.diagonal()[:3]), rtol=0.01)
    assert "Only vcov='iid'" in fit.with_vcov("HC1").summary().notes[-1]


def test_the_dummies_offered_for_an_effect_give_its_model():
    data = panel(2).rename(columns={"firm": "my firm"})
    with pytest.raises(bh.OptionError, match=r"as (.*), which gives") as refusal:
        bh.gls("y ~ x | `my firm`[z]", data, bh.AR1("t", "my firm", step=1))
    dummies = str(refusal.value).partition("| as ")[2].partition(", which")[0]
    absorbed = bh.ols("y ~ x | `my firm`[z]", data)
    assert_allclose(bh.ols(f"y ~ x + {dummies}", data).coef["x"], absorbed.coef["x"])
