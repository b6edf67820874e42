from typing import Any

import tileweave.lang as tl
from tileweave.operators import _indexers
from tileweave.operators._indexers import BLOCK
from tileweave.operators.helpers import selection
from tileweave.operators.helpers.sequences import Batch, slots_of


def write_blocks(keys: tl.Tensor, blocks: tl.Tensor, size: int) -> int:
    """Those of the blocks take the place of the first keys."""
    whole, rest = divmod(keys.shape[0], BLOCK)
    for j in range(0, whole, size // BLOCK):
        best = keys[: whole * BLOCK].reshape(whole, BLOCK)[j : j + size // BLOCK].max(axis=1)
        keys[j : j + best.shape[0]] = best
    if rest > 0:
        keys[whole] = selection.FORCED

    def emit(first: int, at: Any, _: Any) -> None:
        blocks[first : first + at.shape[1]] = at

    count = selection.select(keys[: whole + min(rest, 1)], blocks.shape[0], emit, 16, size)
    selection.fill(blocks[count:], -1)
    return count


@tl.kernel(
    "n 2: i32, t*heads pairs, t*heads pairs//16, rows pairs, rows pairs//16, t heads: f32, "
    "f width: i32?, a, c?, e?, g?, h?, t? -> t top: i32!, t top: bf16!, t most: i32!, t 1: i32!, "
    "slots bt capacity: i32!",
    cpu={"bt": 6, "bk": 256, "size": 2048},
)
def quant_lightning_indexer(
    plan: tl.Tensor,
    q: tl.Tensor,
    q_scales: tl.Tensor,
    k: tl.Tensor,
    k_scales: tl.Tensor,
    weights: tl.Tensor,
    table: tl.Tensor | None,
    q_starts: tl.Tensor,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    residuals: tl.Tensor | None,
    offsets: tl.Tensor | None,
    positions: tl.Tensor,
    scores: tl.Tensor,
    candidates: tl.Tensor,
    counts: tl.Tensor,
    keys: tl.Tensor,
    sequences: int,
    ps: int,
    causal: int,
    ratio: int,
    *,
    heads: int,
    pairs: int,
    merges: bool,
    bt: int = 2,
    bk: int = 64,
    size: int = 256,
) -> None:
    batch = Batch(q_starts, q_lengths, sequences, weights.shape[0], "q")
    cached = Batch(k_starts, k_lengths, sequences, keys.shape[2], "kv")

    def seen(b: int, behind: int) -> int:
        return _indexers.count_visible(residuals, b, behind, cached.span(b)[2], causal, ratio)

    def score(task: int, own: tl.Tensor, begin: int, end: int) -> None:
        b, at, i, _, length = batch.tile(task, bt)
        live, staged = min(max(length - i, 0), bt), _indexers.staging(bk, pairs)
        end = min(end, seen(b, length - i - live) if live > 0 else 0)
        queries: Any = [
            x[at * heads : at * heads + bt * heads][: live * heads] for x in (q, q_scales)
        ]
        for j in range(begin, end, bk):
            part = own[:, :end][:, j : j + bk]
            rows = tl.arange(part.shape[1]) + (j + cached.span(b)[0])
            rows = rows if table is None else slots_of(table[b], rows, ps, k.shape[0] // ps)
            for source, target in zip((k, k_scales), staged, strict=True):
                target.reshape(bk, source.shape[1])[: part.shape[1]] = source[rows]
            dots = _indexers.products(queries, staged, part.shape[1])
            for r in range(live):
                part[r] = _indexers.keys_for(dots[r * heads : r * heads + heads], weights[at + r])

    def choose(task: int, own: tl.Tensor) -> None:
        b, at, i, height, length = batch.tile(task, bt)
        for t in range(at, at + height):
            row = own[t - at, : seen(b, length - 1 - i - (t - at))]
            _indexers.write_best(
                row, (positions[t], scores[t]), 0 if offsets is None else offsets[t], size
            )
            counts[t, 0] = write_blocks(row, candidates[t], size) if candidates.shape[1] > 0 else 0

    batch.check()
    selection.run_tasks(plan, batch.tiles(bt), keys, score, choose, merges)
