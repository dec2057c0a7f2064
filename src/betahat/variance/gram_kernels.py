"""Cross-products by cluster. A table has a row a cluster: a lower triangle, read by rows."""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.jit import kernel


@kernel(reorder=True)
def add_products(columns: Floats, scale: Floats, codes: Codes, table: Floats) -> None:
    """Add scale_i z_i z_i' to row codes_i of `table`, for `columns` (m, rows)."""
    m = np.uintp(len(columns))
    row = np.empty(len(columns))
    for i in range(len(codes)):
        sums, at = table[np.uintp(codes[i])], np.uintp(0)
        for a in range(m):
            row[a] = columns[a, i]
            value = row[a] * scale[i]
            for b in range(a + np.uintp(1)):
                sums[at + b] += value * row[b]
            at += a + np.uintp(1)


@kernel
def add_moving(
    columns: Floats,
    scale: Floats,
    codes: Codes,
    places: Positions,
    moving: Positions,
    shifts: Codes,
    table: Floats,
) -> None:
    """The same where column j belongs at places[j], and column moving[f] shifts[f, i] further."""
    row, at = np.empty(len(columns)), places.astype(np.uintp)
    for i in range(len(codes)):
        sums = table[np.uintp(codes[i])]
        for f in range(len(moving)):
            at[moving[f]] = places[moving[f]] + shifts[f, i]
        for a in range(len(columns)):
            row[a] = columns[a, i]
            value, start = row[a] * scale[i], at[a] * (at[a] + np.uintp(1)) >> np.uintp(1)
            for b in range(a + 1):
                sums[start + at[b]] += value * row[b]
