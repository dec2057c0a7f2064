"""Two ways to read a block as dense float64: NumPy for small jobs, the compiled sweep for large.

Both know only dense columns. `numerics.products` keeps wide dummies away from them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import Floats, lower_mask
from betahat.numerics.block import Block, Coded, Picked
from betahat.numerics.extended import Extended, sharp_gram

TYPES = {
    np.dtype(name): kind for kind, name in enumerate(["f8", "f4", "i8", "i4", "i2", "i1", "u1"])
}
TYPES[np.dtype(bool)] = TYPES[np.dtype("u1")]
_CACHED_CELLS = 2**16  # a slab of this many float64 stays in a core's cache
_FAR_CELLS = 2**17  # a table of more than this many does not
_NARROW = 16
_WIDE = 400  # past this many columns BLAS multiplies faster than the sweep does

# Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it returns
# each slab's pages to the system, and fetching them again is a third of a 10,000-row fit.
np.empty(2**20)

Groups = Sequence[tuple[Coded, Floats]]


class Reader:
    """Reads a block with NumPy."""

    def __init__(self, block: Block, watch: bool = False) -> None:
        self.block = block
        self.width = block.width
        self.watch = watch
        self.digest = 0  # of the values read so far, if `watch`; small jobs copy their data instead

    def fill(self, start: int, out: Floats) -> None:
        """Write the rows from `start` on into `out`, which is (m, rows) and contiguous."""
        rows = slice(start, start + out.shape[1])
        j, centre = 0, self.block.centre
        for piece in self.block.pieces:
            if isinstance(piece, Coded):
                dummies = out[j : j + piece.size]
                np.equal(piece.codes[rows], np.arange(piece.size)[:, None], out=dummies)
                if piece.values is not None:
                    dummies *= piece.values[rows]
                j += piece.size
            else:
                np.subtract(piece[rows], 0.0 if centre is None else centre[j], out[j], dtype=float)
                j += 1
        for effect, table in self.block.effects:
            fitted = table.take(effect.codes[rows], axis=0).T
            out[: len(fitted)] -= fitted if effect.values is None else fitted * effect.values[rows]

    def slabs(self, cells: int = _CACHED_CELLS) -> Iterator[tuple[slice, Floats]]:
        """The block as (m, rows) arrays that fit in cache. Each overwrites the one before."""
        step = max(cells // max(self.width, 1) // 256, 8 if self.width > _WIDE else 2) * 256
        space = np.empty(self.width * min(step, self.block.rows))
        for start in range(0, self.block.rows, step):
            count = min(step, self.block.rows - start)
            slab = space[: self.width * count].reshape(self.width, count)
            self.fill(start, slab)
            yield slice(start, start + count), slab

    def combine(self, matrix: Floats) -> Floats:
        """z_i @ matrix: (rows,) from an (m,) vector, (q, rows) from an (m, q) matrix."""
        out, left = np.empty((*matrix.shape[1:], self.block.rows)), np.ascontiguousarray(matrix.T)
        for rows, slab in self.slabs():
            np.matmul(left, slab, out=out[..., rows])
        return out

    def gram(self, scale: Floats | None, times: Floats | None) -> Floats:
        """sum scale_i (z_i @ times)^2 z_i z_i'."""
        total = np.zeros((self.width, self.width))
        for rows, slab in self.slabs():
            factor = _factor(slab, None if scale is None else np.sqrt(scale[rows]), times)
            if factor is not None:
                slab *= factor
            if self.width > _NARROW:
                total += slab @ slab.T
            else:  # on so few columns BLAS's general product is twice as fast as its symmetric one
                total[1:] += slab[1:] @ slab.T
                total[0, 0] += slab[0] @ slab[0]
        return _symmetric(total)

    def fine_gram(self, scale: Floats | None) -> Extended:
        """sum scale_i z_i z_i', to more digits than float64 has."""
        total, room = None, None
        for rows, slab in self.slabs(_CACHED_CELLS // 2):
            if scale is not None:
                slab *= np.sqrt(scale[rows])
            room = np.empty((2, *slab.shape)) if room is None else room[..., : slab.shape[1]]
            own = sharp_gram(slab, room)
            total = own if total is None else total + own
        return total or Extended.zeros(self.width)

    def add_group_sums(self, groups: Groups, scale: Floats | None, times: Floats | None) -> None:
        """Add scale_i (z_i @ times) value_i z_i to row code_i of each table."""
        for rows, slab in self.slabs():
            factor = _factor(slab, None if scale is None else scale[rows], times)
            if factor is not None:
                slab *= factor
            for coded, table in groups:
                codes = coded.codes[rows].astype(np.intp)
                values = slab if coded.values is None else slab * coded.values[rows]
                if codes.min() < 0:  # such a row adds a zero to the last level
                    values = np.where(codes < 0, 0.0, values)
                for sums, column in zip(table.T, values):
                    np.add.at(sums, codes, column)

    def sums_and_gram(self, groups: Groups, scale: Floats | None) -> Floats:
        """`add_group_sums`, then `gram`."""
        self.add_group_sums(groups, scale, None)
        self.watch = False
        return self.gram(scale, None)


def _symmetric(lower: Floats) -> Floats:
    return np.where(lower_mask(lower.shape[-1]), lower, lower.swapaxes(-1, -2))


def _factor(slab: Floats, scale: Floats | None, times: Floats | None) -> Floats | None:
    if times is None:
        return scale
    return times @ slab if scale is None else scale * (times @ slab)


class CompiledReader(Reader):
    """Reads a block with `kernels.sweep`, which takes addresses and checks nothing."""

    def __init__(self, block: Block, watch: bool = False) -> None:
        from betahat.numerics import kernels

        super().__init__(block, watch)
        self.kernels = kernels
        self.alive: list[NDArray[Any]] = []  # what the addresses point into
        columns: list[tuple[int, ...]] = []
        for piece in block.pieces:
            if isinstance(piece, Coded):
                codes, values = self._address(piece.codes, "i4"), self._address(piece.values)
                columns += [(codes, 4, kernels.DUMMY, level, values) for level in range(piece.size)]
            else:
                columns.append(self._column(piece))
        self.columns = np.array(columns, np.intp).reshape(-1, 5)
        self.centre = np.zeros(self.width)
        if block.centre is not None:
            self.centre[:] = block.centre
        self.effects = self._tables(block.effects)
        self.padded = -(-self.width // 4) * 4
        space = np.zeros((self.padded + 3) * kernels.PITCH + 8)
        aligned = -space.ctypes.data % 64 // 8
        self.tile = space[aligned : aligned + len(space) - 8].reshape(-1, kernels.PITCH)

    def _column(self, piece: NDArray[Any] | Picked) -> tuple[int, ...]:
        if piece.dtype not in TYPES:
            piece = np.asarray(piece, np.float64)
        if isinstance(piece, Picked):
            values, picked = piece.values, self._address(piece.rows, "intp")
        else:
            values, picked = self._hold(piece), 0
        return values.ctypes.data, values.strides[0], TYPES[values.dtype], 0, picked

    def _hold(self, column: NDArray[Any]) -> NDArray[Any]:
        if column.shape != (self.block.rows,):
            raise ValueError(f"A column of shape {column.shape} in {self.block.rows} rows.")
        self.alive.append(column)
        return column

    def _address(self, column: NDArray[Any] | None, dtype: str = "f8") -> int:
        return 0 if column is None else self._hold(np.ascontiguousarray(column, dtype)).ctypes.data

    def _tables(self, groups: Groups) -> NDArray[np.intp]:
        rows = []
        for coded, table in groups:
            fits = len(table) == coded.size and table.shape[1] <= self.width
            if not (fits and table.flags.c_contiguous and table.dtype == np.float64):
                raise ValueError(f"A table of shape {table.shape} for {coded.size} levels.")
            codes, values = self._address(coded.codes, "i4"), self._address(coded.values)
            self.alive.append(spare := np.zeros(self.width))
            far = table.size > _FAR_CELLS and np.abs(np.diff(coded.codes[:64])).sum() > 4096
            rows.append((codes, values, table.ctypes.data, table.shape[1], spare.ctypes.data, far))
        return np.array(rows, np.intp).reshape(-1, 6)

    def sweep(
        self,
        start: int = 0,
        scale: Floats | None = None,
        times: Floats | None = None,
        products: Floats | None = None,
        groups: Groups = (),
        out: Floats | None = None,
    ) -> None:
        """One call of the kernel: over as many rows as `out` holds, or else over all."""
        self.digest += self.kernels.sweep(
            self.columns,
            self.centre,
            self.effects,
            start,
            self.block.rows if out is None else start + out.shape[1],
            self._address(scale),
            np.empty(0) if times is None else np.array(times, np.float64).reshape(self.width),
            np.empty((0, 0)) if products is None else products,
            self._tables(groups),
            np.empty((0, 0)) if out is None else out,
            self.watch,
            self.tile,
        )

    def fill(self, start: int, out: Floats) -> None:
        self.sweep(start, out=out)

    def combine(self, matrix: Floats) -> Floats:
        if matrix.size != self.width or not self.width:
            return super().combine(matrix)
        out = np.empty((*matrix.shape[1:], self.block.rows))
        self.sweep(times=matrix, out=out.reshape(1, -1))
        return out

    def gram(self, scale: Floats | None, times: Floats | None) -> Floats:
        if self.width > _WIDE:
            return super().gram(scale, times)
        return self._gram(scale, times, ())

    def fine_gram(self, scale: Floats | None) -> Extended:
        """Only the sums within a tile are rounded, and over many tiles their errors cancel."""
        parts = np.zeros((2, self.padded, self.padded))
        self.sweep(0, scale, products=parts.reshape(-1, self.padded))
        return Extended(*_symmetric(parts[:, : self.width, : self.width]))

    def sums_and_gram(self, groups: Groups, scale: Floats | None) -> Floats:
        if self.width > _WIDE:
            return super().sums_and_gram(groups, scale)
        return self._gram(scale, None, groups)

    def _gram(self, scale: Floats | None, times: Floats | None, groups: Groups) -> Floats:
        total = np.zeros((self.padded, self.padded))
        self.sweep(0, scale, times, products=total, groups=groups)
        return _symmetric(total[: self.width, : self.width])

    def add_group_sums(self, groups: Groups, scale: Floats | None, times: Floats | None) -> None:
        self.sweep(0, scale, times, groups=groups)


def reader(block: Block, watch: bool = False) -> Reader:
    """The reader that suits the size of the job that `block` is part of."""
    return (CompiledReader if block.compiled else Reader)(block, watch)
