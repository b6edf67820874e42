"""The fused operators as functions.

In each, `a` may be an MXTensor or an Int8Tensor, and `activations` names a format that a
floating-point `a` is quantized to first. The result has the type `out_dtype`: by default that of
`a`, or BF16 if it is quantized. With any of these three there is no gradient.
"""

from typing import Any

import torch
import torch.distributed as dist

from tileweave.torch import _operators
from tileweave.torch._arguments import (
    autocast,
    describe_misfit,
    given,
    prepared,
    refuse,
    require_fit,
)
from tileweave.torch._gradients import guard_packed
from tileweave.torch._groups import resolve
from tileweave.torch._packed import PackedWeight, as_weight
from tileweave.torch._quantized import Quantized, as_input


def allgather_matmul(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | PackedWeight | Quantized,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Joins every rank's `a` [...,M,K] along `dim`, and multiplies that by `b` [K,N].

    The result is [...,R·M,N] for R ranks. N may differ between them.
    """
    return _call("allgather_matmul", a, b, bias, resolve(group), dim, activations, out_dtype)


def matmul_reduce_scatter(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | PackedWeight | Quantized,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Sums `a` [...,M,K] times `b` [K,N] over the ranks, and returns this rank's part plus `bias`.

    The parts are those of torch.tensor_split along `dim`. K may differ between ranks.
    """
    return _call("matmul_reduce_scatter", a, b, bias, resolve(group), dim, activations, out_dtype)


def matmul_allreduce(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | PackedWeight | Quantized,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Sums `a` [...,K] times `b` [K,N] over the ranks, and adds rank 0's `bias` once.

    The result is bit-identical on all ranks. K may differ between them. Gradients are those of one
    loss that every rank computes from the result.
    """
    return _call("matmul_allreduce", a, b, bias, resolve(group), -2, activations, out_dtype)


def alltoall_matmul(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | PackedWeight | Quantized,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Sends each rank its part of `a` [...,R·M,K/R] along `dim`, and multiplies the parts by `b`.

    They are joined along K in rank order, `b` is [K,N], and the result is [...,M,N]. N may differ
    between ranks.
    """
    return _call("alltoall_matmul", a, b, bias, resolve(group), dim, activations, out_dtype)


def matmul_alltoall(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | PackedWeight | Quantized,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
    activations: str | None = None,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Sends each rank its N/R columns of `a` [...,M,K] times `b` [K,N] plus `bias`.

    They are stacked along `dim` in rank order, to [...,R·M,N/R]. K may differ between ranks.
    """
    return _call("matmul_alltoall", a, b, bias, resolve(group), dim, activations, out_dtype)


def quantized_all_gather(
    x: torch.Tensor, format: str, group: dist.ProcessGroup | None = None
) -> torch.Tensor:
    """Joins every rank's `x` along the first dimension. Its rows travel as int8 or an MX format."""
    return _trade("quantized_all_gather", x, format, resolve(group))


def quantized_all_to_all(
    x: torch.Tensor, format: str, group: dist.ProcessGroup | None = None
) -> torch.Tensor:
    """As dist.all_to_all_single with equal parts. The rows travel as int8 or an MX format."""
    return _trade("quantized_all_to_all", x, format, resolve(group))


def fusion_options() -> dict[str, Any]:
    """For `torch.compile(model, options=...)`: fuses linear layers and their collectives."""
    from tileweave.torch._fusion import FusionPass  # Importing Inductor takes seconds.

    return {"post_grad_custom_post_pass": FusionPass()}


def _trade(name: str, x: Any, format: Any, group: dist.ProcessGroup) -> torch.Tensor:
    prepared(name, group, lambda: require_fit(x=x, format=format))
    place = (group.group_name, group.rank(), group.size(), 0)
    result: torch.Tensor = _operators.trade_quantized(x, format, name.endswith("gather"), *place)
    return result


def _call(
    name: str,
    a: Any,
    b: Any,
    bias: Any,
    group: dist.ProcessGroup,
    dim: Any,
    activations: Any,
    out_dtype: Any,
) -> torch.Tensor:
    if isinstance(b, PackedWeight):
        if b._drops_gradient:
            return guard_packed(
                _call(name, a, b._data, bias, group, dim, activations, out_dtype), b
            )
        b = b._data
    elif isinstance(b, Quantized):
        b = prepared(name, group, lambda: as_weight("b", b))
    if torch.is_autocast_enabled("cpu"):
        a, b = autocast(a), autocast(b)
    if (
        isinstance(a, Quantized)
        or activations is not None
        or (out_dtype is not None and out_dtype != getattr(a, "dtype", None))
    ):
        return _call_quantized(name, a, b, bias, group, dim, activations, out_dtype)
    place = () if name == "matmul_allreduce" else (group.rank(), group.size(), dim)
    try:
        result: torch.Tensor = getattr(_operators, name)(a, b, bias, group.group_name, *place)
    except dist.DistBackendError:
        raise
    except Exception:
        arguments = {"dim": dim, "a": a, "b": b, **given(bias=bias)}
        problem = next(filter(None, map(describe_misfit, arguments, arguments.values())), None)
        if problem is None:
            raise
        refuse(name, group.group_name, problem)
    return result


def _call_quantized(
    name: str,
    a: Any,
    b: Any,
    bias: Any,
    group: dist.ProcessGroup,
    dim: Any,
    activations: Any,
    out_dtype: Any,
) -> torch.Tensor:
    def prepare() -> tuple[tuple[Any, ...], Any]:
        require_fit(dim=dim, b=b, **given(bias=bias))
        return as_input("a", a, activations, out_dtype)

    operand, dtype = prepared(name, group, prepare)
    place = (group.group_name, group.rank(), group.size(), dim)
    result: torch.Tensor = _operators.quantized_matmul(name, *operand, b, bias, dtype, *place)
    return result
