import torch.distributed as dist
from torch import Tensor


def reduced(a: Tensor, b: Tensor) -> Tensor:
    partial = a.float() @ b.float()
    dist.all_reduce(partial)
    return partial.to(a.dtype)
