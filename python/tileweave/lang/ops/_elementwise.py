"""Operations on tiles, element by element. Floats are computed in f32, and integers in i32."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tileweave import ir
from tileweave.lang.ops import _bits
from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._conversions import cast
from tileweave.lang.ops._scalars import (
    Scalar,
    is_number,
    is_plain_exponent,
    is_real,
    kind_of,
    lower,
    refuse_integer_power,
    require,
    select,
)
from tileweave.lang.ops._tiles import Lane, Matrix, Room, Shape, mapped

_LOGIC = ("and", "or", "xor")
_ARITHMETIC = ("add", "sub", "mul", "div", "max", "min")


def element(number: Any, dtype: dt.DType) -> ir.Value:
    if dtype.is_integer and is_real(number):
        raise TypeError(f"{number!r} is a float, but the tile holds {dtype}")
    return lower(number, dtype._ir)


def filled(number: Any, dtype: dt.DType, shape: Shape, room: Room) -> Matrix:
    if dtype is not dtype._wide:
        wide = filled(_bits.stored(number, dtype), dtype._wide, shape, room)
        return cast(wide, dtype)
    tile = mapped(lambda x: x, dtype, element(number, dtype), extents=(shape, room))
    return replace(tile, bits=replace(_bits.of(number), natural=dtype)) if dtype is dt.i32 else tile


def is_integer(operand: Any) -> bool:
    """Truth values count as such."""
    if is_number(operand):
        return not is_real(operand)
    return operand.dtype.is_integer or is_truth(operand)


def is_truth(operand: Any) -> bool:
    return kind_of(operand) == "i1" if is_number(operand) else operand.dtype is dt.boolean


def promote(operands: Sequence[Any], real: bool = False) -> tuple[dt.DType, list[Any]]:
    """The type to compute in, and the tiles and numbers in it."""
    for each in operands:
        if not is_number(each) and not isinstance(each, Matrix):
            raise TypeError(f"{each!r} is neither a tile nor a number")
        if not is_number(each) and each.dtype is dt.i64:
            raise TypeError("tiles are computed in 32 bits, so an i64 one needs astype(i32) first")
        real |= not is_integer(each)
    for each in operands if real else ():
        _bits.refuse_widening(each)
    dtype = dt.f32 if real else dt.i32
    return dtype, [element(x, dtype) if is_number(x) else cast(x, dtype) for x in operands]


def computed(body: Callable[..., Lane], *operands: Any) -> Matrix:
    """A function of floats."""
    return mapped(body, dt.f32, *promote(operands, real=True)[1])


def function(name: str, tile: Matrix) -> Matrix:
    """One of the dialect math."""
    if name in ("floor", "ceil", "roundeven") and is_integer(tile):
        return tile
    return computed(lambda x: x.call(f"math.{name}"), tile)


def _truths(operands: Sequence[Any]) -> list[Any]:
    return [lower(each, "i1") if is_number(each) else each for each in operands]


def _shifted(name: str, x: Lane, count: Lane) -> Lane:
    """As in NumPy, by any count."""
    is_within = (count & -32).combine("eq", 0)
    if name == "shr":
        return x >> is_within.choose(count, 31)
    return is_within.choose(x << (count & 31), 0)


def binary(name: str, left: Any, right: Any) -> Matrix:
    """With "not", the second is -1."""
    op = "xor" if name == "not" else name
    if is_truth(left) and (name == "not" or is_truth(right)):
        if op in _LOGIC:
            return mapped(
                lambda x, y: x.combine(op, y), dt.boolean, *_truths([left, name == "not" or right])
            )
        if not (is_number(left) or is_number(right)):
            raise TypeError(
                "masks combine only by &, |, ^ and ~; otherwise use astype(i32) or where()"
            )
    dtype, operands = promote([left, right], real=name == "div")
    if op not in _ARITHMETIC and dtype is dt.f32:
        raise TypeError(f"{name} needs integers, but was given floats; use astype() or view()")
    if dtype is dt.f32:
        return mapped(lambda x, y: x.combine(op, y), dtype, *operands)
    bits, count = _bits.combined(name, left, right), _bits.of(right)
    is_plain = op not in ("shl", "shr") or 0 <= count.least <= count.most < 32
    result = mapped(
        lambda x, y: x.combine(op, y) if is_plain else _shifted(op, x, y), dtype, *operands
    )
    return replace(result, bits=bits)


def divide(dividend: Matrix, divisor: Any) -> tuple[Matrix, Matrix]:
    """The quotient and the remainder, as in Python."""
    if not is_number(divisor) or not (is_integer(dividend) and is_integer(divisor)):
        raise TypeError("// and % take a tile of integers, and then an integer; use / for others")
    require((divisor > 0) & (divisor <= 1 << 29), "a tile's divisor must be from 1 to 2^29")
    bits = _bits.of(dividend)
    _bits.refuse_spilled(bits, "a division")
    tile, by = promote([dividend, divisor])[1]
    quotient = mapped(lambda x, y: x.combine("div", y), dt.i32, tile, by)
    rest = mapped(lambda x, y, times: x - times * y, dt.i32, tile, by, quotient)
    return (
        replace(quotient, bits=_bits.Bits(min(bits.least, 0), max(bits.most, 0), bits.natural)),
        replace(rest, bits=_bits.Bits(0, _bits.of(divisor).most - 1, bits.natural)),
    )


def power(base: Any, exponent: Any) -> Matrix:
    if not is_plain_exponent(exponent):
        refuse_integer_power(is_integer(base) and is_integer(exponent))
        return computed(lambda x, y: x.call("math.powf", y), base, exponent)
    dtype, (x,) = promote([base], real=isinstance(exponent, float) or exponent < 0)
    factors = [x] * int(abs(exponent)) + ([function("sqrt", x)] if exponent % 1 else [])
    factors = factors or [replace(filled(1, dtype, x.shape, x.room), is_flat=x.is_flat)]
    product = functools.reduce(functools.partial(binary, "mul"), factors)
    return binary("div", 1, product) if exponent < 0 else product


def compare(mode: str, left: Any, right: Any) -> Matrix:
    operands = promote([left, right])[1]
    for each in (left, right):
        if not is_number(each) and each.dtype.is_integer:
            _bits.refuse_spilled(_bits.of(each), "a comparison")
    return mapped(lambda x, y: x.combine(mode, y), dt.boolean, *operands)


def where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(condition, Scalar) and is_number(x) and is_number(y):
        return select(condition, x, y)
    if not isinstance(condition, Scalar) and getattr(condition, "dtype", None) is not dt.boolean:
        raise TypeError(f"the condition is {condition!r}, but must be a comparison")
    dtype, choices = promote([x, y])
    if is_truth(x) and is_truth(y):
        dtype, choices = dt.boolean, _truths([x, y])
    result = mapped(Lane.choose, dtype, *_truths([condition]), *choices)
    return replace(result, bits=_bits.chosen([x, y])) if dtype is dt.i32 else result
