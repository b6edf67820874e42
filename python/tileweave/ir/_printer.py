"""Writes a module in MLIR's generic form."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tileweave.ir._nodes import Attribute, Block, Operation, Value

#: On a function, this stands for `llvm.noalias` on each pointer that it takes in the end.
DISTINCT = "distinct"


class Verbatim(str):
    """An attribute that is spelt already."""


def quoted(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    return (
        '"'
        + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
        + '"'
    )


def _spelt(value: Attribute) -> str:
    if isinstance(value, str):
        return value if isinstance(value, Verbatim) else quoted(value)
    return str(value).lower() if isinstance(value, bool) else f"{value} : i64"


def _types(values: Iterable[Value]) -> str:
    return "(" + ", ".join(str(value.type) for value in values) + ")"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def define(self, value: Value) -> str:
        stem = name = re.sub(r"^\d+|\W", "", value.name, flags=re.ASCII)
        while not name or name in self.taken:
            name = f"{stem}_{next(self.counters[stem])}".lstrip("_" * (not stem))
        self.taken.add(name)
        self.names[value] = f"%{name}"
        return self.names[value]

    def region(self, owner: Operation, block: Block) -> Iterator[str]:
        if block.arguments:
            yield f"^bb0({', '.join(f'{self.define(a)}: {a.type}' for a in block.arguments)}):"
        ops = list(block._operations())
        for op in ops:
            yield from ("  " + line for line in self.op(op))
        end = {"func": "func.return", "scf": "scf.yield"}.get(owner.name.split(".")[0])
        if end and not (ops and ops[-1].name in (end, "scf.condition")):
            yield f'  "{end}"() : () -> ()'

    def op(self, op: Operation) -> Iterator[str]:
        given = dict(op.attributes)
        if op.name == "func.func" and given.pop(DISTINCT, False):
            marks = (
                "{llvm.noalias}" if str(each.type).startswith("!pto.ptr") else "{}"
                for each in op.regions[0].arguments
            )
            given["arg_attrs"] = Verbatim(f"[{', '.join(marks)}]")
        attributes = [f"{key} = {_spelt(value)}" for key, value in given.items()]
        if op.name == "func.func":
            attributes.append(f"function_type = {_types(op.regions[0].arguments)} -> ()")
        line = ", ".join(map(self.define, op.results)) + " = " * bool(op.results)
        line += f"{quoted(op.name)}({', '.join(self.names[value] for value in op.operands)})"
        for index, block in enumerate(op.regions):
            yield line + (", {" if index else " ({")
            yield from self.region(op, block)
            line = "})" if block is op.regions[-1] else "}"
        line += f" {{{', '.join(attributes)}}}" * bool(attributes)
        line += f" : {_types(op.operands)} -> {_types(op.results)}"
        at = op.location
        yield line + (f" loc({quoted(at.file)}:{at.line}:{at.column})" if at else "")


def print_module(arch: str | None, module: Block) -> str:
    lines = [f"  {line}" for op in module._operations() for line in _Printer().op(op)]
    attributes = f"pto.target_arch = {quoted(arch)}" if arch else ""
    return "\n".join([f"module attributes {{{attributes}}} {{", *lines, "}\n"])
