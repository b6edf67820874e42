"""Gives operators their gradients, or makes a backward pass through them fail."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


@torch.library.custom_op("tileweave::_lang_no_gradient", mutates_args=())
def _no_gradient(gradient: torch.Tensor, like: torch.Tensor, message: str) -> torch.Tensor:
    """Fails only when it runs: torch.compile traces the backward pass whether that will or not."""
    raise RuntimeError(message)


_no_gradient.register_fake(lambda _gradient, like, _message: torch.empty_like(like))


def _remember(context: Any, inputs: Sequence[Any], message: str) -> None:
    context.message = message
    context.save_for_backward(*(x if getattr(x, "requires_grad", False) else None for x in inputs))


def _refuse(ctx: Any, first: Any, *_: Any) -> Any:
    first = first[0] if isinstance(first, list) else first
    return tuple(
        None if each is None else _no_gradient(first, each, ctx.message)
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

    torch.library.register_autograd(operator, _refuse, setup_context=remember)


class Gradient:
    """The backward pass is an operator too, so that torch.compile need not look into it."""

    def __init__(
        self,
        parameters: Sequence[str],
        results: Sequence[str],
        backward: Callable[..., Any],
        defaults: Mapping[str, Any],
    ) -> None:
        """`parameters` are those of the operator's schema. `defaults` stand in for None."""
        self._types = {
            name: kind for kind, name in (x.partition("=")[0].split() for x in parameters)
        }
        self._inputs = [name for name, kind in self._types.items() if kind.startswith("Tensor")]
        self._results, self._backward, self._defaults = results, backward, defaults
        self._types |= {prefix + name: "Tensor?" for prefix in ("", "grad_") for name in results}
        # Of a kernel.
        self._outputs: list[str] | None = None
        if signature := getattr(backward, "_signature", None):
            self._outputs = [spec.name for spec in signature.outputs]
            optional = {*signature.defaults, *signature.constants}
            names = [
                x for x in signature.positional + signature.constants if x not in self._outputs
            ]
            names += ["group"] * getattr(backward, "_source").collective  # noqa: B009
            _expect_among(self._outputs, [f"grad_{name}" for name in self._inputs], "output")
        else:
            given = inspect.signature(backward).parameters
            names, optional = (
                list(given),
                {x.name for x in given.values() if x.default is not x.empty},
            )
        _expect_among(
            [name for name in names if name not in optional], [*self._types, "needed"], "parameter"
        )
        self._taken = [name for name in names if name in self._types or name == "needed"]

    def attach(
        self, operator: Any, name: str, group_named: Callable[[Any], Any] | None = None
    ) -> Any:
        self._name, self._group_named = name, group_named
        parts = [
            f"{'Tensor?' if name in self._inputs else kind} {name}"
            for name, kind in self._types.items()
        ]
        schema = f"({', '.join(parts)}, bool[] _needed) -> Tensor[]"
        inverse = torch.library.custom_op(
            f"{name}_backward", self._run, mutates_args=(), device_types="cpu", schema=schema
        )
        inverse.register_fake(
            lambda *given: [x.new_empty(x.shape) for x in self._needed(given).values()]
        )
        refuse_gradients(inverse, f"{name} has no second derivative")
        if group_named:
            inverse.register_effect(torch._library.effects.EffectType.ORDERED)

        def remember(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            given = dict(zip(self._types, inputs, strict=False)) | (keyword_only_inputs or {})
            given |= zip(
                self._results, output if isinstance(output, tuple) else [output], strict=True
            )
            tensors = {key: x for key, x in given.items() if isinstance(x, torch.Tensor)}
            kept = {
                key: x
                for key, x in tensors.items()
                if key in self._taken or (key in self._inputs and x.requires_grad)
            }
            ctx.save_for_backward(*kept.values())
            ctx.names, ctx.others = (
                list(kept),
                {key: x for key, x in given.items() if key not in tensors},
            )

        def go_back(ctx: Any, *gradients: Any) -> Any:
            given = ctx.others | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
            given |= {f"grad_{key}": x for key, x in zip(self._results, gradients, strict=True)}
            found = iter(inverse(*map(given.get, self._types), list(ctx.needs_input_grad)))
            return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)

        torch.library.register_autograd(operator.default, go_back, setup_context=remember)
        return operator

    def _needed(self, given: Sequence[Any]) -> dict[str, torch.Tensor]:
        return {
            name: x
            for name, x, needed in zip(self._types, given, given[-1], strict=False)
            if needed
        }

    def _run(self, *given: Any) -> list[torch.Tensor]:
        values = {"needed": set(self._needed(given)), **dict(zip(self._types, given, strict=False))}
        for name in self._results:
            if (
                f"grad_{name}" not in self._taken
                and (x := values[f"grad_{name}"]) is not None
                and x.any()
            ):
                raise RuntimeError(
                    f"a gradient has reached {name} of {self._name}, but its backward takes no grad_{name}"
                )
        if self._group_named:
            values["group"] = self._group_named(values["group"])
        chosen = {
            name: self._defaults.get(name) if values[name] is None else values[name]
            for name in self._taken
        }
        with torch.no_grad():
            found = self._backward(
                **{
                    name: x
                    for name, x in chosen.items()
                    if x is not None or name in self._inputs or not self._outputs
                }
            )
        names = self._outputs or [f"grad_{name}" for name in self._inputs]
        by_name = dict(
            zip(names, found if isinstance(found, tuple | list) else [found], strict=False)
        )
        gradients = []
        for name, like in self._needed(given).items():
            gradient = by_name.get(f"grad_{name}")
            if gradient is None or gradient.shape != like.shape:
                raise RuntimeError(
                    f"the backward of {self._name} must give {name} a gradient of the shape {list(like.shape)}"
                )
            # An operator's results alias nothing.
            others = [x for x in (*given, *gradients) if isinstance(x, torch.Tensor)]
            is_shared = any(torch._C._is_alias_of(gradient, x) for x in others)
            gradients.append(gradient.to(like.dtype, copy=is_shared).contiguous())
        return gradients


def _expect_among(names: Sequence[str], allowed: Sequence[str], what: str) -> None:
    for name in (name for name in names if name not in allowed):
        raise ValueError(
            f"backward has the {what} {name}, which must be one of {', '.join(allowed)}"
        )
