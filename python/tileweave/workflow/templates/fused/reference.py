from typing import Any

import numpy as np


def my_operator(a: list[Any], b: list[Any]) -> list[Any]:
    """In float64, from the definition. Each tensor is a list, with an array for each rank."""
    products = [np.concatenate(a).astype(np.float64) @ own.astype(np.float64) for own in b]
    return [sums / (1 + np.exp(-sums)) for sums in products]
