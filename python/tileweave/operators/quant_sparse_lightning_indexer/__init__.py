"""The lightning indexer, over only the blocks of keys that an earlier one has left."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    empty,
    expect,
    indices,
    narrowed,
    shaped,
    table_of,
)
from tileweave.operators._batches import checked
from tileweave.operators._indexers import BLOCK, fp4_rows, launch_twice, lightning_options
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, selection
from tileweave.operators.quant_sparse_lightning_indexer import kernel


@public
def quant_sparse_lightning_indexer_metadata(
    candidate_lengths: Array, *, cores: int | None = None
) -> Array:
    """Its `plan`."""
    lengths = indices(candidate_lengths, "candidate_lengths", None, 1)
    return planner.make_plan(lengths[:, 0], cores, least=2)


@public
def quant_sparse_lightning_indexer(
    q: Array,
    q_scales: Array,
    k: Array,
    weights: Array,
    candidates: Array,
    candidate_lengths: Array,
    block_table: Array,
    kv_lengths: Array,
    cu_seqlens_q: Array,
    *,
    topk: int,
    causal: bool = False,
    cmp_ratio: int = 1,
    cmp_residual_k: Array | None = None,
    q_lengths: Array | None = None,
    offsets: Array | None = None,
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """The positions and scores of quant_lightning_indexer, among the keys of the blocks of 8 that
    candidates[t, 0, :candidate_lengths[t, 0]] names. They come in the order of that list, in which
    a block counts once.

    k is [pages, size / 8, 1, 8 · (D / 2 + D / 32)], or without that axis of 1: a row has a block's
    codes and then its scales, as indexer_prologue_k writes them.
    """
    check_axes(3, q=q)
    check_axes((3, 4), k=k)
    tokens, heads, pairs = q.shape
    queries = fp4_rows("q", q, q_scales)
    k = shaped(
        k[:, :, None] if k.ndim == 3 else k, "k", None, None, 1, BLOCK * (pairs + pairs // 16)
    )
    expect(
        k.shape[1] > 0 and k.shape[0] * k.shape[1] < 1 << 31,
        "k",
        k,
        "have under 2^31 rows, and some in a page",
    )
    given = cu_seqlens_q, q_lengths, None, kv_lengths, block_table
    batch, _, (starts, q_lengths, _, kv_lengths), table = checked(q, k, 0, given)
    options = lightning_options(q, batch, topk, cmp_ratio, cmp_residual_k, offsets)
    listed = indices(candidates, "candidates", tokens, 1, None)[:, 0]
    lengths = indices(candidate_lengths, "candidate_lengths", tokens, 1)
    plan = quant_sparse_lightning_indexer_metadata(lengths) if plan is None else plan
    positions, scores, _ = launch_twice(
        *(kernel.quant_sparse_lightning_indexer, plan, *queries, table_of(k)),
        *(shaped(weights, "weights", tokens, heads), listed, lengths[:, 0], narrowed(table)),
        *(starts, q_lengths, kv_lengths, *options),
        *(empty(q, (tokens, topk), dtype) for dtype in (tl.i32, tl.bf16)),
        selection.workspace(q, plan, 1, BLOCK * listed.shape[1]),
        *(k.shape[1], int(causal), cmp_ratio),
    )
    return positions[:, None], scores[:, None]
