import math

import tileweave.lang as tl
from tileweave.operators.helpers import softmax
from tileweave.operators.helpers.blocks import quantize_up
from tileweave.operators.helpers.rotary import inverse_rms, rotate_tail


@tl.kernel(
    "s d//16 heads 16: bf16, t d: bf16, s top, s?, s, p dr: f32, heads: f32? -> "
    "s heads//8 d//32 8 32: e4m3, heads//8 d//32 2 room 4: u8!, s heads: f32, s heads: f32",
    cpu={"bq": 128, "bk": 256},
)
def fused_norm_rope_attn_rope_cast_fwd(
    q: tl.Tensor,
    kv: tl.Tensor,
    indices: tl.Tensor,
    lengths: tl.Tensor | None,
    positions: tl.Tensor,
    cos_sin: tl.Tensor,
    sinks: tl.Tensor | None,
    codes: tl.Tensor,
    scales: tl.Tensor,
    maxima: tl.Tensor,
    lse: tl.Tensor,
    scale: float,
    eps: float,
    *,
    d: int,
    dr: int,
    norm: bool,
    bq: int = 8,
    bk: int = 16,
) -> None:
    for s, h in tl.blocks(range(q.shape[0]), range(0, q.shape[2], bq), independent=True):
        count = indices.shape[1] if lengths is None else lengths[s]
        assert 0 <= count <= indices.shape[1], "one of topk_length is out of range"
        assert 0 <= positions[s] < cos_sin.shape[0], "one of positions lies outside cos_sin"
        pairs = tl.arange(dr) >> 1
        cos, sin = [tl.take(cos_sin[positions[s]], at) for at in (pairs, pairs + dr // 2)]
        rows = q[s, 0, h : h + bq].shape[0]
        staged = tl.scratch((rows, d))
        for c in range(d // 16):
            staged[:, 16 * c : 16 * c + 16] = q[s, c, h : h + bq].astype(tl.f32)
        factors = inverse_rms(staged, eps) * scale if norm else scale
        rotate_tail(staged, cos, sin)
        queries = staged.astype(tl.bf16)
        top, weight, total = softmax.start(rows, d)
        for j in range(0, count, bk):
            listed = tl.load(indices[s, :count][j : j + bk])
            seen = (listed >= 0) & (listed < kv.shape[0])
            # What is not seen must still be a row that holds numbers.
            example = tl.where(seen, listed, -1).max(axis=1).item()
            if example >= 0:
                keys = kv[tl.where(seen, listed, example)]
                scores = tl.where(seen, queries @ keys.T * factors, -math.inf)
                top, weight, total = softmax.absorb(top, weight, total, scores, keys.astype(tl.f32))
        maxima[s, h : h + bq] = tl.where(weight != 0, top, -math.inf)
        lse[s, h : h + bq] = tl.where(weight != 0, top + tl.log(weight), math.inf)
        divisor = weight if sinks is None else weight + tl.exp(sinks[h : h + bq].T - top)
        staged[...] = tl.where(weight != 0, total * (1 / divisor), 0)
        rotate_tail(staged, cos, -sin)
        for r in range(rows):
            g, head = divmod(h + r, 8)
            own, exponents = quantize_up(staged[r].reshape(d // 32, 32), tl.e4m3, 1e-4)
            codes[s, g, :, head], scales[g, :, head // 4, s, head % 4] = own, exponents
