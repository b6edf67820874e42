"""How to write what the language does not have."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

_FUNCTIONS = {
    "abs": "write abs(x)",
    "argsort": "write sort(x)[1]",
    "cat": "write concatenate([a, b], axis)",
    "clamp": "write minimum(maximum(x, low), high)",
    "dot": "write a @ b",
    "flatten": "write x.reshape(-1)",
    "isnan": "write x != x",
    "log2": "write log(x) / math.log(2)",
    "ones": "write full(shape, 1)",
    "pow": "write x ** y",
    "print": "use Python's print()",
    "program_id": "loop over blocks(...), or use block_index()",
    "random": "write rand(seed, counters), or randn or randint",
    "relu": "write maximum(x, 0)",
    "reshape": "write x.reshape(2, 32)",
    "scatter": "assign by a tile of indices, as in y[ids, :64] = tile",
    "store": "assign to a window, as in y[i : i + 64] = tile",
    "tan": "write sin(x) / cos(x)",
    "transpose": "write x.T",
    **{name: f"write x.{name}(axis)" for name in ("sum", "prod", "mean", "max", "min", "argmax")},
}
_FUNCTIONS["clip"] = _FUNCTIONS["clamp"]


def for_name(name: str) -> str:
    if name in vars(sys.modules["tileweave.lang"]):
        return f"write tl.{name}(x)"
    return _FUNCTIONS.get(name, "docs/language.md lists all that there is")


def explained(error: Exception) -> str:
    """With advice, if the message is Python's or NumPy's own."""
    if "does not support ufuncs" in str(error):
        return "NumPy's functions cannot take run-time values; use those of tileweave.lang"
    if str(error).startswith(("unsupported operand type", "bad operand type")):
        return f"{error}; an operand must be a tile, a window or a number, and `@` takes two tiles"
    return f"there is no key {error}" if isinstance(error, KeyError) else str(error)


def refusal(message: str) -> Callable[..., Any]:
    """A method for an operator that there is not."""

    def method(*_: Any) -> NoReturn:
        raise TypeError(message)

    return method
