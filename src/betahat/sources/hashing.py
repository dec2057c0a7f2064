"""Coding long columns of strings, dates and scattered integers by hashing, on threads.

A value is a fixed number of 64-bit words, which are compared in full, so no two are ever confused.
Codes follow first appearance, so they do not depend on how the rows were shared out.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Positions
from betahat.numerics.threads import map_ordered, thread_count
from betahat.sources import id_kernels

Keys = NDArray[np.uint64]  # (rows, words)

_STEP = 2**14
_MOST_WORDS = 8
_MOST_TABLES = 4  # each may come to hold every level


class _Table:
    """The distinct keys met so far, and the row at which each first appeared."""

    def __init__(self, words: int) -> None:
        self.table: Keys = np.zeros((4 * _STEP, words + 1), np.uint64)
        self.count = 0
        self.new, self.slots = np.empty(_STEP, np.intp), np.empty(id_kernels.BATCH, np.uint64)
        self.keys: list[Keys] = []
        self.firsts: list[Positions] = []

    def add(self, keys: Keys, rows: int | Positions, codes: Codes) -> None:
        """Write the codes of `keys`, which stand at `rows`, or from that row on."""
        if 5 * (self.count + len(keys)) > 3 * len(self.table):
            growth = 4 if len(self.table) < 2**19 else 2
            shape = growth * len(self.table), self.table.shape[1]
            del self.table
            self.table, self.count = np.zeros(shape, np.uint64), 0
            for old in self.keys:
                self._encode(old, np.empty(len(old), np.int32))
        if len(new := self._encode(keys, codes)):
            self.keys.append(keys.take(new, axis=0))
            self.firsts.append(new + rows if isinstance(rows, int) else rows[new])

    def _encode(self, keys: Keys, codes: Codes) -> Positions:
        before = self.count
        self.count = id_kernels.encode(keys, self.table, before, self.slots, codes, self.new)
        return self.new[: self.count - before]


def _encode(
    count: int, words: int, keys_of: Callable[[int, int], Iterator[Keys]]
) -> tuple[Codes, Positions]:
    codes = np.empty(count, np.int32)
    edges = np.linspace(0, count, min(thread_count(), _MOST_TABLES) + 1).astype(int).tolist()
    runs = list(itertools.pairwise(edges))

    def work(run: tuple[int, int]) -> _Table:
        table, start = _Table(words), run[0]
        for keys in keys_of(*run):
            table.add(keys, start, codes[start : start + len(keys)])
            start += len(keys)
        if run[0]:
            del table.table  # only the first is looked into again
        return table

    whole, *others = map_ordered(work, runs)
    for (start, stop), other in zip(runs[1:], others):
        numbers = [np.empty(len(keys), np.int32) for keys in other.keys]
        for keys, rows, own in zip(other.keys, other.firsts, numbers):
            whole.add(keys, rows, own)
        id_kernels.renumber(codes[start:stop], np.concatenate(numbers))
    return codes, np.concatenate(whole.firsts)


def encode_integers(values: NDArray[Any]) -> tuple[Codes, Positions]:
    """Each row's code, and the first row of each code."""

    def keys_of(start: int, stop: int) -> Iterator[Keys]:
        for at in range(start, stop, _STEP):
            yield values[at : min(at + _STEP, stop)].astype(np.uint64)[:, None]

    return _encode(len(values), 1, keys_of)


def encode_strings(strings: pa.ChunkedArray) -> tuple[Codes, Positions] | None:
    """The same for Arrow strings without nulls, or None if some are too long for a key."""
    wide = pa.types.is_large_string(strings.type)
    pieces = [strings.slice(at, 16 * _STEP) for at in range(0, len(strings), 16 * _STEP)]
    words = max(map_ordered(lambda piece: pc.max(pc.binary_length(piece)).as_py(), pieces)) // 8 + 1
    if words > _MOST_WORDS:
        return None

    def keys_of(start: int, stop: int) -> Iterator[Keys]:
        room = np.empty((_STEP, words), np.uint64)  # fresh memory would cost more than the packing
        for chunk in filter(len, strings.slice(start, stop - start).chunks):
            _, ends, data = chunk.buffers()
            kind = np.dtype(np.int64 if wide else np.int32)
            offsets = np.frombuffer(ends, kind, len(chunk) + 1, chunk.offset * kind.itemsize)
            for at in range(0, len(chunk), _STEP):
                own = offsets[at : at + _STEP + 1].astype(np.int64)
                keys = room[: len(own) - 1]
                id_kernels.pack(data.address if data else 0, own, int(offsets[-1]), keys)
                yield keys

    return _encode(len(strings), words, keys_of)
