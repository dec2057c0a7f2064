"""Identifiers and factors of every type, in a fit and in the rows that it predicts."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import betahat as bh

RANDOM = np.random.default_rng(0)
GROUP = pd.Series(RANDOM.permutation(60) % 2)
DATA = pd.DataFrame({"y": RANDOM.normal(size=60) + GROUP, "x": RANDOM.normal(size=60)})
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(GROUP, "D")
TENTHS = (GROUP + 1) / 10
FORMULAS = ["y ~ x | v", "y ~ x + C(v)"]


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS, DAYS.dt.date.astype("date32[pyarrow]")),
        (DAYS.dt.date, DAYS.astype("M8[s]")),
        (GROUP, GROUP == 1),
        (GROUP, GROUP * 1.0),
        (GROUP + 9, (GROUP + 9).map("{:02d}".format)),
        (GROUP == 1, (GROUP == 1).astype(str)),
        (DAYS, DAYS.astype(str)),
        (GROUP + 2**60, (GROUP + 2**60).astype(str)),
        (TENTHS, TENTHS.astype("f4")),
        (TENTHS, TENTHS.map(lambda value: Decimal(str(value)))),
        (GROUP.astype(str), GROUP.astype(str).astype("category")),
        (GROUP + 2**60, (GROUP + 2**60).astype(object)),
    ],
)
def test_equal_labels_match_across_types(formula, first, second):
    for known, new in ((first, second), (second, first)):
        fit = bh.ols(formula, DATA.assign(v=known))
        np.testing.assert_allclose(fit.predict(DATA.assign(v=new)), fit.fitted)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(
    ("known", "new", "message"),
    [
        (GROUP, GROUP.map({0: "no", 1: "yes"}), "cannot be matched"),
        (GROUP + 2**60, GROUP + 2.0**60, "too few digits"),
    ],
)
def test_labels_that_cannot_be_compared_are_refused(formula, known, new, message):
    with pytest.raises(bh.DataError, match=f"'v'.*{message}"):
        bh.ols(formula, DATA.assign(v=known)).predict(DATA.assign(v=new))


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_level_typed_in_two_ways_is_refused(formula):
    with pytest.raises(bh.DataError, match="both as text and as a number"):
        bh.ols(formula, DATA.assign(v=[1, "1", 2] * 20))


@pytest.mark.parametrize("kind", [pl.Int128, pl.Time, pl.Binary])
def test_polars_identifiers(kind):
    frame = pl.from_pandas(DATA.assign(v=GROUP)).with_columns(pl.col("v").cast(kind))
    assert bh.ols(FORMULAS[0], frame).se.equals(bh.ols(FORMULAS[0], DATA.assign(v=GROUP)).se)


def test_intervals_are_sorted():
    bands = pd.arrays.IntervalArray.from_tuples([(5, 10), (0, 5), (10, 20)] * 20)
    assert list(bh.ols("y ~ v", DATA.assign(v=bands)).coef.index[1:]) == [
        "v[T.(5, 10]]",
        "v[T.(10, 20]]",
    ]


def test_measurements_in_a_categorical_do_not_become_dummies():
    with pytest.raises(bh.DataError, match=r"'\?'"):
        bh.ols("y ~ v", DATA.assign(v=pd.Categorical(["?", *DATA.x[1:].astype(str)])))


def test_an_integer_past_float64_is_refused():
    with pytest.raises(bh.DataError, match="'v'"):
        bh.ols("y ~ v", {"y": DATA.y, "v": np.array([10**400, *range(59)], object)})


def test_index_levels_serve_as_columns():
    flat = DATA.assign(firm=GROUP, year=np.arange(60))
    fit = bh.ols("y ~ . | firm", flat.set_index(["firm", "year"]))
    assert fit.coef.equals(bh.ols("y ~ x | firm", flat).coef)
    assert fit.with_vcov(bh.Cluster("year")).dof["x"] == 59


def test_what_a_fit_does_not_define_says_what_to_use():
    fit = bh.quantile("y ~ x", DATA)
    assert not hasattr(fit, "diagnostics")
    with pytest.raises(bh.OptionError, match="Bootstrap"):
        fit.wild_bootstrap("x = 0")
