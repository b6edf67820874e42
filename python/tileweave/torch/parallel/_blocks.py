"""Makes an attention or MLP block compute only this rank's features."""

import functools
from typing import Any

from torch import nn

from tileweave.torch.parallel._block_plan import Block
from tileweave.torch.parallel._modules import Override, call_with, shard_parameter
from tileweave.torch.parallel._slots import OwnDropout, give_slots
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
    give_slots(module, block.slots)


def _with_own_heads(
    shards: dict[str, Shard], module: Any, forward: Any, *args: Any, **kwargs: Any
) -> Any:
    own = {name: part_of(module._parameters[name], shard) for name, shard in shards.items()}
    return call_with(module, own, lambda: forward(*args, **kwargs))
