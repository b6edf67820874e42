"""Kimi Delta Attention for a few drafted tokens, which records its updates of the state."""

from __future__ import annotations

from tileweave.operators._arrays import (
    Array,
    Updated,
    check_axes,
    check_floats,
    empty,
    expect,
    integers,
    shaped,
)
from tileweave.operators._batches import by_heads, count, scale_for
from tileweave.operators._public import public
from tileweave.operators.fused_recurrent_kda_replayssm import kernel


@public
def fused_recurrent_kda_replayssm(
    qkv: Array,
    g: Array,
    beta: Array,
    a_log: Array,
    dt_bias: Array,
    checkpoint: Array,
    u: Updated,
    k: Updated,
    decay: Updated,
    *,
    scale: float | None = None,
    lower_bound: float = -5.0,
    cu_seqlens: Array | None = None,
) -> Array:
    """The recurrence of flash_kda, from the FP32 checkpoint [B, N, D, D], which stays as it is.

    qkv joins those three as [B, S, 3 · N · D], [B, 3 · N, S, D] or [T, 3 · N · D]. g and the result
    are then [B, S, N, D], [B, N, S, D] or [T, N, D], and beta has one channel.

    Token i of sequence b writes row [b, i] of the records [B, S, N, D], for kda_commit: FP16 u and
    k, and the FP32 decay. Other rows stay as they are. The scale is 1 / sqrt(D) by default.
    """
    check_axes((2, 3, 4), qkv=qkv)
    check_axes(4, checkpoint=checkpoint)
    check_floats(qkv=qkv, g=g, beta=beta)
    expect(-5 <= lower_bound <= 0, "lower_bound", lower_bound, "be from -5 to 0")
    _, heads, _, d = checkpoint.shape
    layout, starts = "BNSD" if qkv.ndim == 4 else "BSND", integers(cu_seqlens, "cu_seqlens")
    if qkv.ndim < 4:
        shaped(qkv, "qkv", *qkv.shape[:-1], 3 * heads * d)
        qkv = qkv.reshape(*qkv.shape[:-1], 3 * heads, d)
    check_axes(qkv.ndim, g=g, beta=beta)
    shaped(checkpoint, "checkpoint", count(starts, "cu_seqlens", qkv, "qkv"), heads, d, d)
    shaped(beta, "beta", *g.shape[:-1], 1)
    joined, gates, strengths, out = (by_heads(x, layout) for x in (qkv, g, beta, empty(g, g.shape)))
    out = kernel.fused_recurrent_kda_replayssm(
        *(joined, gates, strengths[..., 0], a_log, dt_bias, checkpoint, starts, out, u, k, decay),
        *(scale_for(scale, d), lower_bound),
    )[0]
    return out[0].swapaxes(0, 1) if g.ndim == 3 else by_heads(out, layout)
