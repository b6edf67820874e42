import math

import tileweave.lang as tl
from tileweave.operators.helpers import planner, softmax
from tileweave.operators.helpers.queries import count_tasks, rows_of, seen_keys, tile_of
from tileweave.operators.helpers.sequences import Batch, page_of


@tl.kernel(
    "b heads s d, pages groups ps d, pages groups ps dv, batch width?, a?, c?, e?, f?, n 2: i32"
    f" -> {softmax.OUTPUTS}, cores: f32!",
    cpu={"bq": 132, "bk": 512, "room": 73728},
)
def flash_attn(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    table: tl.Tensor | None,
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    places: tl.Tensor,
    sums: tl.Tensor,
    scale: float,
    sequences: int,
    capacity: int,
    left: int,
    right: int,
    *,
    d: int,
    dv: int,
    across_heads: bool,
    is_finite: bool,
    bq: int = 16,
    bk: int = 32,
    room: int = 4608,
) -> None:
    """`is_finite` is assumed of the values. If it is wrong, one of `sums` is not finite.

    The host narrows the tiles until `room` elements hold the queries, and twice that the keys.
    """
    step, ps = softmax.absorb if is_finite else softmax.absorb_any, max(k.shape[2], 1)
    batch = Batch(q_starts, q_lengths, sequences, q.shape[2], "q")
    cached = Batch(k_starts, k_lengths, sequences, capacity, "kv")
    tiling = q.shape[1], k.shape[1], bq, across_heads
    batch.check()
    for core in planner.cores(plan):
        summed = tl.zeros((1, 1))
        for task in planner.tasks_of(plan, core, count_tasks(batch, *tiling)):
            place, b, group, i, live, length = tile_of(batch, task, *tiling)
            own, first, last = seen_keys(cached, b, length - i, live, left, right)
            begin, end, slot = planner.piece_of(plan, core, task)
            begin, end = first + begin, min(first + end, last)
            queries = tl.load(rows_of(q, place, bq, across_heads))
            index = tl.arange(queries.shape[0]).T.astype(tl.f32)
            top, weight, total = softmax.start(queries.shape[0], dv)
            for chunk in range(begin // ps, tl.cdiv(end, ps) if end > begin else 0):
                page = (
                    min(b, k.shape[0] - 1)
                    if table is None
                    else page_of(table[b], chunk, k.shape[0])
                )
                keys, values = [x[page, group, : end - chunk * ps] for x in (k, v)]
                for j in range(max(begin - chunk * ps, 0), keys.shape[0], bk):
                    scores = queries @ keys[j : j + bk].T * scale
                    if not across_heads:
                        at, key = own - chunk * ps - j, tl.arange(scores.shape[1]).astype(tl.f32)
                        seen = (key >= index + (at - left)) & (key <= index + (at + right))
                        scores = tl.where(seen, scores, -math.inf)
                    top, weight, total = step(top, weight, total, scores, values[j : j + bk])
            is_live = (index < (live * bq if across_heads else live)) & (weight != 0)
            summed += tl.where(is_live, total.sum(axis=1), 0).sum(axis=0)
            outputs, state = (out, lse, parts, places), (top, weight, total)
            softmax.leave(outputs, place, slot, state, is_live, across_heads)
        sums[core : core + 1] = summed
