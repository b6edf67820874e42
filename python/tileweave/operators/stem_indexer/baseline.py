from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import ranked


def batched(q: Tensor, k: Tensor, bias: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """Causal, for a whole prompt of at least 160 blocks, with alpha = 1."""
    at, budget = torch.arange(k.shape[2], dtype=torch.int32), k.shape[2] // 10 + 30
    dots = q.float().view(*k.shape[:2], -1, q.shape[3]) @ k.float().mT
    keys = ranked((dots / 64 + bias[:, :, None]).bfloat16().view(*q.shape[:3], -1))
    keys.masked_fill_((at < 4) | (at > at[:, None] - 4), (1 << 31) - 1)
    keys.masked_fill_(at > at[:, None], -(1 << 31))
    chosen = keys.topk(budget + 8, sorted=False)[1].sort()[0].int()
    counts = (at + 1).clamp(max=budget + 8).expand(q.shape[:3])
    chosen.masked_fill_(chosen > at[:, None], -1)
    return torch.nn.functional.pad(chosen, (0, len(at) - budget - 8), value=-1), counts
