import tileweave.lang as tl
from tileweave.operators import _mx

GROUP = 512


@tl.kernel(
    "m h, m g, m (h+255)//256: f32, n h, n g, (h+255)//256 n: f32, n? -> m n",
    cpu={"bm": 512, "bn": 512},
)
def dual_level_quant_matmul(
    a: tl.Tensor,
    a_scales: tl.Tensor,
    a_outer: tl.Tensor,
    b: tl.Tensor,
    b_scales: tl.Tensor,
    b_outer: tl.Tensor,
    bias: tl.Tensor | None,
    c: tl.Tensor,
    *,
    bm: int = 64,
    bn: int = 64,
) -> None:
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        out = c[i : i + bm, j : j + bn]
        total = tl.zeros(out.shape)
        for g in range(a_outer.shape[1]):
            part = _mx.matmul(a, a_scales, b, b_scales, (i, j, g * GROUP), (bm, bn, GROUP))
            total = part * a_outer[i : i + bm, g].T * b_outer[g, j : j + bn] + total
        out[...] = total if bias is None else total + bias[j : j + bn]
