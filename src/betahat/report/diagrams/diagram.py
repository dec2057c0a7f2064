"""A finished diagram, as SVG or as a matplotlib figure."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from betahat.report.diagrams.shapes import Arrow, Box, Panel, Point, Text
from betahat.report.files import PICTURES, ending_of, write_atomically
from betahat.report.markup import Markup, join, printable, tag

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GAP = 28.0
_MARGIN = 8.0
_FONTS = "Helvetica, Arial, 'Liberation Sans', sans-serif"


@dataclass(frozen=True, slots=True, repr=False)
class Diagram:
    """A picture of boxes and arrows. It shows itself in a notebook, and `save` writes it."""

    rows: Sequence[Sequence[Panel]]

    @property
    def svg(self) -> Markup:
        """The diagram as one SVG document."""
        width, height = self._size()
        placed = list(self._placed())
        return tag(
            "svg",
            tag("rect", width=width, height=height, fill="#ffffff"),
            (tag("g", _shapes(p), transform=f"translate({x:g} {y:g})") for p, (x, y) in placed),
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {width:g} {height:g}",
            width=width,
            height=height,
            font_family=_FONTS,
            role="img",
            aria_label=" ".join(panel.description for panel, _ in placed),
        )

    def figure(self) -> Figure:
        """The diagram as a matplotlib figure."""
        from matplotlib.figure import Figure

        width, height = self._size()
        figure = Figure(figsize=(width / 72, height / 72))  # a pixel becomes a point
        for panel, (x, y) in self._placed():
            ax = figure.add_axes((0, 0, 1, 1), xlim=(-x, width - x), ylim=(height - y, -y))
            ax.set_axis_off()
            _paint(panel, ax)
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the diagram as `.svg`, `.png` or `.pdf`."""
        kind = ending_of(path, PICTURES, "A diagram")
        content = io.BytesIO()
        if kind == ".svg":
            content.write(self.svg.encode())
        else:
            self.figure().savefig(content, format=kind[1:], dpi=144)
        write_atomically(path, content.getvalue())

    def _repr_svg_(self) -> str:
        return str(self.svg)

    def __repr__(self) -> str:
        first = self.rows[0][0].description
        return f"<Diagram: {first} Show it in a notebook, or call .save('diagram.svg').>"

    def _placed(self) -> Iterator[tuple[Panel, Point]]:
        y = _MARGIN
        for row in self.rows:
            x = _MARGIN
            for panel in row:
                yield panel, (x, y)
                x += panel.width + _GAP
            y += max(panel.height for panel in row) + _GAP / 2

    def _size(self) -> Point:
        ends = [(x + panel.width, y + panel.height) for panel, (x, y) in self._placed()]
        return max(x for x, _ in ends) + _MARGIN, max(y for _, y in ends) + _MARGIN


def _shapes(panel: Panel) -> Markup:
    return join(map(_arrow, panel.arrows), map(_box, panel.boxes), map(_text, panel.texts))


def _box(box: Box) -> Markup:
    outline = tag(
        "rect",
        x=box.x,
        y=box.y,
        width=box.width,
        height=box.height,
        rx=box.radius,
        fill=box.tone.fill,
        stroke=box.tone.edge,
        stroke_width=1.3,
        stroke_dasharray="4 3" if box.tone.dashed else None,
    )
    tip = tag("title", box.tip) if box.tip else None
    return tag("g", tip, outline, map(_text, box.texts()), class_="box")


def _text(text: Text) -> Markup:
    return tag(
        "text",
        text.text,
        x=text.x,
        y=text.y,
        font_size=text.size,
        fill=text.colour,
        font_weight="bold" if text.bold else None,
        text_anchor="middle" if text.centred else None,
    )


def _arrow(arrow: Arrow) -> Markup:
    def listed(points: Sequence[Point]) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)

    line = tag(
        "polyline",
        points=listed(arrow.points),
        fill="none",
        stroke=arrow.colour,
        stroke_width=1.2,
        stroke_dasharray="4 3" if arrow.dashed else None,
    )
    head = tag("polygon", points=listed(arrow.barbs()), fill=arrow.colour) if arrow.head else None
    return join(line, head)


def _paint(panel: Panel, ax: Axes) -> None:
    from matplotlib.patches import FancyBboxPatch, Polygon

    for arrow in panel.arrows:
        dash = "--" if arrow.dashed else "-"
        ax.plot(*zip(*arrow.points), color=arrow.colour, linewidth=1.2, linestyle=dash, zorder=0)
        if arrow.head:
            ax.add_patch(Polygon(arrow.barbs(), color=arrow.colour, linewidth=0))
    for box in panel.boxes:
        outline = FancyBboxPatch(
            (box.x, box.y),
            box.width,
            box.height,
            boxstyle=f"round,pad=0,rounding_size={box.radius}",
            facecolor=box.tone.fill,
            edgecolor=box.tone.edge,
            linewidth=1.3,
            linestyle="--" if box.tone.dashed else "-",
        )
        ax.add_patch(outline)
    for text in [*panel.texts, *(text for box in panel.boxes for text in box.texts())]:
        ax.text(
            text.x,
            text.y,
            printable(text.text),
            fontsize=0.87 * text.size,  # matplotlib's DejaVu Sans is that much wider than Arial
            color=text.colour,
            fontweight="bold" if text.bold else "normal",
            ha="center" if text.centred else "left",
            parse_math=False,
        )
