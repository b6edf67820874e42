from typing import Any

import tileweave.lang as tl
from tileweave.operators import _indexers
from tileweave.operators._indexers import BLOCK
from tileweave.operators.helpers import selection
from tileweave.operators.helpers.sequences import Batch, slots_of


def rises(listed: tl.Tensor, size: int) -> Any:
    falls = 0
    for j in range(0, listed.shape[0] - 1, size):
        later = listed[1:][j : j + size]
        falls += tl.where(later > listed[j : j + size][: later.shape[0]], 0, 1).sum(axis=1).item()
    return falls == 0


@tl.kernel(
    "n 2: i32, t*heads pairs, t*heads pairs//16, rows 8*pairs+pairs//2: u8, t heads: f32, t most, "
    "t, batch width: i32, batch+1, batch?, batch, batch?, t? -> t top: i32!, t top: bf16!, "
    "slots 1 8*most: i32!",
    cpu={"bc": 32, "size": 2048},
)
def quant_sparse_lightning_indexer(
    plan: tl.Tensor,
    q: tl.Tensor,
    q_scales: tl.Tensor,
    k: tl.Tensor,
    weights: tl.Tensor,
    candidates: tl.Tensor,
    lengths: tl.Tensor,
    table: tl.Tensor,
    q_starts: tl.Tensor,
    q_lengths: tl.Tensor | None,
    k_lengths: tl.Tensor,
    residuals: tl.Tensor | None,
    offsets: tl.Tensor | None,
    positions: tl.Tensor,
    scores: tl.Tensor,
    keys: tl.Tensor,
    ps: int,
    causal: int,
    ratio: int,
    *,
    heads: int,
    pairs: int,
    merges: bool,
    bc: int = 8,
    size: int = 256,
) -> None:
    """`ps` counts the blocks in a page."""
    batch = Batch(q_starts, q_lengths, table.shape[0], weights.shape[0], "q")
    cached = Batch(None, k_lengths, table.shape[0], table.shape[1] * ps * BLOCK, "kv")

    def visible(t: int) -> tuple[int, int, int]:
        """Its sequence, the keys that it sees, and its number of candidates."""
        b, _, i, _, length = batch.tile(t, 1)
        seen = _indexers.count_visible(
            residuals, b, length - 1 - i, cached.span(b)[2], causal, ratio
        )
        count = lengths[t] if i < length else 0
        assert 0 <= count <= candidates.shape[1], "one of candidate_lengths is out of range"
        return b, seen, count if seen > 0 else 0

    def score(t: int, own: tl.Tensor, begin: int, end: int) -> None:
        (b, seen, count), staged = visible(t), _indexers.staging(bc * BLOCK, pairs)
        listed, sources = (
            candidates[t, : min(end, count)],
            (k[:, : BLOCK * pairs], k[:, BLOCK * pairs :]),
        )
        queries: Any = [x[t * heads : t * heads + heads] for x in (q, q_scales)]
        may_repeat = not rises(listed, size)
        for j in range(begin, listed.shape[0], bc):
            blocks = tl.load(listed[j : j + bc])
            n, last = blocks.shape[1], (seen - 1) // BLOCK
            assert (blocks >= 0).all(), "one of candidates is negative"
            # How many of each block's keys count.
            room = seen - tl.minimum(blocks, last + 1) * BLOCK
            for e in range(0, j + n if may_repeat else 0, 64):
                earlier = tl.load(listed[e : e + 64]).T
                is_before = tl.arange(earlier.shape[0]).T + e < tl.arange(n) + j
                room = tl.where(((earlier == blocks) & is_before).any(axis=0), 0, room)
            rows = slots_of(table[b], tl.minimum(blocks, last), ps, k.shape[0] // ps)
            for source, target in zip(sources, staged, strict=True):
                target.reshape(bc, source.shape[1])[:n] = source[rows]
            found = _indexers.keys_for(_indexers.products(queries, staged, n * BLOCK), weights[t])
            at = tl.arange(found.shape[1])
            is_seen = at & BLOCK - 1 < tl.take(room, at >> 3)
            own[0, j * BLOCK : j * BLOCK + found.shape[1]] = tl.where(
                is_seen, found, selection.ABSENT
            )

    def choose(t: int, own: tl.Tensor) -> None:
        _indexers.write_best(
            own[0, : visible(t)[2] * BLOCK],
            (positions[t], scores[t]),
            0 if offsets is None else offsets[t],
            size,
            lambda at: candidates[t][at >> 3] * BLOCK + (at & BLOCK - 1),
        )

    batch.check()
    selection.run_tasks(plan, weights.shape[0], keys, score, choose, merges)
