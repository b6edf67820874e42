"""What all layers with a sharded weight have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._groups import resolve
from tileweave.torch._operators import shared
from tileweave.torch._packed import PackedWeight, pack_weight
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
    """A layer that holds one rank's part of [out,in] weights."""

    weight: nn.Parameter

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        super().__init__()
        # Not the group itself, which could be neither copied nor pickled.
        group = resolve(group)
        self._place: tuple[str, int, int] = (group.group_name, group.rank(), group.size())
        self._shards: dict[str, Shard] = {}
        self._was_transposed = False  # The layer that this one replaces stored [in,out].
        self._overlaps = False  # Other ranks hold some of the same rows.
        self._frozen: tuple[str, ...] = ()  # Weights that are now a PackedWeight.
        self._activations: str | None = None

    def _freeze(self, names: Sequence[str], format: str, activations: str | None) -> None:
        """Replaces parameters by packed copies in `format`, for inference."""
        for name in names:
            values = getattr(self, name)
            unpack(values)
            delattr(self, name)
            setattr(self, name, pack_weight(values.detach().mT, format))
        self._frozen, self._activations = tuple(names), activations

    def _shape_of(self, name: str) -> list[int]:
        shape = list(getattr(self, name).shape)
        return [*shape[:-2], shape[-1], shape[-2]] if name in self._frozen else shape

    def _hold(self, name: str, whole: Tensor | None, shard: Shard | None) -> None:
        if whole is None:
            self.register_parameter(name, None)
        elif shard is None:
            self.register_parameter(name, nn.Parameter(whole.detach().clone(), whole.requires_grad))
        else:
            self._shards[name] = shard
            self.register_parameter(name, shard.cut(whole))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name in self._frozen:
            destination[prefix + name] = getattr(self, name).dequantize().mT.contiguous()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["shard"] = self._place[1:]

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        """Takes this rank's shards, or whole tensors to cut them from."""
        for name, shard in self._shards.items():
            if (value := state.get(prefix + name)) is None:
                continue
            whole = self._shape_of(name)
            whole[shard.dim] = shard.total
            if "shard" in metadata:
                if metadata["shard"] != self._place[1:]:
                    raise RuntimeError(
                        "this state holds the shards of rank {} of {}; ".format(*metadata["shard"])
                        + "store tw.full_state_dict(model), or one state for each rank"
                    )
            elif list((value.t() if self._was_transposed else value).shape) == whole:
                state[prefix + name] = shard.cut(value.t() if self._was_transposed else value)
        _, missing, _, errors = rest
        for name in self._frozen:
            if (value := state.pop(prefix + name, None)) is None:
                missing.append(prefix + name)
            elif list(value.shape) != (shape := self._shape_of(name)):
                errors.append(f"{prefix}{name} has shape {list(value.shape)}; it must be {shape}")
            else:
                setattr(self, name, pack_weight(value.detach().mT, getattr(self, name).format))
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _packed_weight(self, name: str = "weight", may_pack: bool = True) -> Tensor | None:
        """The packed weight, if this call can do without the ordinary one."""
        if torch.is_grad_enabled():
            _unpack_if_trained(self)
        weight = getattr(self, name)
        if type(weight) is PackedWeight:
            return weight._data
        if type(weight) is not PackedParameter:
            trained = self.training or (torch.is_grad_enabled() and weight.requires_grad)
            if trained or not may_pack or torch.compiler.is_compiling():
                return None
            try_pack(weight)
        return weight.packed if isinstance(weight, PackedParameter) else None


def _unpack_if_trained(layer: ShardedLayer) -> None:
    for parameter in layer._parameters.values():
        if parameter is not None and parameter.requires_grad:
            unpack(parameter)


# Dynamo calls it while tracing, before it has looked at the weight. This is what
# torch.compiler.assume_constant_result does, without the seconds that importing Dynamo takes.
vars(_unpack_if_trained)["_dynamo_marked_constant"] = True


def summing_gradient(parameter: Any, group_name: str, shard: Shard | None = None) -> Any:
    """Stands in for a parameter that several ranks hold, each of which sees part of its use."""
    if parameter is None or not (torch.is_grad_enabled() and parameter.requires_grad):
        return parameter
    first, total = (0, parameter.shape[0]) if shard is None else (shard.runs[0].start, shard.total)
    return shared(parameter, first, total, group_name)
