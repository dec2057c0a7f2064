"""Mathematics for the report.

Symbols are typeset by matplotlib and written as outlines, since MathML is only as good as the
reader's fonts. Only our own formulas go that way: numbers and users' names stay HTML text.
"""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Sequence

import numpy as np

from betahat.anatomy.wording import brief, figure
from betahat.numerics.arrays import Floats
from betahat.report.markup import Markup, join, tag

_EM = 200  # drawing units, fine enough to round to whole ones
_PARSER = threading.Lock()  # matplotlib has one parser for all threads
_SPOKEN = {"top": "transpose", "dfrac": "the ratio", "sqrt": "root", "mathrm": "", "times": "times"}
_SILENT = ("left", "right")


@functools.cache
def symbols(tex: str) -> Markup:
    """A formula in matplotlib's subset of TeX, as an SVG that sits on the line of text."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.path import Path
    from matplotlib.textpath import TextPath

    with _PARSER:
        outline = TextPath((0, 0), f"${tex}$", _EM, FontProperties(math_fontfamily="stix"))
    letters = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
    moves = [
        letters[code] + " ".join(f"{x:.0f} {-y:.0f}" for x, y in points.reshape(-1, 2))
        if code in letters
        else "Z"
        for points, code in outline.iter_segments(simplify=False)
    ]
    drawn = np.asarray(outline.vertices)[outline.codes != Path.CLOSEPOLY]
    (left, bottom), (right, top) = drawn.min(axis=0) - 4, drawn.max(axis=0) + 4
    return tag(
        "svg",
        tag("path", d="".join(moves)),
        viewBox=f"{left:.0f} {-top:.0f} {right - left:.0f} {top - bottom:.0f}",
        style=f"width:{(right - left) / _EM:.3f}em;vertical-align:{bottom / _EM:.3f}em",
        class_="tex",
        role="img",
        aria_label=_aloud(tex),
    )


def equation(*sides: object) -> Markup:
    """Equal things in a row, which breaks before an equals sign on a narrow page."""
    parts = [tag("span", "= " * (place > 0), side) for place, side in enumerate(sides)]
    return tag("div", (join(part, " ") for part in parts), class_="equation")


def number(value: float, digits: int = 4) -> str:
    """A number with a true minus sign."""
    return figure(value, digits).replace("-", "−")


def exact(value: float, digits: int = 4) -> str:
    """The same without zeros at the end, for a value that may well be round."""
    return brief(value, digits).replace("-", "−")


def factor(value: float, digits: int = 4) -> str:
    """A number that may follow an operator: in brackets if negative."""
    return f"({number(value, digits)})" if value < 0 else number(value, digits)


def fraction(above: object, below: object) -> Markup:
    return tag("span", tag("span", above), tag("span", below), class_="fraction")


def root(inside: object) -> Markup:
    return join("√(", inside, ")")


def matrix(values: Floats, caption: object, cut: Sequence[bool] = (False, False)) -> Markup:
    """Numbers in square brackets; `cut` says whether more rows, and more columns, exist."""
    rows = [[exact(value, 5) for value in row] + ["⋯"] * cut[1] for row in values]
    rows += [["⋮"] * len(rows[0])] * cut[0]
    body = tag("table", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("div", caption, class_="caption"), body, class_="matrix")


def _aloud(tex: str) -> str:
    def word(match: re.Match[str]) -> str:
        return " " if match[1] in _SILENT else f" {_SPOKEN.get(match[1], match[1])} "

    words = re.sub(r"\\([a-zA-Z]+)", word, tex.replace("}{", " over "))
    return " ".join(re.sub(r"\\.|[{}_]", " ", words).replace("^", " ").split())
