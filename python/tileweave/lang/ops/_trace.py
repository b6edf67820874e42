"""The state of the kernel that is being turned into IR."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tileweave import ir
from tileweave.ir._nodes import Attribute, Operation
from tileweave.lang.ops._footprints import Footprint

#: On a loop that can stop early: which of its variables says so.
STOPS = "stops"


class KernelError(RuntimeError):
    """A kernel cannot be compiled, or has failed. The message starts with the line, if any."""


@dataclass
class Shared:
    """A symmetric tensor or an array of signals. The host evaluates its extents."""

    pointer: ir.Value
    extents: list[str]
    element_bytes: int


@dataclass(eq=False)
class Deal:
    """A loop over blocks()."""

    #: For each range: its number of trips, and the value that counts them.
    trips: list[Any]
    #: The kernel promises that no trip touches what another writes.
    is_independent: bool
    digits: list[ir.Value] = field(default_factory=list)
    loop: Operation = field(init=False)


@dataclass(frozen=True, eq=False)
class Access:
    """To an output or a symmetric tensor."""

    op: Operation
    tensor: ir.Value
    footprint: Footprint
    writes: bool
    is_symmetric: bool
    peer: Any
    #: Of an atomic one: "add" or "max".
    combine: str = ""
    #: A store such as `+=`, which has read its elements first.
    is_update: bool = False

    @property
    def name(self) -> str:
        return self.tensor.name or "a symmetric tensor"


@dataclass
class Trace:
    builder: ir.Builder
    # Room at the start: for what is added once all is traced, and for constants.
    entry: ir.Block
    prologue: ir.Block
    # Of a collective kernel: the rank, and the number of ranks.
    place: tuple[Any, Any] | None = None
    tensors: list[Shared] = field(default_factory=list)
    signals: list[Shared] = field(default_factory=list)
    # Numbers that must be equal on all ranks, as the extents of nothing.
    agreed: list[Shared] = field(default_factory=list)
    # How deep helpers nest here, and how many statements have run.
    depth: int = 0
    statements: Iterator[int] = field(default_factory=itertools.count)
    # The lists and the like that are older than the run-time region at hand.
    frozen: list[object] = field(default_factory=list)
    # Within a loop over blocks().
    is_dealt: bool = False
    deals: list[Deal] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    # The accesses to scratch memory.
    private: list[Access] = field(default_factory=list)
    # What block_index() and block_count() have given.
    indices: list[ir.Value] = field(default_factory=list)
    counts: list[ir.Value] = field(default_factory=list)
    # Grows whenever global memory may have changed.
    epoch: int = 0
    # What has been turned into text.
    mentioned: list[Any] = field(default_factory=list)
    # The integers that sums are made of, with what is known of each.
    summands: dict[ir.Value | None, Any] = field(default_factory=dict)
    _known: dict[tuple[Any, ...], list[ir.Value]] = field(default_factory=dict)

    @property
    def scope(self) -> object:
        """Equal for all code of one loop body or one arm."""
        return self.builder._block._scope

    @property
    def last(self) -> Operation:
        op = self.builder._block._items[-1]
        assert isinstance(op, Operation)
        return op

    def once(self, key: tuple[Any, ...], make: Callable[[], ir.Value]) -> ir.Value:
        """Reuses a value, so that equal extents are known to be equal."""
        made = self._known.setdefault(key, [])
        for value in reversed(made):
            if self.builder._sees(value):
                return value
        made.append(make())
        return made[-1]

    def pure(
        self, name: str, operands: Sequence[ir.Value], kind: str, **attributes: Attribute
    ) -> ir.Value:
        key = (name, *operands, kind, *attributes.values())
        return self.once(key, lambda: self.builder.op(name, operands, [kind], **attributes)[0])

    def constant(self, value: float, kind: str = "index") -> ir.Value:
        with self.builder.at(self.prologue):
            return self.once((repr(value), kind), lambda: self.builder.constant(value, kind))


CURRENT: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    trace = CURRENT.get(None)
    if trace is None:
        raise KernelError("this can be used only within a function that @kernel compiles")
    return trace


def parts_of(text: str) -> list[Any]:
    """Its plain pieces, and between them the run-time values that it mentions."""
    pieces = re.split("\ue000([0-9]+)\ue001", text)
    return [current().mentioned[int(x)] if at % 2 else x for at, x in enumerate(pieces)]


def described(text: str) -> str:
    return "".join(described(x._describe()) if at % 2 else x for at, x in enumerate(parts_of(text)))


class Point:
    """A place in the program, for ops that later code turns out to need."""

    def __init__(self) -> None:
        builder = current().builder
        self._gap, self._location = builder.gap(), builder.location

    @contextmanager
    def enter(self) -> Iterator[None]:
        builder = current().builder
        outer, builder.location = builder.location, self._location
        try:
            with builder.at(self._gap):
                yield
        finally:
            builder.location = outer


class Symbolic:
    """A value that exists only when the kernel runs."""

    # NumPy's scalars then leave their operators to ours.
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        raise TypeError(
            f"a {type(self).__name__} has no truth value; use where(), or any() or all()"
        )

    def _describe(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        """A mark, by which print() finds the value in any text."""
        if (trace := CURRENT.get(None)) is None:
            return self._describe()
        trace.mentioned.append(self)
        return f"\ue000{len(trace.mentioned) - 1}\ue001"

    def __format__(self, specification: str) -> str:
        if specification:
            raise TypeError(f"{self} is known only at run time, so it takes no format")
        return str(self)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            f"a {type(self).__name__} exists only at run time, so Python cannot iterate over it; "
            "use a plain `for` over a range"
        )
