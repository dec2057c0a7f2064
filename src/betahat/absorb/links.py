"""How the levels of effects hang together: singletons, nesting and connected components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.absorb.effects import KERNEL_ROWS, NONE, Effect, for_each, tally, unsigned
from betahat.numerics.arrays import Codes, Floats, Mask, frozen

_MOST_ROUNDS = 50


def find_singletons(
    codes: Sequence[Codes], sizes: Sequence[int], freq: Floats | None = None
) -> Mask | None:
    """The rows to keep once singletons are dropped, again and again; None if that is all of them.

    A singleton is the only row of a level of any effect, unless its frequency weight is above 1.
    Levels may be empty.
    """
    nobs, pairs = len(codes[0]), list(zip(codes, sizes))
    if not any(_has_lone_level(*pair) for pair in pairs):
        return None
    counts = for_each(lambda pair: tally(*pair).counts, pairs, nobs)
    keep = np.ones(nobs, dtype=bool)
    # Whole rounds are quickest on few rows, but a chain takes a round for each of its links.
    for _ in range(_MOST_ROUNDS if nobs < KERNEL_ROWS else 0):
        lone = np.zeros(nobs, dtype=bool)
        for own, column in zip(counts, codes):
            if np.count_nonzero(single := own == 1):
                lone |= single.take(column)
        going = np.flatnonzero(lone & keep if freq is None else lone & keep & (freq <= 1))
        if not len(going):
            return None if keep.all() else keep
        keep[going] = False
        for own, column in zip(counts, codes):
            np.subtract.at(own, column[going], np.uint32(1))
    if nobs < KERNEL_ROWS:
        keep[:], counts = True, [tally(*pair).counts for pair in pairs]
    from betahat.absorb import level_kernels

    # A tuple of each length compiles again, so lengths go up in fours.
    columns = [unsigned(column) for column in codes]
    columns += columns[:1] * (-len(columns) % 4)
    offsets = np.cumsum([0, *sizes])
    rows, waiting = np.zeros((2, offsets[-1]), dtype=np.uint32)
    frequencies = NONE if freq is None else frozen(freq.astype(np.float64, copy=False))
    level_kernels.drop_singletons(
        tuple(columns), offsets, frequencies, np.concatenate(counts), rows, waiting, keep
    )
    return None if keep.all() else keep


def _has_lone_level(codes: Codes, size: int) -> bool:
    # An effect with few levels shows in its early rows that it has no singleton.
    if 128 * size < len(codes) and tally(codes[: 32 * size], size).counts.min() > 1:
        return False
    if len(codes) < KERNEL_ROWS:
        return 1 in np.bincount(codes)
    from betahat.absorb import level_kernels

    found = level_kernels.has_lone_run(unsigned(codes))
    return bool(found) if found >= 0 else 1 in tally(codes, size).counts


def is_nested(codes: Codes, size: int, outer: Codes) -> bool:
    """Whether all the rows of each level of `codes` share one level of `outer`."""
    if codes is outer:
        return True
    if len(codes) >= KERNEL_ROWS:
        from betahat.absorb import level_kernels

        unseen = np.full(size, -1, dtype=np.int32)
        return bool(level_kernels.is_nested(unsigned(codes), unsigned(outer), unseen))
    partner = np.empty(size, dtype=outer.dtype)
    for rows in (slice(256), slice(None)):  # crossed codes nearly always show it early
        index = codes[rows].astype(np.intp)
        partner[index] = outer[rows]
        if np.count_nonzero(partner.take(index) != outer[rows]):
            return False
    return True


@dataclass(frozen=True, slots=True, eq=False)
class Components:
    """The groups into which two effects fall, when a row joins its level of each."""

    count: int
    labels: tuple[Codes, Codes]  # each level's group, for the first effect and for the second


def components(first: Effect, second: Effect) -> Components:
    """The connected components of two effects, in the order of the smaller one's levels."""
    large, small = (first, second) if first.size >= second.size else (second, first)
    partner, root = _join(large, small)
    if np.count_nonzero(root):
        numbers = np.cumsum(root == np.arange(small.size), dtype=np.int32)
        count, of_small = int(numbers[-1]), numbers[root] - 1
        of_large = of_small[partner]
    else:
        count, of_small, of_large = 1, root, np.zeros(large.size, np.int32)
    return Components(count, (of_large, of_small) if large is first else (of_small, of_large))


def _join(large: Effect, small: Effect) -> tuple[Codes, Codes]:
    """A level of `small` for each level of `large`, and the least level that each one reaches.

    The first is incomplete if all the levels are joined.
    """
    partner = np.full(large.size, -1, dtype=np.int32)
    root = np.arange(small.size, dtype=np.int32)
    if len(large.codes) >= KERNEL_ROWS:
        from betahat.absorb import level_kernels

        level_kernels.join(unsigned(large.codes), unsigned(small.codes), partner, root)
        return partner, root
    # Early rows often join all the levels, and then the others need not be read.
    early = 12 * small.size + 64
    for rows in (slice(early), slice(None))[4 * early > len(large.codes) :]:
        groups, right = large.codes[rows].astype(np.intp), small.codes[rows]
        partner[groups] = right
        left = partner.take(groups)
        while True:
            left, right = root.take(left), root.take(right)
            apart = np.flatnonzero(left != right)
            if not len(apart):
                break
            left, right = left.take(apart), right.take(apart)
            np.minimum.at(root, np.maximum(left, right), np.minimum(left, right))
            while np.count_nonzero((above := root.take(root)) != root):
                root = above
            if not np.count_nonzero(root):
                return partner, root
    return partner, root
