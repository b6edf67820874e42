"""The collective operators as Python calls them: with gradients, and in order when compiled.

A result that is the same on all ranks stands for one value, from which each computes the same loss.
So its gradient is already complete on each rank, and that of a replicated input is a sum.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tileweave.torch._adapter import ops
from tileweave.torch._order import collective, define_python_twin, snapshot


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


def _save(ctx: Any, a: Tensor, b: Tensor, where: tuple[Any, ...]) -> None:
    ctx.save_for_backward(a, b)
    ctx.where = (*where[:-1], snapshot(where[-1]))


def _where(ctx: Any) -> tuple[Any, ...]:
    return (*ctx.where[:-1], snapshot(ctx.where[-1]))


class _AllGatherMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        if ctx.needs_input_grad[1]:
            out, a = ops._allgather_and_matmul(a, b, bias, *where)
        else:
            out = ops.allgather_matmul(a, b, bias, *where)
        _save(ctx, a, b, where)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0]:
            grad_a = ops.matmul_reduce_scatter(grad, _transposed(b, a), None, *_where(ctx))
        return _gradients(ctx, grad_a, _weight_gradient(ctx, a, b, grad), _bias_gradient(ctx, grad))


class _MatmulReduceScatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, *where: Any) -> Any:
        out = ops.matmul_reduce_scatter(a, b, bias, *where)
        _save(ctx, a, b, where)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        _, _, size, dim, _ = ctx.where
        grad_a = whole = None
        if ctx.needs_input_grad[0] and a.shape[dim] % size == 0:
            grad_a, whole = ops._allgather_and_matmul(grad, _transposed(b, a), None, *_where(ctx))
        elif any(ctx.needs_input_grad[:2]):
            whole = ops._join_shards(grad, a.shape[dim], *_where(ctx))
            if ctx.needs_input_grad[0]:
                grad_a = ops._matmul(whole, _transposed(b, a), None)
        grad_b = None if whole is None else _weight_gradient(ctx, a, b, whole)
        return _gradients(ctx, grad_a, grad_b, _bias_gradient(ctx, grad))


class _WholeRows(torch.autograd.Function):
    """Matmul + all-reduce, or its adjoint: a matmul whose `a` is the same on all ranks."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, replicated: bool, *where: Any
    ) -> Any:
        out = ops._matmul(a, b, bias) if replicated else ops.matmul_allreduce(a, b, bias, *where)
        ctx.replicated = replicated
        _save(ctx, a, b, where)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        grad_a = None
        if ctx.needs_input_grad[0]:
            adjoint = ops.matmul_allreduce if ctx.replicated else ops._replicated_matmul
            grad_a = adjoint(grad, _transposed(b, a), None, *_where(ctx))
        return _gradients(ctx, grad_a, _weight_gradient(ctx, a, b, grad), _bias_gradient(ctx, grad))


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *where: Any) -> Any:
        return ops._sum_over_ranks(x, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _gradients(ctx, grad)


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
        return _gradients(ctx, ops._sum_over_ranks(whole, *_where(ctx))[own])


class _JoinShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, total: int, *where: Any) -> Any:
        ctx.where = where
        return ops._join_shards(x, total, *where)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        _, rank, size, dim, _ = ctx.where
        return _gradients(ctx, grad.tensor_split(size, dim)[rank])


def _collective(name: str, apply: Any) -> Any:
    define_python_twin(name, apply)
    return collective(name)


allgather_matmul = _collective("allgather_matmul", _AllGatherMatmul.apply)
matmul_reduce_scatter = _collective("matmul_reduce_scatter", _MatmulReduceScatter.apply)
matmul_allreduce = _collective(
    "matmul_allreduce", lambda *given: _WholeRows.apply(*given[:3], False, *given[3:])
)
replicated_matmul = _collective(
    "_replicated_matmul", lambda *given: _WholeRows.apply(*given[:3], True, *given[3:])
)
sum_over_ranks = _collective("_sum_over_ranks", _SumOverRanks.apply)
shared = _collective("_shared", _Shared.apply)
join_shards = _collective("_join_shards", _JoinShards.apply)
check_tokens = _collective("_check_tokens", ops._check_tokens.default)
