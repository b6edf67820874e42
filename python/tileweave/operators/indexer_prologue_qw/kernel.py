import tileweave.lang as tl
from tileweave.operators._projections import CPU_TILES, heads_in, rotated_heads
from tileweave.operators.helpers.blocks import quantize_up


@tl.kernel(
    "t r, t g, n r, n g, t h, heads h, t dr, t dr -> t n//2: u8, t n//32: u8, t heads: f32",
    cpu=CPU_TILES,
)
def indexer_prologue_qw(
    qr: tl.Tensor,
    qr_scales: tl.Tensor,
    w_qb: tl.Tensor,
    w_qb_scales: tl.Tensor,
    x: tl.Tensor,
    w_w: tl.Tensor,
    cos: tl.Tensor,
    sin: tl.Tensor,
    q: tl.Tensor,
    scales: tl.Tensor,
    w: tl.Tensor,
    softmax_scale: float,
    *,
    d: int,
    dr: int,
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
    rows: int = 16,
) -> None:
    tokens, width = x.shape[0], heads_in(d, bn) * d
    for i, j in tl.blocks(range(0, tokens, bm), range(0, w_qb.shape[0], width), independent=True):
        factors = (qr, qr_scales), (w_qb, w_qb_scales)
        heads = rotated_heads(*factors, (cos, sin), (i, j // d), d, (bm, bn, bk), rows)
        for r in range(0, heads.shape[0], rows):
            codes, exponents = quantize_up(heads[r : r + rows], tl.e2m1x2)
            q[i : i + bm, j // 2 : j // 2 + width // 2][r : r + rows] = codes.view(tl.u8)
            scales[i : i + bm, j // 32 : j // 32 + width // 32][r : r + rows] = exponents
    for i, j in tl.blocks(range(0, tokens, 64), range(0, w.shape[1], 64)):
        w[i : i + 64, j : j + 64] = x[i : i + 64] @ w_w[j : j + 64].T * softmax_scale
