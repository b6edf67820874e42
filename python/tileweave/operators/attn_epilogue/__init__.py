"""From the output of latent attention back to the hidden state."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, check_axes, empty, expect, flat
from tileweave.operators._orders import in_rows
from tileweave.operators._projections import check_tables, check_width
from tileweave.operators._public import public
from tileweave.operators.attn_epilogue import kernel
from tileweave.operators.quant_matmul_mx.kernel import quant_matmul_mx


@public
def attn_epilogue(
    x: Array, cos: Array, sin: Array, w_a: Array, w_a_scales: Array, w_b: Array, w_b_scales: Array
) -> Array:
    """x is BF16 [T, N, D], whose heads form G groups. w_a [G, R, N · D / G] and w_b [H, G · R] are
    MXFP8. With F for rounding to BF16, and then to MXFP8 by OCP's rule, it gives BF16 [T, H]:

        F(concatenate(F(rope⁻¹(x))[g] @ w_a[g]ᵀ for each g)) @ w_bᵀ

    cos and sin are [T, Dr], as the queries were turned by. A block whose scale is 2^-127 is zeros.
    """
    w_a = in_rows(w_a, "w_a", 3)
    check_axes(3, x=x, w_a=w_a)
    check_axes((3, 4), w_a_scales=w_a_scales)
    (tokens, heads, d), (groups, r, depth) = x.shape, w_a.shape
    check_width("x", x, d, 32)
    check_width("w_a", w_a, r, 32)
    fits = groups * depth == heads * d and depth % 32 == 0
    expect(fits, "w_a", w_a, f"share out the {heads * d} channels of x, in multiples of 32")
    check_tables(cos, sin, tokens, d)
    first = _mx.operand("w_a", flat(w_a, 1), flat(w_a_scales, w_a_scales.ndim - 2))
    second = _mx.operand("w_b", w_b, w_b_scales, groups * r)
    low = kernel.project_groups(*kernel.unrotate(x, cos, sin), *first, groups=groups)
    return quant_matmul_mx(*low, *second, None, empty(x, (tokens, second[0].shape[0]), tl.bf16))
