"""What all layers with a sharded weight have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._adapter import ops
from tileweave.torch._groups import resolve
from tileweave.torch._parameter import PackedParameter, try_pack, unpack


@dataclass(frozen=True)
class Shard:
    """Which indices of a whole tensor a rank holds along `dim`."""

    dim: int
    total: int
    runs: Sequence[range]

    def cut(self, whole: Tensor) -> nn.Parameter:
        parts = [whole.detach().narrow(self.dim, run.start, len(run)) for run in self.runs]
        return nn.Parameter(torch.cat(parts, self.dim).contiguous(), whole.requires_grad)

    def paste(self, part: Tensor, whole: Tensor) -> None:
        pieces = part.split([len(run) for run in self.runs], self.dim)
        for run, piece in zip(self.runs, pieces, strict=True):
            whole.narrow(self.dim, run.start, len(run)).copy_(piece)

    def new_whole(self, part: Tensor) -> Tensor:
        shape = list(part.shape)
        shape[self.dim] = self.total
        return part.new_zeros(shape)


class ShardedLayer(nn.Module):
    """A layer that holds one rank's part of an [out,in] weight."""

    weight: nn.Parameter

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__()
        # Not the group itself, which could be neither copied nor pickled.
        group = resolve(group)
        self._place = (group.group_name, group.rank(), group.size())
        self._shards: dict[str, Shard] = {}
        self._was_transposed = False  # The layer that this one replaces stored [in,out].

    def _hold(self, name: str, whole: Tensor | None, shard: Shard | None) -> None:
        if whole is None:
            self.register_parameter(name, None)
        elif shard is None:
            self.register_parameter(name, nn.Parameter(whole.detach().clone(), whole.requires_grad))
        else:
            self._shards[name] = shard
            self.register_parameter(name, shard.cut(whole))

    def _packed_weight(self, may_pack: bool = True) -> Tensor | None:
        """The packed weight, if this call can do without the ordinary one."""
        if torch.is_grad_enabled():
            _unpack_if_trained(self)
        weight = self.weight
        if type(weight) is not PackedParameter:
            trained = self.training or (torch.is_grad_enabled() and weight.requires_grad)
            if trained or not may_pack or torch.compiler.is_compiling():
                return None
            try_pack(weight)
        return weight.packed if isinstance(weight, PackedParameter) else None


def _unpack_if_trained(layer: ShardedLayer) -> None:
    if layer.weight.requires_grad:
        unpack(layer.weight)


# Dynamo calls it while tracing, before it has looked at the weight. This is what
# torch.compiler.assume_constant_result does, without the seconds that importing Dynamo takes.
vars(_unpack_if_trained)["_dynamo_marked_constant"] = True


class _SumGradient:
    """A parameter hook that adds up the gradients of the ranks that hold the same values."""

    def __init__(self, name: str, group_name: str, shard: Shard | None) -> None:
        self._name = name
        self._group_name = group_name
        self._shard = shard

    def __call__(self, grad: Tensor) -> Any:
        if self._shard is None:
            return ops._sum_over_ranks(grad, self._group_name)
        whole = self._shard.new_whole(grad)
        self._shard.paste(grad, whole)
        return self._shard.cut(ops._sum_over_ranks(whole, self._group_name)).detach()

    # Copying or unfreezing a parameter leaves it without the hook, so each forward pass looks.
    def attach(self, module: nn.Module, _inputs: Any = None) -> None:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return
        parameter = getattr(module, self._name)
        if parameter is None or not parameter.requires_grad:
            return
        if not any(hook is self for hook in (parameter._backward_hooks or {}).values()):
            parameter.register_hook(self)


def share_gradient(
    module: nn.Module, name: str, group_name: str, shard: Shard | None = None
) -> None:
    """For a parameter that several ranks hold, each of which sees only part of its use."""
    hook = torch.utils.hooks.unserializable_hook(_SumGradient(name, group_name, shard))
    module.register_forward_pre_hook(hook.attach)
    with torch.enable_grad():
        hook.attach(module)
