"""Small results that print as text in a terminal, and as HTML in a notebook."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.report.markup import Markup, tag

_ROOM = 96
# These classes keep a notebook from reading a $ in a name as mathematics.
QUIET = "betahat tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, slots=True)
class Grid:
    """Rows of text under a header. The first `left` columns are aligned left, the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1

    def text(self) -> str:
        rows = [[_one_line(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join(
            "  ".join(
                cell.ljust(width) if at < self.left else cell.rjust(width)
                for at, (cell, width) in enumerate(zip(row, widths))
            ).rstrip()
            for row in rows
        )

    def html(self) -> Markup:
        def row(cells: Sequence[str], kind: str) -> Markup:
            sides = ("left" if at < self.left else "right" for at in range(len(cells)))
            return tag("tr", (tag(kind, c, style=f"text-align:{s}") for c, s in zip(cells, sides)))

        body = tag("tbody", (row(cells, "td") for cells in self.rows))
        return tag("table", tag("thead", row(self.header, "th")), body)


class Printed(ABC):
    """A result that describes itself by a title, then paragraphs and grids."""

    __slots__ = ()

    @abstractmethod
    def _parts(self) -> list[str | Grid]:
        """The title, and what follows it. Empty paragraphs are left out."""

    def __repr__(self) -> str:
        parts = filter(None, self._parts())
        return "\n\n".join(p.text() if isinstance(p, Grid) else wrapped(p) for p in parts)

    def _repr_html_(self) -> str:
        title, *parts = filter(None, self._parts())
        body = (p.html() if isinstance(p, Grid) else tag("p", p) for p in parts)
        return str(tag("div", tag("strong", title), body, class_=QUIET, style="max-width:60em"))


def wrapped(text: str, first: str = "", indent: str = "") -> str:
    """A paragraph for a terminal, after the prefix `first`."""
    wrapper = textwrap.TextWrapper(
        _ROOM, first, indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(_one_line(text))


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
