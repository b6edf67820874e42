"""Attention in which each token sees the pages that a list names for it."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    FLOATS,
    Array,
    ElementType,
    check_axes,
    empty,
    expect,
    indices,
    result,
    shaped,
    type_among,
)
from tileweave.operators._batches import by_heads, checked, scale_for, share_of
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, queries, softmax
from tileweave.operators.qwen_sparse_attn.kernel import qwen_sparse_attn as kernel


@public
def qwen_sparse_attn_metadata(q: Array, sparse_counts: Array, *, cores: int | None = None) -> Array:
    """Its `plan`, in which a token and a head of the keys cost 2, and 1 for each page."""
    check_axes(3, q=q)
    counts = indices(sparse_counts, "sparse_counts", None, q.shape[0])
    _, runs = queries.layout(share_of(q.shape[1], counts.shape[0]), kernel.defaults["bq"], True)
    return planner.make_plan(counts.reshape(-1), cores, inner=runs, grain=1, overhead=2, least=6)


@public
def qwen_sparse_attn(
    q: Array,
    k: Array,
    v: Array,
    sparse_indices: Array,
    sparse_counts: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    scale: float | None = None,
    out_dtype: ElementType | None = None,
    plan: Array | None = None,
) -> Array:
    """q is [T, N, D], and k and v are [pages, size, Nkv, D]: floats, or E4M3 for a BF16 result.

    For head g of the keys, token t sees what is not after it of its sequence's pages
    sparse_indices[g, t, :sparse_counts[g, t]]. One that is out of range is skipped, and one that is
    listed again counts again. The scale is 1 / sqrt(D) if it is None or 0.
    """
    check_axes(3, q=q)
    tokens, _, d = q.shape
    dtype = type_among(q.dtype, "the type of q", (*FLOATS, tl.e4m3))
    shaped(v, "v", *shaped(k, "k", None, None, None, d).shape)
    expect(min(d, k.shape[1]) > 0, "k", k, "have channels, and pages of at least one token")
    for name, x in (("k", k), ("v", v)):
        type_among(x.dtype, f"the type of {name}", [dtype])
    sequences = checked(q, k, k.shape[1], (cu_seqlens_q, None, None, kv_lengths, block_table))
    counts = indices(sparse_counts, "sparse_counts", k.shape[2], tokens)
    listed = indices(sparse_indices, "sparse_indices", *counts.shape, None)
    plan = qwen_sparse_attn_metadata(q, counts) if plan is None else plan
    share_of(q.shape[1], k.shape[2])
    out = by_heads(result(q, q.shape, out_dtype, tl.bf16 if dtype is tl.e4m3 else dtype), "BSND")
    out, lse, parts, places = kernel(
        *(by_heads(x, "BSND") for x in (q, k, v)),
        *(listed, counts, sequences.table, sequences.bounds[0], sequences.bounds[3], plan),
        *(
            out,
            empty(q, out.shape[:3], tl.f32),
            *softmax.workspace(out, plan, kernel.defaults["bq"]),
        ),
        scale_for(scale or None, d),
        blocks=planner.cores_of(plan),
    )
    return softmax.merge(plan, parts, places, out, lse, across_heads=True)[0][0].swapaxes(0, 1)
