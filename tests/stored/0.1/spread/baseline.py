import torch
import torch.distributed as dist


def plain(x: torch.Tensor) -> torch.Tensor:
    """The best way in plain PyTorch, on gloo. It is timed both eagerly and compiled."""
    y = x.clone()
    dist.all_reduce(y)
    return y
