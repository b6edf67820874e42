import tileweave.lang as tl
from tileweave.operators.helpers import planner, softmax
from tileweave.operators.helpers.queries import count_tasks, rows_of, tile_of
from tileweave.operators.helpers.sequences import Batch, page_of


@tl.kernel(
    "b heads s dv, pages groups ps dv, pages groups ps dv, groups s top, groups s, batch width, "
    f"batch+1, batch, n 2: i32 -> {softmax.OUTPUTS}",
    cpu={"bq": 32, "bk": 256},
)
def qwen_sparse_attn(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    indices: tl.Tensor,
    counts: tl.Tensor,
    table: tl.Tensor,
    starts: tl.Tensor,
    kv_lengths: tl.Tensor,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    places: tl.Tensor,
    scale: float,
    *,
    dv: int,
    bq: int = 16,
    bk: int = 64,
) -> None:
    ps, tiling = k.shape[2], (q.shape[1], k.shape[1], bq, True)
    batch = Batch(starts, None, table.shape[0], q.shape[2], "q")
    cached = Batch(None, kv_lengths, table.shape[0], table.shape[1] * ps, "kv")
    batch.check()
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, count_tasks(batch, *tiling)):
            place, b, g, i, live, length = tile_of(batch, task, *tiling)
            listed, count = indices[g, place[2]], counts[g, place[2]] * live
            assert 0 <= count <= len(listed), "one of sparse_counts is negative, or too long"
            visible = cached.span(b)[2] - (length - 1 - i)
            begin, end, slot = planner.piece_of(plan, core, task)
            queries = tl.load(rows_of(q, place, bq, True))
            top, weight, total = softmax.start(queries.shape[0], dv)
            for entry in range(begin, min(end, count)):
                block = listed[entry]
                if 0 <= block * ps < visible:
                    page = page_of(table[b], block, k.shape[0])
                    keys, values = [x[page, g, : visible - block * ps] for x in (k, v)]
                    for j in range(0, keys.shape[0], bk):
                        scores, own = queries @ keys[j : j + bk].T * scale, values[j : j + bk]
                        own = own.astype(tl.bf16) if v.dtype is tl.e4m3 else own
                        top, weight, total = softmax.absorb(top, weight, total, scores, own)
            outputs = out, lse, parts, places
            softmax.leave(outputs, place, slot, (top, weight, total), weight != 0, True)
