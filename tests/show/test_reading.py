"""Each sentence's numbers are differences between the fit's own predictions."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.anatomy.wording import figure

BASE = {"educ": 12, "exper": 10, "tenure": 3, "female": 0, "region": "east"}


@pytest.fixture
def data(wage1):
    return wage1.assign(region=np.resize(["east", "north", "west"], len(wage1)))


def change(fit, start, end):
    return np.diff(fit.predict(pd.DataFrame([BASE | start, BASE | start | end])))[0]


def in_percent(log_change):
    return f"{figure(abs(100 * np.expm1(log_change)))}% {'lower' if log_change < 0 else 'higher'}"


@pytest.mark.parametrize(
    ("right", "term", "start", "end", "words"),
    [
        ("educ + exper", "educ", {}, {"educ": 13}, "Holding exper fixed, one more unit of educ"),
        ("female", "female", {}, {"female": 1}, "female being 1 rather than 0"),
        ("log(exper)", "log(exper)", {}, {"exper": 10.1}, "1% more exper"),
        ("log10(exper)", "log10(exper)", {}, {"exper": 10.1}, "elasticity"),
        ("region", "region[T.west]", {}, {"region": "west"}, "west rather than east"),
        ("I(educ / 4)", "I(educ / 4)", {}, {"educ": 16}, "increase of 4 in educ"),
        ("exper + I(exper**2 / 100)", "exper", {"exper": 0}, {"exper": 1}, "starts from 0"),
        (
            "poly(exper, 3, raw=True)",
            "poly(exper, 3, raw=True)[0]",
            {"exper": 0},
            {"exper": 1},
            "mean",
        ),
        ("educ * female", "educ", {}, {"educ": 13}, "here female is 0"),
        ("educ * female", "female", {"educ": 0}, {"female": 1}, "here educ is 0"),
        ("educ * female", "educ:female", {"female": 1}, {"educ": 13}, "where female is 1, against"),
        (
            "educ * region",
            "educ:region[T.west]",
            {"region": "west"},
            {"educ": 13},
            "where it is east",
        ),
        (
            "region:educ",
            "region[west]:educ",
            {"region": "west"},
            {"educ": 13},
            "here region is west",
        ),
    ],
)
def test_log_outcomes_are_read_in_exact_percentages(data, right, term, start, end, words):
    fit = bh.ols(f"log(wage) ~ {right}", data)
    sentence = fit.interpret(term)
    assert f"associated with wage being {in_percent(change(fit, start, end))}" in sentence
    assert words in sentence
    assert ". " not in sentence
    assert "cause" not in sentence
    assert "effect" not in sentence


def test_levels_probabilities_and_other_bases(data):
    fit = bh.ols("wage ~ log(exper) + educ * tenure", data)
    assert f"{figure(change(fit, {}, {'exper': 10.1}))} higher" in fit.interpret("log(exper)")
    gap = change(fit, {"tenure": 4}, {"educ": 13}) - change(fit, {}, {"educ": 13})
    assert f"{figure(gap)} higher with one more unit of tenure" in fit.interpret("educ:tenure")
    fit = bh.ols("female ~ educ", data)
    assert f"{figure(-100 * fit.coef['educ'])} percentage points lower" in fit.interpret("educ")
    natural, common = (bh.ols(f"{log}(wage) ~ educ", data) for log in ("log", "log10"))
    assert natural.interpret("educ") == common.interpret("educ")


def test_a_square_gives_its_turning_point_even_when_the_data_holds_it_ready(data):
    data = data.assign(squared=data.exper**2, lwage=np.log(data.wage))
    fit = bh.ols("lwage ~ exper + squared", data)
    peak = -fit.coef["exper"] / (2 * fit.coef["squared"])
    assert f"peaks where exper is {peak:.1f}" in fit.interpret("squared")
    expected = in_percent(fit.coef["exper"] + fit.coef["squared"])
    assert expected in fit.interpret("exper", logs=["lwage"])
    assert "fixed" not in fit.interpret("exper")


@pytest.mark.filterwarnings("ignore::betahat.errors.CollinearityWarning")
@pytest.mark.parametrize("right", ["age + I(age**2) | unit + year", "I(age**2) | unit[age]"])
def test_a_square_whose_line_is_absorbed_has_no_turning_point(panel, right):
    fit = bh.ols(f"y ~ {right}", panel(0).assign(age=lambda d: 20 + d.unit + d.year))
    sentence = fit.interpret("I(age**2)")
    assert f"by {figure(abs(2 * fit.coef.iloc[-1]))} with each unit of age, from a" in sentence
    assert "where age is" not in sentence


def test_what_cannot_be_held_fixed_is_not_said_to_be(data):
    fit = bh.ols("wage ~ exper + log(exper) + bs(tenure, df=4) | region", data)
    sentence = fit.interpret("exper")
    assert sentence.startswith("Holding tenure and the region effects fixed")
    assert "log(exper), which would change with it" in sentence
    assert "no reading of its own" in fit.interpret(fit.coef.index[-1])


def test_a_dropped_level_joins_the_reference(data):
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("wage ~ coast + region", data.assign(coast=data.region == "west"))
    assert "north rather than east or west" in fit.interpret("region")


def test_slopes_by_level_beside_a_common_slope_are_differences_from_it(data):
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("log(wage) ~ educ + i(region, educ)", data)
    assert "here region is west, one more unit" in fit.interpret("educ")
    expected = in_percent(change(fit, {}, {"educ": 13}))
    assert f"{expected} where region is east, against" in fit.interpret(fit.coef.index[2])


def test_slopes_by_level_of_an_absorbed_variable_are_differences_from_the_dropped_one(panel):
    data = panel(0).assign(educ=lambda d: d.unit % 7)
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("y ~ educ:C(year) | unit + year", data)
    assert "where year is 0 than where it is 5" in fit.interpret(fit.coef.index[0])


def test_a_coefficient_that_stands_in_for_a_dropped_term_says_so(panel):
    data = panel(0).assign(age=lambda d: 20 + d.unit + d.year)
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols("y ~ age + a + C(year) | unit", data)
    assert "cannot separate this from C(year)[T.5]" in fit.interpret("age")
    assert "cannot separate" not in fit.interpret("a")


def test_other_estimators_say_what_they_estimate(data):
    assert "the median of wage" in bh.quantile("wage ~ educ", data).interpret("educ")
    sentence = bh.iv("wage ~ 1 | educ ~ exper", data).interpret("educ")
    assert "only if the instruments are valid" in sentence
    fit = bh.gls("wage ~ exper + I(exper**2)", data, errors=bh.Variance("exper"))
    assert f"mean of {data.exper.mean():.1f}" in fit.interpret("exper")


@pytest.mark.parametrize("copies", [1, 9])  # with 9, a few rows are searched and the rest checked
@pytest.mark.parametrize(
    ("rest", "made"),
    [
        ("exper", "exper ** 2 / 100"),
        ("exper + I(exper**2)", "exper ** 3"),
        ("exper", "-0.001 * exper ** 4"),
        ("educ + female", "educ * female"),
        ("female + married", "female * married"),
        ("educ | region[exper]", "exper ** 2"),
    ],
)
def test_a_ready_made_product_reads_as_if_the_formula_made_it(data, copies, rest, made):
    data = pd.concat([data] * copies, ignore_index=True)
    data["ready"] = data.eval(made).astype("f4")
    made = made.replace("-0.001 * exper ** 4", "exper ** 4 * 0.001")  # the sign changes no reading
    ready, written = (bh.ols(f"wage ~ {term} + {rest}", data) for term in ("ready", f"I({made})"))
    for own, other in zip(ready.coef.index, written.coef.index):
        assert sorted(ready.interpret(own).split()) == sorted(written.interpret(other).split())


def test_what_is_a_product_in_all_rows_but_one_is_its_own_variable(data):
    data = pd.concat([data] * 20, ignore_index=True)
    data["nearly"] = data.exper**2 + 50.0 * (data.index == 7777)
    data["college"], data["school"] = (data.educ >= 16) * 1, (data.educ >= 12) * 1
    fit = bh.ols("wage ~ exper + nearly + college + school", data)
    assert fit.interpret("exper").startswith("Holding nearly, college and school fixed, one more")
    assert fit.interpret("college").startswith("Holding exper, nearly and school fixed, college")


def test_of_signs_that_are_each_others_products_the_last_is_the_product(data):
    data = data.assign(a=2 * data.female - 1, b=2 * data.married - 1).eval("ab = a * b")
    expected = bh.ols("wage ~ a * b", data).interpret("a")
    assert bh.ols("wage ~ a + b + ab", data).interpret("a") == expected


def test_slopes_are_not_quoted_where_another_interaction_moves_them():
    random = np.random.default_rng(0)
    (y, x), (a, b) = random.normal(size=(2, 80)), random.integers(2, size=(2, 80))
    data = {"y": y, "x": x, "a": a, "b": b}
    assert "against" in bh.ols("y ~ a * b + x", data).interpret("a:b")
    assert "against" not in bh.ols("y ~ a * b + a * x", data).interpret("a:b")
