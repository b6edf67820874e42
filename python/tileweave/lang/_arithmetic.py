"""Operations on tiles, element by element. Floats are computed in f32, and integers in i32."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from tileweave import ir
from tileweave.lang import _bits, _reshaping, _values
from tileweave.lang import _dtypes as dt
from tileweave.lang._casts import cast, is_one_step
from tileweave.lang._scalars import Scalar, is_number, is_real, lower, require, select
from tileweave.lang._storage import Room, Shape, allocate, as_column, tile_type
from tileweave.lang._trace import current

if TYPE_CHECKING:
    from tileweave.lang._values import Mask, Tile

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ARITHMETIC = ("add", "sub", "mul", "div", "max", "min")


def _keeps_flat(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The result has one axis if its operands have, or are single elements."""

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        result = function(*arguments, **keywords)
        given = [
            each for argument in arguments for each in getattr(argument, "_operands", [argument])
        ]
        flats = [
            each._is_flat
            for each in given
            if isinstance(each, _values.Operand) and getattr(each, "_room", None) != (1, 1)
        ]
        if isinstance(result, _values.Tile) and flats:
            result._is_flat = all(flats)
        return result

    return call


def emit(op: str, inputs: Sequence[ir.Value], like: Tile, **options: str) -> Tile:
    """Runs an op whose result has the type and shape of `like`, which is no column."""
    result = allocate(tile_type("vec", like.dtype, like.shape, like._room), like.shape)
    getattr(current().builder, op)(*inputs, result, **options)
    return _values.Tile._holding(result, like.dtype, like.shape, like._room)


def filled(number: Any, dtype: dt.DType, shape: Shape, room: Room) -> Tile:
    if dtype is not dtype._wide:
        return cast(filled(_bits.stored(number, dtype), dtype._wide, shape, room), dtype)
    if room[1] == 1 < room[0]:
        return filled(number, dtype, (shape[1], shape[0]), (1, room[0])).T
    value = _element(number, dtype)
    tile: Tile = _values.Tile(
        dtype,
        shape,
        room,
        lambda space: emit("texpands", [value], tile)._place("vec") if space == "vec" else None,
    )
    tile._filling = number
    if dtype is dt.i32:
        tile._bits = replace(_bits.of(number), natural=dt.i32)
    return tile


def _element(number: Any, dtype: dt.DType) -> ir.Value:
    if dtype.is_integer and is_real(number):
        raise TypeError(f"{number!r} is a float, but the tile holds {dtype}")
    return lower(number, dtype._pto)


def is_integer(operand: Any) -> bool:
    return not is_real(operand) if is_number(operand) else bool(operand.dtype.is_integer)


def promote(operands: Sequence[Any], real: bool = False) -> list[Any]:
    """Loads and widens the tiles among them, and leaves the numbers."""
    for each in operands:
        if not is_number(each) and not isinstance(each, _values.Operand):
            raise TypeError(f"{each!r} is neither a tile nor a number")
        if not is_number(each) and each.dtype is dt.i64:
            raise TypeError("tiles are computed in 32 bits, so an i64 one needs astype(i32) first")
        real |= not is_integer(each)
    for each in operands if real else ():
        _bits.refuse_widening(each)
    return [
        each if is_number(each) else cast(each._tile(), dt.f32 if real else dt.i32)
        for each in operands
    ]


def _tiles(operands: Sequence[Any]) -> list[Tile]:
    return [each for each in operands if not is_number(each)]


def _flipped(operands: Sequence[Any]) -> list[Any]:
    return [each if is_number(each) else each.T for each in operands]


def _spread(operand: Any, dtype: dt.DType, shape: Shape, room: Room) -> Tile:
    return (
        filled(operand, dtype, shape, room)
        if is_number(operand)
        else _reshaping.broadcast(operand, shape, room)
    )


@_keeps_flat
def unary(name: str, operand: Any) -> Tile:
    (tile,) = promote([operand], real=True)
    return (
        unary(name, tile.T).T if tile._is_column else emit(f"t{name}", [tile._place("vec")], tile)
    )


@_keeps_flat
def binary(name: str, left: Any, right: Any) -> Tile:
    result = _binary("xor" if name == "not" else name, left, right)
    if result.dtype.is_integer:
        result._bits = _bits.combined(name, left, right)
    return result


def _binary(name: str, left: Any, right: Any) -> Tile:
    a, b = operands = promote([left, right], real=name == "div")
    dtype = _tiles(operands)[0].dtype
    if name not in _ARITHMETIC and not dtype.is_integer:
        raise TypeError(f"{name} needs integers, but was given floats; use astype() or view()")
    shape, room = _reshaping.common_shape(_tiles(operands))
    if room[1] == 1 < room[0]:
        return _binary(name, *_flipped(operands)).T
    if name in ("add", "mul", "max", "min") and (
        is_number(a) or (not is_number(b) and _reshaping.spreads(a, room))
    ):
        a, b = b, a
    a = _spread(a, dtype, shape, room)
    if name in _ARITHMETIC and is_number(b):
        return emit(f"t{name}s", [a._place("vec"), _element(b, dtype)], a)
    if name in _ARITHMETIC and dtype is dt.f32 and _reshaping.spreads(b, room) == [1]:
        return emit(f"trowexpand{name}", [a._place("vec"), as_column(b._place("vec"), shape[0])], a)
    if name in _ARITHMETIC and dtype is dt.f32 and _reshaping.spreads(b, room) == [0]:
        return emit(f"tcolexpand{name}", [a._place("vec"), b._place("vec")], a)
    return emit(f"t{name}", [a._place("vec"), _spread(b, dtype, shape, room)._place("vec")], a)


