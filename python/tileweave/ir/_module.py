"""Reads, walks, edits, verifies and compiles a module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tileweave.ir._compiler import CompileError, Diagnostic, located, run_compiler
from tileweave.ir._nodes import Attribute, Block, Location, Operation, Value
from tileweave.ir._ops import Ops
from tileweave.ir._printer import Verbatim


class Builder(Ops):
    """A module. It has a method that appends each pto op, and `str` gives the text."""

    def walk(self, name: str | None = None) -> list[Operation]:
        """All ops, or those of that name, each before those within it."""
        return [op for op in self._module._descendants() if name in (None, op.name)]

    @contextmanager
    def before(self, op: Operation) -> Iterator[None]:
        """Adds ops just before `op` for a while, at its location."""
        op._before = op._before or Block([], op._scope, (*op._position, -1))
        with self._beside(op, op._before):
            yield

    @contextmanager
    def after(self, op: Operation) -> Iterator[None]:
        """The same, after `op` and what has been added there."""
        op._after = op._after or Block([], op._scope, (*op._position[:-1], op._position[-1] + 0.5))
        with self._beside(op, op._after):
            yield

    def erase(self, op: Operation) -> None:
        """By the time the module is printed, nothing may use its results."""
        op._is_erased = True

    def replace_uses(self, old: Value, new: Value) -> None:
        """In all ops that come after `new`, so that it may be computed from `old`."""
        for op in self._module._descendants():
            if old in op.operands and new._position < op._position:
                op.operands[:] = [new if each is old else each for each in op.operands]

    def verify(self, flags: Sequence[str] = ()) -> None:
        """Raises CompileError, with the location of each fault."""
        self.compile(["--verify-only", *flags])

    def compile(self, flags: Sequence[str] = ()) -> str:
        """What `tileweave compile` writes with these flags: C++ by default. Raises CompileError."""
        text = str(self)
        try:
            return str(run_compiler(text.encode(), "<module>", flags).get("output", ""))
        except CompileError as error:
            raise CompileError([_at_its_op(each, text) for each in error.diagnostics]) from None

    @contextmanager
    def _beside(self, op: Operation, gap: Block) -> Iterator[None]:
        outer, self.location = self.location, op.location
        try:
            with self.at(gap):
                yield
        finally:
            self.location = outer

    def _adopt(self, ops: list[dict[str, Any]], values: list[Value], name: str) -> None:
        for each in ops:
            # The printer adds these again, and until then ops can be appended.
            if each["name"] in ("func.return", "scf.yield") and not each["operands"]:
                continue
            self.location = each["location"] and located(name, *each["location"])
            types = [[kind for kind, _ in arguments] for arguments, _ in each["regions"]]
            types += [[]] * (each["name"] == "scf.if" and len(types) == 1)
            op = self._open(
                each["name"], [values[i] for i in each["operands"]], _attributes(each), types
            )
            for block, (arguments, inner) in zip(op.regions, each["regions"], strict=False):
                values += _named(block.arguments, arguments)
                with self.at(block):
                    self._adopt(inner, values, name)
            values += _named(
                self._give_results(op, [kind for kind, _ in each["results"]]), each["results"]
            )
        self.location = None


def _at_its_op(fault: Diagnostic, text: str) -> Diagnostic:
    """The parser names a line of the text, which ends with the location of its op."""
    file, line, _ = fault.location
    printed = "".join(text.split("\n")[line - 1 : line]) if file == "<module>" else ""
    if found := re.search(r' loc\("(.*)":(\d+):(\d+)\)$', printed):
        name = unquote(found[1].replace("%", "%25").replace("\\", "%"))
        return fault._replace(location=Location(name, int(found[2]), int(found[3])))
    return fault


def _attributes(op: dict[str, Any]) -> dict[str, Attribute]:
    return {
        key: Verbatim(value[0]) if isinstance(value, list) else value
        for key, value in op["attributes"].items()
    }


def _named(values: list[Value], described: list[list[str]]) -> list[Value]:
    for value, (_, name) in zip(values, described, strict=True):
        value.name = name
    return values


def parse(source: str | bytes, name: str = "<string>") -> Builder:
    """Of text or bytecode. Raises CompileError for its syntax; `verify` checks the rest."""
    data = source.encode() if isinstance(source, str) else source
    top = run_compiler(data, name, ["--emit-tree"])["tree"]
    module = Builder()
    module.attributes = _attributes(top)
    module._adopt(top["regions"][0][1], [], name)
    return module


def load(path: str | PathLike[str]) -> Builder:
    """`parse`, for a file."""
    return parse(Path(path).read_bytes(), str(path))
