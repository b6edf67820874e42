from typing import Any

import torch
from torch import Tensor


def grouped(x: Tensor, w: Tensor, group_list: Tensor, **_: Any) -> Tensor:
    return torch._grouped_mm(x, w, group_list.int())


def looped(x: Tensor, w: Tensor, group_list: Tensor, **_: Any) -> Tensor:
    parts = x.float().tensor_split(group_list[:-1].tolist())
    return torch.cat([rows @ weight.float() for rows, weight in zip(parts, w, strict=True)]).to(
        x.dtype
    )
