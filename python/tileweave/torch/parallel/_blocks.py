"""Makes an attention or MLP block compute only this rank's features."""

import functools
from typing import Any

from torch import nn

from tileweave.torch.parallel._block_plan import LATENT, Block
from tileweave.torch.parallel._modules import Override, call_with, shard_parameter
from tileweave.torch.parallel._slots import Features, OwnDropout, SharedKey
from tileweave.torch.tensors._shard import Shard
from tileweave.torch.tensors._sharded import part_of


def divide_block(module: Any, block: Block, rank: int) -> None:
    vars(module).update(block.counts)
    for name, own in block.parameters.items():
        shard_parameter(getattr(module, name), own)
    if block.parameters:
        Override(module, "forward", functools.partial(_with_own_heads, block.parameters))
    rates = [x for name, x in vars(module).items() if "drop" in name and isinstance(x, float)]
    if any([*rates, *(child.p for child in module.children() if isinstance(child, nn.Dropout))]):
        dropout = OwnDropout(rank, block.is_even)
        Override(module, "forward", dropout.forward)
        for slot in block.slots.values():
            slot.dropout = dropout
    vars(module)["_tileweave_block"] = block
    for name, slot in block.slots.items():
        slot.take(getattr(module, name))
    for name, child in module.named_children():
        if name not in LATENT and not isinstance(block.slots.get(name), Features | SharedKey):
            for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
                Override(child, f"register_{kind}_hook", functools.partial(_hook, module, name))


def _with_own_heads(
    shards: dict[str, Shard], module: Any, forward: Any, *args: Any, **kwargs: Any
) -> Any:
    own = {name: part_of(module._parameters[name], shard) for name, shard in shards.items()}
    return call_with(module, own, lambda: forward(*args, **kwargs))


def _leave_slots(module: nn.Module) -> None:
    """Its layers then take and give whole tensors, which is right wherever they are."""
    vars(module).pop("_tileweave_block", None)
    for inner in module.modules():
        vars(inner).pop("_slot", None)


def _show_all_features(module: nn.Module, what: str) -> None:
    """For something new among a block's own features."""
    if (block := vars(module).get("_tileweave_block")) is None:
        return
    if block.attends:
        raise RuntimeError(
            f"{what} would see only this rank's heads of {type(module).__name__}; add it before "
            "the model is sharded"
        )
    _leave_slots(module)


def _hook(block: nn.Module, name: str, _: Any, register: Any, *args: Any, **kwargs: Any) -> Any:
    _show_all_features(block, f"a hook on {name}")
    return register(*args, **kwargs)


def _on_new_child(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None or child is (old := parent._modules.get(name)):
        return
    if old is not None and "_tileweave_block" in vars(old):
        _on_replaced(old, child)
    if (block := vars(parent).get("_tileweave_block")) is None:
        return
    if name in block.slots:  # PEFT puts a wrapper in a layer's place, and takes it out to merge.
        _leave_slots(child)
        block.slots[name].take(child)
    elif name not in LATENT and not isinstance(child, nn.Dropout | nn.Identity):
        _show_all_features(parent, name)


def _on_replaced(old: nn.Module, new: nn.Module) -> None:
    """Another block may have taken over the layers of the old one."""
    kept = set(new.modules())
    if old not in kept and not kept.isdisjoint(old.children()):
        _leave_slots(old)


nn.modules.module.register_module_module_registration_hook(_on_new_child)
