from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def matmul_reduce_scatter(a: list[Array], b: list[Array]) -> list[Array]:
    """Each list has an entry for each rank."""
    whole = np.hstack(a).astype(np.float64) @ np.vstack(b).astype(np.float64)
    return np.array_split(whole, len(a))
