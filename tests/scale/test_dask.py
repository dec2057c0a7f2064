"""Dask frames, on a real cluster of worker processes."""

import decimal
import io
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scale.panels import C, assert_same, fit, panel, write_parts

import betahat as bh

dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
DATA = panel()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def threads():
    """Dask's own threads, even while the cluster is up."""
    with dask.config.set(scheduler="threads"):
        yield


@pytest.mark.parametrize("model", ["one effect", "slopes", "quantile"])
def test_a_cluster_gives_the_same_answers(client, model):
    data = DATA.set_index(DATA.index * 3)
    assert_same(fit(model, dd.from_pandas(data, npartitions=3)), fit(model, data))


@pytest.mark.parametrize("model", ["factor", "crossed", "splines", "iv", "gmm"])
def test_any_partitioning_gives_the_same_answers(threads, model):
    frame = dd.from_pandas(DATA, npartitions=1 + len(model) % 6)
    rows = DATA[(DATA.index < 100) | (DATA.index > 260)] if len(model) % 2 else DATA
    if len(model) % 2:  # which leaves some partitions empty
        frame = frame.map_partitions(lambda part: part[part.index.isin(rows.index)])
    assert_same(fit(model, frame), fit(model, rows))


@pytest.mark.parametrize("model", ["leverage", "one effect"])
def test_no_row_reaches_the_driver(client, model, tmp_path, monkeypatch):
    gather, sizes = client.gather, []
    data = panel(30_000).assign(firm=lambda d: d.firm % 20, name=lambda d: d.state.astype(str))

    def measured(*arguments, **options):
        results = gather(*arguments, **options)
        sizes.append(len(pickle.dumps(results)))
        return results

    frame = dd.read_parquet(write_parts(data, tmp_path, (10_000,)))
    monkeypatch.setattr(client, "gather", measured)
    fit(model, frame)
    assert sizes and max(sizes) < 20_000  # one column of the data takes 240,000 bytes


def test_later_work_and_batches(client, tmp_path):
    frame = dd.from_pandas(DATA, npartitions=3)
    found, expected = fit("effects", frame), fit("effects", DATA)
    frame["y"] = 0.0  # this changes the frame in place
    assert_same(found.with_vcov(C("name")), expected.with_vcov(C("name")))
    assert_allclose(found.predict(frame), expected.predict(DATA), rtol=1e-9)
    found.write_resid(tmp_path / "resid.parquet", keep="name")
    assert_allclose(pd.read_parquet(tmp_path / "resid.parquet").resid, expected.resid, atol=1e-9)
    with pytest.raises(bh.DataError, match="pickled fit"):
        _ = pickle.loads(pickle.dumps(found)).fitted


def test_a_merged_frame(client):
    sizes = pd.DataFrame({"firm": np.arange(150), "size": np.arange(150) ** 0.5})
    left, right = dd.from_pandas(DATA, npartitions=3), dd.from_pandas(sizes, npartitions=2)
    found = bh.ols("y ~ size | state[z]", left.merge(right, broadcast=False), vcov="HC3")
    expected = bh.ols("y ~ size | state[z]", DATA.merge(sizes), vcov="HC3")
    pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-9)


def test_the_bar_counts_partitions(client, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr("betahat.sources.streams.progress.QUIET_SECONDS", 0)
    assert_same(fit("plain", dd.from_pandas(DATA, npartitions=3)), fit("plain", DATA))
    assert "/3" in screen.getvalue() and "partitions" in screen.getvalue()


def test_a_killed_worker_gives_the_same_answer(client, tmp_path):
    driver = os.getpid()

    def die_in_the_second_pass(part):
        if len(part) and part.index[-1] == 599 and os.getpid() != driver:
            visits = len(os.listdir(tmp_path))
            (tmp_path / str(visits)).touch()
            if visits == 1:
                os._exit(1)
        return part

    frame = dd.from_pandas(DATA, npartitions=6)
    found = fit("leverage", frame.map_partitions(die_in_the_second_pass, meta=frame._meta))
    assert len(os.listdir(tmp_path)) > 2
    assert_same(found, fit("leverage", DATA))


@pytest.mark.parametrize("other", [None, DATA.drop(columns="x"), DATA.assign(x="many")])
def test_a_faulty_part_is_named(client, other, tmp_path):
    files, path = write_parts(DATA, tmp_path), tmp_path / "part-1.parquet"
    path.write_bytes(path.read_bytes()[:999]) if other is None else other.to_parquet(path)
    with pytest.raises(bh.DataError, match=r"Partition 1 .*part-1\.parquet"):
        bh.ols("y ~ x", dd.read_parquet(files))


def test_a_changed_file_is_named(threads, tmp_path):
    found = bh.ols("y ~ z", dd.read_parquet(write_parts(DATA, tmp_path)))
    DATA[200:400].assign(y=DATA.y + 1).to_parquet(tmp_path / "part-1.parquet", index=False)
    with pytest.raises(bh.DataError, match=r"part-1\.parquet.* has changed"):
        found.with_vcov("HC1")


def test_a_frame_that_differs_each_time_is_refused(threads):
    frame = dd.from_pandas(DATA, npartitions=2).map_partitions(lambda part: part.sample(frac=1))
    with pytest.raises(bh.DataError, match="persist"):
        bh.ols("y ~ z", frame)
    assert_allclose(bh.ols("y ~ z", frame.persist()).coef, fit("plain", DATA).coef)


def test_types_that_the_frame_does_not_declare(threads):
    data = DATA.assign(z=DATA.z.map(decimal.Decimal), g=DATA.g.astype(object))
    data.loc[:299, "g"] = None
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(data, npartitions=4)
        frame["k"] = frame.state.astype("category")  # its levels are unknown
        frame["firm"] = frame.firm.where(frame.big != data.big[599])  # floats, in some partitions
        formula = "y ~ z + g + k | year"
        assert_same(
            bh.ols(formula, frame, vcov=C("firm")), bh.ols(formula, frame.compute(), vcov=C("firm"))
        )


def test_a_bad_value_is_placed_in_its_partition(client):
    frame = dd.from_pandas(DATA.assign(w=DATA.w.mask(DATA.index == 303, -1)), npartitions=2)
    with pytest.raises(bh.DataError, match="row 3 of partition 1"):
        bh.ols("y ~ z", frame, weights="w")
