"""Check the rendered course in headless Chromium. Exits with 1 if anything is wrong."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from render import FORMS, OUTPUT, chosen_decks, output_of

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

BROWSERS = ("chromium", "chromium-browser", "google-chrome")

# KaTeX marks a parse error with a class, but an undefined macro only with its error colour.
MATH = r"""() => {
  const faults = [];
  const source = (node) => node.querySelector("annotation")?.textContent ?? node.textContent;
  const formulas = [...document.querySelectorAll(".math")];
  if (!formulas.length) faults.push("no mathematics at all");
  for (const node of formulas) {
    if (node.querySelector(".katex-error")) faults.push(`KaTeX error: ${source(node)}`);
    else if (!node.querySelector(".katex")) faults.push(`not typeset: ${source(node)}`);
    else if (node.querySelector('[mathcolor="#cc0000"]'))
      faults.push(`undefined macro: ${source(node)}`);
  }
  const prose = document.body.cloneNode(true);
  prose.querySelectorAll("script, style, .math, pre").forEach((node) => node.remove());
  for (const raw of prose.textContent.matchAll(/.{0,30}(\\[A-Za-z(\[]|\$|\{python\}|:::).{0,30}/g))
    faults.push(`raw source: ${raw[0].trim()}`);
  for (const node of document.querySelectorAll(".cell-output-stderr, .cell-output-error"))
    faults.push(`a cell complained: ${node.textContent.trim().slice(0, 200)}`);
  for (const link of document.querySelectorAll('main a[href^="#"], .slides a[href^="#"]')) {
    const name = decodeURIComponent(link.getAttribute("href")).replace(/^#\/?/, "");
    if (name && !document.getElementById(name)) faults.push(`broken link: #${name}`);
  }
  for (const image of document.querySelectorAll("img[src]"))
    if (image.complete && !image.naturalWidth) faults.push(`broken figure: ${image.alt}`);
  return faults;
}"""

# A display's own box always fits; it is the pieces inside that stick out.
TOO_WIDE = """(selector) => {
  const frame = document.querySelector(selector);
  const {left, right} = frame.getBoundingClientRect();
  const outside = (node) => {
    const box = node.getBoundingClientRect();
    return box.width > 0 && (box.left < left - 1 || box.right > right + 1);
  };
  const wide = [...frame.querySelectorAll(".katex-html > *, table, img")].filter(outside);
  const code = [...frame.querySelectorAll("pre, pre > code")];
  wide.push(...code.filter((node) => node.scrollWidth > node.clientWidth + 1));
  return [...new Set(wide.map((node) => {
    const tex = node.closest(".katex")?.querySelector("annotation");
    return ((tex ?? node).textContent.trim() || node.alt).slice(0, 80);
  }))];
}"""

POSITION = """() => [Reveal.getSlides().indexOf(Reveal.getCurrentSlide()), Reveal.getIndices().f]"""
TITLES = """() => Reveal.getSlides().map((slide) => slide.querySelector("h1, h2")?.textContent)"""


def find_browser() -> str | None:
    """Chromium's executable: $CHROMIUM, or the first of the usual names on the PATH."""
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else BROWSERS
    return next(filter(None, map(shutil.which, names)), None)


def check_html(browser: Browser, path: Path, headings: list[str] | None = None) -> list[str]:
    """What is wrong with one page; or, given the `headings` that they should have, with slides."""
    faults = []
    address = path.resolve().as_uri()

    def requested(url: str) -> None:
        if url.partition("#")[0] != address and not url.startswith(("data:", "blob:")):
            faults.append(f"not self-contained: requests {url[:100]}")

    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
    page.set_default_timeout(300_000)  # a busy machine is no fault of the page
    page.on("request", lambda request: requested(request.url))
    page.on("pageerror", lambda error: faults.append(f"script error: {error}"))
    page.goto(address)
    if headings is not None:
        page.wait_for_function("window.Reveal?.isReady()")
    page.evaluate("document.fonts.ready")
    faults += page.evaluate(MATH)
    if headings is None:
        faults += [f"wider than the page: {what}" for what in page.evaluate(TOO_WIDE, "main")]
        if not page.locator("#TOC a").count():
            faults.append("no table of contents")
    else:
        faults += _walk(page, headings)
    page.close()
    return faults


def _walk(page: Page, headings: list[str]) -> Iterator[str]:
    """Press the right arrow until nothing moves, measuring each slide on the way."""
    titles = page.evaluate(TITLES)
    if [_letters(title or "") for title in titles[1:]] != [_letters(h) for h in headings]:
        yield f"the {len(titles) - 1} slides after the title are not the {len(headings)} headings"
    # Transitions only slow the walk; they do not change the layout.
    page.add_style_tag(content="* { transition: none !important; }")
    visited: list[int] = []
    last = None
    while (now := page.evaluate(POSITION)) != last:
        if now[0] in visited[:-1]:
            break  # gone backwards, or round in a loop
        if now[0] not in visited:
            visited.append(now[0])
            page.evaluate("document.fonts.ready")
            for what in page.evaluate(TOO_WIDE, "section.present:not(.stack)"):
                yield f"wider than the slide {titles[now[0]]!r}: {what}"
        last = now
        page.keyboard.press("ArrowRight")
    if visited != list(range(len(titles))):
        yield f"the right arrow visits {len(visited)} of {len(titles)} slides, as {visited}"


def _letters(title: str) -> str:
    return re.sub(r"\W", "", title)


def slide_headings(source: str) -> list[str]:
    """The headings of a deck's source that should become slides."""
    shown = source.partition('{.content-hidden when-format="revealjs"}')[0]
    prose = re.sub(r"^```.*?^```", "", shown, flags=re.MULTILINE | re.DOTALL)
    return re.findall(r"^##? (.*?)(?: \{.*\})?$", prose, flags=re.MULTILINE)


def check_deck(browser: Browser, deck: Path) -> Iterator[str]:
    """What is wrong with the three forms of one deck, or with their links in the index."""
    index = OUTPUT / "index.html"
    links = index.read_text(encoding="utf-8") if index.exists() else ""
    for form in FORMS:
        path = output_of(deck, form)
        if not path.exists():
            yield f"{path.name}: missing; run python course/render.py"
            continue
        faults = [] if f'href="{path.name}"' in links else ["not linked from index.html"]
        if form == "page":
            faults += check_html(browser, path)
        elif form == "slides":
            faults += check_html(browser, path, slide_headings(deck.read_text(encoding="utf-8")))
        yield from (f"{path.name}: {fault}" for fault in faults)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("decks", nargs="*", type=int, help="deck numbers (default: all)")
    chosen = chosen_decks(parser, parser.parse_args().decks)
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        sys.exit('The check needs Playwright: pip install ".[course]"')
    executable = find_browser()
    if executable is None:
        sys.exit(
            "The check needs Chromium: install it (apt-get install chromium), or set CHROMIUM."
        )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        faults = [fault for deck in chosen for fault in check_deck(browser, deck)]
    print("\n".join(faults) or f"No faults in {len(chosen) * len(FORMS)} files.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
