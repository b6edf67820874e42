import torch.distributed as dist
from torch import Tensor


def gathered(a: Tensor, b: Tensor) -> Tensor:
    whole = a.new_empty(dist.get_world_size() * len(a), a.shape[1])
    dist.all_gather_into_tensor(whole, a)
    return (whole.float() @ b.float()).to(a.dtype)
