"""A product of MXFP8 or MXFP4 factors."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, ElementType, expect, result
from tileweave.operators._orders import in_rows
from tileweave.operators._public import public
from tileweave.operators.quant_matmul_mx import kernel


def multiply(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    bias: Array | None,
    out_dtype: ElementType,
    a_transposed: bool = False,
    b_transposed: bool = False,
) -> Array:
    depth, a_scales = _mx.checked("a", a, a_scales, _mx.FP8 + _mx.FP4, a_transposed)
    b = in_rows(b, "b")
    other, b_scales = _mx.checked("b", b, b_scales, _mx.FP8 + _mx.FP4, b_transposed)
    expect(other == depth, "b", b, f"hold K = {depth} values, as a does")
    c = result(a, (a_scales.shape[0], b_scales.shape[0]), out_dtype, tl.bf16)
    return kernel.quant_matmul_mx(
        a, a_scales, b, b_scales, bias, c, transposed=(bool(a_transposed), bool(b_transposed))
    )


@public
def quant_matmul_mx(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    bias: Array | None = None,
    *,
    a_transposed: bool = False,
    b_transposed: bool = False,
    out_dtype: ElementType | None = None,
) -> Array:
    """[M, K] @ [N, K]ᵀ + bias, in BF16 by default. A factor is FP8, or bytes with two FP4 values.

    Scales are E8M0 bytes, [rows, ceil(K / 64), 2] or [rows, ceil(K / 32)]. A transposed factor is
    [K, rows], and its scales have their first two axes swapped. FP4 pairs along the last axis.
    """
    return multiply(a, a_scales, b, b_scales, bias, out_dtype, a_transposed, b_transposed)
