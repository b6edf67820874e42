"""The queries of a lightning indexer, and the weights of their heads."""

from __future__ import annotations

from tileweave.operators import _mx
from tileweave.operators._arrays import Array, check_axes, check_floats, expect
from tileweave.operators._orders import in_rows
from tileweave.operators._projections import check_tables, check_width
from tileweave.operators._public import public
from tileweave.operators.indexer_prologue_qw import kernel


@public
def indexer_prologue_qw(
    qr: Array,
    qr_scales: Array,
    w_qb: Array,
    w_qb_scales: Array,
    x: Array,
    w_w: Array,
    cos: Array,
    sin: Array,
    softmax_scale: float,
) -> tuple[Array, Array, Array]:
    """qr [T, R] and w_qb [N · D, R] are MXFP8, and x [T, H] and w_w [N, H] are floats.

    It gives rope(qr @ w_qbᵀ) in MXFP4, as bytes [T, N, D / 2] and scales [T, N, D / 64, 2], and
    FP32 softmax_scale · x @ w_wᵀ. A scale is the least under which no value saturates.
    """
    w_w, latent = in_rows(w_w, "w_w"), _mx.operand("qr", qr, qr_scales)
    check_axes(2, x=x, w_w=w_w)
    check_floats(x=x, w_w=w_w)
    (tokens, r), heads = latent[0].shape, w_w.shape[0]
    weight = _mx.operand("w_qb", w_qb, w_qb_scales, r)
    d, rest = weight[0].shape[0] // max(heads, 1), weight[0].shape[0] % max(heads, 1)
    expect(heads > 0 and rest == 0, "w_qb", w_qb, f"have a head for each of w_w's {heads} rows")
    check_width("w_qb", w_qb, d)
    check_tables(cos, sin, tokens, d)
    q, scales, w = kernel.indexer_prologue_qw(
        *latent, *weight, x, w_w, cos, sin, softmax_scale=softmax_scale, d=d
    )
    return q.reshape(tokens, heads, d // 2), scales.reshape(tokens, heads, d // 64, 2), w
