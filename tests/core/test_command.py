"""`betahat fit`, and the summary that it prints."""

import csv
import json
import subprocess
import sys

import pytest

import betahat as bh
from betahat.cli import main
from betahat.errors import warn

FORMULA = "log(wage) ~ educ + female + nonwhite + smsa + exper"


def test_the_main_job_loads_nothing_heavy(wage1_path):
    command = [sys.executable, "-X", "importtime", "-m", "betahat", "fit", FORMULA, wage1_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    line = next(line for line in done.stdout.splitlines() if line.startswith("educ"))
    assert line.split()[1:3] == ["0.085734", "0.007216"]
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "pandas" in loaded
    assert not loaded & {"numba", "matplotlib", "scipy.stats", "scipy.sparse", "formulaic"}


@pytest.mark.parametrize(
    ("formula", "flags", "fit"),
    [
        (FORMULA, "--vcov hc3", lambda f, d: bh.ols(f, d, "HC3")),
        (
            FORMULA,
            "--cluster numdep --weights educ",
            lambda f, d: bh.ols(f, d, bh.Cluster("numdep"), "educ"),
        ),
        ("wage ~ educ", "--tau 0.37", lambda f, d: bh.quantile(f, d, tau=0.37)),
        (
            "wage ~ 1 | educ ~ numdep + smsa",
            "--method liml",
            lambda f, d: bh.iv(f, d, method="liml"),
        ),
        ("wage ~ educ", "--variance exper", lambda f, d: bh.gls(f, d, errors=bh.Variance("exper"))),
    ],
)
def test_json_and_csv_have_every_digit(capsys, wage1, wage1_path, formula, flags, fit):
    wanted, words = fit(formula, wage1), ["fit", formula, str(wage1_path), *flags.split()]
    assert main([*words, "--format", "json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (document["nobs"], document["terms"]) == (wanted.nobs, wanted.tidy().to_dict("records"))
    assert main([*words, "--format", "csv"]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert rows == [{key: str(value) for key, value in term.items()} for term in document["terms"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["wage ~ Educ"], "Did you mean 'educ'"),
        (["wage ~ log(tenure)"], "log(tenure)"),
        (["wage ~ educ", "--vcov", "HC9"], "HC9"),
        (["wage ~ educ", "--method", "liml"], "needs instruments"),
        (["wage ~ 1 | educ ~ smsa", "--tau", "0.5"], "--tau does not go with"),
        (["wage ~ educ", "--test", "exper = 0"], "not a term"),
    ],
)
def test_bad_input_exits_2_with_one_line(capsys, wage1_path, words, message):
    assert main(["fit", words[0], str(wage1_path), *words[1:]]) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1 and message in printed.err


def test_notices_go_to_standard_error(capsys, wage1_path):
    with pytest.warns() as leaked:
        main(["fit", "wage ~ female + I(1 - female)", str(wage1_path), "--format", "json"])
        warn("only this one")
    printed = capsys.readouterr()
    assert len(leaked) == 1
    assert json.loads(printed.out)["dropped"] == ["I(1 - female)"]
    assert "I(1 - female) = Intercept - female" in printed.err


@pytest.mark.filterwarnings("ignore::betahat.CollinearityWarning")
def test_the_summary_says_what_was_dropped_and_why(wage1):
    data = wage1.assign(male=1 - wage1.female, exper=wage1.exper.where(wage1.index >= 4))
    fit = bh.ols("wage ~ female + male + exper", data, "HC1", weights="educ")
    for shown in (" ".join(str(fit).split()), fit._repr_html_()):
        assert "(HC1)" in shown and "male = Intercept - female" in shown
        assert "4 with missing values (exper 4); 2 with a weight of zero" in shown


def test_names_stay_text(wage1, tmp_path, capsys):
    data = wage1.rename(columns={"educ": "<script>&", "exper": "=1+1"})
    formula = "wage ~ `<script>&` + `=1+1`"
    assert "<script>" not in bh.ols(formula, data)._repr_html_()
    data.to_csv(tmp_path / "odd.csv", index=False)
    main(["fit", formula, str(tmp_path / "odd.csv"), "--format", "csv"])
    assert "\n'=1+1," in capsys.readouterr().out


def test_no_error_prints_as_zero(wage1):
    assert "7.567e-12" in str(bh.ols("lwage ~ I(educ * 1e9)", wage1))


def test_the_wild_bootstrap_follows_the_cluster_and_the_seed(capsys, wage1_path):
    words = ["fit", "wage ~ educ", str(wage1_path), "--cluster", "tenure", "--wild", "educ = 0.5"]
    assert main([*words, "--reps", "199", "--seed", "4", "--webb", "--format", "json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["wild"]
    expected = bh.ols("wage ~ educ", wage1_path).wild_bootstrap(
        "educ = 0.5", "tenure", 199, 4, "webb"
    )
    assert (found["pvalue"], found["lower"], found["upper"]) == (
        expected.pvalue,
        *expected.confint(),
    )
    assert main([*words[:3], "--webb"]) == 2


def test_help_lists_the_commands_without_loading_them():
    command = [sys.executable, "-X", "importtime", "-m", "betahat", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "explain" in done.stdout and "numpy" not in done.stderr
