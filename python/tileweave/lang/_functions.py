"""The functions that kernels call, but for those that communicate."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tileweave import ir
from tileweave.lang import _arithmetic, _doubles, _reshaping
from tileweave.lang._arithmetic import where
from tileweave.lang._dtypes import as_dtype, f32
from tileweave.lang._origins import Origin
from tileweave.lang._scalars import (
    Index,
    Scalar,
    as_index,
    bounds,
    combine,
    from_host,
    is_number,
    kind_of,
    of_kind,
    require,
    to_float,
)
from tileweave.lang._slices import room_for
from tileweave.lang._trace import Symbolic, current
from tileweave.lang._values import Operand, Tile

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Range(Symbolic):
    """What `range` gives if a bound is known only at run time."""

    start: Index
    stop: Index
    step: Index

    @classmethod
    def of(cls, *given: Any) -> Range:
        bounds = [as_index(each, "a bound of the range") for each in given]
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range takes 1 to 3 arguments, not {len(bounds)}")
        start, stop, step = [0] * (len(bounds) == 1) + bounds + [1] * (len(bounds) < 3)
        if isinstance(step, Scalar):
            require(step > 0, "a step that is computed must be positive")
            step = combine("max", step, 1)
        require(step != 0, "the step of a range cannot be 0")
        return cls(start, stop, step)

    def is_empty(self) -> bool:
        """Whether it is known to be."""
        start, stop, step = self.start, self.stop, self.step
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            return not range(start, stop, step)
        return False

    def trips(self) -> Any:
        sign = -1 if isinstance(self.step, int) and self.step < 0 else 1
        return cdiv(combine("max", sign * (self.stop - self.start), 0), sign * self.step)


@dataclass(frozen=True, eq=False)
class Blocks(Symbolic):
    ranges: list[Range]
    is_independent: bool


def as_range(given: Any) -> Range | None:
    if isinstance(given, range):
        return Range(given.start, given.stop, given.step)
    return given if isinstance(given, Range) else None


def blocks(*ranges: range, independent: bool = False) -> Iterable[Any]:
    """All combinations of the ranges, dealt out to the blocks in turn. The last varies fastest.

    `independent` promises that no trip touches what another writes, where that cannot be proved.
    """
    if not isinstance(independent, bool):
        raise TypeError(f"independent is {independent!r}, but must be True or False")
    checked = [each for each in map(as_range, ranges) if each is not None]
    if not ranges or len(checked) < len(ranges):
        raise TypeError(f"blocks() takes one or more ranges, not {ranges}")
    return Blocks(checked, independent)


def unroll(items: Iterable[_Item]) -> tuple[_Item, ...]:
    """Makes a loop over a constant range run while the kernel is compiled."""
    if isinstance(items, Range):
        raise TypeError("only a range with constant bounds can be unrolled")
    return tuple(items)


def _identity(op: str, least: int) -> Scalar:
    builder = current().builder
    (value,) = builder.op("arith.index_cast", builder.op(op, [], ["i64"]), ["index"])
    return Scalar(value, least, (1 << 31) - 1)


def own_share(trips: Index) -> Range:
    """The trips that are dealt to this block."""
    return Range(_identity("pto.get_block_idx", 0), trips, _identity("pto.get_block_num", 1))


def _asked(op: str, least: int, among: list[ir.Value]) -> Scalar:
    value = current().once((op,), lambda: _identity(op, least)._value)
    among.append(value)
    return Scalar(value, least, (1 << 31) - 1)


def block_index() -> Any:
    return _asked("pto.get_block_idx", 0, current().indices)


def block_count() -> Any:
    return _asked("pto.get_block_num", 1, current().counts)


def cdiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    if isinstance(a, Operand):
        quotient, rest = _arithmetic.divide(a, b)
        return quotient + minimum(rest, 1)
    if isinstance(a, Scalar) and is_number(b) and kind_of(a) == kind_of(b) == "index":
        least, most = bounds(as_index(b, "the divisor"))
        # In this form, a result that cannot be negative is known not to be.
        if least >= 0 and a._most + most <= 1 << 63:
            return (a + (b - 1)) // b
    if not isinstance(a, Scalar) and isinstance(b, Scalar) and a >= 0 and b._least >= 0:
        return (a - 1) // b + 1
    return -(-a // b)


def full(shape: Sequence[Any], value: Any, dtype: Any = f32) -> Tile:
    """Each extent needs a constant bound, as that of a slice has."""
    extents = [as_index(extent, "an extent") for extent in shape]
    if not 1 <= len(extents) <= 2 or not is_number(value):
        raise TypeError(f"full() takes one or two extents and a number, not {shape} and {value!r}")
    rows, cols = [1, *extents][-2:]
    require(combine("and_", rows >= 0, cols >= 0), "an extent cannot be negative")
    room = room_for(rows, "the height"), room_for(cols, "the width")
    tile = _arithmetic.filled(value, as_dtype(dtype), (rows, cols), room)
    tile._is_flat = len(extents) == 1
    return tile


def zeros(shape: Sequence[Any], dtype: Any = f32) -> Tile:
    return full(shape, 0, dtype)


def arange(length: Any) -> Tile:
    """A row of the integers from 0."""
    require(as_index(length, "the length") >= 0, "the length cannot be negative")
    tile = _reshaping.count(0, length, room_for(length, "the length"))
    tile._is_flat = True
    return tile


def take(tile: Operand, indices: Operand) -> Tile:
    """result[i, j] = tile[i, indices[i, j]]. A tile of one row serves all rows."""
    return _reshaping.take(tile._tile(), indices._tile())


def _anew(x: Scalar) -> Scalar:
    """As a double of no origin, so that the steps of a function do not count as the kernel's."""
    return of_kind(to_float(x)._value, "f64", Origin())


