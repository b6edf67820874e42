"""Linear layers whose weight is divided among the ranks."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as every_module

from tileweave.torch import _operators
from tileweave.torch._adapter import ops
from tileweave.torch._arguments import autocast
from tileweave.torch._groups import place_in
from tileweave.torch.parallel._modules import ShardedModule, has_hooks, mix_into, shard_parameter
from tileweave.torch.parallel._slots import Features, SharedKey
from tileweave.torch.tensors._shard import Shard, divided, summing_gradient
from tileweave.torch.tensors._sharded import from_whole, operand_of, part_of

_Self = TypeVar("_Self", bound="_Linear")

_MATMUL = ops._matmul.default


class _Product(ShardedModule):
    _weights = ("weight",)
    _serves_slots = True
    _slot: Features | SharedKey | None = None
    _IS_COLUMN: bool
    weight: Tensor
    sequence_parallel = False

    def _divide(self, features: Shard, format: str | None = None) -> None:
        self._features = features
        self._shard = features.along(int(self._transposed != self._IS_COLUMN))
        self._place = features.place
        shard_parameter(self.weight, self._shard, format, self._transposed)
        if self._IS_COLUMN and self.bias is not None:
            shard_parameter(self.bias, features)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (slot := self._slot) is None:
            return super().__call__(*args, **kwargs)
        is_watched = every_module._global_forward_hooks or every_module._global_forward_pre_hooks
        if (
            type(slot) is not Features
            or slot.shard is not self._features
            or slot.is_input == self._IS_COLUMN
            or is_watched
            or has_hooks(self)
            or kwargs
        ):
            return slot.around(super().__call__, *args, *kwargs.values())
        if slot.dropout is None and slot.shard.count:  # A frame less, in each layer of each token.
            return self._multiply(*args)
        return slot.directly(self._multiply, *args)

    def _multiply(self, x: Tensor) -> Any:
        """Takes or gives only this rank's features."""
        held = self._parameters
        weight = held["weight"] if "weight" in held else self.weight  # noqa: SIM401
        bias = held["bias"] if "bias" in held else self.bias  # noqa: SIM401
        b = operand_of(weight, self._shard, self._transposed, not self.training)
        if bias is not None and self._IS_COLUMN:
            bias = part_of(bias, self._features)
        elif self.sequence_parallel:
            bias = summing_gradient(bias, self._place.group)
        if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled("cpu"):  # 2 µs less.
            x, b = autocast(x), autocast(b)
        if self._activations is None:
            return self._operator(x, b, bias)
        which = "matmul" if self._IS_COLUMN else "matmul_allreduce"
        return _operators.quantized_matmul(
            which, x, None, self._activations, 0, b, bias, x.dtype, *self._place, -2
        )

    def _operator(self, x: Tensor, b: Tensor, bias: Any) -> Any:
        raise NotImplementedError

    def extra_repr(self) -> str:
        shape = list(self.weight.shape)
        shape[self._shard.dim] = self._shard.count
        format = getattr(self.weight, "format", None)
        facts = [super().extra_repr(), f"shard={shape}", format and f"format={format}"]
        return ", ".join(filter(None, facts))


class _Column(_Product):
    _IS_COLUMN = True
    gather_output = True

    def _operator(self, x: Tensor, b: Tensor, bias: Any) -> Any:
        if self.sequence_parallel:
            return _operators.allgather_matmul(x, b, bias, *self._place, -2)
        if torch.is_grad_enabled():
            return _operators.replicated_matmul(x, b, bias, self._place.group)
        return (_MATMUL if is_dynamo_compiling() else _MATMUL.op)(x, b, bias)

    def forward(self, x: Tensor) -> Any:
        y = self._multiply(x)
        return self._features.join(y, -1) if self.gather_output else y


class _Row(_Product):
    _IS_COLUMN = False
    _splits_input = True

    def _operator(self, x: Tensor, b: Tensor, bias: Any) -> Any:
        if self.sequence_parallel:
            return _operators.matmul_reduce_scatter(x, b, bias, *self._place, -2)
        return _operators.matmul_allreduce(x, b, bias, self._place.group)

    def forward(self, x: Tensor) -> Any:
        if not self._splits_input:
            return self._multiply(x)
        if x.shape[-1] != self._features.total:
            raise RuntimeError(f"the input has {x.shape[-1]} features, not {self._features.total}")
        return self._multiply(self._features.split(x, -1))


class _Linear(_Product, nn.Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        sequence_parallel: bool = False,
        group: dist.ProcessGroup | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        # Cut from a whole layer: with one seed, ranks would otherwise draw identical shards.
        super().__init__(in_features, out_features, bias, device, dtype)
        self.sequence_parallel, self._splits_input = sequence_parallel, False
        self._divide(divided(0, out_features if self._IS_COLUMN else in_features, place_in(group)))

    @classmethod
    def from_linear(cls: type[_Self], linear: nn.Linear, **options: Any) -> _Self:
        """Copies this rank's shard of `linear`, which must be the same on all ranks."""
        if not isinstance(linear, nn.Linear):
            raise RuntimeError(f"linear is a {type(linear).__name__}; it must be an nn.Linear")
        layer = cls(linear.in_features, linear.out_features, False, device="meta", **options)
        weight, bias = linear.weight, linear.bias
        layer.weight = nn.Parameter(from_whole(weight, layer._shard), weight.requires_grad)
        if bias is not None:
            layer.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)
        layer._divide(layer._features)
        layer.train(linear.training)
        return layer


class ColumnParallelLinear(_Column, _Linear):
    """An nn.Linear whose output features are divided among the ranks, as by torch.tensor_split.

    The input is the same on all ranks or, if `sequence_parallel`, divided evenly along its last
    dimension but one. The output is this rank's features, or all of them if `gather_output`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        gather_output: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(in_features, out_features, bias, **options)
        self.gather_output = gather_output


class RowParallelLinear(_Row, _Linear):
    """An nn.Linear whose input features are divided among the ranks, as by torch.tensor_split.

    The input is this rank's features. The output is the same on all ranks or, if
    `sequence_parallel`, divided along its last dimension but one.
    """


def divide_linear(layer: Any, features: Shard, is_column: bool, format: str | None) -> None:
    """Shards an nn.Linear or GPT-2's Conv1D in place. It still takes and gives whole tensors."""
    if type(layer) is nn.Linear:
        layer.__class__ = ColumnParallelLinear if is_column else RowParallelLinear
    elif not isinstance(layer, _Product):
        mix_into(layer, _Column if is_column else _Row)
        layer._transposed = False
    layer._divide(features, format)


def _mixes_features(block: nn.Module) -> bool:
    """Whether a Transformers block has fused projections, or weights that its heads share."""
    plan = getattr(getattr(block, "config", None), "base_model_tp_plan", None) or {}
    layers = {name for name, child in block.named_children() if isinstance(child, nn.Linear)}
    styles = {style for key, style in plan.items() if key.rpartition(".")[2] in layers}
    others = {name.partition(".")[0] for name, _ in block.named_parameters()} - layers
    return bool(styles) and bool(others or styles - {"colwise", "rowwise"})


def _on_placed_by_hand(block: nn.Module, _name: str, layer: Any) -> None:
    """Such a block would give wrong values or gradients on one rank's features."""
    if not isinstance(layer, _Linear) or layer.sequence_parallel:
        return
    if type(block).__module__.startswith("transformers.") and _mixes_features(block):
        setattr(layer, "gather_output" if layer._IS_COLUMN else "_splits_input", True)


every_module.register_module_module_registration_hook(_on_placed_by_hand)
