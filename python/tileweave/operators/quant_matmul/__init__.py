"""A product of bytes, with one scale for each factor."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    ElementType,
    check_axes,
    expect,
    factor,
    result,
    type_among,
)
from tileweave.operators._orders import in_rows
from tileweave.operators._public import public
from tileweave.operators.quant_matmul import kernel


@public
def quant_matmul(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    *,
    hifloat8: bool = False,
    out_dtype: ElementType | None = None,
) -> Array:
    """a_scale · b_scale · [M, K] @ [K, N], in BF16 by default. A scale may be a number.

    Both are int8, which is summed exactly, or FP8 of either kind. With `hifloat8`, int8 holds that.
    """
    b = in_rows(b, "b")
    check_axes(2, a=a, b=b)
    first = type_among(
        a.dtype, "the type of a", (tl.i8,) if hifloat8 else (tl.i8, tl.e4m3, tl.e5m2)
    )
    type_among(b.dtype, "the type of b", (tl.i8,) if first is tl.i8 else (tl.e4m3, tl.e5m2))
    expect(
        first is not tl.i8 or hifloat8 or a.shape[1] < 1 << 17,
        "a",
        a,
        "have a K below 2^17, or int32 could overflow",
    )
    c = result(a, (a.shape[0], b.shape[1]), out_dtype, tl.bf16)
    return kernel.quant_matmul(
        a, b, factor(a_scale, "a_scale"), factor(b_scale, "b_scale"), c, hifloat8=bool(hifloat8)
    )
