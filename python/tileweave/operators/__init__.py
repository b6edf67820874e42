"""Operators that are written in tileweave.lang. They take NumPy arrays or PyTorch tensors.

`NAME.kernel` holds each one's kernel, and `NAME.reference` computes the same in float64.
"""

from tileweave.operators.allgather_matmul.kernel import allgather_matmul
from tileweave.operators.alltoallv.kernel import alltoallv
from tileweave.operators.flash_attn import flash_attn
from tileweave.operators.matmul.kernel import matmul
from tileweave.operators.matmul_reduce_scatter.kernel import matmul_reduce_scatter
from tileweave.operators.rms_norm import rms_norm

__all__ = [
    "allgather_matmul",
    "alltoallv",
    "flash_attn",
    "matmul",
    "matmul_reduce_scatter",
    "rms_norm",
]
