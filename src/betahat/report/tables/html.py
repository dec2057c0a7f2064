"""The table in HTML. Styles are inline, so that they survive notebooks, mail and pasting."""

from __future__ import annotations

from betahat.report.markup import Markup, join, tag
from betahat.report.tables.content import Cell, Grid, Row, typeset

_TABLE = (
    "border-collapse:collapse;border:0;width:auto;font-variant-numeric:tabular-nums;"
    "line-height:1.3;margin:0.5em 0"
)
_CELL = "border:0;padding:0.1em 1.1em;font-weight:normal;white-space:nowrap;background:none"
_THICK, _THIN = "2px solid currentColor", "1px solid currentColor"


def _cell(cell: Cell, name: str, style: str, scope: str | None) -> Markup:
    # Stars take no width, so that an estimate stays centred over its standard error.
    stars = tag("sup", cell.stars, style="display:inline-block;width:0;line-height:0")
    return tag(
        name,
        typeset(cell),
        stars if cell.stars else None,
        colspan=cell.span if cell.span > 1 else None,
        scope=scope,
        style=f"{_CELL};{style}",
    )


def _row(row: Row, rule: str | None, head: bool = False) -> Markup:
    top = f";border-top:{rule};padding-top:0.3em" if rule else ""
    cells = [_cell(row[0], "th", f"text-align:left;padding-left:0.2em{top}", "row")]
    for cell in row[1:]:
        style = f"text-align:center{top}" + (f";border-bottom:{_THIN}" if cell.span > 1 else "")
        cells.append(_cell(cell, *(("th", style, "col") if head else ("td", style, None))))
    return join(tag("tr", cells, style="background:none"), "\n")


def to_html(grid: Grid) -> str:
    """One `<table>` element."""
    head = (_row(row, None if at else _THICK, head=True) for at, row in enumerate(grid.head))
    bodies = (
        tag("tbody", (_row(row, None if at else _THIN) for at, row in enumerate(section)))
        for section in grid.sections
    )
    # A width of 0 with a minimum of 100% wraps a note to the table, and never stretches it.
    notes = (tag("div", note, style="width:0;min-width:100%") for note in grid.notes)
    foot = f"border:0;border-top:{_THICK};padding:0.3em 0.2em;text-align:left;font-size:0.85em"
    return str(
        tag(
            "table",
            tag("caption", grid.title, style="caption-side:top;padding:0.3em")
            if grid.title
            else None,
            tag("thead", head),
            bodies,
            tag("tfoot", tag("tr", tag("td", notes, colspan=grid.width, style=foot))),
            class_="betahat-table",
            style=_TABLE,
        )
    )


def to_page(grid: Grid) -> str:
    """A whole page, which states its encoding."""
    title = tag("title", grid.title or "Regression table")
    head = f'<head><meta charset="utf-8">{title}</head>'
    return f'<!DOCTYPE html>\n<html lang="en">\n{head}\n<body>\n{to_html(grid)}\n</body>\n</html>\n'
