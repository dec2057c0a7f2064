"""Reading a block of many dummies that are net of absorbed effects, without making it dense.

With R the columns as they are, D the effects' dummies and T their tables, the block is Z = R - DT.
Only T is dense, so Z'SZ = R'SZ - T'D'SZ takes sums of Z by level, and no product of n rows.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats, product
from betahat.numerics.block import Block, Coded
from betahat.numerics.reader import CompiledReader, Groups

_SUMMED = 128  # columns from which sums by level are quicker than the dense product


class WideReader(CompiledReader):
    """The netted block costs n m, where `CompiledReader` takes n m^2 for its cross-products."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.dummies: list[tuple[int, Coded]] = []  # each with its first column
        pieces, places, start = [], [], 0
        for piece in block.pieces:
            if isinstance(piece, Coded):
                self.dummies.append((start, piece))
            else:
                pieces.append(piece)
                places.append(start)
            start += piece.size if isinstance(piece, Coded) else 1
        self.places = np.array(places, np.intp)
        self.narrow = replace(block, pieces=tuple(pieces), centre=self.centre[places], effects=())
        self.windows = [_window(coded, table) for coded, table in block.effects]
        self.levels = sum(coded.size for coded, _ in self.windows)

    def combine(self, matrix: Floats) -> Floats:
        if self.levels > self.block.rows:
            return super().combine(matrix)
        out = self._netted().combine(matrix[self.places])
        wide = np.array(matrix, np.float64)
        wide[self.places] = 0.0
        tables = [(coded, bordered(wide[j : j + coded.size])) for j, coded in self.dummies]
        tables += [(coded, table @ -wide[: table.shape[1]]) for coded, table in self.windows]
        for coded, table in tables:
            found = table.T.take(coded.codes, axis=-1)
            out += found if coded.values is None else found * coded.values
        return out

    def add_group_sums(self, groups: Groups, scale: Floats | None, times: Floats | None) -> None:
        factors = self._factors(scale, times, 1)
        for coded, total in groups:
            taken = [self._taken(coded, *effect, factors) for effect in self.windows]
            if any(part is None for part in taken):
                self._sweep_rows(factors, [(coded, total)], np.empty((0, 0)))
                continue
            narrow = total.take(self.places, axis=1)
            self._netted().add_group_sums([(coded, narrow)], factors, None)
            for part in taken:
                total[:, : self.block.effects[0][1].shape[1]] -= part
            total[:, self.places] = narrow
            for j, dummies in self.dummies:
                add_pairs(total, j, coded, dummies, factors)

    def _taken(self, groups: Coded, effect: Coded, table: Floats, factors: Floats) -> Any:
        """By group, the sums of an effect's rows of its table; None unless that is cheap."""
        if groups.size == effect.size and np.array_equal(groups.codes, effect.codes):
            return (
                table
                * np.bincount(effect.codes, product(factors, groups.values, effect.values))[:, None]
            )
        if groups.size * effect.size > 8 * self.block.rows:
            return None
        cells = np.zeros((groups.size, effect.size))
        add_pairs(cells, 0, groups, effect, factors)
        return cells @ table

    def _netted(self) -> CompiledReader:
        """The narrow columns. They are netted before anything else, which keeps their digits."""
        inside = self.places[self.places < self.windows[0][1].shape[1]]
        effects = tuple((coded, table.take(inside, axis=1)) for coded, table in self.windows)
        return CompiledReader(replace(self.narrow, effects=effects))

    def gram(self, scale: Floats | None, times: Floats | None) -> Floats:
        if self.width < _SUMMED or 3 * self.levels > self.block.rows:
            return super().gram(scale, times)
        m = self.width
        total, exact = np.zeros((m, m)), np.zeros((len(self.places), m))
        levels = [(coded, np.zeros((coded.size, m))) for coded, _ in self.windows]
        groups = [(coded, total[j : j + coded.size]) for j, coded in self.dummies]
        self._sweep_rows(self._factors(scale, times, 2), groups + levels, exact)
        for (_, table), (_, sums) in zip(self.windows, levels):
            total[: table.shape[1]] -= table.T @ sums
        total = (total + total.T) / 2
        total[self.places], total[:, self.places] = exact, exact.T
        square = np.ix_(self.places, self.places)
        total[square] = (total[square] + total[square].T) / 2
        np.fill_diagonal(total, np.maximum(total.diagonal(), 0.0))  # an absorbed dummy's is noise
        return total

    def _factors(self, scale: Floats | None, times: Floats | None, power: int) -> Floats:
        factors = np.ones(self.block.rows) if times is None else self.combine(times) ** power
        return factors if scale is None else factors * scale

    def _sweep_rows(self, factors: Floats, groups: Groups, products: Floats) -> None:
        from betahat.numerics.wide_kernels import sweep_rows

        narrow = np.empty((len(self.places), self.block.rows))
        CompiledReader(self.narrow).fill(0, narrow)
        dummies = np.array(
            [(self._address(c.codes, "i4"), self._address(c.values), j) for j, c in self.dummies]
        )
        tables, row = self._tables(groups), np.empty(self.width)
        sweep_rows(narrow, self.places, dummies, self.effects, factors, tables, products, row)


def add_pairs(table: Floats, offset: int, row: Coded, column: Coded, scale: Floats | None) -> None:
    """Add the cross-products of two sets of dummies to the table's columns from `offset` on."""
    cells = row.codes * np.intp(table.shape[1]) + (column.codes + offset)
    values = product(scale, row.values, column.values)
    absent = np.flatnonzero((row.codes | column.codes) < 0)
    if len(absent):  # such a row adds a zero to the first cell
        values = np.ones(len(cells)) if values is None else values.copy()
        cells[absent], values[absent] = 0, 0.0
    np.add.at(table.reshape(-1), cells, 1.0 if values is None else values)


def bordered(table: Floats) -> Floats:
    """The table with a last row of zeros, which the code -1 looks up."""
    return np.concatenate([table, np.zeros((1, *table.shape[1:]))])


def _window(coded: Coded, table: Floats) -> tuple[Coded, Floats]:
    """An effect cut to the run of levels that the block's rows have."""
    first, last = int(coded.codes.min()), int(coded.codes.max())
    return Coded(coded.codes - first, last + 1 - first, coded.values), table[first : last + 1]
