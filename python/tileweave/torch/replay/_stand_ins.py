"""What takes the place of a model's attention, masks, cache and experts while it is recorded."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, PreTrainedModel

from tileweave.torch.parallel._experts import FusedExperts, takes_choices
from tileweave.torch.replay._graph import (
    Attention,
    Call,
    Experts,
    HasStateError,
    NotReplayableError,
    Slab,
    Store,
    View,
)
from tileweave.torch.replay._recorder import Recorder, culprit, running_modules
from tileweave.torch.replay._states import HELD, State, is_recurrent, joined

_NAME = "tileweave_step"
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN = int | float | str | None
_TRACE: ContextVar["Trace"] = ContextVar("trace")


@dataclass(frozen=True)
class _Mask:
    window: int | None
    is_causal: bool

    def __getitem__(self, index: Any) -> "_Mask":
        is_whole = all(each in (slice(None), slice(0, None)) for each in index)
        return _Mask(self.window, self.is_causal and is_whole)


class Trace:
    def __init__(self, model: Any, tokens: int) -> None:
        self.model, self.recorder = model, Recorder(tokens)
        self.graph = self.recorder.graph
        # Of each tensor that has been stored: its slab, and the number of nodes until then.
        self._slabs: dict[View, tuple[int, int]] = {}
        self._is_in_call = False
        self._resumes: dict[type, bool] = {}

    def slab_of(self, states: Tensor) -> int:
        view = self._by_heads(states)
        slab, at = self._slabs.get(view, (None, len(self.graph.nodes)))
        changed = {each.buffer for node in self.graph.nodes[at:] for each in node.written}
        if slab is None or view.buffer in changed:
            slab = len(self.graph.slabs)
            self.graph.slabs.append(Slab(states.shape[1], states.shape[3], states.dtype))
            self.recorder.add(Store(slab), (states,))
            self._slabs[view] = slab, len(self.graph.nodes)
        return slab

    def _by_heads(self, states: Tensor) -> View:
        shape = states.shape
        fits = len(shape) == 4 and shape[::2] == (1, self.recorder.tokens) and 0 not in shape
        if not fits or states.dtype not in _FLOATS:
            raise NotReplayableError(
                f"{culprit()} has states that are no [1,heads,tokens,width] of 16 or 32 bits"
            )
        return self.recorder.view(states)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]) -> Tensor:
        if self._is_in_call:
            raise NotReplayableError(f"{culprit()} keeps a state besides keys and values")
        if not isinstance(mask, _Mask) or not mask.is_causal:
            raise NotReplayableError(f"{culprit()} has a mask that is no causal window")
        sinks, _ = options.pop("s_aux", None), options.pop("position_ids", None)
        if others := [name for name, value in options.items() if isinstance(value, Tensor)]:
            raise NotReplayableError(f"{culprit()} attends with {others[0]}")
        if options.get("dropout") or k.shape[1] != v.shape[1]:
            raise NotReplayableError(f"{culprit()} attends with dropout, or with unequal heads")
        _, heads, tokens, width = q.shape
        self._by_heads(q)
        scale = width**-0.5 if (given := options.get("scaling")) is None else float(given)
        kind = Attention(
            self.slab_of(k), self.slab_of(v), scale, options.get("softcap"), mask.window
        )
        out = q.new_zeros(1, tokens, heads, v.shape[3])
        self.recorder.add(kind, (q, sinks), (out,))
        return out

    def run_experts(self, module: FusedExperts, *args: Tensor, **kwargs: Tensor) -> Tensor:
        _current()
        given = (*args, *kwargs.values())
        (gate_up,), gate_up_bias, (down,), down_bias = module.projections()
        shard = module._shard
        kind = Experts(shard.total, module._gating, module._activations, shard.place.group)
        with self.recorder.paused():
            out = given[0].new_zeros(given[0].shape)
            if not all(self.recorder.view(each).is_row for each in given):
                raise NotReplayableError(f"{culprit()} gets several rows for each token")
            self.recorder.add(kind, (*given, gate_up, gate_up_bias, down, down_bias), (out,))
        return out

    def call(self, module: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Records a call of the module's own code, which is to give a tensor or a tuple of some."""
        _current()
        name, given = type(module).__name__, tree_leaves((args, kwargs))
        if not all(isinstance(each, Tensor | RecordingCache | _Mask | _PLAIN) for each in given):
            raise NotReplayableError(f"{name} cannot be recorded, and takes more than tensors")
        has_state = any(isinstance(each, RecordingCache) for each in given)
        if not has_state and not takes_choices(module):
            raise NotReplayableError(f"{name} is called both with and without a cache")

        def run(cache: Any) -> Any:
            positional, named = tree_map_only(RecordingCache, lambda _: cache, (args, kwargs))
            return tree_map_only(Tensor, torch.clone, forward(*positional, **named))

        with self.recorder.paused():
            tensors = [x for x in given if isinstance(x, Tensor) and not x.is_inference()]
            versions, own = [x._version for x in tensors], DynamicCache(config=self.model.config)
            self._is_in_call = True
            result = run(own)
            if versions != [x._version for x in tensors]:
                raise NotReplayableError(f"{name} cannot be recorded, and changes its inputs")
            if has_keys(own):
                raise NotReplayableError(f"{name} keeps a state besides keys and values")
            if has_state and type(module) not in self._resumes:
                self._resumes[type(module)] = _resumes(own, run)
            self._is_in_call = False
            kind = Call(module, tuple(kwargs), has_state, self._resumes.get(type(module), True))
            passed = tree_map_only(
                RecordingCache, lambda _: Call.CACHE, (args, tuple(kwargs.values()))
            )
            self.recorder.add(kind, passed, tuple(x for x in tree_leaves(result) if x is not None))
        node = self.graph.nodes[-1]
        views = [view for view in (*node.reads(), *node.writes()) if view.axis >= 0]
        if has_state and any(view.axis != 1 or view.sizes[:2] != (1, 1) for view in views):
            raise NotReplayableError(f"{name} keeps a state, and takes no [batch,tokens,...]")
        return result


