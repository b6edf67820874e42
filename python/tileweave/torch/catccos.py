"""Importing this provides torch.ops.catccos on CPU tensors, for scripts written for CATCCOS."""

import torch

from tileweave.torch._adapter import adapter, ops

__all__: list[str] = []

_GROUP = "tileweave.catccos"
# Scripts tend to ask for a gibibyte. Any size streams through the heap, so more gains nothing.
_LARGEST_HEAP = 128 << 20

_LIBRARY = torch.library.Library("catccos", "DEF")
_LIBRARY.define("init(int rank_id, int rank_size, int local_mem_size, str ip_port) -> int")
_LIBRARY.define("allgather_matmul(Tensor a, Tensor b, int rank_size) -> Tensor")
_LIBRARY.define("finalize() -> int")

_rank: int | None = None


def _init(rank_id: int, rank_size: int, local_mem_size: int, ip_port: str) -> int:
    global _rank
    if _rank is not None:
        raise RuntimeError("catccos.init has been called already; call catccos.finalize first")
    if local_mem_size <= 0:
        raise RuntimeError(f"local_mem_size is {local_mem_size}; it must be positive")
    adapter.open_standalone(_GROUP, rank_id, rank_size, min(local_mem_size, _LARGEST_HEAP), ip_port)
    _rank = rank_id
    return 0


def _allgather_matmul(a: torch.Tensor, b: torch.Tensor, rank_size: int) -> torch.Tensor:
    if _rank is None:
        raise RuntimeError("catccos.allgather_matmul needs catccos.init first")
    out: torch.Tensor = ops.allgather_matmul(a, b, None, _GROUP, _rank, rank_size)
    return out


def _finalize() -> int:
    global _rank
    _rank = None
    adapter.close_standalone(_GROUP)
    return 0


_LIBRARY.impl("init", _init, "CompositeExplicitAutograd")
_LIBRARY.impl("allgather_matmul", _allgather_matmul, "CompositeImplicitAutograd")
_LIBRARY.impl("finalize", _finalize, "CompositeExplicitAutograd")
