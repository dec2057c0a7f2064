"""A large design's rows, grouped by the eliminated effect, and the passes over them.

With D1 the eliminated effect's parts and D2 the rest, the reduced system is

    S = D2'W D2 - D2'W D1 (D1'W D1)^+ D1'W D2 = [[A, B], [B', E]].

Parts with few levels, such as years, are *narrow*: nearly every level meets each of theirs, so B
and E are dense. The others are *wide*, and A is sparse, or is only ever applied.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.absorb import graph_kernels, level_kernels, row_kernels
from betahat.absorb.effects import NONE, Part, Tally, aligned, reciprocal, unsigned
from betahat.numerics.arrays import Floats, frozen
from betahat.numerics.threads import map_ordered

_ROWS_PER_CHUNK = 1 << 18  # the least that is worth a thread
_MOST_CHUNKS = 16
_MEANS = 1 << 17  # groups whose means are held at a time
_NO_TABLES, _NO_ROWS = np.empty((0, 0, 0)), np.empty(0)


class Groups(NamedTuple):
    """The eliminated effect. Group g has the rows from starts[g] up to starts[g + 1]."""

    starts: NDArray[np.uint32]
    weights: Floats  # (n,), or empty
    basis: Floats  # (slopes, n)
    inverse: Floats  # (1 + slopes, groups): 1 / each part's weighted sum of squares


class Side(NamedTuple):
    """The wide parts, or the narrow ones."""

    codes: NDArray[np.uint32]  # (parts, n)
    values: Floats  # (slopes, n)
    slots: NDArray[np.int64]  # each part's row of `values`, or -1 for dummies
    offsets: NDArray[np.int64]  # where each part's levels start in the reduced system, and the end


def to_lanes(table: Floats) -> Floats:
    """(size, m) as (sets, size, 4), padded with zeros."""
    lanes = aligned(-(-table.shape[1] // 4), len(table), 4)
    for s, four in enumerate(lanes):
        columns = table[:, 4 * s : 4 * s + 4]
        four[:, : columns.shape[1]] = columns
    return lanes


def from_lanes(lanes: Iterable[Floats], m: int) -> Floats:
    """The reverse of `to_lanes`."""
    return np.concatenate(list(lanes), axis=1)[:, :m]


class Grouped:
    """The parts `rest` net of the parts `first`. The first `wide` of `rest` are the wide ones."""

    def __init__(
        self,
        first: Sequence[Part],
        rest: Sequence[Part],
        weights: Floats | None,
        tally: Tally,
        wide: int,
    ) -> None:
        self.nobs, self.longest = len(first[0].codes), int(tally.counts.max())
        self._codes, self._in_order = unsigned(first[0].codes), tally.in_order
        starts = np.zeros(len(tally.counts) + 1, dtype=np.uint32)
        np.cumsum(tally.counts, out=starts[1:])
        self.starts = starts
        offsets = np.cumsum([0, *(part.size for part in rest)])
        self.size, self.wide_size = int(offsets[-1]), int(offsets[wide])
        self.squares = np.concatenate([part.squares for part in rest])

        halves = rest[:wide], rest[wide:]
        sloped = [[part.values for part in parts if part.values is not None] for parts in halves]
        codes = [[unsigned(part.codes) for part in parts] for parts in halves]
        tasks: list[tuple[Sequence[Any], type]] = [
            *((columns, np.uint32) for columns in codes),
            *((columns, np.float64) for columns in sloped),
            ([part.values for part in first[1:]], np.float64),
            ([] if weights is None else [weights], np.float64),
        ]
        work = map if self._in_order else map_ordered
        *stacks, basis, weighting = work(lambda task: self._stack(*task), tasks)
        inverse = _stacked(
            [1 / first[0].squares, *(reciprocal(part.squares) for part in first[1:])]
        )
        self.groups = Groups(starts, NONE if weights is None else weighting[0], basis, inverse)
        self.wide = Side(stacks[0], stacks[2], _slots(halves[0]), offsets[: wide + 1])
        self.narrow = Side(stacks[1], stacks[3], _slots(halves[1]), offsets[wide:])
        # The codes and first unknown of each part, if there is no slope anywhere.
        every = zip([*self.wide.codes, *self.narrow.codes], offsets)
        self.dummies = [] if len(basis) or any(sloped) else list(every)
        self.laplacian = not len(basis) and self.wide.slots.tolist() == [-1]  # whether A is one
        self.balanced = self._is_balanced()

    def pattern(self) -> Floats:
        """The narrow dummies of the first group's rows; in a balanced panel, of every group's."""
        dummies = np.zeros((self.longest, self.size - self.wide_size))
        lefts = self.narrow.offsets[:-1, None] - self.wide_size
        dummies[np.arange(self.longest), self.narrow.codes[:, : self.longest] + lefts] = 1.0
        return dummies

    def reduce(self, sums: Sequence[Floats]) -> Floats:
        """What the fit of `first` alone explains of the sums of `rest`."""
        m, stacked = sums[0].shape[1], frozen(_stacked(sums))
        if self.balanced and not self.wide_size:
            totals = self.total(lambda span: np.ones(span[1] - span[0]) @ sums[0][slice(*span)], 0)
            return np.outer(self.pattern().mean(axis=0), totals)

        def sweep(span: tuple[int, int]) -> Floats:
            out = aligned(-(-m // 4), self.size, 4)
            self._sweep(span, sums=stacked, out=out)
            return out

        def spread(span: tuple[int, int]) -> Floats:
            out = aligned(self.size, m)
            for g0, g1 in _batches(span):
                means = np.empty((g1 - g0, m))
                row_kernels.scale_means(stacked[0, g0:g1], self.groups.inverse[0, g0:g1], means)
                for codes, first in self.dummies:
                    row_kernels.spread_means(self.groups, codes, g0, means, out[first:])
            return out

        if self.dummies and m in (2, 4):
            return self.total(spread, self.size * 16)
        return from_lanes(self.total(sweep, self.size * 16), m)

    def substitute(self, sums: Sequence[Floats], solved: Floats) -> list[Floats]:
        """The coefficients of `first`, given those of `rest`."""
        stacked = frozen(_stacked(sums))
        fitted = np.empty(stacked.shape)
        if self.balanced and not self.wide_size:
            shift, scale = self.pattern().mean(axis=0) @ solved, 1 / self.longest
            self.each(
                lambda span: row_kernels.shift_sums(*span, stacked[0], scale, shift, fitted[0])
            )
            return list(fitted)
        if not (self.dummies and solved.shape[1] in (2, 4)):
            x = to_lanes(solved)
            self.each(lambda span: self._sweep(span, x=x, sums=stacked, fitted=fitted))
            return list(fitted)
        x = aligned(*solved.shape)
        x[:] = solved

        def work(span: tuple[int, int]) -> None:
            for g0, g1 in _batches(span):
                means = fitted[0, g0:g1]
                row_kernels.scale_means(stacked[0, g0:g1], self.groups.inverse[0, g0:g1], means)
                for codes, first in self.dummies:
                    row_kernels.add_means(self.groups, codes, g0, x[first:], -1.0, means)

        self.each(work)
        return list(fitted)

    def apply(self, x: Floats) -> Floats:
        """A x, for x (wide size, 4), without A."""
        if not self.laplacian:
            narrow = self.narrow._replace(slots=self.narrow.slots[:0])

            def sweep(span: tuple[int, int]) -> Floats:
                out = aligned(*x.shape)
                self._sweep(span, narrow, x=x[None], out=out[None])
                return out

            return self.total(sweep, x.size * 8)
        # One regressor and the outcome need only half the cache.
        half = not (x[:64, 2:].any() or x[:, 2].any() or x[:, 3].any())
        used = np.column_stack([x[:, 0], x[:, 1]]) if half else x
        codes = self.wide.codes[0]
        # Long batches pay only where x and the result do not fit in the cache together.
        batch = 512 if used.size < 1 << 15 else _MEANS, used.shape[1]

        def spread(span: tuple[int, int]) -> Floats:
            out = aligned(*used.shape)
            row_kernels.spread_own_means(self.groups, codes, *span, used, aligned(*batch), out)
            return out

        result = np.empty_like(x)
        graph_kernels.less(x, self.squares, self.total(spread, x.size * 8), result)
        return result

    def add_squares(self, coefficients: Floats, squares: Floats) -> None:
        """Add to each grouped row its sum of squares of D2 @ coefficients, net of `first`."""
        x = to_lanes(coefficients)
        if len(x):
            self.each(lambda span: self._sweep(span, x=x, squares=squares))

    def scratch(self) -> tuple[Any, ...]:
        """Room for the kernels to list the levels that one group meets."""
        parts = len(self.wide.slots)
        cells = min(self.longest * parts, self.wide_size)
        sums = np.empty((cells, len(self.groups.inverse) + 1))
        place = np.zeros(self.wide_size, dtype=np.uint32)
        return place, np.empty(cells, dtype=np.int64), sums, np.empty(parts, dtype=bool)

    def ungroup(self, values: Floats) -> Floats:
        """Values of grouped rows, in the sample's order."""
        if self._in_order:
            return values
        result = np.empty_like(values)
        result[self._stack([np.arange(self.nobs, dtype=np.uint32)], np.uint32)[0]] = values
        return result

    def _is_balanced(self) -> bool:
        """Whether every group has the same narrow levels in the same order, with no weights."""
        codes, length, count = self.narrow.codes, self.longest, len(self.starts) - 1
        if not self.dummies or len(self.groups.weights) or length * count != self.nobs:
            return False

        def repeats(span: tuple[int, int]) -> bool:
            lo, hi = max(span[0], 1) * length, max(span[1], 1) * length
            return np.array_equal(codes[:, lo:hi], codes[:, lo - length : hi - length])

        small = 0 < length * (self.size - self.wide_size) <= 1 << 20
        return small and repeats((0, min(8, count))) and all(self.each(repeats))

    def _stack(self, columns: Sequence[Any], dtype: type) -> Any:
        """(len(columns), n), grouped. One column that is in order already is not copied."""
        if self._in_order and len(columns) == 1:
            return frozen(columns[0][None])
        stack: Any = np.empty((len(columns), self.nobs), dtype=dtype)
        for source, target in zip(columns, stack):
            if self._in_order:
                target[:] = source
            else:
                level_kernels.regroup(self._codes, self.starts.copy(), frozen(source), target)
        return frozen(stack)

    def _sweep(
        self,
        span: tuple[int, int],
        narrow: Side | None = None,
        *,
        x: Floats = _NO_TABLES,
        sums: Floats = _NO_TABLES,
        fitted: Floats = _NO_TABLES,
        out: Floats = _NO_TABLES,
        squares: Floats = _NO_ROWS,
    ) -> None:
        rows = aligned(row_kernels.TILE + self.longest + 1, 4)
        sides = self.wide, self.narrow if narrow is None else narrow
        row_kernels.sweep(self.groups, *sides, *span, x, frozen(sums), fitted, out, squares, rows)

    def spans(self, least_rows: int) -> list[tuple[int, int]]:
        """Runs of groups with equal numbers of rows. The thread count has no say in them."""
        count = min(max(self.nobs // max(least_rows, _ROWS_PER_CHUNK), 1), _MOST_CHUNKS)
        count = max(1 << count.bit_length() - 1, 1 + (self.nobs > _ROWS_PER_CHUNK))
        rows = np.array([self.nobs * i // count for i in range(count + 1)], dtype=np.uint32)
        return list(itertools.pairwise(np.searchsorted(self.starts, rows).tolist()))

    def each[T](self, work: Callable[[tuple[int, int]], T]) -> list[T]:
        """`work` on spans of groups that cover them all."""
        return list(map_ordered(work, self.spans(0)))

    def total(self, work: Callable[[tuple[int, int]], Floats], least_rows: int) -> Floats:
        """The sum of `work` over spans, which are long enough to pay for an output each."""
        pieces: Iterator[Floats] = map_ordered(work, self.spans(least_rows))
        total = next(pieces)
        for piece in pieces:
            total += piece
        return total


def _batches(span: tuple[int, int]) -> list[tuple[int, int]]:
    return [(g0, min(g0 + _MEANS, span[1])) for g0 in range(*span, _MEANS)]


def _stacked(tables: Sequence[Floats]) -> Floats:
    return tables[0][None] if len(tables) == 1 else np.stack(tables)


def _slots(parts: Sequence[Part]) -> NDArray[np.int64]:
    sloped = np.array([part.values is not None for part in parts], dtype=bool)
    return np.where(sloped, np.cumsum(sloped) - 1, -1).astype(np.int64)
