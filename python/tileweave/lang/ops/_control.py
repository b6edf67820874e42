"""Run-time loops and branches, and how Python's variables pass through them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tileweave import ir
from tileweave.ir._nodes import Operation
from tileweave.lang.ops import _bits
from tileweave.lang.ops._conversions import cast
from tileweave.lang.ops._dtypes import i32, i64
from tileweave.lang.ops._elementwise import filled
from tileweave.lang.ops._grid import Range
from tileweave.lang.ops._scalars import (
    Scalar,
    bounds,
    common_kind,
    is_number,
    kind_of,
    lower,
    require,
)
from tileweave.lang.ops._tiles import Matrix, broadcast, tile_type
from tileweave.lang.ops._trace import STOPS, Deal, Point, Symbolic, current
from tileweave.lang.ops._values import Operand, Tensor, bare, dressed

Variables = dict[str, Any]


@dataclass(frozen=True)
class Lost:
    """In the place of a variable that has no value here."""

    reason: str


#: On a path that has jumped away, so that nothing reads it.
UNSET = Lost("is used before it is assigned")
_IN_LOOP = Lost(
    "is assigned in a run-time loop, which carries only the numbers and tiles that variables held "
    "before it"
)
_IN_BRANCH = Lost(
    "is assigned in a run-time branch, so it needs a number on both paths, or a tile on both"
)


def _as_tile(value: Any) -> Matrix | None:
    # A window that can change is not the same as what it holds now.
    if isinstance(value, Tensor) and value._role != "input":
        return None
    try:
        return value._tile() if isinstance(value, Operand) else None
    except ValueError:
        return None


def _number(value: ir.Value, sources: Sequence[Any]) -> Scalar:
    result = Scalar(value)
    result._is_pattern = any(getattr(each, "_is_pattern", False) for each in sources)
    return result


class _Carrier:
    """A loop or a branch, to which variables can be added at any time.

    They come from two sides: the arms of a branch, or the start of a loop and the end of its body.
    """

    def __init__(
        self, name: str, operands: Sequence[ir.Value], regions: Sequence[Sequence[str]]
    ) -> None:
        builder = current().builder
        self.home = Point()
        self.op = builder._open(name, operands, {}, regions)
        (self._like,), self.op.results = builder._give_results(self.op, [""]), []
        self.after = Point()
        self.is_loop = name == "scf.for"
        self.sides = [self.home] * self.is_loop
        self._lists: list[list[ir.Value]] = [self.op.operands if self.is_loop else [], []]

    def close(self) -> None:
        """Ends the region at hand."""
        self.sides.append(Point())
        current().builder.op("scf.yield", [])
        current().last.operands = self._lists[len(self.sides) - 1]

    def add(self, kind: str, name: str) -> int:
        self.op.results.append(replace(self._like, type=kind, name=name))
        if self.is_loop:
            arguments = self.op.regions[0].arguments
            arguments.append(replace(arguments[0], type=kind, name=name))
        for each in self._lists:
            each.append(self.argument(-1) if self.is_loop else self.op.results[-1])
        return len(self.op.results) - 1

    def argument(self, index: int) -> ir.Value:
        return self.op.regions[0].arguments[1:][index]

    def give(self, side: int, index: int, make: Callable[[], ir.Value]) -> None:
        with self.sides[side].enter():
            value = make()
        self._lists[side][index - len(self.op.results)] = value

    def join(self, name: str, values: Sequence[Any]) -> Any:
        """What holds the value of either side afterwards."""
        given = [value for value in values if value is not UNSET]
        if values[0] is values[1] or (
            len(given) == 1 and not isinstance(given[0], Symbolic | tuple | list | dict)
        ):
            return given[0] if given else UNSET
        if all(type(value) is tuple and len(value) == len(given[0]) for value in given):
            columns = zip(
                *([UNSET] * len(given[0]) if x is UNSET else x for x in values), strict=True
            )
            joined = tuple(self.join(name, column) for column in columns)
            return next((each for each in joined if isinstance(each, Lost)), joined)
        if all(map(is_number, given)):
            index = self.add(kind := common_kind(*given), name)
            for side, value in enumerate(values):
                self.give(
                    side, index, functools.partial(lower, 0 if value is UNSET else value, kind)
                )
            return _number(self.op.results[index], given)
        are_tiles = all(isinstance(x, Operand) for x in given)
        return self._join_tiles(name, values) if are_tiles else _IN_BRANCH

    def _join_tiles(self, name: str, values: Sequence[Any]) -> Any:
        tiles: list[Any] = []
        is_mixed = len({value.dtype for value in values if value is not UNSET}) > 1
        for side, value in zip(self.sides, values, strict=True):
            with side.enter():
                tile: Any = value if value is UNSET else _as_tile(value)
                widens = is_mixed and tile is not None and tile.dtype is not i64
                tiles.append(cast(tile, tile.dtype._wide) if widens else tile)
        given = [tile for tile in tiles if isinstance(tile, Matrix)]
        with self.home.enter():
            known = [x for x in given if all(current().builder._sees(lower(n)) for n in x.shape)]
        if None in tiles or (self.is_loop and not known):
            return _IN_BRANCH
        cell = _Cell(self, name, (known or given)[0], own_shapes=not known)
        for index, tile in enumerate(tiles):
            cell.write(index, tile)
        if not known:
            shapes = [tuple(getattr(tile, "shape", given[0].room)) for tile in tiles]
            rows, cols = map(max, given[0].room, given[-1].room)
            for extent, most in zip(shape := self.join("", shapes), (rows, cols), strict=True):
                if isinstance(extent, Scalar):
                    extent._least, extent._most = 0, most
            cell.like = replace(cell.like, shape=shape, room=(rows, cols))
        return cell.read(given)


class _Cell:
    """A variable that holds a tile. It is carried only if something reads it."""

    def __init__(
        self, carrier: _Carrier, name: str, like: Matrix, own_shapes: bool = False
    ) -> None:
        self._carrier, self._name, self.like, self._own_shapes = carrier, name, like, own_shapes
        self.index: int | None = None
        self._writes: list[tuple[int, Any]] = []

    def read(self, sources: Sequence[Any] = (), inside: Point | None = None) -> Any:
        """It holds one of the `sources`; or without them, anything."""
        like, bits = self.like, None

        def make() -> ir.Value:
            index, carrier = self._make(), self._carrier
            with (inside or carrier.after).enter():
                carried = carrier.argument(index) if inside else carrier.op.results[index]
                value = current().pure(
                    "tile.sized", [*map(lower, like.shape), carried], str(carried.type)
                )
            value.name = self._name
            return value

        if like.dtype is i32 and all(getattr(each, "dtype", None) is i32 for each in sources):
            natural = _bits.of(like).natural or i32
            bits = (
                _bits.chosen(sources) if sources else _bits.Bits(*_bits.range_of(natural), natural)
            )
        return dressed(replace(like, source=make, bits=bits, is_only_factor=False))

    def write(self, side: int, value: Any) -> None:
        self._writes.append((side, value))
        if self.index is not None:
            self._make()

    def _make(self) -> int:
        if self.index is None:
            self.index = self._carrier.add(tile_type(self.like.dtype, self.like.room), self._name)
        while self._writes:
            side, value = self._writes.pop()
            self._carrier.give(side, self.index, functools.partial(self._checked, value))
        return self.index

    def _checked(self, value: Any) -> ir.Value:
        like = self.like
        if value is UNSET:
            return filled(
                0, like.dtype, like.room if self._own_shapes else like.shape, like.room
            ).value
        tile = value if isinstance(value, Matrix) else _as_tile(value)
        message = f"{self._name} is {like}, and then {value!r}, but must keep its type and shape"
        message += "; use astype()" * (getattr(value, "dtype", like.dtype) is not like.dtype)
        if (
            tile is None
            or tile.dtype is not like.dtype
            or any((x == 1) != (y == 1) for x, y in zip(tile.room, like.room, strict=True))
        ):
            raise TypeError(message)
        for extent, wanted in zip(() if self._own_shapes else tile.shape, like.shape, strict=False):
            require(extent == wanted, message)
        return broadcast(tile, tile.shape if self._own_shapes else like.shape, like.room).value


def _is_used(block: ir.Block, value: ir.Value) -> bool:
    return any(
        value in op.operands or any(_is_used(inner, value) for inner in op.regions)
        for op in block._operations()
    )


def loop(
    over: Range,
    before: Mapping[str, Any],
    assigned: Collection[str],
    body: Callable[[Any, Variables], tuple[Variables, Any, Variables]],
    deal: Deal | None = None,
) -> Variables:
    """Traces `body` once. It takes the counter and the assigned variables, and gives those back,
    whether the loop stops, and what only the last trip hands on, which starts as in `before`."""
    trace, builder = current(), current().builder
    backwards = isinstance(over.step, int) and over.step < 0
    first, stop, step = (0, over.trips(), 1) if backwards else (over.start, over.stop, over.step)
    tiles = {name: tile for name in assigned if (tile := _as_tile(before.get(name))) is not None}
    carrier = _Carrier("scf.for", list(map(lower, (first, stop, step))), [["index"]])
    block, location = carrier.op.regions[0], builder.location
    cells = {name: _Cell(carrier, name, tile) for name, tile in tiles.items()}
    kinds = {name: kind_of(before[name]) for name in assigned if is_number(before.get(name))}
    numbers = {name: carrier.add(kind, name) for name, kind in kinds.items()}
    if deal is not None:
        deal.loop = carrier.op
        trace.deals.append(deal)
    after: Variables = dict.fromkeys(assigned, _IN_LOOP)
    with builder.at(block):
        least, top, inside = bounds(first)[0], Point(), dict(after)
        counter = Scalar(block.arguments[0], least, max(bounds(stop)[1] - 1, least))
        for name, cell in cells.items():
            cell.write(0, tiles[name])
            inside[name] = cell.read(inside=top)
        for name, index in numbers.items():
            carrier.give(0, index, functools.partial(lower, before[name], kind_of(before[name])))
            inside[name] = _number(carrier.argument(index), [before[name]])
        ends, stops, last = body(over.start + counter * over.step if backwards else counter, inside)
        builder.location = location
        used = {name for name, index in numbers.items() if _is_used(block, carrier.argument(index))}
        carrier.close()
    for name, cell in cells.items():
        cell.write(1, ends[name])
    for name, index in numbers.items():
        end, kind = ends[name], kind_of(before[name])
        joint = is_number(end) and common_kind(end, before[name])
        if joint == kind or (joint, kind) == ("f32", "f64"):
            carrier.give(1, index, functools.partial(lower, end, kind))
            result = _number(carrier.op.results[index], [before[name], end])
            after[name] = result if joint == kind else Scalar(lower(result, "f32"))
        elif name in used:
            raise TypeError(
                f"{name} is {before[name]!r} before the loop, and changes its type within it. "
                "Start with 0.0 for a float, or with zeros() for a tile"
            )
        else:
            carrier.give(0, index, functools.partial(lower, 0, kind))
    for name, cell in cells.items():
        sources = [tiles[name], bare(ends[name], loads=False)]
        for each in sources if cell.index is not None and tiles[name].dtype is i32 else ():
            if isinstance(each, Matrix):
                _bits.refuse_spilled(_bits.of(each), f"{name} in the next trip")
        after[name] = cell.read(sources)
    if stops is not False:
        flag = carrier.join("whether to stop", [False, stops])
        carrier.op.attributes[STOPS] = carrier.op.results.index(flag._value)
    trace.epoch += 1
    return after | {name: carrier.join(name, [before[name], end]) for name, end in last.items()}


def branch(condition: Scalar, arms: Sequence[Callable[[], Variables]]) -> Variables:
    """Traces both arms. Each gives the variables to merge."""
    builder, ends = current().builder, []
    carrier, location = _Carrier("scf.if", [lower(condition, "i1")], [[], []]), builder.location
    for block, arm in zip(carrier.op.regions, arms, strict=True):
        with builder.at(block):
            ends.append(arm())
            builder.location = location
            carrier.close()
    current().epoch += 1
    return {name: carrier.join(name, [each[name] for each in ends]) for name in ends[0]}


def make_while(loop: Operation) -> None:
    """Of a loop that can stop early. Until all is proved, it counts as one over its whole range."""
    index, (body,) = int(loop.attributes.pop(STOPS) or 0), loop.regions
    start, end, step, *starts = loop.operands
    test = ir.Block([ir.Value(each.type) for each in body.arguments], (), ())

    more, goes_on, following, at = ir.Value("i1"), ir.Value("i1"), ir.Value("index"), loop.location
    choice = [test.arguments[1 + index], lower(False, "i1"), more]
    test._items += [
        Operation("arith.cmpi", [test.arguments[0], end], [more], {"predicate": 2}, [], at),
        Operation("arith.select", choice, [goes_on], {}, [], at),
        Operation("scf.condition", [goes_on, *test.arguments], [], {}, [], at),
    ]
    advance = Operation("arith.addi", [body.arguments[0], step], [following], {}, [], at)
    body._items.insert(-1, advance)
    [*body._operations()][-1].operands.insert(0, following)
    loop.name, loop.operands, loop.regions = "scf.while", [start, *starts], [test, body]
    loop.results.insert(0, ir.Value("index"))
