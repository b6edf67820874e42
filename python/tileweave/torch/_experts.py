"""A Transformers model's experts, spread over the ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tileweave.torch._arguments import autocast
from tileweave.torch._groups import shard_of
from tileweave.torch._moe_ffn import ffn
from tileweave.torch._operators import join_shards
from tileweave.torch._parameter import try_pack, unpack
from tileweave.torch._sharded import Shard, ShardedLayer, summing_gradient

PROJECTIONS = ("gate_up_proj", "down_proj")


class ParallelExperts(ShardedLayer):
    """All ranks have the same tokens. Each sends a share to the experts, and all get the sums."""

    def __init__(self, whole: Any, group: dist.ProcessGroup | None) -> None:
        super().__init__(group)
        _, rank, size = self._place
        self.num_experts = len(whole.gate_up_proj)
        shard = Shard(0, self.num_experts, [shard_of(self.num_experts, size, rank)])
        for name in PROJECTIONS:
            self._hold(name, getattr(whole, name), shard)

    def _projection(self, name: str) -> list[Tensor]:
        packed = self._packed_weight(name)
        stack = getattr(self, name).mT if packed is None else packed
        return [autocast(stack) if torch.is_autocast_enabled("cpu") else stack]

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        group_name, rank, size = self._place
        x, ids, weights = [
            summing_gradient(whole, group_name).tensor_split(size)[rank]
            for whole in (hidden_states, top_k_index, top_k_weights)
        ]
        gate_up, down = [self._projection(name) for name in PROJECTIONS]
        tokens = (x, None, self._activations, 0, ids, weights, self.num_experts)
        own = ffn(*tokens, gate_up, None, down, None, "swiglu", x.dtype, group_name)
        out: Tensor = join_shards(own, hidden_states.shape[0], *self._place, 0)
        return out

    def train(self, mode: bool = True) -> "ParallelExperts":
        for name in PROJECTIONS:
            (unpack if mode else try_pack)(self._parameters.get(name))
        return super().train(mode)

    def extra_repr(self) -> str:
        return f"num_experts={self.num_experts}, shard={self._shape_of('gate_up_proj')}"
