"""Quantizes to MXFP8, and rounds the elements stochastically."""

from __future__ import annotations

import math
import operator

import tileweave.lang as tl
from tileweave.operators._arrays import (
    FLOATS,
    Array,
    ElementType,
    check_axes,
    empty,
    expect,
    moved,
    type_among,
)
from tileweave.operators._public import public
from tileweave.operators.dynamic_mx_quant_sr import kernel, philox


@public
def dynamic_mx_quant_sr(
    x: Array,
    *,
    axis: int = -1,
    out_dtype: ElementType | None = None,
    algorithm: int = 1,
    max_low_bound: float = 0.0,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Array, Array]:
    """Gives E4M3, or E5M2, and the uint8 scales of the blocks of 32 along `axis`.

    In the scales that axis becomes ceil(K / 64), and a last one of 2 is added. Algorithm 0 is the
    FLOOR rule, and 1 is RCEIL of max(amax, max_low_bound). The random bits are those of Philox with
    the key `seed`, from the counter offset / 4 on, so a call with the same ones repeats itself:
    raise the offset by 4 for each 2^18 elements.
    """
    check_axes(range(1, 9), x=x)
    type_among(x.dtype, "the type of x", FLOATS)
    dtype = type_among(tl.e4m3 if out_dtype is None else out_dtype, "out_dtype", (tl.e4m3, tl.e5m2))
    expect(-x.ndim <= axis < x.ndim, "axis", axis, f"be one of the {x.ndim} of x")
    expect(algorithm in (0, 1), "algorithm", algorithm, "be 0 for FLOOR or 1 for RCEIL")
    expect(
        0 <= max_low_bound < 3e38,
        "max_low_bound",
        max_low_bound,
        "be finite in FP32, and not negative",
    )
    seed, offset = operator.index(seed), operator.index(offset)
    expect(-(1 << 63) <= seed < 1 << 64, "seed", seed, "fit 64 bits")
    expect(
        0 <= offset < 1 << 63 and offset % 4 == 0,
        "offset",
        offset,
        "be a multiple of 4, from 0 to below 2^63",
    )
    axis, rows = axis % x.ndim, moved(x, axis, -1)
    leading, k = rows.shape[:-1], rows.shape[-1]
    m = math.prod(leading)
    random = philox.random_bits(
        empty(x, (-(-m * k // 16), 8), tl.i32), seed - (seed >= 1 << 63) * (1 << 64), offset // 4
    )
    y, scales = kernel.dynamic_mx_quant_sr(
        rows.reshape(m, k),
        random.reshape(-1),
        empty(x, (m, k), dtype),
        bound=max_low_bound,
        rounds_up=algorithm == 1,
    )
    return moved(y.reshape(rows.shape), -1, axis), moved(
        scales.reshape(*leading, -(-k // 64), 2), -2, axis
    )
