"""Products of groups of rows, or of parts of K."""

from __future__ import annotations

from tileweave.operators._arrays import (
    Array,
    Arrays,
    check_axes,
    check_floats,
    empty,
    expect,
    integers,
    shaped,
)
from tileweave.operators._orders import in_rows
from tileweave.operators._public import public
from tileweave.operators.group_matmul import kernel
from tileweave.operators.matmul.kernel import matmul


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
    w = in_rows(w, "w", 2 if axis == "k" else 3)
    if axis == "k":
        return kernel.along_depth(x, w, groups, counts=counts)
    check_axes(3, w=w)
    shaped(groups, "group_list", w.shape[0])
    return kernel.clear_rest(groups, kernel.along_rows(x, w, groups, counts=counts), counts=counts)


@public
def group_matmul_lists(
    x: Arrays,
    w: Arrays,
    group_list: Array | None = None,
    *,
    counts: bool = False,
    joined: bool = False,
) -> Arrays:
    """x[g] @ w[g] for each g, of any shapes, as a list. If `joined`, that has one [ΣM, N].

    With a `group_list`, x has one [M, K], whose groups of rows are as for group_matmul, and so
    has the result. No weight is copied.
    """
    x, w = list(x), [in_rows(each, "w") for each in w]
    wanted = len(w) if group_list is None else 1
    expect(len(w) > 0, "the number of tensors in w", 0, "be positive")
    expect(len(x) == wanted, "the number of tensors in x", len(x), f"be {wanted}")
    named = {f"{name}[{g}]": t for name, own in (("x", x), ("w", w)) for g, t in enumerate(own)}
    check_axes(2, **named)
    check_floats(**named)
    if group_list is None and not joined:
        return [matmul(*pair) for pair in zip(x, w, strict=True)]
    y, first = empty(x[0], (sum(each.shape[0] for each in x), w[0].shape[1])), 0
    groups = integers(group_list, "group_list")
    for g, weight in enumerate(w):
        shaped(weight, f"w[{g}]", x[g if groups is None else 0].shape[1], y.shape[1])
        if groups is None:
            matmul(x[g], weight, y[first : first + x[g].shape[0]])
            first += x[g].shape[0]
        else:
            shaped(groups, "group_list", len(w))
            kernel.along_rows(x[0], weight[None], groups, y, g, counts=bool(counts))
    return [y if groups is None else kernel.clear_rest(groups, y, counts=bool(counts))]
