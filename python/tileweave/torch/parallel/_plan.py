"""Decides how a Transformers model is divided, from its own `tp_plan` and `ep_plan`.

It changes nothing, reads no weight and does not communicate. Any planned linear layer can be
sharded so that it takes and gives whole tensors. A block's layers keep their features apart only
if everything between them is known to act on each head, or each feature, by itself.
"""

import collections
import copy
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tileweave.torch._groups import Place
from tileweave.torch.parallel._experts import takes_choices, takes_rows
from tileweave.torch.parallel._heads import divide_heads
from tileweave.torch.parallel._modules import has_hooks
from tileweave.torch.parallel._slots import Features, PerHead, SharedKey, Slot
from tileweave.torch.tensors._shard import Shard, by_units, divided

_KINDS = {
    "column": ("colwise", "unit_colwise"),
    "row": ("rowwise",),
    "whole column": ("colwise_gather_output", "colwise_rep", "packed_colwise"),
    "whole row": ("rowwise_split_input", "rowwise_rep"),
    "embedding": ("embedding_rowwise", "embedding_colwise"),
    "experts": ("ep_dispatch_experts", "moe_tp_experts"),
    "per head": ("replicated_with_grad_allreduce",),
    "shared key": ("mla_kv_a_proj",),
    # These say how Transformers runs what another entry has decided, or that it is replicated.
    "": (
        *("grouped_gemm", "packed_rowwise", "ep_router", "moe_identity_expert"),
        *("local_params", "replicate", "all_reduce", "sequence_parallel"),
    ),
}
_KIND_OF_STYLE = {style: kind for kind, styles in _KINDS.items() for style in styles}
# What a model type's own plan leaves out. Modules are named from the base model on.
_PLANS = {
    "gpt2": {f"h.*.{name}": "colwise" for name in ("attn.c_attn", "mlp.c_fc")}
    | {f"h.*.{name}.c_proj": "rowwise" for name in ("attn", "mlp")},
    "gpt_oss": {
        f"layers.*.self_attn.{n}": "colwise" for n in ("q_proj", "k_proj", "v_proj", "sinks")
    }
    | {"layers.*.self_attn.o_proj": "rowwise"},
}
# Projections that hold all queries, then all keys, then all values.
_FUSED = {"c_attn": 3}
# Their heads are interleaved in a way that the plan does not tell.
_WHOLE_ATTENTION = ("CodeGenAttention",)
_LATENT = ("q_a_proj", "q_a_layernorm", "kv_a_layernorm")
_HEAD_WIDTHS = ("v_head_dim", "head_dim", "head_size")
_QUERY_COUNTS = ("num_heads", "num_attention_heads")


class Layer(NamedTuple):
    kind: str  # "column", "row", "embedding" or "experts".
    shard: Shard  # Of its features, tokens or experts.


@dataclass
class Block:
    """An attention or MLP whose ranks each compute their own features."""

    slots: dict[str, Slot] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)  # Attributes, as this rank has them.
    parameters: dict[str, Shard] = field(default_factory=dict)  # Its own, with an entry per head.
    is_even: bool = True


@dataclass
class Plan:
    """By the names of modules. What it does not name is replicated."""

    layers: dict[str, Layer] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    vocabulary: tuple[str, ...] = ()


def plan(model: Any, place: Place, unit: int = 1) -> Plan:
    """Sums over features are divided in runs of `unit`, where heads do not decide."""
    kinds, result = _kinds_of(model), Plan()
    names = {module: name for name, module in model.named_modules()}
    result.blocks = _plan_blocks(names, kinds, place, unit)
    for module, name in names.items():
        parent, _, child = name.rpartition(".")
        slot = result.blocks[parent].slots.get(child) if parent in result.blocks else None
        if layer := _plan_layer(_core(module), kinds(name), slot, place, unit):
            result.layers[names[_core(module)]] = layer
    for name, layer in plan_vocabulary(model, place).items():
        result.layers[name] = layer
        result.vocabulary += (name,)
    _leave_out_conflicts(model, result)
    if result.layers.keys() <= set(result.vocabulary):
        raise RuntimeError(
            f"the plan of {type(model).__name__} names no plain linear layer or experts"
            + " of this quantized model" * bool(getattr(model, "is_quantized", False))
        )
    return result


