"""Latent attention, in which all heads share one paged cache that holds keys and values at once."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, check_floats, empty, expect
from tileweave.operators._batches import by_heads, checked, reach
from tileweave.operators._public import public
from tileweave.operators.flash_attn.launch import Attention


def _attention(q: Array, cache: Array, causal: bool, *bounds: Array) -> Attention:
    check_axes(3, q=q)
    check_axes(4, cache=cache)
    sequences = checked(q, cache, cache.shape[1], bounds)
    return Attention(by_heads(q, "BSND"), by_heads(cache, "BSND"), sequences, reach(causal))


@public
def flash_mla_with_kvcache_metadata(
    q: Array,
    cache: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    causal: bool = False,
    q_lengths: Array | None = None,
    cores: int | None = None,
) -> Array:
    """Its `plan`. It reads only the shapes of q and the cache."""
    bounds = cu_seqlens_q, q_lengths, None, kv_lengths, block_table
    return _attention(q, cache, causal, *bounds).plan(cores)


@public
def flash_mla_with_kvcache(
    q: Array,
    cache: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    scale: float,
    causal: bool = False,
    value_width: int = 512,
    q_lengths: Array | None = None,
    cores: int | None = None,
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """q is [T, N, D], and the cache [pages, size, 1, D], whose first channels are also the values.

    It gives [N, T, value_width] and lse [N, T], with masks and empty rows as in flash_attn.
    """
    attention = _attention(q, cache, causal, cu_seqlens_q, q_lengths, None, kv_lengths, block_table)
    check_floats(q=q, cache=cache)
    expect(
        cache.shape[2] == 1 and 1 <= value_width <= cache.shape[3],
        "cache",
        cache,
        f"be [pages, size, 1, D], with value_width = {value_width} from 1 to D",
    )
    queries, keys = by_heads(q, "BSND"), by_heads(cache, "BSND")
    plan = attention.plan(cores, plan)
    out, lse = empty(q, (*queries.shape[:3], value_width)), empty(q, queries.shape[:3], tl.f32)
    out, lse = attention.run(keys, keys[..., :value_width], plan, out, lse, scale)
    return out[0], lse[0]
