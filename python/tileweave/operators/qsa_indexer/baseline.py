from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import best


def batched(
    q: Tensor, k: Tensor, positions: Tensor, block_table: Tensor, topk: int, ratio: int, **_: Any
) -> Tensor:
    """For sequences of one length, in which each query sees at least `topk` keys."""
    keys, seen = k[block_table].flatten(1, 3).float(), (positions[:, None] + 1) // ratio
    dots = q.float().view(len(keys), -1, q.shape[2]) @ keys.mT
    scores = dots.relu_().view(*q.shape[:2], -1).sum(1).bfloat16()
    chosen = best(scores.masked_fill_(torch.arange(keys.shape[1]) >= seen, -1), topk)
    tokens = (
        (torch.cat([chosen, seen], 1)[..., None] * ratio + torch.arange(ratio)).flatten(1).int()
    )
    tokens.masked_fill_(tokens > positions[:, None], -1)
    tokens[:, -1] = topk * ratio + (positions + 1) % ratio
    return tokens
