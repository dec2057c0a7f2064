"""Globs, lists and partitioned folders, and what can be wrong with them."""

import os
import tempfile

import numpy as np
import pandas as pd
import pytest
from scale.panels import C, assert_same, is_streamed, panel, write_parts

import betahat as bh
from betahat.sources import opening
from betahat.sources.files import lines
from betahat.sources.streams import source, spool

DATA = panel()
ENDINGS = ("parquet", "csv")


def rewrite(frame, folder, ending, at=1):
    getattr(frame, f"to_{ending}")(folder / f"part-{at}.{ending}", index=False)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_partitioned_folder_gives_columns_from_its_names(ending, tmp_path):
    data = DATA.assign(g=DATA.g.replace({"b": "b/c d", "c": "d"}), year=DATA.year.clip(2003))
    for (year, g), part in data.groupby(["year", "g"], dropna=False):
        level = "__HIVE_DEFAULT_PARTITION__" if pd.isna(g) else g.replace("/", "%2F")
        folder = tmp_path / f"year={year}" / f"g={level}"
        folder.mkdir(parents=True)
        rewrite(part.drop(columns=["year", "g"]), folder, ending)
    for name in ("_SUCCESS", ".part-1.crc", "README.md"):
        (tmp_path / name).write_text("no data")
    expected = bh.ols("y ~ x + year + g", data, vcov=C("year"))
    for given in (tmp_path, f"{tmp_path}/**/*.{ending}", f"{tmp_path}/year=*"):
        found = bh.ols("y ~ x + year + g", given, vcov=C("year"))
        pd.testing.assert_frame_equal(found.tidy(), expected.tidy(), rtol=1e-9)
        assert found.sample.missing == expected.sample.missing


def test_parts_come_in_natural_order_and_a_list_in_its_own(tmp_path):
    files = write_parts(DATA, tmp_path, range(50, 600, 50))
    assert_same(bh.ols("y ~ x", files), bh.ols("y ~ x", DATA))
    listed = [tmp_path / "part-11.parquet", str(tmp_path / "part-0.parquet")]
    rows = pd.concat([DATA[550:], DATA[:50]], ignore_index=True)
    assert_same(bh.ols("y ~ x", listed), bh.ols("y ~ x", rows))
    with pytest.raises(bh.DataError, match="count twice"):
        bh.ols("y ~ x", [files, listed[0]])


def test_a_pattern_with_an_extension_skips_nothing_that_it_matches(tmp_path, monkeypatch):
    files = write_parts(DATA, tmp_path)
    (tmp_path / "part-0.parquet").rename(tmp_path / "_first.parquet")
    (tmp_path / "_temporary").mkdir()
    rewrite(DATA, tmp_path / "_temporary", "parquet")
    monkeypatch.chdir(tmp_path)
    patterns = (files, "**/*.parquet", "*", ".")
    assert [bh.ols("y ~ z", pattern).nobs for pattern in patterns] == [600, 600, 400, 400]


@pytest.mark.parametrize("path", ["other/../parts", "other/../parts/*/*.parquet"])
def test_a_path_that_steps_back_keeps_the_folders_columns(path, tmp_path):
    frame = pd.DataFrame({"y": [1.0, 2.0, 4.0, 7.0], "south": [0, 0, 1, 1]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["south"])
    (tmp_path / "other").mkdir()
    assert bh.ols("y ~ south", tmp_path / path).coef["south"] == pytest.approx(4)


def test_a_path_with_brackets_is_no_pattern(tmp_path):
    DATA.to_parquet(tmp_path / "wages[1].parquet")
    assert bh.ols("y ~ z", tmp_path / "wages[1].parquet").nobs == len(DATA)


def test_options_reach_every_part_and_parts_may_be_compressed(tmp_path):
    files = write_parts(DATA, tmp_path, ending="csv.gz", sep=";", decimal=",", na_rep="-99")
    found = bh.ols("y ~ x | name", bh.File(files, missing=[-99]))
    assert_same(found, bh.ols("y ~ x | name", DATA))


@pytest.mark.parametrize("ending", ENDINGS)
def test_one_file_is_read_whole_only_if_it_is_small(ending, tmp_path, monkeypatch):
    rewrite(DATA, tmp_path, ending)
    path, formula = tmp_path / f"part-1.{ending}", "y ~ x + g | big"
    monkeypatch.setattr(source, "LOADED_CELLS", 2**22)
    whole = bh.ols(formula, path)
    monkeypatch.setattr(source, "LOADED_CELLS", 0)
    monkeypatch.setattr(opening, "WHOLE_BYTES", 0)
    monkeypatch.setattr(lines, "STRETCH_BYTES", 10_000)
    streamed = bh.ols(formula, path)
    assert is_streamed(streamed) and not is_streamed(whole)
    assert_same(streamed, whole)


@pytest.mark.parametrize("ending", ["csv", "feather"])
def test_a_large_file_is_loaded_if_the_models_columns_fit(ending, tmp_path, monkeypatch):
    path = tmp_path / f"data.{ending}"
    getattr(DATA, f"to_{ending}")(path)
    monkeypatch.setattr(opening, "WHOLE_BYTES", 0)
    monkeypatch.setattr(source, "LOADED_CELLS", len(DATA) * 3 // 4)
    loaded = bh.ols("y ~ z", path)
    assert not is_streamed(loaded) and is_streamed(bh.ols("y ~ z + x + w", path))
    monkeypatch.setenv("BETAHAT_MEMORY_GB", "1e-5")
    streamed = bh.ols("y ~ z", path)
    assert is_streamed(streamed)
    assert_same(streamed, loaded)


@pytest.mark.parametrize("ending", ENDINGS)
def test_parts_may_differ_in_order_width_and_emptiness(ending, tmp_path):
    data = DATA.assign(x=DATA.x.round(), g=DATA.g.mask(DATA.index < 200))
    files = write_parts(data, tmp_path, (200, 400, 400), ending)
    first = data[:200].astype({"x": "int32", "firm": "float64"}).assign(g=None)
    rewrite(first[first.columns[::-1]], tmp_path, ending, 0)
    assert_same(bh.ols("y ~ x + g | firm", files), bh.ols("y ~ x + g | firm", data))


def test_identifiers_that_turn_to_text_in_a_later_csv(tmp_path):
    data = DATA.assign(k=DATA.state.astype(str))
    data.loc[400:, "k"] = data.k[400:].replace({"1": "01", "2": "X"})
    files = write_parts(data, tmp_path, ending="csv")
    assert_same(bh.ols("y ~ x | k", files), bh.ols("y ~ x | k", data))


def test_categories_that_differ_by_part_are_sorted(tmp_path):
    files = write_parts(DATA, tmp_path)
    for at, order in enumerate(["dcb", "cbd", "bdac"]):
        part = DATA[200 * at : 200 * at + 200]
        rewrite(part.assign(g=pd.Categorical(part.g, list(order))), tmp_path, "parquet", at)
    assert_same(bh.ols("y ~ g", files), bh.ols("y ~ g", DATA))


def cut_off(path):
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b",", len(content) // 2)])


def garble(path):
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 3000 + content[3004:])


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("damage", [cut_off, garble, lambda path: path.write_bytes(b"")])
def test_a_corrupt_part_is_named(damage, ending, tmp_path):
    files = write_parts(DATA, tmp_path, ending=ending)
    damage(tmp_path / f"part-1.{ending}")
    with pytest.raises(bh.DataError, match=r"part-1\."):
        bh.ols("y ~ z + v", files)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "other", [DATA.drop(columns="x"), DATA.assign(more=1), DATA.assign(x="many")]
)
def test_a_part_with_other_columns_is_named(other, ending, tmp_path):
    files = write_parts(DATA, tmp_path, ending=ending)
    rewrite(other, tmp_path, ending)
    with pytest.raises(bh.DataError, match=r"part-1\."):
        bh.ols("y ~ x", files)


