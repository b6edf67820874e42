from typing import Any

import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


def end_of(group_list: tl.Tensor, g: int, start: int, extent: int, counts: bool) -> Any:
    end = group_list[g] + (start if counts else 0)
    assert start <= end <= extent, (
        "in group_list, a group ends before it starts, or beyond the axis"
    )
    return end


def own_tiles(before: int, count: int) -> range:
    """This block's share of a group's tiles, if all groups' are dealt out in turn."""
    return range((tl.block_index() - before) % tl.block_count(), count, tl.block_count())


@tl.kernel("m k, own k n, g -> m n", cpu=CPU_TILES)
def along_rows(
    x: tl.Tensor,
    w: tl.Tensor,
    group_list: tl.Tensor,
    y: tl.Tensor,
    first: int = 0,
    *,
    counts: bool = False,
    bm: int = 128,
    bn: int = 128,
) -> None:
    """`w` has the weights of the groups from the `first` on."""
    (m, n), start, dealt = y.shape, 0, 0
    across = tl.cdiv(n, bn)
    for g in range(first):
        start = end_of(group_list, g, start, m, counts)
    for g in range(w.shape[0]):
        end = end_of(group_list, first + g, start, m, counts)
        tiles = tl.cdiv(end - start, bm) * across
        for tile in own_tiles(dealt, tiles):
            i, j = tile // across * bm, tile % across * bn
            y[start:end][i : i + bm, j : j + bn] = product(
                x[start:end][i : i + bm], w[g, :, j : j + bn]
            )
        start, dealt = end, dealt + tiles


@tl.kernel("g -> m n!")
def clear_rest(
    group_list: tl.Tensor, y: tl.Tensor, *, counts: bool = False, size: int = 64
) -> None:
    start = 0
    for g in range(group_list.shape[0]):
        start = end_of(group_list, g, start, y.shape[0], counts)
    for i, j in tl.blocks(
        range(start, y.shape[0], size), range(0, y.shape[1], size), independent=True
    ):
        y[i : i + size, j : j + size] = 0


@tl.kernel("m k, k n, g -> g m n", cpu=CPU_TILES)
def along_depth(
    x: tl.Tensor,
    w: tl.Tensor,
    group_list: tl.Tensor,
    y: tl.Tensor,
    *,
    counts: bool = False,
    bm: int = 128,
    bn: int = 128,
) -> None:
    start, across = 0, tl.cdiv(y.shape[2], bn)
    tiles = tl.cdiv(y.shape[1], bm) * across
    for g in range(y.shape[0]):
        end = end_of(group_list, g, start, x.shape[1], counts)
        for tile in own_tiles(g * tiles, tiles):
            i, j = tile // across * bm, tile % across * bn
            y[g, i : i + bm, j : j + bn] = product(
                x[i : i + bm, start:end], w[start:end, j : j + bn]
            )
        start = end
