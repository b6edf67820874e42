from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tileweave.operators._baselines import mx


def gathered(
    a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, bias: Tensor, out_dtype: Any
) -> Tensor:
    own = torch.cat([a.view(torch.uint8), a_scales.flatten(1)], 1)
    whole = own.new_empty(dist.get_world_size() * len(a), own.shape[1])
    dist.all_gather_into_tensor(whole, own)
    rows = mx(whole[:, : a.shape[1]].view(a.dtype), whole[:, a.shape[1] :])
    return torch.addmm(bias, rows, mx(b, b_scales).T).to(out_dtype)
