import torch
from torch import Tensor

from tileweave.operators._baselines import widened


def direct(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    return torch.baddbmm(bias, a.flatten(0, 1), b.flatten(0, 1).mT).view(*a.shape[:3], -1)


by_fp32 = widened(direct)
