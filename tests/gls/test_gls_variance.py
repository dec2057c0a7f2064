"""A variance model against its three regressions, run one by one."""

import pickle

import numpy as np
import pytest
from gls.reference import figures, panel
from numpy.testing import assert_allclose

import betahat as bh


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x", "y ~ x | firm + t"])
@pytest.mark.parametrize(("weights", "freq"), [(None, None), ("w", None), ("w", "f")])
def test_three_regressions(formula, weights, freq):
    data = panel(1)
    data["z"] = data["z"].mask(data["t"] == 1995)  # used only by the variance
    fit = bh.gls(formula, data, bh.Variance("z + C(g)"), weights=weights, freq=freq)
    data = data.dropna()
    given = data[weights] if weights else 1
    data["e2"] = given * bh.ols(formula, data, weights=weights, freq=freq).resid ** 2
    model = bh.ols("log(e2) ~ z + C(g)", data, freq=freq)
    data["final"] = given * np.exp(-model.fitted)
    last = bh.ols(formula, data, weights="final", freq=freq)
    assert_allclose(figures(fit), figures(last), rtol=1e-8)
    assert_allclose(figures(fit.variance_model), figures(model), rtol=1e-8)
    assert_allclose(fit.resid, last.resid, atol=1e-8)
    assert fit.sample.missing.keys() == {"z"}
    for vcov in (bh.Cluster("firm"), bh.Cluster("firm", kind="CR2")):
        assert_allclose(fit.with_vcov(vcov).se, last.with_vcov(vcov).se, rtol=1e-7)
    assert fit.diagnostics.breusch_pagan().stat == pytest.approx(
        last.diagnostics.breusch_pagan().stat
    )
    wild = (each.wild_bootstrap("x = 1", "t", 99, seed=1).pvalue for each in (fit, last))
    assert len(set(wild)) == 1


def test_a_row_that_is_fitted_exactly_does_not_bend_the_variance():
    data = panel(2)
    data["one"] = np.arange(len(data)) == 4
    fit = bh.gls("y ~ x + one", data, bh.Variance("z"))
    without = bh.gls("y ~ x", data[~data["one"]], bh.Variance("z"))
    assert_allclose(fit.stat[:2], without.stat, rtol=1e-8)
    assert "fitted exactly" in repr(fit)


def test_terms_may_be_lags_transforms_and_context():
    data = panel(3, keep=1).sort_values("t")
    terms = "lag(z, 1, time=t, by=firm) + scale(x) + half(w)"
    fit = bh.gls("y ~ x", data, bh.Variance(terms), context={"half": lambda v: v / 2})
    made = data.assign(before=data.groupby("firm")["z"].shift())
    assert_allclose(figures(fit), figures(bh.gls("y ~ x", made, bh.Variance("before + x + w"))))


def test_prediction_interval_follows_the_fitted_variance():
    data = panel(4)
    fit = pickle.loads(pickle.dumps(bh.gls("y ~ x", data, bh.Variance("z"))))
    mean, new = (fit.predict(data, kind) for kind in ("confidence", "prediction"))
    critical = (fit.confint()["upper"] - fit.coef).iloc[0] / fit.se.iloc[0]
    added = (new["upper"] - new["fit"]) ** 2 - (mean["upper"] - mean["fit"]) ** 2
    assert_allclose(added, (critical * fit.sigma * fit.resid / fit.whitened_resid) ** 2)


def test_refusals():
    data = panel(5)
    for terms in ("", "y ~ z", "z | firm", ["z"]):
        with pytest.raises(bh.OptionError):
            bh.Variance(terms)
    with pytest.raises(bh.OptionError, match="intercept"):
        bh.gls("y ~ x", data, bh.Variance("z - 1"))
    with pytest.raises(bh.FormulaError, match="zz"):
        bh.gls("y ~ x", data, bh.Variance("zz"))
    with pytest.raises(bh.DataError, match=r"log\(z\)"):
        bh.gls("y ~ x", data, bh.Variance("log(z)"))
    with pytest.raises(bh.DataError, match="exactly"):
        bh.gls("I(2 * x) ~ x", data, bh.Variance("z"))
    with pytest.warns(bh.CollinearityWarning, match="2 \\* z"):
        bh.gls("y ~ x", data, bh.Variance("z + I(2 * z)"))


def test_the_summary_doubts_weights_from_few_rows_a_term():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    data = {"x": x, "y": y, "g": np.arange(200) % 20}
    assert "10 rows for each" in bh.gls("y ~ x", data, bh.Variance("C(g)")).summary().notes[0]
    assert not bh.gls("y ~ x", data, bh.Variance("x")).summary().notes
