"""From a token's hidden state to the queries of latent attention, and its entry in the cache."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import (
    Array,
    Updated,
    count_cores,
    empty,
    expect,
    indices,
    shaped,
    type_among,
)
from tileweave.operators._projections import check_tables, check_width
from tileweave.operators._public import public
from tileweave.operators.attn_prologue import kernel
from tileweave.operators.helpers.sequences import write_slots


@public
def attn_prologue(
    x: Array,
    x_scales: Array,
    w_qa: Array,
    w_qa_scales: Array,
    w_qb: Array,
    w_qb_scales: Array,
    w_kv: Array,
    w_kv_scales: Array,
    gamma_q: Array,
    gamma_kv: Array,
    cos: Array,
    sin: Array,
    cache_index: Array,
    cache: Updated,
    eps: float = 1e-6,
) -> tuple[Array, Array, Array]:
    """x [T, H] and the weights [R, H], [N · D, R] and [D, H] are MXFP8. With Q8 for rounding to
    that:

        qr = Q8(bf16(rms(x @ w_qaᵀ, gamma_q)))
        q = rope(qr @ w_qbᵀ)
        cache[cache_index] = Q8(rope(rms(x @ w_kvᵀ, gamma_kv)))

    It gives BF16 q [T, N, D], the codes of qr, and their scales [T, R / 64, 2]. The cache is uint8
    [pages, size, 1, D + D / 16]: E4M3, and then a BF16 scale for each 32. Slot -1 skips its token.
    cos and sin are [T, Dr], for the last channels of each head.
    """
    hidden = _mx.operand("x", x, x_scales)
    tokens, depth = hidden[0].shape
    to_qr = _mx.operand("w_qa", w_qa, w_qa_scales, depth)
    to_kv = _mx.operand("w_kv", w_kv, w_kv_scales, depth)
    r, d = to_qr[0].shape[0], to_kv[0].shape[0]
    check_width("w_qa", w_qa, r)
    check_width("w_kv", w_kv, d, 32)
    to_q = _mx.operand("w_qb", w_qb, w_qb_scales, r)
    expect(to_q[0].shape[0] % d == 0, "w_qb", w_qb, f"have whole heads of {d} rows")
    check_tables(cos, sin, tokens, d)
    slots = indices(cache_index, "cache_index", tokens)
    shaped(cache, "cache", None, None, 1, d + d // 16)
    type_among(cache.dtype, "the type of cache", [tl.u8])
    latent = kernel.project(*hidden, *to_qr, *to_kv)
    entries = empty(x, (tokens, d + d // 16), tl.u8)
    qr, scales, entries = kernel.normalise(
        latent, gamma_q, gamma_kv, cos, sin, entries=entries, eps=eps
    )
    q = kernel.queries(qr, scales, *to_q, cos, sin, d=d)
    write_slots(entries, slots, cache[:, :, 0], blocks=count_cores())
    return q.reshape(tokens, q.shape[1] // d, d), qr, _mx.paired(scales)
