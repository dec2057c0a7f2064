"""LazyFrames and DuckDB relations, which may not give the same rows twice."""

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scale.panels import C, assert_same, panel, stream

import betahat as bh

duckdb, pl = pytest.importorskip("duckdb"), pytest.importorskip("polars")
DATA = panel()


def test_a_relation_that_can_be_read_once_is_read_once():
    relation = duckdb.connect().from_arrow(pa.Table.from_pandas(DATA).to_reader(100))
    found = bh.ols("y ~ x | firm", relation, vcov=C("state"))
    assert_same(found, bh.ols("y ~ x | firm", DATA, vcov=C("state")))
    for again in (lambda: bh.ols("y ~ x", relation), lambda: found.with_vcov(C("year"))):
        with pytest.raises(bh.DataError, match="only once"):
            again()


def test_an_iterator_is_refused_before_it_is_touched():
    reader, frames = pa.Table.from_pandas(DATA).to_reader(100), iter([DATA])
    for data in (reader, frames):
        with pytest.raises(bh.DataError, match="only once"):
            bh.ols("y ~ x", data)
    assert reader.read_all().num_rows == len(next(frames)) == len(DATA)


def test_rows_that_come_in_another_order_are_lined_up():
    relation = duckdb.connect().from_df(DATA).order("random()")
    found = bh.ols("y ~ x + g | firm + year", relation).with_vcov(C("state"))
    assert_allclose(found.se, bh.ols("y ~ x + g | firm + year", DATA, vcov=C("state")).se, 1e-9)


def test_a_random_query_is_one_sample_in_every_pass():
    relation = duckdb.connect().from_df(DATA).project("z, firm, random() AS y")
    found = bh.ols("y ~ z", relation, vcov="HC1")
    assert (found.resid**2).sum() == pytest.approx(found.ss_resid)
    with pytest.raises(bh.DataError, match="not those of the fit"):
        found.with_vcov(C("firm"))


@pytest.mark.parametrize("name", ['a"; DROP TABLE t; --', "a.b", "^z$", "*"])
def test_a_name_is_never_sql_or_a_pattern(name):
    data = DATA[["y", "z", "v"]].rename(columns={"v": name})
    for query in (duckdb.connect().from_df(data), pl.from_pandas(data).lazy()):
        assert_same(bh.ols(f"y ~ `{name}`", query), bh.ols(f"y ~ `{name}`", data))


def test_levels_are_ordered_as_in_an_eager_frame():
    for kind in (pl.Categorical, pl.Enum(list("cdab"))):
        frame = pl.from_pandas(DATA).with_columns(pl.col("g").cast(kind))
        assert_same(bh.ols("y ~ g", frame.lazy()), bh.ols("y ~ g", frame))


def test_decimals_are_numbers_and_identifiers():
    relation = duckdb.connect().from_df(DATA).project("y, year::DECIMAL(9, 2) x, big::HUGEINT big")
    expected = bh.ols("y ~ x | big", DATA.assign(x=DATA.year))
    assert_same(bh.ols("y ~ x | big", relation), expected)


@pytest.mark.parametrize("kind", ["polars", "duckdb"])
def test_a_corrupt_file_behind_a_query_is_named(kind, tmp_path):
    query, path = stream(kind, DATA, tmp_path), tmp_path / "part-1.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 300 + content[304:])
    with pytest.raises(bh.DataError, match=r"part-1\.parquet"):
        bh.ols("y ~ z", query)


def test_a_query_that_fails_or_is_empty_says_so():
    frame = pl.from_pandas(DATA).lazy()
    with pytest.raises(bh.DataError, match=r"LazyFrame.*nothing"):
        bh.ols("y ~ x", frame.filter(pl.col("nothing") > 0))
    with pytest.raises(bh.DataError, match="no rows"):
        bh.ols("y ~ x", frame.filter(pl.col("z") < 0))
