import bz2
import csv
import dataclasses
import gzip
import io
import lzma
import pickle
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from betahat import DataError, FormulaError, OptionError
from betahat.sources.files import File, delimited, lines, open_file
from betahat.sources.files.cells import choose_rule, plain_rule

CLEAN = "y,x,town\n1.5,10,Köln\n-2.25,2000,Évry\n3,30,Köln\n"
ANSWER = {"y": [1.5, -2.25, 3], "x": [10, 2000, 30], "town": ["Köln", "Évry", "Köln"]}
HEAD, BODY = CLEAN.split("\n", 1)

SAME = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "  y     x town\n 1.5   10 Köln\n-2.25 2000 Évry \n 3 30 Köln\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "y;x;town\n1,5;10;Köln\n-2,25;2.000;Évry\n3;30;Köln\n",
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "thousands spaces": CLEAN.replace("2000", "2\u202f000"),
    "thousands apostrophes": CLEAN.replace("2000", "2'000"),
    "currency": 'y,x,town\n$1.50,10,Köln\n($2.25),"2,000 €",Évry\n$3.00,30,Köln\n',
    "minus sign": CLEAN.replace("-", "−"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "padded": CLEAN.replace(",", " , "),
    "padded quotes": 'y, x, town\n1.5, 10, "Köln"\n-2.25, "2,000", "Évry"\n3, 30, "Köln"\n',
    "accents apart": CLEAN.replace("ö", "o\u0308", 1),
    "title": "How y varies with x by town\n\n" + CLEAN,
    "metadata": "Outcome,y\nSource,survey\n\n" + CLEAN,
    "comments": f"# made by hand\n# {HEAD}\n# checked\n{BODY}",
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "starts at B3": ",,,\n,Title,,\n" + "".join(f",{line}\n" for line in CLEAN.split()),
    "empty rows": CLEAN.replace("\n3", "\n\n,,\n   \n3") + ",,\n\n",
    "footnotes": CLEAN + "\nSource: a survey, 2020\nProvisional\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in header": HEAD + ",\n" + BODY,
    "joined files": CLEAN.replace("\n3", f"\n{HEAD}\n3"),
    "header case": "Y,X ,Town\n" + BODY,
    "R row names": '"y" "x" "town"\n"1" 1.5 10 "Köln"\n"2" -2.25 2000 "Évry"\n"3" 3 30 "Köln"\n',
    "comma in a name": "y;x;town;pay, gross\n1,5;10;Köln;1\n-2,25;2000;Évry;1\n3;30;Köln;1\n",
    "line in a cell": 'y,x,town,n\n1.5,10,Köln,"a\n1,2"\n-2.25,2000,Évry,5" pipe\n3,30,Köln,\n',
    "unused duplicates": "".join(f"{line},n,n\n" for line in CLEAN.split()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_file_as_people_save_it_gives_the_clean_values(read, variant):
    assert read(SAME[variant], list(ANSWER)) == ANSWER


@pytest.mark.parametrize("word", ["", ".", "NA", "#N/A", "n/a", " NULL ", ".b", "None", "NaN"])
def test_missing_values(read, word):
    assert read(f"y,x\n1.5,1\n{word},2\n3,{word}\n") == {"y": [1.5, None, 3], "x": [1, 2, None]}


def test_a_footnote_as_a_spreadsheet_saves_it_is_no_stray_word(read):
    assert read("y,x\n1,2\n3,4\nSource: a survey,\n") == {"y": [1, 3, None], "x": [2, 4, None]}


def test_none_is_a_level_of_text(read):
    assert read("y,x\n1,None\n2,BA\n3,NA\n4,PhD\n")["x"] == ["None", "BA", None, "PhD"]


def test_own_missing_codes(read):
    found = read("y,x\n-99.0,1\n2.5,-99\n3,refused\n4,2\n", missing=[-99, "refused"])
    assert found == {"y": [None, 2.5, 3, 4], "x": [1, None, None, 2]}


@pytest.mark.parametrize(
    ("content", "message", "options", "x"),
    [
        ('y,x\n1,"1,234"\n2,5\n', "line 2, column 'x'.*decimal=", {"decimal": "."}, [1234, 5]),
        ('y,x\n1,"1,234"\n2,5\n', "'1,234' is ambiguous", {"decimal": ","}, [1.234, 5]),
        ("y;x\n1;5\n2;1.234\n", "line 3.*--decimal", {"decimal": ","}, [5, 1234]),
        ("y,x\n1,2\n3,4\nTotal,6\n", "line 4.*totals=", {"totals": "drop"}, [2, 4]),
        ("n,y,x\na,1,2\nEast Total,1,2\nb,3,4\n", "line 3.*totals=", {"totals": "drop"}, [2, 4]),
        ("n,y,x\na,1,2\nTotal,3,4\n", "line 3.*--totals", {"totals": "keep"}, [2, 4]),
        ("n,m,y,x\n1,1,1,2\n2,1,3,4\n,Mean,2,3\n", "line 4", {"totals": "drop"}, [2, 4]),
        ("y,x,x\n1,2,3\n", "columns 2 and 3.*duplicates=", {"duplicates": "last"}, [3]),
        ("y,x\n1,North\n2,north\n", "'North' and 'north'.*case=", {"case": "merge"}, ["North"] * 2),
        ("y,x\n1,North\n2,north\n", "--case", {"case": "keep"}, ["North", "north"]),
        ("y,x\n1,1\n\n2,oops\n3,3\n", "line 4.*'oops'", {"missing": "oops"}, [1, None, 3]),
        ("y,x\n1,kg\n2,2\n3,3\n", r"skip=\[2\]", {"skip": [2]}, [2, 3]),
        ("y,x\n1,12%\n2,5%\n", "percent=", {"percent": "fraction"}, [0.12, 0.05]),
        ("y,x\n1,12%\n2,5%\n", "percent=", {"percent": "points"}, [12, 5]),
        ("y,x\n1,ZA\n2,NA\n", "line 3.*Namibia", {"not_missing": "NA"}, ["ZA", "NA"]),
        ("y,x\n1,ZA\n2,NA\n", "Namibia", {"missing": "NA"}, ["ZA", None]),
        ("y,x\n1,1\n2,2\n3,3+\n", r"C\(\)", {"text": ["x"]}, ["1", "2", "3+"]),
        ("y,x\n1,1\n2,2,5\n3,3\n", "line 3: 3 cells where the header has 2", {"skip": 3}, [1, 3]),
        ("y,x\n1,1\n2\n3,3\n", "line 3: 1 cell where", {"skip": 3}, [1, 3]),
    ],
)
def test_an_ambiguity_names_its_place_and_the_option_settles_it(read, content, message, options, x):
    with pytest.raises(DataError, match=message):
        read(content)
    assert read(content, **options)["x"] == x


@pytest.mark.parametrize("twin", ["O’Neil Co", "O'Neil  Co", "O'Neil Co.", "Ｏ'Neil\u00a0Co\u200b"])
def test_levels_that_only_look_different(read, twin):
    content = f"y,x\n1,O'Neil Co\n2,{twin}\n"
    with pytest.raises(DataError, match="the way they are typed"):
        read(content)
    assert read(content, case="merge")["x"] == ["O'Neil Co"] * 2


def test_capitals_that_only_the_formula_has_are_a_slip(read):
    with pytest.raises(FormulaError, match="Did you mean 'x'"):
        read(CLEAN, ["y", "X"])


def test_na_among_states_is_missing(read):
    assert read("y,x\n1,CA\n2,NA\n3,NY\n")["x"] == ["CA", None, "NY"]


def test_a_total_with_no_label_is_refused(read):
    content = "y,x\n" + "".join(f"{i}.5,{i}\n" for i in range(10)) + "50,45\n"
    with pytest.raises(DataError, match="sum of the rows above"):
        read(content)
    assert len(read(content, totals="keep")["y"]) == 11


def test_dates(read):
    def days(content, **options):
        return [str(moment.date()) for moment in read(content, **options)["x"]]

    expected = ["2024-02-01", "2024-02-13"]
    assert days("y,x\n1,2024-02-01\n2,2024-2-13\n") == expected
    assert days("y,x\n1,1/2/2024\n2,13/2/2024\n") == expected
    assert days("y,x\n1,2/1/2024\n2,2/13/2024\n") == expected
    assert days('y,x\n1,01feb2024\n2,"February 13, 2024"\n') == expected
    assert days("y,x\n1,01/02/2024\n", dates="dmy") == expected[:1]
    with pytest.raises(DataError, match=r"line 2.*dates="):
        days("y,x\n1,01/02/2024\n")
    with pytest.raises(DataError, match=r"line 3.*not a date"):
        days("y,x\n1,2024-02-01\n2,2024-02-31\n")


def test_booleans(read):
    assert read("y,x\n1,TRUE\n2,false\n3,NA\n")["x"] == [True, False, None]


@pytest.mark.parametrize(
    ("written", "levels"),
    [
        (["007", "7", "07"], ["007", "7", "07"]),
        (["9007199254740993", "9007199254740992"], [2**53 + 1, 2**53]),
        (["1" * 25, "1" * 24 + "2"], ["1" * 25, "1" * 24 + "2"]),
        (["10", " 2", "-1", "NA"], [10, 2, -1, None]),
        (["1.0", "2", "1e+05"], [1, 2, 100000]),
        (["0.5", "10"], [0.5, 10]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["12E3", "12000"], ["12E3", "12000"]),
    ],
)
def test_identifiers_lose_nothing(read, written, levels):
    content = "y,x\n" + "".join(f"1,{cell}\n" for cell in written)
    assert read(content, identifiers=["x"])["x"] == levels


def test_identifiers_that_a_spreadsheet_rounded_are_refused(read):
    with pytest.raises(DataError, match="rounded identifiers"):
        read("y,x\n1,1.23457E+17\n2,1.23457E+17\n", identifiers=["x"])


def many_rows(last, first="7", sep=",", count=4000):
    return f"y{sep}x\n" + f"1{sep}{first}\n" * count + f"2{sep}{last}\n" + f"1{sep}{first}\n" * 3000


@pytest.mark.usefixtures("small_stretches")
class TestLateSurprises:
    def test_a_fraction(self, read):
        assert read(many_rows("1.5"))["x"][3999:4002] == [7, 1.5, 7]
        assert read(many_rows("1,5", sep=";"))["x"][3999:4002] == [7, 1.5, 7]

    def test_a_leading_zero(self, read):
        assert read(many_rows("07"), identifiers=["x"])["x"][3999:4002] == ["7", "07", "7"]

    def test_the_first_value(self, read):
        assert read(many_rows("north", first=""))["x"][3999:4002] == [None, "north", None]

    @pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
    def test_a_stray_word_has_its_line(self, read, end):
        content = ("Title\n\n" + many_rows("oops")).replace("\n", end)
        with pytest.raises(DataError, match="line 4004, column 'x'"):
            read(content)
        assert read(content, skip=[4004])["x"] == [7] * 7000

    def test_an_ambiguous_number(self, read):
        with pytest.raises(DataError, match=r"line 4002.*ambiguous"):
            read(many_rows("1.234", sep=";"))

    def test_a_late_cell_settles_the_whole_column(self, read):
        days = read(many_rows("13/02/2024", first="01/02/2024"))["x"]
        assert {(day.day, day.month) for day in days} == {(1, 2), (13, 2)}
        assert set(read(many_rows("1,5", first="1.234", sep=";"))["x"]) == {1234, 1.5}

    @pytest.mark.parametrize("big", [2**53 + 1, 2**62 + 1])
    def test_large_integers_beside_a_late_fraction_keep_their_digits(self, read, big):
        content = "y,x\n" + f"1,{big}\n2,\n" * 1000 + f"1.5,{big}\n"
        assert set(read(content)["x"]) == {big, None}

    def test_a_title_longer_than_a_stretch(self, read):
        title = ("About these data " * 20 + "\n") * 150
        assert read(title + many_rows("8"))["x"][3999:4002] == [7, 8, 7]
        with pytest.raises(DataError, match="line 4152, column 'x'"):
            read(title + many_rows("oops"))

    def test_numbers_after_words(self, read):
        with pytest.raises(DataError, match="most values are numbers, but not 'unknown'"):
            read("y,x\n" + "1,unknown\n" * 2000 + "".join(f"1,{i}\n" for i in range(99)))

    def test_another_encoding(self, read):
        content = many_rows("Köln", first="Bonn").encode("cp1252")
        with pytest.raises(DataError, match=r"line 4002.*encoding="):
            read(content)
        assert read(content, encoding="cp1252")["x"][4000] == "Köln"

    def test_an_open_quote_swallows_no_rows(self, read):
        with pytest.raises(DataError, match="line 4002: a quotation mark"):
            read(many_rows('"a', first="b"), ["y"])

    def test_every_read_has_the_same_rows(self, read):
        content = "y,x,z\n" + "1,2,3\n,,\n,,3\n\n1,,\n" * 2000
        assert {len(read(content, [name])[name]) for name in "yxz"} == {6000}


CELLS = st.text('ab ,;"\n5é', max_size=6).map(lambda text: f"k{text}k")


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.tuples(st.floats(-1e9, 1e9), CELLS), min_size=1, max_size=30),
    sep=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    stretch=st.sampled_from([64, 200, 1 << 20]),
)
def test_what_the_csv_module_writes_comes_back(read, monkeypatch, rows, sep, quoting, stretch):
    monkeypatch.setattr(lines, "STRETCH_BYTES", stretch)
    csv.writer(out := io.StringIO(), delimiter=sep, quoting=quoting).writerows([("y", "x"), *rows])
    found = read(out.getvalue(), decimal=".", case="keep")
    assert list(zip(found["y"], found["x"])) == rows


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (None, "absent.csv", "There is no file"),
        ("", "data.csv", "is empty"),
        ("\n \n", "data.csv", "is empty"),
        ("y,x\n", "data.csv", "no rows"),
        ("y,x,z\n1,2,3\n4,5", "data.csv", "line 3.*cut off"),
        ('y,x\n1,"a"\n4,"b', "data.csv", "line 3.*cut off"),
        ('y,x\n1,"$2"\n4,"€3"\n', "data.csv", "another currency"),
        ("y;x\n1;1,5\n1;2,5\n4;2.5\n", "data.csv", "line 4.*decimal mark"),
        (gzip.compress(CLEAN.encode() * 50)[:-12], "data.csv.gz", "cut off"),
        (CLEAN.encode("utf-16")[:-1], "data.csv", "cut off"),
        (b"\x89PNG\r\n\x1a\n" + bytes(99), "data.csv", "not a text file"),
        ("<!DOCTYPE html>\n<html>", "data.csv", "HTML"),
        *(
            (CLEAN, f"data.{e}", "another format")
            for e in ("xlsx", "dta", "sav", "parquet", "arrow")
        ),
    ],
)
def test_a_bad_file_gets_one_line(read, content, name, message):
    with pytest.raises(DataError, match=message) as caught:
        read(content, name=name)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_misspelt_name_still_finds_the_header(read):
    with pytest.raises(FormulaError, match="Did you mean 'town'"):
        read("A title\n" + CLEAN, ["twon"])


