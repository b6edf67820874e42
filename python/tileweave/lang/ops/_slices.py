"""The arithmetic of indices, slices and extents."""

import copy
import math
from collections.abc import Sequence
from typing import Any

from tileweave.lang.ops._scalars import (
    MAX_EXTENT,
    MAX_TILE_EXTENT,
    Index,
    Scalar,
    as_index,
    bounds,
    combine,
    is_number,
    require,
    same,
)


def room_for(extent: Index, what: str) -> int:
    most = bounds(extent)[1]
    if most > MAX_TILE_EXTENT:
        raise ValueError(
            f"{what} has no constant bound, so it does not fit a tile. Slice it, as in x[i : i + "
            "64]"
        )
    # What is always empty must not pass for one element, which would be repeated.
    return int(most) if most >= 1 else 2


def dense_strides(shape: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(math.prod(shape[axis + 1 :], start=1) for axis in range(len(shape)))


def completed(key: Any, axes: int, owner: object) -> list[Any]:
    """With a part for each axis, and None for each new one."""
    parts = list(key) if isinstance(key, tuple) else [key]
    used = sum(part is not None and part is not ... for part in parts)
    if used > axes:
        raise IndexError(f"there are {used} indices, but {owner} has {axes} axes")
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[gap : gap + 1] = [slice(None)] * (axes - used)
    return parts


def position_of(given: Any, extent: Index) -> Index:
    if hasattr(given, "shape") and not is_number(given):
        raise TypeError(
            "a tile of integers picks the rows of a window, or the columns of a tile; use take() "
            "for others, and where() for a mask"
        )
    position = as_index(given, "an index")
    return extent + position if isinstance(position, int) and position < 0 else position


def clip(part: slice, extent: Index) -> tuple[Index, Index, Index]:
    """The start, the stop and the length, as in Python, but for the step."""
    first = 0 if part.start is None else as_index(part.start, "the start of a slice")
    last = extent if part.stop is None else as_index(part.stop, "the stop of a slice")
    for given in (first, last):
        require(
            isinstance(given, int) or given >= 0,
            "out-of-bounds: only a constant can count from the end of an axis",
        )
    start, stop = (
        combine("max", position_of(given, extent), 0) if isinstance(given, int) else given
        for given in (first, last)
    )
    length = combine("min", combine("max", stop - start, 0), combine("max", extent - start, 0))
    if isinstance(length, Scalar):
        length = copy.copy(length)
        from_end = [-first] if isinstance(first, int) and first < 0 else []
        length._most = min(length._most, bounds(extent)[1], *from_end)
    return start, stop, length


def stepped(length: Index, step: Any) -> Index:
    """How many of so many elements a slice takes."""
    count = length if same(step, 1) else (length + step - 1) // step
    return combine("min", count, bounds(length)[1]) if isinstance(step, Scalar) else count


def step_of(part: slice) -> Any:
    step = 1 if part.step is None else as_index(part.step, "the step of a slice")
    require(step > 0, "the step of a slice must be positive")
    return combine("min", combine("max", step, 1), MAX_EXTENT)
