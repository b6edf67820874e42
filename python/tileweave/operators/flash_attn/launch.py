"""Plans, attends and merges, on views as [sequences or pages, heads, positions, channels]."""

from __future__ import annotations

from typing import Any

import numpy as np

import tileweave.lang as tl
from tileweave.operators._arrays import Array, empty, expect
from tileweave.operators._batches import Sequences, share_of
from tileweave.operators.flash_attn import kernel
from tileweave.operators.helpers import planner, queries, softmax
from tileweave.operators.helpers.sequences import Batch

# That of a plan of version 1, which says nothing that the arguments do not.
_FIRST_WIDTH = 12


class Attention:
    """`bq` is the most queries in a tile, for another kernel than flash_attn's."""

    def __init__(
        self, q: Array, k: Array, sequences: Sequences, seen: tuple[int, int], bq: int = 0
    ) -> None:
        defaults = kernel.flash_attn.defaults
        fitting = max(defaults["room"] // max(int(q.shape[3]), 1), 1)
        bq, bk = bq or min(defaults["bq"], fitting), min(defaults["bk"], 2 * fitting)
        self._q, self._sequences, self._seen, self._tiles = q, sequences, seen, (bq, bk)
        self._groups, self._share = k.shape[1], share_of(q.shape[1], k.shape[1])
        # With few queries, as in decoding, a tile's rows are the heads that share their keys.
        self.across_heads = bool(q.shape[0] * q.shape[2] < sequences.batch * min(self._share, bq))

    def plan(self, cores: int | None, given: Array = None, cuts: bool = True) -> Array:
        if given is not None and tuple(getattr(given, "shape", ()))[1:] != (_FIRST_WIDTH,):
            return given
        (batch, capacity, bounds, _), s = self._sequences, self._q.shape[2]
        step, runs = queries.layout(self._share, self._tiles[0], self.across_heads)
        sizes = empty(self._q, [Batch(bounds[0], None, batch, s).tiles(step)], tl.i32)
        sizes = queries.count_keys(*bounds, sizes, batch, s, capacity, *self._seen, step=step)
        return planner.make_plan(sizes, cores, outer=self._groups, inner=runs, cuts=cuts)

    def run(
        self, k: Array, v: Array, plan: Array, out: Array, lse: Array, scale: float
    ) -> tuple[Any, Any]:
        expect(min(k.shape[3], v.shape[3]) > 0, "the number of channels", 0, "be positive")
        (batch, capacity, bounds, table), (bq, bk) = self._sequences, self._tiles
        parts, places = softmax.workspace(out, plan, bq)
        sums = np.zeros(planner.cores_of(plan), np.float32)
        options: dict[str, Any] = {"across_heads": self.across_heads, "blocks": len(sums)}
        # A mask is a weight of 0, which makes NaN of an infinity. That takes a slower kernel.
        for is_finite in (True, False):
            options["is_finite"] = is_finite
            out, lse, parts, places, sums = kernel.flash_attn(
                *(self._q, k, v, table, *bounds, plan, out, lse, parts, places, sums),
                *(scale, batch, capacity, *self._seen),
                bq=bq,
                bk=bk,
                **options,
            )
            if np.isfinite(sums).all():
                break
        out, lse = softmax.merge(plan, parts, places, out, lse, **options)
        return out, lse
