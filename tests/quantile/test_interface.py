"""What a user sees of a quantile fit and of a process."""

import pickle

import numpy as np
import pandas as pd
import pytest

import betahat as bh


@pytest.fixture(scope="module")
def process(engel):
    return bh.quantile_process("foodexp ~ income", engel, [0.75, 0.25, 0.5])


def test_rows_and_terms_are_dropped_as_in_ols(spread):
    data = spread.assign(x=spread.x.mask(spread.index < 3), w=spread.w * (spread.index != 9))
    with pytest.warns(bh.CollinearityWarning):
        fit = bh.quantile("y ~ x + I(2 * x) + z", data, weights="w")
    assert (fit.nobs, fit.df_resid, fit.dropped) == (396, 393, ["I(2 * x)"])
    used = data.drop([0, 1, 2, 9])
    pd.testing.assert_series_equal(fit.fitted + fit.resid, used.y, check_names=False)
    pd.testing.assert_series_equal(fit.coef, bh.quantile("y ~ x + z", used, weights="w").coef)


def test_pseudo_r2_compares_with_a_constant_or_with_zero(spread):
    fit, null = (bh.quantile(f"y ~ {x}", spread, 0.2, weights="w") for x in ("x + z", "1"))
    assert fit.pseudo_r2 == pytest.approx(1 - fit.objective / null.objective)
    fit = bh.quantile("y ~ 0 + x", spread, 0.2)
    zero = (spread.y * (0.2 - (spread.y < 0))).sum()
    assert fit.pseudo_r2 == pytest.approx(1 - fit.objective / zero)


def test_test_combine_and_predict_use_the_fit_s_covariance(spread):
    fit = bh.quantile("y ~ x + z", spread, 0.8)
    b, v, g = fit.coef.to_numpy(), fit.vcov.to_numpy(), np.array([1, 2, -1])
    combined = fit.combine("Intercept + 2 * x - z")
    assert (combined.estimate, combined.se) == pytest.approx((g @ b, np.sqrt(g @ v @ g)))
    assert fit.test("z = 0").stat == pytest.approx(fit.stat["z"] ** 2)
    row = fit.predict({"x": [2.0], "z": [-1.0]}, interval="confidence").iloc[0]
    assert (row["lower"], row["upper"]) == pytest.approx(combined.confint())
    with pytest.raises(bh.OptionError, match="quantile_process"):
        fit.predict(spread, interval="prediction")


@pytest.mark.parametrize("vcov", ["nid", "iid", "ker", bh.Bootstrap(9)], ids=str)
def test_an_exact_fit_has_nan_errors(vcov):
    fit = bh.quantile("y ~ x", {"y": [1.0, 5.0], "x": [0.0, 2.0]}, vcov=vcov)
    assert fit.coef.tolist() == pytest.approx([1, 2])
    assert fit.se.isna().all()
    assert "no more rows than parameters" in repr(fit)


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("y ~ x | g^h", {}, bh.FormulaError, r"difference of quantiles.*C\(g\):C\(h\)"),
        ("y ~ x + [z ~ w]", {}, bh.FormulaError, "instruments"),
        ("y ~ 0 + I(0 * x)", {}, bh.IdentificationError, "no coefficient"),
        *(("y ~ x", {"tau": t}, bh.OptionError, "between 0") for t in (0, 1, 50, np.nan, "0.5")),
        ("y ~ x", {"tau": 1e-12}, bh.OptionError, "at least 1e-08"),
        ("y ~ x", {"tau": [0.1, 0.5]}, bh.OptionError, "quantile_process"),
        ("y ~ x", {"vcov": "HC1"}, bh.OptionError, "'nid'"),
        ("y ~ x", {"vcov": bh.Cluster("g", kind="CR2")}, bh.OptionError, "Bootstrap"),
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
def test_refusals(spread, formula, options, error, words):
    with pytest.raises(error, match=words):
        bh.quantile(formula, spread, **options)


