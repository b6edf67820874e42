"""Kernels as operators of PyTorch. Only code that has PyTorch's tensors imports this."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tileweave.lang.front._program import Source
from tileweave.lang.ops._dtypes import as_dtype
from tileweave.lang.run import _arrays, _gradients
from tileweave.lang.run._handlers import Handler

_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


class _Shapes(Handler):
    """Allocates a kernel's outputs, and runs nothing."""

    def count_ranks(self, group: Any) -> int:
        return int(group.size()) if group else 1

    def refuse(self, name: str, error: Exception, group: Any) -> None:
        pass

    def launch(
        self, kernel: Any, bound: dict[str, Any], blocks: int | None, group: Any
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
    resolve = torch._C._distributed_c10d._resolve_process_group
    return torch.distributed.group.WORLD if name is None else resolve(name)


def define(name: str, schema: str, function: Callable[..., Any], collective: bool) -> Any:
    """Makes an operator of a function that launches kernels. That is its Meta kernel too."""
    namespace, _, short = name.partition("::")
    if not namespace.isidentifier() or not short.isidentifier():
        raise ValueError(f"the name is {name!r}, but must be like 'my_library::my_operator'")

    def real(*arguments: Any, **options: Any) -> Any:
        # PyTorch would take the tangents of its results to be 0.
        if torch.autograd.forward_ad._current_level >= 0:
            raise RuntimeError(f"{name} has no forward-mode derivative")
        given = {key: value for key, value in options.items() if value is not None}
        return function(
            *arguments, **given | ({"group": _group(given.get("group"))} if collective else {})
        )

    def fake(*arguments: Any, **options: Any) -> Any:
        if collective and (group := _group(options.get("group"))):
            # These decide shapes, but are no arguments, so the compiler's cache would not see them.
            tag = f"[{options.get('group')}: rank {group.rank()} of {group.size()}]"
            config = torch.compiler.config
            config.cache_key_tag += tag * (tag not in config.cache_key_tag)
        with _Shapes().installed():
            return real(*arguments, **options)

    operator = torch.library.custom_op(
        name,
        real,
        mutates_args=re.findall(r"!\)\?? (\w+)", schema),
        device_types="cpu",
        schema=schema,
    )
    operator.register_fake(fake)
    if collective:
        # Otherwise a compiler may drop or merge calls, and do so on only some ranks.
        operator.register_effect(torch._library.effects.EffectType.ORDERED)
    return getattr(getattr(torch.ops, namespace), short)


def register_function(name: str, function: Callable[..., Any], schema: str) -> Any:
    try:
        parameters = torch._C.parse_schema(f"f{schema}").arguments
    except RuntimeError as error:
        raise ValueError(f"the schema is {schema!r}, which PyTorch cannot read: {error}") from None

    def launch(*arguments: Any, **keywords: Any) -> Any:
        for each, value in zip(parameters, arguments, strict=False):
            if value is not None or not each.has_default_value() or each.default_value is not None:
                keywords[each.name] = value
        return function(**keywords)

    return define(name, schema, launch, any(each.name == "group" for each in parameters))


def register(
    kernel: Callable[..., Any],
    source: Source,
    defaults: Mapping[str, Any],
    name: str,
    backward: Callable[..., Any] | None,
) -> Any:
    signature, collective = source.signature, source.collective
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
    if backward is None:
        return define(name, schema, launch, collective)
    if len(returned) < len(signature.outputs):
        raise ValueError(
            f"{signature.name} changes an output that ends in `!`, so it can have no gradient"
        )
    results = [spec.name for spec in signature.outputs]
    gradient = _gradients.Gradient(parts + options, results, backward)

    def resolve(given: dict[str, Any]) -> dict[str, Any]:
        unset = [name for name in signature.constants if given.get(name) is None]
        given = {key: value for key, value in given.items() if key not in unset}
        return {**defaults, **given} | ({"group": _group(given["group"])} if collective else {})

    return gradient.attach(define(name, schema, launch, collective), name, resolve)
