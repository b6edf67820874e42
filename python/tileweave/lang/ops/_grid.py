"""Ranges, and the blocks among which their trips are dealt out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from tileweave import ir
from tileweave.lang.ops._scalars import Index, Scalar, as_index, ceiling_of, combine, require
from tileweave.lang.ops._trace import Symbolic, current

_Item = TypeVar("_Item")


@dataclass(frozen=True, eq=False)
class Range(Symbolic):
    """What `range` gives if a bound is known only at run time."""

    start: Index
    stop: Index
    step: Index

    @classmethod
    def of(cls, *given: Any) -> Range:
        bounds = [as_index(each, "a bound of the range") for each in given]
        if not 1 <= len(bounds) <= 3:
            raise TypeError(f"range takes 1 to 3 arguments, not {len(bounds)}")
        start, stop, step = [0] * (len(bounds) == 1) + bounds + [1] * (len(bounds) < 3)
        if isinstance(step, Scalar):
            require(step > 0, "a step that is computed must be positive")
            step = combine("max", step, 1)
        require(step != 0, "the step of a range cannot be 0")
        return cls(start, stop, step)

    def is_empty(self) -> bool:
        """Whether it is known to be."""
        start, stop, step = self.start, self.stop, self.step
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            return not range(start, stop, step)
        return False

    def trips(self) -> Any:
        sign = -1 if isinstance(self.step, int) and self.step < 0 else 1
        return ceiling_of(combine("max", sign * (self.stop - self.start), 0), sign * self.step)


@dataclass(frozen=True, eq=False)
class Blocks(Symbolic):
    ranges: list[Range]
    is_independent: bool


def as_range(given: Any) -> Range | None:
    if isinstance(given, range):
        return Range(given.start, given.stop, given.step)
    return given if isinstance(given, Range) else None


def blocks(*ranges: range, independent: bool = False) -> Iterable[Any]:
    """All combinations of the ranges, dealt out to the blocks in turn. The last varies fastest.

    `independent` promises that no trip touches what another writes, where that cannot be proved.
    """
    if not isinstance(independent, bool):
        raise TypeError(f"independent is {independent!r}, but must be True or False")
    checked = [each for each in map(as_range, ranges) if each is not None]
    if not ranges or len(checked) < len(ranges):
        raise TypeError(f"blocks() takes one or more ranges, not {ranges}")
    return Blocks(checked, independent)


def unroll(items: Iterable[_Item]) -> tuple[_Item, ...]:
    """Makes a loop over a constant range run while the kernel is compiled."""
    if isinstance(items, Range):
        raise TypeError("only a range with constant bounds can be unrolled")
    return tuple(items)


def _identity(op: str, least: int) -> Scalar:
    return Scalar(current().builder.op(f"tile.{op}", [], ["index"])[0], least, (1 << 31) - 1)


def own_share(trips: Index) -> Range:
    """The trips that are dealt to this block."""
    return Range(_identity("block_index", 0), trips, _identity("block_count", 1))


def _asked(op: str, least: int, among: list[ir.Value]) -> Scalar:
    value = current().once((op,), lambda: _identity(op, least)._value)
    among.append(value)
    return Scalar(value, least, (1 << 31) - 1)


def block_index() -> Any:
    return _asked("block_index", 0, current().indices)


def block_count() -> Any:
    return _asked("block_count", 1, current().counts)


def phase(name: str) -> None:
    """From here on, the block's time counts for this name. `tileweave op bench` shows the sums."""
    if not isinstance(name, str) or not 0 < len(name) <= 60 or not name.isprintable():
        raise ValueError(f"the name is {name!r}, but must be a constant text of 1 to 60 characters")
    builder = current().builder
    builder.op("tile.phase", [], label=name)
