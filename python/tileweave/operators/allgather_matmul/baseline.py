import torch.distributed as dist
from torch import Tensor


def gathered(a: Tensor, b: Tensor) -> Tensor:
    whole = a.new_empty(dist.get_world_size() * len(a), a.shape[1])
    work = dist.all_gather_into_tensor(whole, a, async_op=True)
    weight = b.float()
    work.wait()
    return (whole.float() @ weight).to(a.dtype)
