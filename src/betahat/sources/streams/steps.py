"""From a stream's raw batches to the rows in use: steps that every pass takes again.

A step holds a rule or a table by level, and nothing for each row, so it is cheap to send anywhere.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.errors import DataError
from betahat.numerics.arrays import Codes, Mask
from betahat.sources.base import Batch, Labels, Lazy, Rows, add
from betahat.sources.streams.levels import Census, Coder

Choose = Callable[[Rows], tuple[Mask | None, Any]]
Step = Callable[[Rows, int], Rows]  # takes the rows' part as well


@dataclass(frozen=True, eq=False)
class Filter:
    """Drops the rows that `choose` does not mark. Only `parts` have any."""

    choose: Choose
    parts: frozenset[int]

    def __call__(self, rows: Rows, part: int) -> Rows:
        mask = self.choose(rows)[0] if part in self.parts and rows.count else None
        return rows if mask is None else rows.marked(mask)


@dataclass(frozen=True, eq=False)
class Code:
    """Adds the codes of an identifier."""

    name: str
    labels: Labels
    coder: Coder

    def __call__(self, rows: Rows, part: int) -> Rows:
        return _with_codes(rows, self.name, self._codes)

    def _codes(self, rows: Rows) -> Codes:
        if not rows.count:
            return np.empty(0, np.int32)
        codes = self.coder(self.labels(rows))
        if codes.min() < 0:  # kernels index with codes, unchecked
            raise DataError(
                f"{self.name!r} has a level at {rows.place(int(codes.argmin()))} that an earlier "
                "pass did not see, so the data has changed. Fit again."
            )
        return codes


@dataclass(frozen=True, eq=False)
class Renumber:
    """Closes the gaps in an identifier's codes that dropped rows have left."""

    name: str
    table: Codes

    def __call__(self, rows: Rows, part: int) -> Rows:
        return _with_codes(rows, self.name, lambda rows: self.table.take(rows.codes[self.name]))


def _with_codes(rows: Rows, name: str, make: Callable[[Rows], Codes]) -> Rows:
    names = dict.fromkeys([*rows.codes, name])
    return replace(rows, codes=Lazy(names, lambda n: make(rows) if n == name else rows.codes[n]))


@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps, and where each part's rows begin among those in use, once that is known."""

    steps: tuple[Step, ...]
    starts: Sequence[int] | None = None
    held: Mapping[str, Codes] = field(default_factory=dict)  # codes that need not be read again

    def rows(self, batches: Iterable[Batch]) -> Iterator[Rows]:
        """The rows in use of each batch that has any; or of the last, if none has."""
        part, start, found = -1, 0, False
        for batch in batches:
            if batch.part != part:
                part, start = batch.part, 0 if self.starts is None else self.starts[batch.part]
            rows = Rows(batch, slice(0, len(batch.index)), None, start)
            for step in self.steps:
                rows = step(rows, part)
            for name, codes in self.held.items():
                own = codes[start : start + rows.count]
                rows = _with_codes(rows, name, lambda _, own=own: own)  # type: ignore[misc]
            if rows.count:
                start, found = start + rows.count, True
                yield rows
        if not found:
            yield rows


@dataclass(eq=False)
class Sifted:
    """What one pass learns about the rows that it keeps. It adds."""

    summary: Any
    kept: Counter[int]  # by part
    thinned: set[int]  # the parts that lost a row
    censuses: dict[str, Census]  # of the new identifiers
    lost: dict[str, NDArray[np.int64]]  # the rows dropped from each level of the old ones

    def __iadd__(self, other: Sifted) -> Sifted:
        self.summary = add(self.summary, other.summary)
        self.kept.update(other.kept)
        self.thinned |= other.thinned
        for name in self.censuses:
            self.censuses[name] += other.censuses[name]
        for name in self.lost:
            self.lost[name] += other.lost[name]
        return self


def sift(
    choose: Choose, wanted: Mapping[str, Labels], sizes: Mapping[str, int], run: Iterable[Rows]
) -> Sifted:
    """Choose rows, find the levels of `wanted` in those kept, and count the rest by old level."""
    lost = {name: np.zeros(size, np.int64) for name, size in sizes.items()}
    found = Sifted(None, Counter(), set(), {name: Census() for name in wanted}, lost)
    for number, rows in enumerate(run):
        assert isinstance(rows.columns, Batch)
        part = rows.columns.part
        mask, summary = choose(rows)
        found.summary = add(found.summary, summary) if number else summary
        if mask is not None and not mask.all():
            found.thinned.add(part)
            for name, counts in lost.items():
                np.add.at(counts, rows.codes[name][~mask], 1)
            rows = rows.marked(mask)
        found.kept[part] += rows.count
        for name, labels in wanted.items() if rows.count else ():
            found.censuses[name].count(labels(rows))
    return found
