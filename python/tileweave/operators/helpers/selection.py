"""The best k of a row of any length, a tile at a time. Of equal ones, the first are chosen."""

from collections.abc import Callable
from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, empty
from tileweave.operators.helpers import planner

#: The key of what is never chosen, and of what is chosen first.
ABSENT, FORCED = -(1 << 31), 0x7FFF0000
_NAN = 0x7FFE0000


def keys_of(scores: Any, bits: int) -> Any:
    """Integers in their order, with NaN the greatest. For 16 `bits`, they are rounded to BF16."""
    raw = (scores.astype(tl.bf16) if bits == 16 else scores).astype(tl.f32).view(tl.i32)
    size, sign = raw & 0x7FFFFFFF, raw >> 31
    return tl.where(size > 0x7F800000, _NAN, (size ^ sign) - sign)


def scores_of(keys: Any) -> Any:
    """The inverse of `keys_of`, in FP32."""
    return tl.maximum(keys, -keys).view(tl.f32) * tl.where(keys < 0, -1.0, 1.0)


def fill(row: tl.Tensor, value: float, size: int = 256) -> None:
    """A row of any length, `size` elements at a time."""
    for j in range(0, row.shape[0], size):
        row[j : j + size] = value


def select(
    keys: tl.Tensor, k: int, emit: Callable[[int, Any, Any], None], bits: int, size: int
) -> int:
    """Calls emit(so many before, positions, their keys) in rising order, and gives their number.

    The keys are a row from `keys_of` with these `bits`, and are read `size` at a time.
    It finds the first key that is left out by halving, so nothing is sorted, and k has no limit.
    """
    assert size <= 1 << 14, "the counts of a tile must fit 15 bits"

    def count(least: int) -> int:
        total = 0
        for j in range(0, keys.shape[0], size):
            total += tl.where(keys[j : j + size] >= least, 1, 0).sum(axis=1).item()
        return total

    edge, ties, taken = ABSENT, 0, 0
    if keys.shape[0] > k and count(ABSENT + 1) > k:
        step = 1 << 31
        for _ in range(bits):
            edge, step = edge + step if count(edge + step) > k else edge, step // 2
        ties = k - count(edge + 1)
    for j in range(0, keys.shape[0], size):
        tile = tl.load(keys[j : j + size])
        # One running sum counts those above the edge, and those at it.
        sums = tl.cumsum(tl.where(tile > edge, 1, tl.where(tile == edge, 1 << 16, 0)))
        ranks, last = (sums & 0xFFFF) + tl.minimum(sums >> 16, ties), sums[tile.shape[1] - 1]
        level = min(last // 65536, ties)
        found = min(last % 65536 + level, size)
        if found > 0:
            wanted = tl.arange(found)
            at, jump = wanted * 0, 1 << (size - 1).bit_length()
            for _ in range((size - 1).bit_length()):
                jump //= 2
                later = tl.minimum(at + jump, tile.shape[1])
                at = tl.where(tl.take(ranks, later - 1) <= wanted, later, at)
            emit(taken, at + j, tl.take(tile, at))
        taken, ties = taken + found, ties - level
    return taken


def workspace(like: Array, plan: Array, rows: int, length: int) -> Array:
    """For the keys of tasks of so many rows. Only what is used of it is touched."""
    return empty(like, (2 * planner.cores_of(plan), rows, length), tl.i32)


def run_tasks(
    plan: tl.Tensor,
    count: int,
    keys: tl.Tensor,
    score: Callable[[int, tl.Tensor, int, int], None],
    choose: Callable[[int, tl.Tensor], None],
    merges: bool,
    cuts: bool = True,
) -> None:
    """score(task, its keys, begin, end) writes those of a piece, and choose(task, keys) ends it.

    The pieces of a task write to the same rows. A second launch, which `merges`, ends those tasks.
    """
    for core in planner.cores(plan):
        if merges:
            task, pieces = planner.cut_task(plan, core)
            if pieces > 0:
                choose(task, keys[2 * core + 1])
        else:
            for task in planner.tasks_of(plan, core, count, cuts):
                begin, end, slot = planner.piece_of(plan, core, task)
                own = keys[2 * core if slot < 0 else planner.first_slot(plan, core, task)]
                score(task, own, begin, end)
                if slot < 0:
                    choose(task, own)
