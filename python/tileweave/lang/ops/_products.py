"""Matrix products, and the packed weights that only they can read."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tileweave import ir
from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._conversions import reinterpret
from tileweave.lang.ops._scalars import (
    MAX_TILE_EXTENT,
    Index,
    bounds,
    combine,
    lower,
    require,
    same,
)
from tileweave.lang.ops._slices import clip, completed, position_of, room_for, step_of
from tileweave.lang.ops._tiles import Matrix, Room, Shape, produce
from tileweave.lang.ops._trace import Symbolic, current
from tileweave.lang.ops._windows import Window

_GROUP = 32
_FLOATS, _FP8 = (dt.f32, dt.f16, dt.bf16), {dt.e4m3, dt.e5m2}


class Weight(Symbolic):
    """A PackedWeight, or some of its columns."""

    dtype = dt.packed

    def __init__(self, pointer: ir.Value, shape: Sequence[Index], strides: Sequence[Index]) -> None:
        self.shape: tuple[Any, ...] = tuple(shape)
        self._pointer, self._stride, self._width = pointer, strides[0], shape[-1]
        self._offset: Index = 0
        self._first: Index = 0

    def _describe(self) -> str:
        return f"the PackedWeight {self._pointer.name}, which can only be the second factor of `@`"

    @property
    def T(self) -> Any:  # noqa: N802
        raise TypeError("a PackedWeight has no transpose; pack the transposed tensor")

    def __getitem__(self, key: Any) -> Weight:
        *stack, rows, cols = completed(key, len(self.shape), self)
        is_whole = isinstance(rows, slice) and rows.start is rows.stop is rows.step is None
        is_run = isinstance(cols, slice) and same(step_of(cols), 1)
        if not is_whole or not is_run or len(stack) > len(self.shape) - 2:
            raise IndexError(
                "a PackedWeight is used over all its rows, without steps: w[:, j : j + 512]"
            )
        part = copy.copy(self)
        start, _, length = clip(cols, self.shape[-1])
        part.shape, part._first = (self.shape[-2], length), self._first + start
        for index in stack:
            at = position_of(index, self.shape[0])
            require(
                combine("and_", at >= 0, at < self.shape[0]),
                "out-of-bounds: the stack has no such weight",
            )
            part._offset = at * self._stride
        return part

    def _value(self) -> ir.Value:
        if len(self.shape) > 2:
            raise ValueError(
                f"{self._pointer.name} is a stack of weights; index it, as in w[e, :, j : j + 512]"
            )
        operands = map(lower, (self._offset, *self.shape, self._first, self._width))
        return current().pure(
            "tile.panels", [self._pointer, *operands], "!tile.window<!tile.packed>"
        )


def _scales(given: Any, shape: Shape, room: Room) -> ir.Value:
    if not isinstance(given, Window | Matrix) or given.dtype not in (dt.e8m0, dt.u8):
        raise TypeError(f"the scales are {given!r}, but must be a window or a tile of e8m0 or u8")
    scales = given.view(dt.u8)._matrix() if isinstance(given, Window) else given
    for extent, wanted in zip(scales.shape, shape, strict=True):
        require(
            extent == wanted,
            f"the scales have the shape {scales.shape}, but need one for each {_GROUP} of K",
        )
    if isinstance(scales, Matrix):
        return reinterpret(scales, dt.u8).value
    tile = produce("load", dt.u8, shape, room, [scales._with(shape, scales._strides)._value()])
    scales._note(writes=False)
    return tile.value


def _check_types(a: dt.DType, b: dt.DType, scaled: bool) -> None:
    if scaled and not ({a, b} <= _FP8 or a is b is dt.e2m1x2):
        raise TypeError(f"the factors are {a} and {b}, but with scales both must be FP8, or e2m1x2")
    is_plain = {a, b} <= _FP8 or (a is b and a in (*_FLOATS, dt.i8, dt.hif8))
    if not scaled and not is_plain and not (a in _FLOATS and b is dt.packed):
        raise TypeError(
            f"the factors are {a} and {b}, but must both be f32, f16, bf16, i8, hif8 or FP8; use "
            "astype()"
        )


def _is_near(factor: Any) -> bool:
    return isinstance(factor, Weight) or (isinstance(factor, Window) and factor._rank is None)


def matmul(left: Any, right: Any, scales: Sequence[Any] | None = None) -> Matrix:
    for factor, kinds in ((left, Matrix | Window), (right, Matrix | Window | Weight)):
        if not isinstance(factor, kinds):
            raise TypeError(f"a factor is {factor!r}, but must be a tile")
    _check_types(left.dtype, right.dtype, scales is not None)
    a: Any
    a, b = (x._matrix() if isinstance(x, Window) else x for x in (left, right))
    require(a.shape[1] == b.shape[-2], f"the shapes {a.shape} and {b.shape} differ in K")
    # Windows whose K has no bound stay in memory. Others are loaded anew, for this use alone.
    is_long = max(bounds(a.shape[1])[1], bounds(b.shape[-2])[1]) > MAX_TILE_EXTENT
    stays = _is_near(a) and _is_near(b) and not scales and (is_long or isinstance(b, Weight))
    a, b = (x._load() if isinstance(x, Window) and not stays else x for x in (a, b))
    rows = a.room[0] if isinstance(a, Matrix) else room_for(a.shape[0], "the product's height")
    cols = b.room[1] if isinstance(b, Matrix) else room_for(b.shape[-1], "the product's width")
    unit = _GROUP // 2 if a.dtype is dt.e2m1x2 else _GROUP
    if isinstance(b, Matrix) and (a.room[1] != b.room[0] or (scales and a.room[1] % 64)):
        rule = "multiples of 64 bytes" if a.room[1] == b.room[0] else "equal"
        rooms = f"{a.room[1]} and {b.room[0]}"
        raise ValueError(f"the factors have room for {rooms} of K, but those must be {rule}")
    operands = [
        replace(x, is_only_factor=False).value if isinstance(x, Matrix) else x._value()
        for x in (a, b)
    ]
    shape = a.shape[0], b.shape[1]
    if scales:
        used, groups = (a.shape[1] + unit - 1) // unit, a.room[1] // unit
        operands.append(_scales(scales[0], (shape[0], used), (rows, groups)))
        operands.append(_scales(scales[1], (used, shape[1]), (groups, cols)))
    product = produce("matmul", a.dtype._wide, shape, (rows, cols), operands)
    for factor in (a, b):
        if isinstance(factor, Window):
            factor._note(writes=False)
    return product
