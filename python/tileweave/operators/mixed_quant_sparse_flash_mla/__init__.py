"""Latent attention over listed slots of an FP8 pool, and of an FP4 one."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    empty,
    expect,
    indices,
    like,
    shaped,
    table_of,
)
from tileweave.operators._batches import by_heads, scale_for
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, queries, softmax
from tileweave.operators.mixed_quant_sparse_flash_mla.kernel import (
    mixed_quant_sparse_flash_mla as kernel,
)


@public
def mixed_quant_sparse_flash_mla_metadata(
    q: Array, topk_length: Array, cmp_topk_length: Array | None = None, *, cores: int | None = None
) -> Array:
    """Its `plan`. It reads only the shape of q."""
    check_axes(3, q=q)
    sizes = like(q, indices(topk_length, "topk_length", q.shape[0]))
    if cmp_topk_length is not None:
        sizes = sizes + like(q, indices(cmp_topk_length, "cmp_topk_length", q.shape[0]))
    _, runs = queries.layout(q.shape[1], kernel.defaults["bq"], True)
    return planner.make_plan(sizes, cores, inner=runs, least=4)


def _pool(
    prefix: str, tokens: int, width: int, cache: Array, listed: Array, lengths: Array
) -> Array:
    rows = table_of(shaped(cache, f"{prefix}cache", None, None, 1, width))
    expect(rows.shape[0] < 1 << 31, f"{prefix}cache", cache, "have under 2^31 slots")
    listed = indices(listed, f"{prefix}sparse_indices", tokens, 1, None)
    return rows, listed[:, 0], indices(lengths, f"{prefix}topk_length", tokens)


@public
def mixed_quant_sparse_flash_mla(
    q: Array,
    cache: Array,
    sparse_indices: Array,
    topk_length: Array,
    sinks: Array,
    cmp_cache: Array | None = None,
    cmp_sparse_indices: Array | None = None,
    cmp_topk_length: Array | None = None,
    *,
    scale: float | None = None,
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """q is BF16 [T, N, D]. Token t sees the slots sparse_indices[t, 0, :topk_length[t]] of the
    cache, and likewise those of cmp_cache. Each is both a key and a value.

    Both are uint8 [pages, size, 1, width]. The cache is what attn_prologue writes: D of E4M3, and a
    BF16 scale for each 32. cmp_cache has D / 2 bytes of FP4, and a BF16 scale for each 16.

    It also gives lse [1, T, N], which includes the FP32 sinks [N]. The scale is 1 / sqrt(D) by
    default.
    """
    check_axes(3, q=q)
    tokens, heads, d = q.shape
    expect(d > 0 and d % 64 == 0, "q", q, "have a positive multiple of 64 channels")
    main, second = _pool("", tokens, d + d // 16, cache, sparse_indices, topk_length), [None] * 3
    if any(x is not None for x in (cmp_cache, cmp_sparse_indices, cmp_topk_length)):
        second = _pool(
            "cmp_", tokens, d // 2 + d // 8, cmp_cache, cmp_sparse_indices, cmp_topk_length
        )
    plan = mixed_quant_sparse_flash_mla_metadata(q, main[2], second[2]) if plan is None else plan
    out, lse = by_heads(empty(q, q.shape), "BSND"), empty(q, (1, tokens, heads), tl.f32)
    out, lse, parts, places = kernel(
        *(by_heads(q, "BSND"), *main, *second, sinks, plan, out, lse.swapaxes(1, 2)),
        *softmax.workspace(out, plan, kernel.defaults["bq"]),
        scale_for(scale, d),
        blocks=planner.cores_of(plan),
    )
    out, lse = softmax.merge(plan, parts, places, out, lse, across_heads=True)
    return out[0].swapaxes(0, 1), lse.swapaxes(1, 2)
