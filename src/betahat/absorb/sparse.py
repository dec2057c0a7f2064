"""Symmetric sparse matrices: gathered in a hash table, then held by rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.absorb import graph_kernels, row_kernels
from betahat.numerics.arrays import Floats


class Sparse(NamedTuple):
    """Row j has `values[i]` in `columns[i]`, for i from starts[j] up to starts[j + 1]."""

    starts: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    values: Floats
    diagonal: Floats  # kept apart from the rest

    def apply(self, x: Floats) -> Floats:
        """The product with x (size, 4)."""
        out = np.empty_like(x)
        graph_kernels.multiply(*self, x, out)
        return out

    def layers(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The nodes in breadth-first order, and each node's layer. Edges never skip a layer."""
        order = np.empty(len(self.diagonal), dtype=np.int64)
        depth = np.full_like(order, -1)
        graph_kernels.breadth_first(self.starts, self.columns, order, depth)
        return order, depth


class Entries:
    """Entries (j, k), j < k, under the key j << 32 | k, in a table that is at most half full."""

    def __init__(self) -> None:
        self.keys, self.totals, self.count = np.zeros(1024, dtype=np.int64), np.zeros(1024), 0

    @property
    def room(self) -> int:
        return len(self.keys) // 2 - self.count

    def reserve(self, more: int) -> None:
        if more > self.room:
            keys, totals = self.keys, self.totals
            size = 1 << (2 * (self.count + more)).bit_length()
            size = max(size, min(8 * len(keys), 1 << 18))
            self.keys, self.totals = np.zeros(size, dtype=np.int64), np.zeros(size)
            row_kernels.add_entries(keys, totals, self.keys, self.totals)

    def add(self, keys: NDArray[np.int64], totals: Floats, count: int) -> None:
        """Add `count` entries; a key of 0 is a gap."""
        self.reserve(count)
        self.count += row_kernels.add_entries(keys, totals, self.keys, self.totals)

    def by_rows(self, diagonal: Floats) -> Sparse:
        starts = np.zeros(len(diagonal) + 2, dtype=np.uint32)
        columns, values = np.empty(2 * self.count, dtype=np.uint32), np.empty(2 * self.count)
        graph_kernels.fill_rows(self.keys, self.totals, starts, columns, values)
        return Sparse(starts[:-1], columns, values, diagonal)


def positions(order: NDArray[np.int64]) -> NDArray[np.int64]:
    """The inverse of a permutation."""
    result = np.empty_like(order)
    result[order] = np.arange(len(order))
    return result
