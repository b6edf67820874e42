"""Products of groups of rows, or of parts of K."""

from __future__ import annotations

from tileweave.operators._arrays import Array, check_floats, expect, integers
from tileweave.operators._public import public
from tileweave.operators.group_matmul import kernel


@public
def group_matmul(
    x: Array, w: Array, group_list: Array, *, axis: str = "m", counts: bool = False
) -> Array:
    """`group_list` has where each group ends, or with `counts` its size. Any may be empty.

    Along "m", x [M, K] and w [G, K, N] give [M, N], with zeros after the last group. Along "k",
    x [M, K] and w [K, N] give [G, M, N].
    """
    expect(axis in ("m", "k"), "axis", axis, "be 'm' or 'k'")
    check_floats(x=x, w=w)
    expect(isinstance(counts, bool), "counts", counts, "be True or False")
    groups = integers(group_list, "group_list")
    if axis == "k":
        return kernel.along_depth(x, w, groups, counts=counts)
    return kernel.clear_rest(groups, kernel.along_rows(x, w, groups, counts=counts), counts=counts)
