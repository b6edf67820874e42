"""Numbers that are known only at run time: 64-bit integers, floats and truth values.

As in NumPy, a float that is read from a tensor is FP32, and so is all that meets one. Others are
doubles.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from tileweave import ir
from tileweave.lang.ops._trace import Symbolic, current, described

#: The ops of arith, for floats and for integers.
ARITH = {name: (f"{name}f", f"{name}i") for name in ("add", "sub", "mul")}
ARITH |= {"max": ("maximumf", "maxsi"), "min": ("minimumf", "minsi"), "div": ("divf", "floordivsi")}
ARITH |= {name: ("", f"{name}i") for name in ("and", "or", "xor", "shl")} | {"shr": ("", "shrsi")}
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


def _rounding(name: str) -> Callable[[Scalar], Any]:
    return lambda self: to_integer(apply(name, self))


class Scalar(Symbolic):
    def __init__(
        self, value: ir.Value, least: int = _LEAST, most: int = _MOST, formula: str | None = None
    ) -> None:
        self._value = value
        self._kind = str(value.type)
        # It is the result of a bit operation.
        self._is_pattern = False
        # What is known of an integer: its bounds; how the host would compute it, if it can; and
        # the sum that it is, with None for the constant.
        self._least, self._most, self._formula = least, most, formula
        self._terms: _Terms = {value: 1}

    def _describe(self) -> str:
        return self._formula or self._value.name or "a run-time number"

    def __index__(self) -> int:
        raise TypeError(
            f"{self} is known only at run time, but a constant is needed here. Make it a "
            "keyword-only parameter, loop over unroll(...), or use the language's own functions"
        )

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __neg__(self) -> Any:
        return combine("mul", self, -1)

    def __abs__(self) -> Any:
        return apply("absf", self) if is_real(self) else combine("max", self, -self)

    def __pos__(self) -> Any:
        return self * 1

    def __pow__(self, exponent: Any) -> Any:
        return _power(self, exponent) if is_number(exponent) else NotImplemented

    def __rpow__(self, base: Any) -> Any:
        return _power(base, self) if is_number(base) else NotImplemented

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __lshift__(self, other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        raise TypeError("only tiles can be shifted; for a number, write * 2**count or // 2**count")

    __rshift__ = __rlshift__ = __rrshift__ = __lshift__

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
    __round__, __floor__, __ceil__ = map(_rounding, ("roundeven", "floor", "ceil"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")


#: An integer that may be known only at run time.
Index = int | Scalar


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def kind_of(number: Any) -> str:
    if isinstance(number, Scalar):
        return number._kind
    if isinstance(number, bool):
        return "i1"
    return "index" if isinstance(number, numbers.Integral) else "f64"


def is_real(number: Any) -> bool:
    return kind_of(number) in ("f32", "f64")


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
    trace = current()
    if not isinstance(number, Scalar):
        if kind == "f64":
            return trace.constant(float(number), kind)
        if "f" in kind:
            return trace.constant(
                number * math.inf if abs(number) >= _LARGEST_F32 else float(number), kind
            )
        bits = 64 if kind == "index" else int(kind[1:])
        number = bool(number) if bits == 1 else number
        if bits > 1 and not -(1 << bits - 1) <= number < 1 << bits - 1:
            raise OverflowError(f"{number} does not fit in {bits} bits")
        return trace.constant(int(number), kind)
    value, own = number._value, str(number._value.type)
    if own == kind:
        return value
    if kind == "i1":
        return lower(number != 0, kind)
    if "f" in kind and "f" in own:
        return trace.pure("arith.extf" if kind == "f64" else "arith.truncf", [value], kind)
    widening = {"index": "arith.index_cast", "i1": "arith.extui"}.get(own, "arith.fptosi")
    wide = trace.pure(widening, [value], "i64")
    if "f" in kind:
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
    return next((kind for kind in ("f32", "f64", "index") if kind in kinds), "i1")


def select(condition: Scalar | bool, x: Any, y: Any) -> Scalar:
    kind = common_kind(x, y, 0)
    operands = [lower(condition, "i1"), lower(x, kind), lower(y, kind)]
    return Scalar(current().pure("arith.select", operands, kind))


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
        return a0 // max(b1, 1), a1 // max(b0, 1)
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
    result._terms, result._is_pattern = terms or result._terms, name in _BIT_OPS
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
        "arith.cmpi" if kind == "index" else "arith.cmpf",
        COMPARISONS[name][kind != "index"],
    )
    return Scalar(current().pure(op, [lower(a, kind), lower(b, kind)], "i1", predicate=predicate))


def combine(name: str, a: Any, b: Any) -> Any:
    """Applies min, max or a function of the module `operator`, with Python's meaning."""
    if name == "and_" and (a is True or b is True) and common_kind(a, b) == "i1":
        return b if a is True else a
    if not isinstance(a, Scalar) and not isinstance(b, Scalar):
        if name in ("min", "max"):
            return b if b != b else min(a, b) if name == "min" else max(a, b)
        return getattr(operator, name)(a, b)
    kind = common_kind(a, b, 0.0) if name == "truediv" else common_kind(a, b)
    if kind == "i1" and name in _BIT_OPS:
        return Scalar(
            current().pure(f"arith.{_BIT_OPS[name]}", [lower(a, kind), lower(b, kind)], kind)
        )
    if "f" not in kind:
        kind, a, b = "index", to_integer(a), to_integer(b)
    if name in COMPARISONS:
        return _compare(name, a, b, kind)
    if kind == "index":
        return _combine_integers(name, a, b)
    if not (op := ARITH.get(name.removeprefix("true"), [""])[0]):
        raise TypeError(
            f"{name.rstrip('_')} needs integers, but was given a float; convert it with int()"
        )
    return Scalar(current().pure(f"arith.{op}", [lower(a, kind), lower(b, kind)], kind))


