import torch
from torch import Tensor


def plain(x: Tensor, gamma: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    rstd = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    return (x * rstd * gamma).to(x.dtype), rstd
