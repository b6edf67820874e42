"""The paths, such as `config.sizes[0]`, that a function's bytecode follows from its variables."""

import dis
import functools
import keyword
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from tileweave.lang.front._source import codes_in

#: Each step is the Python for it, with {} for what it starts from: "{}.a", "{}[0]", "len({})"
#: or "{}(0)". But "@name" indexes by that global.
Path = tuple[str, ...]

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CALLS = ("CALL", "CALL_FUNCTION", "CALL_METHOD")
_FILLERS = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")
# The methods whose calls with constants are steps.
_QUERIES = ("{}.size", "{}.numel", "{}.dim", "{}.get")


class Mentions(NamedTuple):
    #: With the global or the variable of a closure that each starts from.
    named: list[tuple[str, Path]]
    #: Those that start with an attribute of anything else. A string may name one too.
    loose: set[Path]


def naming(text: object) -> list[Path]:
    is_name = isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
    return [(f"{{}}.{text}",)] * is_name


def _step_at(steps: Sequence[dis.Instruction], at: int, path: list[str]) -> tuple[str, int] | None:
    """An index or a call that goes on with the path, and the number of its instructions."""
    end = at
    while steps[end].opname == "LOAD_CONST" and type(steps[end].argval) in (int, float, str):
        end += 1
    given = ", ".join(repr(step.argval) for step in steps[at:end])
    if path[0] and path[-1] in _QUERIES and steps[end].opname in _CALLS:
        found = f"{{}}({given})" if steps[end].argval == end - at else None
    elif path[0] and steps[at].opname == "LOAD_GLOBAL":
        end = at + 1
        found = f"@{steps[at].argval}" if steps[end].opname == "BINARY_SUBSCR" else None
    else:
        found = f"{{}}[{given}]" if end == at + 1 and steps[end].opname == "BINARY_SUBSCR" else None
    if not found or set("{}") & set(given) or any(x.is_jump_target for x in steps[at : end + 1]):
        return None
    return found, end + 1 - at


def _paths(code: CodeType, outer: tuple[str, ...]) -> Iterator[list[str]]:
    """Each begins with a name, or with nothing, and goes on growing after it is given."""
    steps = [x for x in dis.get_instructions(code) if x.is_jump_target or x.opname not in _FILLERS]
    path: list[str] = []
    callee: list[str] = []
    resume = 0
    for at, step in enumerate(steps):
        if at < resume:
            continue
        if step.is_jump_target:
            path = []
        if path and (found := _step_at(steps, at, path)):
            path.append(found[0])
            resume = at + found[1]
            if step.opname == "LOAD_GLOBAL":
                yield [step.argval]
        elif step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_DEREF" and step.argval in outer):
            callee, path = path, [step.argval]
            yield path
        elif step.opname in _ATTRIBUTES:
            if not path:
                callee, path = [], [""]
                yield path
            path.append(f"{{}}.{step.argval}")
        else:
            if path and callee == ["len"] and step.opname in _CALLS:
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
