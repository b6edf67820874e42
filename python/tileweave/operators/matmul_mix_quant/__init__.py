"""MXFP8 activations times MXFP4 weights."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array
from tileweave.operators._public import public
from tileweave.operators.quant_matmul_mx import multiply


@public
def matmul_mix_quant(
    a: Array, a_scales: Array, b: Array, b_scales: Array, bias: Array | None = None
) -> Array:
    """FP8 [M, K] @ FP4 [N, K / 2]ᵀ + bias, in FP16. Scales are as for quant_matmul_mx."""
    _mx.checked("a", a, a_scales, _mx.FP8)
    b, _ = _mx.operand("b", b, b_scales, kinds=_mx.FP4)
    return multiply(a, a_scales, b, b_scales, bias, out_dtype=tl.f16)
