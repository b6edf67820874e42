"""Kernels as operators of PyTorch. Only code that has PyTorch's tensors imports this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from tileweave.lang import _arrays
from tileweave.lang._dtypes import as_dtype
from tileweave.lang._program import Source

_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


class WithoutGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise silently leave the kernel out."""

    @staticmethod
    def forward(context: Any, name: str, launch: Callable[[], Any], *inputs: Any) -> Any:
        context.kernel = name
        return launch()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            f"the kernel {context.kernel} has no gradient; register() it, and give the operator "
            "one with torch.library.register_autograd"
        )


def _schema(source: Source, defaults: Mapping[str, Any]) -> str:
    signature = source.signature
    parts = [f"Tensor {spec.name}" for spec in signature.inputs]
    parts += [
        f"{kind.__name__} {name}" + (f"={kind(defaults[name])!r}" if name in defaults else "")
        for name, kind in signature.scalars.items()
    ]
    options = [
        f"{_SCHEMA_TYPES[kind]}? {name}=None"
        for name in signature.constants
        if (kind := type(defaults.get(name, 0))) in _SCHEMA_TYPES
    ]
    options += ["str? group=None"] * source.collective
    results = ", ".join(["Tensor"] * len(signature.outputs))
    return f"({', '.join(parts + ['*'] * bool(options) + options)}) -> ({results})"


def _group(name: Any) -> Any:
    return (
        torch.distributed.group.WORLD
        if name is None
        else torch._C._distributed_c10d._resolve_process_group(name)
    )


def register(
    source: Source, defaults: Mapping[str, Any], launch: Callable[..., Any], name: str
) -> Any:
    signature = source.signature
    namespace, _, short = name.partition("::")
    if not namespace.isidentifier() or not short.isidentifier():
        raise ValueError(f"the name is {name!r}, but must be like 'my_library::{signature.name}'")
    order = [*(spec.name for spec in signature.inputs), *signature.scalars]

    def named(arguments: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(order, arguments, strict=False)) | {
            key: value for key, value in options.items() if value is not None
        }
        return given | ({"group": _group(given.get("group"))} if source.collective else {})

    def fake(*arguments: Any, **options: Any) -> Any:
        bound = {**defaults, **named(arguments, options)}
        inputs, group = [bound[spec.name] for spec in signature.inputs], bound.get("group")
        bound |= {"rank": group.rank(), "ranks": group.size()} if group else {"rank": 0, "ranks": 1}
        sizes = signature.solve([x.shape for x in inputs] + [None] * len(signature.outputs), bound)
        dtypes = signature.dtypes([as_dtype(x.dtype) for x in inputs])[len(inputs) :]
        results = [
            inputs[0].new_empty(
                spec.shape(sizes), dtype=_arrays.native_dtype(dtype, for_torch=True)
            )
            for spec, dtype in zip(signature.outputs, dtypes, strict=True)
        ]
        return tuple(results) if len(results) > 1 else results[0]

    def real(*arguments: Any, **options: Any) -> Any:
        return launch(**named(arguments, options))

    operator = torch.library.custom_op(
        name, real, mutates_args=(), device_types="cpu", schema=_schema(source, defaults)
    )
    operator.register_fake(fake)
    if source.collective:
        # Otherwise a compiler may drop or merge calls, and do so on only some ranks.
        operator.register_effect(torch._library.effects.EffectType.ORDERED)
    return getattr(getattr(torch.ops, namespace), short)
