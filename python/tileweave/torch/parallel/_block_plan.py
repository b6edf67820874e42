"""Decides whether the ranks can each compute their own features of an attention or an MLP.

They can only if all that lies between its layers acts on each head, or each feature, by itself.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from tileweave.torch._groups import Place
from tileweave.torch.parallel._heads import divide_heads
from tileweave.torch.parallel._modules import has_hooks
from tileweave.torch.parallel._slots import Features, PerHead, SharedKey, Slot
from tileweave.torch.tensors._shard import Shard, by_units, divided

# Gives what the model's plan makes of a module or a parameter, by its name.
Kinds = Callable[[str], str]
# Gives the number of a linear layer's inputs that share scales, and so stay on one rank.
Units = Callable[[Any], int]

# Projections that hold all queries, then all keys, then all values.
_FUSED = {"c_attn": 3}
# Their heads are interleaved in a way that the plan does not tell.
_WHOLE_ATTENTION = ("CodeGenAttention",)
# These come before the heads of latent attention are made.
LATENT = ("q_a_proj", "q_a_layernorm", "kv_a_layernorm")
_HEAD_WIDTHS = ("v_head_dim", "head_dim", "head_size")
_QUERY_COUNTS = ("num_heads", "num_attention_heads")


@dataclass
class Block:
    """An attention or MLP whose ranks each compute their own features."""

    slots: dict[str, Slot] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)  # Attributes, as this rank has them.
    parameters: dict[str, Shard] = field(default_factory=dict)  # Its own, with an entry per head.
    is_even: bool = True
    attends: bool = False


def core_of(module: Any) -> Any:
    """The layer inside PEFT's adapters."""
    return module.get_base_layer() if hasattr(module, "get_base_layer") else module


def features_of(module: Any) -> tuple[int, int] | None:
    """In and out."""
    module = core_of(module)
    if type(module).__name__ == "Conv1D":
        return module.nx, module.nf
    return (module.in_features, module.out_features) if isinstance(module, nn.Linear) else None


def divided_in_blocks(features: int, place: Place, unit: int) -> Shard:
    """Evenly instead, if there are fewer blocks than ranks."""
    return divided(0, features, place, unit if features > unit * (place.size - 1) else 1)


def plan_blocks(names: dict[Any, str], kinds: Kinds, place: Place, unit: Units) -> dict[str, Block]:
    blocks = {}
    for module, name in names.items():
        parts = [*module.named_children(), *module.named_parameters(recurse=False)]
        inner = {part: kinds(f"{name}.{part}") for part, _ in parts}
        if {"column", "row"} <= set(inner.values()):
            blocks[module] = _plan_block(module, inner, place, unit)
    # Layers may share their keys and values, so a kind of attention is divided in all or in none.
    whole = {type(module) for module, block in blocks.items() if not block and _attends(module)}
    return {names[m]: block for m, block in blocks.items() if block and type(m) not in whole}


def _attends(module: nn.Module) -> bool:
    return "Attention" in type(module).__name__ or any(hasattr(module, n) for n in _HEAD_WIDTHS)


def _plan_block(module: Any, kinds: dict[str, str], place: Place, unit: Units) -> Block | None:
    sides = {name: kind for name, kind in kinds.items() if kind in ("column", "row")}
    sizes = {name: features_of(module._modules[name]) for name in sides if name in module._modules}
    inner = (
        m for name, child in module.named_children() if name not in sides for m in child.modules()
    )
    if None in sizes.values() or "forward" in vars(module) or any(map(has_hooks, inner)):
        return None
    widths = {name: size[sides[name] == "column"] for name, size in sizes.items() if size}
    if _attends(module):
        return _plan_attention(module, kinds, widths, place)
    if len(set(widths.values())) > 1 or not _is_elementwise(module, sides, sizes):
        return None
    rows = [core_of(module._modules[name]) for name, kind in sides.items() if kind == "row"]
    own = divided_in_blocks(max(widths.values()), place, math.lcm(*map(unit, rows)))
    return Block({name: Features(own, kind == "row") for name, kind in sides.items()})


