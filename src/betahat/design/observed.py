"""What a transform can learn of a variable in passes: sums, and exact quantiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import Floats
from betahat.sources.base import Rows, Source

# A block's values of a variable, zero where it is absent, and how often each counts.
Observe = Callable[[Rows], tuple[Floats, Floats]]

_CACHED_ROWS = 2**14
_SIGN = np.uint64(2**63)


def in_cache(columns: Callable[[Floats], Iterable[Floats]], values: Floats, count: int) -> Floats:
    """(count, rows): the `columns` of a few rows at a time, so that the work stays in cache."""
    out = np.empty((count, len(values)))
    for start in range(0, len(values), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        for line, column in zip(out, columns(values[rows])):
            line[rows] = column
    return out


def sums(source: Source, observe: Observe, *terms: Callable[[Floats], Floats]) -> list[Any]:
    """The count, and then the sum of each function of the values, with a last axis of length 1."""

    def summarise(rows: Rows) -> tuple[Floats, ...]:
        values, counts = observe(rows)
        parts = (counts, *(counts * term(values) for term in terms))
        return tuple(part.sum(axis=-1, keepdims=True) for part in parts)

    return list(source.reduce(summarise))


def quantiles(source: Source, observe: Observe, count: float, shares: Floats) -> Floats:
    """What `np.quantile` gives for the `count` values.

    A stream's are found a few bits at a time from counts alone, in four passes or eight.
    """
    if not source.streamed and count <= 4 * source.count:

        def repeated(rows: Rows) -> Floats:
            values, counts = observe(rows)
            return values if (counts == 1).all() else np.repeat(values, counts.astype(np.intp))

        return np.quantile(np.sort(np.concatenate(source.reduce(lambda r: [repeated(r)]))), shares)
    places = shares * (count - 1)
    below = np.floor(places)
    ranks = np.concatenate([below, np.minimum(below + 1, count - 1)])
    bits = 16 if len(ranks) <= 64 else 8
    found = np.zeros(len(ranks), np.uint64)  # the leading bits of the value at each rank
    for shift in range(64 - bits, -1, -bits):
        prefixes, which = np.unique(found, return_inverse=True)
        reached = _histograms(source, observe, prefixes, shift, bits).cumsum(axis=1)[which]
        passed = reached <= ranks[:, None]
        ranks -= np.where(passed, reached, 0.0).max(axis=1)
        found = found << np.uint64(bits) | passed.sum(axis=1).astype(np.uint64)
    low, high = np.split(np.where(found & _SIGN, found ^ _SIGN, ~found).view(np.float64), 2)
    return low + (high - low) * (places - below)


def _histograms(
    source: Source, observe: Observe, prefixes: NDArray[np.uint64], shift: int, bits: int
) -> Floats:
    """For each prefix, the values that begin with it, counted by their next `bits`."""

    def summarise(run: Iterable[Rows]) -> Floats:
        table = np.zeros(len(prefixes) << bits)
        for rows in run:
            values, counts = observe(rows)
            raw = np.ascontiguousarray(values).view(np.uint64)
            keys = np.where(raw & _SIGN, ~raw, raw | _SIGN) >> np.uint64(shift)  # in value order
            leading = keys >> np.uint64(bits)
            at = np.searchsorted(prefixes, leading).clip(max=len(prefixes) - 1)
            wanted = np.flatnonzero(prefixes[at] == leading)
            digits = keys[wanted].astype(np.intp) & (2**bits - 1)
            np.add.at(table, at[wanted] << bits | digits, counts[wanted])
        return table

    return source.fold(summarise, least_rows=len(prefixes) << bits).reshape(len(prefixes), -1)
