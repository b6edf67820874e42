import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("m k, k n -> m n", cpu=CPU_TILES)
def matmul(a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, bm: int = 128, bn: int = 128) -> None:
    m, n = c.shape
    for i, j in tl.blocks(range(0, m, bm), range(0, n, bn)):
        c[i : i + bm, j : j + bn] = product(a[i : i + bm], b[:, j : j + bn])
