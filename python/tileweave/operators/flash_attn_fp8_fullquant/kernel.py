from typing import Any

import tileweave.lang as tl
from tileweave.operators._fp8_attention import CPU_TILES, attend
from tileweave.operators.helpers import planner
from tileweave.operators.helpers.queries import count_tasks, rows_of, tile_of
from tileweave.operators.helpers.sequences import Batch


@tl.kernel(
    "b heads s d, b heads s: f32, pages groups d d, pages groups d, pages groups d d, groups: f32, "
    "batch width, a?, batch?, batch, n 2: i32 -> b heads s d!",
    cpu=CPU_TILES,
)
def flash_attn_fp8_fullquant(
    q: tl.Tensor,
    q_scales: tl.Tensor,
    k: tl.Tensor,
    k_scales: tl.Tensor,
    v: tl.Tensor,
    v_scales: tl.Tensor,
    table: tl.Tensor,
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    kv_lengths: tl.Tensor,
    plan: tl.Tensor,
    out: tl.Tensor,
    scale: float,
    p_scale: float,
    causal: int,
    *,
    d: int,
    across_heads: bool,
    bq: int = 16,
) -> None:
    batch = Batch(q_starts, q_lengths, table.shape[0], q.shape[2], "q")
    cached = Batch(None, kv_lengths, table.shape[0], table.shape[1] * d, "kv")
    tiling = q.shape[1], k.shape[1], bq, across_heads
    batch.check()
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, count_tasks(batch, *tiling), cuts=False):
            place, b, g, i, live, length = tile_of(batch, task, *tiling)
            target, keys = rows_of(out, place, bq, across_heads), cached.span(b)[2]
            live = live * bq if across_heads else live
            queries: Any = [rows_of(x, place, bq, across_heads)[:live] for x in (q, q_scales)]
            own = keys - 1 - causal * (length - 1 - i)

            def finish(rows: Any, state: Any, is_live: Any) -> None:
                target[:live][rows] = tl.where(is_live, state[2] * (v_scales[g] / state[1]), 0)

            attend(
                queries,
                (k[:, g], k_scales[:, g], v[:, g]),
                table[b],
                (tl.cdiv(min(own + 1 + causal * bq, keys), d), lambda index: index),
                (own, 0 if across_heads else causal, keys - 1),
                (scale, p_scale),
                finish,
            )
            target[live:] = 0
