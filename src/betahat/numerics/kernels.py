"""The compiled sweep over a block: load a tile of rows into cache, then do what was asked with it.

Columns arrive as addresses, so that one compilation serves every count, type and stride of
column, read-only or not. `numerics.reader` makes the addresses and keeps the arrays alive.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from betahat.numerics.arrays import Floats
from betahat.numerics.jit import kernel

TILE = 256
PITCH = TILE + 8  # a tile's rows are this far apart, so that they fall in different cache sets
# How a column is stored. The first seven follow `reader.TYPES`.
FLOAT64, FLOAT32, INT64, INT32, INT16, INT8, UINT8, DUMMY = range(8)


@intrinsic
def _read(context: Any, kind: Any, address: Any, index: Any) -> Any:
    """Element `index` of the array of type `kind` that starts at `address`."""
    element = kind.instance_type

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[1], target.get_data_type(element).as_pointer())
        return builder.load(builder.gep(pointer, [arguments[2]]), align=1)

    return element(kind, types.intp, types.intp), generate


@intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    """Ask for the cache line at `address`. This is a hint: it cannot fault."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(2), word(1)])
        return target.get_dummy_value()

    return types.void(types.intp), generate


@kernel(inline=True)
def _convert(kind: Any, at: int, stride: int, count: int, centre: float, to: Floats) -> None:
    for t in range(count):
        to[t] = _read(kind, at + t * stride, 0) - centre


@kernel
def _load(column: Any, first: int, count: int, centre: float, to: Floats) -> None:
    """Rows of one column, as float64 less the centre."""
    stride, kind = column[1], column[2]
    at = column[0] + first * stride
    if kind == FLOAT64 and stride == 8:
        for t in range(count):
            to[t] = _read(np.float64, at, t) - centre
    elif kind == FLOAT64 and stride == 0:
        value = _read(np.float64, at, 0) - centre
        for t in range(count):
            to[t] = value
    elif kind == FLOAT32 and stride == 4:
        for t in range(count):
            to[t] = _read(np.float32, at, t) - centre
    elif kind == INT64 and stride == 8:
        for t in range(count):
            to[t] = _read(np.int64, at, t) - centre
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
            to[t] = _read(np.int32, at, t) == level
        if values:
            for t in range(count):
                to[t] *= _read(np.float64, values, first + t)


@kernel
def _digest(row: Floats, count: int) -> Any:
    """A hash of the values and of their order (after the NH function of UMAC)."""
    at = np.intp(row.ctypes.data)
    total, key = np.uint64(0), np.uint64(0x2545F4914F6CDD1D)
    for t in range(count):
        key += np.uint64(0x9E3779B97F4A7C15)
        bits = _read(np.uint64, at, t) ^ key
        total += (bits & np.uint64(0xFFFFFFFF)) * (bits >> np.uint64(32))
    return total


@kernel(reorder=True)
def _subtract_effect(effect: Any, first: int, count: int, tile: Floats) -> None:
    codes, values, table, width = effect[0], effect[1], effect[2], effect[3]
    for t in range(count):
        level = table + 8 * width * _read(np.int32, codes, first + t)
        value = _read(np.float64, values, first + t) if values else 1.0
        for j in range(width):
            tile[j, t] -= value * _read(np.float64, level, j)


@kernel(reorder=True)
def _multiply(tile: Floats, count: int, times: Floats, factor: Floats) -> None:
    """factor = times @ tile, four columns at a time. `times` is padded like the tile."""
    for t in range(count):
        factor[t] = 0.0
    for j in range(0, times.size, 4):
        a, b, c, d = times[j], times[j + 1], times[j + 2], times[j + 3]
        p, q, r, s = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for t in range(count):
            factor[t] += a * p[t] + b * q[t] + c * r[t] + d * s[t]


@kernel(inline=True)
def _fetch(columns: Any, j: int, first: int) -> None:
    """Start to read column j of the next tile, so that memory works while we multiply."""
    stride = columns[j, 1]
    if 0 < stride <= 8:
        at = columns[j, 0] + first * stride
        for offset in range(0, TILE * stride, 64):
            _prefetch(at + offset)


