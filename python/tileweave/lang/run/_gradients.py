"""Gives operators their gradients, or makes a backward pass through them fail."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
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


def _expect_among(names: Iterable[str], allowed: Sequence[str], what: str) -> None:
    for name in (name for name in names if name not in allowed):
        raise ValueError(f"backward has the {what} {name}, which must be one of {allowed}")


class Gradient:
    """The backward pass is an operator too, so that torch.compile need not look into it."""

    def __init__(self, schema: Sequence[str], results: Sequence[str], backward: Any) -> None:
        """`schema` has the operator's parameters."""
        self._types = {name: kind for kind, name in (x.partition("=")[0].split() for x in schema)}
        self._inputs = [name for name, kind in self._types.items() if kind.startswith("Tensor")]
        tensors = [*self._inputs, *results, *(f"grad_{name}" for name in results)]
        self._types |= dict.fromkeys(tensors, "Tensor?")
        self._results, self._backward = results, backward
        self._given = [f"grad_{name}" for name in self._inputs]
        parameters: dict[str, Any] = dict(inspect.signature(backward).parameters)
        required = [name for name, each in parameters.items() if each.default is each.empty]
        if source := getattr(backward, "_source", None):
            outputs = [spec.name for spec in source.signature.outputs]
            _expect_among(outputs, self._given, "output")
            required = [x for x in required if x not in outputs + source.signature.constants]
            parameters |= {"group": None} if source.collective else {}
            self._given = outputs
        _expect_among(required, [*self._types, "needed"], "parameter")
        self._taken = [name for name in parameters if name in (*self._types, "needed")]

    def attach(self, operator: Any, name: str, resolve: Callable[[Any], Any] = dict) -> Any:
        """`resolve` turns the operator's arguments into those of its function."""
        self._name, self._resolve = name, resolve
        parts = "".join(f"{kind} {name}, " for name, kind in self._types.items())
        schema = f"({parts}bool[] _needed) -> Tensor[]"
        op = torch.library.custom_op(f"{name}_backward", self._run, mutates_args=(), schema=schema)
        op.register_fake(
            lambda *given: [x.new_empty(x.shape) for x in self._needed(given).values()]
        )
        refuse_gradients(op, f"{name} has no second derivative")
        if "group" in self._types:
            op.register_effect(torch._library.effects.EffectType.ORDERED)

        def go_back(ctx: Any, *gradients: Any) -> Any:
            given = ctx.others | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
            given |= {f"grad_{key}": x for key, x in zip(self._results, gradients, strict=True)}
            found = iter(op(*map(given.get, self._types), list(ctx.needs_input_grad)))
            return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)

        torch.library.register_autograd(operator.default, go_back, setup_context=self._remember)
        return operator

    def _remember(self, ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = ()) -> None:
        given = dict(zip(self._types, inputs, strict=False)) | dict(keyword_only_inputs)
        wanted = {
            *self._taken,
            *(x for x in self._inputs if given[x] is not None and given[x].requires_grad),
        }
        given |= zip(self._results, output if isinstance(output, tuple) else [output], strict=True)
        ctx.others = {key: x for key, x in given.items() if not isinstance(x, torch.Tensor)}
        ctx.names = [key for key in given if key in wanted and key not in ctx.others]
        ctx.save_for_backward(*map(given.get, ctx.names))

    def _needed(self, given: Sequence[Any]) -> dict[str, torch.Tensor]:
        return dict(itertools.compress(zip(self._types, given, strict=False), given[-1]))

    def _run(self, *given: Any) -> list[torch.Tensor]:
        needed = self._needed(given)
        values = {"needed": set(needed)} | self._resolve(
            dict(zip(self._types, given, strict=False))
        )
        for key in {f"grad_{name}" for name in self._results}.difference(self._taken):
            if values[key] is not None and values[key].any():
                raise RuntimeError(f"{key} is not 0, but {self._name}'s backward does not take it")
        with torch.no_grad():
            found = self._backward(**{key: values[key] for key in self._taken if key in values})
        found = found if isinstance(found, tuple | list) else [found]
        by_name, gradients = dict(zip(self._given, found, strict=False)), []
        memories = {x.untyped_storage().data_ptr() for x in given if isinstance(x, torch.Tensor)}
        for name, like in needed.items():
            if (
                not isinstance(x := by_name.get(f"grad_{name}"), torch.Tensor)
                or x.shape != like.shape
            ):
                rule = f"a gradient of the shape {list(like.shape)}"
                raise RuntimeError(f"the backward of {self._name} must give {name} {rule}")
            # An operator's results alias nothing.
            memory = x.untyped_storage().data_ptr()
            gradients.append(x.to(like.dtype, copy=memory in memories).contiguous())
            memories.add(memory)
        return gradients
