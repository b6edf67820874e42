"""What the kernels for sequences share."""

import math
from typing import Any

import tileweave.lang as tl

#: In the place of -inf for the maximum of no scores, since -inf - -inf is NaN.
LOWEST = -3e38
#: Positions are at most this, so that sums of them fit 32 bits.
LONGEST = 1 << 29
# Its square is the last of FP32's exact integers.
_FALLING = 1 << 12


def absorb(
    top: tl.Tile, weight: tl.Tile, total: tl.Tile, scores: tl.Tile, values: Any
) -> tuple[tl.Tile, tl.Tile, tl.Tile]:
    """One step of a softmax: each row's maximum, its sum below that, and its weighted values."""
    new_top = tl.maximum(top, scores.max(axis=1))
    decay, powers = tl.exp(top - new_top), tl.exp(scores - new_top)
    new_weight = powers.sum(axis=1) + weight * decay
    return new_top, new_weight, total * decay + powers.astype(values.dtype) @ values


def shrunk(total: Any, factor: tl.Tile) -> Any:
    """Their product, but an infinity stays: its factor is 0 only because that has underflowed."""
    return tl.where(abs(total) == math.inf, total, total * factor)


def absorb_any(
    top: tl.Tile, weight: tl.Tile, total: tl.Tile, scores: tl.Tile, values: Any
) -> tuple[tl.Tile, tl.Tile, tl.Tile]:
    """As absorb(), but a value that is not finite reaches just the rows that see its key."""
    assert scores.shape[1] < _FALLING, "a step has too many keys to count their infinities"
    finite = tl.where(abs(values) < math.inf, values, 0).astype(values.dtype)
    new_top, weight, part = absorb(top, weight, tl.zeros(total.shape), scores, finite)
    # One product counts both infinities, and a NaN as one of each.
    kinds = tl.where(values < math.inf, 0.0, 1.0) + tl.where(values > -math.inf, 0.0, _FALLING)
    counts = (tl.where(scores == -math.inf, 0.0, 1.0) @ kinds).astype(tl.i32)
    part += tl.where(counts & _FALLING - 1 == 0, 0, math.inf)
    part -= tl.where(counts < _FALLING, 0, math.inf)
    return new_top, weight, shrunk(total, tl.exp(top - new_top)) + part


def span(
    starts: tl.Tensor | None, lengths: tl.Tensor | None, b: int, whole: int, pads: bool = False
) -> tuple[int, int, int]:
    """Where a sequence starts along an axis of `whole` positions, its room, and its live length.

    With `pads`, the sequences cover the axis, and what follows the last is its padding.
    """
    assert whole <= LONGEST, "there are more than 2^29 positions"
    first, room = 0, whole
    if starts is not None:
        first, room = starts[b], starts[b + 1] - starts[b]
        assert 0 <= first <= starts[b + 1] <= whole, (
            "cu_seqlens must rise, and end within the tokens"
        )
        assert not pads or starts[0] == 0, "cu_seqlens must start with 0"
    live = room if lengths is None else lengths[b]
    assert 0 <= live <= room, "a length is negative, or exceeds the room of its sequence"
    if starts is not None and pads:
        room = whole - first if b == starts.shape[0] - 2 else room
    return first, room, live
