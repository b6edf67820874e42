"""Decides how a Transformers model is divided, from its own `tp_plan` and `ep_plan`.

It changes nothing, reads no weight and does not communicate. Any planned linear layer can be
sharded so that it takes and gives whole tensors; `_block_plan` finds where that can be spared.
"""

import collections
import re
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from tileweave.torch._groups import Place
from tileweave.torch.parallel._block_plan import (
    Block,
    Kinds,
    core_of,
    divided_in_blocks,
    features_of,
    plan_blocks,
)
from tileweave.torch.parallel._experts import takes_choices, takes_rows
from tileweave.torch.parallel._modules import Rounding
from tileweave.torch.parallel._precision import Precision, stored_format
from tileweave.torch.parallel._slots import Features, PerHead, Slot
from tileweave.torch.tensors._shard import Shard, divided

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


@dataclass
class Layer:
    kind: str  # "column", "row", "embedding" or "experts".
    shard: Shard  # Of its features, tokens or experts.
    formats: dict[str, str] = field(default_factory=dict)  # Of its weights that are frozen.
    rounding: Rounding = field(default_factory=Rounding)


@dataclass
class Plan:
    """By the names of modules. What it does not name is replicated."""

    layers: dict[str, Layer] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    vocabulary: tuple[str, ...] = ()


def plan(model: Any, place: Place, precision: Precision) -> Plan:
    kinds, result = _kinds_of(model), Plan()
    names = {module: name for name, module in model.named_modules()}
    result.blocks = plan_blocks(names, kinds, place, precision.unit_of)
    per_head = tuple(
        f"{name}.{child}."
        for name, block in result.blocks.items()
        for child, slot in block.slots.items()
        if isinstance(slot, PerHead)
    )
    for module, name in names.items():
        parent, _, child = name.rpartition(".")
        slot = result.blocks[parent].slots.get(child) if parent in result.blocks else None
        core, kind, own = core_of(module), kinds(name), precision
        if (
            kind in ("", "shared key")
            and stored_format(core)
            and not f"{name}.".startswith(per_head)
        ):
            # Only a parallel layer can keep it as the checkpoint has it.
            kind, own = "column", precision.as_stored()
        if layer := _plan_layer(core, kind, slot, place, own):
            result.layers[names[core]] = _in_formats(layer, core, own)
    for name, layer in plan_vocabulary(model, place).items():
        module = model.get_submodule(name)
        result.layers[name] = _in_formats(layer, module, precision.of_vocabulary())
        result.vocabulary += (name,)
    _leave_out_conflicts(model, result)
    if result.layers.keys() <= set(result.vocabulary):
        raise RuntimeError(
            f"{type(model).__name__} has a plan that names no plain linear layer or experts"
            + " of this quantized model" * bool(getattr(model, "is_quantized", False))
        )
    return result


def plan_vocabulary(model: Any, place: Place) -> dict[str, Layer]:
    names = {module: name for name, module in model.named_modules()}
    ends = {"embedding": model.get_input_embeddings(), "column": model.get_output_embeddings()}
    layers = {
        names[core_of(module)]: _plan_layer(core_of(module), kind, None, place, Precision())
        for kind, module in ends.items()
        if isinstance(module, nn.Module)
    }
    return {name: layer for name, layer in layers.items() if layer is not None}


def _kinds_of(model: Any) -> Kinds:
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


def _in_formats(layer: Layer, module: Any, precision: Precision) -> Layer:
    layer.formats = precision.formats_of(module)
    layer.rounding = precision.rounding_for(layer.formats.values())
    return layer


def _plan_layer(
    module: Any, kind: str, slot: Slot | None, place: Place, precision: Precision
) -> Layer | None:
    if "forward" in vars(module):  # It may hold on to the method that it replaces.
        return None
    kind = kind.removeprefix("whole ")
    if kind in ("column", "row") and type(module).__name__ in ("Linear", "Conv1D"):
        if (features := features_of(module)) is None or "weight" not in module._parameters:
            return None
        outputs = divided(0, features[1], place)
        if kind == "column":
            return Layer(kind, slot.shard if isinstance(slot, Features) else outputs)
        unit = precision.unit_of(module)
        own = (
            slot.shard
            if isinstance(slot, Features)
            else divided_in_blocks(features[0], place, unit)
        )
        # Where that would cut a block, it gathers its inputs, and is divided by its outputs.
        cuts = {end for part in own.parts for run in part for end in (run.start, run.stop)}
        is_whole = all(cut % unit == 0 or cut == own.total for cut in cuts)
        return Layer(kind, own) if is_whole else Layer("column", outputs)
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
    wishes: dict[nn.Parameter, dict[str, Any]] = collections.defaultdict(dict)
    for name, module in model.named_modules():
        layer = result.layers.get(name)
        for parameter in module.parameters(recurse=False):
            wishes[parameter][name] = layer and (
                layer.kind == "row",
                layer.shard,
                *layer.formats.values(),
            )
    for holders in wishes.values():
        if len(set(holders.values())) > 1:
            for name in holders:
                result.layers.pop(name, None)
