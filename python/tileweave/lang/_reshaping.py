"""Operations that change a tile's shape: broadcasts, reductions, transposes and gathers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tileweave import ir
from tileweave.lang import _arithmetic, _bits, _values
from tileweave.lang._dtypes import DType, i32
from tileweave.lang._scalars import Index, Scalar, lower, require
from tileweave.lang._storage import Room, Shape, allocate, as_column, tile_type, type_of
from tileweave.lang._trace import current

if TYPE_CHECKING:
    from tileweave.lang._values import Tile

_AXES = ("rows", "columns")
_LARGEST = (1 << 31) - 1
# What a reduction gives for no floats, and for no integers.
_IDENTITIES = {
    "sum": (0.0, 0),
    "prod": (1.0, 1),
    "max": (-math.inf, -_LARGEST - 1),
    "min": (math.inf, _LARGEST),
}


def _new(dtype: DType, shape: Shape, room: Room) -> ir.Value:
    return allocate(tile_type("vec", dtype, shape, room), shape)


def common_shape(tiles: Sequence[Tile]) -> tuple[Shape, Room]:
    """Checks that tiles broadcast, as in NumPy. Only an extent that cannot exceed 1 spreads."""
    shape, room = [], []
    for axis, word in enumerate(_AXES):
        first = min(
            tiles,
            key=lambda tile: (
                tile._room[axis] == 1,
                tile._room[axis],
                not isinstance(tile.shape[axis], int),
            ),
        )
        if first._room[axis] == 1:
            first = max(tiles, key=lambda tile: not isinstance(tile.shape[axis], int))
        for tile in tiles:
            extent = tile.shape[axis]
            spreading = tile._room[axis] == 1 and (first._room[axis] > 1 or isinstance(extent, int))
            require(
                extent == (1 if spreading else first.shape[axis]),
                f"the shapes {first.shape} and {tile.shape} differ in their {word}",
            )
        shape.append(first.shape[axis])
        room.append(first._room[axis])
    return (shape[0], shape[1]), (room[0], room[1])


def spreads(tile: Tile, room: Room) -> list[int]:
    """The axes along which a tile must be repeated."""
    return [axis for axis in (0, 1) if tile._room[axis] == 1 < room[axis]]


def broadcast(tile: Tile, shape: Shape, room: Room) -> Tile:
    """For a shape that the tile is known to fit."""
    axes, builder = spreads(tile, room), current().builder
    if room[1] == 1 < room[0]:
        return broadcast(tile.T, (shape[1], shape[0]), (1, room[0])).T
    if axes == [0, 1]:
        tile = broadcast(tile, (1, shape[1]), (1, room[1]))
    if not axes:
        unit = [axis for axis in (0, 1) if room[axis] == 1 and tile.shape[axis] is not shape[axis]]
        if not any(isinstance(tile.shape[axis], int) for axis in unit):
            return tile
    result = _new(tile.dtype, shape, room)
    if axes == [1]:
        builder.trowexpand(as_column(tile._place("vec"), shape[0]), result)
    elif axes:
        builder.tcolexpand(tile._place("vec"), result)
    else:
        builder.tmov(tile._place("vec"), result)
    return _values.Tile._holding(result, tile.dtype, shape, room)


def as_matrix(tile: Tile) -> ir.Value:
    """A buffer in vec in which a column stands upright."""
    if not tile._is_column:
        return tile._place("vec")
    result = _new(tile.dtype, tile.shape, tile._room)
    current().builder.trowexpand(as_column(tile._place("vec"), tile.shape[0]), result)
    return result


def from_matrix(buffer: ir.Value, dtype: DType, shape: Shape, room: Room) -> Tile:
    if not room[1] == 1 < room[0]:
        return _values.Tile._holding(buffer, dtype, shape, room)
    wide = _values.Tile._holding(buffer, dtype, shape, (room[0], 2))
    return reduce("max", wide, 1).astype(dtype)


def transpose(tile: Tile) -> Tile:
    shape, room = (tile.shape[1], tile.shape[0]), (tile._room[1], tile._room[0])
    if 1 in room:
        return _values.Tile._holding(tile._place("vec"), tile.dtype, shape, room)
    result = _new(tile.dtype, shape, room)
    current().builder.ttrans(tile._place("vec"), result)
    return _values.Tile._holding(result, tile.dtype, shape, room)


def _check_axis(axis: int) -> int:
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis is {axis}, but a tile has the axes 0 and 1")
    return axis % 2


def reduce(name: str, tile: Tile, axis: int | None) -> Tile:
    """The axis stays, with one element."""
    if axis is None:
        return reduce(name, reduce(name, tile, 0), 1)
    axis = _check_axis(axis)
    if tile._is_column:
        return reduce(name, tile.T, 1 - axis).T
    bits = _bits.reduced(name, tile, tile._room[axis]) if tile.dtype.is_integer else None
    tile = _arithmetic.promote([tile])[0]
    builder, length, room = current().builder, tile.shape[1 - axis], (1, tile._room[1 - axis])
    result, source = _new(tile.dtype, (1, length), room), tile._place("vec")

    def emit() -> None:
        target = as_column(result, length, type_of(source).shape[0]) if axis else result
        getattr(builder, f"t{'row' if axis else 'col'}{name}")(source, target)

    # Over no elements, an NPU and the simulator write nothing.
    has_elements = (current().for_cpu and not builder._is_roomy) or tile.shape[axis] > 0
    if isinstance(has_elements, Scalar):
        identity = lower(_IDENTITIES[name][tile.dtype.is_integer], tile.dtype._pto)
        some, none, _ = builder.if_(has_elements._value)
        with builder.at(some):
            emit()
        with builder.at(none):
            builder.texpands(identity, result)
    else:
        emit()
    reduced = _values.Tile._holding(result, tile.dtype, (1, length), room)
    reduced._bits = bits
    return reduced.T if axis else reduced


def count(start: int, length: Index, room: int) -> Tile:
    result = _new(i32, (1, length), (1, room))
    current().builder.tci(lower(start, "i32"), result)
    tile = _values.Tile._holding(result, i32, (1, length), (1, room))
    tile._bits = _bits.Bits(start, start + room - 1, i32)
    return tile


def arg_reduce(name: str, tile: Tile, axis: int | None) -> Tile:
    """The first index of the winner, or of a NaN."""
    if axis is None and 1 not in tile._room:
        raise ValueError(f"arg{name} of a matrix needs an axis")
    axis = int(not tile._is_column) if axis is None else _check_axis(axis)
    require(tile.shape[axis] > 0, f"arg{name} needs at least one element")
    indices = count(0, tile.shape[axis], tile._room[axis])
    wins = (tile == reduce(name, tile, axis)) | (tile != tile)
    return reduce("min", _arithmetic.where(wins, indices if axis else indices.T, _LARGEST), axis)


def take(tile: Tile, indices: Tile) -> Tile:
    """result[i, j] = tile[i, indices[i, j]]. A tile of one row serves all rows."""
    if not indices.dtype.is_integer:
        raise TypeError(f"the indices are {indices.dtype}, but must be integers")
    bits = _bits.of(tile) if tile.dtype.is_integer else None
    tile, indices = _arithmetic.promote([tile])[0], indices.astype(i32)
    source = as_matrix(tile)
    # An index beyond its row must not name an element of the next.
    flat = indices
    if tile._room[0] > 1:
        flat = indices + count(0, tile.shape[0], tile._room[0]).T * type_of(source).shape[1]
    flat = _arithmetic.where((indices >= 0) & (indices < tile.shape[1]), flat, -1)
    row = flat.T if flat._is_column else flat
    result = _new(tile.dtype, row.shape, row._room)
    current().builder.tgather(source, result, indices=row._place("vec"))
    taken = _values.Tile._holding(result, tile.dtype, flat.shape, flat._room)
    taken._bits = bits
    return taken
