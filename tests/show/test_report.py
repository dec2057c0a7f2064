"""The report as text, and as Chromium lays it out."""

import base64
import html
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.cli import main
from betahat.report.explain import parts

HOSTILE = '<img src=//x.test/a onerror="alert(1)"></style>$x$ & 語'


def words(report):
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", report.html, flags=re.S)
    return " ".join(html.unescape(text).split())


@pytest.fixture
def undrawn(monkeypatch):
    """Leave the pictures out, since they take nine tenths of the time."""
    monkeypatch.setattr(parts, "picture", lambda *given, **options: None)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "f"}])
def test_one_regressor_is_derived_by_hand_and_every_property_holds(panel, undrawn, options):
    fit = bh.ols("y ~ I(b + 1e6)", panel(0), **options)
    text = words(fit.explain())
    checks = text[text.index("checked on the rows") : text.index("Differences this small")]
    assert (checks.count("✓"), checks.count("✗")) == (10, 0)
    assert f"{fit.ss_model:#,.6g} + {fit.ss_resid:#,.6g} = {fit.ss_total:#,.6g}" in text


def test_a_wrong_fit_fails_the_checks(panel, undrawn):
    fit = bh.ols("y ~ a", panel(0))
    fit._estimate.residual[1] += 1e-3
    assert "Residuals are uncorrelated with x ✗" in words(fit.explain())


@pytest.mark.parametrize(
    "make",
    [
        lambda d: bh.ols("y ~ a + b + g", d, weights="w"),
        lambda d: bh.iv("y ~ a | c ~ z + b", d),
        lambda d: bh.iv("y ~ a | c ~ z + b", d, method="liml"),
        lambda d: bh.iv("y ~ a | unit | c ~ z + b", d, method="gmm"),
        lambda d: bh.gls("y ~ a + b", d, errors=bh.AR1(time="year", panel="unit")),
    ],
)
def test_the_equations_shown_are_solved_by_the_coefficients(panel, undrawn, make):
    fit = make(panel(1))
    tables = re.findall(r'<div class="matrix">.*?(<table>.*?</table>)', fit.explain().html)
    left, coef, right = (
        np.array([[float(c.text.replace(",", "").replace("−", "-")) for c in row] for row in rows])
        for rows in map(ElementTree.fromstring, tables)
    )
    np.testing.assert_allclose(coef[:, 0], fit.coef, rtol=1e-4)
    assert (np.abs(left @ coef - right) <= 2e-4 * np.abs(left) @ np.abs(coef)).all()


@pytest.mark.parametrize(
    "vcov",
    [
        "HC1",
        "HC3",
        bh.Cluster("unit"),
        bh.Cluster("unit", kind="CR3"),
        bh.Conley(lat="unit", lon="unit", cutoff_km=10),  # each unit is a place of its own
        bh.DriscollKraay(time="unit", lag=0),
    ],
)
def test_the_sum_shown_in_a_sandwich_is_the_one_that_its_formula_names(panel, undrawn, vcov):
    data = panel(2)
    fit = bh.ols("y ~ a + b", data, vcov=vcov)
    x = fit.anatomy("a").x_resid
    errors = fit.resid / (1 - fit.leverage) if vcov == "HC3" else fit.resid
    if getattr(vcov, "kind", "") == "CR3":
        without = {u: bh.ols("y ~ a + b", data[data.unit != u]) for u in data.unit.unique()}
        errors = pd.concat(rows.y - without[u].predict(rows) for u, rows in data.groupby("unit"))
    scores = x * errors if isinstance(vcov, str) else (x * errors).groupby(data.unit).sum()
    assert f"= {scores @ scores:#,.6g} " in words(fit.explain())


