from typing import Any

import numpy as np


def spread(x: list[Any]) -> list[Any]:
    """In float64, from the definition. Each tensor is a list, with an array for each rank."""
    return [np.sum(x, axis=0, dtype=np.float64)] * len(x)
