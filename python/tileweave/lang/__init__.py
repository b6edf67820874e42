"""A language for kernels that run on CPU ranks, in the simulator, and as C++ for Ascend NPUs."""

from typing import TYPE_CHECKING

from tileweave.lang import _advice
from tileweave.lang._arithmetic import where
from tileweave.lang._communication import (
    Signals,
    agree,
    notify,
    put,
    rank,
    ranks,
    signals,
    symmetric,
    wait,
)
from tileweave.lang._dtypes import (
    DType,
    bf16,
    e2m1x2,
    e4m3,
    e5m2,
    e8m0,
    f16,
    f32,
    hif8,
    i8,
    i16,
    i32,
    i64,
    u8,
)
from tileweave.lang._functions import (
    arange,
    block_count,
    block_index,
    blocks,
    cdiv,
    exp,
    full,
    log,
    maximum,
    minimum,
    sqrt,
    take,
    unroll,
    zeros,
)
from tileweave.lang._kernel import Kernel, kernel
from tileweave.lang._products import matmul
from tileweave.lang._scalars import Scalar
from tileweave.lang._simulation import Simulation
from tileweave.lang._tensors import Tensor, load
from tileweave.lang._trace import KernelError
from tileweave.lang._values import Mask, Tile

__all__ = [
    "DType",
    "Kernel",
    "KernelError",
    "Mask",
    "Scalar",
    "Signals",
    "Simulation",
    "Tensor",
    "Tile",
    "agree",
    "arange",
    "bf16",
    "block_count",
    "block_index",
    "blocks",
    "cdiv",
    "e2m1x2",
    "e4m3",
    "e5m2",
    "e8m0",
    "exp",
    "f16",
    "f32",
    "full",
    "hif8",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "load",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "notify",
    "put",
    "rank",
    "ranks",
    "signals",
    "sqrt",
    "symmetric",
    "take",
    "u8",
    "unroll",
    "wait",
    "where",
    "zeros",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(f"tileweave.lang has no {name}; {_advice.for_name(name)}")
