"""Tests on residuals net of absorbed effects, against their moments from the dense matrix M."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference import panels


def panel(seed, units=40, lengths=(2, 3, 9)):
    """Independent errors of variance 1 / w, and a regressor that goes with a unit's length."""
    random = np.random.default_rng(seed)
    lengths = random.choice(lengths, units)
    unit = np.repeat(np.arange(units), lengths)
    x, z, u = random.normal(size=(3, len(unit)))
    w, firm = random.uniform(0.5, 3, len(unit)), random.integers(0, units // 2, len(unit))
    columns = {"x": x + lengths[unit], "z": z, "y": x + lengths[unit] + u / np.sqrt(w)}
    return pd.DataFrame({**columns, "unit": unit, "firm": firm, "w": w, "f": 1 + firm % 3})


def dense(data):
    fit = bh.ols("y ~ x + z | unit", data, weights="w")
    root = np.sqrt(data.w.to_numpy())
    dummies = pd.get_dummies(data.unit).to_numpy(float) * root[:, None]
    maker = np.eye(len(data)) - dummies @ np.linalg.pinv(dummies)
    return fit, fit.resid.to_numpy() * root, maker


def test_heteroskedasticity():
    data = panel(0)
    fit, r, maker = dense(data)
    left, x, z = maker.diagonal(), data.x, data.z
    spread = (r**4).sum() / (left @ left) - (r @ r / left.sum()) ** 2
    checks = fit.diagnostics
    for found, terms in (
        (checks.breusch_pagan(), [x, z]),
        (checks.white(), [x, z, x * x, x * z, z * z]),
    ):
        columns = np.column_stack(terms)
        columns -= left @ columns / left.sum()
        score = columns.T @ r**2
        stat = score @ np.linalg.solve(spread * columns.T @ maker**2 @ columns, score)
        assert_allclose([found.stat, *found.df], [stat, len(terms)], rtol=1e-8)


def test_normality():
    fit, r, maker = dense(panel(1))
    roots = np.sqrt(maker.diagonal())
    r, correlation = r / roots / np.sqrt(np.mean((r / roots) ** 2)), maker / roots / roots[:, None]
    third, fourth = (r**3 - 3 * r).sum(), (r**4 - 6 * r**2 + 3).sum()
    stat = third**2 / (6 * (correlation**3).sum()) + fourth**2 / (24 * (correlation**4).sum())
    assert_allclose(fit.diagnostics.jarque_bera().stat, stat, rtol=1e-8)
    assert dense(panel(1, lengths=[2]))[0].diagnostics.jarque_bera().df == (1,)


def test_serial_correlation():
    data = panel(2)
    fit, r, maker = dense(data)
    n, same = len(data), np.equal.outer(*[data.unit.to_numpy()] * 2)
    forms = []
    for lag in (1, 2):
        pairs = maker @ (same * (np.eye(n, k=lag) + np.eye(n, k=-lag)) / 2) @ maker
        forms.append(pairs - maker * (same @ pairs.diagonal() / (same @ maker.diagonal())))
    score = np.array([r @ form @ r for form in forms])
    variance = 2 * (r @ r / (n - 40)) ** 2 * np.einsum("aij,bij->ab", forms, forms)
    stat = score @ np.linalg.solve(variance, score) * fit.df_resid / (n - 40)
    assert_allclose(fit.diagnostics.breusch_godfrey(2).stat, stat, rtol=1e-8)


@pytest.mark.parametrize("effects", ["unit", "unit + firm"])
def test_a_right_model_passes_in_a_large_short_panel(effects):
    """The textbook forms give p-values below 1e-10 here."""
    checks = bh.ols(f"y ~ x + z | {effects}", panel(3, 1500), weights="w").diagnostics
    for name in ("breusch_pagan", "white", "breusch_godfrey", "jarque_bera"):
        assert getattr(checks, name)().pvalue > 0.005, name
    assert abs(checks.durbin_watson() - 2) < 0.1


def test_a_wrong_one_does_not():
    data = panel(4, 300)
    u = np.random.default_rng(0).exponential(size=len(data))
    checks = bh.ols("y ~ z | unit", data.assign(y=(u + np.roll(u, 1)) * np.exp(data.z / 4)))
    for name in ("breusch_pagan", "white", "breusch_godfrey", "jarque_bera"):
        assert getattr(checks.diagnostics, name)().pvalue < 1e-4, name


def test_estimated_leverage_is_near_the_exact(monkeypatch):
    fit = bh.ols("y ~ x + z | unit + firm", panel(5, 600), weights="w")
    exact = fit.diagnostics.breusch_pagan().stat
    monkeypatch.setattr(panels, "_MOST_EXACT", 10)
    assert 0 < abs(np.sqrt(fit.diagnostics.breusch_pagan().stat) - np.sqrt(exact)) < 0.3
    assert fit.assumptions().status["normal"] == "untestable"


@pytest.mark.parametrize("effects", ["unit", "unit + firm", "unit[z]"])
def test_frequency_weights_are_repeated_rows(effects):
    data, formula = panel(6), f"y ~ x | {effects}"
    counted = bh.ols(formula, data, weights="w", freq="f").diagnostics
    repeated = bh.ols(formula, data.loc[data.index.repeat(data.f)], weights="w").diagnostics
    for name in ("breusch_pagan", "white", "jarque_bera"):
        assert_allclose(getattr(counted, name)().stat, getattr(repeated, name)().stat, rtol=1e-7)


def test_what_the_serial_tests_cannot_allow_for():
    data = panel(7, lengths=[9])
    with pytest.raises(bh.OptionError, match="needs 10 rows"):
        bh.ols("y ~ x | unit", data).diagnostics.breusch_godfrey(8)
    spells = data.assign(spell=data.index // 7, town=data.unit // 2)
    with pytest.raises(bh.OptionError, match="also makes"):
        bh.ols("y ~ x | unit + spell", spells).diagnostics.durbin_watson()
    nested = [bh.ols(f"y ~ x | {e}", spells).diagnostics for e in ("unit", "town + unit")]
    assert_allclose(*(checks.breusch_godfrey().stat for checks in nested))


@pytest.mark.parametrize("right", ["x + C(unit)", "z | unit[x]"])
def test_fitting_each_unit_is_not_taken_for_dependence(right):
    fit = bh.ols(f"y ~ {right}", panel(8, 1000 if "|" in right else 200, [4]), weights="w")
    assert "rejected" not in fit.assumptions().status[["random_sample", "spherical"]].tolist()


def test_an_effect_that_is_nearly_nested_is_not_taken_for_dependence():
    data = panel(9, 1500, [3])
    data["firm"] = (data.unit // 5 + (data.index % 29 == 0)) % 300
    review = bh.ols("y ~ x | unit + firm", data, weights="w").assumptions()
    assert review.status["random_sample"] == "untestable"


def test_durbin_watson_stays_near_two_when_levels_come_in_several_runs():
    data = panel(10, 1000, [3])
    data["town"] = data.unit % 10
    assert abs(bh.ols("y ~ x | town", data, weights="w").diagnostics.durbin_watson() - 2) < 0.12
    with pytest.raises(bh.OptionError, match="needs 3 rows"):
        bh.ols("y ~ x | unit", panel(10, lengths=[2])).diagnostics.durbin_watson()


def test_many_dummies_do_not_hide_a_variance_that_plainly_changes():
    data = panel(11, 100, [8])
    data["y"] = data.z * np.where(data.unit % 2, 1, 10)
    assert bh.ols("y ~ x + C(unit)", data).assumptions().status["spherical"] == "rejected"
