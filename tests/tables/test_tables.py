import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.cli.main import main
from betahat.report.tables.digits import decimals, number
from betahat.report.tables.terms import label

WAGE1 = Path(__file__).parents[2] / "examples" / "wage1.csv"
FORMULAS = ["log(wage) ~ educ + C(south)", "log(wage) ~ educ * female + I(exper**2) | numdep"]
HOSTILE = [
    "R&D_spend^2 <5% #1",
    "=SUM(A1) $x$ {y} ~z",
    '[a](b) *c* _d_ `e` |f| "g"',
    r"\input{x} <script> @ref // ---",
]


@pytest.fixture(scope="module")
def fits():
    return bh.fit_many(FORMULAS, WAGE1, vcov="HC1")


@pytest.fixture(scope="module")
def hostile(fits):
    labels = dict(zip(["educ", "female", "C(south)[T.1]", "Intercept"], HOSTILE))
    return bh.table(fits, labels, names=HOSTILE[:2], title=HOSTILE[2], notes=HOSTILE, label="t:a")


def rows_of(table):
    """The printed rows as lists of cells."""
    lines = [line for line in table.to_text().splitlines() if not re.fullmatch(r"[-= ]+", line)]
    return [re.split(r" {2,}", line.strip()) for line in lines]


def test_the_text_table(fits):
    rows = rows_of(bh.table(fits))
    at = rows.index(["educ", *(f"{fit.coef['educ']:.4f}***" for fit in fits)])
    assert rows[at + 1] == [f"({fit.se['educ']:.4f})" for fit in fits]
    for row in (
        ["log(wage)"],
        ["numdep effects", "No", "Yes"],
        ["Std. errors", "HC1", "HC1"],
        ["Observations", "526", "526"],
        ["Within R²", f"{fits[1].within_r2:.3f}"],
    ):
        assert row in rows


def test_rows_for_instruments():
    strong = bh.iv("lwage ~ exper | educ ~ profocc", WAGE1, "HC1")
    weak = bh.iv("lwage ~ exper | educ ~ west", WAGE1, method="liml")
    rows = rows_of(bh.table([bh.quantile("lwage ~ educ", WAGE1), strong, weak], digits=3))
    ((low, high),) = strong.ar_set().intervals
    assert ["Estimator", "Quantile 0.5", "2SLS", "LIML"] in rows
    assert ["First-stage F", f"{strong.first_stage_f['educ']:.1f}"] in [row[:2] for row in rows]
    (sets,) = [row[1:] for row in rows if row[0] == "Anderson-Rubin 95% set"]
    assert sets[0] == f"[{low:.3f}, {high:.3f}]"
    assert "∞)" in sets[1]


def test_keep_drop_and_order(fits):
    def terms(**options):
        return [row[0].text for row in bh.table(fits, below=None, **options).grid.sections[0]]

    assert terms()[-1] == "Intercept"
    assert terms(keep=["exper", "educ"]) == ["I(exper ** 2)", "educ"]
    assert terms(keep="*female", order="educ:female") == ["educ:female", "female"]
    assert terms(drop=["south", re.compile("fem|Int"), "I(exper**2)"]) == ["educ"]
    with pytest.raises(bh.OptionError, match="Did you mean 'educ'"):
        terms(drop="eudc")


@pytest.mark.parametrize(
    ("term", "shown"),
    [
        ("x", "Pay"),
        ("log(x)", "log(Pay)"),
        ("I(x ** 2)", "Pay²"),
        ("I(x / xx)", "Pay / xx"),
        ("C(g)[T.a:b]:x", "Area: a:b × Pay"),
        ("g[T.x]", "Area: x"),
        ("i(g, x, ref=1)[2]", "Area: 2 × Pay"),
        ("C(h)[T.x]", "C(h)[T.x]"),
    ],
)
def test_a_variables_label_reaches_its_terms(term, shown):
    assert label(term, {"x": "Pay", "g": "Area", "log": "no"} | {"ref": "no"}) == shown


@pytest.mark.parametrize("digits", [None, 0, 3])
def test_no_error_prints_as_zero(digits):
    for se in 10 ** np.random.default_rng(0).uniform(-30, 30, 500):
        shown = float(number(se, decimals([se], digits)).replace(",", ""))
        assert shown == pytest.approx(se, rel=0.05 if digits is None else 1, abs=0)
        assert shown


def test_estimates_keep_their_digits_in_any_units():
    frame = pd.read_csv(WAGE1)
    for scale in (1e-9, 1e-3, 1, 1e5, 1e12):
        fit = bh.ols("wage ~ educ", frame.assign(educ=frame.educ * scale))
        above, below = (row[1].text for row in bh.table(fit).grid.sections[0][:2])
        assert float(above.replace(",", "")) == pytest.approx(fit.coef["educ"], rel=5e-3, abs=0)
        assert float(below[1:-1].replace(",", "")) == pytest.approx(fit.se["educ"], rel=0.05, abs=0)


