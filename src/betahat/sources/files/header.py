"""Finding the row of column names: it is the one that holds the names that the model uses."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

SEARCHED_ROWS = 200
_MARKS = ',;\t|"'


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _mention(folded: Iterable[str]) -> Callable[[str], object]:
    """A search for any of these names in a line. Most lines are data, and it rules them out."""
    search = re.compile("|".join(map(re.escape, sorted(folded)))).search
    return lambda line: search(_folded(line))


def mentions(cells: Sequence[str], wanted: Collection[str]) -> int:
    """How many of the wanted names are cells of this row."""
    return len({_folded(cell) for cell in cells} & {_folded(name) for name in wanted})


def header_row(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    """The index of the row with most wanted names; of those the fullest, then the first."""

    mention = _mention(map(_folded, wanted))

    def merit(at: int) -> tuple[int, int]:
        row = rows[at]
        return mentions(row, wanted) if mention(" ".join(row)) else 0, sum(map(bool, row))

    return max(range(len(rows)), key=merit)


def header_line(lines: Sequence[str], wanted: Collection[str]) -> int:
    """`header_row` for lines whose separator is not yet known.

    A name that stands between spaces may be a word of a title, so it counts for less.
    """
    names = {_folded(name) for name in wanted}
    parts = {_folded(part) for name in wanted for part in _cells(name)}

    def merit(at: int) -> tuple[int, int, int]:
        line = _folded(lines[at].replace("\t", ","))
        cells = _cells(line)
        words = 0 if len(cells) > 1 else len(names.intersection(line.split()))
        found = len(parts.intersection(map(str.strip, cells)))
        return 2 * found if found else words, bool(cells), len(cells)

    mention = _mention(names | parts)
    likely = (at for at, line in enumerate(lines) if mention(line))
    best = max(likely, key=merit, default=0)
    if merit(best)[0]:
        return best
    # With nothing to go by, take the first row that is as wide as the table.
    widths = [len(_cells(line)) for line in lines]
    usual = Counter(filter(None, widths)).most_common(1)
    return next((at for at, width in enumerate(widths) if usual and width >= usual[0][0]), 0)


def _cells(line: str) -> list[str]:
    return [cell for cell in re.split(f"[{_MARKS}]", line.removeprefix("# ")) if cell.strip()]


def column_names(cells: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The header's names. One that differs from a wanted name only by case or spacing takes it."""
    names = [cell.strip() for cell in cells]
    exact = set(names)
    claims = Counter(map(_folded, set(wanted)))
    spelt = {_folded(name): name for name in wanted if name not in exact}
    if exact.intersection(wanted):
        # Beside names that match, capitals that only the formula has are a slip in the formula.
        spelt = {key: name for key, name in spelt.items() if name.lower() not in exact}
    if not spelt:
        return names
    return [
        spelt.get(_folded(name), name) if claims[_folded(name)] == 1 else name for name in names
    ]
