"""A stream gives what the same rows give in memory, however it is cut up."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scale.panels import MODELS, C, assert_same, fit, is_streamed, panel, stream, write_parts

import betahat as bh
from betahat.sources import memory
from betahat.sources.streams import scan, source, spool

pytestmark = pytest.mark.filterwarnings("ignore:The covariance matrix was not positive")

KINDS = ("parquet", "csv", "polars", "duckdb")
DATA = panel()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_streams_from_parquet(model, tmp_path):
    found = fit(model, stream("parquet", DATA, tmp_path))
    assert is_streamed(found)
    assert_same(found, fit(model, DATA))


@settings(max_examples=20)
@given(
    st.sampled_from(list(MODELS)),
    st.sampled_from(KINDS),
    st.lists(st.integers(0, 400), max_size=3).map(sorted),
    st.sampled_from([25, 64, 1000]),
    st.sampled_from([70, 1000]),
    st.integers(1, 3),
    st.integers(0, 3),
)
def test_sources_blocks_partitions_and_threads(
    tmp_path_factory, model, kind, cuts, block, group, threads, seed
):
    data = panel(400, seed)
    expected = fit(model, data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "BLOCK_ROWS", block)
        patch.setattr(scan, "PART_ROWS", 100)
        patch.setattr(spool, "HELD_BYTES", 4000)
        patch.setenv("BETAHAT_THREADS", str(threads))
        found = fit(model, stream(kind, data, tmp_path_factory.mktemp("parts"), cuts, group))
        assert is_streamed(found)
        assert_same(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_no_digit_depends_on_the_threads(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_ROWS", 64)
    data, fits = stream(kind, DATA, tmp_path), []
    for threads in ("1", "3"):
        monkeypatch.setenv("BETAHAT_THREADS", threads)
        fits.append(fit("one effect", data).tidy())
    pd.testing.assert_frame_equal(*fits, check_exact=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_stream_is_loaded_and_can_still_be_widened(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "LOADED_CELLS", 2**22)
    found, expected = fit("factor", stream(kind, DATA, tmp_path)), fit("factor", DATA)
    assert not is_streamed(found)
    assert_same(found.with_vcov(C("big")), expected.with_vcov(C("big")))


@pytest.mark.parametrize("kind", KINDS)
def test_later_work_on_a_stream(kind, tmp_path):
    data = stream(kind, DATA, tmp_path)
    found, expected = fit("crossed", data), fit("crossed", DATA)
    assert_same(found.with_vcov(C("name")), expected.with_vcov(C("name")))
    assert_allclose(found.predict(data), expected.predict(DATA), rtol=1e-12)
    assert_allclose(found.leverage, expected.leverage, rtol=1e-9)
    pd.testing.assert_series_equal(
        found.fixef()["big"], expected.fixef()["big"], check_index_type=False
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda d: bh.ols("y ~ x | state", d, vcov=C("state", kind="CR2")),
        lambda d: bh.ols("y ~ x", d, vcov=C("firm", "year")),
        lambda d: bh.ols("y ~ x", d, vcov=bh.DriscollKraay(time="year", lag=1)),
        lambda d: bh.ols("y ~ x", d, vcov=bh.Bootstrap(reps=20, cluster="big", seed=1)),
        lambda d: bh.ols("y ~ lag(z, time=t) + g", d),
        lambda d: bh.ols("y ~ rank(z) + x", d, context={"rank": lambda z: z.argsort().argsort()}),
        lambda d: bh.gls("y ~ x", d, errors=bh.Variance("z")),
        lambda d: bh.gls("y ~ x", d, errors=bh.AR1(time="t")),
        lambda d: bh.fit_many(["y ~ x", "y ~ x + g"], d, by="year")[3],
    ],
)
def test_what_needs_every_row_is_loaded_where_it_fits(call, tmp_path):
    data = DATA.assign(t=np.arange(len(DATA)))
    assert_same(call(write_parts(data, tmp_path)), call(data))


@pytest.mark.parametrize(
    "term",
    [
        "bs(t, df=6)",
        "bs(t, df=3)",
        "bs(t, df=40, degree=1)",
        "bs(t, knots=[-1, 1], degree=2)",
        "bs(t, df=5, lower_bound=-2, upper_bound=2, extrapolation='clip')",
        "bs(t, df=5, lower_bound=-2, upper_bound=2, extrapolation='extend')",
        "cr(t, df=5)",
        "cc(t, df=4, constraints='center')",
        "cr(t, knots=[0.5], lower_bound=-2, extrapolation='clip', constraints='center')",
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
def test_splines_find_the_same_knots(term, tmp_path):
    data = DATA.assign(t=(DATA.x - 2.5).round(2))  # with ties, gaps and both signs
    found = bh.ols(f"y ~ {term}", write_parts(data, tmp_path), freq="f")
    assert is_streamed(found)
    assert_same(found, bh.ols(f"y ~ {term}", data, freq="f"))


@pytest.mark.parametrize(
    "labels",
    [
        lambda n: pd.array(np.where(n == 3, None, 2**62 + n), "Int64"),
        lambda n: n.astype(np.uint64) + np.uint64(2**63 + 5),
        lambda n: -(n.astype(np.int64) * 2**22),
        lambda n: n.astype(np.int8),
        lambda n: n / 4 - 1,
        lambda n: n % 2 == 0,
        lambda n: pd.Timestamp("2020-01-01") + pd.to_timedelta(n, "D"),
        lambda n: (pd.Timestamp("2020-01-01") + pd.to_timedelta(n, "D")).date,
        lambda n: pd.Categorical.from_codes(n, list("gfedcbaz")),
        lambda n: np.array(["", "é", "e", "ab", "ba", "a" * 99, "a" * 100])[n],
    ],
)
def test_identifiers_of_every_type(labels, tmp_path):
    data = DATA.assign(k=labels(DATA.state.to_numpy()))
    files = write_parts(data, tmp_path)
    assert_same(bh.ols("y ~ x | k", files, vcov=C("k")), bh.ols("y ~ x | k", data, vcov=C("k")))
    assert_same(bh.ols("y ~ C(k)", files), bh.ols("y ~ C(k)", data))


@pytest.mark.parametrize("kind", KINDS)
def test_a_late_gap_in_integers_is_found(kind, tmp_path):
    data = DATA.assign(n=pd.array(DATA.year, "Int64"))
    data.loc[555, "n"] = None
    assert_same(bh.ols("y ~ z | n", stream(kind, data, tmp_path)), bh.ols("y ~ z | n", data))


def test_a_gap_that_no_footer_tells_of_is_found(tmp_path):
    data = DATA.assign(n=pd.array(DATA.year, "Int64"))
    data.loc[555, "n"] = None
    files = write_parts(data, tmp_path, write_statistics=False)
    assert_same(bh.ols("y ~ n", files, vcov=C("firm")), bh.ols("y ~ n", data, vcov=C("firm")))
    assert_same(bh.ols("y ~ C(n)", files), bh.ols("y ~ C(n)", data))
    coded = bh.File(write_parts(data.fillna({"n": -99}), tmp_path), missing=[-99])
    assert_same(bh.ols("y ~ C(n)", coded), bh.ols("y ~ C(n)", data))


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_holds_no_rows_and_says_when_it_needs_them(kind, tmp_path):
    original = fit("one effect", stream(kind, DATA, tmp_path))
    copy = pickle.loads(pickle.dumps(original))
    assert str(copy) == str(original)
    assert_allclose(copy.predict(DATA), original.predict(DATA))
    if kind in ("parquet", "csv"):
        assert_same(copy, original)
    else:
        with pytest.raises(bh.DataError, match="pickled fit"):
            _ = copy.resid
