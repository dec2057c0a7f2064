import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.absorb import Absorber
from betahat.estimators.many import scores, shared
from betahat.sources.files.delimited import DelimitedReader

FORMULAS = [
    "y ~ x",
    "y ~ z + x + C(region)",
    "y ~ 0 + x + C(region)",
    "x ~ y + z",
    "y ~ x | firm + year",
    "y2 ~ z + x * region | year + firm",
    "y ~ poly(x, 2) | firm[z]",
]


def assert_same(fit, alone):
    assert list(fit.coef.index) == list(alone.coef.index)
    assert_allclose(fit.coef, alone.coef, rtol=1e-8)
    assert_allclose(fit.se, alone.se, rtol=1e-8)
    assert fit.statistics() == pytest.approx(alone.statistics(), rel=1e-8)
    pd.testing.assert_series_equal(fit.resid, alone.resid, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC3", "weights": "w"}, {"vcov": bh.Cluster("firm"), "freq": "f"}]
)
def test_each_model_is_the_fit_that_it_would_be_alone(panel, options):
    for formula, fit in zip(FORMULAS, bh.fit_many(FORMULAS, panel, **options), strict=True):
        alone = bh.ols(formula, panel, **options)
        assert_same(fit, alone)
        own = panel.drop(columns=[] if "z" in formula else ["z"])
        assert_allclose(fit.predict(own), alone.predict(own), rtol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_random_subsets_of_collinear_columns(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(50, 4)) + 30, columns=list("abcy"))
    frame = frame.astype("f4" if seed % 2 else "f8").eval("d = a + b").eval("e = c - a")
    formulas = [f"y ~ {' + '.join(random.permutation(list('abcde'))[:2])}" for _ in range(6)]
    for formula, fit in zip(formulas, bh.fit_many(formulas, frame)):
        assert_allclose(fit.coef, bh.ols(formula, frame).coef, rtol=1e-9)


def test_models_share_their_rows_unless_told_not_to(panel):
    frame = panel.copy()
    frame.iloc[:10, frame.columns.get_loc("z")] = np.nan
    frame.iloc[20, frame.columns.get_loc("firm")] = 99
    formulas = ["y ~ x", "y ~ x + z", "y ~ x | firm"]
    fits = bh.fit_many(formulas, frame)
    assert [fit.nobs for fit in fits] == [389] * 3
    assert fits[0].sample.dropped == {"missing": 10, "singleton": 1}
    assert_same(fits[0], bh.ols("y ~ x", frame.dropna().query("firm != 99")))
    assert [f.nobs for f in bh.fit_many(formulas, frame, common_sample=False)] == [400, 390, 399]


def test_a_late_missing_value_in_large_data_leaves_every_model():
    random = np.random.default_rng(0)
    data = {name: random.normal(size=400_000) for name in "xyz"}
    data["z"][-1] = np.nan
    fits = bh.fit_many(["y ~ x", "y ~ x + z", "x ~ 0 + y"], data)
    assert [fit.nobs for fit in fits] == [399_999] * 3
    assert len(fits[1].resid) == 399_999
    data["x"][0] += 1
    with pytest.raises(bh.DataError, match="changed"):
        _ = fits[0].resid


@pytest.mark.parametrize("vcov", [bh.Cluster("g"), bh.Cluster("g", "h")])
@pytest.mark.parametrize("cells", [2**25, 60_000])
def test_large_models_sum_their_clusters_together(vcov, cells, monkeypatch):
    monkeypatch.setattr(scores, "_MOST_CELLS", cells)
    random, n = np.random.default_rng(0), 220_000
    data = {name: random.normal(size=n) for name in "abcy"}
    data |= {
        "g": random.integers(0, 15_000, n),
        "h": random.integers(0, 50, n),
        "w": data["c"] ** 2,
    }
    formulas = ["y ~ a", "y ~ c + a", "b ~ c", "y ~ a | h", "y ~ b + a | h"]
    for formula, fit in zip(formulas, bh.fit_many(formulas, data, vcov=vcov, weights="w")):
        assert_allclose(fit.vcov, bh.ols(formula, data, vcov, "w").vcov, rtol=1e-8)


