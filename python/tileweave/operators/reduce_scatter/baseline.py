import torch
import torch.distributed as dist
from torch import Tensor

from tileweave.operators._baselines import HIFLOAT8
from tileweave.operators._references import to_hifloat8

# The top 13 bits of a float decide its code.
_KEYS = (torch.arange(1 << 13, dtype=torch.int32) << 19).view(torch.float32)
_CODES = torch.from_numpy(to_hifloat8(_KEYS.numpy()))


def exchanged(x: Tensor, op: str) -> Tensor:
    parts = torch.empty_like(x[0])
    dist.all_to_all_single(parts, x[0])
    total = (
        HIFLOAT8.index_select(0, parts.view(torch.uint8).int())
        .view(dist.get_world_size(), -1)
        .sum(0)
    )
    return _CODES.index_select(0, total.view(torch.int32) >> 19 & 0x1FFF)[None]
