"""Finds a batch's sequences in padded, packed and paged tensors."""

from typing import Any, NamedTuple

import tileweave.lang as tl

#: Positions are at most this, so that sums of them fit 32 bits.
LONGEST = 1 << 29


class Batch(NamedTuple):
    """Sequences along an axis of `whole` positions: packed if there are `starts`, or one in each.

    Errors call those `cu_seqlens` and `lengths`, with the `side` in their names. Unless that is
    "kv", the sequences cover the axis, and what follows the last is its padding.
    """

    starts: Any
    lengths: Any
    size: int
    whole: int
    side: str = ""

    def span(self, b: int) -> tuple[int, int, int]:
        """Where a sequence starts, its room, and its live length."""
        starts, name = self.starts, f"cu_seqlens_{self.side}".rstrip("_")
        assert self.whole <= LONGEST, "there are more than 2^29 positions"
        first, room = 0, self.whole
        if starts is not None:
            first, room = starts[b], starts[b + 1] - starts[b]
            assert 0 <= first <= starts[b + 1] <= self.whole, (
                f"{name} must rise, and end within the tokens"
            )
            assert self.side == "kv" or starts[0] == 0, f"{name} must start with 0"
        live = room if self.lengths is None else self.lengths[b]
        assert 0 <= live <= room, (
            f"one of {self.side}_lengths is negative, or exceeds the room of its sequence"
        )
        if starts is not None and self.side != "kv":
            room = self.whole - first if b == self.size - 1 else room
        return first, room, live

    def check(self) -> None:
        """`tile` relies on it, since a search may pass over a fault."""
        for b in range(self.size):
            self.span(b)

    def tiles(self, step: int) -> int:
        """How many there are of `step` positions, none in two sequences. Some may be empty."""
        if self.starts is None:
            return self.size * ((self.whole + step - 1) // step)
        return self.whole // step + self.size * (step > 1)

    def tile(self, index: int, step: int) -> tuple[int, int, int, int, int]:
        """Its sequence, its place on the axis and in that, its height, and the live length."""

        def tiles_before(b: int) -> Any:
            if self.starts is None:
                return b * tl.cdiv(self.whole, step)
            return self.starts[b] // step + b * (step > 1)

        if self.starts is None:
            b = index // max(tiles_before(1), 1)
        else:
            b, end = 0, self.size
            while end - b > 1:
                middle = (b + end) // 2
                if tiles_before(middle) <= index:
                    b = middle
                else:
                    end = middle
        first, room, live = self.span(b)
        i = (index - tiles_before(b)) * step
        return b, first + i, i, min(max(room - i, 0), step), live


def page_of(table: tl.Tensor, index: int, pages: int) -> int:
    """`table` is a sequence's row of a block table."""
    page: int = table[index]
    assert 0 <= page < pages, "block_table names a page that the cache lacks"
    return page


def slots_of(table: tl.Tensor, positions: Any, size: int, pages: int) -> Any:
    """The rows of a cache as [pages * size, ...] that hold a tile of positions. `table` is i32."""
    found = table[positions // size]
    assert ((found >= 0) & (found < pages)).all(), "block_table names a page that the cache lacks"
    return found * size + positions % size


@tl.kernel("t width, t -> pages rows room!")
def write_slots(
    x: tl.Tensor,
    cache_index: tl.Tensor,
    cache: tl.Tensor,
    offset: int = 0,
    per_row: int = 1,
    *,
    width: int,
) -> None:
    """Copies each row of x to its slot. A row of the cache holds `per_row`, from `offset` on.

    -1 skips, and the last token wins. If a slot is out of range, nothing is written.
    """
    assert cache.dtype == x.dtype, f"the cache is {cache.dtype}, but must be {x.dtype}"
    size = cache.shape[1] * per_row
    for t in range(x.shape[0]):
        assert -1 <= cache_index[t] < cache.shape[0] * size, (
            "cache_index names a slot that lies outside the cache"
        )
    for t in range(x.shape[0]):
        slot = cache_index[t]
        # One block has all tokens of a slot.
        if slot >= 0 and slot // 16 % tl.block_count() == tl.block_index():
            first = offset + slot % per_row * width
            cache[slot // size, slot % size // per_row, first : first + width] = x[t]
