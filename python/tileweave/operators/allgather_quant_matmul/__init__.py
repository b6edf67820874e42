"""All ranks' MX rows, stacked, times this rank's MX weight."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, ElementType, Group, result
from tileweave.operators._public import public
from tileweave.operators.allgather_quant_matmul.kernel import allgather_quant_matmul as kernel


@public
def allgather_quant_matmul(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    bias: Array | None = None,
    out_dtype: ElementType | None = None,
    *,
    group: Group | None = None,
) -> Array:
    """quant_matmul_mx of all ranks' `a`, stacked, and this rank's b [N, K], with its own N."""
    with kernel.checking(group) as ranks:
        depth, a_scales = _mx.checked("a", a, a_scales, _mx.FP8 + _mx.FP4)
        b, b_scales = _mx.operand("b", b, b_scales, depth, _mx.FP8 + _mx.FP4)
        c = result(a, (ranks * a.shape[0], b.shape[0]), out_dtype, tl.bf16)
    return kernel(a, a_scales, b, b_scales, bias, c, group=group)
