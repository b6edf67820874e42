"""The methods of a Transformers model that are different once it is sharded."""

import functools
import inspect
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._groups import Place, group_named
from tileweave.torch.parallel._layers import divide_layer, rejoin_layer
from tileweave.torch.parallel._lockstep import Lockstep, gather_numbers, take_first_random_state
from tileweave.torch.parallel._modules import Override, mix_into
from tileweave.torch.parallel._plan import plan_vocabulary
from tileweave.torch.parallel._saving import save_as_stored, save_whole

# Of `generate`; these may differ between ranks.
_OWN_OPTIONS = ("streamer", "stopping_criteria", "logits_processor", "max_time", "tokenizer")
# The models within whose `generate` this thread is.
_GENERATING: ContextVar[tuple[Any, ...]] = ContextVar("generating", default=())


def override_methods(root: Any, place: Place) -> None:
    lockstep = Lockstep(root, place)
    kind: Any = next(each for each in type(root).__mro__ if each.__name__ == "PreTrainedModel")
    for model in [module for module in root.modules() if isinstance(module, kind)]:
        vars(model)["_lockstep"] = lockstep
        vars(model)["_input_names"] = tuple(inspect.signature(model.forward).parameters)
        for name, function in _METHODS.items():
            if hasattr(model, name):
                Override(model, name, function)


def place_of(model: Any) -> Place | None:
    """That of the sharded model within `model`, if there is one."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return next((vars(m)["_lockstep"].place for m in modules if "_lockstep" in vars(m)), None)


def _forward(model: Any, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    inputs = dict(zip(model._input_names, args, strict=False)) | kwargs
    if torch.compiler.is_compiling():
        model._lockstep.check_traced(inputs, model.training)
        return forward(*args, **kwargs)
    lockstep, run = model._lockstep, functools.partial(forward, *args, **kwargs)
    if lockstep.replay is not None and lockstep.model is model:
        run = functools.partial(lockstep.replay.forward, inputs, run, model in _GENERATING.get())
    return lockstep.call("forward", inputs, run)


def _generate(model: Any, generate: Any, /, *args: Any, **kwargs: Any) -> Any:
    from transformers import TextStreamer

    # Before `generate` looks for its loop.
    from tileweave.torch.replay import _generation  # noqa: F401

    printing = getattr(type(kwargs.get("streamer")), "on_finalized_text", None)
    if printing is TextStreamer.on_finalized_text and model._lockstep.place.rank > 0:
        kwargs["streamer"] = None
    inputs = {name: value for name, value in kwargs.items() if name not in _OWN_OPTIONS}
    inputs |= dict(zip(("inputs",), args, strict=False))
    token = _GENERATING.set((*_GENERATING.get(), model))
    try:
        return model._lockstep.call("generate", inputs, lambda: generate(*args, **kwargs))
    finally:
        _GENERATING.reset(token)


def _prepare_cache(
    model: Any, prepare: Any, config: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    from tileweave.torch.replay import _generation

    result = prepare(config, inputs, *args, **kwargs)
    _generation.begin(model, config, inputs, _GENERATING.get().count(model) > 1)
    return result


class _StopTogether:
    """For a list of stopping criteria: a sequence ends where any rank would end it."""

    place: Place

    def __call__(self, input_ids: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        own: Tensor = super().__call__(input_ids, *args, **kwargs)  # type: ignore[misc]
        every = gather_numbers(self.place, "asks whether to stop", *own.tolist())
        return torch.tensor(every).any(0)


def _stopping_criteria(model: Any, make: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = make(*args, **kwargs)
    criteria = type(made)(made)  # `made` may be the user's own list.
    if model._lockstep.place.size > 1:
        mix_into(criteria, _StopTogether)
        criteria.place = model._lockstep.place
    return criteria


def _start_batching(model: Any, start: Any, /, *args: Any, **kwargs: Any) -> Any:
    """With a mesh, rank 0 schedules for all. The model cannot keep it: PEFT would act on it."""
    from torch.distributed.device_mesh import DeviceMesh

    place, kept = model._lockstep.place, getattr(model, "_device_mesh", None)
    if place.size > 1:
        model._device_mesh = DeviceMesh.from_group(group_named(place.group), "cpu")
    try:
        return start(*args, **kwargs)
    finally:
        model._device_mesh = kept


def _generate_batch(model: Any, generate: Any, /, *args: Any, **kwargs: Any) -> Any:
    from tileweave.torch.replay import _generation

    if model._lockstep.place.rank > 0:
        kwargs["progress_bar"] = False
    results = _generation.generate_batch(model, model.generate_batch, *args, **kwargs)
    return generate(*args, **kwargs) if results is None else results


def _unknown_cache_shape(*_: Any) -> None:
    """A static cache then takes its heads from the first keys that it gets."""


def _resize(model: Any, resize: Any, /, *args: Any, **kwargs: Any) -> Any:
    place = model._lockstep.place
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    for layer in [layer for end in ends if end is not None for layer in end.modules()]:
        rejoin_layer(layer)
    take_first_random_state(place)
    try:
        return resize(*args, **kwargs)
    finally:
        for name, layer in plan_vocabulary(model, place).items():
            divide_layer(model.get_submodule(name), layer)


def _save(model: Any, save: Any, save_directory: Any, *args: Any, **kwargs: Any) -> None:
    names = list(inspect.signature(save).parameters)[1:]
    options = dict(zip(names, args, strict=False)) | kwargs
    if options.get("push_to_hub") or options.get("distributed_checkpoint"):
        raise RuntimeError(
            "a sharded model is saved whole to a folder; upload that, or for a file from each rank "
            "use torch.distributed.checkpoint.save(model.state_dict(), ...)"
        )
    as_codes = not options.pop("dequantize", False)
    write = functools.partial(save_as_stored, model, save) if as_codes else save
    save_whole(model, model._lockstep.place, save_directory, options, write, as_codes=as_codes)


def _saves_here(_model: Any, _asked: Any, is_main_process: bool) -> bool:
    """Transformers would write only on the first rank of the world, which a group may lack."""
    return is_main_process


_METHODS: dict[str, Any] = {
    "forward": _forward,
    "generate": _generate,
    "generate_batch": _generate_batch,
    "init_continuous_batching": _start_batching,
    "resize_token_embeddings": _resize,
    "save_pretrained": _save,
    "should_save_on_this_rank": _saves_here,
    "_prepare_cache_for_generation": _prepare_cache,
    "_get_stopping_criteria": _stopping_criteria,
    "_get_static_cache_init_shape": _unknown_cache_shape,
}
