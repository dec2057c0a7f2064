"""Gelbach's decomposition, and Cinelli and Hazlett's sensitivity, against real refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def test_contributions_add_up_to_the_move_in_any_order(dense):
    fit = dense.fit("a + b + c + z + g")
    found = fit.decompose("a", {"two": ["b", "c"], "factor": "g"})
    assert_allclose([found.short, found.full], [dense.fit("a + z").coef["a"], fit.coef["a"]])
    assert_allclose([found.contributions.sum(), found.total.estimate], found.short - found.full)
    part = dense.data[["b", "c"]] @ fit.coef[["b", "c"]]
    assert_allclose(found.contributions["two"], dense.slope(part, dense.left(dense.data.a, "z")))
    turned = fit.decompose("a", {"factor": ["g"], "two": ["c", "b"]})
    assert_allclose(turned.tidy().iloc[::-1], found.tidy())


@pytest.mark.parametrize("clustered", [False, True])
def test_robust_errors_are_the_infinitesimal_jackknifes(panel, clustered):
    data = panel(1, rows=36)
    vcov = bh.Cluster("unit", kind="CR0") if clustered else "HC0"

    def decomposed(weights):
        fit = bh.ols("y ~ a + b + c | year", data.assign(w=weights), weights="w", vcov=vcov)
        return fit.decompose("a")

    units = data.unit if clustered else pd.Series(range(36), data.index)
    moves = [
        np.subtract(
            *(decomposed(data.w * (1 + h * (units == u))).contributions for h in (1e-5, -1e-5))
        )
        for u in units.unique()
    ]
    influence = np.array(moves) / 2e-5
    assert_allclose(decomposed(data.w).vcov, influence.T @ influence, rtol=1e-5)


def test_the_classical_error_of_one_control_is_sobels(panel):
    data = panel(2)
    fit, auxiliary = bh.ols("y ~ a + c", data), bh.ols("c ~ a", data)
    sobel = np.hypot(fit.coef["c"] * auxiliary.se["a"], auxiliary.coef["a"] * fit.se["c"])
    assert_allclose(fit.decompose("a").se["c"], sobel)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"x": ["b"], "y": ["b", "c"]}, "in both"),
        ({"x": ["a"]}, "short model needs"),
        ({"x": ["Intercept"]}, "short model needs"),
        ({"x": []}, "no term"),
        ({"x": ["bb"]}, "Did you mean"),
        (["b"], "maps names to terms"),
    ],
)
def test_bad_groups_are_refused(panel, groups, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ a + b + c", panel(3)).decompose("a", groups)


def test_a_real_confounders_strength_gives_the_long_regression(dense):
    short, long = dense.fit("a + b + c"), dense.fit("a + b + c + z")
    with_term = 1 - long.anatomy("a").ss_x / short.anatomy("a").ss_x
    found = short.sensitivity("a").adjusted(with_term, long.anatomy("z").partial_r2)
    assert_allclose(abs(found["estimate"] - short.coef["a"]), abs(long.coef["a"] - short.coef["a"]))
    assert_allclose(found["se"], long.se["a"])


@pytest.mark.parametrize("vcov", ["iid", bh.Cluster("unit")])
@pytest.mark.parametrize("q", [1, 0.5])
def test_robustness_values_are_just_enough(panel, vcov, q):
    fit = bh.ols("I(-y) ~ a + b + c", panel(4), vcov=vcov)
    found = fit.sensitivity("a", q=q)
    target, value, loosened = (
        (1 - q) * fit.coef["a"],
        found.robustness_value,
        found.robustness_value_alpha,
    )
    assert_allclose(found.adjusted(value, value)["estimate"], target, atol=1e-12)
    assert_allclose(found.adjusted(loosened, loosened)["upper"], target, atol=1e-12)
    assert_allclose(found.adjusted(found.partial_r2, 1)["estimate"], 0, atol=1e-12)
    assert_allclose(found.partial_r2, fit.anatomy("a").partial_r2)


@pytest.mark.parametrize("benchmark", [["b"], ["b", "c"]])
def test_a_bound_is_reached_by_a_confounder_of_that_strength(panel, benchmark):
    data = panel(5)
    data["z"] = bh.ols("z ~ b + c", data).resid  # the bound is for its part beyond the controls
    data["y"] -= 0.2 * data.b * np.sign(bh.ols("a ~ b + c", data).coef["b"])

    def gain(outcome, base, added):
        short, long = (
            bh.ols(f"{outcome} ~ {' + '.join(['1', *t])}", data) for t in (base, base + added)
        )
        return 1 - long.ss_resid / short.ss_resid

    rest = [name for name in "bc" if name not in benchmark]
    kd = gain("a", rest, ["z"]) / gain("a", rest, benchmark)
    ky = gain("y", ["a", *rest], ["z"]) / gain("y", ["a", *rest], benchmark)
    fit = bh.ols("y ~ a + b + c", data)
    bound = fit.sensitivity("a", {"them": benchmark}, kd=kd, ky=ky).bounds.iloc[0]
    assert_allclose(bound["r2_term"], gain("a", ["b", "c"], ["z"]))
    assert gain("y", ["a", "b", "c"], ["z"]) <= bound["r2_outcome"] * (1 + 1e-9)


def test_an_impossible_confounder_has_no_bound_and_bad_options_are_refused(panel):
    fit = bh.ols("y ~ a + b + c", panel(6))
    found = fit.sensitivity("a", "b", kd=[1, 500])
    assert found.bounds["estimate"].isna().tolist() == [False, True]
    assert "impossible" in repr(found)
    for options in (
        {"benchmark": "a"},
        {"q": 0},
        {"alpha": 5},
        {"kd": -1},
        {"kd": [1, 2], "ky": [1, 2, 3]},
    ):
        with pytest.raises(bh.OptionError):
            fit.sensitivity("a", **options)


def test_wage1_agrees_with_pysensemakr(wage1):
    # From its robustness_value, partial_r2 and ovb_partial_r2_bound.
    fit = bh.ols("lwage ~ educ + exper + tenure + female", wage1)
    found = fit.sensitivity("female", "tenure")
    values = [found.robustness_value, found.robustness_value_alpha, found.partial_r2]
    assert_allclose(values, [0.29700261, 0.23454243, 0.11148845], atol=1e-8)
    expected = [[0.039664, 0.070754], [0.079329, 0.141970], [0.118993, 0.213705]]
    assert_allclose(found.bounds[["r2_term", "r2_outcome"]], expected, atol=1e-6)
