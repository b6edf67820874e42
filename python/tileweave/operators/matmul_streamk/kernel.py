import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


def leftover(c: tl.Tensor, cores: int, bm: int, bn: int) -> tuple[int, int]:
    """The number of tiles in whole rounds, and of the others."""
    tiles = tl.cdiv(c.shape[0], bm) * tl.cdiv(c.shape[1], bn)
    return tiles - tiles % cores, tiles % cores


def corner(c: tl.Tensor, tile: int, bm: int, bn: int) -> tuple[int, int]:
    across = tl.cdiv(c.shape[1], bn)
    return tile // across * bm, tile % across * bn


@tl.kernel("m k, k n -> m n, cores 2 bm bn: f32!", cpu={**CPU_TILES, "step": 256})
def multiply(
    a: tl.Tensor,
    b: tl.Tensor,
    c: tl.Tensor,
    partial: tl.Tensor,
    *,
    bm: int = 128,
    bn: int = 128,
    step: int = 64,
) -> None:
    cores, steps = partial.shape[0], max(tl.cdiv(a.shape[1], step), 1)
    whole, rest = leftover(c, cores, bm, bn)
    for core in tl.blocks(range(cores), independent=True):
        for tile in range(core, whole, cores):
            i, j = corner(c, tile, bm, bn)
            c[i : i + bm, j : j + bn] = product(a[i : i + bm], b[:, j : j + bn])
        # There are fewer tiles left than cores, so a core's steps lie in two at most.
        first, last = core * rest * steps // cores, (core + 1) * rest * steps // cores
        for tile in range(first // steps, tl.cdiv(last, steps)):
            i, j = corner(c, whole + tile, bm, bn)
            begin, end = max(first - tile * steps, 0) * step, (last - tile * steps) * step
            part = product(a[i : i + bm, begin:end], b[begin:end, j : j + bn])
            partial[core, tile - first // steps, : part.shape[0], : part.shape[1]] = part


@tl.kernel("cores 2 bm bn: f32 -> m n!")
def add_up(
    partial: tl.Tensor, c: tl.Tensor, steps: int, *, bm: int, bn: int, rows: int = 32
) -> None:
    cores = partial.shape[0]
    whole, rest = leftover(c, cores, bm, bn)
    for tile, r in tl.blocks(range(rest), range(0, bm, rows), independent=True):
        i, j = corner(c, whole + tile, bm, bn)
        out = c[i : i + bm, j : j + bn][r : r + rows]
        total = tl.zeros(out.shape)
        for core in range(cores):
            first, last = core * rest * steps // cores, (core + 1) * rest * steps // cores
            if max(first, tile * steps) < min(last, (tile + 1) * steps):
                total += partial[core, tile - first // steps, r : r + out.shape[0], : out.shape[1]]
        out[...] = total
