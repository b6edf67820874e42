"""What the kernels for sequences share."""

from typing import Any

import tileweave.lang as tl

#: In the place of -inf for the maximum of no scores, since -inf - -inf is NaN.
LOWEST = -3e38
#: Positions are at most this, so that sums of them fit 32 bits.
LONGEST = 1 << 29


def absorb(
    top: tl.Tile, weight: tl.Tile, total: tl.Tile, scores: tl.Tile, values: Any
) -> tuple[tl.Tile, tl.Tile, tl.Tile]:
    """One step of a softmax: each row's maximum, its sum below that, and its weighted values."""
    new_top = tl.maximum(top, scores.max(axis=1))
    decay, powers = tl.exp(top - new_top), tl.exp(scores - new_top)
    new_weight = powers.sum(axis=1) + weight * decay
    return new_top, new_weight, total * decay + powers.astype(values.dtype) @ values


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
