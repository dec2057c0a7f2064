"""The compiled step of summing several models' scores by cluster."""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.jit import kernel
from betahat.numerics.lanes import prefetch

_AHEAD = 8  # rows; with many clusters each row of `sums` is a miss in the cache


@kernel
def add_scores(
    slab: Floats, resid: Floats, codes: Codes, columns: Any, ends: Any, sums: Floats
) -> None:
    """Add each row's residuals times its regressors to its cluster's row of `sums`, in place.

    slab is (m, rows) and resid (models, rows), already weighted. Model j has the entries from
    ends[j - 1] to ends[j] of `columns` and of a row of `sums`; both hold unsigned integers. A row
    whose code is -1 is in no cluster.
    """
    base, row_bytes = np.intp(sums.ctypes.data), 8 * sums.shape[1]
    row = np.empty(slab.shape[0])
    for t in range(codes.size):
        if t + _AHEAD < codes.size:
            at = base + row_bytes * codes[t + _AHEAD]
            for offset in range(0, row_bytes + 63, 64):
                prefetch(at + offset)
        if codes[t] < 0:
            continue
        for j in range(row.size):
            row[j] = slab[j, t]
        to, start = sums[codes[t]], np.uint64(0)
        for model in range(ends.size):
            e = resid[model, t]
            for p in range(start, ends[model]):
                to[p] += e * row[columns[p]]
            start = ends[model]
