import tileweave.lang as tl

# The cube core's buffers hold 128 × 128 floats. A CPU packs b once for each tile, so it wants many
# rows.
CPU_TILES = {"bm": 512, "bn": 512, "bk": 1024}


def product(a: tl.Tensor, b: tl.Tensor, bk: int) -> tl.Tile:
    """Of some rows and some columns, over all of K."""
    assert not a.dtype.is_integer, "the factors must be floats"
    total = tl.zeros((a.shape[0], b.shape[1]))
    for k in range(0, a.shape[1], bk):
        total += a[:, k : k + bk] @ b[k : k + bk, :]
    return total


@tl.kernel("m k, k n -> m n", cpu=CPU_TILES)
def matmul(
    a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, bm: int = 128, bn: int = 128, bk: int = 128
) -> None:
    """a @ b, summed in FP32."""
    m, n = c.shape
    for i, j in tl.blocks(range(0, m, bm), range(0, n, bn)):
        c[i : i + bm, j : j + bn] = product(a[i : i + bm], b[:, j : j + bn], bk)
