import math

import tileweave.lang as tl

# In the place of -inf for the maximum of no scores, since -inf - -inf is NaN.
LOWEST = -3e38
CPU_TILES = {"bq": 126, "bk": 512}


@tl.kernel(
    "b heads s d, b groups t d, b groups t dv, b: i32, b: i32 -> b heads s dv, b heads s: f32",
    cpu=CPU_TILES,
)
def flash_attn(
    q: tl.Tensor,
    k: tl.Tensor,
    v: tl.Tensor,
    q_lengths: tl.Tensor,
    kv_lengths: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    scale: float = 1.0,
    *,
    d: int,
    dv: int,
    causal: bool = False,
    bq: int = 16,
    bk: int = 64,
) -> None:
    batch, heads, s, _ = q.shape
    # One head after another, so that its keys stay in the cache. Its longest rows go first.
    for b, h, i in tl.blocks(range(batch), range(heads), range((s - 1) // bq * bq, -1, -bq)):
        lq, lk, group = q_lengths[b], kv_lengths[b], h * k.shape[1] // heads
        assert 0 <= lq <= s, "a length is negative, or exceeds that of q"
        assert 0 <= lk <= k.shape[2], "a length is negative, or exceeds that of k"
        queries = tl.load(q[b, h, i : i + bq])
        rows = queries.shape[0]
        position = tl.arange(rows).T + i
        # Row r sees the keys up to r + shift.
        shift = lk - lq if causal else lk
        end = min(lk, i + rows + shift) if i < lq else 0
        top, weight, total = tl.full((rows, 1), LOWEST), tl.zeros((rows, 1)), tl.zeros((rows, dv))
        for j in range(0, end, bk):
            scores = queries @ k[b, group, :end][j : j + bk].T * scale
            if causal:
                scores = tl.where(
                    tl.arange(scores.shape[1]) + j <= position + shift, scores, -math.inf
                )
            new_top = tl.maximum(top, scores.max(axis=1))
            decay, powers = tl.exp(top - new_top), tl.exp(scores - new_top)
            weight = powers.sum(axis=1) + weight * decay
            total = total * decay + powers.astype(v.dtype) @ v[b, group, :end][j : j + bk]
            top = new_top
        live = (position < lq) & (weight != 0)
        out[b, h, i : i + bq] = tl.where(live, total * (1 / weight), 0)
        lse[b, h, i : i + bq] = tl.where(live, top + tl.log(weight), math.inf)
