import io
import json

import pandas as pd
import pytest

import betahat as bh
from betahat.cli import main


def test_without_a_name_it_lists_the_experiments(capsys):
    assert main(["lab"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == list(bh.lab.experiments().index)


def test_every_format_gives_the_table_of_the_library(capsys):
    expected = bh.lab.run("confounder", reps=4, n=30, seed=2)
    printed = {}
    for form in ("text", "csv", "json"):
        main(["lab", "confounder", "--reps", "4", "-n", "30", "--seed", "2", "--format", form])
        printed[form] = capsys.readouterr().out
    assert printed["text"] == f"{expected}\n"
    flat = expected.table.reset_index()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed["csv"])), flat)
    assert json.loads(printed["json"])["table"] == flat.to_dict("records")


def test_json_has_null_for_what_is_undefined(capsys):
    main(["lab", "least_squares", "--reps", "2", "--format", "json"])
    assert json.loads(capsys.readouterr().out)["table"][1]["anatomy_gap"] is None


@pytest.mark.parametrize(("ending", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml")])
def test_it_saves_the_picture(tmp_path, ending, start):
    path = tmp_path / f"picture.{ending}"
    assert main(["lab", "unbiased", "--reps", "5", "-o", str(path)]) == 0
    assert path.read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["parabol"], "Did you mean 'parabola'"),
        (["parabola", "--reps", "0"], "reps"),
        (["parabola", "-o", "picture.docx"], ".png"),
        (["parabola", "-o", "no/such/folder/picture.png"], "no folder"),
        (["-o", "picture.png"], "Name the experiment"),
    ],
)
def test_bad_input_exits_2_before_any_work(capsys, arguments, message):
    assert main(["lab", *arguments]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
