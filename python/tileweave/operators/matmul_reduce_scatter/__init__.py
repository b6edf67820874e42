"""This rank's rows of the sum of all ranks' products."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Group
from tileweave.operators._public import public
from tileweave.operators.matmul_reduce_scatter import kernel


@public
def matmul_reduce_scatter(a: Array, b: Array, *, group: Group | None = None) -> Array:
    """This rank's rows of Σ a @ b, split as `tensor_split` does. K may differ between ranks."""
    return kernel.matmul_reduce_scatter(a, b, group=group)
