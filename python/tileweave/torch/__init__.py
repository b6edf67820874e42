"""Tileweave for PyTorch. Importing this registers torch.ops.tileweave and the backend."""

from tileweave.torch import _backend, _shapes, _symm_mem  # noqa: F401
from tileweave.torch._checkpoint import full_state_dict
from tileweave.torch._clipping import clip_grad_norm_
from tileweave.torch._functions import (
    allgather_matmul,
    fusion_options,
    matmul_allreduce,
    matmul_reduce_scatter,
)
from tileweave.torch._linear import ColumnParallelLinear, RowParallelLinear
from tileweave.torch._packed import PackedWeight, pack_weight
from tileweave.torch._parallelize import parallelize

__all__ = [
    "ColumnParallelLinear",
    "PackedWeight",
    "RowParallelLinear",
    "allgather_matmul",
    "clip_grad_norm_",
    "full_state_dict",
    "fusion_options",
    "matmul_allreduce",
    "matmul_reduce_scatter",
    "pack_weight",
    "parallelize",
]
