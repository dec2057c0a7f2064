"""A small untidy panel, the ways to stream it, and what it means for two fits to agree."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh

C = bh.Cluster

MODELS = {
    "plain": (bh.ols, "y ~ z", {}),
    "factor": (bh.ols, "y ~ x + g + i(year, z, ref=2003)", {"vcov": "HC3", "weights": "w"}),
    "clustered": (bh.ols, "y ~ x + log(z)", {"vcov": C("name"), "freq": "f"}),
    "two-way": (bh.ols, "y ~ x", {"vcov": C("state", "year")}),
    "one effect": (bh.ols, "y ~ x + g | name", {"vcov": C("state"), "freq": "f"}),
    "crossed": (bh.ols, "y ~ x | big", {"vcov": C("year")}),
    "leverage": (bh.ols, "y ~ x | firm", {"vcov": "HC2", "weights": "w"}),
    "effects": (bh.ols, "y ~ scale(x) + poly(z, 2) | firm + year^state", {"vcov": C("firm")}),
    "slopes": (bh.ols, "y ~ x | state[z] + year", {"vcov": "HC2"}),
    "splines": (bh.ols, "y ~ bs(x, df=5) + cr(z, df=4, constraints='center')", {"freq": "f"}),
    "iv": (bh.iv, "y ~ g | firm | x ~ z + v", {"vcov": C("state")}),
    "liml": (bh.iv, "y ~ 1 + [x ~ z + v]", {"method": "liml", "weights": "w"}),
    "gmm": (bh.iv, "y ~ g + [x ~ z + v]", {"method": "gmm"}),
    "quantile": (bh.quantile, "y ~ x + z", {"tau": 0.3}),
    "quantile clustered": (bh.quantile, "y ~ x", {"vcov": C("state"), "weights": "w"}),
}


def panel(rows=600, seed=0):
    """Gaps, zero weights, singletons, huge identifiers, and a level only in its last rows."""
    random = np.random.default_rng(seed)
    firm = random.integers(0, rows // 4, rows)
    z, v, u = random.uniform(0.5, 2, rows), *random.normal(size=(2, rows))
    frame = pd.DataFrame({"z": z, "v": v, "x": 2 * z + v + u, "firm": firm, "state": firm % 7})
    frame["y"] = 1000 + frame.x + firm % 5 + u + z * random.normal(size=rows)
    frame["w"] = random.integers(0, 9, rows) * 0.7
    frame["f"] = random.integers(1, 3, rows)
    frame["year"] = random.integers(2000, 2005, rows)
    frame["name"] = [f"firm {n}" for n in firm]
    frame["big"] = 2**59 + firm**5
    frame["g"] = random.choice(["d", "c", "b"], rows)
    frame.loc[rows - 30 :, "g"] = "a"
    frame.loc[random.choice(np.arange(rows // 2, rows), 12), "x"] = np.nan
    frame.loc[random.choice(rows, 5), "g"] = None
    return frame


def write_parts(frame, folder, cuts=(200, 400), ending="parquet", **options):
    """Write `frame` cut at `cuts`, and give the glob."""
    folder.mkdir(exist_ok=True)
    for at, (start, stop) in enumerate(itertools.pairwise([0, *cuts, len(frame)])):
        write = getattr(frame[start:stop], f"to_{ending.partition('.')[0]}")
        write(folder / f"part-{at}.{ending}", index=False, **options)
    return str(folder / f"*.{ending}")


def stream(kind, frame, folder, cuts=(200, 400), group=None):
    """`frame` as one kind of stream."""
    if kind == "csv":
        return write_parts(frame, folder, cuts, "csv")
    files = write_parts(frame, folder, cuts, row_group_size=group)
    if kind == "polars":
        return pytest.importorskip("polars").scan_parquet(files)
    if kind == "duckdb":
        return pytest.importorskip("duckdb").connect().read_parquet(files, union_by_name=True)
    return files


def fit(model, data):
    estimator, formula, options = MODELS[model]
    return estimator(formula, data, **options)


def is_streamed(fitted):
    return fitted._estimate.problem.sample.source.streamed


def assert_same(found, expected):
    assert list(found.coef.index) == list(expected.coef.index)
    assert vars_of(found.sample) == vars_of(expected.sample)
    assert_allclose(found.coef, expected.coef, rtol=1e-9, atol=1e-9 * expected.se.min())
    assert_allclose(found.se, expected.se, rtol=1e-9)
    assert_allclose(found.dof, expected.dof, rtol=1e-9)
    assert found.statistics() == pytest.approx(expected.statistics(), rel=1e-9)
    pd.testing.assert_series_equal(
        found.resid, expected.resid, rtol=0, atol=1e-9, check_index_type=False
    )


def vars_of(counts):
    return counts.read, counts.used, counts.dropped, counts.missing
