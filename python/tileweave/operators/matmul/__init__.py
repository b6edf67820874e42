"""The product of two matrices."""

from __future__ import annotations

from tileweave.operators._arrays import Array, check_floats
from tileweave.operators._orders import in_rows
from tileweave.operators._public import gradient_of, public
from tileweave.operators.matmul import kernel


@public
def matmul(a: Array, b: Array, *, b_transposed: bool = False) -> Array:
    """[M, K] @ [K, N], summed in FP32. With `b_transposed`, b is [N, K], and is not copied."""
    check_floats(a=a, b=b)
    return kernel.matmul(a, _second(b, b_transposed))


def _second(b: Array, is_transposed: bool) -> Array:
    b = in_rows(b, "b")
    return b.T if is_transposed and b.ndim == 2 else b


@gradient_of(matmul, "c")
def _backward(
    a: Array, b: Array, b_transposed: bool, grad_c: Array, needed: set[str]
) -> tuple[Array, Array]:
    if "b" in needed and b.ndim > 2:
        raise ValueError("matmul has no gradient for a weight in NZ order")
    factors = (grad_c.T, a) if b_transposed else (a.T, grad_c)
    return (
        kernel.matmul(grad_c, _second(b, b_transposed).T) if "a" in needed else None,
        kernel.matmul(*factors) if "b" in needed else None,
    )
