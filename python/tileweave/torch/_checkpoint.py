"""Turns a sharded model's state back into that of the whole one."""

from typing import Any

import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._groups import group_named
from tileweave.torch._sharded import Shard, ShardedLayer


def full_state_dict(model: nn.Module) -> dict[str, Any]:
    """The state dict that the model would have unsharded, on every rank. Collective."""
    state = model.state_dict()
    for facts in vars(state)["_metadata"].values():
        facts.pop("shard", None)
    if layers := [layer for layer in model.modules() if isinstance(layer, ShardedLayer)]:
        _check_replicas(model, layers)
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


def _check_replicas(model: nn.Module, layers: list[ShardedLayer]) -> None:
    sharded = {id(getattr(layer, name)) for layer in layers for name in layer._shards}
    sums = {
        name: p.detach().double().sum().item()
        for name, p in model.named_parameters()
        if id(p) not in sharded
    }
    group = group_named(layers[0]._place[0])
    reports: list[Any] = [None] * group.size()
    dist.all_gather_object(reports, sums, group)
    for name, value in reports[0].items():
        if any(abs(theirs[name] - value) > 1e-7 * max(abs(value), 1) for theirs in reports):
            raise RuntimeError(
                f"full_state_dict: the ranks' copies of {name} have drifted apart; all must "
                "compute the same loss, and clip gradients with tw.clip_grad_norm_"
            )


def save_whole_model_only(model: Any, *arguments: Any, **options: Any) -> Any:
    """Takes the place of `save_pretrained`, which would write one rank's shards as the model."""
    state = options.get("state_dict")
    if state is None or any("shard" in facts for facts in getattr(state, "_metadata", {}).values()):
        raise RuntimeError(
            "this rank holds only its shards; call state = tw.full_state_dict(model) on all "
            "ranks, and then model.save_pretrained(folder, state_dict=state)"
        )
    return type(model).save_pretrained(model, *arguments, **options)
