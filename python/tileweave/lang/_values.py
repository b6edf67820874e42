"""Tiles and masks, and the operators and methods that they share with windows of tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tileweave import ir
from tileweave.lang import _advice, _arithmetic, _casts, _reshaping
from tileweave.lang._bits import Bits, refuse_widening
from tileweave.lang._dtypes import DType, as_dtype, f32, i32, i64
from tileweave.lang._scalars import Scalar, is_number, lower, require
from tileweave.lang._storage import Room, Shape, moved, tile_type, type_of
from tileweave.lang._trace import Point, Symbolic, current


def _operator(name: str, reflected: bool = False) -> Callable[[Operand, Any], Tile]:
    def method(self: Operand, other: Any) -> Any:
        if isinstance(other, Mask):
            other = other.astype(i32)
        if not is_number(other) and not isinstance(other, Operand):
            return NotImplemented
        return _arithmetic.binary(name, *((other, self) if reflected else (self, other)))

    return method


def _comparison(name: str) -> Callable[[Operand, Any], Mask]:
    return lambda self, other: _arithmetic.compare(name, self, other)


def _reduction(name: str) -> Callable[..., Tile]:
    def method(self: Operand, axis: int | None = None, keepdims: bool = True) -> Tile:
        if not keepdims:
            raise ValueError("a tile always has two axes, so keepdims cannot be false")
        tile = self._tile()
        axis = 1 if tile._is_flat and axis == 0 else axis
        return (
            _reshaping.arg_reduce(name[3:], tile, axis)
            if "arg" in name
            else _reshaping.reduce(name, tile, axis)
        )

    return method


class Operand(Symbolic):
    """What can stand in an expression of tiles."""

    dtype: DType
    # It has one axis, as far as the program is concerned, so axis 0 runs along its row.
    _is_flat = False
    # Of integers that have been computed.
    _bits: Bits | None = None

    def _tile(self) -> Tile:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")  # type: ignore[assignment]
    sum, prod = _reduction("sum"), _reduction("prod")
    max, min = _reduction("max"), _reduction("min")
    argmax, argmin = _reduction("argmax"), _reduction("argmin")

    def __invert__(self) -> Tile:
        return _arithmetic.binary("not", self, -1)

    __round__, __floor__, __ceil__ = _advice.ROUND, _advice.FLOOR, _advice.CEIL
    __rpow__, __divmod__ = _advice.POWER, _advice.DIVMOD
    __rfloordiv__ = __rmod__ = _advice.refusal("a tile cannot be a divisor of // or %; use /")
    __index__ = _advice.refusal(
        "a tile is no number; use the language's functions on it, or item() for its one element"
    )

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a tile has no {name}; {_advice.for_name(name)}")

    def __pos__(self) -> Tile:
        return self._tile()

    def __pow__(self, exponent: Any) -> Any:
        from tileweave.lang._functions import power

        return power(self, exponent)

    def __floordiv__(self, other: Any) -> Tile:
        return _arithmetic.divide(self, other)[0]

    def __mod__(self, other: Any) -> Tile:
        return _arithmetic.divide(self, other)[1]

    def __neg__(self) -> Tile:
        return self * -1

    def __abs__(self) -> Tile:
        tile = self._tile()
        return (
            _arithmetic.binary("max", tile, -tile)
            if tile.dtype.is_integer
            else _arithmetic.unary("abs", tile)
        )

    def __matmul__(self, other: Operand) -> Tile:
        from tileweave.lang._products import matmul

        return matmul(self, other)

    def mean(self, axis: int | None = None, keepdims: bool = True) -> Tile:
        tile = self._tile()
        rows, cols = tile.shape
        count = rows * cols if axis is None or tile._is_flat else tile.shape[axis]
        return tile.astype(f32).sum(axis, keepdims) / count

    def astype(self, dtype: Any) -> Tile:
        """Floats round to nearest even. To integers they truncate, and numbers saturate, but the
        results of bit operations keep their low bits."""
        return _arithmetic.converted(self._tile(), as_dtype(dtype), is_store=False)

    def item(self) -> Scalar:
        """The one element of a tile."""
        tile = self._tile()
        refuse_widening(tile)
        tile = tile if tile.dtype is i64 else tile.astype(tile.dtype._wide)
        for extent in tile.shape:
            require(
                extent == 1, f"item() needs a tile of one element, but its shape is {tile.shape}"
            )
        value = current().builder.tgetval(tile._place("vec"), lower(0), tile.dtype._pto)
        return Scalar(
            value if tile.dtype is f32 else current().pure("arith.index_cast", [value], "index")
        )


class Tile(Operand):
    """A matrix on the chip, whose value never changes.

    `make` puts it into a space, or gives None if that is done by way of another. It runs when a
    use needs that space, but its ops stand where the tile was made.
    """

    def __init__(
        self, dtype: DType, shape: Shape, room: Room, make: Callable[[str], ir.Value | None]
    ) -> None:
        self.dtype, self.shape = dtype, shape
        # The most that each extent can be.
        self._room = room
        self._make, self._point, self._scope = make, Point(), current().scope
        self._places: dict[str, ir.Value] = {}
        self._name = ""

        # The number that fills it, if that is how it was made.
        self._filling: Any = None
        # For a matrix product that has not been placed, this adds it to an accumulator.
        self._add_to: Callable[[ir.Value], None] | None = None
        # It lies in an accumulator, to which nothing has been added since.
        self._is_sum = False

    @classmethod
    def _holding(cls, buffer: ir.Value, dtype: DType, shape: Shape, room: Room) -> Tile:
        space = type_of(buffer).space
        tile = cls(dtype, shape, room, lambda wanted: buffer if wanted == space else None)
        tile._place(space)
        tile._is_sum = space == "acc"
        return tile

    def __repr__(self) -> str:
        return f"a {self.dtype} tile of shape {self.shape}"

    def _tile(self) -> Tile:
        return self

    __getitem__ = _advice.refusal(
        "a tile cannot be indexed. Slice the window before it is loaded, as in x[:, 32:] * 2; "
        "take(tile, indices) picks columns; and a tile of one axis is a row, and its .T a column"
    )

    @property
    def T(self) -> Tile:  # noqa: N802
        flipped = _reshaping.transpose(self)
        flipped._bits = self._bits
        return flipped

    def view(self, dtype: Any) -> Tile:
        """The same bits as another type of the same size."""
        return _casts.reinterpret(self, as_dtype(dtype))

    @property
    def _is_column(self) -> bool:
        return self._room[1] == 1 < self._room[0]

    def _call(self, name: str) -> None:
        self._name = self._name or name
        for buffer in self._places.values():
            buffer.name = buffer.name or name

    def _place(self, space: str) -> ir.Value:
        if space not in self._places:
            with self._point.enter():
                self._places[space] = self._make(space) or self._fetch(space)
            self._call(self._name)
        return self._places[space]

    def _fetch(self, space: str) -> ir.Value:
        kind = tile_type(space, self.dtype, self.shape, self._room)
        if space == "mat":
            return moved(_reshaping.as_matrix(self), kind, self.shape)
        sums = self._place("acc")
        matrix = moved(sums, replace(kind, shape=type_of(sums).shape), self.shape)
        return _reshaping.from_matrix(matrix, self.dtype, self.shape, self._room)._place("vec")


@dataclass(eq=False)
class Mask(Symbolic):
    """The result of a comparison, for `where`."""

    # The tiles that were compared, and a choice between two tiles of a shape that those fit.
    _operands: list[Tile]
    _choose: Callable[[Tile, Tile], Tile]

    def __invert__(self) -> Mask:
        return Mask(self._operands, lambda x, y: self._choose(y, x))

    def __and__(self, other: Mask) -> Mask:
        if not isinstance(other, Mask):
            return NotImplemented
        return Mask(
            self._operands + other._operands, lambda x, y: self._choose(other._choose(x, y), y)
        )

    def __or__(self, other: Mask) -> Mask:
        return ~(~self & ~other) if isinstance(other, Mask) else NotImplemented

    def __eq__(self, other: object) -> bool:
        raise TypeError("masks combine only by &, | and ~")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"a mask has no {name}; make it a tile with astype(i32) first")

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Operand):
            return NotImplemented
        raise TypeError("masks combine only by &, | and ~; otherwise use astype(i32) or where()")

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __xor__ = __getitem__ = __add__

    def astype(self, dtype: Any) -> Tile:
        bits: Tile = _arithmetic.where(self, 1, 0)
        return bits.astype(dtype)
