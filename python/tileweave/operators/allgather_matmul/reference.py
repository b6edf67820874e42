from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def allgather_matmul(a: list[Array], b: list[Array]) -> list[Array]:
    """Each list has an entry for each rank."""
    return [np.concatenate(a).astype(np.float64) @ each.astype(np.float64) for each in b]
