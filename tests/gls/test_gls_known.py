"""A known covariance, in each form that it may take."""

import numpy as np
import pandas as pd
import pytest
from gls.reference import Dense, ar1_covariance, design, figures, panel
from numpy.testing import assert_allclose
from scipy import sparse

import betahat as bh

MODEL = "y ~ x + z + g"


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("banded", [False, True])
def test_against_the_dense_formulas(form, banded):
    data = panel(1, units=16, periods=24)
    data = data.sort_values("firm") if banded else data
    omega = ar1_covariance(data, 0.7, "w")
    given, used = form(omega), data["t"].to_numpy() != 1995
    fit = bh.gls(MODEL, data.assign(x=data["x"].where(used)), given)
    dense = Dense(design(data[used]), data["y"][used], omega[np.ix_(used, used)])
    assert_allclose(figures(fit), dense.figures(), rtol=1e-8)
    assert_allclose(fit.resid, dense.resid, atol=1e-9)
    assert_allclose(
        figures(bh.gls(MODEL, data[used], form(omega[np.ix_(used, used)]))), figures(fit)
    )
    bh.gls(MODEL, data, given)
    assert (given != omega).sum() == 0


def test_a_random_walk_whose_transformed_constant_is_zero():
    data = panel(2, units=1, periods=40, keep=1)
    omega = np.minimum.outer(np.arange(1, 41), np.arange(1, 41))
    dense = Dense(design(data), data["y"], omega)
    fit = bh.gls(MODEL, data, omega)
    assert_allclose([*fit.coef, *fit.se], [*dense.coef, *dense.se], rtol=1e-8)


@pytest.mark.parametrize("form", [np.array, np.diag, list, sparse.diags_array])
def test_variances_are_weights(form):
    data = panel(3)
    fit = bh.gls("y ~ x | firm + t", data, form(1 / data["w"].to_numpy()), freq="f")
    assert_allclose(figures(fit), figures(bh.ols("y ~ x | firm + t", data, weights="w", freq="f")))


def test_labels_must_be_the_datas():
    data = panel(4)
    omega = pd.DataFrame(ar1_covariance(data, 0.5), data.index, data.index)
    assert bh.gls(MODEL, data, omega).coef.equals(bh.gls(MODEL, data, omega.to_numpy()).coef)
    with pytest.raises(bh.DataError, match="index"):
        bh.gls(MODEL, data.sort_index(), omega)


@pytest.mark.parametrize("far", [1, 60])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("below", "above", "words"),
    [
        (0.5, 0.0, "symmetric"),
        (np.nan, np.nan, "finite"),
        (np.inf, np.inf, "finite"),
        (1.2, 1.2, "not positive definite"),
        (1.0, 1.0, "not positive definite"),
    ],
)
def test_what_is_no_covariance(below, above, words, form, far):
    data = panel(5)
    omega = np.eye(len(data))
    omega[3 + far, 3], omega[3, 3 + far] = below, above
    with pytest.raises(bh.DataError, match=words) as caught:
        bh.gls(MODEL, data, form(omega))
    assert str(3 + far) in str(caught.value)


def test_refusals():
    data = panel(6)
    omega = ar1_covariance(data, 0.5)
    with pytest.raises(bh.DataError, match="96 rows"):
        bh.gls(MODEL, data, omega[1:, 1:])
    with pytest.raises(bh.DataError, match=r"row 0 .* variance 0"):
        bh.gls(MODEL, data, np.arange(len(data)))
    with pytest.raises(bh.OptionError, match=r"C\(firm\)"):
        bh.gls("y ~ x | firm", data, omega)
    for option in ("weights", "freq"):
        with pytest.raises(bh.OptionError, match=option):
            bh.gls(MODEL, data, omega, **{option: "f"})
    for errors in ("w", None, 3.0, bh.AR1, [[1, 2], [3]], bh.Cluster("firm")):
        with pytest.raises(bh.OptionError, match="AR1"):
            bh.gls(MODEL, data, errors)
    with pytest.raises(bh.OptionError, match="confidence"):
        bh.gls(MODEL, data, omega).predict(data, "prediction")
    with pytest.raises(bh.FormulaError, match="Use iv"):
        bh.gls("y ~ 1 | x ~ z", data, omega)


def test_a_masked_variance_is_missing():
    data = {"y": [1.0, 3.0, 2.0, 5.0], "x": [0.0, 1.0, 2.0, 3.0]}
    with pytest.raises(bh.DataError, match="row 2"):
        bh.gls("y ~ x", data, np.ma.masked_equal([1, 2, 99, 1], 99))
