"""CPU kernels for the fused operators of PyTorch's own asynchronous tensor parallelism."""

import torch
import torch.distributed._symmetric_memory  # Declares them.
from torch import Tensor

from tileweave.torch._adapter import adapter, ops
from tileweave.torch._groups import group_named

_LIBRARY = torch.library.Library("symm_mem", "IMPL")


def _place(group_name: str) -> tuple[str, int, int]:
    group = group_named(group_name)
    return group_name, group.rank(), group.size()


def _all_gather_matmul(
    a: Tensor,
    bs: list[Tensor],
    gather_dim: int,
    group_name: str,
    *,
    return_A: bool = True,  # noqa: N803
) -> tuple[Tensor | None, list[Tensor]]:
    place = _place(group_name)
    if gather_dim in (-1, a.dim() - 1) or not bs:
        whole = ops._join_shards(a, a.shape[gather_dim] * place[2], *place, gather_dim)
        products = []
    elif len(bs) == 1 and not return_A:
        return None, [ops.allgather_matmul(a, bs[0], None, *place, gather_dim)]
    else:
        first, whole = ops._allgather_and_matmul(a, bs[0], None, *place, gather_dim)
        products = [first]
    products += [ops._matmul(whole, b, None) for b in bs[len(products) :]]
    return whole if return_A else None, products


def _matmul_reduce_scatter(
    a: Tensor, b: Tensor, reduce_op: str, scatter_dim: int, group_name: str
) -> Tensor:
    name, rank, size = _place(group_name)
    if reduce_op not in ("sum", "avg"):
        problem = f"reduce_op is {reduce_op!r}; it must be 'sum' or 'avg'"
        adapter.refuse(name, "fused_matmul_reduce_scatter", problem)
    if scatter_dim in (-1, a.dim() - 1):
        whole = ops.matmul_allreduce(a, b, None, name)
        out: Tensor = whole.tensor_split(size, -1)[rank].clone(
            memory_format=torch.contiguous_format
        )
    else:
        out = ops.matmul_reduce_scatter(a, b, None, name, rank, size, scatter_dim)
    return out.div_(size) if reduce_op == "avg" else out


for _name, _kernel in (
    ("fused_all_gather_matmul", _all_gather_matmul),
    ("fused_matmul_reduce_scatter", _matmul_reduce_scatter),
):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"symm_mem::{_name}", "CPU"):
        _LIBRARY.impl(_name, torch.no_grad()(_kernel), "CPU")
