from typing import Any

import tileweave.lang as tl
from tileweave.operators.helpers import selection

#: In a block.
TOKENS = 128
_KEPT, _MOST = 4, 256


def budget_of(p: int, prompt: int, alpha: float) -> int:
    """Its rounding is that of FP32."""
    base = prompt if prompt < 56 else prompt // 5 + 30 if prompt < 160 else prompt // 10 + 30
    budget = base
    if p >= base and prompt - base > 1:
        first, span = tl.full((1, 1), base), tl.full((1, 1), prompt - base - 1)
        fallen = tl.floor(first + (first * alpha - first) * (p - base) / span)
        budget = min(max(fallen.astype(tl.i32).item(), 1), base)
    return min(budget, _MOST)


@tl.kernel(
    "b heads s f, b groups t f, b groups t: f32, b, b, b, n 2: i32 -> b heads s t: i32!, "
    "b heads s: i32!, slots bq t: i32!",
    cpu={"bq": 128, "bk": 256, "size": 512},
)
def stem_indexer(
    q: tl.Tensor,
    k: tl.Tensor,
    bias: tl.Tensor,
    q_lengths: tl.Tensor,
    kv_lengths: tl.Tensor,
    prompt_lengths: tl.Tensor,
    plan: tl.Tensor,
    out: tl.Tensor,
    counts: tl.Tensor,
    keys: tl.Tensor,
    scale: float,
    alpha: float,
    causal: int,
    *,
    bits: int,
    bq: int = 32,
    bk: int = 64,
    size: int = 128,
) -> None:
    sequences, heads, blocks, _ = q.shape
    tiles = tl.cdiv(blocks, bq)

    def place(task: int) -> tuple[int, int, int, int]:
        b = task // tiles // heads
        assert 0 <= q_lengths[b] <= blocks * TOKENS, "one of q_lengths is out of range"
        assert 0 <= kv_lengths[b] <= k.shape[2] * TOKENS, "one of kv_lengths is out of range"
        assert prompt_lengths[b] >= 0, "one of prompt_lengths is negative"
        return b, task // tiles % heads, task % tiles * bq, tl.cdiv(q_lengths[b], TOKENS)

    def seen(b: int, i: int, live: int) -> tuple[int, int]:
        """A block's own place among the keys, and how many it sees."""
        total = tl.cdiv(kv_lengths[b], TOKENS)
        p = i + total - live
        count = min(max(p + 1, 0), total) if causal and q_lengths[b] != 1 else total
        return p, count if i < live else 0

    def score(task: int, own: tl.Tensor, _begin: int, _end: int) -> None:
        b, h, i, live = place(task)
        g, end = h * k.shape[1] // heads, seen(b, min(i + bq, live) - 1, live)[1]
        for j in range(0, end if i < live else 0, bk):
            dots = q[b, h, :live][i : i + bq] @ k[b, g, :end][j : j + bk].T
            scores = dots * scale + bias[b, g, :end][j : j + bk]
            own[: dots.shape[0], j : j + dots.shape[1]] = selection.keys_of(scores, bits)

    def choose(task: int, own: tl.Tensor) -> None:
        b, h, first, live = place(task)
        for i in range(first, min(first + bq, blocks)):
            (p, count), row = seen(b, i, live), out[b, h, i]
            lead, last = min(count, _KEPT), max(count - _KEPT, min(count, _KEPT))

            def emit(before: int, at: Any, _: Any) -> None:
                row[lead + before : lead + before + at.shape[1]] = at + lead

            budget = budget_of(p, tl.cdiv(prompt_lengths[b], TOKENS), alpha)
            end = lead + selection.select(own[i - first, lead:last], budget, emit, bits, size)
            for j in range(lead):
                row[j] = j
            for j in range(last, count):
                row[end + j - last] = j
            selection.fill(row[end + count - last :], -1)
            counts[b, h, i] = end + count - last

    selection.run_tasks(plan, sequences * heads * tiles, keys, score, choose, False, cuts=False)