@pytest.mark.filterwarnings("ignore::betahat.errors.BetahatWarning")
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda d: bh.quantile("y ~ a + b", d, tau=0.25), "balance of signs"),
        (lambda d: bh.gls("y ~ a", d, errors=bh.Variance("b")), "fitted variance"),
        (lambda d: bh.ols("y ~ a | unit", d, vcov=bh.Cluster("unit")), "20 − 1 = 19 degrees"),
        (lambda d: bh.ols("y ~ a", d, vcov=bh.Cluster("unit", kind="CR2")), "Satterthwaite"),
        (lambda d: bh.ols("y ~ a", d, vcov=bh.DriscollKraay(time="unit")), "close in time"),
        (lambda d: bh.ols("y ~ a", d, vcov=bh.Bootstrap(reps=30, seed=0)), "with replacement"),
        (lambda d: bh.ols("y ~ a + I(2 * a)", d), "I(2 * a) = 2 × a"),
        (lambda d: bh.ols("y ~ a", d.assign(a=d.a.where(d.unit > 0))), "5.00% of the rows lacked"),
        (lambda d: bh.ols("y ~ a", d[:2]), "nothing from which to estimate"),
        (lambda d: bh.ols("y ~ 1", d), "The fit puts y at"),
        (lambda d: bh.ols("y ~ 1 | unit", d), "no coefficient"),
    ],
)
def test_every_kind_of_fit_is_explained_in_its_own_terms(panel, undrawn, make, expected):
    fit = make(panel(3))
    text = words(fit.explain())
    assert expected in text
    assert all(fit.interpret(term) in text for term in fit.coef.index)


def test_the_command_writes_a_page_and_refuses_another_format(
    wage1_path, tmp_path, capsys, undrawn
):
    command = ["explain", "log(wage) ~ educ + exper", str(wage1_path), "--vcov", "HC1"]
    assert main([*command, "--term", "exper", "-o", str(tmp_path / "a.html")]) == 0
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.startswith("<!DOCTYPE html>")
    assert "Here is that of <code>exper</code>" in page
    assert main([*command, "-o", str(tmp_path / "a.csv")]) == 2
    assert main([*command, "--term", "edu", "-o", str(tmp_path / "b.html")]) == 2
    assert "Did you mean 'educ'" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["a.html"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as driver:
        opened = driver.chromium.launch(executable_path=program)
        yield opened
        opened.close()


def wide(panel):
    rng = np.random.default_rng(0)
    return bh.ols("y ~ X", {"X": rng.normal(size=(2500, 200)), "y": rng.normal(size=2500)})


def hostile(panel):
    name = HOSTILE + "_long" * 20
    data = (
        panel(4)
        .rename(columns={"a": name})
        .replace({"g": {"q": "</code><script>alert(2)</script>"}})
    )
    return bh.iv(f"y ~ g | unit | `{name}` ~ z", data, vcov=bh.Cluster("unit"))


# What sticks out of the page outside a part that scrolls, and text that leaves a diagram's box.
SPILLS = """() => {
    document.querySelectorAll('details').forEach(each => each.open = true);
    const right = each => each.getBoundingClientRect().right;
    const loose = [...document.querySelectorAll('article *')].filter(
        each => right(each) > innerWidth && !each.parentElement.closest('.scroll'));
    const boxed = [...document.querySelectorAll('.box text')].filter(
        each => right(each) > right(each.parentElement.querySelector('rect')));
    return [...loose, ...boxed].map(each => each.outerHTML.slice(0, 120));
}"""


@pytest.mark.parametrize("make", [lambda panel: bh.ols("y ~ a", panel(5)), wide, hostile])
def test_the_page_fits_any_screen_with_no_raw_tex_and_no_request(browser, panel, tmp_path, make):
    path, fit = tmp_path / "report.html", make(panel)
    fit.explain(fit.coef.index[-1]).save(path)
    assert path.stat().st_size < 3e6
    page, events = browser.new_page(), []
    page.route(re.compile("^http"), lambda route: route.abort())
    page.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or events.append(r.url))
    page.on(
        "console", lambda message: events.append(message.text)
    )  # what the page's policy blocked
    page.goto(path.as_uri())
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(SPILLS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    assert not re.search(r"\\[a-zA-Z]+|[_^]\{", text)
    assert (HOSTILE in text) == (make is hostile)
    assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0)")
    assert (events, page.locator("script, [onerror]").count()) == ([], 0)
    for source in page.evaluate("[...document.images].map(each => each.src)"):
        drawing = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
        assert not drawing.findall(".//{*}img")
    page.close()


def test_a_notebook_gets_the_same_report_with_styles_that_stay_inside_it(panel, undrawn):
    report = bh.ols("y ~ a + b", panel(6)).explain()
    inline = report._repr_html_()
    assert inline.startswith("<article")
    assert inline in report.html
    sheet = re.sub(
        r"/\*.*?\*/|@media[^{]*\{", "", re.search("<style>(.*?)</style>", inline, re.S)[1]
    )
    selectors = [
        each.strip() for rule in re.findall(r"([^{}]+)\{", sheet) for each in rule.split(",")
    ]
    assert all(each.startswith(".betahat-report") for each in selectors)
