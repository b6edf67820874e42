import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES, product


@tl.kernel("m k, k n -> m n", cpu=CPU_TILES)
def quant_matmul(
    a: tl.Tensor,
    b: tl.Tensor,
    c: tl.Tensor,
    scale: float,
    *,
    hifloat8: bool = False,
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
) -> None:
    if hifloat8:
        a, b = a.view(tl.hif8), b.view(tl.hif8)
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        c[i : i + bm, j : j + bn] = (
            product(a[i : i + bm], b[:, j : j + bn], bk, takes_integers=True) * scale
        )
