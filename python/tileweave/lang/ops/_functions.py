"""The functions that kernels call on tiles and numbers."""

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops import _elementwise, _reshaping
from tileweave.lang.ops._scalars import (
    Scalar,
    apply,
    as_index,
    ceiling_of,
    combine,
    is_number,
    require,
)
from tileweave.lang.ops._slices import room_for
from tileweave.lang.ops._values import Operand, Tile, call, dressed

_MX_GROUP = 32
#: The exponent of the largest value, and that value.
_MX_RANGES = {dt.e4m3: (8, 448.0), dt.e5m2: (15, 57344.0), dt.e2m1x2: (2, 6.0)}


def full(shape: Sequence[Any], value: Any, dtype: Any = dt.f32) -> Tile:
    """Each extent needs a constant bound, as that of a slice has."""
    extents = [as_index(extent, "an extent") for extent in shape]
    if not 1 <= len(extents) <= 2 or not is_number(value):
        raise TypeError(f"full() takes one or two extents and a number, not {shape} and {value!r}")
    rows, cols = [1, *extents][-2:]
    require(combine("and_", rows >= 0, cols >= 0), "an extent cannot be negative")
    room = room_for(rows, "the height"), room_for(cols, "the width")
    matrix = _elementwise.filled(value, dt.as_dtype(dtype), (rows, cols), room)
    tile: Tile = dressed(replace(matrix, is_flat=len(extents) == 1))
    return tile


def zeros(shape: Sequence[Any], dtype: Any = dt.f32) -> Tile:
    return full(shape, 0, dtype)


def arange(length: Any) -> Tile:
    """A row of the integers from 0."""
    require(as_index(length, "the length") >= 0, "the length cannot be negative")
    return Tile(_reshaping.count(length, room_for(length, "the length")))


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere. All three broadcast."""
    if is_number(condition) and not isinstance(condition, Scalar):
        return x if condition else y
    return call(_elementwise.where, condition, x, y)


def take(tile: Operand, indices: Operand) -> Any:
    """result[i, j] = tile[i, indices[i, j]]. A tile of one row serves all rows."""
    return call(_reshaping.take, tile, indices)


def concatenate(tiles: Sequence[Operand], axis: int = 0) -> Any:
    return call(_reshaping.concatenate, tiles, axis)


def _tile(given: Any, function: str) -> Operand:
    if not isinstance(given, Operand):
        raise TypeError(f"{function}() takes a tile, not {given!r}")
    return given


def cumsum(tile: Operand, axis: int | None = None) -> Any:
    return _tile(tile, "cumsum").cumsum(axis)


def sort(tile: Operand, axis: int = -1, descending: bool = False) -> Any:
    """The values, and where each was. Equal ones keep their order, and NaN is the greatest."""
    return call(_reshaping.sort, _tile(tile, "sort"), axis, descending)


def topk(tile: Operand, k: Any, axis: int = -1, largest: bool = True) -> Any:
    """The first `k` of sort(), by default from the largest down."""
    return call(_reshaping.sort, _tile(tile, "topk"), axis, largest, as_index(k, "k"))


def cdiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    if isinstance(a, Operand):
        quotient, rest = divmod(a, b)
        return quotient + minimum(rest, 1)
    return ceiling_of(a, b)


def _function(name: str, on_constant: Callable[[float], float]) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        if isinstance(x, Scalar):
            return apply(name, x)
        return on_constant(x) if is_number(x) else call(_elementwise.function, name, _tile(x, name))

    return function


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: type(x)(rounding(x)) if math.isfinite(x) else x


exp, log, sqrt, sin, cos, tanh, erf = (
    _function(name, getattr(math, name))
    for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")
)
exp2 = _function("exp2", lambda x: 2.0**x)
floor, ceil = _function("floor", _whole(math.floor)), _function("ceil", _whole(math.ceil))
round = _function("roundeven", _whole(builtins.round))


def rsqrt(x: Any) -> Any:
    return 1 / sqrt(x) if is_number(x) else call(_elementwise.function, "rsqrt", _tile(x, "rsqrt"))


def sigmoid(x: Any) -> Any:
    if is_number(x) and not isinstance(x, Scalar):
        return 1 / (1 + math.exp(min(-x, 709)))
    return 1 / (1 + exp(x * -1.0))


def _extreme(name: str, a: Any, b: Any) -> Any:
    return call(combine if is_number(a) and is_number(b) else _elementwise.binary, name, a, b)


def maximum(a: Any, b: Any) -> Any:
    """A NaN wins."""
    return _extreme("max", a, b)


def minimum(a: Any, b: Any) -> Any:
    return _extreme("min", a, b)


def quantize_mx(tile: Operand, dtype: Any) -> tuple[Tile, Tile]:
    """The codes, and an e8m0 scale for each 32 columns, by the rule of OCP's specification.

    A group with an infinity or a NaN gets the scale NaN.
    """
    dtype, x = dt.as_dtype(dtype), _tile(tile, "quantize_mx").astype(dt.f32)
    if dtype not in _MX_RANGES:
        raise TypeError(f"the type is {dtype}, but must be e4m3, e5m2 or e2m1x2")
    (rows, cols), (greatest, largest) = x.shape, _MX_RANGES[dtype]
    require(cols % _MX_GROUP == 0, f"quantize_mx() needs a multiple of {_MX_GROUP} columns")
    groups = x.reshape(rows * (cols // _MX_GROUP), _MX_GROUP)
    top = (groups.view(dt.i32) & 0x7FFFFFFF).max(axis=1) >> 23
    exponent = maximum(top - greatest, 0)
    scaled = groups * (254 - exponent << 23).view(dt.f32)
    codes = where(top < 255, minimum(maximum(scaled, -largest), largest), 0).reshape(rows, cols)
    scales = where(top < 255, exponent, 255).reshape(rows, cols // _MX_GROUP)
    return codes.astype(dtype), scales.astype(dt.u8).view(dt.e8m0)