@pytest.mark.parametrize(
    "taus", [[], [0.5, 0.5], 0.5, "0.5", np.linspace(0.1, 0.9, 1001)], ids=type
)
def test_bad_taus_are_refused(spread, taus):
    with pytest.raises(bh.OptionError, match="taus"):
        bh.quantile_process("y ~ x", spread, taus)


def test_a_process_is_its_fits_in_the_order_given(process, engel):
    assert process.taus == [fit.tau for fit in process] == [0.75, 0.25, 0.5]
    alone = bh.quantile("foodexp ~ income", engel, 0.25)
    pd.testing.assert_frame_equal(process.at(0.25).tidy(), alone.tidy())
    tidy = process.tidy()
    pd.testing.assert_frame_equal(tidy[tidy.tau == 0.25].drop(columns="tau"), alone.tidy())
    assert process.se[0.25].tolist() == pytest.approx(alone.se.tolist())
    assert "0.474103" in repr(process)
    with pytest.raises(bh.OptionError, match=r"0\.75, 0\.25 and 0\.5"):
        process.at(0.3)


def test_equal_slopes_match_quantreg(process):
    """quantreg 6.1: anova(rq(foodexp ~ income, c(0.25, 0.5, 0.75), engel))."""
    found = process.test_equal()
    assert found.stat == pytest.approx(15.5567008, rel=1e-8)
    assert found.df == (2, 233)


def test_equal_slopes_refusals(spread, process):
    with pytest.raises(bh.FormulaError, match="Did you mean 'income'"):
        process.test_equal("incom")
    with pytest.raises(bh.OptionError, match="two quantiles"):
        bh.quantile_process("y ~ x", spread, [0.5]).test_equal()
    with pytest.raises(bh.IdentificationError, match="singular"):
        bh.quantile_process("y ~ x", spread, vcov=bh.Cluster("f")).test_equal()


def test_a_factor_s_name_tests_its_dummies(spread):
    assert bh.quantile_process("y ~ x + C(f)", spread, [0.3, 0.6]).test_equal("C(f)").df[0] == 2


def test_predicted_quantiles_never_cross(process):
    new = pd.DataFrame({"income": [0.0, 1000.0, np.nan]}, index=list("abc"))
    raw, tidy = process.predict(new, rearrange=False), process.predict(new)
    assert raw.loc["a", 0.25] > raw.loc["a", 0.75]
    assert tidy.loc["a", [0.25, 0.5, 0.75]].tolist() == sorted(raw.loc["a"])
    pd.testing.assert_frame_equal(tidy[1:], raw[1:])
    pd.testing.assert_series_equal(raw[0.5], process[2].predict(new), check_names=False)


@pytest.mark.parametrize("vcov", ["nid", bh.Cluster("g"), bh.Bootstrap(30, seed=1)], ids=str)
def test_a_process_pickles(spread, vcov):
    process = bh.quantile_process("y ~ x", spread, [0.2, 0.8]).with_vcov(vcov)
    copy = pickle.loads(pickle.dumps(process))
    assert copy.test_equal() == process.test_equal()
    pd.testing.assert_series_equal(copy[0].resid, process[0].resid)


def test_names_stay_text_in_a_notebook(spread):
    data = spread.rename(columns={"x": "<b>x"})
    assert "<b>" not in bh.quantile_process("y ~ `<b>x`", data, [0.2, 0.8])._repr_html_()


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_the_plot(process, engel, spread):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    _, ax = pyplot.subplots()
    assert process.plot("income", ax=ax) is ax.figure
    path, ols = ax.lines[:2]
    assert list(path.get_ydata()) == process.coef.loc["income", [0.25, 0.5, 0.75]].tolist()
    assert ols.get_ydata()[0] == pytest.approx(bh.ols("foodexp ~ income", engel).coef["income"])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(process.at(0.75).confint().loc["income", "upper"])
    wide = bh.quantile_process("y ~ x + C(g)", spread, [0.3, 0.6], "ker")
    assert [panel.get_title("left") for panel in wide.plot().axes] == ["Intercept", "x"]
    with pytest.raises(bh.OptionError, match="too many"):
        wide.plot("C(g)")
    pyplot.close("all")
