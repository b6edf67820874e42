"""Plans, attends and merges, on views as [sequences or pages, heads, positions, channels]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tileweave.lang as tl
from tileweave.operators._arrays import Array, count_cores, empty, expect
from tileweave.operators._attention import LONGEST
from tileweave.operators._sequences import Sequences
from tileweave.operators.flash_attn import kernel, planner

# So that threads of unequal speed still finish together.
_SHARES_PER_CORE = 8
_MOST_SHARES = 256


def reach(causal: bool, window: Sequence[int]) -> tuple[int, int]:
    """How many keys before and after its own a query sees."""
    left, right = (2 * LONGEST if each < 0 else min(each, 2 * LONGEST) for each in window)
    return left, 0 if causal else right


class Attention:
    def __init__(
        self,
        chosen: tl.Kernel,
        q: Array,
        k: Array,
        sequences: Sequences,
        causal: bool,
        window: Sequence[int],
        cores: int | None,
    ) -> None:
        (_, heads, s, _), groups = q.shape, k.shape[1]
        expect(
            heads % max(groups, 1) == 0 and (groups > 0 or heads == 0),
            "the number of q's heads",
            heads,
            f"be a multiple of that of k, {groups}",
        )
        expect(
            isinstance(window, Sequence) and len(window) == 2 and min(window) >= -1,
            "window",
            window,
            "be (left, right), with -1 for no bound",
        )
        expect(
            cores is None or cores in range(1, _MOST_SHARES + 1),
            "cores",
            cores,
            f"be from 1 to {_MOST_SHARES}",
        )
        self._kernel, self._sequences, self._q = chosen, sequences, q
        self._cores, self._bq = (
            cores or min(_SHARES_PER_CORE * count_cores(), _MOST_SHARES),
            chosen.defaults["bq"],
        )
        batch, tokens, share = sequences.batch, q.shape[0] * s, heads // max(groups, 1)
        # With few queries, as in decoding, a tile's rows are the heads that share their keys.
        self._across_heads = bool(tokens < batch * min(share, self._bq))
        tiles = (
            tokens * groups * -(-share // self._bq)
            if self._across_heads
            else heads * (tokens // self._bq + batch)
        )
        self._rows = 1 + 2 * self._cores + tiles
        self._numbers = (
            batch,
            heads,
            groups,
            s,
            sequences.capacity,
            *reach(causal, window),
            self._cores,
            self._bq,
        )

    def plan(self, given: Array = None) -> Array:
        """Makes one, or checks one."""
        shape = (self._rows, planner.WIDTH)
        expect(
            given is None or tuple(given.shape) == shape,
            "plan",
            given,
            f"be {list(shape)}, as it is for these arguments",
        )
        plan = empty(self._q, shape, tl.i32) if given is None else given
        return planner.plan_work(
            *self._sequences.bounds,
            plan,
            *self._numbers,
            across_heads=self._across_heads,
            only_checks=given is not None,
            blocks=1,
        )

    def run(
        self, k: Array, v: Array, plan: Array, out: Array, lse: Array, scale: float
    ) -> tuple[Any, Any]:
        expect(min(k.shape[3], v.shape[3]) > 0, "the number of channels", 0, "be positive")
        parts = empty(out, (2 * self._cores, self._bq, v.shape[3] + 1), tl.f32)
        options: dict[str, Any] = {"across_heads": self._across_heads, "blocks": self._cores}
        sums = np.zeros(self._cores, np.float32)
        # A mask is a weight of 0, which makes NaN of an infinity. That takes a slower kernel.
        for is_finite in (True, False):
            options["is_finite"] = is_finite
            out, lse, parts, sums = self._kernel(
                self._q, k, v, self._sequences.table, plan, out, lse, parts, sums, scale, **options
            )
            if np.isfinite(sums).all():
                break
        out, lse = kernel.merge(plan, parts, out, lse, **options)
        return out, lse
