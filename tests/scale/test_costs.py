"""The passes that a fit makes, what it holds, and what it refuses to hold."""

import pickle

import numpy as np
import pytest
from scale.panels import MODELS, C, fit, panel, write_parts

import betahat as bh

DATA = panel().dropna().assign(t=lambda frame: np.arange(len(frame)))


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ x", {}, ["x y"]),
        ("y ~ I(year - 2000)", {}, ["y year"]),
        ("y ~ x", {"vcov": "HC1"}, ["x y", "x y"]),
        ("y ~ x", {"vcov": C("firm")}, ["firm", "x y", "firm x y"]),
        ("y ~ x + g", {"weights": "z", "vcov": C("firm")}, ["firm g z", "g x y z", "firm g x y z"]),
        ("y ~ x | state", {"vcov": C("state")}, ["state", *["state x y"] * 3]),
    ],
)
def test_each_pass_reads_only_its_columns(formula, options, expected, tmp_path, passes):
    bh.ols(formula, write_parts(DATA.assign(y=DATA.y - 1000), tmp_path), **options)
    assert [" ".join(sorted(read)) for read in passes] == expected


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"effects", "slopes"}))
def test_a_streamed_model_asks_for_nothing_by_row(model, tmp_path, monkeypatch):
    files = write_parts(panel(1200), tmp_path)
    monkeypatch.setenv("BETAHAT_MEMORY_GB", "0")
    fitted = fit(model, files)
    assert "Observations" in str(fitted)
    assert sum(map(len, fitted.resid_batches())) == fitted.sample.used


def test_a_fit_with_one_effect_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (1_000, 20_000):
        files = write_parts(panel(rows), tmp_path / str(rows).zfill(5))
        sizes.append(len(pickle.dumps(bh.ols("y ~ x | state", files, vcov="HC2", weights="w"))))
    assert sizes[1] < sizes[0] + 1000


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda d: bh.ols("y ~ x | firm + year", d), "Absorbing firm \\+ year"),
        (lambda d: bh.ols("y ~ lag(x, time=t)", d), r"lag\(x"),
        (lambda d: bh.ols("y ~ x", d, vcov=bh.NeweyWest(time="t", lag=1)), "NeweyWest"),
        (lambda d: bh.ols("y ~ x | state", d, vcov=C("year", kind="CR2")), "CR2"),
        (lambda d: bh.gls("y ~ x", d, errors=bh.Variance("z")), "gls"),
        (lambda d: bh.ols("y ~ x", d).resid, "resid_batches"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(call, name, tmp_path, monkeypatch):
    monkeypatch.setenv("BETAHAT_MEMORY_GB", "1e-9")
    with pytest.raises(bh.DataError, match=f"{name}.*BETAHAT_MEMORY_GB"):
        call(write_parts(DATA, tmp_path))


def test_a_wrong_allowance_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("BETAHAT_MEMORY_GB", "lots")
    with pytest.raises(bh.OptionError, match="BETAHAT_MEMORY_GB"):
        bh.ols("y ~ x | firm + year", write_parts(DATA, tmp_path))
