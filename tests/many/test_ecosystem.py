import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["OLSRegressor", "QuantileRegressor"])
def test_check_estimator(name):
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    import betahat.sklearn

    results = checks.check_estimator(getattr(betahat.sklearn, name)())
    assert sum(result["status"] == "passed" for result in results) > 50


def test_regressors_agree_with_scikit_learns(panel):
    linear = pytest.importorskip("sklearn.linear_model")
    from betahat.sklearn import OLSRegressor, QuantileRegressor

    features = panel[["x", "u", "v"]].set_axis(["y", "a b", "weight"], axis=1)
    for ours, theirs in (
        (OLSRegressor(fit_intercept=False), linear.LinearRegression(fit_intercept=False)),
        (QuantileRegressor(0.8), linear.QuantileRegressor(quantile=0.8, alpha=0)),
    ):
        for model in (ours, theirs):
            model.fit(features, panel.y, sample_weight=panel.w)
        assert_allclose(ours.coef_, theirs.coef_, rtol=1e-6)
        assert_allclose(ours.predict(features), theirs.predict(features), rtol=1e-6)
        assert ours.fit_.se["a b"] > 0


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['sklearn'] = None; import betahat.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "betahat[sklearn]" in done.stderr


def test_maketables(panel):
    maketables = pytest.importorskip("maketables")
    fits = bh.fit_many(["y ~ x", "y ~ x | firm + year"], panel, vcov=bh.Cluster("firm"))
    table = maketables.ETable(list(fits), model_stats=["N", "r2_within", "se_type", "n_clusters"])
    text = table.make("tex")
    assert f"{fits[1].coef['x']:.3f}" in text
    assert f"{fits[1].within_r2:.3f}" in text
    assert all(word in text for word in ("by: firm", "year", "400", "30"))


def residual_sum(fit):
    return float(np.square(fit.with_vcov("HC1").resid).sum())


def test_a_fit_from_a_file_survives_joblib(panel, tmp_path):
    joblib = pytest.importorskip("joblib")
    panel.to_csv(tmp_path / "panel.csv")
    fit = bh.ols("y ~ x + C(region) | firm + year", tmp_path / "panel.csv")
    joblib.dump(fit, tmp_path / "fit.joblib")
    (tmp_path / "panel.csv").unlink()
    loaded = joblib.load(tmp_path / "fit.joblib", mmap_mode="r")
    assert residual_sum(loaded) == pytest.approx(fit.ss_resid)
    pd.testing.assert_series_equal(loaded.predict(panel), fit.predict(panel))


def fit_file(path):
    return bh.ols("y ~ x", path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_fitting_goes_on_after_fork(panel, tmp_path, extension):
    getattr(panel, f"to_{extension}")(path := tmp_path / f"panel.{extension}")
    fit = fit_file(path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        again = pool.apply_async(fit_file, [path]).get(60)
        assert pool.apply_async(residual_sum, [fit]).get(60) == pytest.approx(fit.ss_resid)
    assert_allclose(again.coef, fit.coef, rtol=0)
