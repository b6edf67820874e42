"""The operator moe_ffn with its gradient."""

from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._gradients import (
    first_order,
    gradients,
    no_gradients,
    note_gradients,
    where_of,
)
from tileweave.torch._moe_gradients import Grouped, Routes, has_gradient
from tileweave.torch._operators import with_gradient
from tileweave.torch._order import snapshot

_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


def gating(gate_up: Tensor, activation: str, grad: Tensor) -> tuple[Tensor, Tensor]:
    """Its result, and the gradient of its input."""
    result = torch.empty_like(gate_up)
    if activation == "swiglu":
        (gate, up), (grad_gate, grad_up) = gate_up.tensor_split(2, 1), result.tensor_split(2, 1)
        slope, factor, unclamped = 1.0, up, None
    else:
        grad_gate, grad_up = result[:, ::2], result[:, 1::2]
        gate, up = gate_up[:, ::2].clamp(max=7), gate_up[:, 1::2].clamp(-7, 7)
        slope, factor, unclamped = 1.702, up + 1, torch.stack([gate, up], 2).flatten(1) == gate_up
    sigmoid = torch.sigmoid(slope * gate)
    grad_gate.copy_(grad * factor * sigmoid * (1 + slope * gate * (1 - sigmoid)))
    grad_up.copy_(grad * gate * sigmoid)
    return gate * sigmoid * factor, result if unclamped is None else result * unclamped


def _ffn_backward(
    grad: Tensor,
    inputs: list[Any],
    gate_up: list[Tensor],
    down: list[Tensor],
    ids: Tensor,
    experts: int,
    activation: str,
    needs: list[bool],
    group_name: str,
    _order: Any = None,
) -> tuple[Tensor, ...]:
    """The gradients of x, the routing weights, both biases and both weights; empty if not needed.

    It computes the hidden values again, so that the forward pass keeps nothing. Its communication
    does not depend on `needs`, in which ranks may therefore differ.
    """
    x, weights, gate_up_bias, down_bias = inputs
    routes = Routes(ids, experts, group_name)
    rows, counts = routes.dispatch(x)
    grad_rows, factors = routes.dispatch(grad)[0], routes.dispatch_slots(weights)
    first, second = Grouped(gate_up, counts), Grouped(down, counts)
    projected = first.multiply(rows, gate_up_bias)
    grad_hidden = second.input_gradient(grad_rows, projected.shape[1] // 2)
    hidden, grad_projected = gating(projected, activation, grad_hidden * factors)
    products = (grad_hidden * hidden).sum(1, keepdim=True)
    if down_bias is not None:
        biases = down_bias.repeat_interleave(torch.tensor(counts, dtype=torch.int64), 0)
        products += (grad_rows * biases).sum(1, keepdim=True)
    grad_rows *= factors
    grad_x = routes.combine(first.input_gradient(grad_projected, x.shape[-1]), x.dtype)
    grad_weights = routes.return_slots(products, weights.dtype)
    makers: list[Any] = [
        lambda: grad_x,
        lambda: grad_weights,
        lambda: first.bias_gradient(grad_projected, gate_up_bias.dtype),
        lambda: second.bias_gradient(grad_rows, down_bias.dtype),
        lambda: first.weight_gradient(rows, grad_projected),
        lambda: second.weight_gradient(hidden, grad_rows),
    ]
    return tuple(
        make() if needed else grad.new_empty(0) for make, needed in zip(makers, needs, strict=True)
    )


def _ffn_backward_shapes(
    grad: Tensor, inputs: list[Any], gate_up: Any, down: Any, *rest: Any, **_: Any
) -> tuple[Tensor, ...]:
    dense: list[Any] = [None if x is None else x.new_empty(x.shape) for x in inputs]
    likes = zip([*dense, gate_up[0], down[0]], rest[3], strict=True)
    return tuple(torch.empty_like(like) if needed else grad.new_empty(0) for like, needed in likes)


# One operator, since the shapes within it depend on the data.
_LIBRARY.define(
    "_moe_ffn_backward(Tensor grad, Tensor?[] inputs, Tensor[] gate_up, Tensor[] down, Tensor ids, "
    "int experts, str activation, bool[] needs, str group_name, Tensor(a!)? order=None) -> "
    "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_LIBRARY.impl("_moe_ffn_backward", _ffn_backward, "CPU")
torch.library.register_fake("tileweave::_moe_ffn_backward", _ffn_backward_shapes)


class _Ffn(torch.autograd.Function):
    """Takes the six tensors that may need a gradient, and then all the operator's arguments."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        *inputs, _, _, arguments = given
        x, *form, ids, _, experts, gate_up, _, down, _, activation, dtype, group_name, order = (
            arguments
        )
        out = ops._moe_ffn(*arguments)
        ctx.exact = has_gradient(form, dtype, x)
        ctx.save_for_backward(*inputs, gate_up[0], down[0], ids, *gate_up[1:], *down[1:])
        ctx.facts, ctx.where = (
            (len(gate_up) - 1, experts, activation),
            (group_name, snapshot(order)),
        )
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved, needs = ctx.saved_tensors, list(ctx.needs_input_grad[:6])
        if not ctx.exact:
            return no_gradients(ctx, grad, saved[:6])
        more, experts, activation = ctx.facts
        gate_up, down = [saved[4], *saved[7 : 7 + more]], [saved[5], *saved[7 + more :]]
        results = ops._moe_ffn_backward(
            grad, saved[:4], gate_up, down, saved[6], experts, activation, needs, *where_of(ctx)
        )
        return gradients(
            ctx, *(x if needed else None for x, needed in zip(results, needs, strict=True))
        )


def _apply_ffn(*arguments: Any) -> Any:
    x, _, _, _, _, weights, _, gate_up, gate_up_bias, down, down_bias, *_ = arguments
    inputs = x, weights, gate_up_bias, down_bias, gate_up[0], down[0]
    *leading, group_name, order = arguments
    return _Ffn.apply(*inputs, (*leading, note_gradients(group_name, inputs=inputs), order))


ffn = with_gradient("_moe_ffn", _apply_ffn)
