"""A sweep that forms one row at a time, for wide dummies that are net of absorbed effects.

Such a row is a few entries less one row of each effect's table, so it costs a few vector operations
where a tile of `kernels.sweep` would be filled and turned column by column.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.lanes import WIDEST, bare, lanes, multiply_add, read, spread, write


@bare(inline=True)
def _add(target: int, source: int, factor: float, count: int) -> None:
    """target += factor * source, for `count` float64 at two addresses."""
    whole, by = count - count % WIDEST, spread(factor, WIDEST)
    for t in range(0, 8 * whole, 8 * WIDEST):
        write(target + t, multiply_add(lanes(source + t, WIDEST), by, lanes(target + t, WIDEST)))
    for j in range(whole, count):
        write(target + 8 * j, read(np.float64, target, j) + factor * read(np.float64, source, j))


@bare(inline=True)
def _entry(part: Any, i: int) -> tuple[int, float]:
    """Row i's code and value."""
    return read(np.int32, part[0], i), read(np.float64, part[1], i) if part[1] else 1.0


@bare
def sweep_rows(
    narrow: Floats,
    places: Positions,
    dummies: Any,
    effects: Any,
    factors: Floats,
    groups: Any,
    products: Floats,
    row: Floats,
) -> None:
    """Add each row z, times its factor, to its level in each of `groups`.

    z has `narrow` (p, rows) at `places`, and `dummies` (any, 3): the addresses of codes and of
    values (or 0), and the first column. `effects` and `groups` are as in `kernels.sweep`. Unless it
    is empty, `products` (p, m) gains the factor times z[places] z'. `row` is room for z.
    """
    m, at = len(row), np.intp(row.ctypes.data)
    for i in range(len(factors)):
        for j in range(m):
            row[j] = 0.0
        for e in range(len(effects)):
            code, value = _entry(effects[e], i)
            _add(at, effects[e, 2] + 8 * effects[e, 3] * code, -value, effects[e, 3])
        for j in range(len(places)):
            row[places[j]] += narrow[j, i]
        for d in range(len(dummies)):
            code, value = _entry(dummies[d], i)
            if code >= 0:
                row[dummies[d, 2] + code] += value
        for g in range(len(groups)):
            code, value = _entry(groups[g], i)
            if code >= 0:
                _add(groups[g, 2] + 8 * groups[g, 3] * code, at, factors[i] * value, groups[g, 3])
        for j in range(len(products)):
            _add(np.intp(products.ctypes.data) + 8 * m * j, at, factors[i] * row[places[j]], m)
