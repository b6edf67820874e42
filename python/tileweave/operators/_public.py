"""Marks the library's functions, and hands them to torch.compile as single operators."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tileweave.operators._registry import FUNCTIONS, GRADIENTS

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _is_traced(torch: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    if torch.compiler.is_compiling():
        return True
    if (
        name in GRADIENTS
        and torch.is_grad_enabled()
        and any(getattr(x, "requires_grad", False) for x in (*arguments, *keywords.values()))
    ):
        return True
    first = next(iter(arguments or keywords.values()), None)
    return isinstance(first, torch.Tensor) and (
        first.is_meta or torch._C._len_torch_dispatch_stack() > 0
    )


def public(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The function may look at its tensors' shapes and types, but not at their values."""
    name = function.__name__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if "torch" in sys.modules and _is_traced(sys.modules["torch"], name, arguments, keywords):
            from tileweave.operators.pytorch import _call

            result: _R = _call(name, arguments, keywords)
            return result
        return function(*arguments, **keywords)

    # torch.compile counts its graphs for each code object.
    inner: Any = call
    inner.__code__ = inner.__code__.replace(co_name=name)
    return call


def gradient_of(
    function: Callable[..., Any], *results: str
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    def note(backward: Callable[_P, _R]) -> Callable[_P, _R]:
        GRADIENTS[function.__name__] = results, backward
        return backward

    return note
