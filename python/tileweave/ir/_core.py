"""The builder's methods for all but the pto ops."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tileweave.ir._nodes import Attribute, Block, Location, Operation, Type, Value, _Position
from tileweave.ir._printer import DISTINCT, Verbatim, print_module, quoted


class CoreBuilder:
    def __init__(self, arch: str | None = "a3") -> None:
        # None is for the tile dialect.
        self.attributes: dict[str, Attribute] = {"pto.target_arch": arch} if arch else {}
        self._is_pto = arch is not None
        self._module = self._block = Block([], (), ())
        #: Of the ops that are added next. Errors and findings point there.
        self.location: Location | None = None

    def __str__(self) -> str:
        return print_module(self.attributes, self._module)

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
            "pto.entry": self._unit(self._is_pto),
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
        op = Operation(
            name, list(operands), [], given, [], self.location, self._block._scope, self._here()
        )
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
    def _unit(is_set: bool) -> Verbatim | None:
        return Verbatim("unit") if is_set else None

    @staticmethod
    def _texts(texts: Sequence[str]) -> Verbatim:
        return Verbatim(f"[{', '.join(map(quoted, texts))}]")

    @staticmethod
    def _symbol(name: str) -> Verbatim:
        return Verbatim("@" + quoted(name))

    @staticmethod
    def _integers(form: str, values: Sequence[int]) -> Verbatim:
        return Verbatim(form.format(", ".join(str(int(value)) for value in values)))
