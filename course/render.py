"""Render the course into course/output: a page, a PDF and slides for each deck, and an index."""

from __future__ import annotations

import argparse
import html
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

COURSE = Path(__file__).resolve().parent
OUTPUT = COURSE / "output"
KATEX = COURSE / "node_modules" / "katex" / "dist" / "katex.min.js"
PYTHON_NEEDS = ("betahat", "ipykernel", "nbclient", "nbformat", "yaml")


@dataclass(frozen=True)
class Form:
    """One of the three things that a deck becomes."""

    quarto_format: str
    ending: str
    label: str


FORMS = {
    "page": Form("html", ".html", "Page"),
    "pdf": Form("typst", ".pdf", "PDF"),
    "slides": Form("revealjs", "_slides.html", "Slides"),
}

INDEX = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Linear regression: a first graduate course</title>
<style>
body {{ font: 17px/1.5 system-ui, sans-serif; color: #23343a; max-width: 44rem;
       margin: 3rem auto; padding: 0 1rem; }}
li {{ margin: 1.6rem 0; }}
h1 {{ font-size: 1.7rem; line-height: 1.2; }}
h2 {{ font-size: 1.15rem; margin: 0; }}
li p {{ margin: 0.2rem 0; }}
a {{ color: #005a8e; margin-right: 1rem; }}
</style>
</head>
<body>
<h1>Linear regression: a first graduate course</h1>
<p>Four lecture decks. Every estimate in them was computed by betahat as they were rendered.</p>
<ol>
{items}
</ol>
</body>
</html>
"""


def decks() -> list[Path]:
    """The sources, in the order of the course."""
    return sorted(COURSE.glob("[0-9][0-9]_*.qmd"))


def output_of(deck: Path, form: str) -> Path:
    """Where one form of a deck is written."""
    return OUTPUT / (deck.stem + FORMS[form].ending)


def missing_tools() -> list[str]:
    """For each thing that rendering needs and cannot find, a sentence on how to get it."""
    problems = []
    if shutil.which("quarto") is None:
        problems.append(
            "Quarto is not on the PATH. Install it from conda-forge and render inside its "
            "environment:\n"
            "    micromamba create -n quarto -c conda-forge quarto\n"
            "    micromamba run -n quarto python course/render.py"
        )
    if not KATEX.exists():
        problems.append(
            "KaTeX is not in course/node_modules. Install it with npm:\n"
            "    npm install --prefix course"
        )
    if absent := [name for name in PYTHON_NEEDS if importlib.util.find_spec(name) is None]:
        problems.append(
            f"This Python lacks {', '.join(absent)}. From the top of the repository, run:\n"
            '    pip install ".[course]"'
        )
    return problems


def copy_solarized() -> None:
    """Copy Quarto's solarized theme without the import that fetches a font from the network."""
    paths = subprocess.run(["quarto", "--paths"], capture_output=True, text=True)
    if paths.returncode:
        sys.exit(
            f"Quarto is on the PATH but does not start:\n{paths.stderr.strip()}\n"
            "The conda-forge build runs only inside its environment:\n"
            "    micromamba run -n quarto python course/render.py"
        )
    share = Path(paths.stdout.splitlines()[-1])
    stock = (share / "formats/revealjs/themes/solarized.scss").read_text(encoding="utf-8")
    offline = re.sub(r"^@import url\(https?:.*$", "", stock, flags=re.MULTILINE)
    (COURSE / "style" / "solarized.scss").write_text(offline, encoding="utf-8")


def render(deck: Path, form: str) -> None:
    """Render one form of one deck. A warning is a failure: broken math is only a warning."""
    target = output_of(deck, form)
    print(f"Rendering {target.name}", file=sys.stderr, flush=True)
    target.unlink(missing_ok=True)  # or a failure would leave an old file to pass for the new one
    command = ["quarto", "render", deck.name, "--to", FORMS[form].quarto_format]
    done = subprocess.run(
        [*command, "--fail-if-warnings"],
        cwd=COURSE,
        env={**os.environ, "QUARTO_PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    # --fail-if-warnings covers Pandoc alone; Quarto and Typst warn and still exit with 0.
    warned = re.search(r"\b(WARN|WARNING|warning)\b[:\]]", done.stdout)
    if done.returncode or warned or not target.exists():
        target.unlink(missing_ok=True)
        sys.exit(f"{done.stdout}\n{target.name} did not render cleanly; Quarto's log is above.")


def index_page() -> str:
    """A page that links every rendered file."""
    import yaml

    items = []
    for deck in decks():
        front = yaml.safe_load(deck.read_text(encoding="utf-8").split("---\n")[1])
        links = " ".join(
            f'<a href="{output_of(deck, name).name}">{form.label}</a>'
            for name, form in FORMS.items()
            if output_of(deck, name).exists()
        )
        title, summary = html.escape(front["title"]), html.escape(front["summary"])
        items.append(f"<li><h2>{title}</h2><p>{summary}</p><p>{links}</p></li>")
    return INDEX.format(items="\n".join(items))


def chosen_decks(parser: argparse.ArgumentParser, numbers: list[int]) -> list[Path]:
    """The decks with these numbers, or all of them when none is given."""
    by_number = dict(enumerate(decks(), start=1))
    if unknown := [number for number in numbers if number not in by_number]:
        parser.error(f"there is no deck {unknown[0]}; the decks are 1 to {len(by_number)}")
    return [by_number[number] for number in numbers or by_number]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("decks", nargs="*", type=int, help="deck numbers (default: all)")
    parser.add_argument("--only", choices=FORMS, action="append", help="render just this form")
    args = parser.parse_args()
    chosen = chosen_decks(parser, args.decks)
    if problems := missing_tools():
        sys.exit("The course cannot be rendered yet.\n\n" + "\n\n".join(problems))
    copy_solarized()
    for deck in chosen:
        for form in args.only or FORMS:
            render(deck, form)
    (OUTPUT / "index.html").write_text(index_page(), encoding="utf-8")
    print(OUTPUT / "index.html")


if __name__ == "__main__":
    main()
