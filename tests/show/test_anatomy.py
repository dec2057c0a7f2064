"""The identities of regression anatomy and of projection, against dense textbook algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import betahat as bh


def test_residualised_columns_give_the_coefficient_and_the_residuals(dense):
    fit = dense.fit(vcov="HC1")
    anatomy = fit.anatomy("b")
    x, y = dense.left(dense.data.b, "ac"), dense.left(dense.data.y, "ac")
    assert anatomy.x_resid.index.equals(dense.data.index)
    assert_allclose(anatomy.x_resid, x, atol=1e-9)
    assert_allclose(anatomy.y_resid, y, atol=1e-9)
    assert_allclose([dense.slope(y, x), dense.slope(dense.data.y, x)], anatomy.slope)
    assert_allclose(y - anatomy.slope * x, fit.resid, atol=1e-9)
    assert anatomy.se == fit.se["b"]
    assert_allclose(anatomy.partial_r2, 1 - fit.ss_resid / (dense.w @ y**2))


def test_the_inverse_diagonal_is_one_over_the_residualised_sum_of_squares(dense):
    fit = dense.fit()
    squares = dense.w @ dense.left(dense.data.a, "bc") ** 2
    assert_allclose(fit.anatomy("a").ss_x, squares)
    assert_allclose(fit.stat["a"], fit.coef["a"] * np.sqrt(fit.df_resid * squares / fit.ss_resid))


@pytest.mark.parametrize("form", ["fwl", "ap"])
def test_running_the_steps_by_hand_rebuilds_the_coefficient(dense, form):
    fit = dense.fit("a + b + c + z")
    steps, made = fit.anatomy("b").steps(form), {}
    for step in steps:
        y, x = (
            made[source] if source else dense.left(dense.data[name], "")
            for source, name in zip(step.inputs, (step.outcome, step.regressor))
        )
        assert_allclose(step.slope, dense.slope(y, x))
        made[step.number] = y - step.slope * x
    assert list(made) == list(range(1, len(steps) + 1)) == list(steps.tidy().index)
    assert_allclose([steps.slope, steps[-1].slope], fit.coef["b"])
    assert np.allclose(made[len(steps)], fit.resid) == (form == "fwl")
    assert np.isclose(steps.ss_resid, fit.ss_resid) == (form == "fwl")


@given(st.integers(0, 10**6), st.integers(1, 9))
@settings(max_examples=25)
def test_any_coefficient_is_a_tree_of_quadratically_many_steps(seed, k):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(40, k)) + rng.normal(size=(40, 1))) * 10.0 ** rng.integers(-6, 7, k)
    fit = bh.ols("y ~ X", {"X": x + 30 * x.std(axis=0), "y": rng.normal(size=40)})
    term = rng.choice(fit.coef.index)
    controls = k if term == "Intercept" else k - 1
    for form, extra in (("ap", 0), ("fwl", controls)):
        steps = fit.anatomy(term).steps(form)
        assert len(steps) == controls * (controls + 1) // 2 + 1 + extra
        assert_allclose(steps.slope, fit.coef[term], rtol=1e-8)


def test_the_tree_is_printed_and_drawn_with_the_fits_numbers(wage1):
    anatomy = bh.ols("log(wage) ~ educ + exper", wage1).anatomy("educ")
    first = bh.ols("educ ~ exper", wage1).coef["exper"]
    assert f"educ on exper: slope {first:.5f}" in repr(anatomy.steps("ap"))
    assert f"slope {first:.4f}" in anatomy.diagram().svg
    assert f"slope {anatomy.slope:.5f}" in anatomy.diagram("ap").svg


def test_the_anatomy_of_two_stages_is_that_of_the_second(panel):
    data = panel(1)
    fit = bh.iv("y ~ a | c ~ z + b", data, weights="w")
    fitted = data.assign(c=fit.first_stage["c"].fitted)
    second = bh.ols("y ~ a + c", fitted, weights="w")
    for term in ("a", "c"):
        ours, theirs = fit.anatomy(term), second.anatomy(term)
        assert_allclose([ours.x_resid, ours.y_resid], [theirs.x_resid, theirs.y_resid], atol=1e-9)
        assert_allclose([ours.steps().slope, ours.se], [fit.coef[term], fit.se[term]])


def test_the_anatomy_of_gls_is_that_of_the_transformed_rows(panel):
    fit = bh.gls("y ~ a + b", panel(2), errors=bh.AR1(time="year", panel="unit"))
    anatomy = fit.anatomy("a")
    assert_allclose(anatomy.y_resid - anatomy.slope * anatomy.x_resid, fit.whitened_resid)
    assert_allclose(anatomy.steps().slope, fit.coef["a"])


def test_the_projection_is_the_hat_matrix_and_the_annihilator_the_rest(dense):
    fit, rows = dense.fit(), len(dense.data)
    hat, rest = fit.projection(), fit.annihilator()
    leftover = np.column_stack([dense.left(column, "abc") for column in np.eye(rows)])
    assert_allclose(rest @ np.eye(rows), leftover, atol=1e-9)
    assert_allclose(hat.T @ np.eye(rows), np.eye(rows) - leftover.T, atol=1e-9)
    assert_allclose(hat @ dense.data.y, fit.fitted, atol=1e-9)
    assert_allclose(rest @ dense.data.y, fit.resid, atol=1e-9)
    assert_allclose([(hat @ rest) @ dense.data.z, rest @ dense.data.b], 0, atol=1e-9)
    assert_allclose(np.trace(hat @ np.eye(rows)), fit.nobs - fit.df_resid)


def test_the_projection_of_many_rows_needs_no_square_matrix():
    x, y = np.random.default_rng(0).normal(size=(2, 300_000))
    fit = bh.ols("y ~ x", {"x": x, "y": y})
    assert_allclose(fit.annihilator() @ y, fit.resid, atol=1e-10)


def test_a_dropped_term_is_its_combination_of_the_kept_ones(panel):
    data = panel(3).assign(total=lambda d: 7 + 2 * d.a - 0.5 * d.b, level=lambda d: d.unit + d.a)
    with pytest.warns(bh.BetahatWarning):
        plain, absorbed = (
            bh.ols("y ~ a + b + total + c", data),
            bh.ols("y ~ a + level | unit", data),
        )
    found = plain.identification()
    assert (found.rank, found.absorbed, list(found.dependencies)) == (4, 0, ["total"])
    expected = pd.Series({"Intercept": 7, "a": 2, "b": -0.5, "c": 0})
    assert_allclose(found.dependencies["total"][expected.index], expected)
    assert "total = 7" in repr(found)
    found = absorbed.identification()
    assert (found.rank, found.absorbed) == (1, 20)
    assert_allclose(found.dependencies["level"], [1])
    with pytest.raises(bh.IdentificationError, match="total = 7"):
        plain.anatomy("total")


def test_the_condition_number_is_that_of_the_scaled_columns(panel):
    data = panel(4)
    found = bh.ols("y ~ a + b", data, weights="w").identification()
    x = np.column_stack([np.ones(len(data)), data.a, data.b]) * np.sqrt(data[["w"]].to_numpy())
    assert_allclose(found.unscaled_condition_number, np.linalg.cond(x))
    assert_allclose(found.condition_number, np.linalg.cond(x / np.linalg.norm(x, axis=0)))
    rescaled = bh.ols("y ~ a + I(b * 1e12)", data, weights="w").identification()
    assert_allclose(rescaled.condition_number, found.condition_number)


def test_terms_are_found_as_typed_and_mistakes_are_explained(panel):
    data = panel(5)
    fit = bh.ols("y ~ a + I(a**2) + g", data)
    assert pickle.loads(pickle.dumps(fit.anatomy("I(a^2)"))).term == "I(a ** 2)"
    with pytest.raises(bh.FormulaError, match=r"no term 'aa'\. Did you mean 'a'"):
        fit.anatomy("aa")
    with pytest.raises(bh.FormulaError, match="several coefficients"):
        fit.anatomy("g")
    with pytest.raises(bh.OptionError, match="'fwl' or 'ap'"):
        fit.anatomy("a").steps("qr")
    with pytest.raises(bh.OptionError, match="not slopes of simple regressions"):
        bh.iv("y ~ 1 | a ~ z + c", data, method="liml").anatomy("a")
    with pytest.raises(bh.OptionError, match=r"bh\.ols"):
        bh.iv("y ~ 1 | a ~ z", data).projection()
