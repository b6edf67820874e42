import torch
import torch.distributed as dist


def plain(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The best way in plain PyTorch, on gloo. It is timed both eagerly and compiled."""
    rows = a.new_empty(dist.get_world_size() * len(a), a.shape[1])
    dist.all_gather_into_tensor(rows, a)
    return torch.nn.functional.silu(rows.float() @ b.float()).to(a.dtype)
