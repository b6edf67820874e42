"""All that a kernel's Python can read besides its arguments, and a quick test that it is as it was.

The walk follows names through the bytecode, so it also covers lambdas and what only some constants
reach. It may find more than is read, which costs at most a needless compilation.
"""

from __future__ import annotations

import array
import ast
import dis
import functools
import inspect
import keyword
import operator
import os
import sys
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tileweave.lang import _source
from tileweave.lang._dtypes import DType

_MISSING = object()
# Their repr says all about them, and they never change.
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, DType)
# With these, code can read attributes that it does not name.
_REFLECTION = {"getattr", "vars", "asdict", "astuple", "replace", "attrgetter"}
# Where objects of Python's library and of PyTorch keep the code that they call.
_DELEGATES = ("__wrapped__", "__func__", "func", "args", "keywords", "fget", "forward")


def _is_library(module: Any) -> bool:
    parts = str(module).split(".")
    return parts[0] in ("numpy", "torch", *sys.stdlib_module_names) or _is_ours(parts)


def _is_ours(module: list[str]) -> bool:
    return module[:2] == ["tileweave", "lang"]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


def _get(owner: Any, name: str) -> Any:
    try:
        return os.environ.get(name, _MISSING) if owner is os.environ else getattr(owner, name)
    except Exception:
        return _MISSING


def _contents(data: Any) -> object:
    if isinstance(data, np.ndarray):
        return data.dtype, data.shape, data.tobytes()
    is_readable = not getattr(data, "is_meta", False)
    return bytes(data) if isinstance(data, bytearray) else is_readable and repr(data.tolist())


