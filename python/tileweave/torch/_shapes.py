"""Meta kernels: the shapes of results, which may be symbolic, and the checks on shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._adapter import adapter
from tileweave.torch._order import keep_order_in_inductor
from tileweave.torch._packed import FORMATS

# As a `group_rank`, for code that all ranks share. The split must then be even.
ANY_RANK = -1


def _columns(a: Tensor, b: Tensor, bias: Tensor | None) -> Any:
    """Checks the operands, and returns N."""
    packed = b.dtype == torch.uint8
    for name, tensor in (("a", a), ("b", b), ("bias", bias)):
        if tensor is None:
            continue
        if tensor.device != a.device:
            raise RuntimeError(f"{name} is on {tensor.device} and a is on {a.device}")
        if tensor.dtype not in FORMATS and not (packed and name == "b"):
            raise RuntimeError(f"{name} is {tensor.dtype}; it must be float32, bfloat16 or float16")
    if a.dim() == 0 or b.dim() != 2:
        raise RuntimeError(f"a is {_shown(a)} and b is {_shown(b)}; they must be [...,K] and [K,N]")
    if not packed:
        torch._check(
            a.shape[-1] == b.shape[0],
            lambda: f"a is {_shown(a)} and b is {_shown(b)}; a's columns must be b's rows",
        )
    cols = b.shape[0 if packed else 1]
    if bias is not None:
        torch._check(
            bias.dim() == 1 and bias.shape[0] == cols,
            lambda: f"bias has shape {_shown(bias)}; it must be [{cols}]",
        )
    return cols


def _shown(tensor: Tensor) -> str:
    return str(list(tensor.shape))


def _with(shape: Sequence[Any], dim: int, size: Any) -> list[Any]:
    changed = list(shape)
    changed[dim] = size
    return changed


def _check_dim(a: Tensor, dim: int) -> None:
    if not -a.dim() <= dim < a.dim() - 1 or dim == -1:
        raise RuntimeError(
            f"dim is {dim} and a has shape {_shown(a)}; it must name a dimension before the last"
        )


def shard_length(total: Any, rank: int, size: int) -> Any:
    return total // size if rank == ANY_RANK else (total + size - 1 - rank) // size


def _local(a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype | None = None) -> Tensor:
    return a.new_empty(_with(a.shape, -1, _columns(a, b, bias)), dtype=dtype)


def _same_rows(a: Tensor, b: Tensor, bias: Tensor | None, *_: Any) -> Tensor:
    return _local(a, b, bias)


def _gathered(
    a: Tensor, b: Tensor, bias: Tensor | None, _name: str, _rank: int, size: int, dim: int, *_: Any
) -> tuple[Tensor, Tensor]:
    _check_dim(a, dim)
    gathered = a.new_empty(_with(a.shape, dim, a.shape[dim] * size))
    return _local(gathered, b, bias), gathered


def _scattered(
    a: Tensor, b: Tensor, bias: Tensor | None, _name: str, rank: int, size: int, dim: int, *_: Any
) -> Tensor:
    _check_dim(a, dim)
    return _local(a.new_empty(_with(a.shape, dim, shard_length(a.shape[dim], rank, size))), b, bias)


def _joined(x: Tensor, total: Any, _name: str, _rank: int, _size: int, dim: int, *_: Any) -> Tensor:
    return x.new_empty(_with(x.shape, dim, total))


def _packed(b: Tensor, format: str) -> Tensor:
    rows, cols = map(int, b.shape)
    width = adapter.packed_size(rows, cols, format) // max(cols, 1)
    return b.new_empty((cols, width), dtype=torch.uint8)


_KERNELS: dict[str, Any] = {
    "allgather_matmul": lambda *arguments: _gathered(*arguments)[0],
    "matmul_reduce_scatter": _scattered,
    "matmul_allreduce": _same_rows,
    "_allgather_and_matmul": _gathered,
    "_addmm_reduce_scatter": _scattered,
    "_addmm_allreduce": _same_rows,
    "_matmul": _local,
    "_replicated_matmul": _same_rows,
    "_sum_over_ranks": lambda x, *_: x.new_empty(x.shape),
    "_shared": lambda x, *_: x.new_empty(x.shape),
    "_join_shards": _joined,
    "_check_tokens": lambda *_: None,
    "_pack_weight": _packed,
    "_unpack_weight": lambda data, rows, dtype: data.new_empty((rows, data.shape[0]), dtype=dtype),
    "_gather_columns": lambda data, rows, ids, dtype: data.new_empty(
        (*ids.shape, rows), dtype=dtype
    ),
}


def _register(name: str) -> None:
    names = [
        argument.name for argument in getattr(torch.ops.tileweave, name).default._schema.arguments
    ]
    defaults = {"dim": -2}

    def kernel(*arguments: Any, **named: Any) -> Any:  # PyTorch passes arguments either way.
        if torch.compiler.is_compiling():
            keep_order_in_inductor()
        rest = (named.get(key, defaults.get(key)) for key in names[len(arguments) :])
        return _KERNELS[name](*arguments, *rest)

    torch.library.register_fake(f"tileweave::{name}", kernel)


for _name in _KERNELS:
    _register(_name)
