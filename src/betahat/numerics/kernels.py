"""The compiled sweep over a block: load a tile of rows into cache, then do what was asked with it.

Columns arrive as addresses, so that one compilation serves every count, type and stride of
column, read-only or not. `numerics.reader` makes the addresses and keeps the arrays alive.

A tile holds one column in each of its rows. Past a block's last row it holds zeros, as it does in
the rows that pad it to a multiple of four, so the loops over lanes need no remainder.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats
from betahat.numerics.jit import kernel
from betahat.numerics.lanes import (
    WIDEST,
    lanes,
    multiply_add,
    prefetch,
    read,
    spread,
    stir,
    sum_four,
    transpose,
    write,
)

TILE = 256
PITCH = TILE + 8  # a tile's rows are this far apart, so that they fall in different cache sets
_ROW = 8 * PITCH  # the same in bytes
# How a column is stored. The first seven follow `reader.TYPES`.
FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT8, DUMMY = range(8)


@kernel(inline=True)
def _convert(kind: Any, at: int, stride: int, count: int, centre: float, to: Floats) -> None:
    for t in range(count):
        to[t] = read(kind, at + t * stride, 0) - centre


@kernel(inline=True)
def _convert_packed(kind: Any, at: int, count: int, centre: float, to: Floats) -> None:
    for t in range(count):
        to[t] = read(kind, at, t) - centre


@kernel
def _load_any(column: Any, first: int, count: int, centre: float, to: Floats) -> None:
    """Rows of one column, as float64 less the centre."""
    stride, kind = column[1], column[2]
    at = column[0] + first * stride
    if kind == FLOAT32 and stride == 4:
        _convert_packed(np.float32, at, count, centre, to)
    elif kind == INT64 and stride == 8:
        _convert_packed(np.int64, at, count, centre, to)
    elif kind == UINT8 and stride == 1:
        _convert_packed(np.uint8, at, count, centre, to)
    elif kind == FLOAT64 and stride == 0:
        to[:count] = read(np.float64, at, 0) - centre
    elif kind == FLOAT64:
        _convert(np.float64, at, stride, count, centre, to)
    elif kind == FLOAT32:
        _convert(np.float32, at, stride, count, centre, to)
    elif kind == INT64:
        _convert(np.int64, at, stride, count, centre, to)
    elif kind == INT32:
        _convert(np.int32, at, stride, count, centre, to)
    elif kind == INT16:
        _convert(np.int16, at, stride, count, centre, to)
    elif kind == INT8:
        _convert(np.int8, at, stride, count, centre, to)
    elif kind == UINT8:
        _convert(np.uint8, at, stride, count, centre, to)
    else:
        level, values = column[3], column[4]
        for t in range(count):
            to[t] = read(np.int32, at, t) == level
        if values:
            for t in range(count):
                to[t] *= read(np.float64, values, first + t)
    to[count:] = 0.0


@kernel
def _load(columns: Any, centre: Floats, first: int, count: int, tile: Floats, watch: bool) -> Any:
    """Fill the tile. If `watch`, returns a hash of the values and of where they stand."""
    digest, salt = np.uint64(0), np.uint64(2 * first + 1)
    one, base = spread(1.0, WIDEST), np.intp(tile.ctypes.data)
    for j in range(columns.shape[0]):
        row = base + j * _ROW
        if columns[j, 2] == FLOAT64 and columns[j, 1] == 8 and count == TILE:
            at, shift = columns[j, 0] + 8 * first, spread(-centre[j], WIDEST)
            for t in range(0, 8 * TILE, 8 * WIDEST):
                write(row + t, multiply_add(lanes(at + t, WIDEST), one, shift))
        else:
            _load_any(columns[j], first, count, centre[j], tile[j])
        if watch and columns[j, 2] != DUMMY:
            state = spread(0.0, 8)
            for t in range(0, 8 * TILE, 64):
                state = stir(state, lanes(row + t, 8))
            write(row + 8 * TILE, state)  # into the gap between the tile's rows
            for lane in range(8):
                salt *= np.uint64(0xD1342543DE82EF95)
                digest += salt * read(np.uint64, row, TILE + lane)
    return digest


@kernel(inline=True)
def _ahead(columns: Any, j: int, first: int, idle: int) -> int:
    """Where the next tile of column j lies, if it is packed float64 or int64; or else `idle`.

    Inner loops prefetch it a line at a time, so that memory works while they compute.
    """
    packed = j < columns.shape[0] and columns[j, 1] == 8
    return columns[j, 0] + 8 * (first + TILE) if packed else idle


@kernel(reorder=True)
def _subtract_effect(effect: Any, first: int, count: int, tile: Floats) -> None:
    codes, values, table, width = effect[0], effect[1], effect[2], effect[3]
    for t in range(count):
        level = table + 8 * width * read(np.int32, codes, first + t)
        value = read(np.float64, values, first + t) if values else 1.0
        for j in range(width):
            tile[j, t] -= value * read(np.float64, level, j)


@kernel
def _set_factor(base: int, times: Floats, factor: int) -> None:
    """factor = times @ tile, or ones if there is no `times`."""
    for t in range(0, 8 * TILE, 32 * WIDEST):
        a = b = c = d = spread(0.0 if times.size else 1.0, WIDEST)
        for j in range(times.size):
            at, weight = base + j * _ROW + t, spread(times[j], WIDEST)
            a = multiply_add(lanes(at, WIDEST), weight, a)
            b = multiply_add(lanes(at + 8 * WIDEST, WIDEST), weight, b)
            c = multiply_add(lanes(at + 16 * WIDEST, WIDEST), weight, c)
            d = multiply_add(lanes(at + 24 * WIDEST, WIDEST), weight, d)
        write(factor + t, a)
        write(factor + t + 8 * WIDEST, b)
        write(factor + t + 16 * WIDEST, c)
        write(factor + t + 24 * WIDEST, d)


@kernel
def _scale_rows(base: int, width: int, factor: int) -> None:
    zero = spread(0.0, WIDEST)
    for row in range(base, base + width * _ROW, _ROW):
        for t in range(0, 8 * TILE, 8 * WIDEST):
            write(row + t, multiply_add(lanes(row + t, WIDEST), lanes(factor + t, WIDEST), zero))


@kernel(inline=True)
def _add_to(address: int, four: Any) -> None:
    write(address, multiply_add(four, spread(1.0, 4), lanes(address, 4)))


@kernel
def _add_products(base: int, total: Floats, columns: Any, first: int) -> None:
    """Add tile @ tile.T to the lower triangle of `total`, in squares of 4 x 4 held in registers."""
    size, m = total.shape[0], columns.shape[0]
    squares = (size // 4) * (size // 4 + 1) // 2
    done = 0
    for i in range(0, size, 4):
        a = base + i * _ROW
        for j in range(0, i + 1, 4):
            start, stop = done * m // squares, (done + 1) * m // squares
            one = _ahead(columns, stop - 1, first, a) if stop > start else a
            two = _ahead(columns, stop - 2, first, a) if stop > start + 1 else a
            done += 1
            b = base + j * _ROW
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = spread(0.0, WIDEST)
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = s00
            for t in range(0, 8 * TILE, 8 * WIDEST):
                prefetch(one + t)
                prefetch(two + t)
                p, q = lanes(b + t, WIDEST), lanes(b + t + _ROW, WIDEST)
                r, s = lanes(b + t + 2 * _ROW, WIDEST), lanes(b + t + 3 * _ROW, WIDEST)
                x = lanes(a + t, WIDEST)
                s00, s01 = multiply_add(x, p, s00), multiply_add(x, q, s01)
                s02, s03 = multiply_add(x, r, s02), multiply_add(x, s, s03)
                x = lanes(a + t + _ROW, WIDEST)
                s10, s11 = multiply_add(x, p, s10), multiply_add(x, q, s11)
                s12, s13 = multiply_add(x, r, s12), multiply_add(x, s, s13)
                x = lanes(a + t + 2 * _ROW, WIDEST)
                s20, s21 = multiply_add(x, p, s20), multiply_add(x, q, s21)
                s22, s23 = multiply_add(x, r, s22), multiply_add(x, s, s23)
                x = lanes(a + t + 3 * _ROW, WIDEST)
                s30, s31 = multiply_add(x, p, s30), multiply_add(x, q, s31)
                s32, s33 = multiply_add(x, r, s32), multiply_add(x, s, s33)
            to = np.intp(total.ctypes.data) + 8 * (i * size + j)
            _add_to(to, sum_four(s00, s01, s02, s03))
            _add_to(to + 8 * size, sum_four(s10, s11, s12, s13))
            _add_to(to + 16 * size, sum_four(s20, s21, s22, s23))
            _add_to(to + 24 * size, sum_four(s30, s31, s32, s33))


@kernel(inline=True)
def _add_row(targets: int, weights: int, t: int, offset: int, spare: int, four: Any) -> None:
    to = read(np.intp, targets, t)
    at = to + offset if to else spare
    write(at, multiply_add(four, spread(read(np.float64, weights, t), 4), lanes(at, 4)))


@kernel
def _add_groups(base: int, first: int, count: int, factor: int, group: Any, columns: Any) -> None:
    """Add each row, times its factor and value, to its level's row of the table.

    Four rows of four columns are turned in registers, so that a level gains four columns at once.
    """
    codes, values, table, width = group[0], group[1], group[2], group[3]
    weights, targets, zeros = factor, factor + 2 * _ROW, factor + 3 * _ROW
    spare = targets + 8 * TILE  # where rows with no level are added
    for t in range(count):
        code = read(np.int32, codes, first + t)
        write(targets + 8 * t, table + 8 * width * code if code >= 0 else 0)
    for t in range(count, TILE):
        write(targets + 8 * t, np.intp(0))
    if values:
        weights = factor + _ROW
        for t in range(count):
            write(
                weights + 8 * t, read(np.float64, factor, t) * read(np.float64, values, first + t)
            )
    if width < 4:
        for t in range(count):
            to, weight = read(np.intp, targets, t), read(np.float64, weights, t)
            for j in range(width if to else 0):
                value = weight * read(np.float64, base + j * _ROW, t)
                write(to + 8 * j, read(np.float64, to, j) + value)
        return
    for new in range(0, width, 4):
        # The last four columns may overlap those before them, and then add zeros there.
        j = min(new, width - 4)
        a = base + j * _ROW if j == new else zeros
        b = base + (j + 1) * _ROW if j + 1 >= new else zeros
        c = base + (j + 2) * _ROW if j + 2 >= new else zeros
        d = base + (j + 3) * _ROW
        for half in range(2):
            one = _ahead(columns, new + 2 * half, first, base) - 8 * TILE * half
            two = _ahead(columns, new + 2 * half + 1, first, base) - 8 * TILE * half
            for t in range(half * TILE // 2, (half + 1) * TILE // 2, 4):
                prefetch(one + 16 * t)
                prefetch(two + 16 * t)
                at = 8 * t
                p, q, r, s = transpose(
                    lanes(a + at, 4), lanes(b + at, 4), lanes(c + at, 4), lanes(d + at, 4)
                )
                _add_row(targets, weights, t, 8 * j, spare, p)
                _add_row(targets, weights, t + 1, 8 * j, spare, q)
                _add_row(targets, weights, t + 2, 8 * j, spare, r)
                _add_row(targets, weights, t + 3, 8 * j, spare, s)


@kernel
def sweep(
    columns: Any,
    centre: Floats,
    effects: Any,
    start: int,
    stop: int,
    scale: int,
    times: Floats,
    products: Floats,
    groups: Any,
    out: Floats,
    watch: bool,
    space: Floats,
) -> Any:
    """Read rows start..stop of a block and do each thing whose array is not empty.

    columns (m, 5): address, stride, kind; for a dummy, its level and the address of its values.
    effects, groups (any, 4): addresses of codes, values (or 0) and table; and the table's width.
    scale: the address of a factor for each row, or 0. times (m,): multiply each row by z @ times.
    products (p, p) gains sum scale (z @ times)^2 z z' in its lower triangle, p being m rounded up
    to a multiple of 4. A group's table gains sum scale (z @ times) z by level. out (m, rows)
    receives z. space (p + 4, PITCH) is zeroed. If `watch`, returns a hash of the values.
    """
    tile, factor = space[:-4], space[-4]  # `_add_groups` works in the last three rows
    base, factors = np.intp(tile.ctypes.data), np.intp(factor.ctypes.data)
    digest = np.uint64(0)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        digest += _load(columns, centre, first, count, tile, watch)
        for e in range(effects.shape[0]):
            _subtract_effect(effects[e], first, count, tile)
        for j in range(out.shape[0]):
            to, row = out[j, first - start :], tile[j]
            for t in range(count):
                to[t] = row[t]
        _set_factor(base, times, factors)
        if groups.shape[0]:
            if scale:
                for t in range(count):
                    factor[t] *= read(np.float64, scale, first + t)
            for g in range(groups.shape[0]):
                _add_groups(base, first, count, factors, groups[g], columns)
        elif products.size:
            if scale:
                for t in range(count):
                    factor[t] *= np.sqrt(read(np.float64, scale, first + t))
            if scale or times.size:
                _scale_rows(base, columns.shape[0], factors)
            _add_products(base, products, columns, first)
    return digest
