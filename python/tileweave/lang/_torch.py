"""Kernels as operators of PyTorch. Only code that has PyTorch's tensors imports this."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tileweave.lang import _arrays
from tileweave.lang._dtypes import as_dtype
from tileweave.lang._handlers import Handler
from tileweave.lang._kernel import Kernel

_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


@torch.library.custom_op("tileweave::_lang_no_gradient", mutates_args=())
def _no_gradient(gradient: torch.Tensor, like: torch.Tensor, message: str) -> torch.Tensor:
    """Fails only when it runs: torch.compile traces the backward pass whether that will or not."""
    raise RuntimeError(message)


_no_gradient.register_fake(lambda _gradient, like, _message: torch.empty_like(like))


def _remember(context: Any, inputs: Sequence[Any], message: str) -> None:
    context.message = message
    context.save_for_backward(*(x if getattr(x, "requires_grad", False) else None for x in inputs))


def _refuse(ctx: Any, *gradients: Any) -> Any:
    return tuple(
        None if each is None else _no_gradient(gradients[0], each, ctx.message)
        for each in ctx.saved_tensors
    )


class WithoutGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise silently leave the kernel out."""

    @staticmethod
    def forward(context: Any, message: str, launch: Callable[[], Any], *inputs: Any) -> Any:
        outputs = launch()
        _remember(context, (message, launch, *inputs), message)
        return outputs

    backward = staticmethod(_refuse)


def refuse_gradients(operator: Any, message: str) -> None:
    def remember(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        _remember(ctx, inputs, message)

    torch.library.register_autograd(operator.default, _refuse, setup_context=remember)


class _Shapes(Handler):
    """Allocates a kernel's outputs, and runs nothing."""

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        signature = kernel._signature
        given = [bound.get(spec.name) for spec in signature.tensors]
        if kernel._source.collective:
            bound |= (
                {"rank": group.rank(), "ranks": group.size()} if group else {"rank": 0, "ranks": 1}
            )
        sizes = signature.solve(
            [None if x is None else x.shape for x in given], bound, (torch.SymInt, torch.SymFloat)
        )
        dtypes = signature.dtypes([None if x is None else as_dtype(x.dtype) for x in given])
        like = next(x for x in given if x is not None)
        return [
            like.new_empty(spec.shape(sizes), dtype=_arrays.native_dtype(dtype, for_torch=True))
            if x is None
            else x
            for spec, x, dtype in zip(signature.tensors, given, dtypes, strict=True)
            if dtype and spec in signature.outputs
        ]


def _group(name: Any) -> Any:
    return (
        torch.distributed.group.WORLD
        if name is None
        else torch._C._distributed_c10d._resolve_process_group(name)
    )


def define(name: str, schema: str, function: Callable[..., Any], collective: bool) -> Any:
    """Makes an operator of a function that launches kernels. That is its Meta kernel too."""
    namespace, _, short = name.partition("::")
    if not namespace.isidentifier() or not short.isidentifier():
        raise ValueError(f"the name is {name!r}, but must be like 'my_library::my_operator'")

    def real(*arguments: Any, **options: Any) -> Any:
        given = {key: value for key, value in options.items() if value is not None}
        return function(
            *arguments, **given | ({"group": _group(given.get("group"))} if collective else {})
        )

    def fake(*arguments: Any, **options: Any) -> Any:
        with _Shapes().installed():
            return real(*arguments, **options)

    operator = torch.library.custom_op(
        name, real, mutates_args=re.findall(r"!\) (\w+)", schema), device_types="cpu", schema=schema
    )
    operator.register_fake(fake)
    if collective:
        # Otherwise a compiler may drop or merge calls, and do so on only some ranks.
        operator.register_effect(torch._library.effects.EffectType.ORDERED)
    return getattr(getattr(torch.ops, namespace), short)


def register(kernel: Kernel, name: str) -> Any:
    signature, defaults, collective = (
        kernel._signature,
        kernel._cpu_defaults,
        kernel._source.collective,
    )
    parts = [
        f"Tensor{f'(a{index}!)' * spec.is_updated}{'?' * spec.is_optional} {spec.name}"
        for index, spec in enumerate(signature.given)
    ]
    parts += [
        f"{kind.__name__} {name}" + (f"={kind(defaults[name])!r}" if name in defaults else "")
        for name, kind in signature.scalars.items()
    ]
    options = [
        f"{_SCHEMA_TYPES[kind]}? {name}=None"
        for name in signature.constants
        if (kind := type(defaults.get(name, 0))) in _SCHEMA_TYPES
    ]
    options += ["str? group=None"] * collective
    order = [*(spec.name for spec in signature.given), *signature.scalars]
    returned = [index for index, spec in enumerate(signature.outputs) if not spec.is_updated]

    def launch(*arguments: Any, **keywords: Any) -> Any:
        outputs = kernel(**dict(zip(order, arguments, strict=False)), **keywords)
        results = [outputs[index] if len(signature.outputs) > 1 else outputs for index in returned]
        return tuple(results) if len(results) > 1 else results[0] if results else None

    schema = (
        f"({', '.join(parts + ['*'] * bool(options) + options)}) -> "
        f"({', '.join(['Tensor'] * len(returned))})"
    )
    return define(name, schema, launch, collective)
