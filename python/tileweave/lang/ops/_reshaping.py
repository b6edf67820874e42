"""Operations that move a tile's elements, or combine them along an axis."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tileweave.lang.ops import _bits
from tileweave.lang.ops import _dtypes as dt
from tileweave.lang.ops._conversions import cast, converted
from tileweave.lang.ops._elementwise import binary, compare, is_integer, promote, where
from tileweave.lang.ops._scalars import Index, Scalar, as_index, combine, lower, require, same
from tileweave.lang.ops._slices import clip, completed, position_of, room_for, step_of, stepped
from tileweave.lang.ops._tiles import Lane, Matrix, broadcast, common_shape, mapped, produce
from tileweave.lang.ops._trace import current

_LARGEST = (1 << 31) - 1
# An NPU finds an element's row by a division of floats.
_MOST_RESHAPED = 1 << 22
# How each reduction combines, and what it gives for no floats, and for no integers.
_REDUCTIONS = {
    "sum": ("add", 0.0, 0),
    "prod": ("mul", 1.0, 1),
    "max": ("max", -math.inf, -_LARGEST - 1),
    "min": ("min", math.inf, _LARGEST),
}


def _moved(op: str, tile: Matrix, shape: Any, room: Any, *more: Any, **options: Any) -> Matrix:
    made = produce(op, tile.dtype, shape, room, [tile.value, *more], **options)
    return replace(made, bits=tile.bits)


def transpose(tile: Matrix) -> Matrix:
    return _moved("transpose", tile, tile.shape[::-1], tile.room[::-1])


def axis_of(tile: Matrix, axis: int) -> int:
    if axis not in (0, 1, -1, -2):
        raise ValueError(f"axis is {axis}, but a tile has the axes 0 and 1")
    return 1 if tile.is_flat and axis == 0 else axis % 2


def item(tile: Matrix) -> Any:
    _bits.refuse_widening(tile)
    wide = tile if tile.dtype is dt.i64 else converted(tile, dt.i32 if is_integer(tile) else dt.f32)
    for extent in wide.shape:
        require(extent == 1, f"item() needs a tile of one element, but its shape is {wide.shape}")
    kind = "f32" if wide.dtype is dt.f32 else "index"
    number = Scalar(current().builder.op("tile.item", [wide.value], [kind])[0])
    return number != 0 if tile.dtype is dt.boolean else number


def count(length: Index, room: int) -> Matrix:
    tile = produce("index", dt.i32, (1, length), (1, room), [])
    return replace(tile, bits=_bits.Bits(0, room - 1, dt.i32), is_flat=True)


def sliced(tile: Matrix, key: Any) -> Any:
    """As NumPy indexes: a tile, or with integers alone a number."""
    count = sum(x is not None and x is not ... for x in key) if isinstance(key, tuple) else 1
    axes = [1] if tile.is_flat and count < 2 else [0, 1]
    parts = completed(key, len(axes), tile)
    given = dict(zip(axes, (part for part in parts if part is not None), strict=True))
    if isinstance(picks := given[1], Matrix):
        rows = tile if axes == [1] else sliced(tile, (given[0], slice(None)))
        return take(rows, picks)
    cuts: list[tuple[Index, Index, Index, int]] = []
    for axis, extent in enumerate(tile.shape):
        part = given.get(axis, slice(None))
        if isinstance(part, slice):
            (start, _, length), step = clip(part, extent), step_of(part)
            length = stepped(length, step)
            cuts.append(
                (start, step, length, room_for(combine("min", length, tile.room[axis]), "it"))
            )
        else:
            start = position_of(part, extent)
            require(
                combine("and_", start >= 0, start < extent),
                f"out-of-bounds: an index lies outside {tile}",
            )
            cuts.append((start, 1, 1, 1))
    starts, steps, shape, room = zip(*cuts, strict=True)
    is_whole = all(
        isinstance(x, slice) and x.start is x.stop is x.step is None for x in given.values()
    )
    result = tile if is_whole else _moved("slice", tile, shape, room, *map(lower, starts + steps))
    remaining = iter(axes)
    order = [None if part is None else next(remaining) for part in parts]
    order = [axis for axis in order if axis is None or isinstance(given[axis], slice)]
    if len(order) > 2:
        raise ValueError(f"this would have {len(order)} axes, but a tile has two")
    if not order:
        return item(result)
    is_turned = order[-1] == 0 or order == [1, None]
    return replace(transpose(result) if is_turned else result, is_flat=len(order) == 1)


def reshape(tile: Matrix, shape: Sequence[Any]) -> Matrix:
    extents: list[Any] = [as_index(extent, "an extent") for extent in shape]
    if not 1 <= len(extents) <= 2:
        raise ValueError(f"a tile has one or two axes, so it cannot have the shape {tuple(shape)}")
    total = tile.shape[0] * tile.shape[1]
    extents = [1, *extents][-2:]
    for axis in (0, 1):
        if same(extents[axis], -1):
            extents[axis] = total // combine("max", extents[1 - axis], 1)
    fits = combine("and_", extents[0] >= 0, extents[1] >= 0)
    require(
        combine("and_", fits, extents[0] * extents[1] == total),
        f"{tile} cannot have the shape {tuple(shape)}",
    )
    room = [room_for(extent, "an extent of the new shape") for extent in extents]
    if math.prod(room) > _MOST_RESHAPED:
        raise ValueError(
            f"reshape() takes up to 2^22 elements, but this could have {math.prod(room)}"
        )
    return replace(_moved("reshape", tile, tuple(extents), tuple(room)), is_flat=len(shape) == 1)


def concatenate(tiles: Sequence[Matrix], axis: int = 0) -> Matrix:
    if not tiles or not all(isinstance(tile, Matrix) for tile in tiles):
        raise TypeError(f"concatenate() takes a list of tiles, not {tiles!r}")
    is_flat = all(tile.is_flat for tile in tiles)
    axis = axis_of(replace(tiles[0], is_flat=is_flat), axis)
    parts = tiles if len({tile.dtype for tile in tiles}) == 1 else promote(tiles)[1]

    def join(a: Matrix, b: Matrix) -> Matrix:
        require(
            a.shape[1 - axis] == b.shape[1 - axis],
            f"the shapes {a.shape} and {b.shape} cannot be joined along axis {axis}",
        )
        shape, room = list(a.shape), [min(pair) for pair in zip(a.room, b.room, strict=True)]
        shape[axis], room[axis] = a.shape[axis] + b.shape[axis], a.room[axis] + b.room[axis]
        return _moved("concat", a, tuple(shape), tuple(room), b.value, axis=axis)

    result = functools.reduce(join, parts)
    return replace(
        result, is_flat=is_flat, bits=_bits.chosen(tiles) if result.dtype is dt.i32 else None
    )


def take(tile: Matrix, indices: Matrix) -> Matrix:
    """result[i, j] = tile[i, indices[i, j]]. A tile of one row serves all rows."""
    if not all(isinstance(x, Matrix) for x in (tile, indices)) or not indices.dtype.is_integer:
        raise TypeError(f"take() needs a tile and a tile of integers, not {tile!r} and {indices!r}")
    source, picks = promote([tile])[1][0], converted(indices, dt.i32)
    if tile.room[0] > 1:
        rows = replace(tile, shape=(tile.shape[0], 1), room=(tile.room[0], 1))
        picks = broadcast(picks, *common_shape([picks, rows]))
    bits = _bits.of(tile) if source.dtype is dt.i32 else None
    taken = _moved("take", source, picks.shape, picks.room, picks.value)
    taken = replace(taken, bits=bits, is_flat=tile.is_flat and indices.is_flat)
    return cast(taken, dt.boolean) if tile.dtype is dt.boolean else taken


def _combining(op: str, name: str, tile: Matrix, axis: int) -> Matrix:
    bits = _bits.reduced(name, tile, tile.room[axis]) if is_integer(tile) else None
    dtype, (wide,) = promote([tile])
    function, *identities = _REDUCTIONS[name]
    body = [dtype] * 2, lambda x, y: x.combine(function, y)
    shape, room, operands = list(wide.shape), list(wide.room), [wide.value]
    if op == "reduce":
        shape[axis] = room[axis] = 1
        operands.append(lower(identities[dtype.is_integer], dtype._ir))
    along = axis if op == "reduce" else None
    made = produce(op, dtype, (shape[0], shape[1]), (room[0], room[1]), operands, body, axis=along)
    return replace(made, bits=bits, is_flat=tile.is_flat)


def reduce(name: str, tile: Matrix, axis: int | None) -> Matrix:
    """The axis stays, with one element."""
    if axis is None and not same(tile.shape[0], 1):
        tile = _combining("reduce", name, tile, 0)
    if axis is None:
        return _combining("reduce", name, replace(tile, is_flat=True), 1)
    return _combining("reduce", name, tile, axis_of(tile, axis))


def _along(tile: Matrix, axis: int | None, what: str) -> int:
    if axis is None and 1 not in tile.room:
        raise ValueError(f"{what} of a matrix needs an axis")
    return int(not tile.is_column) if axis is None else axis_of(tile, axis)


def arg_reduce(name: str, tile: Matrix, axis: int | None) -> Matrix:
    """The first index of the winner, or of a NaN."""
    axis = _along(tile, axis, f"arg{name}")
    require(tile.shape[axis] > 0, f"arg{name} needs at least one element")
    indices = count(tile.shape[axis], tile.room[axis])
    wins = binary("or", compare("eq", tile, reduce(name, tile, axis)), compare("ne", tile, tile))
    return reduce("min", where(wins, indices if axis else transpose(indices), _LARGEST), axis)


def cumsum(tile: Matrix, axis: int | None = None) -> Matrix:
    if _along(tile, axis, "cumsum") == 0:
        return transpose(_combining("scan", "sum", transpose(tile), 1))
    return _combining("scan", "sum", tile, 1)


def _key(x: Lane) -> Lane:
    """An integer in the order of the floats. Both zeros are equal, and NaN is the greatest."""
    bits = x.bits_as("i32")
    size, sign = bits & _LARGEST, bits >> 31
    return (size > 0x7F800000).choose(_LARGEST, (size ^ sign) - sign)


def sort(tile: Matrix, axis: int, descending: bool, first: Any = None) -> tuple[Matrix, Matrix]:
    """The values and their indices, or the `first` so many. Equal values keep their order."""
    if axis_of(tile, axis) == 0:
        values, indices = sort(transpose(tile), 1, descending, first)
        return transpose(values), transpose(indices)
    if tile.dtype.is_integer:
        _bits.refuse_spilled(_bits.of(tile), "its order")
    dtype, (keys,) = promote([tile])
    keys = mapped(_key, dt.i32, keys) if dtype is dt.f32 else keys
    keys = mapped(lambda x: x ^ -1, dt.i32, keys) if descending else keys
    order = _moved("sort", keys, keys.shape, keys.room)
    order = replace(order, bits=_bits.Bits(0, keys.room[1] - 1, dt.i32), is_flat=tile.is_flat)
    if first is not None:
        require(
            combine("and_", as_index(first, "k") >= 0, first <= keys.shape[1]),
            "k must be from 0 to the length of the axis",
        )
        order = replace(sliced(order, (..., slice(first))), shape=(keys.shape[0], first))
    return take(tile, order), order
