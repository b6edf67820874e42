"""How the blocks of each family of Transformers models are sharded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._experts import ParallelExperts
from tileweave.torch._groups import shard_of
from tileweave.torch._heads import Heads, divide_heads
from tileweave.torch._linear import ColumnParallelLinear, RowParallelLinear
from tileweave.torch._sharded import summing_gradient


@dataclass(frozen=True)
class Family:
    model_types: Sequence[str]
    blocks: str  # The list of blocks in the base model.
    linears: Sequence[str]  # Those of a block.
    # Takes a block, the group, and how many of an MLP's features must stay together.
    shard_block: Callable[[Any, dist.ProcessGroup, int], None]


def is_conv1d(module: object) -> bool:
    """GPT-2's linear layer, which stores [in,out]."""
    return type(module).__name__ == "Conv1D"


def replace_linear(
    parent: Any,
    name: str,
    kind: type[ColumnParallelLinear | RowParallelLinear],
    group: dist.ProcessGroup,
    runs: Sequence[range] | None = None,
    **options: Any,
) -> Any:
    old = getattr(parent, name)
    with torch.enable_grad():
        weight = old.weight.t() if is_conv1d(old) else old.weight
    layer = kind._from_weights(weight, old.bias, runs, group=group, **options)
    layer._was_transposed = is_conv1d(old)
    setattr(parent, name, layer.train(old.training))
    return layer


def _features(heads: range, width: int, offset: int = 0) -> range:
    return range(offset + heads.start * width, offset + heads.stop * width)


def _drop_features(_layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :0]


class _HeadNorm(nn.Module):
    """An RMS norm with one weight for all heads, whose gradient is therefore a sum over ranks."""

    def __init__(self, norm: Any, group_name: str) -> None:
        super().__init__()
        self.weight = norm.weight
        self.variance_epsilon = norm.variance_epsilon
        self._group_name = group_name
        self.train(norm.training)

    def forward(self, x: Tensor) -> Any:
        normal = nn.functional.rms_norm(x.float(), x.shape[-1:], eps=self.variance_epsilon)
        return summing_gradient(self.weight, self._group_name) * normal.to(x.dtype)


class _OwnDropout:
    """Gives attention dropout a random stream of its own on each rank.

    Ranks would otherwise drop the same entries of different heads. Worse, with unequal numbers of
    heads their streams would part, and they would drop different entries of shared activations.
    """

    def __init__(self, rank: int, even: bool) -> None:
        self._rank = rank
        self._even = even
        self._shared: Tensor | None = None

    def enter(self, attention: nn.Module, _inputs: Any) -> None:
        # It breaks a compiled graph, so there it is done only if the streams would part.
        if attention.training and not (self._even and torch.compiler.is_compiling()):
            seed = int(torch.randint(1 << 31, ()))
            self._shared = torch.get_rng_state()
            torch.default_generator.manual_seed(seed + self._rank)

    def leave(self, _projection: nn.Module, _inputs: Any) -> None:
        if self._shared is not None:
            torch.set_rng_state(self._shared)
            self._shared = None


def _shard_attention_output(
    attention: Any, name: str, heads: Heads, dropout: float, group: dist.ProcessGroup
) -> None:
    own = _features(range(0) if heads.spare else heads.query, attention.head_dim)
    projection = replace_linear(attention, name, RowParallelLinear, group, [own])
    if heads.spare:
        projection.register_forward_pre_hook(_drop_features)
    if dropout > 0:
        stream = _OwnDropout(group.rank(), heads.even)
        attention.register_forward_pre_hook(stream.enter)
        projection.register_forward_pre_hook(stream.leave)


def _shard_mlp(
    mlp: Any, widening: Sequence[str], narrowing: str, group: dist.ProcessGroup, unit: int
) -> None:
    last = getattr(mlp, narrowing)
    runs = [
        shard_of(last.weight.shape[0 if is_conv1d(last) else 1], group.size(), group.rank(), unit)
    ]
    for name in widening:
        replace_linear(mlp, name, ColumnParallelLinear, group, runs)
    replace_linear(mlp, narrowing, RowParallelLinear, group, runs)


def _shard_llama_block(block: Any, group: dist.ProcessGroup, unit: int) -> None:
    attention, width = block.self_attn, block.self_attn.head_dim
    key_value = attention.k_proj.out_features // width
    heads = divide_heads(
        attention.q_proj.out_features // width, key_value, group.size(), group.rank()
    )
    attention.num_key_value_groups = len(heads.query) // len(heads.key_value)
    replace_linear(
        attention, "q_proj", ColumnParallelLinear, group, [_features(heads.query, width)]
    )
    for name in ("k_proj", "v_proj"):
        layer = replace_linear(
            attention, name, ColumnParallelLinear, group, [_features(heads.key_value, width)]
        )
        layer._overlaps = key_value < group.size()
    for name in ("q_norm", "k_norm"):
        if hasattr(attention, name):
            setattr(attention, name, _HeadNorm(getattr(attention, name), group.group_name))
    _shard_attention_output(attention, "o_proj", heads, attention.attention_dropout, group)
    if hasattr(block.mlp, "experts"):
        whole = block.mlp.experts
        block.mlp.experts = ParallelExperts(whole, group).train(whole.training)
    else:
        _shard_mlp(block.mlp, ("gate_proj", "up_proj"), "down_proj", group, unit)


def _shard_gpt2_block(block: Any, group: dist.ProcessGroup, unit: int) -> None:
    attention, width = block.attn, block.attn.head_dim
    heads = divide_heads(attention.num_heads, attention.num_heads, group.size(), group.rank())
    runs = [_features(heads.query, width, part * attention.split_size) for part in range(3)]
    replace_linear(attention, "c_attn", ColumnParallelLinear, group, runs)
    attention.num_heads = len(heads.query)
    attention.split_size = len(heads.query) * width
    _shard_attention_output(attention, "c_proj", heads, attention.attn_dropout.p, group)
    _shard_mlp(block.mlp, ("c_fc",), "c_proj", group, unit)


FAMILIES = (
    Family(
        ("llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "qwen3_moe", "mixtral"),
        "layers",
        [f"self_attn.{name}_proj" for name in "qkvo"]
        + [f"mlp.{name}_proj" for name in ("gate", "up", "down")],
        _shard_llama_block,
    ),
    Family(
        ("gpt2",), "h", ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"), _shard_gpt2_block
    ),
)