def test_a_zip_of_one_file(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("inner/data.csv", CLEAN)
    assert read(None, list(ANSWER), name="data.zip") == ANSWER


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_standard_input_can_be_read_twice_and_pickled(monkeypatch, codec):
    packed = pa.compress(CLEAN.encode(), codec, asbytes=True)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    reader = open_file(File("-"), ["y"])
    assert reader.read(["y"], ())["y"].to_pylist() == ANSWER["y"]
    assert pickle.loads(pickle.dumps(reader)).read(["x"], ())["x"].to_pylist() == ANSWER["x"]


def test_a_changed_file_is_refused(tmp_path):
    (path := tmp_path / "data.csv").write_text("y,x\n1,2\n")
    reader = open_file(File(path), ["y"])
    path.write_text("y,x\n1,2\n3,4\n")
    with pytest.raises(DataError, match=r"data\.csv has changed"):
        reader.read(["x"], ())


@pytest.mark.parametrize(
    "options",
    [{"sep": ";;"}, {"decimal": "comma"}, {"sheet": 1}, {"header": 0}, {"encoding": "klingon"}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        File("data.csv", **options)


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(File)[1:]])
def test_options_of_the_wrong_type_are_refused(name):
    path = "data.xlsx" if name == "sheet" else "data.csv"
    for value in (np.ones((2, 2)), np.array(1), {"x": 1}, b".", object(), [[1]], pd.NA):
        with pytest.raises(OptionError, match=f"{name}= takes"):
            File(path, **{name: value})


def test_options_may_be_arrays_of_the_right_type():
    given = File("data.csv", skip=np.array([2, 3]), missing=pd.Series([-99]), header=np.int64(1))
    assert given == File("data.csv", skip=[2, 3], missing="-99", header=1)


def test_the_quick_rule_for_bare_numbers_is_the_full_one():
    random, quick = np.random.default_rng(0), 0
    parts = (
        ["", "", "-"],
        ["", "0", "07", "12", "1234"],
        ["", *".,"],
        ["", "5", "250"],
        ["", "e3"],
    )
    for _ in range(600):
        cells = ["".join(map(random.choice, parts)) for _ in range(random.integers(1, 3))]
        file, as_text = File("a.csv", decimal=random.choice([None, *".,"])), random.random() < 0.2
        if rule := plain_rule(cells, file, as_text):
            quick += 1
            assert rule == choose_rule(pa.array(cells), file, as_text), cells
    assert quick > 30


@pytest.mark.parametrize("odd", ['"a\nb"', "a" * 70_000])
def test_a_cell_across_the_end_of_a_parsed_block(read, monkeypatch, odd):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 0)
    found = read("y,x\n" + "1,c\n" * 1300 + f"2,{odd}\n" * (3 if len(odd) > 9 else 999))
    assert found["x"][1299:] == ["c", *[odd.strip('"')] * (len(found["x"]) - 1300)]
    assert len(found["x"]) in (1303, 2299)


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 1 << 20)
    with pytest.raises(DataError, match="a line of over 1 MB"):
        read("y,x\n1,2\n" + "1," * 600_000 + "\n" + "1,2\n" * 300_000)


