"""Attention that never holds all scores at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, check_floats, empty, zeros
from tileweave.operators._batches import by_heads, checked, reach
from tileweave.operators._public import gradient_of, public
from tileweave.operators.flash_attn import gradient
from tileweave.operators.flash_attn.launch import Attention


def _attention(
    q: Array,
    k: Array,
    layouts: tuple[str, str | None],
    causal: bool,
    window: Sequence[int],
    *bounds: Any,
) -> Attention:
    check_axes((3, 4), q=q, k=k)
    queries, keys = by_heads(q, layouts[0]), by_heads(k, layouts[1] or layouts[0])
    return Attention(queries, keys, checked(q, k, keys.shape[2], bounds), reach(causal, window))


@public
def flash_attn_metadata(
    q: Array,
    k: Array,
    *,
    causal: bool = False,
    window: Sequence[int] = (-1, -1),
    layout: str = "BNSD",
    kv_layout: str | None = None,
    cu_seqlens_q: Array | None = None,
    q_lengths: Array | None = None,
    cu_seqlens_kv: Array | None = None,
    kv_lengths: Array | None = None,
    block_table: Array | None = None,
    cores: int | None = None,
) -> Array:
    """The `plan` of flash_attn with these arguments. It reads only the shapes of q and k."""
    return _attention(
        q,
        k,
        (layout, kv_layout),
        causal,
        window,
        cu_seqlens_q,
        q_lengths,
        cu_seqlens_kv,
        kv_lengths,
        block_table,
    ).plan(cores)


@public
def flash_attn(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float,
    causal: bool = False,
    window: Sequence[int] = (-1, -1),
    layout: str = "BNSD",
    kv_layout: str | None = None,
    cu_seqlens_q: Array | None = None,
    q_lengths: Array | None = None,
    cu_seqlens_kv: Array | None = None,
    kv_lengths: Array | None = None,
    block_table: Array | None = None,
    cores: int | None = None,
    plan: Array | None = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale · q @ kᵀ) @ v, and with `return_lse` the logarithm of each row's sum.

    Tensors are [B, N, S, D] or [B, S, N, D] by `layout`, or packed [T, N, D] with their cu_seqlens.
    k and v may have a `kv_layout` of their own, and with a block_table have pages in the place of
    B. They may have fewer heads, each serving a run of those of q.

    PyTorch's default for the scale is 1 / sqrt(D). Masks align the last live query with the last
    live key, and `window` is how many keys before and after its own a query sees. A row that is not
    live, or has no score above -inf, gives zeros, and +inf in lse, which is [B, N, S] or [N, T].
    """
    attention = _attention(
        q,
        k,
        (layout, kv_layout),
        causal,
        window,
        cu_seqlens_q,
        q_lengths,
        cu_seqlens_kv,
        kv_lengths,
        block_table,
    )
    check_axes(k.ndim, v=v)
    check_floats(q=q, k=k, v=v)
    shape = by_heads(q, layout).shape
    out, lse = empty(q, (*q.shape[:-1], v.shape[-1])), empty(q, shape[:3], tl.f32)
    out, lse = attention.run(
        by_heads(k, kv_layout or layout),
        by_heads(v, kv_layout or layout),
        attention.plan(cores, plan),
        by_heads(out, layout),
        lse,
        scale,
    )
    out, lse = (out[0].swapaxes(0, 1), lse[0]) if q.ndim == 3 else (by_heads(out, layout), lse)
    return (out, lse) if return_lse else out


@gradient_of(flash_attn, "out", "lse")
def _backward(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    grad_out: Array,
    grad_lse: Array,
    scale: float,
    causal: bool,
    window: Sequence[int],
    layout: str,
    kv_layout: str | None,
    cu_seqlens_q: Array,
    q_lengths: Array,
    cu_seqlens_kv: Array,
    kv_lengths: Array,
    block_table: Array,
) -> tuple[Array, ...]:
    if block_table is not None:
        raise ValueError("flash_attn has no gradient with a block_table; gather the pages first")
    layouts, gradients = (
        (layout, kv_layout or layout, kv_layout or layout),
        tuple(map(zeros, (q, k, v))),
    )
    sequences = checked(q, k, 0, (cu_seqlens_q, q_lengths, cu_seqlens_kv, kv_lengths, None))
    lse, grad_lse = (each[None] if q.ndim == 3 else each for each in (lse, grad_lse))
    gradient.flash_attn_backward(
        *map(by_heads, (q, k, v), layouts),
        *(by_heads(out, layout), lse, by_heads(grad_out, layout), grad_lse),
        *sequences.bounds,
        *map(by_heads, gradients, layouts),
        *(scale, sequences.batch, *reach(causal, window)),
    )
    return gradients
