from typing import Any

import tileweave.lang as tl
from tileweave.operators._fp8_attention import CPU_TILES, attend
from tileweave.operators.helpers import planner
from tileweave.operators.helpers.sequences import Batch

_EMPTY = -3.4028234663852886e38


@tl.kernel("batch heads u, batch+1 -> heads tiles: i32!")
def count_blocks(
    lengths: tl.Tensor, starts: tl.Tensor, sizes: tl.Tensor, tokens: int, ps: int, *, bq: int
) -> None:
    batch = Batch(starts, None, lengths.shape[0], tokens, "q")
    for tile in tl.blocks(range(sizes.shape[1])):
        b, _, i, _, length = batch.tile(tile, bq)
        is_live = i < length and 0 <= i // ps < lengths.shape[2]
        for h in range(sizes.shape[0]):
            sizes[h, tile] = lengths[b, h, i // ps] if is_live else 0


@tl.kernel(
    "heads t d, heads t: f32, pages groups ps d, pages groups ps: f32, pages groups ps d, "
    "groups: f32, batch heads u top, batch heads u, batch width, batch+1, batch, n 2: i32 "
    "-> t heads d: bf16, heads t: f32",
    cpu=CPU_TILES,
)
def quant_block_sparse_attn(
    q: tl.Tensor,
    q_scales: tl.Tensor,
    k: tl.Tensor,
    k_scales: tl.Tensor,
    v: tl.Tensor,
    v_scales: tl.Tensor,
    indices: tl.Tensor,
    lengths: tl.Tensor,
    table: tl.Tensor,
    starts: tl.Tensor,
    kv_lengths: tl.Tensor,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    scale: float,
    p_scale: float,
    causal: int,
    *,
    d: int,
    ps: int,
    bq: int = 16,
) -> None:
    batch = Batch(starts, None, table.shape[0], q.shape[1], "q")
    cached = Batch(None, kv_lengths, table.shape[0], table.shape[1] * ps, "kv")
    heads, tiles = q.shape[0], batch.tiles(bq)
    batch.check()
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, heads * tiles, cuts=False):
            h, tile = divmod(task, tiles)
            b, at, i, height, length = batch.tile(tile, bq)
            g, keys, live = h * k.shape[1] // heads, cached.span(b)[2], min(max(length - i, 0), bq)
            target, sums = out[at : at + bq, h][:height], lse[h, at : at + bq][:height]
            if live > 0:
                assert i // ps < lengths.shape[2], "sparse_lengths lacks a block of the queries"
                listed, count = indices[b, h, i // ps], lengths[b, h, i // ps]
                assert 0 <= count <= len(listed), "one of sparse_lengths is negative, or too long"

                def entry(index: int) -> int:
                    block: int = listed[index]
                    assert block >= 0, "one of sparse_indices is negative"
                    for earlier in range(index):
                        block = -1 if listed[earlier] == block else block
                    return block

                def finish(rows: Any, state: Any, is_live: Any) -> None:
                    top, weight, total = state
                    target[:live][rows] = tl.where(is_live, total * (v_scales[g] / weight), 0)
                    sums[:live][rows] = tl.where(is_live, top + tl.log(weight / p_scale), _EMPTY)

                attend(
                    (q[h, at : at + bq][:live], q_scales[h, at : at + bq][:live]),
                    (k[:, g], k_scales[:, g], v[:, g]),
                    table[b],
                    (count, entry),
                    (keys - 1 - causal * (length - 1 - i), causal, keys - 1),
                    (scale, p_scale),
                    finish,
                )
            target[live:], sums[live:] = 0, _EMPTY
