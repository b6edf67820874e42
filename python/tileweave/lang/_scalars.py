"""Numbers that are known only at run time: 64-bit integers, FP32 and truth values."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from tileweave import ir
from tileweave.lang._trace import Symbolic, current

_FLOAT_OPS = {
    "add": "addf",
    "sub": "subf",
    "mul": "mulf",
    "truediv": "divf",
    "min": "minimumf",
    "max": "maximumf",
}
_BIT_OPS = {"and_": "andi", "or_": "ori", "xor": "xori"}
# The predicates of arith.cmpi and arith.cmpf.
COMPARISONS = {"eq": (0, 1), "ne": (1, 13), "lt": (2, 4), "le": (3, 5), "gt": (4, 2), "ge": (5, 3)}
_FORMULAS = {"add": "({} + {})", "sub": "({} - {})", "mul": "({} * {})"}
_LARGEST_F32 = float.fromhex("0x1.ffffffp127")

_LEAST, _MOST = -(1 << 63), (1 << 63) - 1
#: Of a tensor, and of a tile.
MAX_EXTENT, MAX_TILE_EXTENT = 1 << 40, 1 << 24

_Terms = dict[ir.Value | None, int]


def _operator(name: str, reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        return combine(name, other, self) if reflected else combine(name, self, other)

    return method


class Scalar(Symbolic):
    def __init__(
        self,
        value: ir.Value,
        least: int = _LEAST,
        most: int = _MOST,
        formula: str | None = None,
    ) -> None:
        self._value = value
        # What is known of an integer: its bounds; how the host would compute it, if it can; and
        # the sum that it is, with None for the constant.
        self._least, self._most, self._formula = least, most, formula
        self._terms: _Terms = {value: 1}

    def __repr__(self) -> str:
        return self._formula or self._value.name or "a run-time number"

    def __index__(self) -> int:
        raise TypeError(
            f"{self._formula or self._value.name or 'this number'} is known only at run time, but "
            "a constant is needed here. Make it a "
            "keyword-only parameter, or loop over unroll(...)"
        )

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __neg__(self) -> Any:
        return combine("mul", self, -1)

    def __abs__(self) -> Any:
        return combine("max", self, -self)

    def __pow__(self, exponent: Any) -> Any:
        from tileweave.lang._functions import power

        return power(self, exponent)

    def __invert__(self) -> Any:
        return combine("xor", self, True if kind_of(self) == "i1" else -1)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__ = __rand__ = _operator("and_")
    __or__ = __ror__ = _operator("or_")
    __xor__ = __rxor__ = _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")


#: An integer that may be known only at run time.
Index = int | Scalar


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def kind_of(number: Any) -> str:
    if isinstance(number, Scalar):
        return str(number._value.type)
    return (
        "i1"
        if isinstance(number, bool)
        else "index"
        if isinstance(number, numbers.Integral)
        else "f32"
    )


def as_index(number: Any, what: str) -> Index:
    if not is_number(number) or kind_of(number) != "index":
        raise TypeError(f"{what} is {number!r}, but must be an integer")
    return number if isinstance(number, Scalar) else int(number)


def bounds(number: Index) -> tuple[int, int]:
    return (number._least, number._most) if isinstance(number, Scalar) else (number, number)


def formula(number: Index) -> str | None:
    return number._formula if isinstance(number, Scalar) else str(number)


def lower(number: Any, kind: str = "index") -> ir.Value:
    """The number as a value of any scalar type. Floats become integers by truncation."""
    trace, own = current(), kind_of(number)
    if not isinstance(number, Scalar):
        if "f" in kind:
            return trace.constant(
                number * math.inf if abs(number) >= _LARGEST_F32 else float(number), kind
            )
        bits = 64 if kind == "index" else int(kind.lstrip("ui"))
        if bits > 1 and not -(1 << bits - 1) <= number < 1 << bits - 1:
            raise OverflowError(f"{number} does not fit in {bits} bits")
        return trace.constant(int(number), kind)
    value = number._value
    if own == kind:
        return value
    if kind == "i1":
        return lower(number != 0, kind)
    if "f" in kind and kind != "f32":
        return trace.pure("arith.truncf", [lower(number, "f32")], kind)
    wide = trace.pure(
        {"index": "arith.index_cast", "i1": "arith.extui", "f32": "arith.fptosi"}[own],
        [value],
        "i64",
    )
    if kind == "f32":
        return trace.pure("arith.sitofp", [wide], kind)
    index = value if own == "index" else trace.pure("arith.index_cast", [wide], "index")
    if kind == "i32" and own == "index":
        require(
            combine("and_", number >= -(1 << 31), number < 1 << 31),
            f"{number} does not fit in the 32 bits that tiles and signals have",
        )
    return index if kind == "index" else trace.pure("arith.index_cast", [index], kind)


def common_kind(*given: Any) -> str:
    kinds = set(map(kind_of, given))
    return "f32" if "f32" in kinds else "index" if "index" in kinds else "i1"


def _terms(number: Index) -> _Terms:
    return number._terms if isinstance(number, Scalar) else {None: number}


def _linear(name: str, a: Index, b: Index) -> _Terms | None:
    if name in ("add", "sub"):
        x, y, sign = _terms(a), _terms(b), 1 if name == "add" else -1
        return {key: x.get(key, 0) + sign * y.get(key, 0) for key in x | y}
    factor, other = (a, b) if isinstance(a, int) else (b, a)
    if name != "mul" or not isinstance(factor, int):
        return None
    return {key: factor * count for key, count in _terms(other).items()}


def _range(name: str, a: Index, b: Index) -> tuple[int, int]:
    (a0, a1), (b0, b1) = bounds(a), bounds(b)
    if name in ("add", "sub"):
        return (a0 + b0, a1 + b1) if name == "add" else (a0 - b1, a1 - b0)
    if name in ("min", "max"):
        return (min(a0, b0), min(a1, b1)) if name == "min" else (max(a0, b0), max(a1, b1))
    if name == "mod" and b0 >= 0:
        return 0, b1 - 1
    if name == "mul" and a0 >= 0 and b0 >= 0:
        return a0 * b0, a1 * b1
    if name == "floordiv" and a0 >= 0 and b0 >= 0:
        return 0, a1 // max(b0, 1)
    return _LEAST, _MOST


def _combine_integers(name: str, a: Index, b: Index) -> Index:
    (a0, a1), (b0, b1) = bounds(a), bounds(b)
    if name in ("min", "max") and (a1 <= b0 or b1 <= a0 or same(a, b)):
        return a if (a1 <= b0) == (name == "min") else b
    terms = _linear(name, a, b)
    if terms is not None:
        terms = {key: count for key, count in terms.items() if count}
        if terms.keys() <= {None}:
            return terms.get(None, 0)
        summands = current().summands
        summands |= {x._value: x for x in (a, b) if isinstance(x, Scalar) and x._value in x._terms}
        for known in (a, b, *(summands[key] for key in terms if key in summands)):
            if _terms(known) == terms:
                return known
    op = {"min": "minsi", "max": "maxsi", **_BIT_OPS}.get(name, f"{name}i")
    if name in ("floordiv", "mod"):
        require(combine("ne", b, 0), "division by zero")
        if a0 == _LEAST and b0 <= -1 <= b1:
            require(combine("or_", a != _LEAST, b != -1), "the quotient does not fit in 64 bits")
        op = "floordivsi" if min(a0, b0) < 0 else "divsi" if name == "floordiv" else "remsi"
    if name == "mod" and op != "remsi":
        value = lower(combine("sub", a, combine("mul", combine("floordiv", a, b), b)))
    else:
        value = current().pure(f"arith.{op}", [lower(a), lower(b)], "index")
    parts = formula(a), formula(b)
    text = None if None in parts or name in _BIT_OPS else _FORMULAS.get(name, name + "({}, {})")
    least, most = _range(name, a, b)
    # It wraps, so it could be anything.
    if least < _LEAST or most > _MOST:
        least, most = _LEAST, _MOST
    result = Scalar(value, least, most, text and text.format(*parts))
    result._terms = terms or result._terms
    return result


def same(a: Index, b: Index) -> bool:
    """Whether they are known to be equal."""
    return not any((_linear("sub", a, b) or {}).values())


def _compare(name: str, a: Any, b: Any, kind: str) -> Scalar | bool:
    if kind == "index":
        low, high = (0, 0) if same(a, b) else _range("sub", a, b)
        outcomes = {getattr(operator, name)(gap, 0) for gap in (low, high, min(max(0, low), high))}
        if len(outcomes) == 1:
            return bool(outcomes.pop())
    op, predicate = (
        "arith.cmpf" if kind == "f32" else "arith.cmpi",
        COMPARISONS[name][kind == "f32"],
    )
    return Scalar(current().pure(op, [lower(a, kind), lower(b, kind)], "i1", predicate=predicate))


def combine(name: str, a: Any, b: Any) -> Any:
    """Applies min, max or a function of the module `operator`, with Python's meaning."""
    if name == "and_" and (a is True or b is True) and common_kind(a, b) == "i1":
        return b if a is True else a
    if not isinstance(a, Scalar) and not isinstance(b, Scalar):
        return {"min": min, "max": max}.get(name, getattr(operator, name, min))(a, b)
    kind = "f32" if name == "truediv" else common_kind(a, b)
    if kind == "i1" and name in _BIT_OPS:
        return Scalar(
            current().pure(f"arith.{_BIT_OPS[name]}", [lower(a, kind), lower(b, kind)], kind)
        )
    if kind != "f32":
        kind, a, b = "index", to_integer(a), to_integer(b)
    if name in COMPARISONS:
        return _compare(name, a, b, kind)
    if kind == "index":
        return _combine_integers(name, a, b)
    if name not in _FLOAT_OPS:
        raise TypeError(f"{name.rstrip('_')} needs integers, but was given a float")
    return Scalar(
        current().pure(f"arith.{_FLOAT_OPS[name]}", [lower(a, kind), lower(b, kind)], kind)
    )


def to_integer(number: Any) -> Index:
    if not isinstance(number, Scalar):
        return int(number)
    return number if kind_of(number) == "index" else Scalar(lower(number))


def require(condition: Any, message: str) -> None:
    """Fails the kernel unless the condition holds: now if that is known, or else when it runs."""
    if not isinstance(condition, Scalar):
        if not condition:
            raise ValueError(message)
        return
    trace, holds = current(), lower(condition, "i1")

    def check() -> ir.Value:
        fails = trace.builder.op("arith.xori", [holds, lower(True, "i1")], ["i1"])[0]
        with trace.builder.at(trace.builder.if_(fails)[0]):
            trace.builder.op("pto.trap", [], [], **{"tileweave.reason": message})
        return fails

    trace.once(("require", holds), check)
