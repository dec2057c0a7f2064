"""Residuals and predictions in batches, and in a Parquet file."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scale.panels import fit, panel, stream, write_parts

import betahat as bh
from betahat.sources import memory

DATA = panel()


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_ROWS", 64)


@pytest.mark.parametrize("model", ["effects", "iv", "quantile", "gls"])
@pytest.mark.parametrize("streamed", [False, True])
def test_batches_are_the_residuals_in_pieces(model, streamed, tmp_path):
    data = DATA.assign(t=np.arange(len(DATA)))
    given = write_parts(data, tmp_path) if streamed else data.set_index(data.index * 2)
    fitted = (
        bh.gls("y ~ x", given, errors=bh.AR1(time="t")) if model == "gls" else fit(model, given)
    )
    batches = list(fitted.resid_batches(keep=["big", "y"]))
    found = pd.concat(batches)
    assert len(batches) > 3 and list(found) == ["big", "y", "fitted", "resid"]
    assert found.index.equals(fitted.resid.index)
    assert_allclose(found.resid, fitted.resid, atol=1e-10)
    assert_allclose(found.fitted + found.resid, found.y, rtol=1e-14)
    assert found.big.tolist() == data.big[found.index // (1 if streamed else 2)].tolist()


@pytest.mark.parametrize("kind", ["parquet", "csv", "duckdb"])
@pytest.mark.filterwarnings("ignore:This prediction interval is for a row of weight 1")
def test_files_hold_what_the_batches_do(kind, tmp_path):
    data = stream(kind, DATA, tmp_path / "data")
    fitted = fit("factor", data)
    fitted.write_resid(tmp_path / "resid.parquet", keep="name")
    found = pd.read_parquet(tmp_path / "resid.parquet")
    assert found.index.name == "row" and found.index.tolist() == fitted.resid.index.tolist()
    assert found.name.tolist() == DATA.name[found.index].tolist()
    assert_allclose(found.resid, fitted.resid, atol=1e-10)
    fitted.write_predictions(data, tmp_path / "new.parquet", "prediction", 0.9, keep=["g", "big"])
    found = pd.read_parquet(tmp_path / "new.parquet")
    assert_allclose(found[["fit", "lower", "upper"]], fitted.predict(DATA, "prediction", 0.9))
    assert found.big.tolist() == DATA.big.tolist()


def test_a_failure_leaves_the_old_file(tmp_path):
    target = tmp_path / "out" / "new.parquet"
    target.parent.mkdir()
    target.write_bytes(b"old")
    new = write_parts(DATA.assign(g=DATA.g.mask(DATA.index == 599, "unseen")), tmp_path)
    with pytest.raises(bh.DataError, match="unseen"):
        bh.ols("y ~ g", DATA).write_predictions(new, target)
    assert os.listdir(target.parent) == ["new.parquet"] and target.read_bytes() == b"old"


def test_one_warning_serves_all_the_batches():
    with pytest.warns(bh.CollinearityWarning):
        fitted = bh.ols("y ~ z + v", DATA.assign(v=2 * DATA.z))
    with pytest.warns(bh.BetahatWarning, match="break a dependency") as warnings:
        list(fitted.predict_batches(DATA))
    assert len(warnings) == 1


def test_wrong_arguments_are_refused_at_once(tmp_path):
    fitted = fit("plain", DATA.assign(resid=0))
    for call in (
        lambda: fitted.resid_batches(keep=3),
        lambda: fitted.resid_batches(keep="resid"),
        lambda: fitted.write_resid(tmp_path / "resid.csv"),
        lambda: fitted.predict_batches(DATA, interval="wide"),
        lambda: fit("quantile", DATA).predict_batches(DATA, interval="prediction"),
    ):
        with pytest.raises(bh.OptionError):
            call()
    with pytest.raises(bh.FormulaError, match="Did you mean 'firm'"):
        fitted.resid_batches(keep="frim")
