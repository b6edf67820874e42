"""Computes, as an NPU's host would, the numbers that FP32 would spoil."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

# What src/compiler/tile/doubles.cc writes.
_NAMES = {
    **{
        name: getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "floordiv", "mod")
    },
    **{
        name: getattr(np, name)
        for name in (
            "abs",
            "exp",
            "exp2",
            "log",
            "sqrt",
            "sin",
            "cos",
            "tanh",
            "floor",
            "ceil",
            "inf",
            "nan",
        )
    },
    **{"float": np.float64, "int": int, "min": np.minimum, "max": np.maximum},
    **{"erf": math.erf, "powf": np.float_power, "roundeven": np.rint},
}


def evaluate(recipe: str, values: Mapping[str, Any]) -> Any:
    """Integers must be Python's."""
    names = {name: np.float64(x) if isinstance(x, float) else x for name, x in values.items()}
    with np.errstate(all="ignore"):
        return np.asarray(eval(recipe, {"__builtins__": {}, **_NAMES}, names)).item()
