"""Operators that are written in tileweave.lang. They take NumPy arrays or PyTorch tensors.

Each has a folder for `tileweave op`, with its kernels, design, reference and baselines.
"""

import sys

from tileweave.operators.allgather_matmul import allgather_matmul
from tileweave.operators.alltoallv import alltoallv
from tileweave.operators.batch_matmul import batch_matmul
from tileweave.operators.dual_level_quant_matmul import dual_level_quant_matmul
from tileweave.operators.dynamic_mx_quant_sr import dynamic_mx_quant_sr
from tileweave.operators.engram_gate import engram_gate
from tileweave.operators.flash_attn import flash_attn, flash_attn_metadata
from tileweave.operators.flash_kda import flash_kda
from tileweave.operators.flash_mla_with_kvcache import flash_mla_with_kvcache
from tileweave.operators.fused_matmul import fused_matmul
from tileweave.operators.group_matmul import group_matmul
from tileweave.operators.kv_compress_epilog import kv_compress_epilog
from tileweave.operators.matmul import matmul
from tileweave.operators.matmul_mix_quant import matmul_mix_quant
from tileweave.operators.matmul_reduce_scatter import matmul_reduce_scatter
from tileweave.operators.matmul_streamk import matmul_streamk
from tileweave.operators.pointnet_sa import pointnet_sa
from tileweave.operators.quant_matmul import quant_matmul
from tileweave.operators.quant_matmul_mx import quant_matmul_mx
from tileweave.operators.reduce_scatter import reduce_scatter
from tileweave.operators.rms_norm import rms_norm
from tileweave.operators.sparse_flash_attention import sparse_flash_attention
from tileweave.operators.voxel_conv import voxel_conv

__all__ = [
    "allgather_matmul",
    "alltoallv",
    "batch_matmul",
    "dual_level_quant_matmul",
    "dynamic_mx_quant_sr",
    "engram_gate",
    "flash_attn",
    "flash_attn_metadata",
    "flash_kda",
    "flash_mla_with_kvcache",
    "fused_matmul",
    "group_matmul",
    "kv_compress_epilog",
    "matmul",
    "matmul_mix_quant",
    "matmul_reduce_scatter",
    "matmul_streamk",
    "pointnet_sa",
    "quant_matmul",
    "quant_matmul_mx",
    "reduce_scatter",
    "rms_norm",
    "sparse_flash_attention",
    "voxel_conv",
]

# A program without PyTorch should not pay for importing it.
if "torch" in sys.modules:
    from tileweave.operators import pytorch  # noqa: F401
