"""The MoE operators with their gradients.

Dispatching is the adjoint of combining without weights. Slots can travel like tokens, too: that
brings routing weights to the experts, and their gradients back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tileweave.torch._adapter import ops
from tileweave.torch._gradients import gradients, no_gradients, transposed, where_of
from tileweave.torch._operators import with_gradient
from tileweave.torch._order import snapshot

_FP32 = torch.float32
_PLAIN = (None, None, 0)  # The scales, format and depth of an input that is not quantized.
_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


@dataclass(frozen=True)
class Routes:
    ids: Tensor
    experts: int
    group_name: str

    def dispatch(self, x: Tensor) -> tuple[Tensor, list[int]]:
        rows, counts = ops._moe_outbound(
            x, *_PLAIN, self.ids, self.experts, [], None, _FP32, self.group_name
        )
        return rows, counts.tolist()

    def combine(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        out: Tensor = ops._moe_homebound(
            rows, *_PLAIN, self.ids, None, self.experts, [], None, dtype, self.group_name
        )
        return out

    def dispatch_slots(self, values: Tensor) -> Tensor:
        return self._of_slots().dispatch(values.reshape(-1, 1))[0]

    def return_slots(self, column: Tensor, dtype: torch.dtype) -> Tensor:
        return self._of_slots().combine(column, dtype).reshape(self.ids.shape)

    def _of_slots(self) -> "Routes":
        return Routes(self.ids.reshape(-1, 1), self.experts, self.group_name)


@dataclass(frozen=True)
class _Grouped:
    """A projection, and how many rows each of its experts has."""

    weights: Sequence[Tensor]
    counts: list[int]

    def _each(self) -> list[Tensor]:
        return [w for entry in self.weights for w in (entry if entry.dim() == 3 else [entry])]

    def multiply(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        first = self.weights[0]
        out = rows.new_empty(
            len(rows), first.shape[-2 if first.dtype == torch.uint8 else -1], dtype=_FP32
        )
        for expert, (weight, x, y) in enumerate(
            zip(self._each(), *self._split(rows, out), strict=True)
        ):
            y.copy_(ops._matmul(x, weight, None if bias is None else bias[expert], _FP32))
        return out

    def input_gradient(self, grad: Tensor, depth: int) -> Tensor:
        out = grad.new_empty(len(grad), depth, dtype=_FP32)
        for weight, g, y in zip(self._each(), *self._split(grad, out), strict=True):
            if len(g) > 0:
                y.copy_(ops._matmul(g, transposed(weight, depth), None, _FP32))
        return out

    def weight_gradient(self, rows: Tensor, grad: Tensor) -> Tensor:
        out = torch.empty_like(self.weights[0])
        for y, x, g in zip(out, *self._split(rows, grad), strict=True):
            if not y.is_contiguous():  # In a linear layer's layout.
                y, x, g = y.t(), g, x
            y.copy_(ops._matmul(x.t(), g, None, y.dtype))
        return out

    def bias_gradient(self, grad: Tensor, dtype: torch.dtype) -> Tensor:
        out = grad.new_empty(len(self.counts), grad.shape[1], dtype=dtype)
        for y, g in zip(out, grad.split(self.counts) if self.counts else (), strict=True):
            y.copy_(g.sum(0, dtype=_FP32))
        return out

    def _split(self, *matrices: Tensor) -> list[Sequence[Tensor]]:
        return [matrix.split(self.counts) if self.counts else () for matrix in matrices]


def _keep(ctx: Any, form: Any, dtype: torch.dtype, x: Tensor) -> None:
    ctx.exact = form[1] is None and dtype == x.dtype


class Outbound(torch.autograd.Function):
    """moe_dispatch and alltoallv_grouped_matmul. `b` is a projection's list of tensors."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Any, form: Any, routes: Routes, dtype: Any, *b: Tensor
    ) -> Any:
        out, counts = ops._moe_outbound(
            x, *form, routes.ids, routes.experts, b, bias, dtype, routes.group_name
        )
        _keep(ctx, form, dtype, x)
        ctx.save_for_backward(x, bias, None, routes.ids, None, *b)
        ctx.routes, ctx.counts = routes, counts.tolist()
        ctx.mark_non_differentiable(counts)
        return out, counts

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor, _: Any) -> Any:
        x, bias, _, _, _, *b = saved = ctx.saved_tensors
        if not ctx.exact:
            return no_gradients(ctx, grad, saved)
        grouped, needs = _Grouped(b, ctx.counts), ctx.needs_input_grad
        grad_x = None
        if needs[0]:
            grad_x = ctx.routes.combine(
                grouped.input_gradient(grad, x.shape[-1]) if b else grad, x.dtype
            )
        grad_bias = grouped.bias_gradient(grad, bias.dtype) if needs[1] else None
        grad_b = (
            [grouped.weight_gradient(ctx.routes.dispatch(x)[0], grad)] if any(needs[5:]) else []
        )
        return gradients(ctx, grad_x, grad_bias, None, None, None, *grad_b)


class Homebound(torch.autograd.Function):
    """moe_combine, which has `weights`, and grouped_matmul_alltoallv, which has `b`."""

    @staticmethod
    def forward(
        ctx: Any,
        y: Tensor,
        bias: Any,
        weights: Any,
        form: Any,
        routes: Routes,
        dtype: Any,
        *b: Tensor,
    ) -> Any:
        out = ops._moe_homebound(
            y, *form, routes.ids, weights, routes.experts, b, bias, dtype, routes.group_name
        )
        _keep(ctx, form, dtype, y)
        ctx.save_for_backward(y, bias, weights, None, routes.ids, None, *b)
        ctx.routes = routes
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        y, bias, weights, _, _, _, *b = saved = ctx.saved_tensors
        if not ctx.exact:
            return no_gradients(ctx, grad, saved)
        rows, counts = ctx.routes.dispatch(grad)
        grouped, needs = _Grouped(b, counts), ctx.needs_input_grad
        grad_y = grad_weights = None
        if needs[2]:
            grad_weights = ctx.routes.return_slots((rows * y).sum(1, keepdim=True), weights.dtype)
        if weights is not None:
            rows *= ctx.routes.dispatch_slots(weights)
        if needs[0]:
            grad_y = grouped.input_gradient(rows, y.shape[1]) if b else rows
        grad_bias = grouped.bias_gradient(rows, bias.dtype) if needs[1] else None
        grad_b = [grouped.weight_gradient(y, rows)] if any(needs[6:]) else []
        return gradients(ctx, grad_y, grad_bias, grad_weights, None, None, None, *grad_b)


def _gating(gate_up: Tensor, activation: str, grad: Tensor) -> tuple[Tensor, Tensor]:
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
    first, second = _Grouped(gate_up, counts), _Grouped(down, counts)
    projected = first.multiply(rows, gate_up_bias)
    grad_hidden = second.input_gradient(grad_rows, projected.shape[1] // 2)
    hidden, grad_projected = _gating(projected, activation, grad_hidden * factors)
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
        _keep(ctx, form, dtype, x)
        ctx.save_for_backward(*inputs, gate_up[0], down[0], ids, *gate_up[1:], *down[1:])
        ctx.facts, ctx.where = (
            (len(gate_up) - 1, experts, activation),
            (group_name, snapshot(order)),
        )
        return out

    @staticmethod
    @once_differentiable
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
    return _Ffn.apply(x, weights, gate_up_bias, down_bias, gate_up[0], down[0], arguments)


ffn = with_gradient("_moe_ffn", _apply_ffn)
