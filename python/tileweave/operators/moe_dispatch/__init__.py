"""Sends each token to the ranks of its experts."""

from __future__ import annotations

from tileweave.operators._arrays import Array, Group, indices
from tileweave.operators._public import public
from tileweave.operators.moe_dispatch.kernel import moe_dispatch as kernel


@public
def moe_dispatch(
    x: Array, expert_ids: Array, experts: int, capacity: int, *, group: Group | None = None
) -> tuple[Array, Array, Array]:
    """x is [T, H], and expert_ids [T, top_k], where -1 is none. Rank r has `experts` from
    r · experts on.

    It gives the `rows` for this rank's experts, by expert, source rank, token and choice; each
    expert's count of those; and their `origins`: the source rank, and token · top_k + choice.
    `rows` and `origins` have room for `capacity` from each rank, and end with undefined ones. An id
    out of range, or more rows from one rank than that, ends the job.
    """
    with kernel.checking(group):
        ids = indices(expert_ids, "expert_ids", None, None)
    rows, counts, origins = kernel(x, ids, experts=experts, capacity=capacity, group=group)
    return rows, counts, origins
