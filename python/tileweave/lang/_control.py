"""Run-time loops and branches, and how Python's variables pass through them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tileweave import ir
from tileweave.lang import _bits, _products, _reshaping
from tileweave.lang._dtypes import i32
from tileweave.lang._functions import Range
from tileweave.lang._origins import Origin
from tileweave.lang._scalars import (
    Scalar,
    bounds,
    common_kind,
    is_number,
    kind_of,
    lower,
    of_kind,
    origin_of,
    require,
    stored_as,
)
from tileweave.lang._storage import Shape, allocate, moved, tile_type, type_of
from tileweave.lang._tensors import Tensor
from tileweave.lang._trace import Deal, Loop, Point, current
from tileweave.lang._values import Operand, Tile

Variables = dict[str, Any]


@dataclass(frozen=True)
class Lost:
    """In the place of a variable that has no value here."""

    reason: str


def _as_tile(value: Any) -> Tile | None:
    # A window that can change is not the same as what it holds now.
    if isinstance(value, Tensor) and value._role != "input":
        return None
    try:
        return value._tile() if isinstance(value, Operand) else None
    except ValueError:
        return None


class _Cell:
    """The buffer of a variable that holds a tile. It is made only if something reads it."""

    def __init__(self, name: str, like: Tile, home: Point, siblings: set[ir.Value]) -> None:
        self._name, self._like, self._home = name, like, home
        # The buffers that change at the same time as this one.
        self._siblings = siblings
        self._buffer: ir.Value | None = None
        self._writes: list[tuple[Any, Point, Point]] = []
        rows, cols = like.shape
        self._valid: Shape = (cols, rows) if like._is_column else (rows, cols)

    def buffer(self) -> ir.Value | None:
        return self._buffer

    def read(self, sources: Sequence[Any] = ()) -> Tile:
        """It holds one of the `sources`; or without them, anything."""
        like = self._like
        tile = Tile(
            like.dtype,
            like.shape,
            like._room,
            lambda space: self._make() if space == "vec" else None,
        )
        tile._is_flat = like._is_flat
        if like.dtype is i32 and all(getattr(each, "dtype", None) is i32 for each in sources):
            natural = _bits.of(like).natural or i32
            anything = _bits.Bits(*_bits.range_of(natural), natural)
            tile._bits = _bits.chosen(sources) if sources else anything
        return tile

    def write(self, value: Any, stage: Point, commit: Point) -> None:
        """All cells read their sources at `stage`, before any changes at `commit`."""
        self._writes.append((value, stage, commit))
        if self._buffer is not None:
            self._make()

    def _make(self) -> ir.Value:
        like = self._like
        if self._buffer is None:
            with self._home.enter():
                room = (1, like._room[0]) if like._is_column else like._room
                self._buffer = allocate(
                    tile_type("vec", like.dtype, self._valid, room), self._valid
                )
            self._buffer.name = self._name
            self._siblings.add(self._buffer)
        while self._writes:
            value, stage, commit = self._writes.pop()
            with stage.enter():
                source = self._checked(value)._place("vec")
                if source in self._siblings and source is not self._buffer:
                    source = moved(source, type_of(source), self._valid)
            if source is not self._buffer:
                with commit.enter():
                    current().builder.tmov(source, self._buffer)
        return self._buffer

    def _checked(self, value: Any) -> Tile:
        tile, like = _as_tile(value), self._like
        message = (
            f"{self._name} is {like} on one path and {value!r} on another, but must keep its type "
            "and shape"
        )
        if tile is None or tile.dtype is not like.dtype or tile._is_column != like._is_column:
            raise TypeError(message)
        for extent, wanted in zip(tile.shape, like.shape, strict=True):
            require(extent == wanted, message)
        return _reshaping.broadcast(tile, like.shape, like._room)


class _Sums:
    """The variables to which a region only adds products, so that they stay in accumulators."""

    def __init__(self, variables: Mapping[str, Any], names: Collection[str]) -> None:
        self._claimed: dict[str, tuple[ir.Value, Tile]] = {}
        for name in names:
            value = variables.get(name)
            if isinstance(value, Tile) and (sums := _products.claim_sums(value)):
                sums.name = name
                self._claimed[name] = sums, value

    def __contains__(self, name: str) -> bool:
        return name in self._claimed

    def fresh(self) -> Variables:
        return {
            name: Tile._holding(sums, like.dtype, like.shape, like._room)
            for name, (sums, like) in self._claimed.items()
        }

    def check(self, variables: Mapping[str, Any]) -> None:
        for name, (sums, like) in self._claimed.items():
            if (
                not isinstance(variables[name], Tile)
                or variables[name]._places.get("acc") is not sums
            ):
                raise TypeError(
                    f"{name} is {like}, so each product that is added to it needs that type, and "
                    "slices of the same sizes"
                )


def _merged(value: ir.Value, kind: str, sources: Sequence[Any]) -> Scalar:
    result = of_kind(value, kind, Origin.of(None, list(map(origin_of, sources))))
    result._is_pattern = any(getattr(each, "_is_pattern", False) for each in sources)
    return result


def _itself(value: ir.Value) -> ir.Value:
    return value


def _is_used(block: ir.Block, value: ir.Value) -> bool:
    return any(
        value in op.operands or any(_is_used(inner, value) for inner in op.regions)
        for op in block._operations()
    )


def loop(
    over: Range,
    before: Mapping[str, Any],
    assigned: Collection[str],
    summed: Collection[str],
    body: Callable[[Any, Variables], Variables],
    deal: Deal | None,
) -> Variables:
    """Traces `body` once. It takes the counter and the assigned variables, and gives those back."""
    trace, builder = current(), current().builder
    backwards = isinstance(over.step, int) and over.step < 0
    first, stop, step = (0, over.trips(), 1) if backwards else (over.start, over.stop, over.step)
    sums = _Sums(before, summed)
    numbers = [name for name in assigned if is_number(before.get(name))]
    tiles = {
        name: tile
        for name in assigned
        if name not in sums and (tile := _as_tile(before.get(name))) is not None
    }
    siblings: set[ir.Value] = set()
    home = Point()
    cells = {name: _Cell(name, tile, home, siblings) for name, tile in tiles.items()}
    entry = Point(), Point()
    for name, cell in cells.items():
        cell.write(tiles[name], *entry)
    starts = [lower(before[name], kind_of(before[name])) for name in numbers]
    limits, ahead = (lower(first), lower(stop), lower(step)), builder.gap()
    block, results = builder.for_(*limits, starts)
    if deal is not None:
        deal.loop = trace.last
        trace.deals.append(deal)
        held = [
            *zip(numbers * 2, [*block.arguments[1:], *results], strict=True),
            *((name, buffer) for name, (buffer, _) in sums._claimed.items()),
        ]
        deal.carried += [(name, functools.partial(_itself, value)) for name, value in held]
        deal.carried += [(name, cell.buffer) for name, cell in cells.items()]
    lost = {
        name: Lost(
            "is assigned in a run-time loop, which carries only the numbers and tiles that "
            "variables held before it"
        )
        for name in assigned
    }
    after: Variables = dict(lost)
    location = builder.location
    with builder.at(block) as (induction, *carried):
        least = bounds(first)[0]
        counter = Scalar(induction, least, max(bounds(stop)[1] - 1, least))
        trace.loops.append(
            Loop(
                ahead,
                lambda: trace.pure("arith.divsi", [lower(counter - first), limits[2]], "index"),
            )
        )
        inside = lost | sums.fresh() | {name: cell.read() for name, cell in cells.items()}
        for name, value in zip(numbers, carried, strict=True):
            inside[name] = _merged(value, kind_of(before[name]), [before[name]])
        ends = body(over.start + counter * over.step if backwards else counter, inside)
        trace.loops.pop()
        builder.location = location
        sums.check(ends)
        back = Point(), Point()
        for name, cell in cells.items():
            cell.write(ends[name], *back)
        yielded, narrowed = [], []
        for name, argument, result in zip(numbers, carried, results, strict=True):
            argument.name, end, kind = name, ends[name], kind_of(before[name])
            joint = is_number(end) and common_kind(end, before[name])
            if joint == kind or (joint, kind) == ("f32", "f64"):
                after[name] = _merged(result, kind, [before[name], end])
                after[name]._origin = replace(after[name]._origin, is_carried=True)
                yielded.append(lower(end, kind))
                narrowed += [name] * (joint != kind)
            elif _is_used(block, argument):
                raise TypeError(
                    f"{name} is {before[name]!r} before the loop, and changes its type within it. "
                    "Start with 0.0 for a float, or with zeros() for a tile"
                )
            else:
                yielded.append(argument)
        builder.op("scf.yield", yielded)
    trace.epoch += 1
    after |= {name: Scalar(lower(after[name], "f32")) for name in narrowed}
    for name, cell in cells.items():
        if cell.buffer() is not None and tiles[name].dtype is i32:
            for each in filter(lambda x: isinstance(x, Tile), (tiles[name], ends[name])):
                _bits.refuse_spilled(_bits.of(each), f"{name} in the next trip")
        after[name] = cell.read([tiles[name], ends[name]])
    return after | sums.fresh()


def branch(
    condition: Scalar,
    before: Mapping[str, Any],
    summed: Collection[str],
    arms: Sequence[Callable[[Variables], Variables]],
) -> Variables:
    """Traces both arms. Each takes the variables that differ in it, and gives those to merge."""
    trace, builder = current(), current().builder
    sums, holds, home = _Sums(before, summed), lower(condition, "i1"), Point()
    blocks = builder.if_(holds)[:2]
    op, location, ends = trace.last, builder.location, []
    for block, arm in zip(blocks, arms, strict=True):
        with builder.at(block):
            variables = arm(sums.fresh())
            builder.location = location
            sums.check(variables)
            ends.append((block, variables, (Point(), Point())))
    after: Variables = {}
    numbers = {}
    for name in ends[0][1]:
        values = [variables[name] for _, variables, _ in ends]
        after[name] = Lost(
            "is assigned in a run-time branch, so it needs a number on both paths, or a tile on "
            "both"
        )
        if values[0] is values[1]:
            after[name] = values[0]
        elif all(map(is_number, values)):
            numbers[name] = common_kind(*values)
    for block, variables, _ in ends:
        with builder.at(block):
            builder.op(
                "scf.yield", [lower(variables[name], kind) for name, kind in numbers.items()]
            )
    results = builder._give_results(op, list(map(stored_as, numbers.values())))
    for (name, kind), result in zip(numbers.items(), results, strict=True):
        after[name] = _merged(result, kind, [variables[name] for _, variables, _ in ends])
    for name in ends[0][1]:
        values = [variables[name] for _, variables, _ in ends]
        if (
            name in sums
            or values[0] is values[1]
            or not all(isinstance(value, Operand) for value in values)
        ):
            continue
        with ends[0][2][0].enter():
            like = _as_tile(values[1 if values[1] is before.get(name) else 0])
        if like is not None:
            cell = _Cell(name, like, home, set())
            for value, (_, _, points) in zip(values, ends, strict=True):
                cell.write(value, *points)
            after[name] = cell.read(values)
    trace.epoch += 1
    return after | sums.fresh()
