"""Deals tasks out to cores, so that all have equally much to do.

A plan is int32 [cores + 2, 2]. Row 0 has the version and the number of tasks. Row 1 + c says where
core c begins: at a task, and so far into its keys. The last row is the end of all. So a plan for
other lengths is only less even, and any that a kernel accepts gives the right result.
"""

from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, check_axes, count_cores, empty, expect, type_among
from tileweave.operators.helpers.sequences import LONGEST

VERSION = 2
# So that threads of unequal speed still finish together.
_SHARES_PER_CORE = 8
_MOST_SHARES = 256


@tl.kernel("n -> rows 2: i32!")
def _deal(
    sizes: tl.Tensor,
    plan: tl.Tensor,
    outer: int,
    inner: int,
    grain: int,
    overhead: int,
    least: int,
    cuts: int,
) -> None:
    n, cores = sizes.shape[0], plan.shape[0] - 2
    assert outer * n * inner < 1 << 31, "there are 2^31 tasks or more"

    def cost(index: int) -> Any:
        return tl.cdiv(min(max(sizes[index], 0), LONGEST), grain) + overhead

    total = 0
    for i in range(n):
        total += cost(i) * outer * inner
    quota, done, core = max(tl.cdiv(total, cores), least), 0, 0
    for run in range(outer * n):
        each = cost(run % n)
        while core < cores and core * quota < done + each * inner:
            task, rest = divmod(core * quota - done, each)
            plan[1 + core, 0] = run * inner + task + (0 if cuts else 2 * rest // each)
            plan[1 + core, 1] = max(rest - overhead, 0) * grain if cuts else 0
            core += 1
        done += each * inner
    for idle in range(core, cores + 1):
        plan[1 + idle, 0], plan[1 + idle, 1] = outer * n * inner, 0
    plan[0, 0], plan[0, 1] = VERSION, outer * n * inner


def make_plan(
    sizes: Array,
    cores: int | None = None,
    *,
    outer: int = 1,
    inner: int = 1,
    grain: int = 64,
    overhead: int = 1,
    least: int = 8,
    cuts: bool = True,
) -> Array:
    """For tasks that are numbered as [outer, len(sizes), inner], each with so many keys.

    A task costs `overhead`, and 1 for each `grain` of keys. If it `cuts`, cores may share a task.
    Less than `least` is not worth a core.
    """
    is_count = cores is None or (
        not isinstance(cores, float) and cores in range(1, _MOST_SHARES + 1)
    )
    expect(is_count, "cores", cores, f"be an integer from 1 to {_MOST_SHARES}")
    expect(min(grain, overhead, least) > 0, "grain, overhead or least", 0, "be positive")
    cores = cores or min(_SHARES_PER_CORE * count_cores(), _MOST_SHARES)
    plan = empty(sizes, (cores + 2, 2), tl.i32)
    return _deal(sizes, plan, outer, inner, grain, overhead, least, int(cuts))


def cores_of(plan: Array) -> int:
    """The number of its cores. It checks the shape and type; `tasks_of` checks the rest."""
    check_axes(2, plan=plan)
    type_among(plan.dtype, "the type of plan", [tl.i32])
    fits = plan.shape[1] == 2 and 1 <= plan.shape[0] - 2 <= _MOST_SHARES
    expect(fits, "plan", plan, f"be [cores + 2, 2], for 1 to {_MOST_SHARES} cores")
    return int(plan.shape[0] - 2)


def cores(plan: tl.Tensor) -> Any:
    """For a kernel's `for core in cores(plan)`. No task may touch what another writes."""
    return tl.blocks(range(plan.shape[0] - 2), independent=True)


def _bounds(plan: tl.Tensor, core: int) -> tuple[int, int, int, int]:
    return plan[1 + core, 0], plan[1 + core, 1], plan[2 + core, 0], plan[2 + core, 1]


def tasks_of(plan: tl.Tensor, core: int, count: int, cuts: bool = True) -> range:
    """Those that a core has, wholly or in part, of `count` in all."""
    assert plan[0, 0] == VERSION, "this is no plan, or one of another version"
    assert plan[0, 1] == count, "the plan is for other shapes"
    first, begin, last, end = _bounds(plan, core)
    covers = (plan[1, 0] == 0) & (plan[1, 1] == 0) & (plan[-1, 0] == count) & (plan[-1, 1] == 0)
    rises = (first >= 0) & (last <= count) & ((first < last) | (first == last) & (begin <= end))
    assert covers & rises & (begin >= 0) & (end >= 0) & (end <= LONGEST), "the plan is damaged"
    assert cuts or end == 0, "the plan cuts a task, so it is for another operator"
    return range(first, min(last + min(end, 1), count))


def piece_of(plan: tl.Tensor, core: int, task: int) -> tuple[int, int, int]:
    """Where a core's keys of a task begin and end, and its slot for a partial result, or -1.

    There are two slots for each core. The end may lie beyond the task's.
    """
    first, begin, last, end = _bounds(plan, core)
    begin = begin if task == first else 0
    slot = 2 * core if begin > 0 else 2 * core + 1 if task == last else -1
    return begin, end if task == last else LONGEST, slot


def first_slot(plan: tl.Tensor, core: int, task: int) -> int:
    """That of the first piece of a task which is cut, and of which this core has one."""
    while core > 0 and plan[1 + core, 0] == task and plan[1 + core, 1] > 0:
        core -= 1
    return 2 * core + 1


def cut_task(plan: tl.Tensor, core: int) -> tuple[int, int]:
    """The task that this core begins and others end, and its number of pieces, which may be 0."""
    first, begin, last, end = _bounds(plan, core)
    count = 1 if end > 0 and (first < last or begin == 0) else 0
    while count > 0 and core + count < plan.shape[0] - 2 and plan[1 + core + count, 0] == last:
        count += 1
    return last, count


def slot_of(core: int, piece: int) -> int:
    """Of a piece of this core's `cut_task`."""
    return 2 * core + max(2 * piece, 1)
