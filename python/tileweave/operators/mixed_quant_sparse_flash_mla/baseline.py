from typing import Any

import torch
from torch import Tensor

from tileweave.operators._baselines import decoded


def _values(pool: Tensor, slots: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    rows = pool.flatten(0, 2).index_select(0, slots.flatten())
    scales = rows[:, width:].view(torch.bfloat16).float()
    values = decoded(rows[:, :width].view(dtype), dtype == torch.uint8).view(*scales.shape, -1)
    return values.mul_(scales[..., None]).view(len(slots), slots.shape[2], -1)


def _attend(q: Tensor, sinks: Tensor, own: slice, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """It takes the lists to be full."""
    d = q.shape[2]
    main = _values(given["cache"], given["sparse_indices"][own], d, torch.float8_e4m3fn)
    more = _values(given["cmp_cache"], given["cmp_sparse_indices"][own], d // 2, torch.uint8)
    keys = torch.cat([main, more], 1)
    scores = q[own].float() * d**-0.5 @ keys.mT
    lse = torch.logaddexp(scores.logsumexp(-1), sinks)
    return (scores.sub_(lse[..., None]).exp_() @ keys).to(q.dtype), lse[None]


def gathered(q: Tensor, sinks: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    return _attend(q, sinks, slice(None), given)


def looped(q: Tensor, sinks: Tensor, **given: Any) -> tuple[Tensor, Tensor]:
    results = [_attend(q, sinks, slice(t, t + 2), given) for t in range(0, len(q), 2)]
    return torch.cat([each[0] for each in results]), torch.cat([each[1] for each in results], 1)
