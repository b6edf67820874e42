"""Changes the type of a tile's elements."""

from dataclasses import replace
from typing import Any

from tileweave.lang.ops import _bits
from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._scalars import lower, require
from tileweave.lang.ops._tiles import Lane, Matrix, mapped, produce


def _unary(op: str, tile: Matrix, dtype: dt.DType, cols: int = 1) -> Matrix:
    shape, room = (tile.shape[0], tile.shape[1] * cols), (tile.room[0], tile.room[1] * cols)
    return replace(produce(op, dtype, shape, room, [tile.value]), is_flat=tile.is_flat)


def reinterpret(tile: Matrix, dtype: dt.DType) -> Matrix:
    if tile.dtype.bytes != dtype.bytes:
        raise TypeError(f"a tile of {tile.dtype} cannot be viewed as {dtype}, whose size differs")
    if dt.boolean in (tile.dtype, dtype):
        return cast(reinterpret(cast(tile, dt.u8), dt.u8 if dtype is dt.boolean else dtype), dtype)
    return tile if tile.dtype is dtype else _unary("bitcast", tile, dtype)


def _fp4_code(x: Lane) -> Lane:
    """To nearest even, saturating. NaN has no code, and becomes 0."""
    size = x.call("math.absf").combine("min", 6.0)
    # The steps are 0.5 up to 2, then 1 up to 4, and then 2.
    steps = (size < 2.0).choose(size * 2.0, (size < 4.0).choose(size, size * 0.5))
    code = steps.call("math.roundeven") + (size < 2.0).choose(
        0.0, (size < 4.0).choose(2.0, size.like(4.0))
    )
    whole = x.combine("eq", x).choose(code, 0.0).call("arith.fptosi", kind="i32")
    return x.combine("eq", x).choose(whole | x.bits_as("i32") >> 28 & 8, 0)


def _to_fp4(tile: Matrix) -> Matrix:
    require(
        (tile.shape[1] % 2 == 0) & (tile.room[1] > 1),
        "FP4 comes in pairs, so it needs an even number of columns",
    )
    codes = mapped(_fp4_code, dt.i32, tile)
    shape, room = (tile.shape[0], tile.shape[1] // 2), (tile.room[0], tile.room[1] // 2)
    halves = [
        produce("slice", dt.i32, shape, room, [codes.value, *map(lower, (0, first, 1, 2))])
        for first in (0, 1)
    ]
    pairs = mapped(lambda low, high: low | high << 4, dt.i32, *halves)
    return replace(reinterpret(cast(pairs, dt.u8), dt.e2m1x2), is_flat=tile.is_flat)


def _scale_code(x: Lane) -> Lane:
    """To the nearest power of two, upwards in a tie. All that is not positive and finite is NaN."""
    bits = x.bits_as("i32")
    return ((bits > 0) & (bits < 0x7F800000)).choose(bits + 0x400000 >> 23, 255)


def _scale_value(code: Lane) -> Lane:
    return (code < 255).choose((code << 23).combine("max", 0x400000), 0x7FC00000).bits_as("f32")


def cast(tile: Matrix, dtype: dt.DType) -> Matrix:
    """Integers saturate."""
    source = tile.dtype
    if source is dtype:
        return tile
    if source is dt.boolean:
        numbers = mapped(lambda x: x.call("arith.extui", kind="i32"), dt.i32, tile)
        return cast(replace(numbers, bits=_bits.Bits(0, 1, dt.i32)), dtype)
    if dtype is dt.boolean:
        return mapped(lambda x: x.combine("ne", 0), dtype, cast(tile, source._wide))
    if dt.i64 in (source, dtype) and not (source.is_integer and dtype.is_integer):
        raise TypeError(f"{source} cannot become {dtype}: an i64 tile converts only by way of i32")
    if source is dt.e8m0:
        return cast(mapped(_scale_value, dt.f32, cast(reinterpret(tile, dt.u8), dt.i32)), dtype)
    if dtype is dt.e8m0:
        return reinterpret(cast(mapped(_scale_code, dt.i32, cast(tile, dt.f32)), dt.u8), dtype)
    if dtype is dt.e2m1x2:
        return _to_fp4(cast(tile, dt.f32))
    if source is dt.e2m1x2 and tile.room[1] % 32:
        raise ValueError(
            f"FP4 is widened from a slice of a multiple of 32 pairs, not of {tile.room[1]}"
        )
    return _unary("convert", tile, dtype, 2 if source is dt.e2m1x2 else 1)


def converted(tile: Matrix, dtype: dt.DType, is_store: bool = False) -> Matrix:
    """Numbers saturate, and the results of bit operations keep their low bits."""
    if not tile.dtype.is_integer or not dtype.is_integer:
        _bits.refuse_widening(tile)
        return cast(tile, dtype)
    bits = _bits.of(tile)
    if _bits.keeps_low_bits(bits, dtype, is_store):
        spare: Any = 32 - 8 * dtype.bytes
        tile = mapped(lambda x: x & 0xFF if dtype is dt.u8 else x << spare >> spare, dt.i32, tile)
    if dtype is not dt.i32 or tile.dtype is dt.i64:
        return cast(tile, dtype)
    if tile.dtype is dtype and tile.bits is None:
        return tile
    return replace(cast(tile, dtype), bits=replace(bits, natural=dtype, spilled_by=""))