def test_compression_is_told_by_the_content(read):
    assert read(CLEAN, list(ANSWER), name="data.csv.gz") == ANSWER
    assert read(gzip.compress(CLEAN.encode()), list(ANSWER)) == ANSWER


@pytest.mark.parametrize(
    ("sep", "quote"), [(" ", '"'), (",", '"'), ("\t", '"'), (" ", ""), ("\t", ""), (";", "")]
)
def test_the_row_names_of_write_table(read, sep, quote):
    text = "'y' 'x'\n'1' 1.5 7\n'2' 2.5 NA\n'3' 4 9\n".replace("'", quote).replace(" ", sep)
    assert read(text) == {"y": [1.5, 2.5, 4], "x": [7, None, 9]}


@pytest.mark.parametrize("text", ["y,x\n1,5,7\n2,5,8\n", "y x\n3.5 1 200\n2.5 1 300\n"])
def test_a_spare_cell_that_may_not_be_a_row_name_is_refused(read, text):
    with pytest.raises(DataError, match="add a name for that column"):
        read(text)


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_last_separator_that_one_row_lacks_makes_no_row_names(read, quote):
    rows = "".join(f"{quote}{at}{quote};{2 * at};\n" for at in range(30))
    assert read(f"y;x\n{rows}30;60\n") == {"y": [*range(31)], "x": [*range(0, 62, 2)]}
