import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._projections import CPU_TILES, heads_in, rotated_heads
from tileweave.operators.helpers.blocks import quantize_up
from tileweave.operators.helpers.rotary import inverse_rms, rotate_tail

#: A block's greatest magnitude counts as at least this.
LEAST = 1e-4


@tl.kernel("t h, t g, r h, r g, d h, d g -> t r+d: f32", cpu=_mx.CPU_TILES)
def project(
    x: tl.Tensor,
    x_scales: tl.Tensor,
    w_qa: tl.Tensor,
    w_qa_scales: tl.Tensor,
    w_kv: tl.Tensor,
    w_kv_scales: tl.Tensor,
    latent: tl.Tensor,
    *,
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
) -> None:
    r = w_qa.shape[0]
    for w, out in (((w_qa, w_qa_scales), latent[:, :r]), ((w_kv, w_kv_scales), latent[:, r:])):
        for i, j in tl.blocks(range(0, x.shape[0], bm), range(0, out.shape[1], bn)):
            out[i : i + bm, j : j + bn] = _mx.product((x, x_scales), w, (i, j), (bm, bn, bk))


@tl.kernel("t r+d: f32, r, d, t dr, t dr -> t r: e4m3, t r//32: u8, t d+d//16: u8", cpu={"rows": 8})
def normalise(
    latent: tl.Tensor,
    gamma_q: tl.Tensor,
    gamma_kv: tl.Tensor,
    cos: tl.Tensor,
    sin: tl.Tensor,
    qr: tl.Tensor,
    scales: tl.Tensor,
    entries: tl.Tensor,
    eps: float,
    *,
    r: int,
    d: int,
    dr: int,
    rows: int = 2,
) -> None:
    for i in tl.blocks(range(0, latent.shape[0], rows)):
        q, kv = latent[i : i + rows, :r], latent[i : i + rows, r : r + d]
        normed = (q * inverse_rms(q, eps) * gamma_q).astype(tl.bf16)
        qr[i : i + rows], scales[i : i + rows] = quantize_up(normed, tl.e4m3, LEAST)
        keys = tl.scratch(kv.shape)
        keys[...] = kv * inverse_rms(kv, eps) * gamma_kv
        rotate_tail(keys, cos[i : i + rows], sin[i : i + rows])
        codes, exponents = quantize_up(keys, tl.e4m3, LEAST)
        entries[i : i + rows, :d].view(tl.e4m3)[...] = codes
        entries[i : i + rows, d:].view(tl.bf16)[...] = exponents.view(tl.e8m0).astype(tl.f32)


@tl.kernel("t r, t g, n r, n g, t dr, t dr -> t n: bf16", cpu=CPU_TILES)
def queries(
    qr: tl.Tensor,
    scales: tl.Tensor,
    w_qb: tl.Tensor,
    w_qb_scales: tl.Tensor,
    cos: tl.Tensor,
    sin: tl.Tensor,
    q: tl.Tensor,
    *,
    d: int,
    dr: int,
    bm: int = 64,
    bn: int = 64,
    bk: int = 128,
    rows: int = 8,
) -> None:
    width = heads_in(d, bn) * d
    for i, j in tl.blocks(range(0, q.shape[0], bm), range(0, q.shape[1], width)):
        factors = (qr, scales), (w_qb, w_qb_scales)
        heads = rotated_heads(*factors, (cos, sin), (i, j // d), d, (bm, bn, bk), rows)
        for r in range(0, heads.shape[0], rows):
            q[i : i + bm, j : j + width][r : r + rows] = heads[r : r + rows]
