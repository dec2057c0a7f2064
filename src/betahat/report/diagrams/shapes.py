"""The few shapes that diagrams are made of. Lengths are pixels; y runs down the page."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from betahat.report.colours import BLUE, GREEN, INK, MUTED, ORANGE, RULE, VERMILION

Point = tuple[float, float]

LINE = 17.0  # from one line of a box to the next
PADDING = 7.0


@dataclass(frozen=True, slots=True)
class Tone:
    """How a box is painted."""

    fill: str
    edge: str
    ink: str = INK
    dashed: bool = False


PLAIN = Tone("#ffffff", MUTED)
QUIET = Tone("#f5f7f9", RULE)
GOOD = Tone("#dff3ec", GREEN)
COOL = Tone("#e1eff8", BLUE)
OPEN = Tone("#fdf3dc", ORANGE)
BAD = Tone("#fbe3d4", VERMILION)
FADED = Tone("#f5f7f9", "#9aa5b1", MUTED, dashed=True)


@dataclass(frozen=True, slots=True)
class Text:
    """One line of text; `y` is its baseline."""

    x: float
    y: float
    text: str
    size: float = 12.0
    colour: str = INK
    bold: bool = False
    centred: bool = True


@dataclass(frozen=True, slots=True)
class Box:
    """A bold title over some lines, centred in a rectangle."""

    x: float
    y: float
    width: float
    title: str
    lines: Sequence[str] = ()
    tone: Tone = PLAIN
    radius: float = 4.0
    tip: str = ""  # shown on hover

    @property
    def height(self) -> float:
        return box_height(len(self.lines))

    @property
    def top(self) -> Point:
        return self.x + self.width / 2, self.y

    @property
    def bottom(self) -> Point:
        return self.x + self.width / 2, self.y + self.height

    @property
    def left(self) -> Point:
        return self.x, self.y + self.height / 2

    @property
    def right(self) -> Point:
        return self.x + self.width, self.y + self.height / 2

    def texts(self) -> list[Text]:
        """The title and the lines in their places, each cut to fit."""
        middle, first, room = self.top[0], self.y + PADDING + 12.5, self.width - 8
        title = Text(middle, first, cut(self.title, room, 13), 12.5, self.tone.ink, bold=True)
        return [title] + [
            Text(middle, first + LINE * place, cut(line, room, 12), 12.0, self.tone.ink)
            for place, line in enumerate(self.lines, 1)
        ]


@dataclass(frozen=True, slots=True)
class Arrow:
    """A line through `points`, with a head at the last unless it only joins another."""

    points: Sequence[Point]
    colour: str = MUTED
    head: bool = True
    dashed: bool = False

    def barbs(self) -> list[Point]:
        """The corners of the head."""
        (x0, y0), (x, y) = self.points[-2:]
        angle = math.atan2(y - y0, x - x0)
        sides = [(x - 8 * math.cos(angle + t), y - 8 * math.sin(angle + t)) for t in (-0.42, 0.42)]
        return [(x, y), *sides]


@dataclass(frozen=True, slots=True)
class Panel:
    """A part of a diagram that can stand alone, so that a narrow page can stack the parts."""

    width: float
    height: float
    description: str
    boxes: Sequence[Box] = ()
    arrows: Sequence[Arrow] = ()
    texts: Sequence[Text] = field(default=())


def box_height(lines: int) -> float:
    """The height of a box with a title and so many lines."""
    return 2 * PADDING + LINE * (1 + lines)


def text_width(text: str, size: float) -> float:
    """A generous guess, since the font is the reader's."""
    return size * sum(map(_advance, text))


def cut(text: str, room: float, size: float) -> str:
    """`text`, with its middle left out if it is too wide: terms often differ only at an end."""
    if len(text) < 400 and text_width(text, size) <= room:
        return text
    for keep in range(min(len(text) // 2, 200), 0, -1):
        shorter = f"{text[:keep]}…{text[-keep:]}"
        if text_width(shorter, size) <= room:
            return shorter
    return "…"


def _advance(character: str) -> float:
    if unicodedata.combining(character):
        return 0.0
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw…→%@":
        return 0.95
    if character in " iljtfrI.,:;|()[]'ᵢ*-":
        return 0.33
    return 0.7 if character.isupper() else 0.58
