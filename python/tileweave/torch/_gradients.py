"""What the operators' backward passes share."""

from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._order import snapshot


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
    return (*ctx.where[:-1], snapshot(ctx.where[-1]))


_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


def _refuse(_grad: Tensor, _like: Tensor) -> Tensor:
    raise RuntimeError(
        "there is no gradient through quantized activations, a quantized collective or out_dtype"
    )


# An operator, so that tracing a backward pass that never runs does not fail.
_LIBRARY.define("_no_gradient(Tensor grad, Tensor like) -> Tensor")
_LIBRARY.impl("_no_gradient", _refuse, "CPU")
torch.library.register_fake("tileweave::_no_gradient", lambda _, like: torch.empty_like(like))


def no_gradients(ctx: Any, grad: Tensor, inputs: Any) -> tuple[Any, ...]:
    pairs = zip(inputs, ctx.needs_input_grad, strict=False)
    return gradients(ctx, *(ops._no_gradient(grad, x) if needed else None for x, needed in pairs))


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
