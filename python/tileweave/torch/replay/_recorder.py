"""Writes down the operators that Python calls, and finds the tokens in each of their tensors.

The example has a prime number of tokens that divides no size of the model. So the axis of the
tokens is the one that this divides, and views need no record: strides tell where they lie.
"""

import contextlib
import functools
import traceback
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tileweave.torch.replay import _rules
from tileweave.torch.replay._graph import Buffer, Graph, Node, NotReplayableError, View, views_in

_LEAKS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__}
_PLAIN = (Tensor, nn.Parameter)


def running_modules() -> Iterator[nn.Module]:
    """From the innermost on."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(module := frame.f_locals.get("self"), nn.Module):
            yield module


def culprit() -> str:
    return next((type(module).__name__ for module in running_modules()), "the model")


class _NoLeaks(TorchFunctionMode):
    """For the ways to a tensor's values that pass no operator."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAKS:
            raise NotReplayableError(f"{culprit()} reads the values of a tensor in Python")
        return func(*args, **(kwargs or {}))


@functools.cache
def _defaults(op: Any) -> list[tuple[str, Any, bool]]:
    return [
        (each.name, each.default_value, bool(each.alias_info and each.alias_info.is_write))
        for each in op._schema.arguments
    ]


def _all_arguments(op: Any, args: Any, kwargs: Any) -> list[Any]:
    return [*args, *(kwargs.get(name, default) for name, default, _ in _defaults(op)[len(args) :])]


class Recorder(TorchDispatchMode):
    def __init__(self, tokens: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph, self.tokens = Graph(), tokens
        # For each result's memory, its buffer, and the elements from one token to the next.
        self._made: WeakKeyDictionary[Any, tuple[int, int]] = WeakKeyDictionary()
        self._outside: dict[Any, int] = {}
        # Those between which a view is replayed as a copy.
        self._copied: set[int] = set()
        self._pauses = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or it would import Dynamo, which takes seconds.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with torch.inference_mode(False), torch.no_grad(), _NoLeaks(), self:
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self._pauses -= 1

    def add(self, op: Any, args: tuple[Any, ...], outs: tuple[Tensor, ...] = ()) -> None:
        """Records a call that has been made, or has been faked."""
        self.graph.nodes.append(Node(op, self._described(args), tuple(map(self.define, outs))))

    def define(self, result: Tensor) -> View:
        """Makes a buffer of a tensor that has memory of its own."""
        storage, axes = result.untyped_storage(), self._axes(result)
        if storage in self._made:
            raise NotReplayableError(f"{culprit()} gets a view from an operator that declares none")
        width, inner = storage.nbytes() // result.element_size(), 0
        if axes:
            width //= self.tokens
            inner = result.stride(axes[0]) * result.size(axes[0]) // self.tokens
        self._made[storage] = self.graph.add(Buffer(result.dtype, width, bool(axes))), inner
        return self.view(result)

    def view(self, tensor: Tensor) -> View:
        if type(tensor) not in _PLAIN or not tensor.is_cpu:
            raise NotReplayableError(f"{culprit()} computes on a {type(tensor).__name__}")
        index, inner = self._made.get(tensor.untyped_storage()) or (self._constant(tensor), 0)
        buffer = self.graph.buffers[index]
        axes = [at for at in self._axes(tensor) if buffer.per_token or not tensor.stride(at)]
        axis = axes[0] if axes else -1
        sizes, offset = list(tensor.shape), int(tensor.storage_offset())
        strides = [x if size > 1 else 0 for x, size in zip(tensor.stride(), sizes, strict=True)]
        if axes:
            sizes[axis] //= self.tokens
        if 0 in sizes:
            return View(index, 0, tuple(sizes), (0,) * len(sizes), axis)
        fits = len(axes) <= 1 and tensor.dtype == buffer.dtype and not tensor.is_neg()
        if buffer.per_token:
            fits = fits and axis >= 0 and strides[axis] * sizes[axis] == inner
        if buffer.per_token and fits:
            # In the example the memory is [outer, tokens, inner], and here [tokens, outer, inner].
            period = inner * self.tokens
            outer, reach = divmod(offset, period)
            offset = outer * inner + reach
            for at, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
                if stride % period == 0:
                    strides[at] = stride // self.tokens
                else:
                    reach += (size - 1) * stride
            strides[axis] = buffer.width // sizes[axis]
            fits = reach < inner and (sizes[axis] == 1 or inner == buffer.width)
        problem = "" if fits else f"{culprit()} takes a view across tokens"
        return View(index, offset, tuple(sizes), tuple(strides), axis, problem)

    def _axes(self, tensor: Tensor) -> list[int]:
        return [axis for axis, size in enumerate(tensor.shape) if size and size % self.tokens == 0]

    def _constant(self, tensor: Tensor) -> int:
        key = tensor.untyped_storage().data_ptr(), tensor.dtype
        if (index := self._outside.get(key)) is None:
            index = self._outside[key] = self.graph.add(Buffer(tensor.dtype, 0, False))
            self.graph.constants[index] = tensor.detach()
        return index

    def _described(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.view(value)
        return tuple(map(self._described, value)) if type(value) in (list, tuple) else value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._pauses:
            return _rules.example(op, _all_arguments(op, args, kwargs), args, kwargs)
        if _rules.is_composite(op):  # It gets here whole if its tensors are for inference.
            with self:
                return op.decompose(*args, **kwargs)
        if _rules.needs_no_record(op):
            return op(*args, **kwargs)
        if reason := _rules.cannot_run(op):
            raise NotReplayableError(f"{culprit()} {reason}")
        formal, given = _defaults(op), _all_arguments(op, args, kwargs)
        if _rules.changes_nothing(op, given):
            return given[0]
        described = self._described(given)
        written = tuple(views_in(x for x, each in zip(described, formal, strict=True) if each[2]))
        if any(view.buffer in self.graph.constants for view in written):
            raise NotReplayableError(f"{culprit()} changes a tensor that outlives the step")
        if any(view.buffer in self._copied for view in written):
            raise NotReplayableError(f"{culprit()} changes a tensor that it views as complex")
        result = _rules.example(op, given, args, kwargs)
        results = result if isinstance(result, tuple | list) else (result,)
        outs = () if written or result is None else tuple(map(self.define, results))
        if _rules.name_of(op) in _rules.RETYPING:
            self._copied.update(view.buffer for view in views_in((described, outs)))
        for node in _rules.nodes_for(Node(op, described, outs, written), result):
            where = node.problem and f"{culprit()} {node.problem}"
            self.graph.nodes.append(node._replace(problem=where) if where else node)
        return result
