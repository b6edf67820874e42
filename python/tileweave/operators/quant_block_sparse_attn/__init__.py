"""FP8 attention in which each block of queries sees the blocks of keys that a list names."""

from __future__ import annotations

import math

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    empty,
    expect,
    indices,
    shaped,
    type_among,
)
from tileweave.operators._batches import checked, count, scale_for, share_of
from tileweave.operators._fp8_attention import check_inputs
from tileweave.operators._public import public
from tileweave.operators.helpers import planner
from tileweave.operators.helpers.sequences import Batch
from tileweave.operators.quant_block_sparse_attn import kernel


def _by_heads(x: Array, layout: str) -> Array:
    expect(layout in ("TND", "NTD"), "layout", layout, "be 'TND' or 'NTD'")
    return x if layout == "NTD" else x.swapaxes(0, 1)


def _tile(k: Array) -> int:
    """None lies in two blocks."""
    check_axes(4, k=k)
    expect(k.shape[2] > 0, "k", k, "have pages of at least one token")
    return math.gcd(int(k.shape[2]), kernel.quant_block_sparse_attn.defaults["bq"])


@public
def quant_block_sparse_attn_metadata(
    q: Array,
    k: Array,
    sparse_lengths: Array,
    cu_seqlens_q: Array,
    *,
    layout: str = "TND",
    cores: int | None = None,
) -> Array:
    """Its `plan`. It reads only the shapes of q and k."""
    check_axes(3, q=q)
    (heads, tokens, _), bq = _by_heads(q, layout).shape, _tile(k)
    starts = indices(cu_seqlens_q, "cu_seqlens_q", None)
    batch = count(starts, "cu_seqlens_q", q.swapaxes(0, 1) if layout == "NTD" else q, "q")
    lengths = indices(sparse_lengths, "sparse_lengths", batch, heads, None)
    sizes = empty(q, (heads, Batch(starts, None, batch, tokens).tiles(bq)), tl.i32)
    sizes = kernel.count_blocks(lengths, starts, sizes, tokens, k.shape[2], bq=bq)
    return planner.make_plan(sizes.reshape(-1), cores, grain=1, least=2, cuts=False)


@public
def quant_block_sparse_attn(
    q: Array,
    k: Array,
    v: Array,
    q_scales: Array,
    k_scales: Array,
    v_scales: Array,
    sparse_indices: Array,
    sparse_lengths: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    p_scale: float = 1.0,
    layout: str = "TND",
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """q is E4M3 [T, N, D] or [N, T, D], and k and v are [pages, Nkv, size, D]. A block is a page.

    The FP32 scales are one for each row of q, [pages, Nkv, size, 1], and [Nkv]. Block u of the
    queries of sequence b and head h sees sparse_indices[b, h, u, :sparse_lengths[b, h, u]]; one
    that is listed again, or lies beyond the keys, is empty. Weights are rounded as in
    flash_attn_fp8_fullquant, two entries at a time. The scale is 1 / sqrt(D) by default.

    It gives BF16 [T, N, D], and lse [N, T], which for an empty row is FP32's least finite value.
    """
    check_axes(3, q=q)
    check_inputs(q, q_scales, p_scale)
    queries, bq = _by_heads(q, layout), _tile(k)
    heads, _, d = queries.shape
    share_of(heads, k.shape[1])
    for name, x in (("k", k), ("v", v)):
        type_among(shaped(x, name, *k.shape[:3], d).dtype, f"the type of {name}", [tl.e4m3])
    bounds = cu_seqlens_q, None, None, kv_lengths, block_table
    batch, _, (starts, _, _, kv_lengths), table = checked(queries.swapaxes(0, 1), k, 0, bounds)
    lengths = indices(sparse_lengths, "sparse_lengths", batch, heads, None)
    listed = indices(sparse_indices, "sparse_indices", *lengths.shape, None)
    if plan is None:
        plan = quant_block_sparse_attn_metadata(q, k, lengths, starts, layout=layout)
    out, lse = kernel.quant_block_sparse_attn(
        *(queries, _by_heads(q_scales, layout), k),
        *(shaped(k_scales, "k_scales", *k.shape[:3], 1)[..., 0], v, v_scales),
        *(listed, lengths, table, starts, kv_lengths, plan),
        scale=scale_for(scale, d),
        p_scale=p_scale,
        causal=int(causal),
        bq=bq,
        blocks=planner.cores_of(plan),
    )
    return out, lse
