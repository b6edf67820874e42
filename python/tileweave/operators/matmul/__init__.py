"""The product of two matrices."""

from __future__ import annotations

from tileweave.operators._arrays import Array, check_floats
from tileweave.operators._public import gradient_of, public
from tileweave.operators.matmul import kernel


@public
def matmul(a: Array, b: Array) -> Array:
    """[M, K] @ [K, N], summed in FP32."""
    check_floats(a=a, b=b)
    return kernel.matmul(a, b)


@gradient_of(matmul, "c")
def _backward(a: Array, b: Array, grad_c: Array, needed: set[str]) -> tuple[Array, Array]:
    return (
        kernel.matmul(grad_c, b.T) if "a" in needed else None,
        kernel.matmul(a.T, grad_c) if "b" in needed else None,
    )