def _has_items(container: Any, items: tuple[Any, ...]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


@functools.lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[list[tuple[str, ...]], set[str]]:
    """Each chain such as `a.b.c` that starts outside it, and the other attributes and strings."""
    chains: list[list[str]] = []
    words: set[str] = set()
    for each in _source.codes_in(code):
        chain = None
        for step in dis.get_instructions(each):
            chain = None if step.is_jump_target else chain
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                (words.add if chain is None else chain.append)(step.argval)
            elif step.opname == "LOAD_GLOBAL" or (
                step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
            ):
                chains.append(chain := [step.argval])
            elif step.opname != "EXTENDED_ARG":
                chain = None
        for constant in each.co_consts:
            parts = constant if isinstance(constant, tuple) else [constant]
            words.update(part for part in parts if isinstance(part, str))
    # The other names are those of tools that rewrite code, as pytest does.
    return [chain for chain in dict.fromkeys(map(tuple, chains)) if chain[0].isidentifier()], words


def _text_of(function: FunctionType) -> str:
    if (definition := _source.definition_of(function)) is not None:
        return ast.unparse(definition)
    return repr(
        [
            (each.co_code, each.co_names, list(filter(_is_plain, each.co_consts)))
            for each in _source.codes_in(function.__code__)
        ]
    )


class Reads:
    def __init__(self, kernel: FunctionType, *constants: Any) -> None:
        #: The same in every process in which all has the same value.
        self.facts: list[object] = []
        self._texts: set[str] = set()
        # What has no description.
        self._opaque: list[object] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._tests: dict[str, None] = {}
        self._terms: dict[str, Any] = {}
        # The objects that code gets hold of, with the attributes that have been followed.
        self._objects: list[tuple[Any, set[str]]] = []
        self._words: set[str] = set()
        self._reflects = False
        self._work = deque(constants)
        self._body(kernel)
        while self._work:
            while self._work:
                self._visit(self._work.popleft())
            for owner, done in self._objects:
                self._attributes(owner, done)
        #: A checksum of the kernel and its helpers.
        self.code = zlib.crc32(repr(sorted(self._texts)).encode())
        tests = " and ".join(self._tests) or "True"
        exec(f"def test():\n try: return {tests}\n except Exception: return False", self._terms)
        self.are_unchanged: Callable[[], bool] = self._terms["test"]

    def key(self) -> object:
        """Equal if a kernel compiles alike, for as long as this object lives."""
        return *self.facts, *map(id, self._opaque)

    def _test(self, form: str, *terms: Any) -> None:
        names = [repr(term) if type(term) is str else f"v{id(term)}" for term in terms]
        self._terms |= zip(names, terms, strict=True)
        self._tests[form.format(*names)] = None

    def _body(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        self._texts.add(text := _text_of(function))
        self.facts.append(text)
        self._opaque.append(code)
        chains, words = _mentions(code)
        self._words |= words
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, *attributes in chains:
            self._reflects |= not _REFLECTION.isdisjoint([name, *attributes])
            if name in cells:
                value = self._attribute(cells[name], "cell_contents")
            elif (value := names.get(name, _MISSING)) is _MISSING:
                self._test("{} not in {}", name, names)
            else:
                self._test("{}[{}] is {}", names, name, value)
            self.facts.append(name)
            while attributes and value is not _MISSING and not _is_plain(value):
                if isinstance(value, ModuleType) and _is_ours(value.__name__.split(".")):
                    break
                value = self._attribute(value, attributes.pop(0))
            self._words.update(attributes if not isinstance(value, ModuleType) else ())
            self._work.append(value)

    def _attribute(self, owner: Any, name: str) -> Any:
        """Guards it, and gives what is to be followed."""
        if owner is os.environ and hasattr(owner, name):
            return owner
        value, access = _get(owner, name), f"{{}}.{name}"
        if owner is os.environ or value is _MISSING:
            self._test("{}({}, {}) == {}", _get, owner, name, value)
        elif _get(owner, name) is value:
            self._test(access + " is {}", owner, value)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._test(access + " == {}", owner, value)
        elif _is_plain(value):
            self._test(f"repr({access}) == {{}}", owner, repr(value))
        else:
            # It is made anew each time, from what its owner holds.
            return owner, inspect.getattr_static(owner, name, None)
        return value

    def _attributes(self, owner: Any, done: set[str]) -> None:
        own = getattr(owner, "__dict__", ()) if not isinstance(owner, type | ModuleType) else ()
        names = {*self._words, *_DELEGATES * callable(owner), *(own if self._reflects else ())}
        if isinstance(owner, property):
            names.add("fget")
        for name in sorted(names - done):
            done.add(name)
            is_name = name.isidentifier() and not keyword.iskeyword(name)
            is_wanted = self._reflects or owner is os.environ or _get(owner, name) is not _MISSING
            if is_name and is_wanted and (value := self._attribute(owner, name)) is not _MISSING:
                self.facts.append(name)
                self._work.append(value)

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self.facts.append(repr(value))
            self._words.update([value] if isinstance(value, str) else [])
            return
        if id(value) in self._seen:
            self.facts.append(self._seen[id(value)][0])
            return
        self._seen[id(value)] = len(self._seen), value
        self.facts.append(type(value).__qualname__)
        torch = sys.modules.get("torch")
        if value is os.getenv:
            self._work.append(os.environ)
        elif isinstance(value, FunctionType) and not _is_library(value.__module__):
            parts = [self._attribute(value, f"__{name}__") for name in ("defaults", "kwdefaults")]
            self._attribute(value, "__code__")
            self._work += parts
            self._body(value)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self.facts.append(value.__name__)
            self._work += value.__self__, getattr(value, "__func__", None)
        elif isinstance(value, (np.ndarray, bytearray, array.array, getattr(torch, "Tensor", ()))):
            self.facts.append(contents := _contents(value))
            self._test("{}({}) == {}", _contents, value, contents)
        elif isinstance(value, Mapping | tuple | list | set | frozenset | deque):
            self._container(value)
        else:
            self._object(value)

    def _container(self, value: Any) -> None:
        if value is os.environ or not _is_library(type(value).__module__):
            self._objects.append((value, set()))
        if value is os.environ:
            return
        for view in ["{}", "{}.values()"] if isinstance(value, Mapping) else ["{}"]:
            items = tuple(value if view == "{}" else value.values())
            if not isinstance(value, tuple | frozenset):
                self._test(f"{{}}({view}, {{}})", _has_items, value, items)
            self.facts.append(len(items))
            self._work += sorted(items, key=repr) if isinstance(value, set | frozenset) else items

    def _object(self, value: Any) -> None:
        is_named = isinstance(value, type | ModuleType | FunctionType | np.ufunc)
        self.facts.append(value.__name__ if is_named else isinstance(value, slice) and repr(value))
        self._opaque.append(value)
        kind = value if isinstance(value, type) else type(value)
        home = value.__name__ if isinstance(value, ModuleType) else _get(value, "__module__")
        if _is_ours(str(home).split(".")) or (is_named and _is_library(home)):
            return
        self._objects.append((value, set()))
        # Operators call methods that no code names.
        for base in (each for each in kind.__mro__ if not _is_library(each.__module__)):
            for name, member in vars(base).items():
                is_special = name.startswith("__") and isinstance(member, FunctionType)
                if is_special and (kind is value or name not in ("__init__", "__repr__")):
                    self._work.append(self._attribute(base, name))
