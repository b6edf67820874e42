"""Shards a whole Transformers model."""

import ctypes
import functools
import zlib
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._architectures import FAMILIES, Family, is_conv1d, replace_linear
from tileweave.torch._arguments import FORMATS
from tileweave.torch._checkpoint import save_whole_model_only
from tileweave.torch._embedding import VocabularyParallelEmbedding
from tileweave.torch._experts import PROJECTIONS, ParallelExperts
from tileweave.torch._groups import resolve
from tileweave.torch._linear import ColumnParallelLinear
from tileweave.torch._quantized import BLOCK, MX_FORMATS
from tileweave.torch._sharded import ShardedLayer

_Model = TypeVar("_Model", bound=nn.Module)


def parallelize(
    model: _Model,
    group: dist.ProcessGroup | None = None,
    *,
    weight_format: str | None = None,
    activations: str | None = None,
) -> _Model:
    """Shards a Transformers model in place, and returns it. Collective.

    All ranks pass the same model, and then give it the same inputs. They all take over rank 0's
    random state, so that they sample the same tokens.

    With a `weight_format` of pack_weight, the blocks' linear layers and experts keep only packed
    weights in it, and cannot be trained. `activations` then names a format for their inputs.
    """
    group = resolve(group)
    family = _agree(model, group, weight_format, activations)
    # Block by block, so that the whole weights are freed as it goes.
    for block in getattr(model.base_model, family.blocks):
        family.shard_block(block, group, BLOCK if weight_format in MX_FORMATS.values() else 1)
        for layer in block.modules():
            if weight_format is not None and isinstance(layer, ShardedLayer):
                names = PROJECTIONS if isinstance(layer, ParallelExperts) else ("weight",)
                layer._freeze(names, weight_format, activations)
    _shard_vocabulary(model, group)
    for each in (model, model.base_model):
        vars(each)["save_pretrained"] = functools.partial(save_whole_model_only, each)
    _return_freed_memory()
    return model


def _agree(model: Any, group: dist.ProcessGroup, weights: Any, activations: Any) -> Family:
    """Raises on all ranks, before anything is changed, unless all can go on."""
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    family = next((family for family in FAMILIES if model_type in family.model_types), None)
    problem = _unknown(model, model_type) if family is None else _find_obstacle(model, family)
    problem = problem or _check_formats(weights, activations)
    samples = {} if problem else {name: _sample(p) for name, p in model.named_parameters()}
    formats = f"weight_format={weights!r}, activations={activations!r}"
    reports: list[Any] = [None] * group.size()
    dist.all_gather_object(
        reports, (problem, samples, torch.get_rng_state().tolist(), formats), group
    )
    if problem or family is None:
        raise RuntimeError(f"parallelize: {problem}")
    for rank, (their_problem, *_) in enumerate(reports):
        if their_problem:
            raise RuntimeError(f"parallelize: on rank {rank}, {their_problem}")
    for rank, (_, theirs, _, their_formats) in enumerate(reports):
        if their_formats != formats:
            raise RuntimeError(f"parallelize: rank {rank} has {their_formats}, and this {formats}")
        if differing := sorted(name for name, _ in theirs.items() ^ reports[0][1].items()):
            raise RuntimeError(
                f"parallelize: ranks 0 and {rank} hold different values of {differing[0]}; load "
                "the same checkpoint on all, or call torch.manual_seed before making the model"
            )
    torch.set_rng_state(torch.tensor(reports[0][2], dtype=torch.uint8))
    return family


def _check_formats(weights: Any, activations: Any) -> str | None:
    quantized = ["int8", *MX_FORMATS.values()]
    if weights not in (None, *FORMATS.values(), *quantized):
        names = ", ".join([*FORMATS.values(), *quantized])
        return f"weight_format is {weights!r}; it must be one of {names}"
    if activations not in (None, *quantized):
        return f"activations is {activations!r}; it must be one of {', '.join(quantized)}"
    if activations is not None and weights is None:
        return f"activations is {activations!r}, which needs a weight_format"
    return None


def _unknown(model: Any, model_type: str | None) -> str:
    known = ", ".join(name for family in FAMILIES for name in family.model_types)
    return (
        f"it does not know {type(model).__name__} (model_type {model_type!r}), only the "
        f"Transformers models {known}. Shard another yourself: replace the linear layers that "
        "start an attention or MLP block by tw.ColumnParallelLinear.from_linear(layer), and those "
        "that end one by tw.RowParallelLinear.from_linear(layer)"
    )


def _find_obstacle(model: Any, family: Family) -> str | None:
    if any(isinstance(module, ShardedLayer) for module in model.modules()):
        return "the model is sharded already"
    if getattr(model.config, "add_cross_attention", False):
        return "the model has cross-attention, which it cannot shard"
    for name, parameter in model.named_parameters():
        if type(parameter) is not nn.Parameter or not parameter.is_cpu:
            return f"{name} is no ordinary CPU parameter; load it without a device map or tp_plan"
        if parameter.dtype not in FORMATS:
            return f"{name} is {parameter.dtype}; it must be float32, bfloat16 or float16"
    blocks = getattr(getattr(model, "base_model", None), family.blocks, None)
    if blocks is None:
        return f"{type(model).__name__} is a wrapper; pass the Transformers model inside it"
    for block in blocks:
        layers = dict(block.named_modules())
        experts = layers.get("mlp.experts")
        if experts is not None and (problem := _check_experts(experts, model.config)):
            return problem
        for name in family.linears:
            layer = layers.get(name)
            if experts is not None and name.startswith("mlp."):
                continue
            if type(layer) is not nn.Linear and not is_conv1d(layer):
                return f"{name} is a {type(layer).__name__}; it must be a plain linear layer"
    return None


def _check_experts(experts: nn.Module, config: Any) -> str | None:
    if {name: p.dim() for name, p in experts.named_parameters()} != dict.fromkeys(PROJECTIONS, 3):
        return f"the experts are a {type(experts).__name__}; they must be two stacks of weights"
    if config.hidden_act not in ("silu", "swish"):
        return f"the experts' activation is {config.hidden_act!r}; it must be 'silu'"
    return None


def _sample(parameter: Tensor) -> tuple[Any, ...]:
    """Enough to tell different seeds and checkpoints apart, without reading all of a model."""
    flat = parameter.detach().flatten()
    values = flat[:: flat.numel() // 61 + 1].tolist()
    return (*parameter.shape, str(parameter.dtype), zlib.crc32(repr(values).encode()))


def _shard_vocabulary(model: Any, group: dist.ProcessGroup) -> None:
    whole = model.get_input_embeddings()
    head = getattr(model, "lm_head", None)
    if type(whole) is not nn.Embedding or whole.num_embeddings < group.size():
        return
    embedding = VocabularyParallelEmbedding(whole, group).train(whole.training)
    model.set_input_embeddings(embedding)
    if type(head) is nn.Linear:
        layer = replace_linear(model, "lm_head", ColumnParallelLinear, group, gather_output=True)
        if head.weight is whole.weight:
            layer.weight = embedding.weight
            layer.train(head.training)


def _return_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB, which many weights are."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
