"""Deals out attention's tiles so that all cores have equally many keys to visit.

A plan is int32 [rows, 12]. Row 0 has the version, and a checksum of what it was made for. Then each
core has a row: its first row of work and their end, and the first row and the count of the pieces
of a tile that it merges. A row of work has a tile's batch, head, position and height; its slot for
a partial result, or -1; its live rows; the sequence and the head of its keys; the first and the
last key that its first row may see; and the keys to visit.
"""

from typing import Any

import tileweave.lang as tl
from tileweave.operators._attention import span

VERSION, WIDTH = 1, 12
# Work is counted in runs of so many keys, and a tile costs one more.
_GRAIN = 64
# Less work than this is not worth a core, nor a merge.
_LEAST_QUOTA = 8


def read(plan: tl.Tensor, row: int, count: int) -> list[Any]:
    return [plan[row, column] for column in tl.unroll(range(count))]


def _write(plan: tl.Tensor, row: int, *values: Any) -> None:
    for column, value in enumerate([*values, *[0] * (WIDTH - len(values))]):
        plan[row, column] = value


def _mix(checksum: int, *values: Any) -> int:
    for value in values:
        checksum = (checksum * 48271 + value + 1) % 0x7FFFFFFF
    return checksum


def _cut(
    plan: tl.Tensor,
    row: int,
    slot: int,
    done: int,
    cost: int,
    quota: int,
    place: Any,
    view: Any,
    begin: int,
    end: int,
) -> tuple[int, int]:
    """Gives a piece of a tile's keys to each core whose quota it meets."""
    low, high = done // quota, (done + cost - 1) // quota
    if high > low:
        plan[1 + low, 2], plan[1 + low, 3] = row, high - low + 1
    for core in range(low, high + 1):
        if core * quota >= done:
            plan[1 + core, 0] = row
        plan[1 + core, 1] = row + 1
        start = min(begin + max(core * quota - done, 0) * _GRAIN, end)
        stop = min(begin + (core * quota + quota - done) * _GRAIN, end)
        _write(plan, row, *place, slot if high > low else -1, *view, start, stop)
        row, slot = row + 1, slot + (high > low)
    return row, slot


@tl.kernel("a?, b?, c?, e? -> rows 12: i32!")
def plan_work(
    q_starts: tl.Tensor | None,
    q_lengths: tl.Tensor | None,
    k_starts: tl.Tensor | None,
    k_lengths: tl.Tensor | None,
    plan: tl.Tensor,
    batch: int,
    heads: int,
    groups: int,
    s: int,
    capacity: int,
    left: int,
    right: int,
    cores: int,
    bq: int,
    *,
    across_heads: bool,
    only_checks: bool,
) -> None:
    """Query i sees the keys from `left` before to `right` after its own, which is i + Lk - Lq."""
    share = heads // max(groups, 1)
    head_step, step = (bq, 1) if across_heads else (1, bq)
    runs = tl.cdiv(share, head_step)

    def tile(b: int, i: int) -> tuple[int, int, int, int, int, int]:
        _, room, lq = span(q_starts, q_lengths, b, s, pads=True)
        first, _, lk = span(k_starts, k_lengths, b, capacity)
        live, own = min(max(lq - i, 0), step), first + i + lk - lq
        begin = max(own - left, first)
        end = max(min(own + live + right, first + lk), begin) if live > 0 else begin
        return min(room - i, step), live, begin, end, own, tl.cdiv(end - begin, _GRAIN) + 1

    def deal(quota: int) -> None:
        done, row, slot = 0, 1 + cores, 0
        for b in range(batch):
            first, room, _ = span(q_starts, q_lengths, b, s, pads=True)
            for unit in range(groups * runs):
                g, h = unit // runs, unit % runs * head_step
                for i in range(0, room, step):
                    rows, live, begin, end, own, cost = tile(b, i)
                    if across_heads:
                        rows, live = min(share - h, bq), live * bq
                    place = b if q_starts is None else 0, g * share + h, first + i, rows
                    view = live, b, g, own - left, own + right
                    row, slot = _cut(plan, row, slot, done, cost, quota, place, view, begin, end)
                    done += cost

    for _block in tl.blocks(range(1)):
        total, checksum = (
            0,
            _mix(0, batch, heads, groups, s, capacity, left, right, cores, bq, across_heads + 0),
        )
        for b in range(batch):
            first, room, lq = span(q_starts, q_lengths, b, s, pads=True)
            checksum = _mix(checksum, first, room, lq, *span(k_starts, k_lengths, b, capacity))
            for i in range(0, 0 if only_checks else room, step):
                total += tile(b, i)[5] * groups * runs
        if only_checks:
            assert plan[0, 0] == VERSION, "this is no plan, or one of another version"
            assert plan[0, 1] == checksum, "the plan is for other lengths, shapes, masks or cores"
        else:
            for row in range(plan.shape[0]):
                _write(plan, row)
            _write(plan, 0, VERSION, checksum)
            deal(max(tl.cdiv(total, cores), _LEAST_QUOTA))
