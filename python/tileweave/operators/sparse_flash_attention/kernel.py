import math

import tileweave.lang as tl
from tileweave.operators._attention import LOWEST, absorb, span


def scan(indices: tl.Tensor, visible: int) -> tuple[int, int]:
    """How many entries count, and one of them that is visible, or -1."""
    count, example = min(indices.shape[0], max(visible, 0)), -1
    for j in range(count):
        count = j if j < count and indices[j] == -1 else count
        example = indices[j] if j < count and 0 <= indices[j] < visible else example
    return count if example >= 0 else 0, example


@tl.kernel(
    "t n d, t n r?, rows d, rows r?, t top, n: f32?, a?, b?, c?, e?, f width? -> t n d, t n: "
    "f32, t n: f32",
    cpu={"bq": 128, "bk": 512},
)
def sparse_flash_attention(
    q: tl.Tensor,
    q_rope: tl.Tensor | None,
    kv: tl.Tensor,
    k_rope: tl.Tensor | None,
    indices: tl.Tensor,
    sinks: tl.Tensor | None,
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    table: tl.Tensor | None,
    out: tl.Tensor,
    maxima: tl.Tensor,
    sums: tl.Tensor,
    scale: float,
    s: int,
    ps: int,
    capacity: int,
    *,
    d: int,
    r: int,
    causal: bool,
    bq: int = 8,
    bk: int = 16,
) -> None:
    """A batch has `s` queries for each sequence, and `ps` keys for each sequence or page."""
    for token, h in tl.blocks(range(q.shape[0]), range(0, q.shape[1], bq)):
        b = token // s
        if q_starts is not None:
            for later in range(1, q_starts.shape[0] - 1):
                b = later if q_starts[later] <= token else b
        first, _, lq = span(q_starts, q_lengths, b, s, pads=True)
        k_first, _, lk = span(k_starts, k_lengths, b, capacity)
        i = token % s - first
        visible = i + lk - lq + 1 if causal else lk
        count, example = scan(indices[token], visible if i < lq else 0)
        queries = tl.load(q[token, h : h + bq])
        rows = queries.shape[0]
        top, weight, total = tl.full((rows, 1), LOWEST), tl.zeros((rows, 1)), tl.zeros((rows, d))
        if sinks is not None and i < lq and (not causal or visible > 0):
            top = tl.maximum(sinks[h : h + bq].T, LOWEST)
            weight = tl.exp(sinks[h : h + bq].T - top)
        for j in range(0, count, bk):
            chosen = indices[token, :count][j : j + bk].astype(tl.i32)
            seen = (chosen >= 0) & (chosen < visible)
            # What is not seen must still be a row that holds numbers.
            at = tl.where(seen, chosen, example)
            if table is not None:
                # A page that is out of range must stay so.
                page = tl.minimum(tl.maximum(table[b][at // ps], -1), kv.shape[0] // max(ps, 1))
                at = page * ps + at % ps
            else:
                at = at + (k_first if k_starts is not None else b * ps)
            keys = kv[at]
            scores = queries @ keys.T
            if q_rope is not None and k_rope is not None:
                scores += q_rope[token, h : h + bq] @ k_rope[at].T
            scores = tl.minimum(scores * scale, tl.where(seen, math.inf, -math.inf))
            top, weight, total = absorb(top, weight, total, scores, keys)
        out[token, h : h + bq] = tl.where(weight != 0, total * (1 / weight), 0)
        maxima[token, h : h + bq] = tl.where(weight != 0, top, 0)
        sums[token, h : h + bq] = weight
