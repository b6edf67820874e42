"""What the indexers share."""

import math
from collections.abc import Callable
from typing import Any

import tileweave.lang as tl
from tileweave.operators import _mx
from tileweave.operators._arrays import Array, check_axes, expect, flat, indices, shaped, table_of
from tileweave.operators.helpers import planner, selection
from tileweave.operators.helpers.sequences import LONGEST

#: The tokens in a candidate block.
BLOCK = 8
#: The codes and the scales of so many keys, in scratch memory without gaps.
Staged = tuple[tl.Tensor, tl.Tensor]


def launch_twice(kernel: tl.Kernel, plan: Array, *arguments: Any, **constants: Any) -> Any:
    """See selection.run_tasks. The plan is the kernel's first input."""
    blocks = planner.cores_of(plan)
    kernel(plan, *arguments, **constants, merges=False, blocks=blocks)
    return kernel(plan, *arguments, **constants, merges=True, blocks=blocks)


def fp4_rows(name: str, codes: Array, scales: Array) -> tuple[Array, Array]:
    """From [..., D / 2], and scales [..., D / 32] or [..., D / 64, 2], as matrices."""
    check_axes((codes.ndim, codes.ndim + 1), **{f"{name}_scales": scales})
    shaped(scales, f"{name}_scales", *codes.shape[:-1], *scales.shape[codes.ndim - 1 :])
    rows = table_of(codes)
    depth, scales = _mx.checked(name, rows, flat(scales, scales.ndim - codes.ndim + 1), _mx.FP4)
    expect(depth > 0 and depth % 128 == 0, name, codes, "hold a multiple of 128 channels")
    return rows, table_of(scales)


def lightning_options(
    q: Array, batch: int, topk: int, cmp_ratio: int, residuals: Array, offsets: Array
) -> tuple[Array, Array]:
    expect(q.shape[1] > 0, "q", q, "have a head")
    expect(0 <= topk <= LONGEST, "topk", topk, "be from 0 to 2^29")
    expect(0 < cmp_ratio <= LONGEST, "cmp_ratio", cmp_ratio, "be from 1 to 2^29")
    return (
        None if residuals is None else indices(residuals, "cmp_residual_k", batch),
        None if offsets is None else indices(offsets, "offsets", q.shape[0]),
    )


def count_visible(
    residuals: tl.Tensor | None, b: int, behind: int, keys: int, causal: int, ratio: int
) -> int:
    """For a query that so many live ones follow, which is negative if it is not live."""
    rest = 0 if residuals is None else residuals[b]
    assert 0 <= rest < ratio, "one of cmp_residual_k is negative, or not below cmp_ratio"
    return min(max(keys + causal * ((rest - behind) // ratio), 0), keys) if behind >= 0 else 0


def staging(keys: int, pairs: int) -> Staged:
    return tl.scratch([keys * pairs], tl.u8), tl.scratch([keys * pairs // 16], tl.u8)


def products(queries: tuple[tl.Tensor, tl.Tensor], staged: Staged, count: int) -> Any:
    """Of MXFP4 rows with the first so many keys."""
    pairs = queries[0].shape[1]
    codes, scales = staged[0].reshape(-1, pairs), staged[1].reshape(-1, pairs // 16)
    left, right = (x.view(tl.e2m1x2) for x in (queries[0], codes[:count].T))
    return tl.matmul(left, right, (queries[1], scales[:count].T))


def keys_for(dots: Any, weights: Any = None) -> Any:
    """From the products of one token's heads."""
    terms = tl.maximum(dots, 0)
    return selection.keys_of((terms if weights is None else terms * weights.T).sum(axis=0), 16)


def write_best(
    keys: tl.Tensor,
    outputs: tuple[tl.Tensor, tl.Tensor],
    offset: int,
    size: int,
    position: Callable[[Any], Any] = lambda at: at,
) -> None:
    """A token's rows of positions and scores."""
    positions, scores = outputs
    assert 0 <= offset <= LONGEST, "one of offsets is negative, or beyond 2^29"

    def emit(first: int, at: Any, chosen: Any) -> None:
        own = slice(first, first + at.shape[1])
        positions[own], scores[own] = position(at) + offset, selection.scores_of(chosen)

    count = selection.select(keys, positions.shape[0], emit, 16, size)
    selection.fill(positions[count:], -1)
    selection.fill(scores[count:], -math.inf)
