"""Attention in which the weights are rounded to FP8 too, two pages of keys at a time."""

import math
from collections.abc import Callable
from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, expect, shaped, type_among
from tileweave.operators.helpers import softmax
from tileweave.operators.helpers.sequences import page_of

CPU_TILES = {"bq": 128}


def check_inputs(q: Array, q_scales: Array, p_scale: float) -> None:
    type_among(q.dtype, "the type of q", [tl.e4m3])
    shaped(q_scales, "q_scales", *q.shape[:-1])
    expect(0 < p_scale < math.inf, "p_scale", p_scale, "be positive")


def attend(
    queries: tuple[tl.Tensor, tl.Tensor],
    cache: tuple[tl.Tensor, tl.Tensor, tl.Tensor],
    table: tl.Tensor,
    listed: tuple[int, Callable[[int], int]],
    seen: tuple[int, int, int],
    scales: tuple[float, float],
    finish: Callable[[Any, softmax.State, Any], None],
) -> None:
    """For a tile of queries and their scales, over one head's keys, their scales, and its values.

    `listed` is a count, and gives each entry's page of the sequence, or -1. By `seen`, the first
    row sees the keys up to one, each further row so many more, and none sees beyond a last.
    finish(rows, state, live) takes the result, in which the sums have the factor `scales[1]`.
    """
    (k, k_scales, v), (count, entry), (own, slope, last) = cache, listed, seen
    (pages, ps, dv), height = v.shape, queries[0].shape[0]

    def over(first: int, most: int) -> Any:
        """Says whether its result has no NaN."""
        rows = slice(first, first + most)
        tile, factors = tl.load(queries[0][rows]), queries[1][rows].T * scales[0]
        limits = tl.arange(tile.shape[0]).T * slope + (own + first * slope)
        end = min(own + (first + tile.shape[0] - 1) * slope, last) + 1
        top, weight, total = softmax.start(tile.shape[0], dv)

        def page(index: int) -> tuple[Any, Any]:
            block = entry(index) if index < count else -1
            used = min(max(end - block * ps, 0), ps) if block >= 0 else 0
            at = page_of(table, block, pages) if used > 0 else 0
            scores = tile @ k[at, :used].T * factors * k_scales[at, :used]
            is_seen = tl.arange(scores.shape[1]) <= limits - max(min(block * ps, end), 0)
            return tl.where(is_seen, scores, -math.inf), v[at, :used]

        for index in range(0, count if end > 0 else 0, 2):
            halves = page(index), page(index + 1)
            new_top = tl.maximum(top, tl.maximum(*[scores.max(axis=1) for scores, _ in halves]))
            decay = tl.exp(top - new_top)
            top, weight, total = new_top, weight * decay, total * decay
            for scores, values in halves:
                powers = tl.exp(scores - top) * scales[1]
                weight += powers.sum(axis=1)
                total = total + tl.minimum(powers, 448).astype(tl.e4m3) @ values
        finish(rows, (top, weight, total), weight != 0)
        return (total * 0).sum(axis=1).sum(axis=0).item() == 0

    # A mask is a weight of 0, through which a NaN would pass. A single row needs no mask.
    step = max(height, 1)
    for _attempt in range(2):
        is_clean = True
        for first in range(0, height, step):
            is_clean = over(first, step)
        if is_clean or slope == 0:
            break
        step = 1
