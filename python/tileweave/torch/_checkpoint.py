"""Turns a sharded model's state back into that of the whole one."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._groups import group_named
from tileweave.torch._sharded import Shard, ShardedLayer


def full_state_dict(model: nn.Module) -> dict[str, Any]:
    """The state dict that the model would have unsharded, on every rank. Collective."""
    state = model.state_dict()
    joined: dict[int, Tensor] = {}  # Tied parameters stay tied.
    for prefix, layer in model.named_modules(remove_duplicate=False):
        if not isinstance(layer, ShardedLayer):
            continue
        for name, shard in layer._shards.items():
            key = f"{prefix}.{name}".lstrip(".")
            identity = id(getattr(layer, name))
            if identity not in joined:
                whole = _join(state[key], shard, group_named(layer._place[0]))
                joined[identity] = whole.t().contiguous() if layer._was_transposed else whole
            state[key] = joined[identity]
    return state


def _join(part: Tensor, shard: Shard, group: dist.ProcessGroup) -> Tensor:
    shards: list[Any] = [None] * group.size()
    dist.all_gather_object(shards, [(run.start, run.stop) for run in shard.runs], group)
    whole = shard.new_whole(part)
    # Where ranks overlap the first wins, since a spare rank's copy is not trained.
    for rank in reversed(range(group.size())):
        runs = [range(*ends) for ends in shards[rank]]
        theirs = Shard(shard.dim, shard.total, runs)
        piece = part.contiguous() if rank == group.rank() else theirs.cut(whole).detach()
        dist.broadcast(piece, group=group, group_src=rank)
        theirs.paste(piece, whole)
    return whole


def save_whole_model_only(model: Any, *arguments: Any, **options: Any) -> Any:
    """Takes the place of `save_pretrained`, which would write one rank's shards as the model."""
    if options.get("state_dict") is None:
        raise RuntimeError(
            "this rank holds only its shards; call state = tw.full_state_dict(model) on all "
            "ranks, and then model.save_pretrained(folder, state_dict=state)"
        )
    with torch.no_grad():
        return type(model).save_pretrained(model, *arguments, **options)
