"""Tensors in global memory, their windows, and the transfers between those and tiles."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

from tileweave import ir
from tileweave.lang import _arithmetic, _reshaping
from tileweave.lang import _dtypes as dt
from tileweave.lang._footprints import Footprint
from tileweave.lang._scalars import (
    MAX_EXTENT,
    MAX_TILE_EXTENT,
    Index,
    Scalar,
    as_index,
    bounds,
    combine,
    is_number,
    lower,
    require,
    same,
)
from tileweave.lang._slices import clip, dense_strides, position_of, room_for, step_of
from tileweave.lang._storage import Room, Shape, allocate, next_slot, tile_type
from tileweave.lang._trace import Access, current
from tileweave.lang._values import Mask, Operand, Tile

_MAX_SLOTS = 16
_STAGING: Room = (4, 1024)


class Tensor(Operand):
    """An array in global memory, or a window of one. In an expression it is loaded."""

    def __init__(
        self,
        pointer: ir.Value,
        dtype: dt.DType,
        shape: Sequence[Index],
        strides: Sequence[Index],
        role: str,
    ) -> None:
        self.dtype = dtype
        self.shape: tuple[Any, ...] = tuple(shape)
        self._pointer, self._strides = pointer, tuple(strides)
        self._offset: Index = 0
        self._footprint = Footprint.whole(self.shape)
        self._is_flat = len(self.shape) < 2
        # "input", "output" or "symmetric".
        self._role = role
        self._rank: Index | None = None
        self._loaded: tuple[object, Tile] | None = None

    def __repr__(self) -> str:
        return f"a {self.dtype} window of {self._pointer.name or 'a tensor'}"

    def _with(
        self, shape: Sequence[Index], strides: Sequence[Index], footprint: Footprint | None = None
    ) -> Tensor:
        window = copy.copy(self)
        window._footprint = footprint or self._footprint
        window.shape, window._strides, window._loaded = tuple(shape), tuple(strides), None
        window._is_flat = len(shape) < 2
        return window

    @property
    def T(self) -> Tensor:  # noqa: N802
        """With the last two axes swapped. One axis becomes a column."""
        whole = self if len(self.shape) > 1 else self._matrix()
        order = [*range(len(whole.shape) - 2), -1, -2]
        shape, strides = ([axes[at] for at in order] for axes in (whole.shape, whole._strides))
        return whole._with(shape, strides, whole._footprint.picked(order))

    def view(self, dtype: Any) -> Tensor:
        """The same bytes as another type. If its size differs, so does the last extent."""
        window = self._with(self.shape, self._strides)
        window.dtype = dt.as_dtype(dtype)
        old, new = self.dtype.bytes, window.dtype.bytes
        if old == new:
            return window
        rule = (
            f"{self} cannot be viewed as {window.dtype}: its rows must have no gaps, and start "
            "and end at whole elements"
        )
        require(bool(self.shape) and (self._strides[-1] == 1) | (self.shape[-1] < 2), rule)

        def scaled(count: Index) -> Index:
            if old > new:
                return count * (old // new)
            require(count % (new // old) == 0, rule)
            return count // (new // old)

        window.shape = (*self.shape[:-1], scaled(self.shape[-1]))
        window._strides = (*map(scaled, self._strides[:-1]), 1)
        window._offset = scaled(self._offset)
        window._footprint = self._footprint.viewed(old, new)
        return window

    def reshape(self, *shape: Index) -> Tensor:
        """Splits the last axis into several, the first of which may be -1."""
        extents: list[Any] = [as_index(extent, "an extent") for extent in shape]
        if not self.shape or not extents:
            raise ValueError("reshape() splits the last axis, so it needs one, and some extents")
        if same(extents[0], -1):
            extents[0] = self.shape[-1] // combine("max", math.prod(extents[1:]), 1)
        for extent in extents:
            require(extent >= 0, "an extent cannot be negative")
        require(
            math.prod(extents) == self.shape[-1],
            f"{self.shape[-1]} elements do not have the shape {shape}",
        )
        steps = [stride * self._strides[-1] for stride in dense_strides(extents)]
        return self._with(
            [*self.shape[:-1], *extents],
            [*self._strides[:-1], *steps],
            self._footprint.split(extents[1:]),
        )

    def peer(self, rank: Index) -> Tensor:
        """The same window of a symmetric tensor, on another rank."""
        place = current().place
        if self._role != "symmetric" or place is None:
            raise TypeError(f"{self} is not symmetric, so other ranks cannot reach it")
        window = self._with(self.shape, self._strides)
        window._rank = as_index(rank, "the rank")
        require(
            combine("and_", window._rank >= 0, window._rank < place[1]),
            "out-of-bounds: there is no such rank",
        )
        return window

    def _window(self, key: Any) -> Tensor:
        parts = list(key) if isinstance(key, tuple) else [key]
        used = sum(part is not None and part is not ... for part in parts)
        if used > len(self.shape):
            raise IndexError(f"there are {used} indices, but {self} has {len(self.shape)} axes")
        gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (len(self.shape) - used)
        axes, offset, footprint = iter(range(len(self.shape))), self._offset, self._footprint
        kept: list[tuple[Index, Index, int | None]] = []
        for part in parts:
            if part is None:
                kept.append((1, 1, None))
                continue
            at = next(axes)
            extent, stride = self.shape[at], self._strides[at]
            if isinstance(part, slice):
                (start, stop, length), step = clip(part, extent), step_of(part)
                is_dense = same(step, 1)
                kept.append(
                    (length if is_dense else (length + step - 1) // step, stride * step, at)
                )
                end = [] if part.stop is None else [stop]
                footprint = footprint.narrowed(at, start, end, None if is_dense else step)
            else:
                start = position_of(part, extent)
                require(
                    combine("and_", start >= 0, start < extent),
                    f"out-of-bounds: an index lies outside {self}",
                )
                footprint = footprint.narrowed(at, start, [start, 1])
            offset = offset + start * stride
        window = self._with(
            [each[0] for each in kept],
            [each[1] for each in kept],
            footprint.picked([each[2] for each in kept]),
        )
        window._offset = offset
        return window

    def __getitem__(self, key: Any) -> Any:
        """A window; a number if all indices are integers; with a tile of indices, those entries."""
        parts = key if isinstance(key, tuple) else (key,)
        if parts and isinstance(parts[0], Operand):
            table, indices = self._window((slice(None), *parts[1:])), parts[0]._tile()
            if len(table.shape) != 1:
                return table._gather(indices)
            column = table.T._gather(indices)
            elements = column if indices._is_column else column.T
            elements._is_flat = indices._is_flat
            return elements
        window = self._window(key)
        return window if window.shape else window.item()

    def __setitem__(self, key: Any, value: Any) -> None:
        if any(isinstance(part, Operand) for part in (key if isinstance(key, tuple) else [key])):
            raise TypeError(
                "a tile of indices can only read. Store a row at a time, as in `for i in "
                "range(n): y[ids[i], :64] = x[i, :64]`"
            )
        self._window(key)._store(value)

    def item(self) -> Scalar:
        if self.shape or self._rank is not None or self.dtype.bytes == 1:
            return super().item()
        trace, address = current(), self._address()
        if self._role != "input":
            trace.builder.cmo_cacheinvalid(addr=address)
        value = trace.builder.load_scalar(address, lower(0), self.dtype._pto)
        self._note(writes=False)
        if self.dtype.is_integer:
            return Scalar(trace.pure("arith.index_cast", [value], "index"))
        return Scalar(value if self.dtype is dt.f32 else trace.pure("arith.extf", [value], "f32"))

    def _tile(self) -> Tile:
        now = (current().scope, current().epoch)
        if self._loaded is None or self._loaded[0] != now or not self._loaded[1]._point.is_past():
            self._loaded = (now, load(self))
        return self._loaded[1]

    def _matrix(self) -> Tensor:
        if len(self.shape) > 2:
            raise ValueError(
                f"{self} has {len(self.shape)} axes, but a tile has two; index the others"
            )
        missing = [1] * (2 - len(self.shape))
        footprint = self._footprint.picked([*[None] * len(missing), *range(len(self.shape))])
        return self._with([*missing, *self.shape], [*missing, *self._strides], footprint)

    def _note(self, writes: bool) -> None:
        """Records that the last op uses this window."""
        if self._role != "input":
            trace, is_symmetric = current(), self._role == "symmetric"
            trace.accesses.append(
                Access(trace.last, self._pointer, self._footprint, writes, is_symmetric, self._rank)
            )

    def _extents(self) -> tuple[Shape, Room]:
        rows, cols = self.shape
        return (rows, cols), (
            room_for(rows, f"the height of {self}"),
            room_for(cols, f"the width of {self}"),
        )

    def _has_gaps(self, axis: int) -> bool:
        return not same(self._strides[axis], 1) and bounds(self.shape[axis])[1] > 1

    def _address(self) -> ir.Value:
        trace, pointer, offset = current(), self._pointer, self._offset
        kind = f"!pto.ptr<{self.dtype._pto}>"
        if self._rank is not None and trace.place is not None:
            own, _, table = trace.place
            near, far = (
                Scalar(
                    trace.pure(
                        "arith.index_cast",
                        [trace.pure("pto.load_scalar", [table, lower(rank + 4)], "i64")],
                        "index",
                    )
                )
                for rank in (own, self._rank)
            )
            offset = offset + (far - near) // self.dtype.bytes
        if pointer.type != kind:
            pointer = trace.builder.castptr(pointer, kind)
        return pointer if same(offset, 0) else trace.builder.addptr(pointer, lower(offset), kind)

    def _view(self, kind: str = "tensor_view") -> ir.Value:
        strides = list(self._strides)
        if not self._has_gaps(-1):
            strides[-1] = 1
        elif self._has_gaps(0) and not current().for_cpu:
            raise ValueError(
                f"{self} has gaps along both axes, which an NPU cannot transfer. Move a row or a "
                "column at a time, or load whole rows and pick columns with take()"
            )
        extents = "".join(
            f"{extent}x" if isinstance(extent, int) and kind == "tensor_view" else "?x"
            for extent in self.shape
        )
        view = current().builder.make_tensor_view(
            self._address(),
            list(map(lower, self.shape)),
            list(map(lower, strides)),
            f"!pto.{kind}<{extents}{self.dtype._pto}>",
        )
        view.name = self._pointer.name and f"{self._pointer.name}_part"
        return view

    def _transfer(self, buffer: ir.Value, loads: bool) -> None:
        trace, view = current(), self._view()
        if loads:
            trace.builder.tload(view, buffer)
        else:
            trace.builder.tstore(buffer, view)
        self._note(writes=not loads)
        if self._rank is not None:
            trace.last.attributes["tileweave.remote"] = True

    def _is_flipped(self) -> bool:
        """Whether the vector core moves its transpose: a row for a column, or rows without gaps."""
        _, room = self._extents()
        return (
            room[1] == 1 < room[0]
            if current().for_cpu
            else self._has_gaps(1) or (room[1] == 1 < room[0] and not self._has_gaps(0))
        )

    def _load_vector(self, slots: int, loop: Any) -> Tile:
        shape, room = self._extents()
        if self._is_flipped() and not self.T._is_flipped():
            return self.T._load_vector(slots, loop).T
        buffer = next_slot(tile_type("vec", self.dtype, shape, room), shape, slots, loop)
        self._transfer(buffer, loads=True)
        return _reshaping.from_matrix(buffer, self.dtype, shape, room)

    def _gather(self, indices: Tile) -> Tile:
        if len(self.shape) != 2 or self._rank is not None or self._has_gaps(1):
            raise ValueError(
                f"rows are gathered from a local matrix whose rows have no gaps, which {self} is "
                "not"
            )
        if not indices.dtype.is_integer or 1 not in indices._room:
            raise TypeError(f"the indices are {indices}, but must be one row or column of integers")
        row = (indices.T if indices._is_column else indices).astype(dt.i32)
        shape, room = (
            (row.shape[1], self.shape[1]),
            (row._room[1], room_for(self.shape[1], f"the width of {self}")),
        )
        buffer = allocate(tile_type("vec", self.dtype, shape, room), shape)
        current().builder.mgather(self._view(), row._place("vec"), buffer, coalesce="row")
        self._note(writes=False)
        return _reshaping.from_matrix(buffer, self.dtype, shape, room)

    def _copy(self, source: Tensor) -> None:
        """Of any size, in pieces."""
        for extent, wanted in zip(source.shape, self.shape, strict=True):
            require(extent == wanted, f"the shapes {source.shape} and {self.shape} differ")
        builder = current().builder
        if not current().for_cpu and (self._has_gaps(1) or source._has_gaps(1)):
            # An NPU has a stride only between rows, so each row travels as a column.
            with builder.at(builder.for_(lower(0), lower(self.shape[0]), lower(1))[0]) as (row,):
                at = Scalar(row, 0, MAX_EXTENT)
                return self._window(at).T._copy(source._window(at).T)
        kind = ir.TileType("vec", _STAGING, self.dtype._pto, (None, None))
        views = [window._view("partition_tensor_view") for window in (self, source)]
        builder.comm_tput(views[0], views[1], allocate(kind, _STAGING))
        source._note(writes=False)
        self._note(writes=True)
        return None

    def _store(self, value: Any) -> None:
        trace = current()
        if self._role == "input":
            raise TypeError(f"{self._pointer.name} is an input, so it cannot be written")
        if isinstance(value, Mask):
            value = value.astype(dt.i32)
        if not is_number(value) and not isinstance(value, Operand):
            raise TypeError(f"{value!r} is neither a tile nor a number")
        if self.dtype.is_integer and not (_arithmetic.is_integer(value)):
            raise TypeError(f"{self} cannot take floats; use astype()")
        window = self._matrix()
        is_scalar = is_number(value) and not self.shape and self._rank is None
        # An NPU's scalar unit writes back the neighbours too, so it stores only what no tile holds.
        if is_scalar and self.dtype.bytes >= (4 if trace.for_cpu else 8):
            address = self._address()
            trace.builder.store_scalar(address, lower(0), lower(value, self.dtype._pto))
            self._note(writes=True)
            trace.builder.cmo_cacheinvalid(addr=address)
        elif isinstance(value, Tensor) and self._streams(value):
            window._copy(value._matrix())
        else:
            tile = (
                _arithmetic.filled(value, self.dtype, *window._extents())
                if is_number(value)
                else value._tile()
            )
            (window.T if len(self.shape) == 1 and tile._is_column else window)._store_tile(tile)
        trace.epoch += 1

    def _streams(self, source: Tensor) -> bool:
        """Whether a window is copied to this one without being loaded as a tile."""
        if (
            source.dtype is not self.dtype
            or source._pointer is self._pointer
            or source._rank is not None
        ):
            return False
        return any(bounds(extent)[1] > MAX_TILE_EXTENT for extent in source.shape)

    def _store_tile(self, tile: Tile) -> None:
        rows, cols = self.shape
        for axis, extent in enumerate(self.shape):
            spreads = tile._room[axis] == 1 and isinstance(tile.shape[axis], int)
            require(
                spreads or tile.shape[axis] == extent,
                f"a tile of shape {tile.shape} does not fit a window of shape {self.shape}",
            )
        extents = [
            extent
            if isinstance(tile.shape[axis], int) and tile._room[axis] == 1
            else tile.shape[axis]
            for axis, extent in enumerate((rows, cols))
        ]
        window = self._with(extents, self._strides)
        shape, room = window._extents()
        fits = all(same(a, b) for a, b in zip(shape, tile.shape, strict=True))
        direct = (dt.i32,) if tile.dtype is dt.i32 else (dt.f32, dt.f16, dt.bf16)
        if tile._is_sum and fits and self.dtype in direct and not self._has_gaps(1):
            return window._transfer(tile._place("acc"), loads=False)
        spread = copy.copy(_reshaping.broadcast(tile, shape, room))
        spread._bits = tile._bits
        tile = _arithmetic.converted(spread, self.dtype, is_store=True)
        if window._is_flipped() and not window.T._is_flipped():
            window, tile = window.T, tile.T
        return window._transfer(_reshaping.as_matrix(tile), loads=False)


def load(window: Operand, *, space: str | None = None, slots: int = 1) -> Tile:
    """Reads a window now, into the space that its uses need, or into "vec" or "mat".

    With several `slots`, the trips of the innermost loop take them in turn, so that on an NPU the
    next load overlaps the work on this one.
    """
    if space not in (None, "vec", "mat"):
        raise ValueError(f"space is {space!r}, but must be 'vec', 'mat' or None")
    if not isinstance(slots, int) or not 1 <= slots <= _MAX_SLOTS:
        raise ValueError(f"slots is {slots!r}, but must be a constant from 1 to {_MAX_SLOTS}")
    if not isinstance(window, Tensor):
        raise TypeError(f"{window!r} is no window of a tensor, so it cannot be loaded")
    matrix, loop = window._matrix(), current().loops[-1] if current().loops else None
    shape, room = matrix._extents()

    def make(wanted: str) -> ir.Value | None:
        if space not in (None, wanted):
            if space == "mat":
                raise TypeError(
                    "this tile was loaded into mat, so it can only be a factor of a product"
                )
            return None
        if wanted == "vec":
            return matrix._load_vector(slots, loop)._place("vec")
        buffer = next_slot(
            tile_type("mat", matrix.dtype, shape, room, "zn" if matrix._has_gaps(1) else "nz"),
            shape,
            slots,
            loop,
        )
        matrix._transfer(buffer, loads=True)
        return buffer

    tile = Tile(matrix.dtype, shape, room, make)
    tile._is_flat = window._is_flat
    tile._call(matrix._pointer.name and f"{matrix._pointer.name}_tile")
    return tile
