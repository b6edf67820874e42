"""Tileweave for PyTorch. Importing this registers torch.ops.tileweave and the backend."""

from tileweave.torch import _backend, _lazy_views, _shapes, _symm_mem  # noqa: F401
from tileweave.torch._block_tensor import BlockTensor
from tileweave.torch._codes import decode, encode
from tileweave.torch._functions import (
    allgather_matmul,
    alltoall_matmul,
    fusion_options,
    matmul_allreduce,
    matmul_alltoall,
    matmul_reduce_scatter,
    quantized_all_gather,
    quantized_all_to_all,
)
from tileweave.torch._moe import (
    alltoallv_grouped_matmul,
    grouped_matmul_alltoallv,
    moe_combine,
    moe_dispatch,
    moe_ffn,
)
from tileweave.torch._packed import PackedWeight, pack_weight
from tileweave.torch._quantized import Int8Tensor, MXTensor, int8_quantize, mx_quantize
from tileweave.torch.checkpoints._tokenizer import load_tokenizer
from tileweave.torch.parallel import _integrations  # noqa: F401
from tileweave.torch.parallel._linear import ColumnParallelLinear, RowParallelLinear
from tileweave.torch.parallel._loading import from_pretrained
from tileweave.torch.parallel._parallelize import parallelize
from tileweave.torch.parallel._saving import full_state_dict
from tileweave.torch.parallel._training import clip_grad_norm_
from tileweave.torch.tensors._sharded import ShardedTensor

__all__ = [
    "BlockTensor",
    "ColumnParallelLinear",
    "Int8Tensor",
    "MXTensor",
    "PackedWeight",
    "RowParallelLinear",
    "ShardedTensor",
    "allgather_matmul",
    "alltoall_matmul",
    "alltoallv_grouped_matmul",
    "clip_grad_norm_",
    "decode",
    "encode",
    "from_pretrained",
    "full_state_dict",
    "fusion_options",
    "grouped_matmul_alltoallv",
    "int8_quantize",
    "load_tokenizer",
    "matmul_allreduce",
    "matmul_alltoall",
    "matmul_reduce_scatter",
    "moe_combine",
    "moe_dispatch",
    "moe_ffn",
    "mx_quantize",
    "pack_weight",
    "parallelize",
    "quantized_all_gather",
    "quantized_all_to_all",
]
