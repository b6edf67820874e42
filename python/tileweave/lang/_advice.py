"""How to write what the language does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

_SERIES = "compute it outside the kernel and pass a table, or write a polynomial"
_TRUNCATED = "t = x.astype(i32)"
_FUNCTIONS = {
    "abs": "write abs(x)",
    "ceil": f"write {_TRUNCATED}, and then t + (t < x)",
    "clamp": "write minimum(maximum(x, low), high)",
    "concatenate": "store each part to its own window",
    "cumsum": "multiply by a triangle of ones: x @ where(arange(n).T <= arange(n), 1.0, 0.0)",
    "dot": "write a @ b",
    "exp2": "write exp(x * math.log(2))",
    "floor": f"write {_TRUNCATED}, and then t - (t > x)",
    "isnan": "write x != x",
    "log2": "write log(x) / math.log(2)",
    "ones": "write full(shape, 1)",
    "pow": "write exp(y * log(x))",
    "program_id": "loop over blocks(...), or use block_index()",
    "relu": "write maximum(x, 0)",
    "reshape": "reshape the window before it is loaded, as in x[i].reshape(2, 32) * 2",
    "round": "for |x| below 2^22, write x + 12582912.0 - 12582912.0",
    "rsqrt": "write 1 / sqrt(x)",
    "sigmoid": "write 1 / (1 + exp(-x))",
    "store": "assign to a window, as in y[i : i + 64] = tile",
    "tanh": "write 2 / (1 + exp(-2 * x)) - 1",
    "transpose": "write x.T",
    **dict.fromkeys(("sin", "cos", "tan", "erf"), _SERIES),
    **{name: f"write x.{name}(axis)" for name in ("sum", "prod", "mean", "max", "min", "argmax")},
    **{name: f"write tl.{name}(x)" for name in ("exp", "log", "sqrt")},
}
_FUNCTIONS |= {"clip": _FUNCTIONS["clamp"], "flatten": _FUNCTIONS["reshape"]}


def for_name(name: str) -> str:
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


ROUND = refusal(f"there is no round(); {for_name('round')}")
FLOOR, CEIL = (refusal(f"there is no {name}(); {for_name(name)}") for name in ("floor", "ceil"))
POWER = refusal("an exponent must be a constant; for base ** x, write exp(x * math.log(base))")
DIVMOD = refusal("there is no divmod(); write a // b, a % b")
