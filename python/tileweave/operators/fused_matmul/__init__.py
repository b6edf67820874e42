"""A product with a bias, an activation and a scale."""

from __future__ import annotations

from tileweave.operators._arrays import Array, ElementType, check_axes, check_floats, expect, result
from tileweave.operators._orders import in_rows
from tileweave.operators._public import public
from tileweave.operators.fused_matmul import kernel


@public
def fused_matmul(
    a: Array,
    b: Array,
    add: Array | None = None,
    mul: Array | None = None,
    *,
    activation: str = "none",
    out_dtype: ElementType | None = None,
) -> Array:
    """activation([M, K] @ [N, K]ᵀ + add) · mul, with "none", "relu" or tanh's "gelu"."""
    expect(
        activation in kernel.ACTIVATIONS,
        "activation",
        activation,
        f"be among {list(kernel.ACTIVATIONS)}",
    )
    b = in_rows(b, "b")
    check_axes(2, a=a, b=b)
    check_floats(a=a, b=b)
    c = result(a, (a.shape[0], b.shape[0]), out_dtype, a.dtype)
    return kernel.fused_matmul(a, b, add, mul, c, activation=activation)
