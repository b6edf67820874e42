"""A tile as the IR has it, and the ops that run a scalar body on its elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tileweave import ir
from tileweave.lang.ops._bits import Bits
from tileweave.lang.ops._dtypes import DType
from tileweave.lang.ops._scalars import ARITH, COMPARISONS, Index, lower, require, same
from tileweave.lang.ops._trace import current

Shape = tuple[Index, Index]
#: The most that each extent can be.
Room = tuple[int, int]

_AXES = ("rows", "columns")


@dataclass(frozen=True, eq=False)
class Matrix:
    #: A variable gives its value only when that is needed, so that an unused one is not carried.
    source: ir.Value | Callable[[], ir.Value]
    dtype: DType
    shape: Shape
    room: Room
    #: It has one axis, as far as the program is concerned, so axis 0 runs along its row.
    is_flat: bool = False
    #: Of integers that have been computed.
    bits: Bits | None = None
    is_only_factor: bool = False

    def __repr__(self) -> str:
        return f"a {self.dtype} tile of shape {self.shape}"

    @property
    def value(self) -> ir.Value:
        if self.is_only_factor:
            raise TypeError(
                "this tile was loaded into mat, so it can only be a factor of a product"
            )
        return self.source if isinstance(self.source, ir.Value) else self.source()

    @property
    def is_column(self) -> bool:
        return self.room[1] == 1 < self.room[0]


def tile_type(dtype: DType, room: Room) -> str:
    return f"tensor<{room[0]}x{room[1]}x{dtype._ir}>"


def produce(
    op: str,
    dtype: DType,
    shape: Shape,
    room: Room,
    operands: Sequence[ir.Value],
    body: tuple[Sequence[DType], Callable[..., Lane]] | None = None,
    **attributes: Any,
) -> Matrix:
    """A body comes with the types of its arguments."""
    builder = current().builder
    regions = [[each._ir for each in body[0]]] if body else []
    made = builder._open(f"tile.{op}", [*map(lower, shape), *operands], attributes, regions)
    (value,) = builder._give_results(made, [tile_type(dtype, room)])
    if body:
        with builder.at(made.regions[0]) as arguments:
            builder.op("tile.yield", [body[1](*map(Lane, arguments)).value])
    return Matrix(value, dtype, shape, room)


def _operator(name: str) -> Callable[[Lane, Any], Lane]:
    return lambda self, other: self.combine(name, other)


@dataclass(frozen=True)
class Lane:
    """An element within a body. A constant takes the type of what it meets."""

    value: ir.Value

    def like(self, other: Any) -> Lane:
        return other if isinstance(other, Lane) else Lane(lower(other, str(self.value.type)))

    def call(self, op: str, *others: Any, kind: str = "", **attributes: Any) -> Lane:
        operands = [self.value, *(self.like(each).value for each in others)]
        return Lane(current().builder.op(op, operands, [kind or self.value.type], **attributes)[0])

    def combine(self, name: str, other: Any) -> Lane:
        is_real = self.value.type == "f32"
        if name not in COMPARISONS:
            return self.call(f"arith.{ARITH[name][not is_real]}", other)
        op = "arith.cmpf" if is_real else "arith.cmpi"
        return self.call(op, other, kind="i1", predicate=COMPARISONS[name][is_real])

    def choose(self, yes: Any, no: Any) -> Lane:
        model = yes if isinstance(yes, Lane) else no
        return self.call(
            "arith.select", model.like(yes), model.like(no), kind=str(model.value.type)
        )

    def bits_as(self, kind: str) -> Lane:
        return self.call("arith.bitcast", kind=kind)

    __add__, __sub__, __mul__ = map(_operator, ("add", "sub", "mul"))
    __and__, __or__, __xor__ = map(_operator, ("and", "or", "xor"))
    __lshift__, __rshift__, __lt__, __gt__ = map(_operator, ("shl", "shr", "lt", "gt"))


def common_shape(tiles: Sequence[Matrix]) -> tuple[Shape, Room]:
    """Checks that tiles broadcast, as in NumPy. Only an extent that cannot exceed 1 spreads."""
    shape, room = [], []
    for axis, word in enumerate(_AXES):
        wide = [tile for tile in tiles if tile.room[axis] > 1] or tiles
        first = min(wide, key=lambda x: (x.room[axis], not isinstance(x.shape[axis], int)))
        if first.room[axis] == 1:
            first = max(tiles, key=lambda tile: not isinstance(tile.shape[axis], int))
        for tile in tiles:
            extent = tile.shape[axis]
            spreading = tile.room[axis] == 1 and (first.room[axis] > 1 or isinstance(extent, int))
            require(
                extent == (1 if spreading else first.shape[axis]),
                f"the shapes {first.shape} and {tile.shape} differ in their {word}",
            )
        shape.append(first.shape[axis])
        room.append(first.room[axis])
    return (shape[0], shape[1]), (room[0], room[1])


def mapped(
    body: Callable[..., Lane],
    dtype: DType,
    *operands: Matrix | ir.Value,
    extents: tuple[Shape, Room] | None = None,
) -> Matrix:
    """The result has one axis if all its tiles have."""
    tiles = [each for each in operands if isinstance(each, Matrix)]

    def run(*lanes: Lane) -> Lane:
        given = iter(lanes)
        return body(*(next(given) if isinstance(x, Matrix) else Lane(x) for x in operands))

    shape, room = extents or common_shape(tiles)
    inputs = [tile.value for tile in tiles]
    result = produce("map", dtype, shape, room, inputs, ([tile.dtype for tile in tiles], run))
    return replace(result, is_flat=bool(tiles) and all(tile.is_flat for tile in tiles))


def broadcast(tile: Matrix, shape: Shape, room: Room) -> Matrix:
    """For a shape that the tile is known to fit."""
    if tile.room == room and all(
        most > 1 or same(x, y) for most, x, y in zip(room, tile.shape, shape, strict=True)
    ):
        return tile
    return replace(mapped(lambda x: x, tile.dtype, tile, extents=(shape, room)), bits=tile.bits)
