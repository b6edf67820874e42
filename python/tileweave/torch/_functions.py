"""The fused operators as functions."""

from typing import Any

import torch
import torch.distributed as dist

from tileweave.torch import _operators
from tileweave.torch._adapter import adapter
from tileweave.torch._groups import resolve
from tileweave.torch._packed import FORMATS, PackedWeight, describe_misfit


def allgather_matmul(
    a: torch.Tensor,
    b: torch.Tensor | PackedWeight,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
) -> torch.Tensor:
    """Joins every rank's `a` [...,M,K] along `dim`, and multiplies that by `b` [K,N].

    The result is [...,R·M,N] for R ranks. N may differ between them.
    """
    group = resolve(group)
    return _call(
        "allgather_matmul", a, b, bias, (group.group_name, group.rank(), group.size(), dim)
    )


def matmul_reduce_scatter(
    a: torch.Tensor,
    b: torch.Tensor | PackedWeight,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
    *,
    dim: int = -2,
) -> torch.Tensor:
    """Sums `a` [...,M,K] times `b` [K,N] over the ranks, and returns this rank's part plus `bias`.

    The parts are those of torch.tensor_split along `dim`. K may differ between ranks.
    """
    group = resolve(group)
    return _call(
        "matmul_reduce_scatter", a, b, bias, (group.group_name, group.rank(), group.size(), dim)
    )


def matmul_allreduce(
    a: torch.Tensor,
    b: torch.Tensor | PackedWeight,
    bias: torch.Tensor | None = None,
    group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """Sums `a` [...,K] times `b` [K,N] over the ranks, and adds rank 0's `bias` once.

    The result is bit-identical on all ranks. K may differ between them. Gradients are those of one
    loss that every rank computes from the result.
    """
    return _call("matmul_allreduce", a, b, bias, (resolve(group).group_name,))


def fusion_options() -> dict[str, Any]:
    """For `torch.compile(model, options=...)`: fuses linear layers and their collectives."""
    from tileweave.torch._fusion import FusionPass  # Importing Inductor takes seconds.

    return {"post_grad_custom_post_pass": FusionPass()}


def autocast(value: Any) -> Any:
    """As torch.autocast treats the arguments of a matmul."""
    if isinstance(value, torch.Tensor) and value.dtype in FORMATS:
        return value.to(torch.get_autocast_dtype("cpu"))
    return value


def _call(name: str, a: Any, b: Any, bias: Any, where: tuple[Any, ...]) -> torch.Tensor:
    if isinstance(b, PackedWeight):
        b = b._data
    if torch.is_autocast_enabled("cpu"):
        a, b = autocast(a), autocast(b)
    try:
        result: torch.Tensor = getattr(_operators, name)(a, b, bias, *where)
    except dist.DistBackendError:
        raise
    except Exception:
        problem = _find_misfit(a, b, bias, where[1:])
        if problem is None:
            raise
    else:
        return result
    # PyTorch turned the call down before the kernel could tell the other ranks.
    adapter.refuse(where[0], name, problem)
    raise AssertionError("refuse() always raises")


def _find_misfit(a: Any, b: Any, bias: Any, rest: tuple[Any, ...]) -> str | None:
    if rest and not isinstance(rest[-1], int):
        return f"dim is {rest[-1]!r}; it must be an integer"
    problem = describe_misfit("a", a) or describe_misfit("b", b)
    return problem or (None if bias is None else describe_misfit("bias", bias))
