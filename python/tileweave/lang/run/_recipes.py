"""Computes, as an NPU's host would, the numbers that FP32 would spoil."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

# What src/compiler/tile/doubles.cc writes.
_NAMES = vars(np) | vars(operator) | {"float": np.float64, "int": int, "erf": math.erf}
_NAMES |= {"min": np.minimum, "max": np.maximum, "powf": np.float_power, "roundeven": np.rint}


def evaluate(recipe: str, values: Mapping[str, Any]) -> Any:
    """Integers must be Python's."""
    names = {name: np.float64(x) if isinstance(x, float) else x for name, x in values.items()}
    with np.errstate(all="ignore"):
        return np.asarray(eval(recipe, {"__builtins__": {}, **_NAMES}, names)).item()
