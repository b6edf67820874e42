"""Importing this defines torch.ops.tileweave.NAME for each operator of the library."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

import tileweave.lang as tl
from tileweave.lang.run import _gradients
from tileweave.operators._registry import FUNCTIONS, GRADIENTS

__all__: list[str] = []

_TYPES = {
    "Array": "Tensor",
    "Arrays": "Tensor[]",
    "Sequence[int]": "int[1]",
    "ElementType": "ScalarType",
    "Group": "str",
    "None": "()",
}
# The C++ operators have these names.
_TAKEN = (
    "allgather_matmul",
    "matmul_allreduce",
    "matmul_reduce_scatter",
    "moe_combine",
    "moe_dispatch",
)
# A schema has one number of results, so the operator always returns all.
_OPTIONAL_RESULT = "return_lse"


def _type(annotation: str, name: str = "") -> str:
    plain = annotation.removesuffix(" | None")
    if plain.startswith("tuple["):
        return f"({', '.join(['Tensor'] * plain.count('Array'))})"
    if plain == "Updated":
        return f"Tensor({name.replace('_', '')}!)" + "?" * (plain != annotation)
    return _TYPES.get(plain, plain) + "?" * (plain != annotation)


def _define(function: Callable[..., Any]) -> Any:
    signature, name, parts = inspect.signature(function), function.__name__, []
    for each in signature.parameters.values():
        default = list(each.default) if isinstance(each.default, tuple) else each.default
        # A tensor cannot be keyword-only.
        if each.name == "group":
            parts.append("*")
        if each.name != _OPTIONAL_RESULT:
            parts.append(
                f"{_type(each.annotation, each.name)} {each.name}"
                + f"={default!r}" * (default is not each.empty)
            )
    forced = {_OPTIONAL_RESULT: True} if _OPTIONAL_RESULT in signature.parameters else {}

    results = _type("tuple[Array, Array]" if forced else signature.return_annotation)
    operator = tl.register(
        f"tileweave::{'lang_' * (name in _TAKEN)}{name}",
        functools.partial(function, **forced),
        f"({', '.join(parts)}) -> {results}",
    )
    if name in GRADIENTS:
        _gradients.Gradient(parts, *GRADIENTS[name]).attach(operator, f"tileweave::{name}")
    elif not any("!)" in part for part in parts):
        _gradients.refuse_gradients(operator.default, f"tileweave.operators.{name} has no gradient")
    return operator


OPERATORS = {name: _define(function) for name, function in FUNCTIONS.items()}
_ANNOTATIONS = {name: dict(function.__annotations__) for name, function in FUNCTIONS.items()}


def _call(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """For torch.compile, which traces this."""
    annotations = _ANNOTATIONS[name]
    given = dict(zip(annotations, arguments, strict=False)) | keywords
    for key, value in given.items():
        if key == "group" and value is not None:
            given[key] = value.group_name
        elif annotations.get(key) == "Arrays":
            given[key] = list(value)
        elif annotations.get(key, "").startswith("Array") and isinstance(
            value, list | tuple | float | int
        ):
            given[key] = torch.tensor(value)
        elif key == "seed":
            given[key] = (value + (1 << 63)) % (1 << 64) - (1 << 63)
        elif annotations.get(key) == "Sequence[int]" and isinstance(value, int):
            given[key] = [value]
    wants_all = given.pop(_OPTIONAL_RESULT, _OPTIONAL_RESULT not in annotations)
    results = OPERATORS[name](**given)
    return results if wants_all else results[0]
