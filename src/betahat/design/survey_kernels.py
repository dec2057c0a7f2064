"""The compiled search for missing values."""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Floats, Mask
from betahat.numerics.jit import kernel


@kernel
def mark_missing(values: Floats, absent: Mask) -> tuple[int, int]:
    """Mark the NaN among `values` in `absent`. Returns their number, and that of the infinities."""
    missing = infinite = 0
    for i in range(len(values)):
        lacking = values[i] != values[i]
        absent[i] |= lacking
        missing += lacking
        infinite += abs(values[i]) == np.inf
    return missing, infinite