def test_what_stands_below_and_rows_of_ones_own(fits):
    lower, upper = fits[0].confint().loc["educ"]
    assert f"[{lower:.2f}, {upper:.2f}]" in bh.table(fits, below="ci", digits=2).to_text()
    assert "(<0.001)" in bh.table(fits, below="p").to_text()
    table = bh.table(fits, stars=False, stats="aic", rows={"Controls": [False, True]}, keep="educ")
    assert ["Controls", "No", "Yes"] in rows_of(table)
    assert "*" not in table.to_text()
    assert "Observations" not in table.to_text()


def test_stata_labels_reach_terms_and_tables(tmp_path):
    pd.read_csv(WAGE1).to_stata(
        path := tmp_path / "wage1.dta",
        variable_labels={"wage": "Hourly wage", "south": "Region"},
        value_labels={"south": {0: "Other", 1: "South"}},
    )
    fit = bh.ols("log(wage) ~ C(south)", path)
    assert list(fit.coef.index) == ["Intercept", "C(south)[T.South]"]
    assert {"log(Hourly wage)", "Region: South"} <= {row[0] for row in rows_of(bh.table(fit))}
    assert "Region" not in bh.table(fit, labels=False).to_text()


def test_html_keeps_text_as_text(hostile):
    class Reader(HTMLParser):
        def handle_starttag(self, name, attributes):
            tags.add(name)

        def handle_data(self, data):
            texts.append(data)

    tags, texts = set(), []
    Reader().feed(hostile.to_html())
    assert set(HOSTILE) <= set(texts)
    assert "script" not in tags


def test_markdown_keeps_text_as_text(hostile):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable("table")
    inline = [token.children for token in markdown.parse(hostile.to_markdown()) if token.children]
    texts = ["".join(child.content for child in children) for children in inline]
    assert all(texts.count(text) >= 2 for text in HOSTILE)
    kinds = {child.type for children in inline for child in children}
    assert kinds == {"text", "strong_open", "strong_close"}


def test_word_keeps_text_as_text(hostile, tmp_path):
    hostile.save(tmp_path / "table.docx")
    (table,) = docx.Document(tmp_path / "table.docx").tables
    assert set(HOSTILE) <= {cell.text for row in table.rows for cell in row.cells}


def test_latex_escapes(hostile):
    latex = hostile.to_latex()
    assert r"R\&D\_spend\textasciicircum{}2 $<$5\% \#1" in latex
    assert r"\input" not in latex
    assert not re.search(r"(?m)^\[", latex)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles(hostile, tmp_path):
    hostile.save(tmp_path / "table.tex")
    source = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-draftmode", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-800:]


def test_typst_compiles(hostile, fits, tmp_path):
    typst = pytest.importorskip("typst")
    for table in (hostile, bh.table(fits, below=None, stars=False)):
        table.save(tmp_path / "table.typ")
        assert typst.compile(tmp_path / "table.typ", ignore_system_fonts=True).startswith(b"%PDF")
    assert r'"\\input{x} <script> @ref // ---"' in hostile.to_typst()


def test_control_characters_reach_no_format(fits, tmp_path):
    table = bh.table(fits, {"educ": "a\x1b[31m\nb\x00"})
    table.save(tmp_path / "table.docx")
    assert "a\ufffd[31m b\ufffd" in table.to_text()


@pytest.mark.parametrize(
    "options",
    [
        {"names": ["a"]},
        {"below": "z"},
        {"digits": -1},
        {"stats": ["r3"]},
        {"stars": [5]},
        {"below": ["se"]},
        {"stats": [["r2"]]},
        {"label": 5},
    ],
)
def test_bad_options_are_named(fits, options):
    with pytest.raises(bh.OptionError, match=next(iter(options))):
        bh.table(fits, **options)


def test_the_command_line(fits, tmp_path, capsys):
    command = ["table", str(WAGE1), *FORMULAS, "--vcov", "HC1", "--label", "educ=Years = school"]
    expected = bh.table(fits, {"educ": "Years = school"})
    assert main(command) == 0
    assert capsys.readouterr().out == expected.to_text()
    assert main([*command, "-o", str(tmp_path / "t.tex")]) == 0
    assert (tmp_path / "t.tex").read_text() == expected.to_latex()
    assert main([*command, "-o", str(tmp_path / "t.pdf")]) == 2
    assert main(["table", FORMULAS[0], str(WAGE1)]) == 2
    assert "the file comes first" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["t.tex"]


def test_the_command_line_fits_gls(capsys):
    formulas, errors = ["wage ~ educ", "wage ~ educ + exper"], bh.Variance("educ")
    command = ["table", str(WAGE1), *formulas, "--variance", "educ"]
    assert main(command) == 0
    expected = bh.table([bh.gls(formula, WAGE1, errors) for formula in formulas])
    assert capsys.readouterr().out == expected.to_text()
    assert main([*command, "--tau", "0.5"]) == 2
    assert "--variance does not go with --tau" in capsys.readouterr().err


@pytest.mark.parametrize("path", [5, None, b"table.txt", "a\0.txt", "table", "no/folder/table.txt"])
def test_what_is_no_path_to_write_is_refused(wage1, path):
    with pytest.raises(bh.OptionError, match=r"cannot be saved as|no folder"):
        bh.table(bh.ols("wage ~ educ", wage1)).save(path)
