"""Numbers that are known only at run time: 64-bit integers, floats and truth values.

As in NumPy, a float that is read from a tensor is FP32, and so is all that meets one. Others are
doubles.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from tileweave import ir
from tileweave.lang import _advice
from tileweave.lang._origins import Origin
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
_RECIPES = _FORMULAS | {"truediv": "(float({}) / {})", "min": "min({}, {})", "max": "max({}, {})"}
_LEAST_F32, _LARGEST_F32 = 2.0**-126, float.fromhex("0x1.ffffffp127")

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
        # An NPU holds a double as FP32, so this may differ from the value's type.
        self._kind, self._origin = str(value.type), Origin(recipe=formula)
        # It is the result of a bit operation.
        self._is_pattern = False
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
            "keyword-only parameter, loop over unroll(...), or use the language's own functions"
        )

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def __neg__(self) -> Any:
        return combine("mul", self, -1)

    def __abs__(self) -> Any:
        larger = combine("max", self, -self)
        if not is_real(self):
            return larger
        # That may be -0.0.
        result = select(_compare("eq", self, 0, self._kind), 0.0, larger)
        return of_kind(result._value, self._kind, Origin.of("abs({})", [self._origin]))

    def __pos__(self) -> Any:
        return self * 1

    def __pow__(self, exponent: Any) -> Any:
        from tileweave.lang._functions import power

        return power(self, exponent)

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
    __round__, __floor__, __ceil__ = _advice.ROUND, _advice.FLOOR, _advice.CEIL
    __rpow__, __divmod__, __rdivmod__ = _advice.POWER, _advice.DIVMOD, _advice.DIVMOD
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")


#: An integer that may be known only at run time.
Index = int | Scalar


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def kind_of(number: Any) -> str:
    if isinstance(number, Scalar):
        return number._kind
    return (
        "i1"
        if isinstance(number, bool)
        else "index"
        if isinstance(number, numbers.Integral)
        else "f64"
    )


def is_real(number: Any) -> bool:
    return kind_of(number) in ("f32", "f64")


def stored_as(kind: str) -> str:
    return "f32" if kind == "f64" and not current().for_cpu else kind


def origin_of(number: Any) -> Origin:
    if isinstance(number, Scalar):
        return number._origin
    return Origin(recipe=repr(float(number) if is_real(number) else int(number)))


def of_kind(value: ir.Value, kind: str, origin: Origin) -> Scalar:
    result = Scalar(value)
    if kind == "f64":
        result._kind, result._origin = kind, origin
    return result


def from_host(origin: Origin, kind: str) -> Scalar | None:
    """For a number that FP32 would spoil: the argument that brings it, if one must and can."""
    trace = current()
    trace.delicate |= origin.arguments
    if trace.for_cpu or origin.recipe is None:
        return None
    with trace.builder.at(trace.prologue):
        value = trace.once((origin.recipe,), lambda: trace.builder.constant(0, stored_as(kind)))
    trace.derived[value] = origin.recipe
    result = of_kind(value, kind, origin)
    result._origin = origin
    return result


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
    trace, kind = current(), stored_as(kind)
    if not isinstance(number, Scalar):
        if kind == "f64":
            return trace.constant(float(number), kind)
        if "f" in kind:
            return trace.constant(
                number * math.inf if abs(number) >= _LARGEST_F32 else float(number), kind
            )
        bits = 64 if kind == "index" else int(kind.lstrip("ui"))
        if bits > 1 and not -(1 << bits - 1) <= number < 1 << bits - 1:
            raise OverflowError(f"{number} does not fit in {bits} bits")
        return trace.constant(int(number), kind)
    value, own = number._value, str(number._value.type)
    if own == kind:
        return value
    if kind == "i1":
        return lower(number != 0, kind)
    if kind in ("f16", "bf16"):
        return trace.pure("arith.truncf", [lower(number, "f32")], kind)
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
    value = current().pure("arith.select", operands, stored_as(kind))
    return of_kind(value, kind, Origin.of(None, [origin_of(x), origin_of(y)]))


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


def _is_beyond_f32(number: Any) -> bool:
    size = 0 if isinstance(number, Scalar) else abs(float(number))
    return 0 < size < _LEAST_F32 or _LARGEST_F32 <= size < math.inf


def _combine_floats(name: str, a: Any, b: Any, kind: str) -> Scalar:
    if name not in _FLOAT_OPS:
        raise TypeError(
            f"{name.rstrip('_')} needs integers, but was given a float; convert it with int()"
        )
    origin = Origin.of(_RECIPES[name], [origin_of(a), origin_of(b)])
    is_delicate = name in ("add", "sub") or any(map(_is_beyond_f32, (a, b)))
    if kind == "f64" and is_delicate and origin.arguments:
        if (given := from_host(origin, kind)) is not None:
            return given
        if name == "sub" and origin.is_carried and not current().for_cpu:
            raise TypeError(
                f"an NPU has no doubles, and this difference could lose all digits of "
                f"{min(origin.arguments)} in FP32. Compute it outside the kernel, and pass it"
            )
    operands = [lower(a, kind), lower(b, kind)]
    return of_kind(
        current().pure(f"arith.{_FLOAT_OPS[name]}", operands, stored_as(kind)), kind, origin
    )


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
        if kind == "f64":
            origin = Origin.of(f"int({name}({{}}, {{}}))", [origin_of(a), origin_of(b)])
            if origin.arguments and (given := from_host(origin, "index")) is not None:
                return given != 0
        return _compare(name, a, b, kind)
    if kind == "index":
        return _combine_integers(name, a, b)
    return _combine_floats(name, a, b, kind)


def to_float(number: Scalar) -> Scalar:
    return number if is_real(number) else of_kind(lower(number, "f64"), "f64", number._origin)


def to_integer(number: Any) -> Index:
    if not isinstance(number, Scalar):
        return int(number)
    if not is_real(number):
        return number if kind_of(number) == "index" else Scalar(lower(number))
    fits = _compare("lt", abs(number), 2.0**63, number._kind)
    require(fits, "int() needs a finite number that fits in 64 bits")
    given = from_host(Origin.of("int({})", [number._origin]), "index")
    return Scalar(lower(number)) if given is None else given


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
