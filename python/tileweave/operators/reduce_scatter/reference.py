import functools
from typing import Any

import numpy as np

from tileweave.operators._references import from_hifloat8, to_hifloat8


def reduce_scatter(x: list[Any], op: str = "sum") -> list[Any]:
    """The sums are in FP32, since the result is compared byte for byte."""
    combine: Any = {"sum": np.add, "max": np.maximum, "min": np.minimum}[op]
    total = functools.reduce(combine, (from_hifloat8(each).astype(np.float32) for each in x))
    return np.split(to_hifloat8(total), len(x), -1)
