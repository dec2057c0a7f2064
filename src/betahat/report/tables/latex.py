"""The table in LaTeX. It needs the package booktabs and no other."""

from __future__ import annotations

import re
import textwrap
import unicodedata

from betahat.errors import OptionError
from betahat.report.tables.content import Cell, Grid, Row, spans, typeset

_SIGNS = {
    "−": "-", "×": r"\times", "∞": r"\infty", "∪": r"\cup", "≤": r"\leq", "≥": r"\geq",
    "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "<": "<", ">": ">", "|": "|",
    **{letter: f"^{n}" for n, letter in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{letter: f"_{n}" for n, letter in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        letter: "\\" + (name.title() if letter.isupper() else name.lower())
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
        for name in [unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")]
    },
}  # fmt: skip
_ESCAPES = str.maketrans(
    {
        **{letter: f"\\{letter}" for letter in "&%$#_{}"},
        **{letter: f"${command}$" for letter, command in _SIGNS.items()},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def _escaped(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", text.translate(_ESCAPES))
    # After \\ or a rule, a bracket or a star would be taken as that command's argument.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def _cell(cell: Cell) -> str:
    text = _escaped(typeset(cell)).removeprefix("{}" if cell.figure else "")
    text += rf"\rlap{{$^{{{cell.stars}}}$}}" if cell.stars else ""
    return rf"\multicolumn{{{cell.span}}}{{c}}{{{text}}}" if cell.span > 1 else text


def _row(row: Row) -> str:
    return " & ".join(map(_cell, row)) + r" \\"


def to_latex(grid: Grid, label: str | None) -> str:
    """A `tabular`, inside a `table` float if there is a title or a label."""
    if label is not None and not re.fullmatch(r"[\w:./-]+", label):
        raise OptionError(f"label={label!r} may hold only letters, digits and the signs : . / _ -")
    columns = r"c@{\hspace{1.8em}}" * (grid.width - 1)  # room for the stars, which overhang
    out = [rf"\begin{{tabular}}{{l{columns}}}", r"\toprule"]
    for row in grid.head:
        out.append(_row(row))
        ruled = [(at + 1, at + cell.span) for at, cell in spans(row) if cell.span > 1]
        if ruled:
            out.append(" ".join(rf"\cmidrule(r{{1em}}){{{low}-{high}}}" for low, high in ruled))
    for section in grid.sections:
        out += [r"\midrule", *map(_row, section)]
    out.append(r"\bottomrule")
    # Notes are wrapped here, since a tabular does not know its own width.
    body = [row for section in grid.sections for row in section]
    letters = sum(max(len(row[at].text) for row in body) + 5 for at in range(grid.width))
    for note in grid.notes:
        for sentence in textwrap.wrap(_unbreakable(note), max(letters, 45)):
            text = _escaped(sentence).replace("\u00a0", " ")
            out.append(rf"\multicolumn{{{grid.width}}}{{l}}{{\footnotesize {text}}} \\")
    out.append(r"\end{tabular}")
    if grid.title or label:
        caption = rf"\caption{{{_escaped(grid.title or '')}}}"
        caption += rf"\label{{{label}}}" if label else ""
        out = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip", *out, r"\end{table}"]
    return "\n".join(out) + "\n"


def _unbreakable(note: str) -> str:
    """The legend of the stars stays on one line."""
    return re.sub(r"\* p < .*", lambda found: found[0].replace(" ", "\u00a0"), note)