@kernel(reorder=True)
def _add_products(tile: Floats, count: int, total: Floats, columns: Any, following: int) -> None:
    """Add tile @ tile.T to the lower triangle of `total`, in squares of 4 x 4 held in registers."""
    squares = tile.shape[0] // 4
    squares = squares * (squares + 1) // 2
    done = fetched = 0
    for i in range(0, tile.shape[0], 4):
        a0, a1, a2, a3 = tile[i], tile[i + 1], tile[i + 2], tile[i + 3]
        for j in range(0, i + 1, 4):
            done += 1
            while fetched * squares < done * columns.shape[0]:
                _fetch(columns, fetched, following)
                fetched += 1
            b0, b1, b2, b3 = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for t in range(count):
                p, q, r, s = b0[t], b1[t], b2[t], b3[t]
                x = a0[t]
                s00, s01, s02, s03 = s00 + x * p, s01 + x * q, s02 + x * r, s03 + x * s
                x = a1[t]
                s10, s11, s12, s13 = s10 + x * p, s11 + x * q, s12 + x * r, s13 + x * s
                x = a2[t]
                s20, s21, s22, s23 = s20 + x * p, s21 + x * q, s22 + x * r, s23 + x * s
                x = a3[t]
                s30, s31, s32, s33 = s30 + x * p, s31 + x * q, s32 + x * r, s33 + x * s
            sums = (s00, s01, s02, s03, s10, s11, s12, s13, s20, s21, s22, s23, s30, s31, s32, s33)
            for cell in range(16):
                total[i + cell // 4, j + cell % 4] += sums[cell]


@kernel(reorder=True)
def _add_groups(
    tile: Floats, first: int, count: int, factor: Floats, group: Any, columns: Any
) -> None:
    codes, values, table, width = group[0], group[1], group[2], group[3]
    sums = _rows_at(table, group[4], width)
    for t in range(count):
        code = _read(np.int32, codes, first + t)
        if code >= 0:
            value = factor[t] * _read(np.float64, values, first + t) if values else factor[t]
            for j in range(width):
                sums[np.uintp(code), j] += value * tile[j, t]


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float64)

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], target.get_value_type(pointer))

    return pointer(types.intp), generate


@kernel(inline=True)
def _rows_at(address: int, rows: int, width: int) -> Any:
    return carray(_pointer(address), (rows, width))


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
    tile: Floats,
) -> Any:
    """Read rows start..stop of a block and do each thing whose array is not empty.

    columns (m, 5): address, stride, kind; for a dummy, its level and the address of its values.
    effects, groups (any, 5): addresses of codes, values (or 0) and table; its width and length.
    scale: the address of a factor for each row, or 0. times (p,): multiply each row by z @ times.
    products (p, p) gains sum scale (z @ times)^2 z z' in its lower triangle, p being m rounded up
    to a multiple of 4. A group's table gains sum scale (z @ times) z by level. out (m, rows)
    receives z. tile (p + 1, PITCH) is zeroed work space. If `watch`, returns a hash of the values.
    """
    m = columns.shape[0]
    factor = tile[-1]
    tile = tile[:-1]
    digest = np.uint64(0)
    for first in range(start, stop, TILE):
        count = min(TILE, stop - first)
        salt = np.uint64(2 * first + 1)
        for j in range(m):
            _load(columns[j], first, count, centre[j], tile[j])
            if watch and columns[j, 2] != DUMMY:
                salt *= np.uint64(0xD1342543DE82EF95)
                digest += salt * _digest(tile[j], count)
        for e in range(effects.shape[0]):
            _subtract_effect(effects[e], first, count, tile)
        for j in range(out.shape[0]):
            to, row = out[j, first - start :], tile[j]
            for t in range(count):
                to[t] = row[t]
        if times.size:
            _multiply(tile, count, times, factor)
        else:
            for t in range(count):
                factor[t] = 1.0
        if groups.shape[0]:
            if scale:
                for t in range(count):
                    factor[t] *= _read(np.float64, scale, first + t)
            for g in range(groups.shape[0]):
                _add_groups(tile, first, count, factor, groups[g], columns)
        elif products.size:
            if scale:
                for t in range(count):
                    factor[t] *= np.sqrt(_read(np.float64, scale, first + t))
            if scale or times.size:
                for j in range(m):
                    row = tile[j]
                    for t in range(count):
                        row[t] *= factor[t]
            _add_products(tile, count, products, columns, first + TILE)
    return digest
