"""The array types that every layer passes around, and the form in which kernels take them."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]  # positions in a list of levels; -1 where there is none
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]


def frozen(array: NDArray[Any]) -> Any:
    """A read-only contiguous view, so that a kernel compiles once whoever owns its input."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@functools.lru_cache(maxsize=8)
def lower_mask(size: int) -> Mask:
    """The lower triangle of a square, with its diagonal."""
    return frozen(np.tri(size, dtype=bool))


def kernels_repay(rows: int) -> bool:
    """Whether to compile work on a column whose result is the same either way, bit for bit."""
    return rows >= (2**14 if "betahat.numerics.kernels" in sys.modules else 2**22)


def product(*factors: Floats | None) -> Any:
    """The product of factors for which None stands for ones; None if they all are."""
    found = None
    for factor in factors:
        if factor is not None:
            found = factor if found is None else found * factor
    return found
