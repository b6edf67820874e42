"""Kimi Delta Attention: linear attention with a delta rule, and a decay for each key channel."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    empty,
    expect,
    integers,
    like,
)
from tileweave.operators._batches import by_heads, count
from tileweave.operators._public import public
from tileweave.operators.flash_kda import kernel
from tileweave.operators.helpers import planner


@public
def flash_kda_metadata(
    v: Array, *, layout: str = "BNSD", cu_seqlens: Array | None = None, cores: int | None = None
) -> Array:
    """The `plan` of flash_kda. It reads only the shape of v."""
    check_axes((3, 4), v=v)
    starts = integers(cu_seqlens, "cu_seqlens")
    batch, (_, heads, s, dv) = count(starts, "cu_seqlens", v, "v"), by_heads(v, layout).shape
    lengths = empty(v, [batch], tl.i64)
    lengths[...] = s if starts is None else like(v, starts[1:] - starts[:-1])
    inner = heads * -(-dv // kernel.flash_kda.defaults["bv"])
    return planner.make_plan(lengths, cores, inner=inner, grain=8, least=1, cuts=False)


@public
def flash_kda(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    a_log: Array,
    dt_bias: Array,
    initial_state: Array | None = None,
    *,
    scale: float | None = None,
    lower_bound: float = -5.0,
    layout: str = "BNSD",
    cu_seqlens: Array | None = None,
    plan: Array | None = None,
) -> tuple[Array, Array]:
    """Gives the output, shaped like v, and the final FP32 state [B, N, Dv, D]. Each token does

        S ← S · diag(exp(lower_bound · sigmoid(exp(a_log) · (g + dt_bias))))
        S ← S + sigmoid(beta) · (v - S k) kᵀ
        out = scale · S q

    with q and k normalised. Tensors lie as for flash_attn, and beta has no channels. q and k may
    have fewer heads. a_log is [N], and dt_bias [N, D]. The scale is 1 / sqrt(D) by default.
    """
    check_axes((3, 4), q=q)
    check_axes(q.ndim, k=k, v=v, g=g)
    check_axes(q.ndim - 1, beta=beta)
    check_floats(q=q, k=k, v=v)
    expect(-5 <= lower_bound <= 0, "lower_bound", lower_bound, "be from -5 to 0")
    starts, packs = integers(cu_seqlens, "cu_seqlens"), q.ndim == 3
    batch = count(starts, "cu_seqlens", q, "q")
    plan = flash_kda_metadata(v, layout=layout, cu_seqlens=starts) if plan is None else plan
    q, k, v, g, beta, out = (
        by_heads(x, layout) for x in (q, k, v, g, beta[..., None], empty(v, v.shape))
    )
    heads, d = v.shape[1], q.shape[3]
    expect(
        heads % max(q.shape[1], 1) == 0,
        "the number of v's heads",
        heads,
        f"be a multiple of that of q, {q.shape[1]}",
    )
    final = empty(v, (batch, heads, v.shape[3], d), tl.f32)
    out, final = kernel.flash_kda(
        q,
        k,
        v,
        g,
        beta[..., 0],
        a_log,
        dt_bias,
        initial_state,
        starts,
        plan,
        out,
        final,
        max(d, 1) ** -0.5 if scale is None else scale,
        lower_bound,
        blocks=planner.cores_of(plan),
    )
    return out[0].swapaxes(0, 1) if packs else by_heads(out, layout), final