def _resumes(cache: Any, run: Callable[[Any], Any]) -> bool:
    """Whether several tokens go on from each state: if that is NaN, the result must have some."""
    for index, layer in enumerate(cache.layers):
        for name in HELD if is_recurrent(layer) else ():
            for key in (key for key, state in getattr(layer, name).items() if state is not None):
                spoilt = joined([State(cache, 0, 1)])
                getattr(spoilt.layers[index], name)[key].fill_(math.nan)
                if not any(x.isnan().any() for x in tree_leaves(run(spoilt)) if x is not None):
                    return False
    return True


def has_keys(cache: Any) -> bool:
    return any(isinstance(vars(layer).get("keys"), Tensor) for layer in cache.layers)


def _current() -> Trace:
    if (trace := _TRACE.get(None)) is None:
        raise RuntimeError("another thread is recording this model's step; call it again")
    return trace


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **rest: Any
) -> tuple[Tensor, None]:
    trace = _current()
    with trace.recorder.paused():
        return trace.attend(query, key, value, attention_mask, rest), None


def _mask(
    mask_function: Any, attention_mask: Any = None, local_size: int | None = None, **_: Any
) -> _Mask:
    """Tries the function, since a model may add any rule to it."""
    if attention_mask is not None:  # The model has made one by itself.
        return _Mask(local_size, False)
    with _current().recorder.paused():
        reach = local_size or 1 << 12
        edges = [at + step for at in (1, reach, 2 * reach) for step in (-1, 0, 1)]
        queries, zero = torch.tensor(edges)[:, None], torch.tensor(0)
        keys = torch.cat([torch.tensor(edges), torch.arange(0, 3 * reach, reach // 64 + 1)])
        wanted = (keys <= queries) & (keys > queries - (local_size or 4 * reach))
        try:
            seen = mask_function(zero, zero, queries, keys)
        except IndexError:  # It looks the tokens up in some tensor.
            return _Mask(local_size, False)
        return _Mask(local_size, bool((seen == wanted).all()))


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)


class RecordingCache(DynamicCache):
    """It gives back only the new states. Keys that are made of them get their own slab."""

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        trace = _current()
        if layer_idx in trace.graph.layers:
            raise NotReplayableError(f"{culprit()} adds to one layer of the cache twice")
        with trace.recorder.paused():
            trace.graph.layers[layer_idx] = trace.slab_of(keys), trace.slab_of(values)
        return keys, values

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return _current().recorder.tokens  # So that what depends on it differs between two traces.

    def _refuse(self, *_: Any, **__: Any) -> Any:
        ours = set(_current().model.modules())
        raise HasStateError(next(module for module in running_modules() if module in ours))


for _name in dir(DynamicCache):
    if _name.startswith("update_") or _name.endswith(("_state", "_tail", "_count")):
        setattr(RecordingCache, _name, RecordingCache._refuse)


@contextlib.contextmanager
def standing_in(model: Any, trace: Trace, eager: set[type]) -> Iterator[None]:
    def replace(owner: Any, name: str, value: Any) -> None:
        fields = vars(owner)
        if name in fields:
            undo.callback(fields.__setitem__, name, fields[name])
        else:
            undo.callback(fields.pop, name)
        fields[name] = value

    with contextlib.ExitStack() as undo:
        undo.callback(_TRACE.reset, _TRACE.set(trace))
        configs = {id(c): c for m in model.modules() if (c := vars(m).get("config")) is not None}
        for config in configs.values():
            replace(config, "_attn_implementation_internal", _NAME)
        for module in model.modules():
            if isinstance(module, FusedExperts) and "forward" not in vars(module):
                replace(module, "forward", functools.partial(trace.run_experts, module))
            elif type(module) in eager or takes_choices(module):
                replace(module, "forward", functools.partial(trace.call, module, module.forward))
            elif isinstance(module, PreTrainedModel):
                replace(module, "warn_if_padding_and_no_attention_mask", lambda *_: None)
        yield
