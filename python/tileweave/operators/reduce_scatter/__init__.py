"""This rank's part of the sum, the maximum or the minimum of all ranks' HiFloat8 values."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Group
from tileweave.operators._public import public
from tileweave.operators.reduce_scatter import kernel


@public
def reduce_scatter(x: Array, op: str = "sum", *, group: Group | None = None) -> Array:
    """x is int8 that holds HiFloat8, [ranks · N] or [copies, ranks · N], and the result has N.

    It reduces in FP32 in rank order, and rounds once. Overflow gives infinity, and a NaN wins.
    """
    # The kernel checks the arguments, so that a bad one fails on all ranks.
    is_flat = getattr(x, "ndim", 0) == 1
    y = kernel.reduce_scatter(x[None] if is_flat else x, op=op, group=group)
    return y[0] if is_flat else y
