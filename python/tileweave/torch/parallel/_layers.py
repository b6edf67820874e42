"""Turns a layer of each kind that a plan names into its parallel form, and back."""

from typing import Any

from torch import nn

from tileweave.torch.parallel._embedding import divide_embedding
from tileweave.torch.parallel._experts import divide_experts
from tileweave.torch.parallel._linear import divide_linear
from tileweave.torch.parallel._modules import become
from tileweave.torch.parallel._plan import Layer
from tileweave.torch.tensors._sharded import ShardedTensor


def divide_layer(module: Any, layer: Layer) -> None:
    module._whole_class = type(module)
    if layer.kind == "embedding":
        divide_embedding(module, layer.shard, layer.formats.get("weight"))
    elif layer.kind == "experts":
        divide_experts(module, layer.shard, layer.formats)
    else:
        divide_linear(module, layer.shard, layer.kind == "column", layer.formats.get("weight"))
    module._rounding = layer.rounding
    module.train(module.training)


def rejoin_layer(module: nn.Module) -> None:
    """Collective. Leaves a layer that is whole alone."""
    if "_whole_class" in vars(module):
        module.__class__ = vars(module).pop("_whole_class")
        for parameter in module.parameters(recurse=False):
            if isinstance(parameter, ShardedTensor):
                become(parameter, parameter._detached().full_tensor())
