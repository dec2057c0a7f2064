"""The table as a Word document, written by python-docx."""

from __future__ import annotations

import io
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.table import WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from betahat.report.tables.content import Cell, Grid, spans, typeset

_POINTS = 10
_LETTER = 0.52 * _POINTS  # the mean width of a character, in points
_PADDING = 14
_THICK, _THIN = 10, 4  # eighths of a point


def to_word(grid: Grid) -> bytes:
    """A document that holds the table, as a real table that can be edited and pasted."""
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(_POINTS)
    normal.paragraph_format.space_after = Pt(1)
    normal.paragraph_format.line_spacing = 1
    rows = [*grid.head, *(row for section in grid.sections for row in section)]
    widths = _fit_to_page(document.sections[0], _widths(grid))
    if grid.title:
        title = document.add_paragraph()
        title.add_run(grid.title).bold = True
        title.alignment = WD_ALIGN_PARAGRAPH.CENTER
        title.paragraph_format.keep_with_next, title.paragraph_format.space_after = True, Pt(6)
    table = document.add_table(len(rows) + 1, grid.width)
    table.alignment, table.autofit = WD_TABLE_ALIGNMENT.CENTER, False
    for column, width in zip(table.columns, widths):
        column.width = Pt(width)
    tops, start = {0: _THICK}, len(grid.head)
    for section in grid.sections:
        tops[start] = _THIN
        start += len(section)
    *targets, foot = table.rows
    for at, (row, target) in enumerate(zip(rows, targets)):
        boxes = target.cells
        for box, width in zip(boxes, widths):
            box.width = Pt(width)
        if at < len(grid.head):  # repeated on every page
            target._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        for column, cell in spans(row):
            box = boxes[column]
            if cell.span > 1:
                box = box.merge(boxes[column + cell.span - 1])
            _write(box, cell, centred=column > 0)
            _rule(box, top=tops.get(at, 0), bottom=_THIN if cell.span > 1 else 0)
    box = foot.cells[0].merge(foot.cells[-1])
    _rule(box, top=_THICK, bottom=0)
    box.paragraphs[0].paragraph_format.space_before = Pt(3)
    box.paragraphs[0].add_run("\n".join(grid.notes)).font.size = Pt(_POINTS - 1.5)
    document.add_paragraph()
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def _widths(grid: Grid) -> list[float]:
    widths = [0.0] * grid.width
    for row in (*grid.head, *(row for section in grid.sections for row in section)):
        for column, cell in spans(row):
            needed = (_LETTER * (len(cell.text) + 1.4 * len(cell.stars)) + _PADDING) / cell.span
            for at in range(column, column + cell.span):
                widths[at] = max(widths[at], needed)
    return widths


def _fit_to_page(page: Any, widths: list[float]) -> list[float]:
    """Turn the page if the table is too wide. Names wrap before any number has to."""
    page.left_margin = page.right_margin = Inches(1)

    def room() -> float:
        return page.page_width.pt - 2 * page.left_margin.pt

    if sum(widths[1:]) + min(widths[0], 130) > room():
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    widths = [min(widths[0], max(room() - sum(widths[1:]), 100)), *widths[1:]]
    return [width * min(1, room() / sum(widths)) for width in widths]


def _write(box: Any, cell: Cell, centred: bool) -> None:
    paragraph = box.paragraphs[0]
    paragraph.add_run(typeset(cell))
    if centred:
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if cell.stars:
        paragraph.add_run(cell.stars).font.superscript = True
        # An indent as wide as the stars keeps the estimate centred over its standard error.
        paragraph.paragraph_format.left_indent = Pt(0.32 * _POINTS * len(cell.stars))


def _rule(box: Any, **sides: int) -> None:
    """python-docx has no call for the borders of a cell."""
    borders = OxmlElement("w:tcBorders")
    for side, size in sides.items():
        if size:
            attributes = {qn("w:val"): "single", qn("w:sz"): str(size), qn("w:color"): "auto"}
            borders.append(OxmlElement(f"w:{side}", attributes))
    if len(borders):
        box._tc.get_or_add_tcPr().append(borders)
