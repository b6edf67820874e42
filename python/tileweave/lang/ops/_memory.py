"""The functions that read and write memory, and print."""

import math
from collections.abc import Sequence
from typing import Any

from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._scalars import Scalar, as_index, bounds, require
from tileweave.lang.ops._slices import dense_strides
from tileweave.lang.ops._trace import current, parts_of
from tileweave.lang.ops._values import Operand, Tensor, Tile, bare, dressed

_MAX_SLOTS = 16
_MAX_SCRATCH_BYTES = 1 << 30


def _window(given: Any, function: str) -> Tensor:
    if not isinstance(given, Tensor):
        raise TypeError(
            f"{function}() takes a window of a tensor, such as y[i : i + 1], not {given!r}"
        )
    return given


def load(window: Operand, *, space: str | None = None, slots: int = 1) -> Tile:
    """Reads a window now, into the space that its uses need, or into "vec" or "mat".

    With several `slots`, the trips of the innermost loop take them in turn, so that on an NPU the
    next load overlaps the work on this one.
    """
    if space not in (None, "vec", "mat"):
        raise ValueError(f"space is {space!r}, but must be 'vec', 'mat' or None")
    if not isinstance(slots, int) or not 1 <= slots <= _MAX_SLOTS:
        raise ValueError(f"slots is {slots!r}, but must be a constant from 1 to {_MAX_SLOTS}")
    tile: Tile = dressed(_window(window, "load")._load(space, slots))
    return tile


def scratch(shape: Sequence[Any], dtype: Any = dt.f32) -> Tensor:
    """A tensor that only this block sees. It starts undefined, each time that this runs."""
    dtype, extents = dt.as_dtype(dtype), [as_index(extent, "an extent") for extent in shape]
    for extent in extents:
        require(extent >= 0, "an extent cannot be negative")
    room = [max(bounds(extent)[1], 1) for extent in extents]
    if (size := math.prod(room) * dtype.bytes) > _MAX_SCRATCH_BYTES:
        raise ValueError(
            f"scratch memory needs constant bounds, of at most 1 GiB, which {tuple(shape)} lacks. "
            "Use constants or the shape of a slice, or take an output that ends in `!`"
        )
    (pointer,) = current().builder.op("tile.scratch", [], [dtype._memory], bytes=size)
    return Tensor(pointer, dtype, extents, dense_strides(room), "scratch")


def atomic_add(window: Tensor, value: Any, indices: Operand | None = None) -> None:
    """Adds to each element in one step, or with `indices`, to those rows."""
    _window(window, "atomic_add")._store(bare(value, loads=False), bare(indices), "add")


def atomic_max(window: Tensor, value: Any, indices: Operand | None = None) -> None:
    _window(window, "atomic_max")._store(bare(value, loads=False), bare(indices), "max")


def print_values(*values: Any, sep: str = " ", **others: Any) -> None:
    if others.keys() - {"flush"}:
        raise TypeError("in a kernel, print() writes whole lines, and takes only sep=")
    parts, operands = parts_of(sep.join(map(str, values))), []
    for part in parts[1::2]:
        if isinstance(part, Operand) and part.dtype is not dt.i64:
            part = part.astype(dt.i32 if part.dtype is dt.boolean else part.dtype._wide)
        if not isinstance(part, Operand | Scalar):
            raise TypeError(f"print() takes tiles and numbers, not {part}")
        operands.append(part._value if isinstance(part, Scalar) else part._tile().value)
    builder = current().builder
    builder.op("tile.print", operands, texts=builder._texts(parts[::2]))
