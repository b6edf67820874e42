"""The collective operators as Python calls them: with gradients, and in order when compiled.

A result that is the same on all ranks stands for one value, from which each computes the same loss.
So its gradient is already complete on each rank, and that of a replicated input is a sum.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import ops
from tileweave.torch._gradients import (
    WithoutGradient,
    bias_gradient,
    first_order,
    gradient_note,
    gradients,
    save,
    transposed,
    weight_gradient,
    where_of,
)
from tileweave.torch._groups import noted
from tileweave.torch._order import collective, define_python_twin


def _saving_operands(op: Any) -> Any:
    """The `forward` of an operator whose gradient needs just `a` and `b`."""

    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        out = op(a, b, bias, *where)
        save(ctx, a, b, where)
        return out

    return staticmethod(forward)


class _AllGatherMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        if ctx.needs_input_grad[1]:
            out, a = ops._allgather_and_matmul(a, b, bias, *where)
        else:
            out = ops.allgather_matmul(a, b, bias, *where)
        save(ctx, a, b, where)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0]:
            grad_a = ops.matmul_reduce_scatter(
                grad, transposed(b, a.shape[-1]), None, *where_of(ctx)
            )
        return gradients(ctx, grad_a, weight_gradient(ctx, a, b, grad), bias_gradient(ctx, grad))


class _MatmulReduceScatter(torch.autograd.Function):
    forward = _saving_operands(ops.matmul_reduce_scatter)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        _, _, size, dim, _ = ctx.where
        grad_a = whole = None
        if ctx.needs_input_grad[0] and a.shape[dim] % size == 0:
            grad_a, whole = ops._allgather_and_matmul(
                grad, transposed(b, a.shape[-1]), None, *where_of(ctx)
            )
        elif any(ctx.needs_input_grad[:2]):
            whole = ops._join_shards(grad, a.shape[dim], *where_of(ctx))
            if ctx.needs_input_grad[0]:
                grad_a = ops._matmul(whole, transposed(b, a.shape[-1]), None)
        grad_b = None if whole is None else weight_gradient(ctx, a, b, whole)
        return gradients(ctx, grad_a, grad_b, bias_gradient(ctx, grad))


class _AllToAllMatmul(torch.autograd.Function):
    forward = _saving_operands(ops.alltoall_matmul)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = grad_b = None
        if ctx.needs_input_grad[0]:
            adjoint = transposed(b, a.shape[-1] * ctx.where[2])
            grad_a = ops.matmul_alltoall(grad, adjoint, None, *where_of(ctx))
        if ctx.needs_input_grad[1]:
            grad_b = weight_gradient(ctx, ops._trade_pieces(a, *where_of(ctx)), b, grad)
        return gradients(ctx, grad_a, grad_b, bias_gradient(ctx, grad))


class _MatmulAllToAll(torch.autograd.Function):
    forward = _saving_operands(ops.matmul_alltoall)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        whole = ops._trade_pieces(grad, *where_of(ctx))
        grad_a = None
        if ctx.needs_input_grad[0]:
            grad_a = ops._matmul(whole, transposed(b, a.shape[-1]), None)
        return gradients(ctx, grad_a, weight_gradient(ctx, a, b, whole), bias_gradient(ctx, whole))


class _WholeRows(torch.autograd.Function):
    """Matmul + all-reduce, or its adjoint: a matmul whose `a` is the same on all ranks."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, replicated: bool, *where: Any
    ) -> Any:
        out = ops._matmul(a, b, bias) if replicated else ops.matmul_allreduce(a, b, bias, *where)
        ctx.replicated = replicated
        save(ctx, a, b, where)
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0]:
            adjoint = ops.matmul_allreduce if ctx.replicated else ops._replicated_matmul
            grad_a = adjoint(grad, transposed(b, a.shape[-1]), None, *where_of(ctx))
        return gradients(ctx, grad_a, weight_gradient(ctx, a, b, grad), bias_gradient(ctx, grad))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *where: Any) -> Any:
        return ops._sum_over_ranks(x, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return gradients(ctx, grad)


class _Shared(torch.autograd.Function):
    """Rows from `first` on of a parameter, which several ranks hold and each uses in part."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, first: int, total: int, *where: Any) -> Any:
        ctx.first, ctx.total, ctx.where = first, total, where
        return x.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        whole = grad.new_zeros(ctx.total, *grad.shape[1:])
        own = slice(ctx.first, ctx.first + len(grad))
        whole[own] = grad
        return gradients(ctx, ops._sum_over_ranks(whole, *where_of(ctx))[own])


class _JoinShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, total: int, *where: Any) -> Any:
        ctx.where = where
        return ops._join_shards(x, total, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        _, rank, size, dim, _ = ctx.where
        return gradients(ctx, grad.tensor_split(size, dim)[rank])


def with_gradient(name: str, apply: Any) -> Any:
    define_python_twin(name, apply)
    return collective(name)


def _agreeing(apply: Any, **deciding: Sequence[int]) -> Any:
    """`deciding` indexes (a, b, bias): the backward pass's calls depend on their needs."""

    @cache
    def name_for(group_name: str, *needs: bool) -> str:
        needed = [what for what, places in deciding.items() if any(needs[i] for i in places)]
        return noted(group_name, gradient_note(needed))

    def call(a: Tensor, b: Tensor, bias: Tensor | None, name: str, *place: Any) -> Any:
        if a is not None and b is not None and torch.is_grad_enabled():
            name = name_for(
                name, a.requires_grad, b.requires_grad, bias is not None and bias.requires_grad
            )
        return apply(a, b, bias, name, *place)

    return call


allgather_matmul = with_gradient("allgather_matmul", _agreeing(_AllGatherMatmul.apply, a=[0]))
matmul_reduce_scatter = with_gradient(
    "matmul_reduce_scatter", _agreeing(_MatmulReduceScatter.apply, a=[0], operands=[0, 1])
)
matmul_allreduce = with_gradient(
    "matmul_allreduce", lambda *given: _WholeRows.apply(*given[:3], False, *given[3:])
)
replicated_matmul = with_gradient(
    "_replicated_matmul", lambda *given: _WholeRows.apply(*given[:3], True, *given[3:])
)
alltoall_matmul = with_gradient("alltoall_matmul", _agreeing(_AllToAllMatmul.apply, a=[0], b=[1]))
matmul_alltoall = with_gradient(
    "matmul_alltoall", _agreeing(_MatmulAllToAll.apply, inputs=[0, 1, 2])
)
quantized_matmul = with_gradient(
    "_quantized_matmul", partial(WithoutGradient.apply, ops._quantized_matmul)
)
trade_quantized = with_gradient(
    "_trade_quantized", partial(WithoutGradient.apply, ops._trade_quantized)
)
sum_over_ranks = with_gradient("_sum_over_ranks", _SumOverRanks.apply)
shared = with_gradient("_shared", _Shared.apply)
join_shards = with_gradient("_join_shards", _JoinShards.apply)
check_tokens = with_gradient("_check_tokens", ops._check_tokens.default)
