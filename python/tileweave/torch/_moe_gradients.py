"""The parts of a mixture of experts, with their gradients.

Dispatching is the adjoint of combining without weights. Slots can travel like tokens, too: that
brings routing weights to the experts, and their gradients back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._gradients import (
    BACKWARD,
    first_order,
    gradients,
    no_gradients,
    note_gradients,
    transposed,
)
from tileweave.torch._groups import noted

_FP32 = torch.float32
_PLAIN = (None, None, 0)  # The scales, format and depth of an input that is not quantized.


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

    def needing(self, **inputs: Sequence[Any]) -> "Routes":
        """See note_gradients."""
        return Routes(self.ids, self.experts, note_gradients(self.group_name, **inputs))

    def for_backward(self) -> "Routes":
        return Routes(self.ids, self.experts, noted(self.group_name, BACKWARD))

    def _of_slots(self) -> "Routes":
        return Routes(self.ids.reshape(-1, 1), self.experts, self.group_name)


@dataclass(frozen=True)
class Grouped:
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


def has_gradient(form: Any, dtype: torch.dtype, x: Tensor) -> bool:
    return form[1] is None and dtype == x.dtype


class Outbound(torch.autograd.Function):
    """moe_dispatch and alltoallv_grouped_matmul. `b` is a projection's list of tensors."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Any, form: Any, routes: Routes, dtype: Any, *b: Tensor
    ) -> Any:
        out, counts = ops._moe_outbound(
            x, *form, routes.ids, routes.experts, b, bias, dtype, routes.group_name
        )
        ctx.exact = has_gradient(form, dtype, x)
        ctx.save_for_backward(x, bias, None, routes.ids, None, *b)
        ctx.routes, ctx.counts = routes.for_backward(), counts.tolist()
        ctx.mark_non_differentiable(counts)
        return out, counts

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, _: Any) -> Any:
        x, bias, _, _, _, *b = saved = ctx.saved_tensors
        if not ctx.exact:
            return no_gradients(ctx, grad, saved)
        grouped, needs = Grouped(b, ctx.counts), ctx.needs_input_grad
        # Needed or not, since a rank without tokens may not know that the others need it.
        rows = grouped.input_gradient(grad, x.shape[-1]) if b else grad
        grad_x = ctx.routes.combine(rows, x.dtype)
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
        ctx.exact = has_gradient(form, dtype, y)
        ctx.save_for_backward(y, bias, weights, None, routes.ids, None, *b)
        ctx.routes = routes.for_backward()
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        y, bias, weights, _, _, _, *b = saved = ctx.saved_tensors
        if not ctx.exact:
            return no_gradients(ctx, grad, saved)
        rows, counts = ctx.routes.dispatch(grad)
        grouped, needs = Grouped(b, counts), ctx.needs_input_grad
        grad_y = grad_weights = None
        if weights is not None:
            grad_weights = ctx.routes.return_slots((rows * y).sum(1, keepdim=True), weights.dtype)
            rows *= ctx.routes.dispatch_slots(weights)
        if needs[0]:
            grad_y = grouped.input_gradient(rows, y.shape[1]) if b else rows
        grad_bias = grouped.bias_gradient(rows, bias.dtype) if needs[1] else None
        grad_b = [grouped.weight_gradient(y, rows)] if any(needs[6:]) else []
        return gradients(ctx, grad_y, grad_bias, grad_weights, None, None, None, *grad_b)
