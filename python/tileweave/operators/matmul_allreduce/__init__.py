"""The sum of all ranks' products, on every rank."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Group
from tileweave.operators._public import public
from tileweave.operators.matmul_allreduce import kernel


@public
def matmul_allreduce(a: Array, b: Array, *, group: Group | None = None) -> Array:
    """Σ a @ b, in FP32 and in rank order, with the same bits on all ranks. Each has its own K."""
    return kernel.matmul_allreduce(a, b, group=group)
