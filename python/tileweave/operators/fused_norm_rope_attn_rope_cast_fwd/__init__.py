"""Sparse latent attention, from queries that are not yet turned to a result in MXFP8."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    empty,
    expect,
    indices,
    shaped,
    table_of,
    viewed,
)
from tileweave.operators._batches import scale_for
from tileweave.operators._public import public
from tileweave.operators.fused_norm_rope_attn_rope_cast_fwd import kernel


@public
def fused_norm_rope_attn_rope_cast_fwd(
    q: Array,
    kv: Array,
    sparse_indices: Array,
    positions: Array,
    cos_sin: Array,
    topk_length: Array | None = None,
    sinks: Array | None = None,
    *,
    scale: float | None = None,
    norm: bool = True,
    eps: float = 1e-6,
) -> tuple[Array, Array, Array, Array]:
    """q is BF16 [S, H, D], and within a token is stored as [D / 16, H, 16]. kv [T, 1, D] is both
    keys and values. Token s sees sparse_indices[s, 0, :topk_length[s]], but for those outside kv.

    A head is normalised by its RMS if `norm`, and its last Dr channels are turned by row
    positions[s] of cos_sin, which has Dr / 2 cosines and then the sines. The result is turned back.
    The scale is 1 / sqrt(D) by default. With G = H / 8, it gives:

    - E4M3 [S, G, 8 · D], in the order [D / 32, 8 heads, 32];
    - their E8M0 scales in that order, four to an int32: [S, G, D / 16], with strides
      (1, D / 16 · A, A) for A = S rounded up to 4;
    - the greatest score and lse, [S, H], without the sinks. An empty row has -inf and +inf.
    """
    check_axes(3, q=q)
    check_axes(2, cos_sin=cos_sin)
    tokens, heads, d = q.shape
    expect(
        heads % 8 == 0 and d > 0 and d % 32 == 0,
        "q",
        q,
        "have multiples of 8 heads and 32 channels",
    )
    expect(
        0 < cos_sin.shape[1] <= d and cos_sin.shape[1] % 2 == 0,
        "cos_sin",
        cos_sin,
        f"have an even number of channels, from 2 to {d}",
    )
    expect(shaped(kv, "kv", None, 1, d).shape[0] < 1 << 31, "kv", kv, "have under 2^31 rows")
    groups, room = heads // 8, -(-tokens // 4) * 4
    words = empty(q, (groups, d // 16, room), tl.i32)
    codes, _, maxima, lse = kernel.fused_norm_rope_attn_rope_cast_fwd(
        q.reshape(tokens, d // 16, heads, 16),
        table_of(kv),
        indices(sparse_indices, "sparse_indices", tokens, 1, None)[:, 0],
        None if topk_length is None else indices(topk_length, "topk_length", tokens),
        indices(positions, "positions", tokens),
        cos_sin,
        sinks,
        scales=viewed(words, tl.u8).reshape(groups, d // 32, 2, room, 4),
        scale=scale_for(scale, d),
        eps=eps,
        norm=bool(norm),
    )
    scales = words.swapaxes(0, 2).swapaxes(1, 2)[:tokens]
    return codes.reshape(tokens, groups, 8 * d), scales, maxima, lse
