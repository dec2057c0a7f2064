"""The course's browser check must find each fault that it is there to find."""

import importlib
import re
from pathlib import Path

import pytest

COURSE = Path(__file__).parents[2] / "course"
DECKS = sorted(COURSE.glob("*.qmd"))


@pytest.fixture(scope="module")
def tools():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(COURSE)
        yield importlib.import_module("render"), importlib.import_module("check")


@pytest.fixture(scope="module")
def browser(tools):
    api = pytest.importorskip("playwright.sync_api")
    render, check = tools
    if not (check.find_browser() and render.KATEX.exists()):
        pytest.skip("needs Chromium and KaTeX")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=check.find_browser())


# Real KaTeX, and just enough of Reveal's interface to walk through three slides.
PAGE = """<!doctype html><meta charset="utf-8">
<style>section {{ width: 400px; display: none }} .present {{ display: block }}
.katex-mathml {{ display: none }} .katex-html > * {{ display: inline-block; white-space: nowrap }}
</style>
<div class="slides"><section class="present"><h1>Title</h1></section>
<section><h2>One</h2><span class="math">x^2</span></section>
<section><h2>Two</h2>{extra}</section></div>
<script>{katex}</script>
<script>
for (const node of document.querySelectorAll(".math"))
  katex.render(node.textContent, node, {{displayMode: true, throwOnError: false}});
const slides = [...document.querySelectorAll("section")];
let at = 0;
window.Reveal = {{
  isReady: () => true, getSlides: () => slides, getCurrentSlide: () => slides[at],
  getIndices: () => ({{}}),
}};
addEventListener("keydown", () => {{
  at = Math.min(at + {stride}, 2);
  slides.forEach((slide, i) => slide.classList.toggle("present", i == at));
}});
</script>"""


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, None),
        ({"extra": r'<span class="math">\frac{1</span>'}, "KaTeX error"),
        ({"extra": r'<span class="math">\Var(X)</span>'}, "undefined macro"),
        ({"extra": r"<p>the slope \beta is</p>"}, "raw source"),
        ({"extra": '<link rel="stylesheet" href="beside.css">'}, "not self-contained"),
        ({"extra": f'<span class="math">{"x" * 200}</span>'}, "wider than the slide 'Two'"),
        ({"extra": '<a href="#/nowhere">there</a>'}, "broken link"),
        ({"stride": 2}, "visits 2 of 3"),
        ({"headings": ["One", "Two", "Three"]}, "are not the 3 headings"),
    ],
)
def test_the_check_finds_the_fault_and_no_other(tools, browser, tmp_path, change, fault):
    render, check = tools
    parts = {"extra": "", "stride": 1, "headings": ["One", "Two"]} | change
    path = tmp_path / "slides.html"
    path.write_text(PAGE.format(katex=render.KATEX.read_text("utf-8"), **parts), "utf-8")
    found = check.check_html(browser, path, parts["headings"])
    assert [fault in text for text in found] == [True] if fault else found == []


def test_rendering_says_what_is_missing(tools, monkeypatch, tmp_path):
    render, _ = tools
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(render, "KATEX", tmp_path / "katex.min.js")
    monkeypatch.setattr("sys.argv", ["render.py"])
    with pytest.raises(SystemExit, match=r"(?s)Quarto is not.*conda-forge.*KaTeX is not.*npm"):
        render.main()


@pytest.mark.parametrize("deck", DECKS, ids=lambda deck: deck.stem)
def test_cross_references_point_to_earlier_slides(deck):
    source = deck.read_text("utf-8")
    defined = {m[1]: m.start() for m in re.finditer(r"^##.*\{#([\w-]+)", source, re.MULTILINE)}
    used = [(m[1], m.start()) for m in re.finditer(r"\]\(#([\w-]+)\)", source)]
    assert used
    assert [name for name, at in used if defined.get(name, len(source)) > at] == []
