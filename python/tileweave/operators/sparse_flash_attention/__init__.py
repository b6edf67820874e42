"""Attention over the keys that a list names for each query."""

from __future__ import annotations

import math

from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    expect,
    flat,
    integers,
    narrowed,
)
from tileweave.operators._batches import checked
from tileweave.operators._public import public
from tileweave.operators.sparse_flash_attention import kernel


@public
def sparse_flash_attention(
    q: Array,
    kv: Array,
    sparse_indices: Array,
    *,
    scale: float,
    causal: bool = False,
    q_rope: Array | None = None,
    k_rope: Array | None = None,
    sinks: Array | None = None,
    cu_seqlens_q: Array | None = None,
    q_lengths: Array | None = None,
    cu_seqlens_kv: Array | None = None,
    kv_lengths: Array | None = None,
    block_table: Array | None = None,
) -> tuple[Array, Array, Array]:
    """q is [B, S, N, D] or [T, N, D]. kv has one head, which is both the keys and the values.

    The indices [..., 1, K] end at the first -1, or after as many as the query can see keys. Those
    that it cannot see are skipped.

    It also gives each row's greatest score and its sum below that, as [B, 1, S, N] or [1, T, N].
    Both include the FP32 `sinks` [N]. Sequences lie as for flash_attn with layout="BSND".
    """
    check_axes((3, 4), q=q, kv=kv)
    check_floats(q=q, kv=kv, q_rope=q_rope, k_rope=k_rope)
    indices, leading = integers(sparse_indices, "sparse_indices"), tuple(q.shape[:-2])
    expect(
        kv.shape[-2] == 1 and math.prod(kv.shape[:-1]) < 1 << 31,
        "kv",
        kv,
        "have one head, and under 2^31 rows",
    )
    expect(
        indices is not None and tuple(indices.shape[:-1]) == (*leading, 1),
        "sparse_indices",
        indices,
        f"start with {[*leading, 1]}",
    )
    expect(
        (q_rope is None) == (k_rope is None), "k_rope", k_rope, "be given if and only if q_rope is"
    )
    for name, rope, x in (("q_rope", q_rope, q), ("k_rope", k_rope, kv)):
        expect(
            rope is None or rope.shape[:-1] == x.shape[:-1],
            name,
            rope,
            f"start with {list(x.shape[:-1])}",
        )
    sequences = checked(
        q, kv, kv.shape[-3], (cu_seqlens_q, q_lengths, cu_seqlens_kv, kv_lengths, block_table)
    )
    out, maxima, sums = kernel.sparse_flash_attention(
        flat(q, 2),
        flat(q_rope, 2),
        flat(kv, 1),
        flat(k_rope, 1),
        flat(indices, 1),
        sinks,
        *sequences.bounds,
        narrowed(sequences.table),
        scale=scale,
        sequences=sequences.batch,
        s=q.shape[-3],
        ps=kv.shape[-3],
        capacity=sequences.capacity,
        causal=bool(causal),
        r=0 if q_rope is None else q_rope.shape[-1],
    )
    shape = (*leading[:-1], 1, *q.shape[-3:-1])
    return out.reshape(q.shape), maxima.reshape(shape), sums.reshape(shape)
