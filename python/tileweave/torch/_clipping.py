"""Gradient clipping for models with sharded layers."""

import torch
from torch import Tensor, nn

from tileweave.torch._operators import sum_over_ranks
from tileweave.torch._sharded import ShardedLayer


@torch.no_grad()
def clip_grad_norm_(model: nn.Module, max_norm: float) -> Tensor:
    """Clips by the 2-norm of the whole model's gradient, and returns that norm. Collective.

    PyTorch's own function would see only this rank's shards, and so scale each rank differently.
    """
    squares: dict[str, Tensor] = {}  # Of the shards, by group.
    counted: set[int] = set()
    for layer in model.modules():
        if not isinstance(layer, ShardedLayer):
            continue
        for name, shard in layer._shards.items():
            parameter, group_name = getattr(layer, name), layer._place[0]
            if name in layer._frozen or parameter.grad is None or id(parameter) in counted:
                continue
            counted.add(id(parameter))
            own = parameter.grad.float().square()
            if layer._overlaps:
                held = torch.zeros(shard.total)
                held[shard.runs[0].start : shard.runs[0].stop] = 1
                own /= sum_over_ranks(held, group_name)[shard.runs[0].start]
            squares[group_name] = own.sum() + squares.get(group_name, 0)
    total = torch.zeros(())
    for group_name, own in squares.items():
        total += sum_over_ranks(own, group_name)
    for parameter in model.parameters():
        if parameter.grad is not None and id(parameter) not in counted:
            total += parameter.grad.float().square().sum()
    nn.utils.clip_grads_with_norm_(model.parameters(), max_norm, total.sqrt())
    return total.sqrt()
