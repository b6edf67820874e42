import math

import tileweave.lang as tl
from tileweave.operators.helpers.sequences import Batch, slots_of
from tileweave.operators.helpers.softmax import absorb, start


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
    sequences: int,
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
    batch = Batch(q_starts, q_lengths, sequences, s, "q")
    batch.check()
    for token, h in tl.blocks(range(q.shape[0]), range(0, q.shape[1], bq)):
        b, _, i, _, lq = batch.tile(token, 1)
        k_first, _, lk = Batch(k_starts, k_lengths, sequences, capacity, "kv").span(b)
        visible = i + lk - lq + 1 if causal else lk
        count, example = scan(indices[token], visible if i < lq else 0)
        queries = tl.load(q[token, h : h + bq])
        rows = queries.shape[0]
        top, weight, total = start(rows, d)
        if sinks is not None and i < lq and (not causal or visible > 0):
            top, weight, _ = start(rows, d, sinks[h : h + bq].T)
        for j in range(0, count, bk):
            chosen = indices[token, :count][j : j + bk].astype(tl.i32)
            seen = (chosen >= 0) & (chosen < visible)
            # What is not seen must still be a row that holds numbers.
            at = tl.where(seen, chosen, example)
            if table is not None:
                at = slots_of(table[b], at, ps, kv.shape[0] // max(ps, 1))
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
