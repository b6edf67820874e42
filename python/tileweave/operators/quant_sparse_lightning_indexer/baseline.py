from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import best, mx


def looped(
    q: Tensor, k: Tensor, weights: Tensor, candidates: Tensor, topk: int, **given: Any
) -> tuple[Tensor, Tensor]:
    """For full lists of distinct blocks that are all seen."""
    tables = given["block_table"].repeat_interleave(len(q) // len(given["block_table"]), 0)
    listed, size, parts = candidates[:, 0].long(), k.shape[1], []
    slots = tables.gather(1, listed // size) * size + listed % size
    queries = mx(q.flatten(0, 1), given["q_scales"].flatten(0, 1)).view(*q.shape[:2], -1)
    for own, factors, at in zip(queries, weights, slots, strict=True):
        rows = k.flatten(0, 1).index_select(0, at)
        keys = mx(rows[:, :512].reshape(-1, 64), rows[:, 512:].reshape(-1, 4))
        parts.append((factors @ (own @ keys.T).relu_()).bfloat16())
    scores = torch.stack(parts)[:, None]
    chosen = best(scores, topk)
    return (candidates.gather(2, chosen // 8) * 8 + chosen % 8).int(), scores.gather(2, chosen)
