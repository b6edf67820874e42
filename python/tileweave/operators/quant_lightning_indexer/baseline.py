from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import best, mx


def looped(q: Tensor, weights: Tensor, topk: int, **given: Any) -> tuple[Tensor, ...]:
    """For full sequences of one length, without a mask or candidates."""
    table, parts = given["block_table"], []
    queries = mx(q.flatten(0, 1), given["q_scales"].flatten(0, 1)).view(
        len(table), -1, 2 * q.shape[2]
    )
    for own, factors, pages in zip(queries, weights.chunk(len(table)), table, strict=True):
        keys = mx(given["k"][pages].flatten(0, 2), given["k_scales"][pages].flatten(0, 2))
        dots = (own @ keys.T).relu_().view(*factors.shape, -1)
        parts.append((factors[:, None] @ dots).bfloat16())
    scores = torch.cat(parts)
    chosen = best(scores, topk)
    none = torch.zeros(len(q), 1, 1, dtype=torch.int32)
    return chosen.int(), scores.gather(2, chosen), none[..., :0], none[..., 0]
