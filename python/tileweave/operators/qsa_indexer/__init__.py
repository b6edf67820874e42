"""Chooses the tokens that a query attends to, by keys that each stand for a few."""

from __future__ import annotations

import tileweave.lang as tl
from tileweave.operators._arrays import (
    Array,
    check_axes,
    check_floats,
    empty,
    expect,
    flat,
    indices,
    shaped,
    table_of,
)
from tileweave.operators._batches import count
from tileweave.operators._indexers import launch_twice
from tileweave.operators._public import public
from tileweave.operators.helpers import planner, selection
from tileweave.operators.helpers.sequences import LONGEST, Batch
from tileweave.operators.qsa_indexer import kernel


def _checked(
    q: Array, positions: Array, cu_seqlens_q: Array, ratio: int
) -> tuple[Array, Array, int]:
    check_axes(3, q=q)
    expect(0 < ratio <= 64, "ratio", ratio, "be from 1 to 64")
    starts = indices(cu_seqlens_q, "cu_seqlens_q", None)
    return (
        indices(positions, "positions", q.shape[0]),
        starts,
        count(starts, "cu_seqlens_q", q, "q"),
    )


@public
def qsa_indexer_metadata(
    q: Array, positions: Array, cu_seqlens_q: Array, *, ratio: int = 4, cores: int | None = None
) -> Array:
    """Its `plan`. It reads only the shape of q."""
    positions, starts, batch = _checked(q, positions, cu_seqlens_q, ratio)
    bt = kernel.qsa_indexer.defaults["bt"]
    sizes = empty(q, [Batch(starts, None, batch, q.shape[0]).tiles(bt)], tl.i32)
    sizes = kernel.count_keys(positions, starts, sizes, ratio, bt=bt)
    return planner.make_plan(sizes, cores, grain=256, least=4)


@public
def qsa_indexer(
    q: Array,
    k: Array,
    positions: Array,
    block_table: Array,
    cu_seqlens_q: Array,
    *,
    topk: int = 512,
    ratio: int = 4,
    plan: Array | None = None,
) -> Array:
    """q is [T, N, D], and k [pages, size, 1, D]. Key j stands for `ratio` tokens from j · ratio on.

    A query at a position sees the keys whose tokens are not after it, and scores each as
    bf16(Σ max(q · k, 0)) over its heads. It gives int32 [T, (topk + 1) · ratio]: the tokens of the
    best keys, those that no key stands for yet, and then -1. The last column has their number.
    """
    positions, starts, batch = _checked(q, positions, cu_seqlens_q, ratio)
    check_floats(q=q, k=k)
    tokens, heads, d = q.shape
    expect(min(heads, d) > 0, "q", q, "have heads and channels")
    expect(0 <= topk * ratio <= LONGEST, "topk", topk, "be from 0 to 2^29 / ratio")
    rows = table_of(shaped(k, "k", None, None, 1, d))
    expect(
        k.shape[1] > 0 and rows.shape[0] < 1 << 31,
        "k",
        k,
        "have under 2^31 rows, and some in a page",
    )
    table = indices(block_table, "block_table", batch, None)
    plan = qsa_indexer_metadata(q, positions, starts, ratio=ratio) if plan is None else plan
    keys = selection.workspace(
        q, plan, kernel.qsa_indexer.defaults["bt"], table.shape[1] * k.shape[1]
    )
    out = empty(q, (tokens, (topk + 1) * ratio), tl.i32)
    given = flat(q, 1), rows, positions, table, starts, out, keys, k.shape[1]
    return launch_twice(kernel.qsa_indexer, plan, *given, heads=int(heads), ratio=ratio)[0]
