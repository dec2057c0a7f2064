"""Cross-products by cluster, and of moving sums.

A table of cross-products has a row for each cluster: a lower triangle, read by rows.
"""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.jit import kernel
from betahat.numerics.periods import Periods

_TILE = 256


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


@kernel(reorder=True)
def window_products(scores: Floats, times: Periods, window: int) -> Floats:
    """The cross-products of the sums of scores (k, n) over every window of that many periods."""
    k, n = scores.shape
    total, running = np.zeros((k, k)), np.zeros(k)
    sums, lengths, weighted = np.empty((k, _TILE)), np.empty(_TILE), np.empty(_TILE)
    enters, leaves = np.empty(_TILE, np.uintp), np.empty(_TILE, np.uintp)
    gains, keeps, losses = np.empty(_TILE), np.empty(_TILE), np.empty(_TILE)
    entered, left = 0, 0
    while left < n:
        count = 0
        while count < _TILE and left < n:  # list the next times at which the window changes
            leaving = times[left] + window
            coming = times[entered] if entered < n else leaving + 1
            now = min(coming, leaving)
            enters[count], leaves[count] = min(entered, n - 1), left
            gains[count], losses[count] = coming == now, leaving == now
            entered += coming == now
            left += leaving == now
            keeps[count] = left < entered  # an empty window starts afresh, with no rounding left
            following = times[min(left, n - 1)] + window
            lengths[count] = (min(times[entered], following) if entered < n else following) - now
            count += 1
        for a in range(k):
            line, out, value = scores[a], sums[a], running[a]
            for t in range(count):
                change = gains[t] * line[enters[t]] - losses[t] * line[leaves[t]]
                value = value + change if keeps[t] else 0.0
                out[t] = value
            running[a] = value
            for t in range(count):
                weighted[t] = out[t] * lengths[t]
            for b in range(a + 1):
                other, product = sums[b], 0.0
                for t in range(count):
                    product += weighted[t] * other[t]
                total[a, b] += product
                total[b, a] = total[a, b]
    return total
