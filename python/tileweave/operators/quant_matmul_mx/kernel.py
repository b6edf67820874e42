import tileweave.lang as tl
from tileweave.operators import _mx


@tl.kernel("p q, m groups, r s, n groups, n? -> m n", cpu=_mx.CPU_TILES)
def quant_matmul_mx(
    a: tl.Tensor,
    a_scales: tl.Tensor,
    b: tl.Tensor,
    b_scales: tl.Tensor,
    bias: tl.Tensor | None,
    c: tl.Tensor,
    *,
    transposed: tuple[bool, bool] = (False, False),
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
) -> None:
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        total = _mx.product((a, a_scales), (b, b_scales), (i, j), (bm, bn, bk), transposed)
        c[i : i + bm, j : j + bn] = total if bias is None else total + bias[j : j + bn]
