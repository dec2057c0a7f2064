"""The summary of one fit, for a terminal and for a notebook."""

from __future__ import annotations

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from betahat.report.markup import Markup, tag

_HEADER = ("", "Estimate", "Std. error", "t", "p-value", "2.5%", "97.5%")
_MOST_TERMS = 200  # beyond these, a summary shows the first and the last


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit in words and figures. It prints as text, and shows as a table in a notebook."""

    title: str
    formula: str
    details: Sequence[tuple[str, str]]  # above the table, one to a line
    terms: Sequence[str]
    numbers: Sequence[Sequence[float]]  # a term's estimate, se, t, p-value, lower and upper limit
    facts: Sequence[tuple[str, str]]  # below the table, several to a line
    notes: Sequence[str]

    def _cells(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            (term, amount(b), amount(se), statistic(t), probability(p), amount(low), amount(high))
            for term, (b, se, t, p, low, high) in zip(self.terms, self.numbers)
        ]
        if len(rows) > _MOST_TERMS:
            hidden = f"({len(rows) - _MOST_TERMS:,} more in tidy())"
            rows[_MOST_TERMS - 20 : -20] = [(hidden, *[""] * 6)]
        return rows

    def __repr__(self) -> str:
        rows = [_HEADER, *(tuple(map(_one_line, row)) for row in self._cells())]
        widths = [max(_width(row[c]) for row in rows) for c in range(len(_HEADER))]
        table = [
            row[0]
            + " " * (widths[0] - _width(row[0]))
            + "".join(cell.rjust(width + 2) for cell, width in zip(row[1:], widths[1:]))
            for row in rows
        ]
        rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
        room = min(max(len(rule), 78), 100)
        lines = _wrapped(f"{self.title}: {self.formula}", room)
        for label, text in self.details:
            lines += _wrapped(f"{label}: {text}", room)
        lines += ["", table[0], rule, *table[1:], rule] if self.terms else ["", "No coefficients."]
        lines.append("")
        for label, text in self.facts:
            fact = _one_line(f"{label} {text}")
            if lines[-1] and len(lines[-1]) + len(fact) + 4 > room:
                lines.append("")
            lines[-1] += ("    " if lines[-1] else "") + fact
        if self.notes:
            lines += ["", *(line for note in self.notes for line in _wrapped(note, room))]
        return "\n".join(line.rstrip() for line in lines)

    def _repr_html_(self) -> Markup:
        def row(cells: Sequence[str], kind: str, rule: str = "") -> Markup:
            style = "padding:.15em .7em;white-space:nowrap;text-align:"
            first = tag("th", cells[0], style=f"{style}left;font-weight:normal;{rule}")
            return tag("tr", first, [tag(kind, c, style=f"{style}right;{rule}") for c in cells[1:]])

        table = tag(
            "table",
            tag("thead", row(_HEADER, "th", "border-bottom:1px solid")),
            tag("tbody", [row(cells, "td") for cells in self._cells()]),
            style="border-collapse:collapse;border-top:2px solid;border-bottom:2px solid;"
            "font-variant-numeric:tabular-nums;margin:.6em 0",
        )
        spaced = "margin-right:1.6em;display:inline-block"
        return tag(
            "div",
            tag("div", tag("strong", self.title), " ", tag("code", self.formula)),
            [tag("div", f"{label}: {text}") for label, text in self.details],
            tag("div", table, style="overflow-x:auto"),
            tag(
                "div",
                [tag("span", f"{name} ", tag("b", v), style=spaced) for name, v in self.facts],
            ),
            [tag("div", note, style="margin-top:.4em;max-width:48em") for note in self.notes],
            # These classes keep a notebook from reading a $ in a name as mathematics.
            class_="betahat tex2jax_ignore mathjax_ignore",
        )


def amount(value: float) -> str:
    """A number in the data's units: six decimals where they suit it, and never a false zero."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3e}"
    return f"{value:.{min(6, max(2, 8 - len(str(int(abs(value))))))}f}"


def statistic(value: float) -> str:
    """A test statistic."""
    return "NaN" if math.isnan(value) else f"{value:.2f}" if abs(value) < 1e6 else f"{value:.1e}"


def probability(value: float) -> str:
    """A p-value."""
    return "NaN" if math.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _one_line(text: str) -> str:
    """Text with no line break and no terminal control code."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    shown = [c for c in text if not unicodedata.combining(c)]
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown)


def _wrapped(text: str, room: int) -> list[str]:
    return textwrap.wrap(
        " ".join(_one_line(text).split()),
        room,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
        max_lines=12,
    )
