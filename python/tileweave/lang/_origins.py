"""Where a double comes from, and what an NPU, which has none, does about it.

Products and quotients lose little in FP32. A difference can lose everything, as in `1 - beta`, and
so can a comparison, or a constant beyond FP32's range. The host computes such a number, and passes
it as a further argument.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Repeated squaring doubles a recipe's length each time.
_MAX_RECIPE = 4000
_NAMES = {
    "float": np.float64,
    "int": int,
    "abs": abs,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": np.minimum,
    "max": np.maximum,
    "inf": math.inf,
    "nan": math.nan,
}


@dataclass(frozen=True)
class Origin:
    #: The float arguments that it depends on.
    arguments: frozenset[str] = frozenset()
    #: How the host would compute it, if it can.
    recipe: str | None = None
    #: A run-time loop has made it.
    is_carried: bool = False

    @classmethod
    def of(cls, template: str | None, parts: Sequence[Origin]) -> Origin:
        recipes = [part.recipe for part in parts]
        recipe = None if template is None or None in recipes else template.format(*recipes)
        return cls(
            frozenset().union(*(part.arguments for part in parts)),
            recipe if len(recipe or "") <= _MAX_RECIPE else None,
            any(part.is_carried for part in parts),
        )


def evaluate(recipe: str, values: Mapping[str, Any]) -> Any:
    """Integers must be Python's, and the other values floats."""
    names = {name: np.float64(x) if isinstance(x, float) else x for name, x in values.items()}
    with np.errstate(all="ignore"):
        return np.asarray(eval(recipe, {"__builtins__": {}, **_NAMES}, names)).item()
