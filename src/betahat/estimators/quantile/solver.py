"""Minimising the check function at several quantiles, for a table of any size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from betahat.estimators.quantile.approach import WIDE
from betahat.estimators.quantile.direct import Solution, solve_rows
from betahat.estimators.quantile.pooled import solve_pooled
from betahat.estimators.quantile.rows import WHOLE, Table, stack
from betahat.numerics.threads import single_blas


def solve(table: Table, taus: Sequence[float]) -> list[Solution]:
    """The exact minimiser at each of `taus`, which are distinct and in rising order."""
    # The error left by a pilot of m rows spans about n k / m rows, which should be m as well.
    size = int(4 * np.sqrt(table.count * (len(table.level) + 2)))
    if table.count <= max(WHOLE, 8 * size):
        rows = stack(table.reduce(lambda rows: [rows]))
        with single_blas() if rows.x.width >= WIDE else nullcontext():
            return solve_rows(rows, table.level, taus)
    with single_blas():  # its products are small, and waking more threads for each costs more
        return solve_pooled(table, taus, size)
