"""The product of two matrices."""

from __future__ import annotations

from tileweave.operators._arrays import Array, check_floats
from tileweave.operators._public import public
from tileweave.operators.matmul import kernel


@public
def matmul(a: Array, b: Array) -> Array:
    """[M, K] @ [K, N], summed in FP32."""
    check_floats(a=a, b=b)
    return kernel.matmul(a, b)
