"""All ranks' rows, stacked, times this rank's weight."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Group
from tileweave.operators._public import public
from tileweave.operators.allgather_matmul import kernel


@public
def allgather_matmul(a: Array, b: Array, *, group: Group | None = None) -> Array:
    """All ranks' `a`, stacked, times this rank's `b`. N may differ between ranks."""
    return kernel.allgather_matmul(a, b, group=group)
