"""The paths, such as `config.sizes[0]`, that a function's bytecode follows from its variables."""

from __future__ import annotations

import dis
import functools
import keyword
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from tileweave.lang._source import codes_in

#: Each step is the Python for it, with {} for what it starts from: "{}.a", "{}[0]" or "len({})".
Path = tuple[str, ...]

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")


class Mentions(NamedTuple):
    #: With the global or the variable of a closure that each starts from.
    named: list[tuple[str, Path]]
    #: Those that start with an attribute of anything else. A string may name one too.
    loose: set[Path]


def naming(text: object) -> list[Path]:
    is_name = isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
    return [(f"{{}}.{text}",)] * is_name


def _paths(code: CodeType, outer: tuple[str, ...]) -> Iterator[list[str]]:
    """Each begins with a name, or with nothing, and goes on growing after it is given."""
    steps = list(dis.get_instructions(code))
    path: list[str] = []
    callee: list[str] = []
    skips = False
    for step, following in zip(steps, [*steps[1:], steps[-1]], strict=True):
        if step.is_jump_target:
            path = []
        if step.opname in _FILLERS:
            continue
        is_key = step.opname == "LOAD_CONST" and type(step.argval) in (int, str)
        if skips:
            skips = False
        elif step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in outer):
            callee, path = path, [step.argval]
            yield path
        elif step.opname in _ATTRIBUTES:
            if not path:
                callee, path = [], [""]
                yield path
            path.append(f"{{}}.{step.argval}")
        elif path and is_key and following.opname == "BINARY_SUBSCR":
            skips = not following.is_jump_target and not set("{}") & set(str(step.argval))
            path += [f"{{}}[{step.argval!r}]"] * skips
            path = path if skips else []
        else:
            if path and callee == ["len"] and step.opname in ("CALL", "CALL_FUNCTION"):
                path += ["len({})"] * (step.argval == 1)
            path = []


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    paths = [path for each in codes_in(code) for path in list(_paths(each, code.co_freevars))]
    loose = {tuple(steps) for name, *steps in paths if not name}
    for constant in (constant for each in codes_in(code) for constant in each.co_consts):
        for part in constant if isinstance(constant, tuple) else [constant]:
            loose.update(naming(part))
    # The other names are those of tools that rewrite code, as pytest does.
    named = [(name, tuple(steps)) for name, *steps in paths if name.isidentifier()]
    return Mentions(list(dict.fromkeys(named)), loose)
