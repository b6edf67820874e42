"""Where Transformers' generation meets the recorded step."""

import copy
import functools
import inspect
from typing import Any

import torch
from transformers.generation.utils import GenerationMixin

from tileweave.torch._context import check_prompt
from tileweave.torch.replay import _batching, _loop
from tileweave.torch.replay._cache import CACHE, PagedCache
from tileweave.torch.replay._replay import Replay

_BATCH_OPTIONS = {"inputs", "generation_config", "max_new_tokens", "record_timestamps"}
_BATCH_OPTIONS |= {"progress_bar", "warmup"}


def _sample(
    stock: Any,
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **inputs: Any,
) -> Any:
    given = input_ids, logits_processor, stopping_criteria, generation_config
    if isinstance(inputs.get(CACHE), PagedCache) and not synced_gpus and _loop.suits(model):
        replay = getattr(vars(model).get("_lockstep"), "replay", None)
        if replay is not None and replay.takes(inputs | _outputs_of(generation_config)):
            return _loop.sample(model, replay, *given, streamer, inputs)
    return stock(model, *given, synced_gpus, streamer, **inputs)


def _adapt_sampling() -> None:
    """`generate` takes the method from the class. Only a paged cache makes a difference to it."""
    stock = GenerationMixin._sample

    @functools.wraps(stock)
    def sample(*args: Any, **kwargs: Any) -> Any:
        return _sample(stock, *args, **kwargs)

    GenerationMixin._sample = sample  # type: ignore[method-assign]


_adapt_sampling()


def _outputs_of(config: Any) -> dict[str, Any]:
    return {name: getattr(config, name) for name in ("output_attentions", "output_hidden_states")}


def replay_of(model: Any) -> Replay | None:
    """None for a part of a model, or one that has an encoder."""
    lockstep = model._lockstep
    if lockstep.model is not model or model.config.is_encoder_decoder:
        return None
    with lockstep.lock:
        if lockstep.replay is None:
            lockstep.replay = Replay(model, lockstep)
    replay: Replay = lockstep.replay
    return replay


def begin(model: Any, config: Any, inputs: dict[str, Any], is_nested: bool) -> None:
    """Once `generate` has made its cache."""
    if (replay := replay_of(model)) is not None:
        if (positions := inputs.get("position_ids")) is not None and positions.numel():
            check_prompt(model, int(positions.max()) + 1)
        if inputs.get(CACHE) is None:
            replay.tell("the model makes its own cache" if config.use_cache else "use_cache is off")
        elif config.assistant_early_exit is not None or (is_nested and config.is_assistant):
            replay.tell("the model drafts for itself")
        elif config.cache_implementation != "dynamic":
            replay.page(inputs | _outputs_of(config))


def generate_batch(model: Any, stock: Any, *args: Any, **kwargs: Any) -> Any:
    """None if Transformers' own scheduler is to do it."""
    given = dict(zip(inspect.signature(stock).parameters, args, strict=False)) | kwargs
    given = {name: x for name, x in given.items() if x is not None and x is not False}
    if (replay := replay_of(model)) is None or not len(given.get("inputs", ())):
        return None
    check_prompt(model, max(map(len, given["inputs"])))
    config = copy.deepcopy(given.get("generation_config", model.generation_config))
    config.use_cache = True
    config.max_new_tokens = given.get("max_new_tokens", config.max_new_tokens)
    if config.eos_token_id is None:
        config.eos_token_id = getattr(model.config, "eos_token_id", None)
    if others := given.keys() - _BATCH_OPTIONS:
        replay.tell(f"generate_batch is given {min(others)}")
    elif not config.max_new_tokens or (config.num_return_sequences or 1) > 1:
        replay.tell("generate_batch has no max_new_tokens, or several sequences for an input")
    else:
        options = given.get("record_timestamps", False), given.get("progress_bar", False)

        @torch.no_grad()
        def run() -> Any:
            if not replay.takes({}) or replay.refresh() is None:
                return None
            return _batching.generate_batch(model, replay, given["inputs"], config, *options)

        compared = {
            "inputs": str([list(map(int, each)) for each in given["inputs"]]),
            "generation_config": config.to_dict(),
        }
        return model._lockstep.call("generate_batch", compared, run)
    return None
