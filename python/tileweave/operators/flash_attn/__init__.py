"""Attention that never holds all scores at once."""

import math
from typing import Any

import numpy as np

from tileweave.operators.flash_attn import kernel


def _lengths(given: Any, like: Any, name: str) -> Any:
    if given is None:
        return np.full(like.shape[0], like.shape[2], np.int32)
    values = np.asarray(given)
    if values.size and values.dtype.kind not in "iu":
        raise TypeError(f"flash_attn: {name} holds {values.dtype}, but must hold integers")
    return values.clip(-1, np.iinfo(np.int32).max).astype(np.int32)


def flash_attn(
    q: Any,
    k: Any,
    v: Any,
    *,
    scale: float = 1.0,
    causal: bool = False,
    q_lengths: Any = None,
    kv_lengths: Any = None,
    return_lse: bool = False,
) -> Any:
    """softmax(scale · q @ kᵀ) @ v, for tensors of shape [batch, heads, positions, channels].

    k and v may have fewer heads, each serving a run of those of q. The lengths say how many
    positions of each sequence are live. A causal mask aligns the last query with the last key. A
    row that is not live, or sees no key, gives zeros, and +inf as the logarithm of its sum.
    """
    if not q.ndim == k.ndim == v.ndim == 4 or q.shape[1] % max(k.shape[1], 1):
        shapes = ", ".join(str(list(x.shape)) for x in (q, k, v))
        raise ValueError(
            f"flash_attn: the shapes are {shapes}, but must have 4 axes, and q a multiple of the "
            "heads of k"
        )
    lengths = _lengths(q_lengths, q, "q_lengths"), _lengths(kv_lengths, k, "kv_lengths")
    # With a block for each tile, the threads work on the same head.
    blocks = max(math.prod(q.shape[:2]) * -(-q.shape[2] // kernel.CPU_TILES["bq"]), 1)
    out, lse = kernel.flash_attn(q, k, v, *lengths, scale=scale, causal=bool(causal), blocks=blocks)
    return (out, lse) if return_lse else out
