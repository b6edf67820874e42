"""Gradients. The C++ Autograd kernel of an operator calls `_differentiable_NAME` when it needs one.

A result that is the same on all ranks stands for one value, from which each computes the same loss.
So its gradient is already complete on each rank, and that of a replicated input is a sum.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tileweave.torch._adapter import ops

_LIBRARY = torch.library.Library("tileweave", "FRAGMENT")


def _transposed(b: Tensor, a: Tensor) -> Tensor:
    packed = b.dtype == torch.uint8
    matrix: Tensor = ops._unpack_weight(b, a.shape[-1], torch.float32) if packed else b
    return matrix.t()


def _rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() > 1 else x.unsqueeze(0)


def _weight_gradient(ctx: Any, a: Tensor, b: Tensor, grad: Tensor) -> Any:
    if not ctx.needs_input_grad[1]:
        return None
    if b.is_contiguous():
        return ops._matmul(_rows(a).t(), _rows(grad), None, b.dtype)
    return ops._matmul(_rows(grad).t(), _rows(a), None, b.dtype).t()  # In a linear layer's layout.


def _bias_gradient(ctx: Any, grad: Tensor) -> Tensor | None:
    return _rows(grad).sum(0, dtype=torch.float32) if ctx.needs_input_grad[2] else None


def _gradients(ctx: Any, *leading: Any) -> tuple[Any, ...]:
    return (*leading, *[None] * (len(ctx.needs_input_grad) - len(leading)))


class _AllGatherMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        ctx.where = where
        if ctx.needs_input_grad[1]:
            out, a = ops._allgather_and_matmul(a, b, bias, *where)
        else:
            out = ops.allgather_matmul(a, b, bias, *where)
        ctx.save_for_backward(a, b)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0]:
            grad_a = ops.matmul_reduce_scatter(grad, _transposed(b, a), None, *ctx.where)
        return _gradients(ctx, grad_a, _weight_gradient(ctx, a, b, grad), _bias_gradient(ctx, grad))


class _MatmulReduceScatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        ctx.where = where
        ctx.save_for_backward(a, b)
        return ops.matmul_reduce_scatter(a, b, bias, *where)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        _, _, size, dim, _ = ctx.where
        grad_a = whole = None
        if ctx.needs_input_grad[0] and a.shape[dim] % size == 0:
            grad_a, whole = ops._allgather_and_matmul(grad, _transposed(b, a), None, *ctx.where)
        elif any(ctx.needs_input_grad[:2]):
            whole = ops._join_shards(grad, a.shape[dim], *ctx.where)
            if ctx.needs_input_grad[0]:
                grad_a = ops._matmul(whole, _transposed(b, a), None)
        grad_b = None if whole is None else _weight_gradient(ctx, a, b, whole)
        return _gradients(ctx, grad_a, grad_b, _bias_gradient(ctx, grad))


class _WholeRows(torch.autograd.Function):
    """Matmul + all-reduce, or its adjoint: a matmul whose `a` is the same on all ranks."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, replicated: bool, *where: Any) -> Any:
        ctx.where = where
        ctx.replicated = replicated
        ctx.save_for_backward(a, b)
        return ops._matmul(a, b, bias) if replicated else ops.matmul_allreduce(a, b, bias, *where)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0] and ctx.replicated:
            grad_a = ops.matmul_allreduce(grad, _transposed(b, a), None, *ctx.where)
        elif ctx.needs_input_grad[0]:
            grad_a = ops._matmul(grad, _transposed(b, a), None)
        return _gradients(ctx, grad_a, _weight_gradient(ctx, a, b, grad), _bias_gradient(ctx, grad))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *where: Any) -> Any:
        return ops._sum_over_ranks(x, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _gradients(ctx, grad)


class _JoinShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, total: int, *where: Any) -> Any:
        ctx.where = where
        return ops._join_shards(x, total, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        _, rank, size, dim, _ = ctx.where
        return _gradients(ctx, grad.tensor_split(size, dim)[rank])


def _register(name: str, apply: Any) -> None:
    schema = getattr(ops, name).default._schema
    defaults = [argument.default_value for argument in schema.arguments]
    twin = f"_differentiable_{name}"
    _LIBRARY.define(twin + str(schema).removeprefix(schema.name))
    _LIBRARY.impl(
        twin, lambda *given: apply(*given, *defaults[len(given) :]), "CompositeImplicitAutograd"
    )


_register("allgather_matmul", _AllGatherMatmul.apply)
_register("matmul_reduce_scatter", _MatmulReduceScatter.apply)
_register("matmul_allreduce", lambda *given: _WholeRows.apply(*given[:3], False, *given[3:]))
_register("_replicated_matmul", lambda *given: _WholeRows.apply(*given[:3], True, *given[3:]))
_register("_sum_over_ranks", _SumOverRanks.apply)
_register("_join_shards", _JoinShards.apply)
