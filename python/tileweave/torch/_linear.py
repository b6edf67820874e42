"""Linear layers whose weight is divided among the ranks."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch import _operators
from tileweave.torch._adapter import ops
from tileweave.torch._arguments import autocast
from tileweave.torch._groups import shard_of
from tileweave.torch._parameter import try_pack, unpack
from tileweave.torch._sharded import Shard, ShardedLayer, summing_gradient

_Self = TypeVar("_Self", bound="_ParallelLinear")

_MATMUL = ops._matmul.default


class _ParallelLinear(ShardedLayer):
    bias: nn.Parameter | None
    _SPLIT_DIM: int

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
        super().__init__(group)
        self.in_features = in_features
        self.out_features = out_features
        self.sequence_parallel = sequence_parallel
        # Cut from a whole layer: with one seed, ranks would otherwise draw identical shards.
        whole = nn.Linear(in_features, out_features, bias, device=device, dtype=dtype)
        self._take(whole.weight, whole.bias)

    @classmethod
    def from_linear(cls: type[_Self], linear: nn.Linear, **options: Any) -> _Self:
        """Copies this rank's shard of `linear`, which must be the same on all ranks."""
        if not isinstance(linear, nn.Linear):
            raise RuntimeError(f"linear is a {type(linear).__name__}; it must be an nn.Linear")
        return cls._from_weights(linear.weight, linear.bias, None, **options).train(linear.training)

    @classmethod
    def _from_weights(
        cls: type[_Self],
        weight: Tensor,
        bias: Tensor | None,
        runs: Sequence[range] | None,
        **options: Any,
    ) -> _Self:
        layer = cls(weight.shape[1], weight.shape[0], bias=False, device="meta", **options)
        layer._take(weight, bias, runs)
        return layer

    def _take(
        self, weight: Tensor, bias: Tensor | None, runs: Sequence[range] | None = None
    ) -> None:
        _, rank, size = self._place
        total = weight.shape[self._SPLIT_DIM]
        shard = Shard(self._SPLIT_DIM, total, runs or [shard_of(total, size, rank)])
        self._hold("weight", weight, shard)
        self._hold("bias", bias, shard if self._SPLIT_DIM == 0 else None)

    def _operands(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        packed = self._packed_weight()
        weight, bias = self.weight, self.bias
        if self._overlaps and not self._frozen:
            weight = summing_gradient(weight, self._place[0], self._shards["weight"])
        if self._overlaps or (self.sequence_parallel and self._SPLIT_DIM == 1):
            bias = summing_gradient(bias, self._place[0], self._shards.get("bias"))
        b = weight.t() if packed is None else packed
        if torch.is_autocast_enabled("cpu"):
            return autocast(x), autocast(b), bias
        return x, b, bias

    def _multiply_quantized(self, which: str, x: Tensor) -> Tensor:
        a, b, bias = self._operands(x)
        y: Tensor = _operators.quantized_matmul(
            which, a, None, self._activations, 0, b, bias, a.dtype, *self._place, -2
        )
        return y

    @torch.no_grad()
    def reset_parameters(self) -> None:
        like: Any = {"device": self.weight.device, "dtype": self.weight.dtype}
        whole = nn.Linear(self.in_features, self.out_features, self.bias is not None, **like)
        for name, value in whole.named_parameters():
            getattr(self, name).copy_(
                self._shards[name].cut(value) if name in self._shards else value
            )

    def train(self: _Self, mode: bool = True) -> _Self:
        (unpack if mode else try_pack)(self._parameters.get("weight"))
        return super().train(mode)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, shard={self._shape_of('weight')}"
            + "".join(f", format={getattr(self, name).format}" for name in self._frozen)
        )


class ColumnParallelLinear(_ParallelLinear):
    """An nn.Linear whose output features are divided among the ranks, as by torch.tensor_split.

    The input is the same on all ranks or, if `sequence_parallel`, divided evenly along its last
    dimension but one. The output is this rank's features, or all of them if `gather_output`.
    """

    _SPLIT_DIM = 0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        gather_output: bool = False,
        sequence_parallel: bool = False,
        group: dist.ProcessGroup | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_features,
            out_features,
            bias,
            sequence_parallel=sequence_parallel,
            group=group,
            device=device,
            dtype=dtype,
        )
        self.gather_output = gather_output

    def forward(self, x: Tensor) -> Tensor:
        if self._activations is not None:
            y = self._multiply_quantized("matmul", x)
        elif self.sequence_parallel:
            y = _operators.allgather_matmul(*self._operands(x), *self._place, -2)
        elif torch.is_grad_enabled():
            y = _operators.replicated_matmul(*self._operands(x), self._place[0])
        else:
            y = _MATMUL(*self._operands(x))
        if self.gather_output:
            y = _operators.join_shards(y, self.out_features, *self._place, -1)
        return y


class RowParallelLinear(_ParallelLinear):
    """An nn.Linear whose input features are divided among the ranks, as by torch.tensor_split.

    The input is this rank's features. The output is the same on all ranks or, if
    `sequence_parallel`, divided along its last dimension but one.
    """

    _SPLIT_DIM = 1

    def forward(self, x: Tensor) -> Tensor:
        if self._activations is not None:
            y = self._multiply_quantized("matmul_allreduce", x)
        elif self.sequence_parallel:
            y = _operators.matmul_reduce_scatter(*self._operands(x), *self._place, -2)
        else:
            y = _operators.matmul_allreduce(*self._operands(x), self._place[0])
        return y