def divide(dividend: Any, divisor: Any) -> tuple[Tile, Tile]:
    """The quotient and the remainder, as in Python. A2/A3 divides only floats."""
    if not is_number(divisor) or not (is_integer(dividend) and is_integer(divisor)):
        raise TypeError("// and % take a tile of integers, and then an integer; use / for others")
    require((divisor > 0) & (divisor <= 1 << 29), "a tile's divisor must be from 1 to 2^29")
    bits = _bits.of(dividend)
    _bits.refuse_spilled(bits, "a division")
    rest, quotient = promote([dividend])[0], 0
    # Each round gains 22 bits.
    for _ in range(2):
        part = (rest / divisor).astype(dt.i32)
        quotient, rest = part + quotient, rest - part * divisor
    step = (rest >> 31) - ((divisor - 1 - rest) >> 31)
    quotient, rest = quotient + step, rest - step * divisor
    quotient._bits = _bits.Bits(min(bits.least, 0), max(bits.most, 0), bits.natural)
    rest._bits = _bits.Bits(0, _bits.of(divisor).most - 1, bits.natural)
    return quotient, rest


def _select(mode: str, operands: Sequence[Any], x: Tile, y: Tile) -> Tile:
    if x._is_column:
        return _select(mode, _flipped(operands), x.T, y.T).T
    dtype = _tiles(operands)[0].dtype
    a, b = (_spread(each, dtype, x.shape, x._room)._place("vec") for each in operands)
    valid: Shape = x.shape[0], (x.shape[1] + 7) // 8
    bits = allocate(tile_type("vec", dt.u8, valid, (x._room[0], (x._room[1] + 7) // 8)), valid)
    current().builder.tcmp(a, b, bits, cmp_mode=mode)
    return emit("tsel", [bits, x._place("vec"), y._place("vec")], x)


def compare(mode: str, left: Any, right: Any) -> Mask:
    a, b = operands = promote([left, right])
    for each in _tiles([left, right]):
        _bits.refuse_spilled(_bits.of(each), "a comparison")
    if a.dtype.is_integer and mode != "eq":
        # A2/A3 compares integers only for equality.
        other = b if mode == "ne" else binary("max" if mode in ("ge", "lt") else "min", a, b)
        return compare("eq", a, other) if mode in ("ge", "le") else ~compare("eq", a, other)
    return _values.Mask(_tiles(operands), functools.partial(_select, mode, operands))


@_keeps_flat
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere. All three broadcast."""
    if isinstance(condition, Scalar) and is_number(x) and is_number(y):
        return select(condition, x, y)
    if isinstance(condition, Scalar):
        condition = compare("eq", filled(condition != 0, dt.i32, (1, 1), (1, 1)), 1)
    if is_number(condition):
        return x if condition else y
    if not isinstance(condition, _values.Mask):
        raise TypeError(f"the condition is {condition!r}, but must be a comparison")
    choices = promote([x, y])
    real = not all(map(is_integer, choices))
    shape, room = _reshaping.common_shape([*condition._operands, *_tiles(choices)])
    result = condition._choose(
        *(_spread(each, dt.f32 if real else dt.i32, shape, room) for each in choices)
    )
    result._bits = None if real else _bits.chosen([x, y])
    return result


def converted(tile: Tile, dtype: dt.DType, is_store: bool) -> Tile:
    """Numbers saturate, and the results of bit operations keep their low bits."""
    if not tile.dtype.is_integer:
        return cast(tile, dtype)
    if not dtype.is_integer:
        _bits.refuse_widening(tile)
        return cast(tile, dtype)
    bits = _bits.of(tile)
    if _bits.keeps_low_bits(bits, dtype, is_store):
        if is_one_step(tile.dtype, dtype):
            return cast(tile, dtype, saturates=False)
        wide, spare = _with_bits(tile, None), 32 - 8 * dtype.bytes
        tile = wide & 0xFF if dtype is dt.u8 else wide << spare >> spare
    if dtype is not dt.i32 or tile.dtype is dt.i64:
        return cast(tile, dtype)
    if tile.dtype is dtype and tile._bits is None:
        return tile
    return _with_bits(cast(tile, dtype), replace(bits, natural=dtype, spilled_by=""))


def _with_bits(tile: Tile, bits: _bits.Bits | None) -> Tile:
    twin = copy.copy(tile)
    twin._bits = bits
    return twin


def on_one_element(function: Callable[[Tile], Tile], number: Scalar) -> Scalar:
    """The scalar unit has no such function, so the vector unit computes it."""
    return function(filled(number, dt.f32, (1, 1), (1, 1))).item()
