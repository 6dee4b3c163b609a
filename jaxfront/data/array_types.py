"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type RowMask = Any
"""A `Mask` over rows, or the constant True for all rows, which saves an allocation and a pass."""
