"""The table for a terminal, and in Markdown."""

from __future__ import annotations

import re
import textwrap
import unicodedata

from betahat.report.tables.content import Cell, Grid, Row, spans

_GAP = 3
# What cannot be markup where it stands is left as it is, to keep the source readable.
_MARKDOWN = re.compile(
    r"[\\`<>|&^~$#@{}]|^[=+-](?!\d)"
    r"|(?<![^\W_])_|_(?![^\W_])"  # not inside a word
    r"|(?<=\])[(\[:]"  # what would make a link of some brackets
    r"|(?<= )(\*+(?= ))|\*"  # not between spaces
)


def _width(text: str) -> int:
    """Columns on a terminal: two for East Asian characters, none for an accent."""
    visible = (letter for letter in text if not unicodedata.combining(letter))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in visible)


def _centred(text: str, width: int) -> str:
    spare = width - _width(text)
    return " " * (spare // 2) + text + " " * (spare - spare // 2)


def _aligned(column: list[Cell]) -> list[str]:
    """A column's cells, with the single numbers padded so that their decimal points line up."""
    whole = [
        re.match(r"[(<-]*[\d,]+(?=[.e)]|$)", c.text) if c.figure and " " not in c.text else None
        for c in column
    ]
    texts = [cell.text + cell.stars for cell in column]
    left = max((found.end() for found in whole if found), default=0)
    right = max((len(text) - found.end() for text, found in zip(texts, whole) if found), default=0)
    return [
        (" " * (left - found.end()) + text).ljust(left + right) if found else text
        for text, found in zip(texts, whole)
    ]


def to_text(grid: Grid) -> str:
    """Plain text in columns."""
    body = [row for section in grid.sections for row in section]
    columns = [_aligned([row[at] for row in body]) for at in range(grid.width)]
    widths = [max(map(_width, column)) for column in columns]

    def room(start: int, cell: Cell) -> int:
        return sum(widths[start : start + cell.span]) + _GAP * (cell.span - 1)

    for row in reversed(grid.head):
        for start, cell in spans(row):
            lacking = max(_width(cell.text) - room(start, cell), 0)
            for at in range(cell.span):
                widths[start + at] += (lacking + at) // cell.span

    def line(cells: list[str]) -> str:
        name = cells[0] + " " * (widths[0] - _width(cells[0]))
        return (" " * _GAP).join([name, *cells[1:]]).rstrip()

    total = sum(widths) + _GAP * (grid.width - 1)
    out = [*textwrap.wrap(grid.title or "", max(total, 60)), "=" * total]
    for row in grid.head:
        placed = spans(row)[1:]
        out.append(line(["", *(_centred(cell.text, room(at, cell)) for at, cell in placed)]))
        if any(cell.span > 1 for cell in row):
            out.append(line(["", *("-" * room(at, cell) for at, cell in placed)]))
    rows = zip(*columns)
    for section in grid.sections:
        out.append("-" * total)
        for _, (name, *cells) in zip(section, rows):
            out.append(line([name, *map(_centred, cells, widths[1:])]))
    out.append("=" * total)
    out += [part for note in grid.notes for part in textwrap.wrap(note, max(total, 80))]
    return "\n".join(out) + "\n"


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(lambda found: found[1] or "\\" + found[0], text)


def _paragraph(text: str) -> str:
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", _escaped(text))  # or it would start a list


def to_markdown(grid: Grid) -> str:
    """A pipe table. Markdown has one row of headings and no spans, so outcomes are repeated."""
    from tabulate import tabulate

    def texts(row: Row) -> list[str]:
        return [
            (cell.text.replace("<", "\\<") if cell.figure else _escaped(cell.text))
            + cell.stars  # they follow a number, so they can open no emphasis
            for cell in row
            for _ in range(cell.span)
        ]

    *outcomes, names = grid.head
    rows = [*outcomes, *(row for section in grid.sections for row in section)]
    table = tabulate(
        map(texts, rows),
        texts(names),
        "pipe",
        colalign=["left", *["center"] * (grid.width - 1)],
        disable_numparse=True,
    )
    title = [f"**{_escaped(grid.title)}**"] if grid.title else []
    return "\n\n".join([*title, table, *map(_paragraph, grid.notes)]) + "\n"
