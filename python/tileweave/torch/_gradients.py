"""What the operators' backward passes share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._groups import noted
from tileweave.torch._order import snapshot
from tileweave.torch._packed import PackedWeight

BACKWARD = "in the backward pass"


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's once_differentiable lets a second derivative pass as 0 if `grad` is a constant."""

    def checked(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("create_graph is True, but this operator has no second derivative")
        return backward(ctx, *grads)

    return checked


def transposed(b: Tensor, depth: int) -> Tensor:
    """A weight of `depth` rows, packed or not, as [...,N,K]."""
    packed = b.dtype == torch.uint8
    matrix: Tensor = ops._unpack_weight(b, depth, torch.float32) if packed else b
    return matrix.mT


def _rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() > 1 else x.unsqueeze(0)


def weight_gradient(ctx: Any, a: Tensor, b: Tensor, grad: Tensor) -> Any:
    if not ctx.needs_input_grad[1]:
        return None
    if b.is_contiguous():
        return ops._matmul(_rows(a).t(), _rows(grad), None, b.dtype)
    return ops._matmul(_rows(grad).t(), _rows(a), None, b.dtype).t()  # In a linear layer's layout.


def bias_gradient(ctx: Any, grad: Tensor) -> Tensor | None:
    return _rows(grad).sum(0, dtype=torch.float32) if ctx.needs_input_grad[2] else None


def gradients(ctx: Any, *leading: Any) -> tuple[Any, ...]:
    return (*leading, *[None] * (len(ctx.needs_input_grad) - len(leading)))


def save(ctx: Any, a: Tensor, b: Tensor, where: tuple[Any, ...]) -> None:
    ctx.save_for_backward(a, b)
    ctx.where = (*where[:-1], snapshot(where[-1]))


def where_of(ctx: Any) -> tuple[Any, ...]:
    group_name, *place, order = ctx.where
    return (noted(group_name, BACKWARD), *place, snapshot(order))


def gradient_note(needed: Iterable[str]) -> str:
    names = " and ".join(needed)
    return f"needs a gradient for {names}" if names else ""


def note_gradients(group_name: str, **inputs: Sequence[Any]) -> str:
    """Makes ranks agree on whether each of these lists holds a tensor that needs a gradient.

    Their backward passes would otherwise make different calls, and pair those of different layers.
    """
    if not torch.is_grad_enabled():
        return group_name
    needed = [
        name
        for name, tensors in inputs.items()
        if any(isinstance(x, Tensor) and x.requires_grad for x in tensors)
    ]
    return noted(group_name, gradient_note(needed))


_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


_ROUNDED = (
    "there is no gradient through quantized activations, a quantized collective or out_dtype; a "
    'quantized model needs train(), or activations="exact"'
)
_PACKED = (
    "a weight needed a gradient when it was packed, and a PackedWeight gets none; pass the weight "
    "itself to train it, or pack its detach() to freeze it"
)


def _refuse(_grad: Tensor, _like: Tensor, reason: str) -> Tensor:
    raise RuntimeError(reason)


# An operator, so that tracing a backward pass that never runs does not fail.
_LIBRARY.define("_no_gradient(Tensor grad, Tensor like, str reason) -> Tensor")
_LIBRARY.impl("_no_gradient", _refuse, "CPU")
torch.library.register_fake("tileweave::_no_gradient", lambda _, like, _why: torch.empty_like(like))


def no_gradients(ctx: Any, grad: Tensor, inputs: Any) -> tuple[Any, ...]:
    pairs = zip(inputs, ctx.needs_input_grad, strict=False)
    return gradients(
        ctx, *(ops._no_gradient(grad, x, _ROUNDED) if needed else None for x, needed in pairs)
    )


class WithoutGradient(torch.autograd.Function):
    """Lets an operator run where gradients are recorded, and fails only if one is asked for."""

    @staticmethod
    def forward(ctx: Any, op: Any, *arguments: Any) -> Any:
        pairs = zip(arguments, ctx.needs_input_grad[1:], strict=True)
        ctx.save_for_backward(None, *(x if needed else None for x, needed in pairs))
        return op(*arguments)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return no_gradients(ctx, grad, ctx.saved_tensors)


class _Untrained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor) -> Any:
        return out.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ops._no_gradient(grad, grad, _PACKED)


def guard_packed(out: Tensor, *weights: Any) -> Tensor:
    """`out`, but its backward pass raises if it would silently skip one of these weights."""
    if not out.requires_grad:
        return out
    each = [w for entry in weights for w in (entry if isinstance(entry, list | tuple) else [entry])]
    if not any(isinstance(weight, PackedWeight) and weight._drops_gradient for weight in each):
        return out
    guarded: Tensor = _Untrained.apply(out)
    return guarded
