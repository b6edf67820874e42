from typing import Any

import torch
from torch import Tensor


def gathered(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    kv_lengths: Tensor,
    scale: float,
    value_width: int,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """For one query in each sequence."""
    keys = cache[block_table].flatten(1, 3).float()
    dead = torch.arange(keys.shape[1]) >= kv_lengths[:, None]
    keys.masked_fill_(dead[..., None], 0)
    scores = (q.float() * scale @ keys.mT).masked_fill_(dead[:, None], -torch.inf)
    out = scores.softmax(-1) @ keys[..., :value_width]
    return out.transpose(0, 1).to(q.dtype), scores.logsumexp(-1).T


def looped(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    kv_lengths: Tensor,
    scale: float,
    value_width: int,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    outs, sums = [], []
    for queries, pages, length in zip(
        q.float() * scale, block_table, kv_lengths.tolist(), strict=True
    ):
        keys = (
            cache.index_select(0, pages[: -(-length // cache.shape[1])])
            .flatten(0, 2)[:length]
            .float()
        )
        scores = queries @ keys.T
        outs.append(scores.softmax(-1) @ keys[:, :value_width])
        sums.append(scores.logsumexp(-1))
    return torch.stack(outs, 1).to(q.dtype), torch.stack(sums, 1)
