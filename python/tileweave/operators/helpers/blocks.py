"""Quantization by blocks that share a power of two. `tl.quantize_mx` has OCP's rule."""

from typing import Any

import tileweave.lang as tl

BLOCK = 32
_LARGEST = {tl.e4m3: 448.0, tl.e5m2: 57344.0, tl.e2m1x2: 6.0}


def magnitude_bits(x: Any) -> Any:
    """They have the order of the magnitudes, with infinity and then NaN last."""
    return x.astype(tl.f32).view(tl.i32) & 0x7FFFFFFF


def exponent_up(x: tl.Tile) -> Any:
    """The biased exponent of the least power of two that is at least x, or 255."""
    return (tl.minimum(magnitude_bits(x), 0x7F800000) + 0x7FFFFF) >> 23


def power_of_two(biased: tl.Tile) -> Any:
    """2^(biased - 127), for 1 to 254."""
    return (biased << 23).view(tl.f32)


def quantize_up(
    x: Any, dtype: tl.DType, least: float = 0.0, ties_to_zero: bool = False
) -> tuple[Any, Any]:
    """The codes, and an E8M0 byte for each 32 columns: the least under which none saturates.

    A block's greatest magnitude counts as at least `least`; if it is still 0, the scale is 1. An
    infinity or a NaN gives the scale NaN. `ties_to_zero` needs values of at most 16 bits.
    """
    rows, cols = x.shape
    groups = x.astype(tl.f32).reshape(rows * (cols // BLOCK), BLOCK)
    top = tl.maximum(magnitude_bits(groups).max(axis=1).view(tl.f32), least)
    exponent = tl.where(top == 0, 127, exponent_up(top / _LARGEST[dtype]))
    factor = power_of_two(tl.maximum(254 - exponent, 1)) * (1 - 2**-20 * ties_to_zero)
    codes = tl.where(exponent < 255, groups * factor, 0).reshape(rows, cols)
    return codes.astype(dtype), exponent.reshape(rows, cols // BLOCK).astype(tl.u8)


def dequantize(codes: Any, scales: Any) -> Any:
    """In FP32. Each scale serves an equal run of its row, and is a float or an E8M0 byte."""
    scales = scales.view(tl.e8m0) if scales.dtype == tl.u8 else scales
    values = codes.astype(tl.f32)
    (rows, cols), runs = values.shape, scales.shape[1]
    factors = scales.astype(tl.f32).reshape(rows * runs, 1)
    return (values.reshape(rows * runs, cols // runs) * factors).reshape(rows, cols)
