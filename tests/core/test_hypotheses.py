"""Hypotheses as people type them."""

import numpy as np
import pytest

import betahat as bh


@pytest.fixture
def fit(wage1):
    data = wage1.assign(
        **{"educ-exper": wage1.tenure, "g": wage1.numdep.map(dict(enumerate("ab")))}
    )
    data["g"] = data.g.fillna("c, d")
    formula = "lwage ~ educ * female + exper + I(exper**2) + C(g) + `educ-exper` + log(wage + 9)"
    return bh.ols(formula, data, "HC1")


@pytest.mark.parametrize(
    ("text", "weights", "value"),
    [
        ("educ", {"educ": 1}, 0),
        ("educ == 0.1", {"educ": 1}, 0.1),
        ("educ:female = educ", {"educ:female": 1, "educ": -1}, 0),
        ("female : educ = 0", {"educ:female": 1}, 0),
        ("I(exper^2) = -1e-4", {"I(exper ** 2)": 1}, -1e-4),
        ("C(g)[T.b]=C(g)[T.c, d]", {"C(g)[T.b]": 1, "C(g)[T.c, d]": -1}, 0),
        ("2 educ - (exper + 1) / 4 = 0", {"educ": 2, "exper": -0.25}, 0.25),
        ("educ - exper = 0", {"educ": 1, "exper": -1}, 0),
        ("`educ-exper` = 0", {"educ-exper": 1}, 0),
        ("log(wage+9) = 1", {"log(wage + 9)": 1}, 1),
    ],
)
def test_linear_restrictions(fit, text, weights, value):
    row = np.array([weights.get(term, 0) for term in fit.coef.index])
    wanted = (row @ fit.coef - value) ** 2 / (row @ fit.vcov @ row)
    assert fit.test(text).stat == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "C(g)",
        "C(g) = 0",
        "C(g)[T.b] = C(g)[T.c, d] = 0",
        ["C(g)[T.b]", "C(g)[T.c, d]"],
        "C(g); C(g)[T.b] + C(g)[T.c, d] = 0",
    ],
)
def test_spellings_of_one_joint_test(fit, text):
    terms = ["C(g)[T.b]", "C(g)[T.c, d]"]
    b = fit.coef[terms]
    found = fit.test(text)
    assert found.df == (2, fit.df_resid)
    assert found.stat == pytest.approx(b @ np.linalg.solve(fit.vcov.loc[terms, terms], b) / 2)


def test_the_delta_method(fit):
    b, found = fit.coef, fit.combine("100 * (exp(female) - 1) / educ^2")
    gradient = np.array([100 * np.exp(b.female) / b.educ**2, -2 * found.estimate / b.educ])
    assert found.estimate == pytest.approx(100 * np.expm1(b.female) / b.educ**2)
    block = fit.vcov.loc[["female", "educ"], ["female", "educ"]]
    assert found.se == pytest.approx(np.sqrt(gradient @ block @ gradient))
    assert fit.combine("educ").confint() == pytest.approx(tuple(fit.confint().loc["educ"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Educ = 0", "Did you mean 'educ'"),
        ("educ2 = 0", "'educ2'"),
        ("educ > 0", "inequality"),
        ("educ = 0, educ = 1", "contradict"),
        ("1 = 2", "does not depend"),
        ("educ exper", "operator is missing"),
        ("(educ = 0", "not closed"),
        ("", "missing"),
        ("C(g) + educ = 0", "several terms"),
        ("educ / 0", "not defined"),
        ("(" * 999 + "educ" + ")" * 999, "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(fit, text, message):
    with pytest.raises(bh.FormulaError, match=message):
        fit.test(text)


def test_a_dropped_term_has_nothing_to_test(wage1):
    with pytest.warns(bh.CollinearityWarning):
        fit = bh.ols("wage ~ educ + twice", wage1.assign(twice=2 * wage1.educ))
    with pytest.raises(bh.FormulaError, match="'twice' was dropped"):
        fit.test("twice = 0")


def test_more_restrictions_than_clusters_allow(wage1):
    fit = bh.ols("wage ~ educ + exper + tenure", wage1, bh.Cluster("female"))
    with pytest.raises(bh.IdentificationError, match="singular"):
        fit.test("educ, exper")


def test_no_restriction_is_lost_to_ill_conditioning():
    data = {"x": np.linspace(1990, 2020, 200), "y": np.random.default_rng(0).normal(size=200)}
    fit = bh.ols("y ~ poly(x, 5, raw=True)", data)
    for found in (fit.f_test(), fit.test("poly(x, 5, raw=True)")):
        assert found.df == (5, 194)
        assert found.stat == pytest.approx(fit.ss_model / 5 / fit.sigma**2, rel=1e-2)
