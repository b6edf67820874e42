from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tileweave.operators._baselines import mx


def exchanged(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, bias: Tensor, out_dtype: Any
) -> Tensor:
    own = torch.cat([a.view(torch.uint8), a_scales.flatten(1)], 1)
    parts = torch.empty_like(own)
    dist.all_to_all_single(parts, own)
    values = mx(parts[:, : a.shape[1]].view(a.dtype), parts[:, a.shape[1] :])
    rows = torch.cat(values.chunk(dist.get_world_size()), 1)
    return torch.addmm(bias, rows, mx(b, b_scales).T).to(out_dtype)
