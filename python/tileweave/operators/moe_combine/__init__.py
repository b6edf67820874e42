"""Brings the experts' results back to their tokens."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import Array, Group, check_axes, check_floats, empty, indices
from tileweave.operators._public import public
from tileweave.operators.moe_combine.kernel import moe_combine as kernel


@public
def moe_combine(
    rows: Array, counts: Array, origins: Array, weights: Array, *, group: Group | None = None
) -> Array:
    """`rows` [R · capacity, N], `counts` and `origins` are as moe_dispatch gives them.

    It gives [T, N]: for each of this rank's tokens, the sum over its choices of weights [T, top_k]
    times the row, in FP32 and in their order. A choice that has no row adds nothing.
    """
    with kernel.checking(group):
        check_axes(2, weights=weights)
        check_floats(rows=rows)
        counts, origins = indices(counts, "counts", None), indices(origins, "origins", None, 2)
    places = empty(weights, weights.shape, tl.i32)
    return kernel(rows, counts, origins, weights, places=places, group=group)[0]
