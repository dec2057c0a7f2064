"""`Table`: a laid-out regression table, and its formats."""

from __future__ import annotations

import os
from dataclasses import dataclass

from betahat.report.files import ending_of, write_atomically
from betahat.report.tables import html, latex, text, typst
from betahat.report.tables.content import Grid

FORMATS = {
    ".txt": "text",
    ".md": "markdown",
    ".qmd": "markdown",
    ".html": "html",
    ".htm": "html",
    ".tex": "latex",
    ".typ": "typst",
    ".docx": "word",
}


def format_of(path: str | os.PathLike[str]) -> str:
    """The format that a file's extension asks for."""
    return FORMATS[ending_of(path, FORMATS, "A table")]


@dataclass(frozen=True, repr=False)
class Table:
    """Models side by side, as made by `bh.table`. It prints as text, and as HTML in a notebook.

    Names, labels and notes are always text: no format takes any part of them as markup.
    """

    grid: Grid
    label: str | None = None

    def to_text(self) -> str:
        """Plain text, with the numbers lined up at their decimal points."""
        return text.to_text(self.grid)

    def to_markdown(self) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it."""
        return text.to_markdown(self.grid)

    def to_html(self) -> str:
        """One `<table>` element with inline styles."""
        return html.to_html(self.grid)

    def to_latex(self) -> str:
        """A booktabs `tabular`, inside a `table` float if there is a title or a label."""
        return latex.to_latex(self.grid, self.label)

    def to_typst(self) -> str:
        """A Typst table, inside a figure if there is a title or a label."""
        return typst.to_typst(self.grid, self.label)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .txt, .md, .html, .tex, .typ or .docx file, whole or not at all."""
        match format_of(path):
            case "word":
                from betahat.report.tables.word import to_word

                content = to_word(self.grid)
            case "html":
                content = html.to_page(self.grid).encode()
            case other:
                content = getattr(self, f"to_{other}")().encode()
        write_atomically(path, content)

    def __repr__(self) -> str:
        return self.to_text().rstrip("\n")

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading two dollar signs in labels as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.to_html()}</div>'
