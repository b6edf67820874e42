"""Gives the graph of a Transformers model, or says why it has none."""

from typing import Any

import torch
from transformers import PreTrainedModel

from tileweave.torch.replay import _passes
from tileweave.torch.replay._cache import CACHE
from tileweave.torch.replay._graph import (
    Graph,
    HasStateError,
    NotReplayableError,
)
from tileweave.torch.replay._guard import Guard
from tileweave.torch.replay._stand_ins import RecordingCache, Trace, has_keys, standing_in
from tileweave.torch.tensors._sharded import ShardedTensor

_PRIMES = [n for n in range(11, 200) if all(n % d for d in range(2, n))]


def _trace(model: Any, tokens: int, eager: set[type]) -> Graph:
    trace, cache = Trace(model, tokens), RecordingCache(config=model.config)
    recorder, graph = trace.recorder, trace.graph
    with torch.inference_mode(False):
        ids, positions = (torch.zeros(1, tokens, dtype=torch.int64) for _ in range(2))
    graph.inputs = recorder.define(ids), recorder.define(positions)
    with standing_in(model, trace, eager), recorder.recording():
        given = {"input_ids": ids, "position_ids": positions, CACHE: cache}
        logits = model(**given, use_cache=True, return_dict=True).logits
        widened = logits.float()
    graph.outputs, graph.logits_type = (recorder.view(widened),), logits.dtype
    if has_keys(cache):
        raise NotReplayableError("the model writes to the layers of its cache by itself")
    if not graph.layers or not graph.outputs[0].is_row:
        raise NotReplayableError("the model caches no keys, or gives no row of logits for a token")
    _passes.read_weights_narrow(graph)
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
        a, b = (each.constants[index].untyped_storage() for each in (first, second))
        return a.data_ptr() == b.data_ptr() or bytes(a) == bytes(b)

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
