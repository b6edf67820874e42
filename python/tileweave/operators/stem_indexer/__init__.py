"""Chooses the blocks of keys that each block of queries attends to."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    empty,
    expect,
    indices,
    like,
)
from tileweave.operators._batches import share_of
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, selection
from tileweave.operators.stem_indexer.kernel import TOKENS
from tileweave.operators.stem_indexer.kernel import stem_indexer as kernel


@public
def stem_indexer_metadata(
    q: Array, q_lengths: Array, kv_lengths: Array, *, cores: int | None = None
) -> Array:
    """Its `plan`. It reads only the shape of q."""
    check_axes(4, q=q)
    batch, heads, blocks, _ = q.shape
    own, others = (
        like(q, indices(x, name, batch)).clip(0, 1 << 22) // TOKENS + 1
        for name, x in (("q_lengths", q_lengths), ("kv_lengths", kv_lengths))
    )
    inner = heads * -(-blocks // kernel.defaults["bq"])
    return planner.make_plan(own * others, cores, inner=inner, grain=1, least=1, cuts=False)


@public
def stem_indexer(
    q: Array,
    k: Array,
    bias: Array,
    q_lengths: Array,
    kv_lengths: Array,
    prompt_lengths: Array,
    *,
    alpha: float = 1.0,
    causal: bool = True,
    scale: float = 0.015625,
    round_scores: bool = True,
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """q [B, N, Q, F] and k [B, Nkv, K, F] have features for blocks of 128 tokens. Lengths count
    tokens.

    A score is scale · q · k + bias [B, Nkv, K], rounded to BF16 if `round_scores`. Of the blocks
    that it sees, a query keeps the first 4, the last 4, and the best others, up to 256 and its
    budget. That is P for a prompt of P < 56 blocks, P / 5 + 30 below 160, and otherwise P / 10 +
    30; from that block on, it falls evenly to `alpha` times as much at the prompt's end.

    It gives int32 [B, N, Q, K] with those in rising order and then -1, and their counts [B, N, Q].
    """
    check_axes(4, q=q, k=k)
    check_floats(q=q, k=k)
    expect(0 < alpha <= 1, "alpha", alpha, "be above 0, and at most 1")
    share_of(q.shape[1], k.shape[1])
    named = {"q_lengths": q_lengths, "kv_lengths": kv_lengths, "prompt_lengths": prompt_lengths}
    lengths = [indices(x, name, q.shape[0]) for name, x in named.items()]
    plan = stem_indexer_metadata(q, *lengths[:2]) if plan is None else plan
    out, counts, _ = kernel(
        *(q, k, bias, *lengths, plan, empty(q, (*q.shape[:3], k.shape[2]), tl.i32)),
        *(
            empty(q, q.shape[:3], tl.i32),
            selection.workspace(q, plan, kernel.defaults["bq"], k.shape[2]),
        ),
        *(scale, alpha, int(causal)),
        bits=16 if round_scores else 32,
        blocks=planner.cores_of(plan),
    )
    return out, counts
