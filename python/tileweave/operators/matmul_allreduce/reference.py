from typing import Any

import numpy as np

from tileweave.operators._references import wide


def matmul_allreduce(a: list[Any], b: list[Any]) -> list[Any]:
    """Each list has an entry for each rank."""
    return [wide(np.hstack(a)) @ wide(np.vstack(b))] * len(a)
