import torch.distributed as dist
from torch import Tensor


def scattered(a: Tensor, b: Tensor) -> Tensor:
    partial = a.float() @ b.float()
    own = partial.new_empty(len(a) // dist.get_world_size(), b.shape[1])
    dist.reduce_scatter_tensor(own, partial)
    return own.to(a.dtype)
