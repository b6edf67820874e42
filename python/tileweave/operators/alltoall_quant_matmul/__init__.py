"""This rank's MX rows from all ranks, joined along K, times its MX weight."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, ElementType, Group, expect, result
from tileweave.operators._public import public
from tileweave.operators.alltoall_quant_matmul.kernel import alltoall_quant_matmul as kernel


@public
def alltoall_quant_matmul(
    a: Array,
    a_scales: Array,
    b: Array,
    b_scales: Array,
    bias: Array | None = None,
    out_dtype: ElementType | None = None,
    *,
    group: Group | None = None,
) -> Array:
    """a is [R · M, K / R] on each of R ranks, and b is [N, K]. N may differ between ranks.

    It is quant_matmul_mx of this rank's M rows of every `a`, joined along K. K / R is a multiple of
    32.
    """
    with kernel.checking(group) as ranks:
        depth, a_scales = _mx.checked("a", a, a_scales, _mx.FP8 + _mx.FP4)
        fits = a.shape[0] % ranks == 0 and depth % 32 == 0
        expect(fits, "a", a, f"have a multiple of {ranks} rows, and of 32 values in each")
        b, b_scales = _mx.operand("b", b, b_scales, ranks * depth, _mx.FP8 + _mx.FP4)
        c = result(a, (a.shape[0] // ranks, b.shape[0]), out_dtype, tl.bf16)
    return kernel(a, a_scales, b, b_scales, bias, c, group=group)
