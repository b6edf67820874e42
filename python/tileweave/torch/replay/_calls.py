"""Calls, between two native parts of a step, a module that cannot be recorded."""

from typing import Any, NamedTuple

from torch import Tensor
from transformers import DynamicCache

from tileweave.torch.replay._arena import Arena
from tileweave.torch.replay._graph import Call, Node, View
from tileweave.torch.replay._pages import Sequence
from tileweave.torch.replay._states import State, joined

#: Some tokens of one sequence: that, the first of them in the step, and their number.
Span = tuple[Sequence, int, int]


class Batch(NamedTuple):
    """What one call of a module gets."""

    cache: Any
    first: int
    tokens: int
    #: Each token is a sequence. Otherwise all are one.
    is_batch: bool = False
    is_continued: bool = False


def batches(spans: list[Span], config: Any) -> list[Batch]:
    """For a layer with a state. Sequences that go on by one token share a call, and a cache."""
    is_batch = all(count == 1 and sequence.state for sequence, _, count in spans)
    calls = []
    for group in [spans] if is_batch else [[each] for each in spans]:
        states = [sequence.state for sequence, _, _ in group if sequence.state]
        cache = states[0].cache if states else DynamicCache(config=config)
        if any(x.cache is not cache or x[1:] != (at, len(group)) for at, x in enumerate(states)):
            cache = joined(states)
        for row, (sequence, _, _) in enumerate(group):
            sequence.state = State(cache, row, len(group))
        calls.append(Batch(cache, group[0][1], sum(x[2] for x in group), is_batch, bool(states)))
    return calls


class EagerCall:
    def __init__(self, node: Node, arena: Arena, sees_all: bool) -> None:
        """Unless it `sees_all`, it gets only the tokens whose logits are wanted."""
        self.kind: Call = node.op
        self.sees_all, self._node = sees_all, node
        self._tensors = {view: arena.tensor(view) for view in (*node.reads(), *node.writes())}

    def run(self, batch: Batch) -> None:
        cache, first, count, is_batch, is_continued = batch
        if is_continued and not is_batch and not self.kind.resumes:
            for token in range(first, first + count):
                self.run(Batch(cache, token, 1))
            return

        def given(value: Any) -> Any:
            if type(value) is View:
                tensor = self._tensors[value]
                if value.axis >= 0:
                    each = value.sizes[value.axis]
                    tensor = tensor.narrow(value.axis, first * each, count * each)
                return tensor.transpose(0, 1) if is_batch and value.axis >= 0 else tensor
            if type(value) is tuple:
                return tuple(map(given, value))
            return cache if value is Call.CACHE else value

        args, values = given(self._node.args)
        result = self.kind.module.forward(*args, **dict(zip(self.kind.names, values, strict=True)))
        results = [result] if isinstance(result, Tensor) else [x for x in result if x is not None]
        for target, value in zip(given(self._node.outs), results, strict=True):
            target.copy_(value)
