"""Numbers the tiles of attention's queries as tasks, and says which keys each sees.

Tensors are [sequences, heads, positions, ...]. A tile's rows are positions of one head, or with
`across_heads` the heads of one position that share their keys. Tasks are numbered as
[heads of the keys, tiles of positions, runs of those heads].
"""

from typing import Any

import tileweave.lang as tl
from tileweave.operators.helpers.sequences import Batch

#: A tile's batch, head and position, and its height.
Place = tuple[int, int, int, int]


def rows_of(x: tl.Tensor, place: Place, bq: int, across_heads: bool) -> Any:
    """A tile's window of x."""
    b, h, i, rows = place
    return (x[b, h : h + bq, i] if across_heads else x[b, h, i : i + bq])[:rows]


def layout(share: int, bq: int, across_heads: bool) -> tuple[int, int]:
    """The positions in a tile, and the runs, if `share` heads have the same keys."""
    return (1, (share + bq - 1) // bq) if across_heads else (bq, share)


def count_tasks(queries: Batch, heads: int, groups: int, bq: int, across_heads: bool) -> int:
    """For `heads` of the queries, and `groups` heads of the keys."""
    step, runs = layout(heads // max(groups, 1), bq, across_heads)
    return groups * queries.tiles(step) * runs


def tile_of(
    queries: Batch, task: int, heads: int, groups: int, bq: int, across_heads: bool
) -> tuple[Place, int, int, int, int, int]:
    """Its place, sequence, head of the keys, position, live positions, and sequence's length."""
    share = heads // max(groups, 1)
    step, runs = layout(share, bq, across_heads)
    tile, run = divmod(task, max(runs, 1))
    group, tile = divmod(tile, max(queries.tiles(step), 1))
    b, at, i, rows, length = queries.tile(tile, step)
    h = run * bq if across_heads else run
    rows = min(share - h, bq) if across_heads else rows
    place = b if queries.starts is None else 0, group * share + h, at, rows
    return place, b, group, i, min(max(length - i, 0), step), length


def seen_keys(
    keys: Batch, b: int, behind: int, live: int, left: int, right: int
) -> tuple[int, int, int]:
    """For `live` queries whose first is so far `behind` the end, and which see a window.

    It gives that query's own key, and where the keys that any of them sees begin and end.
    """
    first, _, length = keys.span(b)
    own = first + length - behind
    begin = max(own - left, first)
    return own, begin, max(min(own + live + right, first + length), begin) if live > 0 else begin


@tl.kernel("a?, b?, c?, e? -> tiles: i32!")
def count_keys(
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    sizes: tl.Tensor,
    batch: int,
    s: int,
    capacity: int,
    left: int,
    right: int,
    ratio: int = 1,
    *,
    step: int,
) -> None:
    """Of each tile of `step` positions, for a plan. A key stands for `ratio` of them."""
    queries = Batch(q_starts, q_lengths, batch, s, "q")
    keys = Batch(k_starts, k_lengths, batch, capacity, "kv")
    queries.check()
    for tile in range(sizes.shape[0]):
        b, _, i, _, length = queries.tile(tile, step)
        live = min(length - i, step)
        _, begin, end = seen_keys(keys, b, tl.cdiv(length - i, ratio), live, left, right)
        sizes[tile] = end - begin
