"""The table in Typst. All text goes in string literals, where no character is markup."""

from __future__ import annotations

import re

from betahat.errors import OptionError
from betahat.report.tables.content import Cell, Grid, Row, spans, typeset


def _string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _cell(cell: Cell) -> str:
    text = _string(typeset(cell))
    if cell.stars:  # they take no width, so that an estimate stays centred over its error
        text = f"[#{text}#box(width: 0pt, align(left, {_string(cell.stars)}))]"
    return f"table.cell(colspan: {cell.span}, {text})" if cell.span > 1 else text


def _row(row: Row) -> str:
    return ", ".join(map(_cell, row)) + ","


def to_typst(grid: Grid, label: str | None) -> str:
    """A table with its notes, inside a figure if there is a title or a label."""
    if label is not None and not re.fullmatch(r"[\w:.-]+", label):
        raise OptionError(f"label={label!r} may hold only letters, digits and the signs : . _ -")
    head = ["table.hline(stroke: 0.8pt),"]
    for row in grid.head:
        head.append(_row(row))
        head += [
            f"table.hline(start: {at}, end: {at + cell.span}, stroke: 0.3pt),"
            for at, cell in spans(row)
            if cell.span > 1
        ]
    body = [
        line
        for section in grid.sections
        for line in ("table.hline(stroke: 0.5pt),", *map(_row, section))
    ]
    arguments = [
        f"columns: {grid.width},",
        "align: (x, y) => if x == 0 { left } else { center },",
        "inset: (x: 1em, y: 0.3em),",
        "stroke: none,",
        "table.header(",
        *_indented(head),
        "),",
        *body,
        "table.hline(stroke: 0.8pt),",
    ]
    notes = " + linebreak() + ".join(f"text({_string(note)})" for note in grid.notes) or "[]"
    # Measuring the table lets the notes wrap to its width.
    steps = [
        "let results = table(",
        *_indented(arguments),
        ")",
        f"let notes = text(size: 0.85em, {notes})",
        "let width = measure(results, width: room.width).width",
        "block(width: width, results + block(above: 0.6em, width: 100%, align(left, notes)))",
    ]
    drawn = "\n".join(["layout(room => {", *_indented(steps), "})"])
    if not (grid.title or label):
        return f"#{drawn}\n"
    caption = f"caption: figure.caption(position: top, {_string(grid.title or '')})"
    return f"#figure(kind: table, {caption}, {drawn})" + (f" <{label}>\n" if label else "\n")


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
