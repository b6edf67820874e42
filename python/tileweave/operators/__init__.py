"""Operators that are written in tileweave.lang. They take NumPy arrays or PyTorch tensors.

Each has a folder for `tileweave op`, with its kernels, design, reference and baselines.
"""

import sys

from tileweave.operators.allgather_matmul import allgather_matmul
from tileweave.operators.allgather_quant_matmul import allgather_quant_matmul
from tileweave.operators.alltoall_quant_matmul import alltoall_quant_matmul
from tileweave.operators.alltoallv import alltoallv
from tileweave.operators.attn_epilogue import attn_epilogue
from tileweave.operators.attn_prologue import attn_prologue
from tileweave.operators.batch_matmul import batch_matmul
from tileweave.operators.dual_level_quant_matmul import dual_level_quant_matmul
from tileweave.operators.dynamic_mx_quant_sr import dynamic_mx_quant_sr
from tileweave.operators.engram_gate import engram_gate
from tileweave.operators.flash_attn import flash_attn, flash_attn_metadata
from tileweave.operators.flash_attn_fp8_fullquant import flash_attn_fp8_fullquant
from tileweave.operators.flash_kda import flash_kda, flash_kda_metadata
from tileweave.operators.flash_mla_with_kvcache import (
    flash_mla_with_kvcache,
    flash_mla_with_kvcache_metadata,
)
from tileweave.operators.fused_matmul import fused_matmul
from tileweave.operators.fused_norm_rope_attn_rope_cast_fwd import (
    fused_norm_rope_attn_rope_cast_fwd,
)
from tileweave.operators.fused_recurrent_kda_replayssm import fused_recurrent_kda_replayssm
from tileweave.operators.group_matmul import group_matmul, group_matmul_lists
from tileweave.operators.indexer_prologue_k import indexer_prologue_k
from tileweave.operators.indexer_prologue_qw import indexer_prologue_qw
from tileweave.operators.kda_commit import kda_commit
from tileweave.operators.kv_compress_epilog import kv_compress_epilog
from tileweave.operators.matmul import matmul
from tileweave.operators.matmul_allreduce import matmul_allreduce
from tileweave.operators.matmul_mix_quant import matmul_mix_quant
from tileweave.operators.matmul_reduce_scatter import matmul_reduce_scatter
from tileweave.operators.matmul_streamk import matmul_streamk
from tileweave.operators.mixed_quant_sparse_flash_mla import (
    mixed_quant_sparse_flash_mla,
    mixed_quant_sparse_flash_mla_metadata,
)
from tileweave.operators.moe_combine import moe_combine
from tileweave.operators.moe_dispatch import moe_dispatch
from tileweave.operators.pointnet_sa import pointnet_sa
from tileweave.operators.qsa_indexer import qsa_indexer, qsa_indexer_metadata
from tileweave.operators.quant_block_sparse_attn import (
    quant_block_sparse_attn,
    quant_block_sparse_attn_metadata,
)
from tileweave.operators.quant_lightning_indexer import (
    quant_lightning_indexer,
    quant_lightning_indexer_metadata,
)
from tileweave.operators.quant_matmul import quant_matmul
from tileweave.operators.quant_matmul_mx import quant_matmul_mx
from tileweave.operators.quant_sparse_lightning_indexer import (
    quant_sparse_lightning_indexer,
    quant_sparse_lightning_indexer_metadata,
)
from tileweave.operators.qwen_sparse_attn import qwen_sparse_attn, qwen_sparse_attn_metadata
from tileweave.operators.reduce_scatter import reduce_scatter
from tileweave.operators.rms_norm import rms_norm
from tileweave.operators.sparse_flash_attention import sparse_flash_attention
from tileweave.operators.stem_indexer import stem_indexer, stem_indexer_metadata
from tileweave.operators.voxel_conv import voxel_conv

__all__ = [
    "allgather_matmul",
    "allgather_quant_matmul",
    "alltoall_quant_matmul",
    "alltoallv",
    "attn_epilogue",
    "attn_prologue",
    "batch_matmul",
    "dual_level_quant_matmul",
    "dynamic_mx_quant_sr",
    "engram_gate",
    "flash_attn",
    "flash_attn_fp8_fullquant",
    "flash_attn_metadata",
    "flash_kda",
    "flash_kda_metadata",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_metadata",
    "fused_matmul",
    "fused_norm_rope_attn_rope_cast_fwd",
    "fused_recurrent_kda_replayssm",
    "group_matmul",
    "group_matmul_lists",
    "indexer_prologue_k",
    "indexer_prologue_qw",
    "kda_commit",
    "kv_compress_epilog",
    "matmul",
    "matmul_allreduce",
    "matmul_mix_quant",
    "matmul_reduce_scatter",
    "matmul_streamk",
    "mixed_quant_sparse_flash_mla",
    "mixed_quant_sparse_flash_mla_metadata",
    "moe_combine",
    "moe_dispatch",
    "pointnet_sa",
    "qsa_indexer",
    "qsa_indexer_metadata",
    "quant_block_sparse_attn",
    "quant_block_sparse_attn_metadata",
    "quant_lightning_indexer",
    "quant_lightning_indexer_metadata",
    "quant_matmul",
    "quant_matmul_mx",
    "quant_sparse_lightning_indexer",
    "quant_sparse_lightning_indexer_metadata",
    "qwen_sparse_attn",
    "qwen_sparse_attn_metadata",
    "reduce_scatter",
    "rms_norm",
    "sparse_flash_attention",
    "stem_indexer",
    "stem_indexer_metadata",
    "voxel_conv",
]

# A program without PyTorch should not pay for importing it.
if "torch" in sys.modules:
    from tileweave.operators import pytorch  # noqa: F401
