"""Values, ops and blocks, and the builder's methods for all but the pto ops."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from tileweave.ir._printer import DISTINCT, Verbatim, print_module, quoted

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


@dataclass(eq=False)
class Block:
    """A region's one block, or a gap within one, which `Builder.at` can fill at any time."""

    arguments: list[Value]
    _scope: _Position
    _position: _Position
    _items: list[Operation | Block] = field(default_factory=list)

    def _operations(self) -> Iterator[Operation]:
        for item in self._items:
            yield from item._operations() if isinstance(item, Block) else [item]


class CoreBuilder:
    def __init__(self, arch: str = "a3") -> None:
        self._arch = arch
        # The simulator then gives every space all the room that its tiles need.
        self._is_roomy = False
        self._module = self._block = Block([], (), ())
        #: Of the ops that are added next. Errors and findings point there.
        self.location: Location | None = None

    def __str__(self) -> str:
        return print_module(self._arch, self._module, self._is_roomy)

    @contextmanager
    def at(self, block: Block) -> Iterator[list[Value]]:
        """Adds ops to the end of `block` for a while, and gives its arguments."""
        outer, self._block = self._block, block
        try:
            yield block.arguments
        finally:
            self._block = outer

    def gap(self) -> Block:
        """Leaves room here for ops that are added later."""
        gap = Block([], self._block._scope, self._here())
        self._block._items.append(gap)
        return gap

    def function(
        self,
        name: str,
        parameters: Mapping[str, Type],
        core: str | None = None,
        distinct: bool = False,
    ) -> Block:
        """The body of a kernel, which needs no `return`. `core` is "cube" or "vector".

        `distinct` promises that what the kernel writes is reached through one argument only.
        """
        attributes: dict[str, Attribute] = {
            "sym_name": name,
            "pto.kernel_kind": self._choice("kernel_kind", core),
            DISTINCT: distinct or None,
        }
        (body,) = self._open("func.func", [], attributes, [list(parameters.values())]).regions
        for argument, argument_name in zip(body.arguments, parameters, strict=True):
            argument.name = argument_name
        return body

    def op(
        self,
        name: str,
        operands: Sequence[Value],
        results: Sequence[Type] = (),
        **attributes: Attribute,
    ) -> list[Value]:
        """Any op without regions, such as those of `arith`, and `scf.yield`."""
        return self._add(name, operands, results, attributes)

    def constant(self, value: float, kind: str = "index") -> Value:
        if kind == "f32":
            text = f"0x{struct.unpack('<I', struct.pack('<f', value))[0]:08X}"
        elif kind == "f64":
            text = f"0x{struct.unpack('<Q', struct.pack('<d', value))[0]:016X}"
        elif "f" in kind:
            text = f"{value:.17e}"
        elif value % 1 == 0:
            text = str(int(value))
        else:
            raise ValueError(f"the constant is {value}, but one of type {kind} must be an integer")
        return self.op("arith.constant", [], [kind], value=Verbatim(f"{text} : {kind}"))[0]

    def for_(
        self, start: Value, stop: Value, step: Value, carried: Sequence[Value] = ()
    ) -> tuple[Block, list[Value]]:
        """The body, which takes the counter and what is carried, and the loop's results."""
        types = [value.type for value in carried]
        loop = self._open("scf.for", [start, stop, step, *carried], {}, [[start.type, *types]])
        return loop.regions[0], self._give_results(loop, types)

    def if_(
        self, condition: Value, results: Sequence[Type] = ()
    ) -> tuple[Block, Block, list[Value]]:
        """Both arms, and the results. Here and in a loop, an empty `scf.yield` may be left out."""
        branch = self._open("scf.if", [condition], {}, [[], []])
        return branch.regions[0], branch.regions[1], self._give_results(branch, results)

    def section(self, core: str) -> Block:
        return self._open(f"pto.section.{core}", [], {}, [[]]).regions[0]

    def _here(self) -> _Position:
        return (*self._block._position, len(self._block._items))

    def _sees(self, value: Value) -> bool:
        here = self._here()
        return here[: len(value._scope)] == value._scope and value._position < here

    def _open(
        self,
        name: str,
        operands: Sequence[Value],
        attributes: Mapping[str, Attribute],
        regions: Sequence[Sequence[Type]] = (),
    ) -> Operation:
        for operand in operands:
            if not self._sees(operand):
                raise ValueError(
                    f"{operand.name or 'a value'} was made inside a run-time loop or branch, and "
                    "cannot be used outside it"
                )
        given: dict[str, Attribute] = {
            key: value for key, value in attributes.items() if value is not None
        }
        op = Operation(name, list(operands), [], given, [], self.location)
        for index, types in enumerate(regions):
            scope = (*self._here(), index)
            op.regions.append(
                Block([Value(kind, "", scope, scope) for kind in types], scope, scope)
            )
        self._block._items.append(op)
        return op

    def _give_results(self, op: Operation, types: Sequence[Type]) -> list[Value]:
        """For the op that was added last."""
        after = (*self._block._position, len(self._block._items) - 0.5)
        op.results = [Value(kind, "", self._block._scope, after) for kind in types]
        return op.results

    def _add(
        self,
        name: str,
        slots: Sequence[Value | Sequence[Value] | None],
        results: Sequence[Type],
        attributes: Mapping[str, Attribute],
        segmented: bool = False,
    ) -> list[Value]:
        groups = [[slot] if isinstance(slot, Value) else list(slot or []) for slot in slots]
        if segmented:
            sizes = self._integers("array<i32: {}>", [len(group) for group in groups])
            attributes = {**attributes, "operandSegmentSizes": sizes}
        op = self._open(name, [value for group in groups for value in group], attributes)
        return self._give_results(op, results)

    @staticmethod
    def _choice(kind: str, case: str | None) -> Verbatim | None:
        if case is not None and not case.replace("_", "").isalnum():
            raise ValueError(f"{kind} is {case!r}, but must be the name of one of its cases")
        return None if case is None else Verbatim(f"#pto<{kind} {case}>")

    @staticmethod
    def _verbatim(text: str | None) -> Verbatim | None:
        return None if text is None else Verbatim(text)

    @staticmethod
    def _symbol(name: str) -> Verbatim:
        return Verbatim("@" + quoted(name))

    @staticmethod
    def _integers(form: str, values: Sequence[int]) -> Verbatim:
        return Verbatim(form.format(", ".join(str(int(value)) for value in values)))
