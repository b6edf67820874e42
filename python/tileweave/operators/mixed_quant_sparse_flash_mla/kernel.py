import math

import tileweave.lang as tl
from tileweave.operators.helpers import planner, softmax
from tileweave.operators.helpers.blocks import dequantize
from tileweave.operators.helpers.queries import count_tasks, rows_of, tile_of
from tileweave.operators.helpers.sequences import Batch


@tl.kernel(
    "b heads s dv: bf16, rows dv+dv//16: u8, s top, s, more dv//2+dv//8: u8?, s others?, s?, "
    f"heads: f32, n 2: i32 -> {softmax.OUTPUTS}",
    cpu={"bq": 128, "bk": 128},
)
def mixed_quant_sparse_flash_mla(
    q: tl.Tensor,
    cache: tl.Tensor,
    indices: tl.Tensor,
    lengths: tl.Tensor,
    cmp_cache: tl.Tensor | None,
    cmp_indices: tl.Tensor,
    cmp_lengths: tl.Tensor,
    sinks: tl.Tensor,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    places: tl.Tensor,
    scale: float,
    *,
    dv: int,
    bq: int = 8,
    bk: int = 8,
) -> None:
    pools = [("", cache, indices, lengths, tl.e4m3, dv)]
    pools += (
        []
        if cmp_cache is None
        else [("cmp_", cmp_cache, cmp_indices, cmp_lengths, tl.e2m1x2, dv // 2)]
    )
    batch, tiling = Batch(None, None, 1, q.shape[2]), (q.shape[1], 1, bq, True)
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, count_tasks(batch, *tiling)):
            place = tile_of(batch, task, *tiling)[0]
            (_, h, t, _), queries = place, rows_of(q, place, bq, True).astype(tl.f32)
            begin, end, slot = planner.piece_of(plan, core, task)
            own = tl.minimum(sinks[h : h + bq].T, math.inf if begin == 0 else -math.inf)
            top, weight, total = softmax.start(queries.shape[0], dv, own)
            for prefix, pool, lists, counts, dtype, width in pools:
                count = counts[t]
                assert 0 <= count <= lists.shape[1], f"one of {prefix}topk_length is out of range"
                listed = lists[t, : max(min(end, count), 0)]
                for j in range(max(begin, 0), listed.shape[0], bk):
                    at = tl.load(listed[j : j + bk])
                    assert ((at >= 0) & (at < pool.shape[0])).all(), (
                        f"one of {prefix}sparse_indices lies outside its cache"
                    )
                    keys = dequantize(
                        pool[:, :width].view(dtype)[at], pool[:, width:].view(tl.bf16)[at]
                    )
                    scores = queries @ keys.T * scale
                    top, weight, total = softmax.absorb(top, weight, total, scores, keys)
                begin, end = begin - count, end - count
            outputs = out, lse, parts, places
            softmax.leave(outputs, place, slot, (top, weight, total), weight != 0, True)
