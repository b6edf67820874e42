"""Tensors in global memory, their windows, and the transfers between those and tiles."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tileweave import ir
from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops import _reshaping
from tileweave.lang.ops._conversions import cast, converted
from tileweave.lang.ops._elementwise import filled, is_integer
from tileweave.lang.ops._footprints import Footprint
from tileweave.lang.ops._scalars import (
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
from tileweave.lang.ops._slices import (
    clip,
    completed,
    dense_strides,
    position_of,
    room_for,
    step_of,
    stepped,
)
from tileweave.lang.ops._tiles import Matrix, Room, Shape, broadcast, produce
from tileweave.lang.ops._trace import Access, Symbolic, current

_Self = TypeVar("_Self", bound="Window")


class Window(Symbolic):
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
        # "input", "output", "symmetric" or "scratch".
        self._role = role
        self._rank: Index | None = None
        self._loaded: tuple[object, Matrix] | None = None

    def _describe(self) -> str:
        return f"a {self.dtype} window of {self._pointer.name or 'a tensor'}"

    def _with(
        self: _Self,
        shape: Sequence[Index],
        strides: Sequence[Index],
        footprint: Footprint | None = None,
    ) -> _Self:
        window = copy.copy(self)
        window._footprint = footprint or self._footprint
        window.shape, window._strides, window._loaded = tuple(shape), tuple(strides), None
        return window

    @property
    def T(self: _Self) -> _Self:  # noqa: N802
        """With the last two axes swapped. One axis becomes a column."""
        whole = self if len(self.shape) > 1 else self._matrix()
        order = [*range(len(whole.shape) - 2), -1, -2]
        shape, strides = ([axes[at] for at in order] for axes in (whole.shape, whole._strides))
        return whole._with(shape, strides, whole._footprint.picked(order))

    def view(self: _Self, dtype: Any) -> _Self:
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

    def reshape(self: _Self, *shape: Index) -> _Self:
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
        shape, strides = (*self.shape[:-1], *extents), (*self._strides[:-1], *steps)
        return self._with(shape, strides, self._footprint.split(extents[1:]))

    def peer(self: _Self, rank: Index) -> _Self:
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

    def _window(self: _Self, key: Any) -> _Self:
        parts = completed(key, len(self.shape), self)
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
                kept.append((stepped(length, step), stride * step, at))
                end = [] if part.stop is None else [stop]
                footprint = footprint.narrowed(at, start, end, None if same(step, 1) else step)
            else:
                start = position_of(part, extent)
                require(
                    combine("and_", start >= 0, start < extent),
                    f"out-of-bounds: an index lies outside {self}",
                )
                footprint = footprint.narrowed(at, start, [start, 1])
            offset = offset + start * stride
        shape, strides, picks = zip(*kept, strict=True) if kept else ((), (), ())
        window = self._with(shape, strides, footprint.picked(picks))
        window._offset = offset
        return window

    def _matrix(self: _Self) -> _Self:
        if len(self.shape) > 2:
            raise ValueError(
                f"{self} has {len(self.shape)} axes, but a tile has two; index the others"
            )
        missing = [1] * (2 - len(self.shape))
        footprint = self._footprint.picked([*[None] * len(missing), *range(len(self.shape))])
        return self._with([*missing, *self.shape], [*missing, *self._strides], footprint)

    def _note(self, writes: bool, combine: str = "") -> None:
        """Records that the last op uses this window."""
        trace = current()
        shared, part = self._role == "symmetric", self._footprint
        access = Access(trace.last, self._pointer, part, writes, shared, self._rank, combine)
        if self._role != "input":
            (trace.private if self._role == "scratch" else trace.accesses).append(access)
        trace.epoch += writes

    def _extents(self) -> tuple[Shape, Room]:
        rows, cols = self.shape
        return (rows, cols), (
            room_for(rows, f"the height of {self}"),
            room_for(cols, f"the width of {self}"),
        )

    def _value(self) -> ir.Value:
        """Of a matrix."""
        trace, memory = current(), self._pointer
        if self._rank is not None and trace.place is not None:
            memory = trace.pure(
                "tile.peer", [memory, lower(trace.place[0]), lower(self._rank)], str(memory.type)
            )
        strides = [
            1 if bounds(extent)[1] <= 1 and axis else stride
            for axis, (extent, stride) in enumerate(zip(self.shape, self._strides, strict=True))
        ]
        operands = [memory, *map(lower, (self._offset, *self.shape, *strides))]
        return trace.pure("tile.window", operands, f"!tile.window<{self.dtype._stored._ir}>")

    def _load(self, space: str | None = None, slots: int | None = None) -> Matrix:
        matrix = self._matrix()
        (shape, room), stored = matrix._extents(), self.dtype._stored
        tile = produce("load", stored, shape, room, [matrix._value()], space=space, slots=slots)
        matrix._note(writes=False)
        tile.value.name = self._pointer.name and f"{self._pointer.name}_tile"
        return replace(
            cast(tile, self.dtype), is_flat=len(self.shape) < 2, is_only_factor=space == "mat"
        )

    def _tile(self) -> Matrix:
        trace = current()
        now = trace.scope, trace.epoch
        is_fresh = self._loaded is not None and self._loaded[0] == now
        if not self._loaded or not is_fresh or not trace.builder._sees(self._loaded[1].value):
            self._loaded = now, self._load()
        return self._loaded[1]

    def _get(self) -> Any:
        """Its one element."""
        dtype = self.dtype._stored
        if self.shape or self._rank is not None or (dtype.bytes == 1 and not dtype.is_integer):
            return _reshaping.item(self._tile())
        kind = "index" if dtype.is_integer else "f32"
        number = Scalar(current().builder.op("tile.get", [self._matrix()._value()], [kind])[0])
        self._note(writes=False)
        return number != 0 if self.dtype is dt.boolean else number

    def _expect_local(self) -> None:
        if self._rank is not None:
            raise TypeError("indices and atomics cannot reach a peer(); put() the rows there first")

    def _table(self: _Self, indices: Matrix) -> tuple[_Self, Matrix]:
        """As a matrix whose rows are picked, with the indices as a row."""
        self._expect_local()
        table = self.T if len(self.shape) == 1 else self
        if len(table.shape) != 2 or not (
            same(table._strides[1], 1) or bounds(table.shape[1])[1] <= 1
        ):
            rule = "pass a contiguous tensor, or loop over the indices"
            raise ValueError(f"indices pick from a matrix whose rows have no gaps; {rule}")
        if not isinstance(indices, Matrix) or not indices.dtype.is_integer or 1 not in indices.room:
            raise TypeError(f"the indices are {indices}, but must be one row or column of integers")
        table = table._with(table.shape, table._strides, replace(table._footprint, is_exact=False))
        return table, converted(
            _reshaping.transpose(indices) if indices.is_column else indices, dt.i32
        )

    def _gather(self, indices: Matrix) -> Matrix:
        table, row = self._table(indices)
        shape, room = (
            (row.shape[1], table.shape[1]),
            (row.room[1], room_for(table.shape[1], f"the width of {self}")),
        )
        rows = produce("gather", self.dtype._stored, shape, room, [table._value(), row.value])
        table._note(writes=False)
        rows = cast(rows, self.dtype)
        if len(self.shape) > 1 or indices.is_column:
            return rows
        return replace(_reshaping.transpose(rows), is_flat=indices.is_flat)

    def _store(self, value: Any, indices: Matrix | None = None, combine: str = "") -> None:
        """`combine` is for an atomic "add" or "max"."""
        builder = current().builder
        if self._role == "input":
            raise TypeError(f"{self._pointer.name} is an input, so it cannot be written")
        if not is_number(value) and not isinstance(value, Matrix | Window):
            raise TypeError(f"{value!r} is neither a tile nor a number")
        if self.dtype.is_integer and not is_integer(value):
            raise TypeError(f"{self} cannot take floats; use astype()")
        if combine and self.dtype not in (dt.f32, dt.i32):
            raise TypeError(f"atomic_{combine}() takes a window of f32 or i32, not {self}")
        if combine:
            self._expect_local()
        window, picks = (self._matrix(), None) if indices is None else self._table(indices)
        is_plain = picks is None and not combine
        is_word = not self.shape and self._rank is None and self.dtype.bytes >= 4
        if is_plain and is_word and is_number(value):
            kind = "index" if self.dtype is dt.i64 else self.dtype._ir
            builder.op("tile.set", [lower(value, kind), window._value()])
        elif is_plain and isinstance(value, Window) and self._streams(value):
            source = value._matrix()
            for extent, wanted in zip(source.shape, window.shape, strict=True):
                require(extent == wanted, f"the shapes {source.shape} and {window.shape} differ")
            builder.op("tile.put", [source._value(), window._value()])
            source._note(writes=False)
        else:
            tile = value._tile() if isinstance(value, Window) else value
            # One axis is a row, but takes a column too.
            if len(self.shape) == 1 and isinstance(tile, Matrix):
                window = window.T if picks is None and tile.is_column else window
                tile = _reshaping.transpose(tile) if picks and not tile.is_column else tile
            rows = (picks or window).shape[1 if picks else 0]
            part = window._with((rows, window.shape[1]), window._strides)
            part, tile = part._fitted(tile)
            operands = [tile.value, *([window._value(), picks.value] if picks else [part._value()])]
            op = "atomic" if combine else "scatter" if picks else "store"
            builder.op(f"tile.{op}", operands, maximum=builder._unit(combine == "max"))
        if combine:
            window._note(writes=False, combine=combine)
        window._note(writes=True, combine=combine)

    def _streams(self, source: Window) -> bool:
        """Whether a window is copied to this one without being loaded as a tile."""
        is_other = source._pointer is not self._pointer and source._rank is None
        if source.dtype is not self.dtype or not is_other:
            return False
        return any(bounds(extent)[1] > MAX_TILE_EXTENT for extent in source.shape)

    def _fitted(self: _Self, value: Any) -> tuple[_Self, Matrix]:
        """The two with the same extents, and the tile as this matrix stores it."""
        if is_number(value):
            return self, cast(filled(value, self.dtype, *self._extents()), self.dtype._stored)
        tile = cast(value, self.dtype) if dt.e2m1x2 in (value.dtype, self.dtype) else value
        extents, room = list(self.shape), list(tile.room)
        for axis, extent in enumerate(self.shape):
            own, is_wider = tile.shape[axis], 1 < bounds(extent)[1] <= MAX_TILE_EXTENT
            spreads = tile.room[axis] == 1 and (isinstance(own, int) or is_wider)
            misfit = f"a tile of shape {tile.shape} does not fit a window of shape {self.shape}"
            is_one = spreads and own == 1
            require(is_one is True or (own == extent) | is_one, misfit)
            if spreads:
                room[axis] = room_for(extent, f"the {('height', 'width')[axis]} of {self}")
            else:
                extents[axis] = own
        spread = broadcast(tile, (extents[0], extents[1]), (room[0], room[1]))
        return self._with(extents, self._strides), cast(
            converted(spread, self.dtype, is_store=True), self.dtype._stored
        )
