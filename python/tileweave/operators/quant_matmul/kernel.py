import tileweave.lang as tl
from tileweave.operators._tiles import CPU_TILES


@tl.kernel("m k, k n, 1: f32, 1: f32 -> m n", cpu=CPU_TILES)
def quant_matmul(
    a: tl.Tensor,
    b: tl.Tensor,
    a_scale: tl.Tensor,
    b_scale: tl.Tensor,
    c: tl.Tensor,
    *,
    hifloat8: bool = False,
    bm: int = 64,
    bn: int = 64,
) -> None:
    scale = a_scale[0] * b_scale[0]
    if hifloat8:
        a, b = a.view(tl.hif8), b.view(tl.hif8)
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        c[i : i + bm, j : j + bn] = a[i : i + bm] @ b[:, j : j + bn] * scale
