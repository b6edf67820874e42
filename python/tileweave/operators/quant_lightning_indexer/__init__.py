"""Chooses the keys that each query attends to, by cheap scores in MXFP4."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, empty, expect, narrowed, shaped
from tileweave.operators._batches import Sequences, checked, reach
from tileweave.operators._indexers import fp4_rows, launch_twice, lightning_options
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, queries, selection
from tileweave.operators.helpers.sequences import Batch
from tileweave.operators.quant_lightning_indexer.kernel import quant_lightning_indexer as kernel


def _sequences(q: Array, k: Array, *bounds: Array) -> Sequences:
    check_axes(3, q=q)
    check_axes(3 if bounds[4] is None else 4, k=k)
    expect(k.shape[-2] == 1, "k", k, "have one head")
    return checked(q, k, k.shape[-3], bounds)


@public
def quant_lightning_indexer_metadata(
    q: Array,
    k: Array,
    cu_seqlens_q: Array,
    *,
    causal: bool = False,
    cmp_ratio: int = 1,
    q_lengths: Array | None = None,
    cu_seqlens_kv: Array | None = None,
    kv_lengths: Array | None = None,
    block_table: Array | None = None,
    cores: int | None = None,
) -> Array:
    """Its `plan`. It reads only the shapes of q and k."""
    given = cu_seqlens_q, q_lengths, cu_seqlens_kv, kv_lengths, block_table
    (batch, capacity, bounds, _), bt = _sequences(q, k, *given), kernel.defaults["bt"]
    lightning_options(q, batch, 0, cmp_ratio, None, None)
    sizes = empty(q, [Batch(bounds[0], None, batch, q.shape[0]).tiles(bt)], tl.i32)
    numbers = batch, q.shape[0], capacity, *reach(causal), cmp_ratio
    return planner.make_plan(
        queries.count_keys(*bounds, sizes, *numbers, step=bt), cores, grain=256, least=2
    )


@public
def quant_lightning_indexer(
    q: Array,
    q_scales: Array,
    k: Array,
    k_scales: Array,
    weights: Array,
    cu_seqlens_q: Array,
    *,
    topk: int,
    causal: bool = False,
    cmp_ratio: int = 1,
    cmp_residual_k: Array | None = None,
    q_lengths: Array | None = None,
    cu_seqlens_kv: Array | None = None,
    kv_lengths: Array | None = None,
    block_table: Array | None = None,
    offsets: Array | None = None,
    candidate_blocks: int = 0,
    plan: Array | None = None,
) -> tuple[Array, Array, Array, Array]:
    """q [T, N, D / 2] and k, which is [pages, size, 1, D / 2] or packed [Tk, 1, D / 2], are MXFP4.
    A key's score is bf16(Σ weights [T, N] · max(q · k, 0)) over the heads.

    A key stands for `cmp_ratio` tokens, and cmp_residual_k[b] more follow the last. If `causal`,
    the last live query is the last of those, and each sees the keys whose tokens are not after it.

    It gives the best keys' positions plus offsets[t], and their scores: [T, 1, topk], padded with
    -1 and -inf. Then come the best `candidate_blocks` blocks of 8 keys, [T, 1, C], and their counts
    [T, 1]. A block has the score of its best key, but one that is seen only in part is always among
    them.
    """
    given = cu_seqlens_q, q_lengths, cu_seqlens_kv, kv_lengths, block_table
    batch, capacity, bounds, table = _sequences(q, k, *given)
    options = lightning_options(q, batch, topk, cmp_ratio, cmp_residual_k, offsets)
    expect(
        0 <= candidate_blocks < 1 << 29, "candidate_blocks", candidate_blocks, "be from 0 to 2^29"
    )
    factors = *fp4_rows("q", q, q_scales), *fp4_rows("k", k, k_scales)
    expect(factors[2].shape[0] < 1 << 31, "k", k, "have under 2^31 rows")
    if plan is None:
        plan = quant_lightning_indexer_metadata(
            q,
            k,
            bounds[0],
            causal=causal,
            cmp_ratio=cmp_ratio,
            q_lengths=bounds[1],
            cu_seqlens_kv=bounds[2],
            kv_lengths=bounds[3],
            block_table=table,
        )
    forms = (topk, tl.i32), (topk, tl.bf16), (candidate_blocks, tl.i32), (1, tl.i32)
    positions, scores, blocks, counts, _ = launch_twice(
        *(kernel, plan, *factors, shaped(weights, "weights", *q.shape[:2]), narrowed(table)),
        *(*bounds, *options, *(empty(q, (q.shape[0], width), dtype) for width, dtype in forms)),
        selection.workspace(q, plan, kernel.defaults["bt"], capacity),
        *(batch, max(k.shape[-3], 1), int(causal), cmp_ratio),
    )
    return positions[:, None], scores[:, None], blocks[:, None], counts
