from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def matmul(a: Array, b: Array) -> Array:
    return a.astype(np.float64) @ b.astype(np.float64)
