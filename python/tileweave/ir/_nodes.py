"""Values, ops and blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_LAYOUTS = {
    "nd": "",
    "dn": ", blayout=col_major",
    "nz": ", blayout=col_major, slayout=row_major",
    "zn": ", slayout=col_major",
    "zz": ", slayout=row_major",
    "nn": ", blayout=col_major, slayout=col_major",
}


@dataclass(frozen=True)
class TileType:
    """A valid extent of None is given at run time. A layout is nd, dn, nz, zn, zz or nn."""

    space: str
    shape: tuple[int, int]
    element: str
    valid: tuple[int | None, int | None] | None = None
    layout: str = "nd"
    fractal: int = 512

    def __str__(self) -> str:
        valid = "x".join("?" if each is None else str(each) for each in self.valid or self.shape)
        return (
            f"!pto.tile_buf<{self.space}, {self.shape[0]}x{self.shape[1]}x{self.element}, "
            f"valid={valid}{_LAYOUTS[self.layout]}, fractal={self.fractal}>"
        )


#: Any other type is its text, such as "index" or "!pto.ptr<f32>".
Type = TileType | str


class Location(NamedTuple):
    file: str
    line: int
    column: int = 1


Attribute = bool | int | str | None
# The indices that lead to an op, through the regions around it.
_Position = tuple[float, ...]


@dataclass(eq=False)
class Value:
    type: Type
    #: Shown in messages, and kept in emitted C++.
    name: str = ""
    _scope: _Position = field(default=(), repr=False)
    _position: _Position = field(default=(), repr=False)


@dataclass(eq=False)
class Operation:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, Attribute]
    regions: list[Block]
    location: Location | None
    _scope: _Position = field(default=(), repr=False)
    _position: _Position = field(default=(), repr=False)
    # Edits leave all positions as they are.
    _before: Block | None = field(default=None, repr=False)
    _after: Block | None = field(default=None, repr=False)
    _is_erased: bool = field(default=False, repr=False)


@dataclass(eq=False)
class Block:
    """A region's one block, or a gap within one, which `Builder.at` can fill at any time."""

    arguments: list[Value]
    _scope: _Position = field(repr=False)
    _position: _Position = field(repr=False)
    _items: list[Operation | Block] = field(default_factory=list, repr=False)

    @property
    def operations(self) -> tuple[Operation, ...]:
        return tuple(self._operations())

    def _operations(self) -> Iterator[Operation]:
        for item in self._items:
            if isinstance(item, Block):
                yield from item._operations()
                continue
            yield from item._before._operations() if item._before else ()
            if not item._is_erased:
                yield item
            yield from item._after._operations() if item._after else ()

    def _descendants(self) -> Iterator[Operation]:
        for op in self._operations():
            yield op
            for block in op.regions:
                yield from block._descendants()
