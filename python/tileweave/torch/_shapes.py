"""Meta kernels: the shapes of results, which may be symbolic, and the checks on shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedOperatorException

from tileweave.torch._adapter import adapter
from tileweave.torch._arguments import FORMATS
from tileweave.torch._formats import TRAITS
from tileweave.torch._groups import is_noted
from tileweave.torch._order import keep_order_in_inductor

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


def _traded(x: Tensor, _name: str, _rank: int, size: int, dim: int, *_: Any) -> Tensor:
    _check_dim(x, dim)
    torch._check(
        x.shape[dim] % size == 0,
        lambda: f"a has shape {_shown(x)}; dimension {dim} must divide among the {size} ranks",
    )
    return x.new_empty(_with(_with(x.shape, dim, x.shape[dim] // size), -1, x.shape[-1] * size))


def _spread(
    a: Tensor, b: Tensor, bias: Tensor | None, _name: str, _rank: int, size: int, dim: int, *_: Any
) -> Tensor:
    _check_dim(a, dim)
    cols = _columns(a, b, bias)
    torch._check(
        cols % size == 0, lambda: f"b has {cols} columns; they must divide among the {size} ranks"
    )
    return a.new_empty(_with(_with(a.shape, dim, a.shape[dim] * size), -1, cols // size))


def _unquantized(a: Tensor, scales: Tensor | None, depth: Any, dtype: torch.dtype) -> Tensor:
    return a.new_empty(a.shape if scales is None else _with(a.shape, -1, depth), dtype=dtype)


def _quantized_product(
    which: str, a: Tensor, scales: Any, _format: Any, depth: Any, *rest: Any
) -> Any:
    b, bias, dtype, *where = rest
    kernel = _same_rows if which == "matmul" else _KERNELS[which]
    return kernel(_unquantized(a, scales, depth, dtype), b, bias, *where)


def _codes(like: Tensor, format: str, depth: Any) -> tuple[Tensor, Tensor]:
    types = (torch.int8, torch.float32) if TRAITS[format].is_typed else (torch.uint8, torch.uint8)
    return (
        like.new_empty(_with(like.shape, -1, TRAITS[format].code_bytes(depth)), dtype=types[0]),
        like.new_empty(_with(like.shape, -1, TRAITS[format].scale_count(depth)), dtype=types[1]),
    )


def _packed(transposed: Tensor, format: str, rows: Any, order: Any = None) -> Tensor:
    cols, stacked = int(transposed.shape[-2]), transposed.dim() == 3
    width = adapter.packed_size(int(rows), cols, format, stacked, order is not None) // max(cols, 1)
    return transposed.new_empty(_with(transposed.shape, -1, width), dtype=torch.uint8)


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
    "alltoall_matmul": lambda a, b, bias, *where: _local(_traded(a, *where), b, bias),
    "matmul_alltoall": _spread,
    "_trade_pieces": _traded,
    "_trade_quantized": lambda x, _format, gathers, _name, _rank, size, *_: x.new_empty(
        _with(x.shape, 0, x.shape[0] * (size if gathers else 1))
    ),
    "_quantized_matmul": _quantized_product,
    "_moe_ffn": lambda x, scales, _format, depth, *rest: _unquantized(x, scales, depth, rest[-3]),
    "_quantize": lambda x, format, _rceil: _codes(x, format, x.shape[-1]),
    "_dequantize": lambda x, scales, _format, depth, dtype: _unquantized(x, scales, depth, dtype),
    "_encode": lambda x, *_: x.new_empty(x.shape, dtype=torch.uint8),
    "_decode": lambda x, *_: x.new_empty(x.shape, dtype=torch.float32),
    "_pack_weight": lambda b, format: _packed(b.mT, format, b.shape[-2]),
    "_pack_codes": lambda codes, _scales, *rest: _packed(codes, *rest),
    "_unpack_order": lambda data, rows: data.new_empty((*data.shape[:-2], rows), dtype=torch.int32),
    "_unpack_codes": _codes,
    "_unpack_weight": lambda data, rows, dtype: data.new_empty(
        (*data.shape[:-2], rows, data.shape[-2]), dtype=dtype
    ),
    "_gather_columns": lambda data, rows, ids, dtype: data.new_empty(
        (*ids.shape, rows), dtype=dtype
    ),
}


def _require_order(name: str, arguments: dict[str, Any]) -> None:
    """Keeps a call out of a graph that could drop it. Dynamo then makes it eagerly, or raises."""
    if name.startswith("_") or arguments["order"] is not None or torch.compiler.is_exporting():
        return
    # These come from the fusion pass and from gradients, which the compiler no longer prunes.
    if arguments.get("group_rank") == ANY_RANK or is_noted(arguments["group_name"]):
        return
    raise UnsupportedOperatorException(getattr(torch.ops.tileweave, name).default)


def _register(name: str) -> None:
    names = [
        argument.name for argument in getattr(torch.ops.tileweave, name).default._schema.arguments
    ]
    defaults = {"dim": -2}

    def kernel(*arguments: Any, **named: Any) -> Any:  # PyTorch passes arguments either way.
        rest = [named.get(key, defaults.get(key)) for key in names[len(arguments) :]]
        if torch.compiler.is_compiling():
            keep_order_in_inductor()
            _require_order(name, dict(zip(names, [*arguments, *rest], strict=True)))
        return _KERNELS[name](*arguments, *rest)

    torch.library.register_fake(f"tileweave::{name}", kernel)


for _name in _KERNELS:
    _register(_name)