def test_identifiers_lose_no_digit_to_a_part_of_floats(tmp_path):
    files = write_parts(DATA, tmp_path)
    rewrite(DATA.astype({"big": float}), tmp_path, "parquet")
    with pytest.raises(bh.DataError, match=r"'big' of .*part-0"):
        bh.ols("y ~ x | big", files)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("removed", [False, True])
def test_a_file_that_changes_between_passes_is_named(removed, ending, tmp_path, monkeypatch):
    files, fold = write_parts(DATA, tmp_path, ending=ending), source.StreamSource.fold
    earlier = bh.ols("y ~ z", files)

    def fold_and_change(*arguments, **options):
        result = fold(*arguments, **options)
        rewrite(DATA[200:400].assign(y=0.5), tmp_path, ending)
        if removed:
            os.remove(tmp_path / f"part-1.{ending}")
        return result

    monkeypatch.setattr(source.StreamSource, "fold", fold_and_change)
    with pytest.raises(bh.DataError, match=r"part-1\."):
        bh.ols("y ~ z", files, vcov="HC1")
    for later in (lambda: earlier.resid, lambda: next(earlier.resid_batches())):
        with pytest.raises(bh.DataError, match=r"part-1\."):
            later()


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("y", np.inf, "infinite"), ("w", -1, "negative"), ("z", 0, "log")],
)
def test_a_bad_value_is_placed_in_its_file(column, value, words, ending, tmp_path):
    data = DATA.assign(w=1.0)
    data.loc[407, column] = value
    with pytest.raises(bh.DataError, match=rf"{words}.* row 7 of .*part-2\."):
        bh.ols("y ~ log(z)", write_parts(data, tmp_path, ending=ending), weights="w")


def test_a_row_of_totals_ends_a_part(tmp_path):
    files = write_parts(DATA[["y", "z"]], tmp_path, ending="csv")
    part = DATA[["y", "z"]][:200]
    rewrite(pd.concat([part, part.sum().to_frame().T]), tmp_path, "csv")
    with pytest.raises(bh.DataError, match=r"part-1\.csv: the last row is the sum"):
        bh.ols("y ~ z", files)


def test_sets_that_are_no_table(tmp_path):
    with pytest.raises(bh.DataError, match="No data file matches"):
        bh.ols("y ~ x", tmp_path / "*.csv")
    for ending in ENDINGS:
        with pytest.raises(bh.DataError, match="no rows"):
            bh.ols("y ~ x", write_parts(DATA[:0], tmp_path, (0,), ending))
    with pytest.raises(bh.DataError, match="different formats"):
        bh.ols("y ~ x", tmp_path)
    with pytest.raises(bh.FormulaError, match="Did you mean 'year'"):
        bh.ols("y ~ yeer", tmp_path / "*.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(bh.DataError, match="Delta table"):
        bh.ols("y ~ x", tmp_path / "*.parquet")


def test_the_spool_leaves_no_file_and_reports_a_bad_folder(tmp_path, monkeypatch):
    files = write_parts(DATA, tmp_path / "data", ending="csv")
    monkeypatch.setattr(spool, "HELD_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    with pytest.raises(bh.DataError, match="TMPDIR"):
        bh.ols("y ~ x", files)
    (tmp_path / "temp").mkdir()
    assert bh.ols("y ~ z", files).nobs == len(DATA)
    assert not os.listdir(tmp_path / "temp")
