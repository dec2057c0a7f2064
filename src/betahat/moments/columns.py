"""The sample's columns as estimators see them: centred, and net of the absorbed effects."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.design.sample import Sample
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, Coded
from betahat.numerics.extended import Extended
from betahat.sources.base import ByRow, total


@dataclass(frozen=True, eq=False)
class Netting:
    """What is taken out of each block. It holds no rows, but for the values of varying slopes."""

    centre: Floats | None  # (m,)
    parts: tuple[
        tuple[str, int, Floats | ByRow | None], ...
    ] = ()  # identifier, levels, slope values
    tables: tuple[Floats, ...] = ()  # one (levels, m) for each part, once they are solved

    def dummies(self, block: Block) -> list[Coded]:
        """Each part's columns in the block's rows."""
        return [
            Coded(block.ids[name], size, None if values is None else values[block.span])
            for name, size, values in self.parts
        ]

    def __call__(self, block: Block) -> Block:
        effects = tuple(zip(self.dummies(block), self.tables)) if self.tables else ()
        return Block(
            block.pieces, block.rows, block.compiled, block.start, block.weights, block.freq,
            block.ids, self.centre, effects,
        )  # fmt: skip


@dataclass(frozen=True, eq=False)
class Columns:
    """Passes over a sample whose blocks are centred and net of effects."""

    sample: Sample
    netting: Netting

    @property
    def names(self) -> list[str]:
        """The name of each of the m columns."""
        return self.sample.design.names

    @property
    def portable(self) -> Netting:
        """`netting`, as a function that runs over the blocks should hold it."""
        if not self.sample.source.remote:
            return self.netting
        parts = tuple(
            (name, size, ByRow(values) if isinstance(values, np.ndarray) else values)
            for name, size, values in self.netting.parts
        )
        return replace(self.netting, parts=parts)

    def fold[S](self, summarise: Callable[[Iterable[Block]], S], least_rows: int = 0) -> S:
        """Summarise runs of blocks and add the summaries; see `Source.fold`."""
        netting = self.portable
        return self.sample.fold(lambda run: summarise(map(netting, run)), least_rows)

    def reduce[S](self, summarise: Callable[[Block], S]) -> S:
        """Summarise each block, and add the summaries in order."""
        return self.fold(lambda run: total(map(summarise, run)))

    def collect(self, compute: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
        """Join an array from each block along its last axis, which has an entry a row."""
        netting = self.portable
        return self.sample.collect(lambda block: compute(netting(block)))

    def combine(self, matrix: Floats) -> Floats:
        """The columns times an (m,) vector, as (rows,); or times an (m, q) matrix, as (q, rows)."""
        return self.collect(lambda block: products.combine(block, matrix))

    def accumulate(self, shape: tuple[int, ...], add: Callable[[Block, Floats], object]) -> Floats:
        """An array of zeros after `add(block, array)` has added every block to it in place.

        A large array, such as one with a row for each cluster, is made only a few times.
        """

        def summarise(run: Iterable[Block]) -> Floats:
            array = np.zeros(shape)
            for block in run:
                add(block, array)
            return array

        return self.fold(summarise, least_rows=8 * math.prod(shape) // len(self.names))

    def gram(self, watch: bool = False) -> tuple[Floats, int]:
        """The weighted cross-products and, if `watch`, the data's fingerprint."""
        width = len(self.names)

        def summarise(run: Iterable[Block]) -> tuple[Floats, int]:
            gram, mark = np.zeros((width, width)), 0
            for block in run:
                with np.errstate(all="ignore"):  # the caller looks for what is not finite
                    seen = products.add_gram(block, gram, block.weights, watch=watch)
                mark += products.fingerprint(block, seen) if watch else 0
            return gram, mark

        with np.errstate(all="ignore"):
            return self.fold(summarise, least_rows=width**2 // 16)

    def fine_gram(self, watch: bool) -> tuple[Extended, int]:
        """The same with some further digits, at a cost that suits few columns."""

        def summarise(block: Block) -> tuple[Extended, int]:
            gram, seen = products.fine_gram(block, watch)
            return gram, products.fingerprint(block, seen) if watch else 0

        def add_up(run: Iterable[Block]) -> tuple[Extended, int]:
            with np.errstate(all="ignore"):
                return total(map(summarise, run))

        with np.errstate(all="ignore"):
            return self.fold(add_up)
