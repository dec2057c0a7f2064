"""Sums by level when the rows are in the order of the levels, as a panel's usually are.

A block then meets only a short window of levels, whose table stays in the cache. Only a window's
first and last level can have rows in other blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.design.sample import Sample
from betahat.moments.columns import Columns
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, Coded
from betahat.sources.memory import MemorySource

_FEW_LEVELS = 4096  # a table of this many is small anyway


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """A block's dummies, numbered from its `first` level, and zeros for their sums."""

    first: int
    coded: Coded
    table: Floats


def has_windows(sample: Sample, name: str) -> bool:
    """Whether an identifier has many levels and its codes, which are in memory, never fall."""
    if sample.size(name) <= _FEW_LEVELS or not isinstance(sample.source, MemorySource):
        return False
    return sample.source.identifiers[sample.groups[name].key].in_order


def window(coded: Coded, width: int) -> Window:
    first, size = coded.codes[0], int(coded.codes[-1] - coded.codes[0]) + 1
    return Window(
        int(first), Coded(coded.codes - first, size, coded.values), np.zeros((size, width))
    )


def squared_sums(
    columns: Columns, name: str, matrix: Floats, add: Callable[[Block, Coded, Floats], object]
) -> Floats:
    """T'T for T = (sums by level) @ matrix, without holding T. `name` must have windows.

    `add(block, coded, table)` adds a block's rows to their levels' sums.
    """

    def summarise(block: Block) -> tuple[Floats, list[tuple[int, Floats]]]:
        own = window(block.coded(name, 0), len(matrix))
        add(block, own.coded, own.table)
        turned = own.table @ matrix
        inner = turned[1:-1]
        return inner.T @ inner, [(own.first + i, turned[i].copy()) for i in {0, len(turned) - 1}]

    total, ends = columns.reduce(summarise)
    levels, places = np.unique([level for level, _ in ends], return_inverse=True)
    shared = np.zeros((len(levels), matrix.shape[1]))
    np.add.at(shared, places, [row for _, row in ends])
    return total + shared.T @ shared
