"""Bartlett-weighted sums of autocovariances, at a cost that does not grow with the lag.

Two rows d periods apart share lag + 1 - d windows of lag + 1 periods. So the weighted sum over
pairs is the cross-product of the window sums, divided by lag + 1, and never has a negative
eigenvalue.
"""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.periods import Periods
from betahat.numerics.threads import map_ordered, single_blas

_CHUNK_CELLS = 2**17


def bartlett_sum(scores: Floats, gaps: Periods, lag: int, order: Positions | None = None) -> Floats:
    """sum_ij max(0, 1 - d_ij / (lag + 1)) s_i s_j' for scores (k, n).

    With the rows in `order`, gaps[i] > 0 is the distance from row i to row i + 1. Rows of
    different units are kept apart by a gap longer than `lag`.
    """
    k, n = scores.shape
    window = lag + 1
    position = np.zeros(n + 1, np.int64)
    np.cumsum(np.append(np.minimum(gaps, window), window), out=position[1:])
    step = max(_CHUNK_CELLS // max(k, 1), 4 * window)

    def summed(start: int) -> Floats:
        """Over the windows that end from this chunk's first row until the next chunk's."""
        stop = min(start + step, n)
        first = int(np.searchsorted(position, position[start] - lag))
        rows = scores[:, first:stop] if order is None else scores.take(order[first:stop], axis=1)
        at = position[first:stop] - (position[start] - lag)
        ends = int(position[stop] - position[start])
        if ends + window <= 3 * len(at):  # a grid of all the periods is hardly longer
            grid = np.zeros((k, ends + window))
            if len(at) == ends + lag:
                grid[:, 1:] = rows
            else:
                for line, values in zip(grid, rows):
                    line[at + 1] = values
            np.cumsum(grid, axis=1, out=grid)
            sums = grid[:, window:] - grid[:, :-window]
            return sums @ sums.T
        running = np.zeros((k, len(at) + 1))
        np.cumsum(rows, axis=1, out=running[:, 1:])
        # A window's sum changes only where a row enters or leaves it.
        changes = np.concatenate([at, at + window])
        merged = np.argsort(changes, kind="stable")
        entered = np.cumsum(merged < len(at))[:-1]
        left = np.arange(1, len(changes)) - entered
        lasts = np.diff(np.clip(changes[merged], lag, lag + ends))
        sums = running.take(entered, axis=1) - running.take(left, axis=1)
        return (sums * lasts) @ sums.T

    if n <= step:
        return summed(0) / window
    with single_blas():
        return np.sum(list(map_ordered(summed, range(0, n, step))), axis=0) / window
