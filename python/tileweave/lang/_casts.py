"""Conversions of tiles, in steps that the targets have."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tileweave.lang import _dtypes as dt
from tileweave.lang import _values
from tileweave.lang._scalars import lower
from tileweave.lang._storage import allocate, moved, tile_type, type_of, with_shape
from tileweave.lang._trace import current

if TYPE_CHECKING:
    from tileweave.lang._values import Tile

# A CPU has these too, as A5 does.
_SHORTCUTS = {(dt.i8, dt.i32), (dt.i32, dt.u8), (dt.i32, dt.i16), (dt.i16, dt.i32)}


def is_one_step(source: dt.DType, target: dt.DType) -> bool:
    return current().for_cpu and (source, target) in _SHORTCUTS


def _next_type(source: dt.DType, target: dt.DType) -> dt.DType:
    if dt.e8m0 in (source, target) or target is dt.e2m1x2:
        raise TypeError(f"{source} cannot become {target}: MX codes and scales are for matmul()")
    if source is dt.e2m1x2:
        return dt.bf16
    if is_one_step(source, target):
        return target
    if source is dt.i64 or (target is dt.i64 and source is not dt.i32):
        return dt.i32
    if source in (dt.i8, dt.u8):
        return dt.f16
    if target in (dt.i8, dt.u8):
        return target if source is dt.f16 else dt.f16 if source is dt.f32 else dt.f32
    return target if dt.f32 in (source, target) or target is dt.i64 else dt.f32


def _like(tile: Tile, result: Tile) -> Tile:
    result._is_flat = tile._is_flat
    return result


def cast(tile: Tile, dtype: dt.DType, saturates: bool = True) -> Tile:
    """Only a conversion of one step can do without saturating."""
    if tile.dtype is dtype:
        return tile
    step, shape, room = _next_type(tile.dtype, dtype), tile.shape, tile._room
    if tile.dtype is dt.e2m1x2:
        shape, room = (shape[0], 2 * shape[1]), (room[0], 2 * room[1])
        if tile._room[1] % 32:
            raise ValueError(
                f"FP4 is widened from a slice of a multiple of 32 pairs, not of {tile._room[1]}"
            )
    if tile._is_column:
        return cast(tile.T, dtype, saturates).T
    if dt.i64 in (tile.dtype, dtype) and not (tile.dtype.is_integer and dtype.is_integer):
        raise TypeError(
            f"{tile.dtype} cannot become {dtype}: an i64 tile converts only by way of i32"
        )
    if step is dt.f16 and dtype.is_integer and tile.dtype is dt.f32:
        # Rounding to f16 first could carry a fraction up to the next integer.
        tile = cast(cast(tile, dt.i32), dt.f32)
    source = tile._place("vec")
    widened = tile.dtype is dt.e2m1x2
    result = allocate(
        tile_type("vec", step, shape, room)
        if widened
        else replace(type_of(source), element=step._pto),
        shape,
    )
    rounding = "TRUNC" if step.is_integer and not tile.dtype.is_integer else "RINT"
    current().builder.tcvt(
        source,
        result,
        rmode="ROUND" if step is dt.hif8 else rounding,
        satmode="ON" if step.is_integer and saturates else None,
    )
    return cast(_like(tile, _values.Tile._holding(result, step, shape, room)), dtype)


def reinterpret(tile: Tile, dtype: dt.DType) -> Tile:
    if tile.dtype.bytes != dtype.bytes:
        raise TypeError(f"a tile of {tile.dtype} cannot be viewed as {dtype}, whose size differs")
    if tile.dtype is dtype:
        return tile
    if tile._is_column:
        return reinterpret(tile.T, dtype).T
    # Of a copy, since a variable's buffer changes from trip to trip.
    source = tile._place("vec")
    copy = moved(source, type_of(source), tile.shape)
    valid = lower(tile.shape[0]), lower(tile.shape[1])
    bits = current().builder.bitcast(copy, replace(type_of(source), element=dtype._pto))
    return _like(
        tile, _values.Tile._holding(with_shape(bits, valid), dtype, tile.shape, tile._room)
    )
