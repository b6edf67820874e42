"""Writes a module in MLIR's generic form."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tileweave.ir._compiler import CompileError, Diagnostic
from tileweave.ir._nodes import Attribute, Block, Location, Operation, Value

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


def _entries(attributes: Mapping[str, Attribute]) -> str:
    return ", ".join(
        f"{key if re.fullmatch('[A-Za-z_][A-Za-z0-9_.]*', key) else quoted(key)} = {_spelt(value)}"
        for key, value in attributes.items()
        if value is not None
    )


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
            printer = _Printer() if op.name == "func.func" else self
            yield from ("  " + line for line in printer.op(op))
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
        if op.name == "func.func" and op.regions:
            ends = [each for each in op.regions[0].operations if each.name == "func.return"]
            results = _types(ends[0].operands if ends else ())
            given["function_type"] = Verbatim(f"{_types(op.regions[0].arguments)} -> {results}")
        if unknown := [value for value in op.operands if value not in self.names]:
            name = unknown[0].name or "a value"
            message = f"{op.name} uses {name}, which nothing before it defines"
            raise CompileError(
                [Diagnostic("error", op.location or Location("<module>", 0, 0), message)]
            )
        line = ", ".join(map(self.define, op.results)) + " = " * bool(op.results)
        line += f"{quoted(op.name)}({', '.join(self.names[value] for value in op.operands)})"
        for index, block in enumerate(op.regions):
            yield line + (", {" if index else " ({")
            yield from self.region(op, block)
            line = "})" if block is op.regions[-1] else "}"
        line += " ({})" * (op.name == "func.func" and not op.regions)
        line += f" {{{_entries(given)}}}" * bool(given)
        line += f" : {_types(op.operands)} -> {_types(op.results)}"
        at = op.location
        yield line + (f" loc({quoted(at.file)}:{at.line}:{at.column})" if at else "")


def print_module(attributes: Mapping[str, Attribute], module: Block) -> str:
    lines = [f"  {line}" for op in module._operations() for line in _Printer().op(op)]
    return "\n".join([f"module attributes {{{_entries(attributes)}}} {{", *lines, "}\n"])
