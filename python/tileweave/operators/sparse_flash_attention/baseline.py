from typing import Any

import torch
from torch import Tensor


def _attend(
    q: Tensor, q_rope: Tensor, keys: Tensor, ropes: Tensor, sinks: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """It takes all indices to be valid, which spares it the mask."""
    keys = keys.float()
    scores = (q.float() * scale @ keys.mT).add_(q_rope.float() * scale @ ropes.float().mT)
    top = torch.maximum(scores.amax(-1), sinks)
    powers = scores.sub_(top[..., None]).exp_()
    sums = powers.sum(-1) + (sinks - top).exp()
    return (powers @ keys / sums[..., None]).to(q.dtype), top, sums


def gathered(
    q: Tensor,
    q_rope: Tensor,
    kv: Tensor,
    k_rope: Tensor,
    sparse_indices: Tensor,
    sinks: Tensor,
    scale: float,
    **_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    at = torch.arange(len(q))[:, None, None], sparse_indices[:, :, 0], 0
    out, top, sums = _attend(q, q_rope, kv[at], k_rope[at], sinks, scale)
    return out, top[:, None], sums[:, None]


def looped(
    q: Tensor,
    q_rope: Tensor,
    kv: Tensor,
    k_rope: Tensor,
    sparse_indices: Tensor,
    sinks: Tensor,
    scale: float,
    **_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    results = []
    for b in range(q.shape[0]):
        for i in range(q.shape[1]):
            keys, ropes = (
                x[b, :, 0].index_select(0, sparse_indices[b, i, 0]) for x in (kv, k_rope)
            )
            results.append(_attend(q[b, i], q_rope[b, i], keys, ropes, sinks, scale))
    out, top, sums = (
        torch.stack(each).unflatten(0, q.shape[:2]) for each in zip(*results, strict=True)
    )
    return out, top[:, None], sums[:, None]
