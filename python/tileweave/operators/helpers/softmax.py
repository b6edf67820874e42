"""A softmax that takes its keys a tile at a time, and the merging of its pieces."""

import math
import operator
from typing import Any

import tileweave.lang as tl
from tileweave.operators._arrays import Array, empty
from tileweave.operators.helpers import planner
from tileweave.operators.helpers.queries import Place, rows_of

#: In the place of -inf for the maximum of no scores, since -inf - -inf is NaN.
LOWEST = -3e38
#: A kernel's last outputs, for `leave`: the result, lse, and the two of `workspace`.
OUTPUTS = "b heads s dv!, b heads s: f32!, slots bq dv+1: f32!, slots 4: i32!"
# Its square is the last of FP32's exact integers.
_FALLING = 1 << 12

#: Each row's maximum, its sum below that, and its weighted values.
State = tuple[tl.Tile, tl.Tile, tl.Tile]


def start(rows: int, width: int, sinks: Any = -math.inf) -> State:
    """`sinks` is a column of scores that have no value."""
    scores = tl.zeros((rows, 1)) + sinks
    top = tl.maximum(scores, LOWEST)
    return top, tl.exp(scores - top), tl.zeros((rows, width))


def absorb(top: tl.Tile, weight: tl.Tile, total: tl.Tile, scores: tl.Tile, values: Any) -> State:
    """Takes in more keys. Their weights are rounded to the type of the values."""
    new_top = tl.maximum(top, scores.max(axis=1))
    decay, powers = tl.exp(top - new_top), tl.exp(scores - new_top)
    new_weight = powers.sum(axis=1) + weight * decay
    return new_top, new_weight, total * decay + powers.astype(values.dtype) @ values


def _shrunk(total: Any, factor: tl.Tile) -> Any:
    """Their product, but an infinity stays: its factor is 0 only because that has underflowed."""
    return tl.where(abs(total) == math.inf, total, total * factor)


def absorb_any(
    top: tl.Tile, weight: tl.Tile, total: tl.Tile, scores: tl.Tile, values: Any
) -> State:
    """As absorb(), but a value that is not finite reaches just the rows that see its key."""
    assert scores.shape[1] < _FALLING, "a step has too many keys to count their infinities"
    finite = tl.where(abs(values) < math.inf, values, 0).astype(values.dtype)
    new_top, weight, part = absorb(top, weight, tl.zeros(total.shape), scores, finite)
    # One product counts both infinities, and a NaN as one of each.
    kinds = tl.where(values < math.inf, 0.0, 1.0) + tl.where(values > -math.inf, 0.0, _FALLING)
    counts = (tl.where(scores == -math.inf, 0.0, 1.0) @ kinds).astype(tl.i32)
    part += tl.where(counts & _FALLING - 1 == 0, 0, math.inf)
    part -= tl.where(counts < _FALLING, 0, math.inf)
    return new_top, weight, _shrunk(total, tl.exp(top - new_top)) + part


def finish(out: tl.Tensor, lse: tl.Tensor, state: State, live: Any, empty: float) -> None:
    """Rows that are not `live` get zeros, and `empty` in lse."""
    top, weight, total = state
    out[...] = tl.where(live, total * (1 / weight), 0)
    lse[...] = tl.where(live, top + tl.log(weight), empty)


def workspace(out: Array, plan: Array, bq: int) -> tuple[Array, Array]:
    """For the pieces of tiles of `bq` rows, and their places."""
    slots = 2 * planner.cores_of(plan)
    return empty(out, (slots, bq, out.shape[3] + 1), tl.f32), empty(out, (slots, 4), tl.i32)


def leave(
    outputs: tuple[tl.Tensor, ...],
    place: Place,
    slot: int,
    state: State,
    live: Any,
    across_heads: bool,
) -> None:
    """Writes a whole tile's result, or leaves a piece's in its slot for `merge`."""
    out, lse, parts, places = outputs
    (_, bq, _), dv, rows = parts.shape, out.shape[3], state[0].shape[0]
    if slot < 0:
        targets = [rows_of(x, place, bq, across_heads) for x in (out, lse)]
        finish(targets[0], targets[1], state, live, math.inf)
    else:
        finish(parts[slot, :rows, :dv], parts[slot, :rows, dv], state, live, -math.inf)
        for column, number in enumerate(place):
            places[slot, column] = number


@tl.kernel("c 2: i32, slots bq width: f32, slots 4: i32 -> b heads s width-1!, b heads s: f32!")
def merge(
    plan: tl.Tensor,
    parts: tl.Tensor,
    places: tl.Tensor,
    out: tl.Tensor,
    lse: tl.Tensor,
    *,
    bq: int,
    width: int,
    across_heads: bool,
    is_finite: bool = False,
) -> None:
    """Joins the pieces of the tiles that a plan has cut along their keys."""
    times: Any = operator.mul if is_finite else _shrunk
    for core in planner.cores(plan):
        _, pieces = planner.cut_task(plan, core)
        if pieces > 0:
            place: Any = [places[2 * core + 1, column] for column in tl.unroll(range(4))]
            target = rows_of(out, place, bq, across_heads)
            rows = target.shape[0]
            top, weight, total = start(rows, width - 1)
            for piece in range(pieces):
                part = parts[planner.slot_of(core, piece), :rows]
                own = tl.load(part[:, -1:])
                new_top = tl.maximum(top, own)
                decay, power = tl.exp(top - new_top), tl.exp(own - new_top)
                top, weight = new_top, weight * decay + power
                total = times(total, decay) + times(part[:, :-1], power)
            sums = rows_of(lse, place, bq, across_heads)
            finish(target, sums, (top, weight, total), weight != 0, math.inf)
