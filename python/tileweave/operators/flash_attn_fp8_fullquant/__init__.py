"""Attention whose queries, keys, values and weights are all FP8."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, empty, expect, type_among, viewed
from tileweave.operators._batches import by_heads, checked, reach, scale_for
from tileweave.operators._fp8_attention import check_inputs
from tileweave.operators._public import public
from tileweave.operators.flash_attn.launch import Attention
from tileweave.operators.flash_attn_fp8_fullquant.kernel import flash_attn_fp8_fullquant as kernel
from tileweave.operators.helpers import planner


@public
def flash_attn_fp8_fullquant(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    q_scales: Array,
    v_scales: Array,
    block_table: Array,
    kv_lengths: Array,
    *,
    scale: float | None = None,
    causal: bool = False,
    p_scale: float = 1.0,
    cu_seqlens_q: Array | None = None,
    q_lengths: Array | None = None,
) -> Array:
    """q is E4M3 [B, N, S, D] or [T, N, D], with an FP32 scale for each row. The result is FP16.

    The caches are uint8 [pages, Nkv, D + 4, D]: a page has D tokens of E4M3, and then that of the
    keys has their FP32 scales. v_scales is [Nkv]. The scale is 1 / sqrt(D) by default.

    Two pages at a time, p_scale · exp(score - the greatest so far) is rounded to E4M3 for the
    product with the values, but not for the sum that divides it. Masks are as in flash_attn.
    """
    check_axes((3, 4), q=q)
    check_axes(4, k_cache=k_cache, v_cache=v_cache)
    check_inputs(q, q_scales, p_scale)
    d = q.shape[-1]
    for name, cache in (("k_cache", k_cache), ("v_cache", v_cache)):
        type_among(cache.dtype, f"the type of {name}", [tl.u8])
        fits = d > 0 and tuple(cache.shape) == (*k_cache.shape[:2], d + 4, d)
        expect(fits, name, cache, f"be [pages, heads, {d + 4}, {d}]")
    k, v = (viewed(cache[:, :, :d], tl.e4m3) for cache in (k_cache, v_cache))
    k_scales = viewed(k_cache[:, :, d:].reshape(*k_cache.shape[:2], 4 * d), tl.f32)
    sequences = checked(q, k, d, (cu_seqlens_q, q_lengths, None, kv_lengths, block_table))
    queries, out = by_heads(q, "BNSD"), empty(q, q.shape, tl.f16)
    attention = Attention(queries, k, sequences, reach(causal), kernel.defaults["bq"])
    plan, (starts, lengths, _, kv_lengths) = attention.plan(None, cuts=False), sequences.bounds
    out = kernel(
        *(queries, by_heads(q_scales[..., None], "BNSD")[..., 0], k, k_scales, v, v_scales),
        *(sequences.table, starts, lengths, kv_lengths, plan, by_heads(out, "BNSD")),
        *(scale_for(scale, d), p_scale, int(causal)),
        across_heads=attention.across_heads,
        blocks=planner.cores_of(plan),
    )
    return out[0].swapaxes(0, 1) if q.ndim == 3 else out
