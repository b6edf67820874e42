"""Sends any number of rows to each rank."""

from __future__ import annotations

import numpy as np

from tileweave.operators._arrays import Array, Group
from tileweave.operators._public import public
from tileweave.operators.alltoallv import kernel


@public
def alltoallv(
    x: Array, counts: Array, capacity: int, *, group: Group | None = None
) -> tuple[Array, Array]:
    """Sends the first counts[0] rows to rank 0, the next counts[1] to rank 1, and so on.

    It gives `out` and `received`. `out` starts with the received[0] rows from rank 0, then those
    from rank 1, and ends with undefined ones. `capacity` is the same on all ranks, and a count
    beyond it ends the job.
    """
    out, received = kernel.alltoallv(
        x,
        np.asarray(counts) if isinstance(counts, list) else counts,
        capacity=capacity,
        group=group,
    )
    return out, received
