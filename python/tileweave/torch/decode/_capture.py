"""Runs a Transformers model once, with stand-ins for its attention, its masks and its cache."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache, PreTrainedModel

from tileweave.torch.decode import _passes
from tileweave.torch.decode._cache import CACHE
from tileweave.torch.decode._graph import (
    Attention,
    Call,
    Experts,
    Graph,
    HasStateError,
    NotReplayableError,
    Slab,
    Store,
    View,
)
from tileweave.torch.decode._guard import Guard
from tileweave.torch.decode._recorder import Recorder, culprit, running_modules
from tileweave.torch.parallel._experts import FusedExperts, takes_choices
from tileweave.torch.tensors._sharded import ShardedTensor

_NAME = "tileweave_step"
_PRIMES = [n for n in range(11, 200) if all(n % d for d in range(2, n))]
_FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_PLAIN = int | float | str | None
_TRACE: ContextVar["_Trace"] = ContextVar("trace")


@dataclass(frozen=True)
class _Mask:
    window: int | None
    is_causal: bool

    def __getitem__(self, index: Any) -> "_Mask":
        is_whole = all(each in (slice(None), slice(0, None)) for each in index)
        return _Mask(self.window, self.is_causal and is_whole)


class _Trace:
    def __init__(self, model: Any, tokens: int) -> None:
        self.model, self.recorder = model, Recorder(tokens)
        self.graph = self.recorder.graph
        self._slabs: dict[View, int] = {}

    def slab_of(self, states: Tensor) -> int:
        view = self._by_heads(states)
        if view not in self._slabs:
            self._slabs[view] = len(self.graph.slabs)
            self.graph.slabs.append(Slab(states.shape[1], states.shape[3], states.dtype))
            self.recorder.add(Store(self._slabs[view]), (states,))
        return self._slabs[view]

    def _by_heads(self, states: Tensor) -> View:
        shape = states.shape
        fits = len(shape) == 4 and shape[::2] == (1, self.recorder.tokens) and 0 not in shape
        if not fits or states.dtype not in _FLOATS:
            raise NotReplayableError(f"{culprit()} has states that are not [1,heads,tokens,width]")
        return self.recorder.view(states)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]) -> Tensor:
        if self.recorder.pauses > 1:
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
        name, given = type(module).__name__, tree_leaves((args, kwargs))
        if not all(isinstance(each, Tensor | _Cache | _Mask | _PLAIN) for each in given):
            raise NotReplayableError(f"{name} cannot be recorded, and takes more than tensors")
        has_state = any(isinstance(each, _Cache) for each in given)
        with self.recorder.paused():
            tensors = [each for each in given if isinstance(each, Tensor)]
            versions = [each._version for each in tensors if not each.is_inference()]
            own = DynamicCache(config=self.model.config)
            example = tree_map_only(_Cache, lambda _: own, (args, kwargs))
            result = tree_map_only(Tensor, torch.clone, forward(*example[0], **example[1]))
            outs = tuple(each for each in tree_leaves(result) if each is not None)
            if versions != [each._version for each in tensors if not each.is_inference()]:
                raise NotReplayableError(f"{name} cannot be recorded, and changes its inputs")
            if _has_keys(own):
                raise NotReplayableError(f"{name} keeps a state besides keys and values")
            passed = args, tuple(kwargs.values())
            passed = tree_map_only(_Cache, lambda _: Call.CACHE, passed)
            self.recorder.add(Call(module, tuple(kwargs), has_state), passed, outs)
        node = self.graph.nodes[-1]
        views = [view for view in (*node.reads(), *node.writes()) if view.axis >= 0]
        if has_state and any(view.axis != 1 or view.sizes[:2] != (1, 1) for view in views):
            raise NotReplayableError(f"{name} keeps a state, and takes no [batch,tokens,...]")
        return result


def _has_keys(cache: Any) -> bool:
    return any(isinstance(vars(layer).get("keys"), Tensor) for layer in cache.layers)


def _current() -> _Trace:
    if (trace := _TRACE.get(None)) is None:
        raise RuntimeError("another thread is recording this model's step; call it again")
    return trace


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **rest: Any
) -> tuple[Tensor, None]:
    trace = _current()
    with trace.recorder.paused():
        return trace.attend(query, key, value, attention_mask, rest), None


def _mask(mask_function: Any, local_size: int | None = None, **_: Any) -> _Mask:
    """Tries the function, since a model may add any rule to it."""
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


class _Cache(DynamicCache):
    """It gives back only the new states. What a model then computes of them is cached as well."""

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
        setattr(_Cache, _name, _Cache._refuse)


@contextlib.contextmanager
def _standing_in(model: Any, trace: _Trace, eager: set[type]) -> Iterator[None]:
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


def _trace(model: Any, tokens: int, eager: set[type]) -> Graph:
    trace, cache = _Trace(model, tokens), _Cache(config=model.config)
    recorder, graph = trace.recorder, trace.graph
    with torch.inference_mode(False):
        ids, positions = (torch.zeros(1, tokens, dtype=torch.int64) for _ in range(2))
    graph.inputs = recorder.define(ids), recorder.define(positions)
    with _standing_in(model, trace, eager), recorder.recording():
        given = {"input_ids": ids, "position_ids": positions, CACHE: cache}
        logits = model(**given, use_cache=True, return_dict=True).logits
        widened = logits.float()
    graph.outputs, graph.logits_type = (recorder.view(widened),), logits.dtype
    if _has_keys(cache):
        raise NotReplayableError("the model writes to the layers of its cache by itself")
    if not graph.layers or not graph.outputs[0].is_row:
        raise NotReplayableError("the model caches no keys, or gives no row of logits for a token")
    _passes.drop_unused(graph)
    for node in graph.nodes:
        problems = [*(view.problem for view in (*node.reads(), *node.writes())), node.problem]
        if any(problems):
            raise NotReplayableError(next(filter(None, problems)))
    return graph


def _sizes_in(model: Any) -> set[int]:
    sizes = {size for tensor in (*model.parameters(), *model.buffers()) for size in tensor.shape}
    sizes |= {p._form.shard.count for p in model.parameters() if isinstance(p, ShardedTensor)}
    for module in model.modules():
        for owner in (module, vars(module).get("config") or module):
            sizes |= {value for value in vars(owner).values() if type(value) is int}
    return sizes - {0}


def _are_same(first: Graph, second: Graph) -> bool:
    def same(index: int) -> bool:
        a, b = first.constants[index], second.constants.get(index)
        return b is not None and (a.data_ptr() == b.data_ptr() or torch.equal(a, b))

    used = {view.buffer for node in first.nodes for view in node.reads()}
    return (first.nodes, first.outputs, first.slabs) == (
        second.nodes,
        second.outputs,
        second.slabs,
    ) and all(map(same, used & first.constants.keys()))


def capture(model: Any) -> Graph:
    """Traces it with two numbers of tokens, so that Python cannot freeze that number unseen."""
    if not (model._supports_attention_backend or model._supports_sdpa):
        raise NotReplayableError("the model does not use Transformers' attention interface")
    sizes = _sizes_in(model)
    counts = [prime for prime in _PRIMES if all(size % prime for size in sizes)]
    eager: set[type] = set()
    while True:
        try:
            first = _trace(model, counts[0], eager)
            guard = Guard(model, lambda: None)  # Only now, since a first call may set things up.
            second = _trace(model, counts[1], eager)
            break
        except HasStateError as error:
            if type(error.module) in eager or isinstance(error.module, PreTrainedModel):
                raise
            eager.add(type(error.module))
    if not guard.holds():
        raise NotReplayableError("the model changes its own attributes in each call")
    if not _are_same(first, second):
        raise NotReplayableError("the model's Python depends on the number of tokens")
    return second
