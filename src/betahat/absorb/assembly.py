"""The blocks A, B and E of the reduced system, made from grouped rows; see grouped.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.absorb import level_kernels, row_kernels
from betahat.absorb.effects import NONE, aligned
from betahat.absorb.grouped import Grouped
from betahat.absorb.sparse import Entries, Sparse
from betahat.numerics.arrays import Floats, frozen
from betahat.numerics.threads import map_ordered, single_blas

_TABLE_CELLS = 1 << 16  # of the narrow parts' sums by group, at a time
_SAMPLED_PAIRS = 1 << 14


def dense_blocks(rows: Grouped) -> tuple[Floats, Floats]:
    """B and E."""
    narrow = rows.size - rows.wide_size
    if not narrow:
        return np.empty((rows.size, 0)), np.empty((0, 0))
    if rows.balanced:
        return _balanced_blocks(rows)
    groups, width = rows.groups, -(-narrow // 4) * 4
    step = max(_TABLE_CELLS // (width * len(groups.inverse)), min(width, 1024))
    parts = [
        (codes, NONE if slot < 0 else rows.wide.values[slot], first)
        for codes, slot, first in zip(rows.wide.codes, rows.wide.slots, rows.wide.offsets)
    ]

    def work(span: tuple[int, int]) -> Floats:
        out = aligned(rows.size, width)
        corner = out[rows.wide_size :]
        crossed = np.zeros((narrow, narrow) if len(rows.narrow.slots) > 1 else (0, 0))
        for g0 in range(*span, step):
            g1 = min(g0 + step, span[1])
            table = aligned(len(groups.inverse), g1 - g0, width)
            row_kernels.tabulate(groups, rows.narrow, g0, g1, table, crossed)
            for codes, values, first in parts:
                row_kernels.border(groups, codes, values, rows.narrow, g0, g1, table, out[first:])
            row_kernels.scale_table(table, groups.inverse, g0)
            flat = table.reshape(-1, width)
            corner -= (flat.T @ flat)[:narrow]
        if crossed.size:
            corner[:, :narrow] += crossed + crossed.T
        return out

    with single_blas():
        out = rows.total(work, rows.size * width * 2)[:, :narrow]
    return out[: rows.wide_size].copy(), out[rows.wide_size :] + np.diag(rows.squares[-narrow:])


def _balanced_blocks(rows: Grouped) -> tuple[Floats, Floats]:
    """B and E when every group has the same means, so that only counts are needed."""
    lefts, dummies = rows.narrow.offsets - rows.wide_size, rows.pattern()
    mean = dummies.mean(axis=0)
    corner = (dummies - mean).T @ (dummies - mean) * (len(rows.starts) - 1)
    if not rows.wide_size:
        return np.empty((0, len(mean))), corner

    def count(span: tuple[int, int]) -> Any:
        own = slice(*rows.starts[list(span)])
        counts = np.zeros((rows.wide_size, len(mean)), dtype=np.uint32)
        for codes, top in zip(rows.wide.codes, rows.wide.offsets):
            for others, left in zip(rows.narrow.codes, lefts):
                row_kernels.count_pairs(codes[own], others[own], np.uint32(left), counts[top:])
        return counts

    counts = rows.total(count, rows.wide_size * len(mean) * 4)
    return counts - rows.squares[: rows.wide_size, None] * mean, corner


def diagonal(rows: Grouped) -> Floats:
    """An estimate of A's diagonal. It is exact for dummies unless groups return to a level."""
    starts, weights, _, inverse = rows.groups
    squares, codes = rows.squares[: rows.wide_size], rows.wide.codes
    some = np.random.default_rng(0).integers(1, rows.nobs, 4096)
    if not len(weights) and (codes[:, some] == codes[:, some - 1]).mean() < 0.002:
        return squares * (1 - inverse.shape[1] / rows.nobs)  # nearly every row is a move

    def work(span: tuple[int, int]) -> Floats:
        out = np.zeros(rows.wide_size)
        for own, slot, first in zip(codes, rows.wide.slots, rows.wide.offsets):
            if slot < 0:
                row_kernels.add_diagonal(starts, weights, own, inverse[0], *span, out[first:])
        return out

    return squares - rows.total(work, rows.wide_size * 8)


