"""A product of MXFP4 factors that also have an FP32 scale for each 512 of K."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, ElementType, result
from tileweave.operators._public import public
from tileweave.operators.dual_level_quant_matmul import kernel


@public
def dual_level_quant_matmul(
    a: Array,
    a_scales: Array,
    a_outer: Array,
    b: Array,
    b_scales: Array,
    b_outer: Array,
    bias: Array | None = None,
    *,
    out_dtype: ElementType | None = None,
) -> Array:
    """FP4 [M, K / 2] @ FP4 [N, K / 2]ᵀ + bias, in BF16 by default.

    The inner scales are as for quant_matmul_mx. The outer are [M, G] and [G, N], with
    G = ceil(K / 512).
    """
    _, a_scales = _mx.checked("a", a, a_scales, _mx.FP4)
    b, b_scales = _mx.operand("b", b, b_scales, kinds=_mx.FP4)
    c = result(a, (a.shape[0], b.shape[0]), out_dtype, tl.bf16)
    return kernel.dual_level_quant_matmul(a, a_scales, a_outer, b, b_scales, b_outer, bias, c)