def _function(name: str, on_constant: Callable[[float], float]) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        if isinstance(x, Scalar) and kind_of(x) == "f32":
            return _arithmetic.on_one_element(apply, x)
        if isinstance(x, Scalar):
            origin = Origin.of(name + "({})", [x._origin])
            # Near 1, a logarithm is as delicate as a difference.
            if (
                name == "log"
                and origin.arguments
                and (given := from_host(origin, "f64")) is not None
            ):
                return given
            has_doubles = current().for_cpu
            result = (
                getattr(_doubles, name)(_anew(x))
                if has_doubles
                else _arithmetic.on_one_element(apply, x)
            )
            return of_kind(result._value, "f64", origin)
        return on_constant(x) if is_number(x) else _arithmetic.unary(name, x)

    return apply


exp, log, sqrt = (
    _function("exp", math.exp),
    _function("log", math.log),
    _function("sqrt", math.sqrt),
)


def power(x: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int | float) or abs(exponent) > 16 or 2 * exponent % 1:
        raise ValueError(
            f"the exponent is {exponent!r}, but must be a constant multiple of 0.5 up to 16; use "
            "exp(y * log(x))"
        )
    if isinstance(exponent, float) or exponent < 0:
        # Integers would wrap.
        x = to_float(x) if isinstance(x, Scalar) else _arithmetic.promote([x], real=True)[0]
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent == 0:
        one = 1.0 if isinstance(exponent, float) or not _arithmetic.is_integer(x) else 1
        return one if isinstance(x, Scalar) else where(x == x, one, one)
    return (
        functools.reduce(operator.mul, [x] * int(exponent) + ([sqrt(x)] if exponent % 1 else []))
        * 1
    )


def maximum(a: Any, b: Any) -> Any:
    """A NaN wins."""
    return (
        combine("max", a, b) if is_number(a) and is_number(b) else _arithmetic.binary("max", a, b)
    )


def minimum(a: Any, b: Any) -> Any:
    return (
        combine("min", a, b) if is_number(a) and is_number(b) else _arithmetic.binary("min", a, b)
    )
