import torch
import torch.distributed as dist
from torch import Tensor


def exchanged(x: Tensor, counts: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    received = torch.empty_like(counts)
    dist.all_to_all_single(received, counts)
    sent, coming = counts.tolist(), received.tolist()
    out = x.new_empty(sum(coming), x.shape[1])
    dist.all_to_all_single(out, x[: sum(sent)], coming, sent)
    return out, received
