"""Names for the array types that every layer passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]  # positions in a list of levels; -1 where there is none
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]
