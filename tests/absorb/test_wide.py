"""Wide dummies beside absorbed effects, which large fits never make dense."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.design import sample
from betahat.numerics import products, wide


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(1500), 15)
    start = random.integers(2, 14, 100)[unit]
    frame = pd.DataFrame({"unit": unit, "year": year, "t": year - start, "state": unit % 7})
    frame["g"] = np.where(unit == 5, 30, random.integers(0, 20, 1500))  # the last is absorbed
    frame["x"], frame["z"], frame["e"] = random.normal(size=(3, 1500))
    frame["big"] = 1e6 * random.normal(size=100)[unit] + random.normal(size=1500)
    frame["w"], frame["y"] = random.lognormal(size=1500), frame.x + frame.e * (1 + frame.g / 9)
    return frame[random.random(1500) < 0.9]


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "model",
    [
        "y ~ x + big + C(g) | unit",
        "y ~ i(t, ref=-1) + x | unit + year",  # all are treated, so one period is collinear
        "y ~ C(g) + C(g):z | unit[x] + state^year",
    ],
)
def test_sums_by_level_give_what_dense_rows_give(data, model, weights, monkeypatch):
    options = [
        "iid",
        "HC1",
        bh.Cluster("unit"),
        bh.Cluster("unit^g"),
        bh.Cluster("state", kind="CR3"),
    ]
    expected = [bh.ols(model, data, vcov, weights) for vcov in options]
    monkeypatch.setattr(sample, "COMPILED_CELLS", 0)
    monkeypatch.setattr(products, "_FEW_NETTED", 0)
    monkeypatch.setattr(wide, "_SUMMED", 0)
    monkeypatch.setattr(wide.CompiledReader, "_gram", _raw_only(wide.CompiledReader._gram))
    for vcov, dense in zip(options, expected):
        fit = bh.ols(model, data, vcov, weights)
        assert list(fit.coef.index) == list(dense.coef.index)
        np.testing.assert_allclose(fit.coef, dense.coef, atol=1e-9)
        np.testing.assert_allclose(fit.vcov, dense.vcov, rtol=1e-7, atol=1e-11)
    np.testing.assert_allclose(fit.resid, dense.resid, atol=1e-8)


def _raw_only(gram):
    def checked(self, *arguments):
        assert not isinstance(self, wide.WideReader)
        return gram(self, *arguments)

    return checked
