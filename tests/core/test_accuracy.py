"""Least squares against exact rational arithmetic on the very same float64 data."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import betahat as bh


def exact(x, y, weights=None):
    """Coefficients, classical errors and SSR, by Gauss-Jordan elimination in fractions."""
    z = np.vectorize(Fraction, otypes=[object])(np.column_stack([x, y]))
    weighted = z if weights is None else z * np.array([[Fraction(w)] for w in weights])
    table, k = weighted.T @ z, x.shape[1]
    table = np.hstack([table, np.eye(k + 1, k, dtype=int).astype(object)])
    for j in range(k):
        table[j] = table[j] / table[j, j]
        for i in range(k + 1):
            if i != j:
                table[i] = table[i] - table[i, j] * table[j]
    ssr = table[k, k]
    variances = table[:k, k + 1 :].diagonal() * ssr / (len(y) - k)
    return table[:k, k].astype(float), np.sqrt(variances.astype(float)), float(ssr)


def powers(degree, rows=60, low=-8.0, high=-3.0, noise=0.01, seed=0):
    random = np.random.default_rng(seed)
    x = random.uniform(low, high, rows)
    return np.vander(x, degree + 1, increasing=True), np.sin(x) + noise * random.normal(size=rows)


@pytest.mark.parametrize(("degree", "rtol"), [(2, 1e-14), (5, 1e-14), (8, 1e-12), (10, 1e-9)])
@pytest.mark.parametrize("weighted", [False, True])
def test_polynomials_keep_their_digits(degree, rtol, weighted):
    x, y = powers(degree)
    w = np.random.default_rng(1).integers(1, 5, len(y)) ** 2.0 if weighted else None
    fit = bh.ols("y ~ X", {"y": y, "X": x[:, 1:], "w": w}, weights="w" if weighted else None)
    coef, se, ssr = exact(x, y, w)
    assert fit.dropped == []
    np.testing.assert_allclose(fit.coef, coef, rtol=rtol)
    np.testing.assert_allclose(fit.se, se, rtol=rtol)
    np.testing.assert_allclose(fit.ss_resid, ssr, rtol=rtol)


def test_a_huge_residual_does_not_blur_small_coefficients():
    x = np.vander(np.arange(21.0), 6, increasing=True)
    y = x.sum(axis=1) + np.rint(2e7 * np.random.default_rng(0).normal(size=21))
    fit = bh.ols("y ~ X", {"y": y, "X": x[:, 1:]})
    np.testing.assert_allclose(fit.coef, exact(x, y)[0], rtol=1e-14)


def test_an_exact_polynomial_is_found_exactly():
    x = np.arange(21.0)
    terms = " + ".join(f"I(x**{p})" for p in range(1, 6))
    fit = bh.ols(f"y ~ {terms}", {"x": x, "y": sum(x**p for p in range(6))})
    assert fit.coef.tolist() == [1.0] * 6
    assert (fit.ss_resid, fit.r2, fit.se.max()) == (0.0, 1.0, 0.0)


@pytest.mark.parametrize(
    ("degree", "noise", "rtol"), [(4, 0.01, 1e-10), (10, 0.01, 1e-8), (1, 0, 1e-12)]
)
def test_large_data_is_as_accurate(degree, noise, rtol):
    x, y = powers(degree, noise=noise)
    y = y if noise else 3 + 2 * x[:, 1] + 1e-6 * y
    copies = 40_000 if degree == 1 else 8_000
    fit = bh.ols("y ~ X", {"y": np.tile(y, copies), "X": np.tile(x[:, 1:], (copies, 1))})
    coef, _, ssr = exact(x, y)
    assert fit.dropped == []
    np.testing.assert_allclose(fit.coef, coef, rtol=rtol)
    np.testing.assert_allclose(fit.ss_resid / copies, ssr, rtol=1e-8)


@pytest.mark.parametrize("vcov", ["HC1", "HC3", bh.Cluster("g")])
def test_robust_errors_and_predictions_survive_ill_conditioning(vcov):
    random = np.random.default_rng(2)
    data = pd.DataFrame({"year": 1960.0 + np.arange(120) % 61, "g": np.arange(120) % 9})
    data["y"] = random.normal(size=120)
    raw = bh.ols("y ~ year + I(year**2) + I(year**3)", data, vcov)
    shifted = bh.ols("y ~ I(year - 1990) + I((year - 1990)**2) + I((year - 1990)**3)", data, vcov)
    assert raw.se.iloc[-1] == pytest.approx(shifted.se.iloc[-1], rel=1e-9)
    assert raw.f_test().stat == pytest.approx(shifted.f_test().stat, rel=1e-7)
    pd.testing.assert_frame_equal(
        raw.predict(data, "confidence"), shifted.predict(data, "confidence"), atol=1e-8
    )


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([30, 3000]), st.integers(2, 6))
def test_rank_does_not_depend_on_units_or_shifts(seed, rows, k):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, k)) + random.choice([0, 10, 1e4], k)
    x = np.insert(x, 2, x[:, :2] @ random.normal(size=2) + random.normal(), axis=1)
    x *= 10.0 ** random.integers(-30, 30, k + 1)
    with pytest.warns(bh.CollinearityWarning):
        fit = bh.ols("y ~ X", {"y": random.normal(size=rows), "X": x})
    assert fit.dropped == ["X[2]"]


@pytest.mark.parametrize("rows", [200, 700_000])
def test_a_float32_total_is_collinear_with_its_parts(rows):
    random = np.random.default_rng(3)
    a, b, y = (100 + random.normal(size=(3, rows))).astype("f4")
    with pytest.warns(bh.CollinearityWarning, match=r"total = a \+ b\.$"):
        fit = bh.ols("y ~ a + b + total", {"y": y, "a": a, "b": b, "total": a + b})
    assert fit.dropped == ["total"]


@pytest.mark.parametrize("rows", [200, 700_000])
def test_a_nearly_collinear_column_is_kept(rows):
    random = np.random.default_rng(4)
    a, b, u = random.normal(size=(3, rows))
    data = {"y": a + b + u, "a": a, "close": a + 1e-9 * b}
    with warnings.catch_warnings(action="error"):
        fit = bh.ols("y ~ a + close", data)
    apart = bh.ols("y ~ a + I(close - a)", data)
    assert fit.coef["close"] == pytest.approx(apart.coef.iloc[-1], rel=1e-9)


def test_dependencies_are_shown_in_the_users_units(wage1):
    data = wage1.assign(male=1 - wage1.female, zero=0.0, months=-12.0 * wage1.educ + 3, five=5)
    with pytest.warns(bh.CollinearityWarning) as caught:
        bh.ols("wage ~ female + male + zero + educ + months + five", data)
    shown = str(caught[0].message)
    assert caught[0].filename == __file__
    for part in ("male = Intercept - female", "zero is always 0", "five = 5 × Intercept"):
        assert part in shown
    assert "months = 3 × Intercept - 12 × educ" in shown


def test_what_is_undefined_for_a_constant_outcome_is_nan(wage1):
    fit = bh.ols("y ~ educ", wage1.assign(y=0.1))
    assert fit.coef.tolist() == [0.1, 0.0]
    assert np.isnan([fit.r2, fit.adj_r2, fit.stat["educ"], fit.pvalue["educ"], fit.loglik]).all()
    assert "NaN" in str(fit)


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_units_that_cannot_be_squared_are_refused(wage1, unit):
    with pytest.raises(bh.DataError, match=r"'x'.*units"):
        bh.ols("wage ~ x", wage1.assign(x=wage1.educ * unit))


def test_the_kernel_sets_the_last_digits_of_large_fits_right():
    """Whole numbers below 2^22, so that int64 gives the cross-products exactly."""
    random = np.random.default_rng(3)
    shared = random.normal(size=(200_000, 1))
    x = np.rint(2**17 * (8 + shared + 0.1 * random.normal(size=(200_000, 3))))
    y = np.rint(x.sum(axis=1) + 2**17 * (1 + random.normal(size=200_000)))
    z = np.column_stack([np.ones(len(y)), x, y]).astype(np.int64)
    table = (z.T @ z).astype(object) * Fraction(1)
    for j in range(4):
        table[j] = table[j] / table[j, j]
        others = np.arange(5) != j
        table[others] -= np.outer(table[others, j], table[j])
    fit = bh.ols("y ~ X", {"y": y, "X": x})
    np.testing.assert_allclose(fit.coef, table[:4, 4].astype(float), rtol=1e-14)
