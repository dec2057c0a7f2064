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
from betahat.numerics.lanes import (
    WIDEST,
    add_first_lanes,
    bare,
    first_lanes,
    lanes,
    multiply,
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


@bare(inline=True)
def _convert(kind: Any, column: Any, first: int, count: int, centre: float, to: Floats) -> None:
    at, stride, picked = column[0], column[1], column[4]
    if picked:
        for t in range(count):
            to[t] = read(kind, at + read(np.intp, picked, first + t) * stride, 0) - centre
    else:
        for t in range(count):
            to[t] = read(kind, at + (first + t) * stride, 0) - centre


@bare(inline=True)
def _convert_packed(kind: Any, at: int, count: int, centre: float, to: Floats) -> None:
    for t in range(count):
        to[t] = read(kind, at, t) - centre


@bare
def _load_any(column: Any, first: int, count: int, centre: float, to: Floats) -> None:
    """Rows of one column, as float64 less the centre."""
    stride, kind = 0 if column[4] else column[1], column[2]
    at = column[0] + first * column[1]
    if kind == FLOAT32 and stride == 4:
        _convert_packed(np.float32, at, count, centre, to)
    elif kind == INT64 and stride == 8:
        _convert_packed(np.int64, at, count, centre, to)
    elif kind == UINT8 and stride == 1:
        _convert_packed(np.uint8, at, count, centre, to)
    elif kind == FLOAT64 and column[1] == 0:
        value = read(np.float64, at, 0) - centre
        for t in range(count):
            to[t] = value
    elif kind == FLOAT64:
        _convert(np.float64, column, first, count, centre, to)
    elif kind == FLOAT32:
        _convert(np.float32, column, first, count, centre, to)
    elif kind == INT64:
        _convert(np.int64, column, first, count, centre, to)
    elif kind == INT32:
        _convert(np.int32, column, first, count, centre, to)
    elif kind == INT16:
        _convert(np.int16, column, first, count, centre, to)
    elif kind == INT8:
        _convert(np.int8, column, first, count, centre, to)
    elif kind == UINT8:
        _convert(np.uint8, column, first, count, centre, to)
    else:
        level, values = column[3], column[4]
        for t in range(count):
            to[t] = read(np.int32, at, t) == level
        if values:
            for t in range(count):
                to[t] *= read(np.float64, values, first + t)
    for t in range(count, TILE):
        to[t] = 0.0


@bare
def _load(columns: Any, centre: Floats, first: int, count: int, tile: Floats, watch: bool) -> Any:
    """Fill the tile. If `watch`, returns a hash of the values and of where they stand."""
    digest, salt = np.uint64(0), np.uint64(2 * first + 1)
    one, base = spread(1.0, 8), np.intp(tile.ctypes.data)
    for j in range(columns.shape[0]):
        row, state = base + j * _ROW, spread(0.0, 8)
        hashed = watch and columns[j, 2] != DUMMY
        if columns[j, 2] == FLOAT64 and columns[j, 1] == 8 and not columns[j, 4] and count == TILE:
            at, shift = columns[j, 0] + 8 * first, spread(-centre[j], 8)
            for t in range(0, 8 * TILE, 64):
                values = multiply_add(lanes(at + t, 8), one, shift)
                write(row + t, values)
                state = stir(state, values)  # free, while memory is waited for
        else:
            _load_any(columns[j], first, count, centre[j], tile[j])
            for t in range(0, 8 * TILE if hashed else 0, 64):
                state = stir(state, lanes(row + t, 8))
        if hashed:
            write(row + 8 * TILE, state)  # into the gap between the tile's rows
            for lane in range(8):
                salt *= np.uint64(0xD1342543DE82EF95)
                digest += salt * read(np.uint64, row, TILE + lane)
    return digest


@bare(inline=True)
def _ahead(columns: Any, j: int, first: int, idle: int) -> int:
    """Where the next tile of column j lies, if it is packed float64 or int64; or else `idle`.

    Inner loops prefetch it a line at a time, so that memory works while they compute.
    """
    if j >= columns.shape[0] or columns[j, 1] != 8:
        return idle
    row = read(np.intp, columns[j, 4], first) if columns[j, 4] else first
    return columns[j, 0] + 8 * (row + TILE)


@bare
def _locate(part: Any, first: int, count: int, factor: int, room: int) -> None:
    """Write to `room` each row's factor times its value, and after that its level's address.

    A row without a level, or past the end, gets the address of a spare row.
    """
    codes, values, table, width, spare = part[0], part[1], part[2], part[3], part[4]
    for t in range(count):
        code = read(np.int32, codes, first + t)
        write(room + _ROW + 8 * t, table + 8 * width * code if code >= 0 else spare)
    if part[5]:
        for t in range(count):
            prefetch(read(np.intp, room + _ROW, t))
            prefetch(read(np.intp, room + _ROW, t) + 8 * width - 8)
    if values:
        for t in range(count):
            write(room + 8 * t, read(np.float64, factor, t) * read(np.float64, values, first + t))
    for t in range(count, TILE):
        write(room + _ROW + 8 * t, spare)
        write(room + 8 * t, 0.0)


@bare(inline=True)
def _subtract_some(at: int, targets: int, values: int, offset: int, some: int) -> None:
    """Take `some` columns of each row's level, times its value, from the tile's rows at `at`."""
    for t in range(0, TILE, 4):
        a, b, c, d = transpose(
            first_lanes(read(np.intp, targets, t) + offset, some),
            first_lanes(read(np.intp, targets, t + 1) + offset, some),
            first_lanes(read(np.intp, targets, t + 2) + offset, some),
            first_lanes(read(np.intp, targets, t + 3) + offset, some),
        )
        to, value = at + 8 * t, lanes(values + 8 * t, 4)
        write(to, multiply_add(a, value, lanes(to, 4)))
        if some > 1:
            write(to + _ROW, multiply_add(b, value, lanes(to + _ROW, 4)))
        if some > 2:
            write(to + 2 * _ROW, multiply_add(c, value, lanes(to + 2 * _ROW, 4)))
        if some > 3:
            write(to + 3 * _ROW, multiply_add(d, value, lanes(to + 3 * _ROW, 4)))


@bare
def _subtract_effect(base: int, first: int, count: int, factor: int, effect: Any) -> None:
    """Take each row's level's row of the table, times its value, from the tile. `factor` is -1."""
    room, width = factor + _ROW, effect[3]
    _locate(effect, first, count, factor, room)
    values = room if effect[1] else factor
    for j in range(0, width, 4):
        at = base + j * _ROW
        if width - j >= 4:
            _subtract_some(at, room + _ROW, values, 8 * j, np.intp(4))
        elif width - j == 3:
            _subtract_some(at, room + _ROW, values, 8 * j, np.intp(3))
        elif width - j == 2:
            _subtract_some(at, room + _ROW, values, 8 * j, np.intp(2))
        else:
            _subtract_some(at, room + _ROW, values, 8 * j, np.intp(1))


@bare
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


@bare
def _scale_rows(base: int, width: int, factor: int) -> None:
    zero = spread(0.0, WIDEST)
    for row in range(base, base + width * _ROW, _ROW):
        for t in range(0, 8 * TILE, 8 * WIDEST):
            write(row + t, multiply_add(lanes(row + t, WIDEST), lanes(factor + t, WIDEST), zero))


@bare(inline=True)
def _add_to(address: int, low: int, four: Any) -> None:
    """Add to four sums. What rounding loses is kept `low` bytes on, unless that is 0."""
    plus, minus, before = spread(1.0, 4), spread(-1.0, 4), lanes(address, 4)
    after = multiply_add(four, plus, before)
    write(address, after)
    if low:
        lost = multiply_add(multiply_add(before, minus, after), minus, four)
        write(address + low, multiply_add(lost, plus, lanes(address + low, 4)))


@bare(inline=True)
def _add_four_rows(a: int, b: int, to: int, size: int, low: int, one: int, two: int) -> None:
    """Add the products of four of the tile's rows from `a` with four from `b`, held in registers.

    They go to a matrix with `size` columns. The tiles at `one` and `two` are fetched meanwhile.
    """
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
    _add_to(to, low, sum_four(s00, s01, s02, s03))
    _add_to(to + 8 * size, low, sum_four(s10, s11, s12, s13))
    _add_to(to + 16 * size, low, sum_four(s20, s21, s22, s23))
    _add_to(to + 24 * size, low, sum_four(s30, s31, s32, s33))


@bare(inline=True)
def _add_two_rows(a: int, b: int, to: int, size: int, low: int, ahead: int) -> None:
    """The same for two rows from `a`."""
    s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = spread(0.0, WIDEST)
    for t in range(0, 8 * TILE, 8 * WIDEST):
        prefetch(ahead + t)
        p, q = lanes(b + t, WIDEST), lanes(b + t + _ROW, WIDEST)
        r, s = lanes(b + t + 2 * _ROW, WIDEST), lanes(b + t + 3 * _ROW, WIDEST)
        x, y = lanes(a + t, WIDEST), lanes(a + t + _ROW, WIDEST)
        s00, s01 = multiply_add(x, p, s00), multiply_add(x, q, s01)
        s02, s03 = multiply_add(x, r, s02), multiply_add(x, s, s03)
        s10, s11 = multiply_add(y, p, s10), multiply_add(y, q, s11)
        s12, s13 = multiply_add(y, r, s12), multiply_add(y, s, s13)
    _add_to(to, low, sum_four(s00, s01, s02, s03))
    _add_to(to + 8 * size, low, sum_four(s10, s11, s12, s13))


@bare
def _add_products(base: int, total: Floats, columns: Any, first: int) -> None:
    """Add tile @ tile.T to the lower triangle of `total`, in squares of 4 x 4."""
    size, m = total.shape[1], columns.shape[0]
    low = 8 * size * size if total.shape[0] > size else 0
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
            to = np.intp(total.ctypes.data) + 8 * (i * size + j)
            if WIDEST == 8:
                _add_four_rows(a, b, to, size, low, one, two)
            else:  # such a processor has 16 registers, and not 32
                _add_two_rows(a, b, to, size, low, one)
                _add_two_rows(a + 2 * _ROW, b, to + 16 * size, size, low, two)


@bare(inline=True)
def _add_some(at: int, targets: int, weights: int, offset: int, ahead: Any, some: int) -> None:
    """Add `some` of the tile's rows from `at`, times the weights, to each row's level."""
    for step in range(TILE // 4):
        prefetch((ahead[0] if step & 1 else ahead[1]) + 64 * (step >> 1))
        if some > 2:
            prefetch((ahead[2] if step & 1 else ahead[3]) + 64 * (step >> 1))
        # Neighbouring rows often share a level, and would wait for each other. So take turns
        # between the quarters of the tile.
        t = (step & 3) * (TILE // 4) + (step & ~3)
        weight, to = lanes(weights + 8 * t, 4), at + 8 * t
        a, b, c, d = transpose(
            multiply(lanes(to, 4), weight),
            multiply(lanes(to + _ROW, 4), weight),
            multiply(lanes(to + 2 * _ROW, 4), weight),
            multiply(lanes(to + 3 * _ROW, 4), weight),
        )
        add_first_lanes(read(np.intp, targets, t) + offset, a, some)
        add_first_lanes(read(np.intp, targets, t + 1) + offset, b, some)
        add_first_lanes(read(np.intp, targets, t + 2) + offset, c, some)
        add_first_lanes(read(np.intp, targets, t + 3) + offset, d, some)


@bare
def _add_groups(base: int, first: int, count: int, factor: int, group: Any, columns: Any) -> None:
    """Add each row, times its factor and value, to its level's row of the table.

    Four rows of four columns are turned in registers, so that a level gains four columns at once.
    """
    room, width = factor + _ROW, group[3]
    _locate(group, first, count, factor, room)
    weights = room if group[1] else factor
    for j in range(0, width, 4):
        ahead = (
            _ahead(columns, j, first, base),
            _ahead(columns, j + 1, first, base),
            _ahead(columns, j + 2, first, base),
            _ahead(columns, j + 3, first, base),
        )
        at = base + j * _ROW
        if width - j >= 4:
            _add_some(at, room + _ROW, weights, 8 * j, ahead, np.intp(4))
        elif width - j == 3:
            _add_some(at, room + _ROW, weights, 8 * j, ahead, np.intp(3))
        elif width - j == 2:
            _add_some(at, room + _ROW, weights, 8 * j, ahead, np.intp(2))
        else:
            _add_some(at, room + _ROW, weights, 8 * j, ahead, np.intp(1))


@bare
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

    columns (m, 5): address, stride, kind; a dummy's level; and the address, or 0, of a dummy's
    values or of the positions of another column's rows.
    effects, groups (any, 6): addresses of codes, values (or 0) and table; the table's width; the
    address of a spare row of zeros; and whether the rows jump about a table that is not in cache.
    scale: the address of a factor for each row, or 0. times (m,): multiply each row by z @ times.
    products (p, p) gains sum scale (z @ times)^2 z z' in its lower triangle, p being m rounded up
    to a multiple of 4; if it is (2 p, p), its second half gains the rounding errors of the first.
    A group's table gains sum scale (z @ times) z by level. out (m, rows) receives z; with `times`
    it is (1, rows) and receives z @ times. space (p + 3, PITCH) is zeroed. If `watch`, returns a
    hash of the values.
    """
    tile, factor = space[:-3], space[-3]  # `_locate` works in the next two rows
    base, factors = np.intp(tile.ctypes.data), np.intp(factor.ctypes.data)
    digest = np.uint64(0)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        digest += _load(columns, centre, first, count, tile, watch)
        for t in range(TILE if effects.shape[0] else 0):
            factor[t] = -1.0
        for e in range(effects.shape[0]):
            _subtract_effect(base, first, count, factors, effects[e])
        _set_factor(base, times, factors)
        for j in range(out.shape[0]):
            to, row = out[j, first - start :], factor if times.size else tile[j]
            for t in range(count):
                to[t] = row[t]
        if groups.shape[0]:
            if scale:
                for t in range(count):
                    factor[t] *= read(np.float64, scale, first + t)
            for g in range(groups.shape[0]):
                _add_groups(base, first, count, factors, groups[g], columns)
            if scale and products.size:
                _set_factor(base, times, factors)
        if products.size:
            if scale:
                for t in range(count):
                    factor[t] *= np.sqrt(read(np.float64, scale, first + t))
            if scale or times.size:
                _scale_rows(base, columns.shape[0], factors)
            _add_products(base, products, columns, first)
    return digest
