from typing import Any

import tileweave.lang as tl
from tileweave.operators._indexers import keys_for
from tileweave.operators.helpers import selection
from tileweave.operators.helpers.sequences import LONGEST, Batch, slots_of


def most_seen(positions: tl.Tensor, at: int, live: int, ratio: int) -> int:
    most = 0
    for t in range(at, at + live):
        assert -1 <= positions[t] < LONGEST, "one of positions is below -1, or beyond 2^29"
        most = max(most, (positions[t] + 1) // ratio)
    return most


@tl.kernel("t, a -> tiles: i32!")
def count_keys(
    positions: tl.Tensor, starts: tl.Tensor, sizes: tl.Tensor, ratio: int, *, bt: int
) -> None:
    batch = Batch(starts, None, starts.shape[0] - 1, positions.shape[0], "q")
    for tile in tl.blocks(range(sizes.shape[0])):
        _, at, i, _, length = batch.tile(tile, bt)
        sizes[tile] = most_seen(positions, at, min(length - i, bt), ratio)


@tl.kernel(
    "n 2: i32, t*heads d, rows d, t, batch width: i32, batch+1 -> t room: i32!, "
    "slots bt capacity: i32!",
    cpu={"bt": 32, "bk": 256, "size": 2048},
)
def qsa_indexer(
    plan: tl.Tensor,
    q: tl.Tensor,
    k: tl.Tensor,
    positions: tl.Tensor,
    table: tl.Tensor,
    starts: tl.Tensor,
    out: tl.Tensor,
    keys: tl.Tensor,
    ps: int,
    *,
    heads: int,
    d: int,
    ratio: int,
    merges: bool,
    bt: int = 4,
    bk: int = 128,
    size: int = 256,
) -> None:
    batch, top = Batch(starts, None, table.shape[0], out.shape[0], "q"), out.shape[1] // ratio - 1

    def score(task: int, own: tl.Tensor, begin: int, end: int) -> None:
        b, at, i, _, length = batch.tile(task, bt)
        live = min(max(length - i, 0), bt)
        most = most_seen(positions, at, live, ratio)
        assert most <= own.shape[1], "one of positions lies beyond its row of block_table"
        for j in range(begin, min(end, most), bk):
            part = own[:, : min(end, most)][:, j : j + bk]
            found = k[slots_of(table[b], tl.arange(part.shape[1]) + j, ps, k.shape[0] // ps)]
            dots = q[at * heads : at * heads + bt * heads][: live * heads] @ found.T
            for r in range(live):
                part[r] = keys_for(dots[r * heads : r * heads + heads])

    def choose(task: int, own: tl.Tensor) -> None:
        _, at, i, height, length = batch.tile(task, bt)
        for r in range(height):
            seen, rest = divmod(positions[at + r] + 1 if i + r < length else 0, ratio)
            runs = out[at + r].reshape(-1, ratio)

            def emit(first: int, chosen: Any, _: Any) -> None:
                runs[first : first + chosen.shape[1]] = chosen.T * ratio + tl.arange(ratio)

            count = selection.select(own[r, :seen], top, emit, 16, size)
            runs[count, :rest] = tl.arange(rest) + seen * ratio
            selection.fill(out[at + r, count * ratio + rest : out.shape[1] - 1], -1)
            out[at + r, -1] = count * ratio + rest

    batch.check()
    selection.run_tasks(plan, batch.tiles(bt), keys, score, choose, merges)