def test_one_reading_and_one_absorption(panel, tmp_path, monkeypatch):
    calls = []

    def counted(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    counted(DelimitedReader, "pieces")
    counted(Absorber, "solve")
    panel.to_csv(tmp_path / "panel.csv")
    formulas = ["y ~ x | firm + year", "y + y2 ~ x + z | year + firm"]
    assert len(bh.fit_many(formulas, tmp_path / "panel.csv", vcov=bh.Cluster("firm"))) == 3
    assert calls == ["pieces", "solve"]


@pytest.mark.parametrize("method", ["2sls", "liml", "gmm"])
def test_instruments_beside_least_squares(panel, method):
    formulas = ["y ~ x | year", "y ~ 1 | year | x ~ z + w", "y2 ~ v | year | x ~ z + f"]
    fits = bh.fit_many(formulas, panel, method=method, vcov="HC1")
    assert_same(fits[0], bh.ols(formulas[0], panel, "HC1"))
    for formula, fit in zip(formulas[1:], fits[1:]):
        alone = bh.iv(formula, panel, "HC1", method=method)
        assert_same(fit, alone)
        assert fit.first_stage_f["x"] == pytest.approx(alone.first_stage_f["x"])
    assert_allclose(fits.vcov.loc["3", "3"], fits[2].vcov)


def test_quantiles(panel):
    for formula, fit in zip(FORMULAS, bh.fit_many(FORMULAS[:3], panel, tau=0.3)):
        assert_allclose(fit.tidy().se, bh.quantile(formula, panel, 0.3).se, rtol=1e-6)
    with pytest.raises(bh.FormulaError, match=r"cannot absorb effects.*C\(firm\) \+ C\(year\)"):
        bh.fit_many(FORMULAS, panel, tau=0.3)
    with pytest.raises(bh.OptionError, match="need instruments"):
        bh.fit_many(FORMULAS, panel, method="liml")


def test_outcomes_and_names(panel):
    fits = bh.fit_many({"short": "y + log(w) ~ x", "long": "y ~ x + z"}, panel)
    assert fits.names == ["short, y", "short, log(w)", "long"]
    assert fits["short, log(w)"].formula == "log(w) ~ x"
    assert fits.coef.loc["z", "long"] == fits[-1].coef["z"]
    assert fits[1:].names == fits.names[1:]
    assert list(fits.tidy()["outcome"]) == ["y"] * 2 + ["log(w)"] * 2 + ["y"] * 3
    dotted = bh.fit_many("y + y2 ~ .", panel[["y", "y2", "x"]])
    assert list(dotted.coef.index) == ["Intercept", "x"]


def test_the_columns_of_an_array_are_outcomes_even_in_several_batches(monkeypatch):
    monkeypatch.setattr(shared, "_BATCH_TERMS", 1)
    random = np.random.default_rng(1)
    data = {"Y": random.normal(size=(30, 12)), "x": random.normal(size=30)}
    fits = bh.fit_many("Y ~ x", data)
    assert_allclose(fits.coef.loc["x"], np.polyfit(data["x"], data["Y"], 1)[0])


def test_groups(panel):
    formulas = ["y ~ x", "y ~ x + z | year"]
    fits = bh.fit_many(formulas, panel, by="region", vcov="HC1").with_vcov(bh.Cluster("firm"))
    assert fits.names[:3] == ["1, region=East", "2, region=East", "1, region=North"]
    for region, rows in panel.groupby("region"):
        for at, formula in enumerate(formulas, 1):
            assert_same(fits[f"{at}, region={region}"], bh.ols(formula, rows, bh.Cluster("firm")))


def test_groups_of_a_stream(panel, tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.sources.streams.source.LOADED_CELLS", 0)
    for part in range(2):
        panel.iloc[part::2].to_parquet(tmp_path / f"{part}.parquet")
    held, streamed = (
        bh.fit_many(["y ~ x", "y + y2 ~ x | year"], data, "region", vcov=bh.Cluster("firm"))
        for data in (panel, tmp_path / "*.parquet")
    )
    pd.testing.assert_frame_equal(streamed.vcov, held.vcov)


def test_groups_keep_a_categorys_order_and_leave_out_rows_with_none(panel):
    region = panel.region.where(panel.region != "North").astype(
        pd.CategoricalDtype(["West", "East"])
    )
    with pytest.warns(bh.BetahatWarning, match="rows lack 'region'"):
        fits = bh.fit_many(
            "y ~ x", panel.assign(region=region, late=panel.year > 2002), ["region", "late"]
        )
    assert fits.names[:3] == [
        "region=West, late=False",
        "region=West, late=True",
        "region=East, late=False",
    ]


def test_errors_and_warnings_name_the_model_or_group(panel):
    with pytest.raises(bh.DataError, match=r"In the group firm=0.*'firm'"):
        bh.fit_many("y ~ x", panel, by="firm", vcov=bh.Cluster("firm"))
    with pytest.warns(bh.CollinearityWarning, match=r"\[2\]I\(2 \* x\)"):
        bh.fit_many(["y ~ I(2 * x)", "y ~ x + I(2 * x)"], panel)
    with pytest.raises(bh.FormulaError, match="Did you mean 'region'"):
        bh.fit_many("y ~ x", panel, by="regoin")
    with pytest.raises(bh.OptionError, match="at least one"):
        bh.fit_many([], panel)


def test_pickle(panel):
    fits = pickle.loads(pickle.dumps(bh.fit_many(["y ~ x", "y ~ x + z"], panel, by="region")))
    assert fits.test_equal("x").df[0] == 5
    assert "region=West" in repr(fits)


@pytest.mark.parametrize("common", [True, False])
@pytest.mark.parametrize("errors", [bh.AR1("t", "firm"), bh.Variance("x + log(w)")])
def test_gls_models_are_those_fitted_alone(panel, errors, common):
    data = panel.assign(t=panel.groupby("firm").cumcount(), half=panel.firm % 2)
    data.loc[data.index[::17], "z"] = np.nan
    data.loc[data.index[::23], "w"] = np.nan
    formulas = ["y ~ x", "y ~ z + C(region)", "y2 ~ z + x | firm", "y ~ x | firm"]
    fits = bh.fit_many(formulas, data, "half", errors=errors, common_sample=common)
    if common:  # the rows stay, so that they are gaps in time
        data = data.assign(y=data.y.mask(data.z.isna()))
    for at, fit in enumerate(fits):
        assert_same(fit, bh.gls(formulas[at % 4], data[data.half == at // 4], errors))
    with pytest.raises(bh.OptionError, match="GLS"):
        fits.test_equal("x")


def test_by_takes_only_columns(panel):
    with pytest.raises(bh.OptionError, match="list"):
        bh.fit_many("y ~ x", panel, by="region^year")


@pytest.mark.parametrize(
    "use", [lambda f: f.test_equal(5), lambda f: f.romano_wolf([]), lambda f: f[:0].coef]
)
def test_misuse_gets_an_option_error(panel, use):
    with pytest.raises(bh.OptionError):
        use(bh.fit_many(FORMULAS[:2], panel))