def assemble(
    rows: Grouped, per_level: float, per_row: float, most_pairs: float, sampled: bool = False
) -> Sparse | None:
    """A, or None once it is on course for more entries than `per_level` and `per_row` allow.

    It also gives up after visiting `most_pairs` pairs of levels within groups. With `sampled` it
    is a sparse stand-in for A; see `row_kernels.assemble`.
    """
    allowed = per_level * rows.wide_size + per_row * rows.nobs + (1 << 13)
    if not sampled and _fewest_entries(rows, allowed) > 2 * allowed:
        return None
    chosen = _movers(rows)
    shares = np.array_split(chosen, min(len(rows.spans(0)), 8))
    refused = False

    def work(share: NDArray[np.uint32]) -> tuple[Entries, Floats]:
        nonlocal refused
        entries, own, scratch = Entries(), np.zeros(rows.wide_size), rows.scratch()
        done, pairs = 0, 0
        while done < len(share) and not refused:
            some, table = share[done : done + len(share) // 8 + 1], (entries.keys, entries.totals)
            count, added, visited, wanted = row_kernels.assemble(
                rows.groups, rows.wide, some, scratch, *table, own, entries.room, sampled
            )
            done, pairs, entries.count = done + count, pairs + visited, entries.count + added
            # The first groups have no entries in common with earlier ones, hence the slack.
            most = allowed * (done / len(chosen) + 1 / 64) + (1 << 13)
            if max(entries.count, wanted) > most or pairs * len(shares) > most_pairs:
                refused = True
            elif wanted:
                entries.reserve(wanted)
        return entries, own

    pieces = map_ordered(work, shares)
    entries, total = next(pieces)
    for more, own in pieces:
        if not refused:
            entries.add(more.keys, more.totals, more.count)
            total += own
    return None if refused else entries.by_rows(total)


def whole(rows: Grouped, border: Floats, corner: Floats) -> Floats:
    """All of S as a dense array, given B and E, where A is the Laplacian of one set of dummies."""
    size = rows.wide_size

    def work(span: tuple[int, int]) -> Floats:
        out = np.zeros((size, size))
        row_kernels.add_pairs(rows.groups, rows.wide.codes[0], *span, out)
        return out

    half, system = rows.total(work, 8 * size * size), np.empty((rows.size, rows.size))
    half.ravel()[:: size + 1] = 0.0
    np.negative(half, out=half)
    laplacian = np.add(half, half.T, out=system[:size, :size])
    np.fill_diagonal(laplacian, -laplacian.sum(axis=1))
    system[:size, size:], system[size:, :size], system[size:, size:] = border, border.T, corner
    return system


def _fewest_entries(rows: Grouped, allowed: float) -> float:
    """A low guess at A's entries, from how often a sample of groups repeats a pair of levels.

    The sample is large enough to tell whether there are many more than `allowed`.
    """
    count = len(rows.starts) - 1
    some = np.unique(np.random.default_rng(0).integers(0, count, 512)).astype(np.uint32)
    entries, unused = Entries(), np.zeros(rows.wide_size)
    entries.reserve(int(min((128 * allowed) ** 0.5, _SAMPLED_PAIRS - 1)))
    table = entries.keys, entries.totals
    done, added, visited, _ = row_kernels.assemble(
        rows.groups, rows.wide, some, rows.scratch(), *table, unused, entries.room, False
    )
    return min(visited * count / max(done, 1), visited**2 / 2 / (visited - added + 4))


def _movers(rows: Grouped) -> NDArray[np.uint32]:
    """The groups that add to A. Like ones are adjacent, so that their entries stay in the cache."""
    least = np.empty(len(rows.starts) - 1, dtype=np.uint32)
    rows.each(lambda span: row_kernels.least_levels(rows.starts, rows.wide, *span, least))
    counts = np.zeros(rows.wide_size + 1, dtype=np.uint32)
    level_kernels.count(frozen(least), counts)
    cursor = np.cumsum(counts, dtype=np.uint32) - counts
    order, numbers = np.empty_like(least), np.arange(len(least), dtype=np.uint32)
    level_kernels.regroup(frozen(least), cursor, frozen(numbers), order)
    return order[counts[0] :]