class _Stub(nn.Module):
    def __init__(self, result: Tensor) -> None:
        super().__init__()
        self.result = self.weight = result
        self.seen: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self.seen.append(x)
        return self.result.clone()


def _is_elementwise(mlp: Any, sides: dict[str, str], sizes: dict[str, Any]) -> bool:
    """Tries whether a few features give the row layers what they give among all the others."""
    if any(name.partition(".")[0] not in sizes for name, _ in mlp.named_parameters()):
        return False

    def run(kept: slice) -> list[Tensor]:
        generator, twin = torch.Generator(), copy.copy(mlp)
        twin.training, twin._modules = False, dict(mlp._modules)
        for name, child in mlp.named_children():
            if name in sides:
                result = torch.randn(1, 2, sizes[name][1], generator=generator, device="cpu")
                twin._modules[name] = _Stub(
                    result[..., kept] if sides[name] == "column" else result
                )
            elif isinstance(child, nn.Dropout):
                twin._modules[name] = nn.Identity()
        inputs = next(sizes[name][0] for name, kind in sides.items() if kind == "column")
        twin.forward(torch.ones(1, 2, inputs, device="cpu"))
        return [x for name in sides if sides[name] == "row" for x in twin._modules[name].seen]

    few = slice(1, None, 3)
    try:
        with torch.random.fork_rng([]):
            pairs = list(zip(run(slice(None)), run(few), strict=True))
        return bool(pairs) and all(torch.allclose(a[..., few], b, 1e-4, 1e-6) for a, b in pairs)
    except Exception:  # Its code needs more than that; so it is no plain MLP.
        return False


def _plan_attention(
    module: Any, kinds: dict[str, str], widths: dict[str, int], place: Place
) -> Block | None:
    width = next(filter(None, (getattr(module, name, 0) for name in _HEAD_WIDTHS)), 0)
    rows = [name for name in widths if kinds[name] == "row"]
    is_stock = type(module).forward.__module__.startswith("transformers")
    if not width or len(rows) > 1 or not is_stock or type(module).__name__ in _WHOLE_ATTENTION:
        return None
    is_latent = "shared key" in kinds.values()
    query, rest = divmod(widths[rows[0]], width)
    key_value = query // getattr(module, "num_key_value_groups", 1)
    if rest or not key_value or query % key_value:
        return None
    shares = [divide_heads(query, key_value, place.size, rank) for rank in range(place.size)]
    own, queries = shares[place.rank], [each.query for each in shares]
    block = Block(is_even=own.even, attends=True)
    for name, kind in kinds.items():
        child = getattr(module, name)
        if name in widths:
            is_key = kind == "column" and name.startswith(("k_", "v_"))
            units = [each.key_value for each in shares] if is_key else queries
            if kind == "row":
                units = [range(0) if each.spare else each.query for each in shares]
            each, rest = divmod(
                widths[name], (key_value if is_key else query) * _FUSED.get(name, 1)
            )
            if rest:
                return None
            block.slots[name] = Features(
                by_units(0, widths[name], place, units, each), kind == "row"
            )
        elif isinstance(child, Tensor):
            if kind != "column" or child.shape != (query,):
                return None
            block.parameters[name] = by_units(0, query, place, queries, 1)
        elif kind == "shared key":
            block.slots[name] = SharedKey(module.qk_rope_head_dim, place.group)
        elif shapes := {p.shape for p in child.parameters()}:
            is_norm = name in ("q_norm", "k_norm", "v_norm") and shapes == {(width,)}
            if kind == "per head" or is_norm:
                block.slots[name] = PerHead(place.group)
            elif not (is_latent and name in LATENT):
                return None
    counts = dict.fromkeys(_QUERY_COUNTS, len(own.query)) | {"split_size": len(own.query) * width}
    counts["num_key_value_heads"] = len(own.key_value)
    counts["num_key_value_groups"] = len(own.query) // len(own.key_value)
    block.counts = {name: count for name, count in counts.items() if name in vars(module)}
    return block
