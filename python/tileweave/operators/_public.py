"""Marks the library's functions, and hands them to torch.compile as single operators."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def public(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """The function may look at its tensors' shapes and types, but not at their values."""
    name = function.__name__
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            from tileweave.operators.pytorch import _call

            result: _R = _call(name, arguments, keywords)
            return result
        return function(*arguments, **keywords)

    return call
