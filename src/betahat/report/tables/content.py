"""The plain values that go into a table, and the grid of text that they become."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

Intervals = tuple[tuple[float, float], ...]
Group = tuple[tuple[str, str], ...]  # the columns of `by=`, each with its value


@dataclass(frozen=True, slots=True)
class Coefficient:
    """One term of one model."""

    estimate: float
    se: float
    stat: float
    pvalue: float
    lower: float
    upper: float


@dataclass(frozen=True, slots=True)
class Model:
    """What a table shows of one fit."""

    outcome: str
    estimator: str
    errors: str
    coefficients: Mapping[str, Coefficient]
    statistics: Mapping[str, float]
    dropped: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    first_stage_f: Mapping[str, float] = field(default_factory=dict)  # by endogenous term
    ar_sets: Mapping[str, Intervals] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)  # the data's own, by column
    group: Group = ()


@dataclass(frozen=True, slots=True)
class Cell:
    """Text, never markup. `figure` marks numbers, whose hyphens are minus signs."""

    text: str = ""
    stars: str = ""
    span: int = 1
    figure: bool = False


Row = tuple[Cell, ...]


@dataclass(frozen=True, slots=True)
class Grid:
    """A table's text. The first cell of a row names it; a rule is drawn between sections."""

    head: tuple[Row, ...]
    sections: tuple[tuple[Row, ...], ...]
    notes: tuple[str, ...]
    title: str | None

    @property
    def width(self) -> int:
        """The number of columns, that of the names included."""
        return sum(cell.span for cell in self.head[0])


def spans(row: Row) -> list[tuple[int, Cell]]:
    """Each cell with the column in which it starts, from 0."""
    placed, column = [], 0
    for cell in row:
        placed.append((column, cell))
        column += cell.span
    return placed


def typeset(cell: Cell) -> str:
    """A cell's text with true minus signs, for the formats that are read and not parsed."""
    return cell.text.replace("-", "−") if cell.figure else cell.text
