"""Shards a whole Transformers model."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor, nn

from tileweave.torch._arguments import FORMATS
from tileweave.torch._groups import Place, place_in_or_alone
from tileweave.torch.parallel._blocks import divide_block
from tileweave.torch.parallel._layers import divide_layer
from tileweave.torch.parallel._lockstep import (
    digest,
    on_all_ranks,
    require_same,
    take_first_random_state,
)
from tileweave.torch.parallel._methods import override_methods
from tileweave.torch.parallel._modules import ShardedModule, return_freed_memory
from tileweave.torch.parallel._plan import Plan, plan
from tileweave.torch.parallel._precision import Precision
from tileweave.torch.tensors._stored import StoredTensor

_Model = TypeVar("_Model", bound=nn.Module)


def parallelize(
    model: _Model,
    group: dist.ProcessGroup | None = None,
    *,
    weight_format: str | None = None,
    activations: str | None = None,
) -> _Model:
    """Shards a Transformers model in place, and returns it. Collective.

    All ranks pass the same model, and then give it the same inputs. It may be wrapped, as by PEFT.

    With a `weight_format` of pack_weight, the blocks' linear layers and experts keep only packed
    weights in it, and cannot be trained. `activations` then names a format for their inputs, or is
    "exact". For GGUF's formats, such as "q4_k", it is "q8" by default, and the vocabulary is
    quantized too.
    """
    place = place_in_or_alone(group)
    root, chosen = agree_on_plan(model, place, "parallelize", Precision(weight_format, activations))
    apply_plan(root, chosen, place)
    return model


def agree_on_plan(
    model: nn.Module, place: Place, what: str, precision: Precision
) -> tuple[Any, Plan]:
    """Raises on all ranks, before anything is changed, unless all can go on."""

    def prepare() -> tuple[Any, Plan]:
        try:
            precision.check()
            root = _transformers_model_in(model)
            chosen = plan(root, place, precision)
            _check_activations(chosen, precision)
            _check_parameters(root, chosen)
        except RuntimeError as error:
            raise RuntimeError(f"{what}: {error}") from None
        return root, chosen

    root, chosen = on_all_ranks(place, what, prepare)
    facts = {"weight_format": precision.weights, "activations": precision.activations}
    facts |= {f"the configuration's {k}": repr(v) for k, v in _settings(root.config).items()}
    facts |= {f"the code or hooks of {name}": "block" for name in chosen.blocks}
    facts |= {f"the code or hooks of {name}": each.kind for name, each in chosen.layers.items()}
    require_same(place, what, facts, "give all the same")
    if place.size > 1:
        tensors = [*model.named_parameters(), *model.named_buffers()]
        require_same(
            place,
            what,
            {f"the values of {name}": _digest(x) for name, x in tensors},
            "load the same checkpoint on all, or call torch.manual_seed before making the model",
        )
    take_first_random_state(place)
    return root, chosen


def _settings(config: Any) -> dict[str, Any]:
    """Without what saving it on one rank changes."""
    every = config.to_dict().items()
    return {k: v for k, v in every if k not in ("architectures", "dtype") and not k.startswith("_")}


def _digest(x: Tensor) -> Any:
    return x.shape if isinstance(x, StoredTensor) or not x.is_cpu else digest(x)


def apply_plan(
    root: Any,
    chosen: Plan,
    place: Place,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> None:
    """Layer by layer, so that the whole weights are freed as it goes."""
    for name in progress(sorted(chosen.layers, key=lambda name: name not in chosen.vocabulary)):
        divide_layer(root.get_submodule(name), chosen.layers[name])
        return_freed_memory()
    for name, block in chosen.blocks.items():
        divide_block(root.get_submodule(name), block, place.rank)
    override_methods(root, place)


def _check_activations(chosen: Plan, precision: Precision) -> None:
    is_frozen = any(layer.formats for layer in chosen.layers.values())
    if precision.activations not in (None, "exact") and not is_frozen:
        raise RuntimeError(
            f"activations is {precision.activations!r}, which needs a weight_format or a "
            "quantized checkpoint"
        )


def _transformers_model_in(model: nn.Module) -> Any:
    if not isinstance(model, nn.Module):
        raise RuntimeError(f"model is a {type(model).__name__}; it must be an nn.Module")
    if any(isinstance(module, ShardedModule) for module in model.modules()):
        raise RuntimeError("the model is sharded already")
    if any(isinstance(module, nn.parallel.DistributedDataParallel) for module in model.modules()):
        raise RuntimeError("shard the model first, and then wrap it in DistributedDataParallel")
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    found: Any = next((module for module in model.modules() if isinstance(module, kind)), None)
    if found is None:
        raise RuntimeError(
            f"{type(model).__name__} is no Transformers model. Build it from "
            "tw.ColumnParallelLinear and tw.RowParallelLinear"
        )
    return found


def _check_parameters(root: Any, chosen: Plan) -> None:
    for name, parameter in root.named_parameters():
        if type(parameter) not in (nn.Parameter, StoredTensor) or not parameter.is_cpu:
            raise RuntimeError(
                f"{name} is no ordinary CPU parameter; shard the model before FSDP, and load it "
                "without a device map or tp_plan"
            )
        if name.rpartition(".")[0] in chosen.layers and parameter.dtype not in FORMATS:
            raise RuntimeError(
                f"{name} is {parameter.dtype}; it must be float32, bfloat16 or float16"
            )
