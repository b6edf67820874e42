"""Notices when a model is no longer what a program was captured from."""

import operator
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import MethodType
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.utils.hooks import RemovableHandle
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tileweave.torch.parallel._lockstep import Changes
from tileweave.torch.parallel._modules import Override
from tileweave.torch.tensors._sharded import ShardedTensor
from tileweave.torch.tensors._store import Store

_TRANSFORMERS = str(Path(transformers.__file__).parent)
_BY_VALUE = (int, float, str, tuple, MethodType)
_HELD = operator.attrgetter("_store.held")


def _attention_of(module: nn.Module) -> Any:
    """The function that Transformers' interface gives it, if any."""
    if (name := getattr(vars(module).get("config"), "_attn_implementation", None)) is None:
        return None
    file = sys.modules.get(type(module).__module__)
    return ALL_ATTENTION_FUNCTIONS.get(name, getattr(file, "eager_attention_forward", None))


def _is_stock(function: Any) -> bool:
    """By its code, since a wrapper may copy the name of what it wraps."""
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    return function is None or file.startswith(_TRANSFORMERS)


def obstacle(model: nn.Module) -> str:
    """What keeps it from being captured in its present state, if anything."""
    if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
        return "there is a global forward hook"
    is_own = isinstance(vars(model).get("forward"), Override) and not model._compiled_call_impl
    if not is_own or type(model).__call__ is not nn.Module.__call__:
        return "the model's forward pass is wrapped or compiled"
    for name, module in model.named_modules():
        if not _is_stock(_attention_of(module)):
            return f"{name or 'the model'} has an attention function of its own"
        if module.training:
            return f"{name or 'the model'} is in training mode; call eval()"
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
            # Those of Transformers do nothing unless hidden states or attentions are asked for.
            if getattr(hook, "__module__", "") != "transformers.utils.output_capturing":
                return f"{name or 'the model'} has a forward hook"
    return ""


def _add_fields(owner: Any, values: list[Any], depth: int) -> None:
    for value in owner.values() if isinstance(owner, dict) else owner:
        kind = type(value)
        if kind in (dict, OrderedDict, list, set):
            values.append(len(value))
            if value and depth:
                _add_fields(value, values, depth - 1)
        elif isinstance(value, Tensor):
            place = id(_HELD(value)) if kind is ShardedTensor else _place_of(value)
            values += (id(value), place, value.dtype)
        else:
            values.append(value)


def _place_of(tensor: Tensor) -> Any:
    has_memory = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return has_memory and (tensor.data_ptr(), *tensor.shape, *tensor.stride())


def _state(model: nn.Module) -> list[Any]:
    """Of its modules, their configurations, their classes, and the files that define those."""
    values: list[Any] = [len(every_module._global_forward_hooks)]
    values.append(len(every_module._global_forward_pre_hooks))
    values += ALL_ATTENTION_FUNCTIONS.values()
    others: dict[int, Any] = {}
    for module in model.modules():
        _add_fields(vars(module), values, 2)
        values.append(type(module))
        if (config := vars(module).get("config")) is not None:
            others[id(config)] = config
        others[id(type(module))] = type(module)
    for each in others.values():
        if not isinstance(each, type):
            _add_fields(getattr(each, "__dict__", {}), values, 3)
            continue
        for kind in each.__mro__[: each.__mro__.index(nn.Module)]:
            code = (
                *vars(kind).values(),
                *getattr(sys.modules.get(kind.__module__), "__dict__", {}).values(),
            )
            values += filter(callable, code)
    return values


def _differences(old: list[Any], new: list[Any]) -> Iterator[tuple[Any, Any]]:
    return ((a, b) for a, b in zip(old, new, strict=True) if a is not b)


def _are_equal(a: Any, b: Any) -> bool:
    if type(a) is tuple is type(b):
        return len(a) == len(b) and all(
            x is y or _are_equal(x, y) for x, y in zip(a, b, strict=True)
        )
    return type(a) is type(b) and isinstance(a, _BY_VALUE) and bool(a == b)


class Guard:
    """A program reads the weights' own memory, so a write to one needs no notice."""

    def __init__(self, model: nn.Module, on_freed: Callable[[], None]) -> None:
        """`on_freed` is called if the model lets go of a weight, as `train()` and `to()` do."""
        Changes.watch(model)
        self._model, self._state = model, _state(model)
        tensors = [*model.parameters(), *model.buffers()]
        sharded = [each for each in tensors if type(each) is ShardedTensor]
        self._plain = [each for each in tensors if _place_of(each)]
        self._watches = [weakref.ref(_HELD(x), lambda _: on_freed()) for x in sharded]
        self._signs = self._quick_signs()

    def _quick_signs(self) -> tuple[Any, ...]:
        return (
            RemovableHandle.next_id,
            Changes.count,
            self._model.training,
            Store.changes,
            list(map(Tensor.data_ptr, self._plain)),
        )

    def holds(self) -> bool:
        """Looks at all of the model, which takes milliseconds."""
        now = _state(self._model)
        if len(now) != len(self._state):
            return False
        return all(_are_equal(*pair) for pair in _differences(self._state, now))

    def still_holds(self) -> bool:
        """Between two tokens, it does that only after a sign of a change."""
        try:
            signs = self._quick_signs()
        except RuntimeError:  # A parameter has become a tensor of another class.
            return False
        if signs != self._signs and not self.holds():
            return False
        self._signs = signs
        return True
