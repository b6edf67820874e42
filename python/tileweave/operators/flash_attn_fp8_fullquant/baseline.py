from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import fp8_attention


def chunked(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, q_scales: Tensor, v_scales: Tensor, **given: Any
) -> Tensor:
    """Causal, for full sequences with a query for each key. It skips masked steps."""
    (batch, heads, s, d), groups = q.shape, k_cache.shape[1]
    k, v = (x[given["block_table"]].transpose(1, 2) for x in (k_cache, v_cache))
    k_scales = k[:, :, :, d:].flatten(3).view(torch.float32).flatten(2)
    k, v = (x[:, :, :, :d].view(q.dtype).float().flatten(2, 3) for x in (k, v))
    k *= k_scales[..., None]
    queries = (q.float() * (q_scales * d**-0.5)[..., None]).unflatten(1, (groups, -1))
    mask, parts = torch.full((2 * d, 2 * d), -torch.inf).triu(1).repeat(heads // groups, 1), []
    for end in range(2 * d, s + 1, 2 * d):
        scores = queries[:, :, :, end - 2 * d : end].flatten(2, 3) @ k[:, :, :end].mT
        scores[..., -2 * d :] += mask
        out = fp8_attention(scores, v[:, :, :end], 2 * d)[0] * v_scales[:, None, None]
        parts.append(out.half().view(batch, heads, 2 * d, d))
    return torch.cat(parts, 2)
