import math
import operator
from typing import Any

import tileweave.lang as tl
from tileweave.operators._attention import LOWEST, absorb, absorb_any, shrunk
from tileweave.operators.flash_attn.planner import WIDTH, read

SIGNATURE = (
    "b heads s d, pages groups ps d, pages groups ps dv, batch width?, rows 12: i32"
    " -> b heads s dv!, b heads s: f32!, slots bq dv+1: f32!, cores: f32!"
)


def rows_of(x: tl.Tensor, place: list[Any], bq: int, across_heads: bool) -> Any:
    b, h, i, rows = place
    return (x[b, h : h + bq, i] if across_heads else x[b, h, i : i + bq])[:rows]


def finish(
    out: tl.Tensor,
    lse: tl.Tensor,
    live: tl.Mask,
    top: tl.Tile,
    weight: tl.Tile,
    total: tl.Tile,
    empty: float,
) -> None:
    out[...] = tl.where(live, total * (1 / weight), 0)
    lse[...] = tl.where(live, top + tl.log(weight), empty)


def attend(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    table: tl.Tensor | None,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    sums: tl.Tensor,
    scale: float,
    across_heads: bool,
    is_finite: bool,
    bk: int,
) -> None:
    """`is_finite` is assumed of the values. If it is wrong, one of `sums` is not finite."""
    step = absorb if is_finite else absorb_any
    (_, bq, _), dv, ps = parts.shape, v.shape[3], max(k.shape[2], 1)
    for core in tl.blocks(range(parts.shape[0] // 2), independent=True):
        summed = tl.zeros((1, 1))
        for row in range(plan[1 + core, 0], plan[1 + core, 1]):
            work = read(plan, row, WIDTH)
            slot, live, b, group, low, high, begin, end = work[4:]
            queries = tl.load(rows_of(q, work[:4], bq, across_heads))
            rows = queries.shape[0]
            index = tl.arange(rows).T.astype(tl.f32)
            top, weight, total = (
                tl.full((rows, 1), LOWEST),
                tl.zeros((rows, 1)),
                tl.zeros((rows, dv)),
            )
            for chunk in range(begin // ps, tl.cdiv(end, ps) if end > begin else 0):
                page = table[b, chunk] if table is not None else min(b, k.shape[0] - 1)
                assert 0 <= page < k.shape[0], "block_table names a page that the cache lacks"
                keys, values = (
                    k[page, group, : end - chunk * ps],
                    v[page, group, : end - chunk * ps],
                )
                for j in range(max(begin - chunk * ps, 0), keys.shape[0], bk):
                    scores = queries @ keys[j : j + bk].T * scale
                    if not across_heads:
                        at, key = chunk * ps + j, tl.arange(scores.shape[1]).astype(tl.f32)
                        seen = (key >= index + (low - at)) & (key <= index + (high - at))
                        scores = tl.where(seen, scores, -math.inf)
                    top, weight, total = step(top, weight, total, scores, values[j : j + bk])
            is_live = (index < live) & (weight != 0)
            summed += tl.where(is_live, total.sum(axis=1), 0).sum(axis=0)
            if slot < 0:
                finish(
                    rows_of(out, work[:4], bq, across_heads),
                    rows_of(lse, work[:4], bq, across_heads),
                    is_live,
                    top,
                    weight,
                    total,
                    math.inf,
                )
            else:
                finish(
                    parts[slot, :rows, :dv],
                    parts[slot, :rows, dv],
                    is_live,
                    top,
                    weight,
                    total,
                    -math.inf,
                )
        sums[core : core + 1] = summed


@tl.kernel(SIGNATURE, cpu={"bq": 126, "bk": 512})
def flash_attn(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    table: tl.Tensor | None,
    plan: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    parts: tl.Tensor,
    sums: tl.Tensor,
    scale: float,
    *,
    d: int,
    dv: int,
    across_heads: bool,
    is_finite: bool,
    bq: int = 16,
    bk: int = 32,
) -> None:
    attend(q, k, v, table, plan, out, lse, parts, sums, scale, across_heads, is_finite, bk)


@tl.kernel("rows 12: i32, slots bq width: f32 -> b heads s width-1!, b heads s: f32!")
def merge(
    plan: tl.Tensor,
    parts: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    *,
    bq: int,
    width: int,
    across_heads: bool,
    is_finite: bool,
) -> None:
    """Joins the pieces of the tiles that were cut along their keys."""
    times: Any = operator.mul if is_finite else shrunk
    for core in tl.blocks(range(parts.shape[0] // 2), independent=True):
        if plan[1 + core, 3] > 0:
            work = read(plan, plan[1 + core, 2], 5)
            target = rows_of(out, work[:4], bq, across_heads)
            rows = target.shape[0]
            top, weight, total = (
                tl.full((rows, 1), LOWEST),
                tl.zeros((rows, 1)),
                tl.zeros(target.shape),
            )
            for slot in range(work[4], work[4] + plan[1 + core, 3]):
                own = tl.load(parts[slot, :rows, -1:])
                new_top = tl.maximum(top, own)
                decay, power = tl.exp(top - new_top), tl.exp(own - new_top)
                top, weight = new_top, weight * decay + power
                total = times(total, decay) + times(parts[slot, :rows, :-1], power)
            finish(
                target,
                rows_of(lse, work[:4], bq, across_heads),
                weight != 0,
                top,
                weight,
                total,
                math.inf,
            )
