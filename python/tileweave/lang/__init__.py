"""A language for kernels that run on CPU ranks, in the simulator, and as C++ for Ascend NPUs."""

from typing import TYPE_CHECKING

from tileweave.lang._kernel import Kernel, kernel, register
from tileweave.lang.ops import _advice
from tileweave.lang.ops._communication import (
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
from tileweave.lang.ops._dtypes import (
    DType,
    bf16,
    boolean,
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
    packed,
    u8,
)
from tileweave.lang.ops._functions import (
    arange,
    cdiv,
    ceil,
    concatenate,
    cos,
    cumsum,
    erf,
    exp,
    exp2,
    floor,
    full,
    log,
    maximum,
    minimum,
    quantize_mx,
    round,
    rsqrt,
    sigmoid,
    sin,
    sort,
    sqrt,
    take,
    tanh,
    topk,
    where,
    zeros,
)
from tileweave.lang.ops._grid import block_count, block_index, blocks, phase, unroll
from tileweave.lang.ops._memory import atomic_add, atomic_max, load, scratch
from tileweave.lang.ops._random import philox, rand, randint, randn
from tileweave.lang.ops._scalars import Scalar
from tileweave.lang.ops._trace import KernelError
from tileweave.lang.ops._values import Mask, Tensor, Tile, matmul
from tileweave.lang.run._simulation import Simulation

if not TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(f"tileweave.lang has no {name}; {_advice.for_name(name)}")

    __all__ = [name for name in dir() if name[0] != "_" and name not in ("front", "ops", "run")]
    __all__.remove("TYPE_CHECKING")