def apply(name: str, *given: Any) -> Any:
    """A function of the dialect math. It is computed in double, where the target has that."""
    if name in ("floor", "ceil", "roundeven") and not is_real(given[0]):
        return given[0]
    result = Scalar(current().pure(f"math.{name}", [lower(each, "f64") for each in given], "f64"))
    return Scalar(lower(result, "f32")) if common_kind(*given) == "f32" else result


def is_plain_exponent(exponent: Any) -> bool:
    """Whether products, a root and a quotient give its powers."""
    return isinstance(exponent, int | float) and abs(exponent) <= 16 and 2 * exponent % 1 == 0


def refuse_integer_power(is_integer: bool) -> None:
    if is_integer:
        raise TypeError(
            "an integer's exponent must be a constant up to 16. For a float, write 2.0 ** n; "
            "a tile can also be shifted"
        )


def _power(base: Any, exponent: Any) -> Any:
    if not is_plain_exponent(exponent):
        refuse_integer_power(not is_real(base) and not is_real(exponent))
        return apply("powf", base, exponent)
    # Integers would wrap.
    x = to_float(base) if isinstance(exponent, float) or exponent < 0 else base
    factors = [x] * int(abs(exponent)) + ([apply("sqrt", x)] if exponent % 1 else [])
    product = functools.reduce(operator.mul, factors) if factors else 1.0 if is_real(x) else 1
    return 1 / product if exponent < 0 else product


def ceiling_of(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    if isinstance(a, Scalar) and is_number(b) and kind_of(a) == kind_of(b) == "index":
        least, most = bounds(as_index(b, "the divisor"))
        # In this form, a result that cannot be negative is known not to be.
        if least >= 0 and a._most + most <= 1 << 63:
            return (a + (b - 1)) // b
    if not isinstance(a, Scalar) and isinstance(b, Scalar) and a >= 0 and b._least >= 0:
        return (a - 1) // b + 1
    return -(-a // b)


def to_float(number: Scalar) -> Scalar:
    return number if is_real(number) else Scalar(lower(number, "f64"))


def to_integer(number: Any) -> Index:
    if not isinstance(number, Scalar):
        return int(number)
    if is_real(number):
        operands = [lower(abs(number), number._kind), lower(2.0**63, number._kind)]
        options: dict[str, Any] = {"predicate": COMPARISONS["lt"][1], "tile.rough": True}
        fits = Scalar(current().pure("arith.cmpf", operands, "i1", **options))
        require(fits, "int() needs a finite number that fits in 64 bits")
    return number if kind_of(number) == "index" else Scalar(lower(number))


def require(condition: Any, message: str) -> None:
    """Fails the kernel unless the condition holds: now if that is known, or else when it runs."""
    if not isinstance(condition, Scalar):
        if not condition:
            raise ValueError(message)
        return
    trace, holds = current(), lower(condition, "i1")

    def check() -> ir.Value:
        trace.builder.op("tile.check", [holds], message=described(message))
        # It stands for the check, which holds from here on.
        return trace.builder.constant(1, "i1")

    trace.once(("require", holds), check)
