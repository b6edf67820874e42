"""A Transformers model's experts, spread over the ranks. All ranks have the same tokens."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._arguments import autocast
from tileweave.torch._moe_ffn import ffn, gating
from tileweave.torch._operators import join_shards, sum_over_ranks
from tileweave.torch.parallel._modules import ShardedModule, call_with, mix_into, shard_parameter
from tileweave.torch.tensors._shard import Shard, summing_gradient
from tileweave.torch.tensors._sharded import operand_of, part_of

_PROJECTIONS = ("gate_up_proj", "down_proj")


class FusedExperts(ShardedModule):
    """Each rank sends a share of the tokens to the experts, and all get the sums."""

    _weights = _PROJECTIONS
    _shard: Shard
    _gating: str

    def projections(self) -> Iterator[Any]:
        """Each as moe_ffn takes it, and then its bias."""
        for name in _PROJECTIONS:
            weight = getattr(self, name)
            stack = operand_of(weight, self._shard, self._transposed, not self.training)
            yield [autocast(stack) if torch.is_autocast_enabled("cpu") else stack]
            yield part_of(getattr(self, f"{name}_bias"), self._shard) if self.has_bias else None

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        group, rank, size = self._shard.place
        given = (*args, *kwargs.values())
        x, ids, weights = [summing_gradient(each, group).tensor_split(size)[rank] for each in given]
        tokens = (x, None, self._activations, 0, ids, weights, self._shard.total)
        own = ffn(*tokens, *self.projections(), self._gating, x.dtype, group)
        out: Tensor = join_shards(own, given[0].shape[0], group, rank, size, 0)
        return out


class _OtherExperts(ShardedModule):
    """Each rank runs the module's own code, as if it had only this rank's experts."""

    _packs = False
    _shard: Shard

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Any:
        given = (*args, *kwargs.values())
        if "parametrizations" in self._modules:  # They give whole weights.
            return super().forward(*given)
        if len(given) > 1:
            return self._run_choices(*given)
        rows = self._shard.split(given[0].unflatten(0, (self._shard.total, -1)), 0)
        y = self._run(rows.flatten(0, 1))
        return self._shard.join(y.unflatten(0, rows.shape[:2]), 0).flatten(0, 1)

    def _run_choices(self, x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        (own,), group = self._shard.runs, self._shard.place.group
        x, weights = summing_gradient(x, group), summing_gradient(weights, group)
        tokens, choices = ((ids >= own.start) & (ids < own.stop)).nonzero(as_tuple=True)
        # One more row, which is dropped, so that every rank's parameters get a gradient.
        rows = torch.cat([x[tokens], x.new_zeros(1, x.shape[1])])
        experts = torch.cat([ids[tokens, choices] - own.start, ids.new_zeros(1)])
        factors = torch.cat([weights[tokens, choices], weights.new_zeros(1)])
        y = self._run(rows, experts[:, None], factors[:, None])
        sums = y.new_zeros(x.shape, dtype=torch.float32).index_add(0, tokens, y[:-1].float())
        return sum_over_ranks(sums, group).to(y.dtype)

    def _run(self, *given: Tensor) -> Any:
        own = {name: part_of(p, self._shard) for name, p in self._parameters.items()}
        self.num_experts = self._shard.count
        try:
            return call_with(self, own, functools.partial(super().forward, *given))
        finally:
            self.num_experts = self._shard.total


def takes_choices(experts: Any) -> bool:
    """Tokens, their experts and their weights: the interface that Transformers' kernels have."""
    return hasattr(experts, "is_transposed")


def takes_rows(experts: Any) -> bool:
    """Equally many rows for each expert, one expert after the other."""
    return type(experts).__name__ == "Llama4TextExperts"


def has_rows_of_outputs(experts: Any) -> bool:
    """Whether its weights are [E,N,K]."""
    return not getattr(experts, "is_transposed", True)


def _gating_of(experts: Any) -> str | None:
    """The activation of moe_ffn that the module computes, if any, as found by trying it."""
    # Transformers wraps `forward` if its generic implementations can take the place of that.
    if not getattr(experts, "has_gate", False) or not hasattr(type(experts).forward, "__wrapped__"):
        return None
    width = experts.gate_up_proj.shape[2 if experts.is_transposed else 1]
    scales = torch.tensor([[0.1], [3], [30], [3000]], device="cpu")
    probe = torch.randn(64, 4, width, generator=torch.Generator(), device="cpu") * scales
    probe = probe.flatten(0, 1)[: max(4, (1 << 16) // width)].float()
    theirs = experts._apply_gate(probe)
    for name in ("swiglu", "gpt_oss"):
        if torch.allclose(theirs, gating(probe, name, theirs)[0], 1e-5, 1e-6):
            return name
    return None


def divide_experts(experts: Any, own: Shard, formats: dict[str, str]) -> None:
    kind = _gating_of(experts)
    mix_into(experts, _OtherExperts if kind is None else FusedExperts)
    experts._shard, experts._gating = own, kind
    experts._transposed = has_rows_of_outputs(experts)
    for name, parameter in experts.named_parameters():
        shard_parameter(parameter, own, formats.get(name), experts._transposed)
    if kind is None:
        experts._weights = tuple(name for name, p in experts.named_parameters() if p.dim() == 3)
