import datetime
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyreadstat
import pytest

from betahat import BetahatWarning, DataError, OptionError
from betahat.sources.files import File, labelled, open_file

ANSWER = {"y": [1.5, None, 0.1 + 0.2], "x": [10, 20, 30], "zip": ["01", "02", "01"]}
FRAME = pd.DataFrame({**ANSWER, "unused": ["a", "b", "c"]})


def write_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write(table)


WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "arrows": write_stream,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_each_format_plain_and_compressed(read, tmp_path, extension):
    WRITERS[extension](FRAME, path := tmp_path / f"data.{extension}")
    for content, name in ((None, path.name), (gzip.compress(path.read_bytes()), f"{path.name}.gz")):
        found = read(content, list(ANSWER), ["zip"], name=name)
        assert found == {**ANSWER, "y": [1.5, None, pytest.approx(0.3, rel=1e-15)]}
    assert read(None, ["x"], name=path.name, missing=[20]) == {"x": [10, None, 30]}


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("extension", WRITERS)
def test_a_cut_off_file_is_refused(read, tmp_path, extension, share):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(501, 2)), columns=["y", "x"])
    WRITERS[extension](frame, path := tmp_path / f"data.{extension}")
    whole = path.read_bytes()
    with pytest.raises(DataError, match="cut off"):
        read(whole[: int(share * len(whole)) + 1], name=path.name)


@pytest.fixture
def stata(tmp_path):
    frame = pd.DataFrame({"pay": [1.5, "a", 2.5, "z", 3.0], "job": [3, 1, 2, 9, "b"]}, dtype=object)
    pyreadstat.write_dta(
        frame,
        path := tmp_path / "data.dta",
        column_labels={"pay": "Hourly pay"},
        variable_value_labels={"job": {1: "Worker", 2: "Other", 3: "Boss", 9: "Other"}},
        missing_user_values={"pay": ["a", "z"], "job": ["b"]},
    )
    return open_file(File(path), ["pay", "job"])


def test_stata_labels_and_extended_missing_values(stata):
    table = stata.read(["pay", "job"], ["job"])
    assert stata.labels == {"pay": "Hourly pay"}
    assert table["pay"].to_pylist() == [1.5, None, 2.5, None, 3.0]
    assert table["job"].to_pylist() == ["Boss", "Worker", "Other (2)", "Other (9)", None]
    levels = table["job"].chunk(0).dictionary.to_pylist()
    assert levels == ["Worker", "Other (2)", "Boss", "Other (9)"]


def test_a_labelled_variable_outside_a_factor_is_a_number(stata):
    with pytest.warns(BetahatWarning, match=r"C\(job\)"):
        assert stata.read(["job"], ())["job"].to_pylist() == [3, 1, 2, 9, None]


@pytest.mark.parametrize("version", [114, 117, 118])
def test_a_long_stata_file_is_read_as_a_short_one_is(tmp_path, monkeypatch, version):
    random = np.random.default_rng(0)
    kinds = ["int8", "int16", "int32", "float32", "float64"]
    frame = pd.DataFrame({f"a{kind}": random.normal(0, 30, 50).astype(kind) for kind in kinds})
    frame.loc[[3, 40], ["afloat32", "afloat64"]] = np.nan
    frame["day"], frame["town"] = pd.date_range("2024", periods=50), "Köln"
    labels = {"aint8": {0: "None"}}
    path = tmp_path / "data.dta"
    frame.to_stata(path, version=version, convert_dates={"day": "td"}, value_labels=labels)
    short = [open_file(File(path), ()).read(list(frame), own) for own in ((), list(frame))]
    monkeypatch.setattr(labelled, "_MANY_ROWS", 7)
    monkeypatch.setattr(labelled, "_CHUNK_CELLS", 0)
    assert short == [open_file(File(path), ()).read(list(frame), own) for own in ((), list(frame))]
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(DataError, match="cut off"):
        open_file(File(path), ()).read(["aint16", "afloat64"], ())


def test_extended_missing_values_in_a_long_stata_file(stata, monkeypatch):
    monkeypatch.setattr(labelled, "_MANY_ROWS", 2)
    test_stata_labels_and_extended_missing_values(stata)


def test_spss_user_missing_values(read, tmp_path):
    frame = pd.DataFrame({"Y": [1.0, 99.0, 3.0], "X": [1.0, 2.0, 3.0]})
    pyreadstat.write_sav(frame, tmp_path / "data.sav", missing_ranges={"Y": [99]})
    assert read(None, name="data.sav") == {"y": [1, None, 3], "x": [1, 2, 3]}


@pytest.fixture
def workbook(tmp_path):
    import openpyxl

    def write(merged=None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            if merged:
                sheet.merge_cells(merged)
        book.save(tmp_path / "book.xlsx")

    return write


def test_a_table_at_b4_of_the_second_sheet(read, workbook):
    table = [["y", " x "], [1.234, "1.234,5"], [], ["#N/A", " 2 "], ["NA", 3]]
    rows = [[None, "Pay: y and x"], [], [], *([None, *row] for row in table)]
    workbook(Notes=[["About this file"]], Data=rows)
    assert read(None, name="book.xlsx") == {"y": [1.234, None, None], "x": [1234.5, 2, 3]}


def test_a_stray_word_has_its_cell(read, workbook):
    workbook(Data=[[], [None, "y", "x"], [None, 1, 2], [None, 2, "oops"], [None, 3, 4]])
    with pytest.raises(DataError, match=r"sheet 'Data', row 4 \(cell C4\), column 'x': 'oops'"):
        read(None, name="book.xlsx")
    assert read(None, name="book.xlsx", skip=[4])["x"] == [2, 4]


def test_totals_in_a_sheet(read, workbook):
    workbook(Data=[["who", "y", "x"], ["a", 1, 2], ["b", 3, 4], ["Total", 4, 6]])
    with pytest.raises(DataError, match="cell A4"):
        read(None, name="book.xlsx")
    assert read(None, name="book.xlsx", totals="drop")["x"] == [2, 4]


def test_two_sheets_that_fit_need_a_choice(read, workbook):
    workbook(Old=[["y", "x"], [1, 2]], New=[["y", "x"], [3, 4]])
    with pytest.raises(DataError, match=r"'Old' and 'New'.*sheet="):
        read(None, name="book.xlsx")
    assert read(None, name="book.xlsx", sheet="New")["x"] == [4]
    assert read(None, name="book.xlsx", sheet=1)["x"] == [2]
    with pytest.raises(OptionError, match="Did you mean 'New'"):
        read(None, name="book.xlsx", sheet="Neww")


def test_merged_cells_dates_and_booleans(read, workbook):
    day = datetime.datetime(2024, 2, 1)
    rows = [["firm", "day", "open"], ["A", day, True], [None, day, False], ["B", day, True]]
    workbook("A2:A3", Data=rows)
    assert read(None, rows[0], ["firm"], name="book.xlsx") == {
        "firm": ["A", "A", "B"],
        "day": [day] * 3,
        "open": [True, False, True],
    }
