"""The report's building blocks: paragraphs, tables, pictures."""

from __future__ import annotations

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from betahat.report.diagrams.assumption_map import MARKS
from betahat.report.markup import Markup, join, tag
from betahat.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DRAWING = threading.Lock()  # matplotlib's settings belong to the whole process
_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "betahat"}


def paragraph(*children: Any) -> Markup:
    return tag("p", *children)


def aside(*children: Any) -> Markup:
    return tag("p", *children, class_="small")


def heading(*children: Any) -> Markup:
    return tag("h3", *children)


def name(text: object) -> Markup:
    """One of the caller's names, set apart from our own words."""
    return tag("code", style.short(text, 120))


def bullets(items: Iterable[Any]) -> Markup:
    return tag("ul", (tag("li", item) for item in items))


def callout(*children: Any) -> Markup:
    return tag("div", *children, class_="callout")


def pair(*children: Any) -> Markup:
    """Things side by side, two to a row, or one above the other on a phone."""
    return tag("div", (tag("div", child) for child in children if child), class_="pair")


def folded(summary: str, *children: Any) -> Markup:
    """Detail that the reader opens."""
    return tag("details", tag("summary", summary), *children)


def scrolling(*children: Any) -> Markup:
    return tag("div", *children, class_="scroll")


def table(
    header: Sequence[Any], rows: Iterable[Sequence[Any]], total: Sequence[Any] = ()
) -> Markup:
    """A table of numbers, which scrolls sideways where the page is too narrow."""

    def row(cells: Sequence[Any], kind: str = "td") -> Markup:
        return tag("tr", (tag(kind, cell) for cell in cells))

    parts = tag("thead", row(header, "th")), tag("tbody", map(row, rows))
    return scrolling(tag("table", parts, tag("tfoot", row(total)) if total else None))


def ledger(rows: Iterable[Sequence[Any]]) -> Markup:
    """Rows of a title, a mark or a number, and some prose."""
    return join(tag("div", (tag("div", cell) for cell in row), class_="row") for row in rows)


def chip(status: str) -> Markup:
    """A status in the colours of the map."""
    sign, tone = MARKS[status]
    paint = f"background:{tone.fill};border-color:{tone.edge}"
    return tag("span", f"{sign} {status}", class_="chip", style=paint)


def picture(
    draw: Callable[[Axes], object], description: str, height: float = 3.4, below: float = 0.0
) -> Markup:
    """One panel as an image. Its margins are fixed, which is quick; `below` adds inches to one."""
    import matplotlib.style
    from matplotlib.figure import Figure

    width, height, written = 4.7, height + below, io.BytesIO()
    with _DRAWING, matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # The text is left to the browser, whose fonts have letters that matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph |Matplotlib currently does not support")
        figure = Figure(figsize=(width, height))
        figure.subplots_adjust(0.17, (0.52 + below) / height, 0.98, 1 - 0.66 / height)
        draw(style.panel(figure.add_subplot())[1])
        figure.savefig(written, format="svg", dpi=120, metadata={"Date": None, "Creator": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(written.getvalue()).decode()}"
    size = {"width": round(96 * width), "height": round(96 * height)}
    return Markup(tag("img", src=source, alt=description, **size).removesuffix("</img>"))