def plan_vocabulary(model: Any, place: Place) -> dict[str, Layer]:
    names = {module: name for name, module in model.named_modules()}
    ends = {"embedding": model.get_input_embeddings(), "column": model.get_output_embeddings()}
    layers = {
        names[_core(module)]: _plan_layer(_core(module), kind, None, place, 1)
        for kind, module in ends.items()
        if isinstance(module, nn.Module)
    }
    return {name: layer for name, layer in layers.items() if layer is not None}


def _kinds_of(model: Any) -> Any:
    base = f"{model.base_model_prefix}." if model.base_model is not model else ""
    styles = {base + key: style for key, style in _PLANS.get(model.config.model_type, {}).items()}
    for source in ("_tp_plan", "_ep_plan"):
        styles |= getattr(model, source, None) or {}
    if not any("*" in key or key.count(".") > 1 for key in styles):
        raise RuntimeError(
            f"{type(model).__name__} has no tensor-parallel plan. Give it one, such as "
            'model.tp_plan = {"model.layers.*.mlp.up": "colwise", "model.layers.*.mlp.down": '
            '"rowwise"}'
        )
    for key, style in styles.items():
        if style not in _KIND_OF_STYLE:
            raise RuntimeError(f"its plan gives {key} the style {style!r}, which is not known")

    def kind(name: str) -> str:
        name = name.lstrip(".")
        style = styles.get(name) or styles.get(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name))
        return _KIND_OF_STYLE[style or "replicate"]

    return kind


def _core(module: Any) -> Any:
    """The layer inside PEFT's adapters."""
    return module.get_base_layer() if hasattr(module, "get_base_layer") else module


def _features_of(module: Any) -> tuple[int, int] | None:
    """In and out."""
    module = _core(module)
    if type(module).__name__ == "Conv1D":
        return module.nx, module.nf
    return (module.in_features, module.out_features) if isinstance(module, nn.Linear) else None


def _plan_layer(module: Any, kind: str, slot: Any, place: Place, unit: int) -> Layer | None:
    if "forward" in vars(module):  # It may hold on to the method that it replaces.
        return None
    kind = kind.removeprefix("whole ")
    if kind in ("column", "row") and type(module).__name__ in ("Linear", "Conv1D"):
        if (features := _features_of(module)) is None or "weight" not in module._parameters:
            return None
        if isinstance(slot, Features):
            return Layer(kind, slot.shard)
        is_column = kind == "column"
        return Layer(kind, divided(0, features[is_column], place, 1 if is_column else unit))
    if kind == "embedding" and isinstance(module, nn.Embedding) and "weight" in module._parameters:
        is_plain = module.max_norm is None and not (module.sparse or module.scale_grad_by_freq)
        if is_plain and module.num_embeddings >= place.size:
            return Layer(kind, divided(0, module.num_embeddings, place))
    if kind == "experts" and (takes_choices(module) or takes_rows(module)):
        counts = {len(p) for p in module.parameters()}
        is_flat = not any(list(child.parameters()) for child in module.children())
        if is_flat and counts == {module.num_experts} and module.num_experts >= place.size:
            return Layer(kind, divided(0, module.num_experts, place))
    return None


def _leave_out_conflicts(model: nn.Module, result: Plan) -> None:
    """A tied weight is sharded only if all its modules would have it so."""
    wishes = collections.defaultdict(dict)  # type: ignore[var-annotated]
    for name, module in model.named_modules():
        layer = result.layers.get(name)
        for parameter in module.parameters(recurse=False):
            wishes[parameter][name] = layer and (layer.kind == "row", layer.shard)
    for holders in wishes.values():
        if len(set(holders.values())) > 1:
            for name in holders:
                result.layers.pop(name, None)


def _plan_blocks(names: dict[Any, str], kinds: Any, place: Place, unit: int) -> dict[str, Block]:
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


def _plan_block(module: Any, kinds: dict[str, str], place: Place, unit: int) -> Block | None:
    sides = {name: kind for name, kind in kinds.items() if kind in ("column", "row")}
    sizes = {name: _features_of(module._modules[name]) for name in sides if name in module._modules}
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
    own = divided(0, max(widths.values()), place, unit)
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
    block = Block(is_even=own.even)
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
            elif not (is_latent and name in _LATENT):
                return None
    counts = dict.fromkeys(_QUERY_COUNTS, len(own.query)) | {"split_size": len(own.query) * width}
    counts["num_key_value_heads"] = len(own.key_value)
    counts["num_key_value_groups"] = len(own.query) // len(own.key_value)
    block.counts = {name: count for name, count in counts.items() if name in vars(module)}
    return block
