"""All that a kernel's Python can read besides its arguments, and a quick test that it is as it was.

The walk follows the bytecode, so it also covers lambdas and what only some constants
reach. It may find more than is read, which costs at most a needless compilation.
"""

import array
import ast
import functools
import inspect
import operator
import os
import sys
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tileweave.lang.front import _source
from tileweave.lang.front._mentions import Path, mentions, naming
from tileweave.lang.ops._dtypes import DType

_MISSING = object()
# Their repr says all about them, and they never change.
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic, np.dtype, DType)
# Indexing these runs nobody's code.
_INDEXED = (dict, list, tuple, np.ndarray)
# With these, code can read attributes that it does not name.
_REFLECTION = {"getattr", "vars", "asdict", "astuple", "replace", "attrgetter"}
# Where objects of Python's library and of PyTorch keep the code that they call.
_DELEGATES = ("__wrapped__", "__func__", "func", "args", "keywords", "fget", "forward")


def _is_library(module: Any) -> bool:
    package = str(module).partition(".")[0]
    return package in ("numpy", "torch") or package in sys.stdlib_module_names or _is_ours(module)


def _is_ours(module: Any) -> bool:
    return str(module).split(".")[:2] == ["tileweave", "lang"]


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, tuple) else isinstance(value, _PLAIN)


@functools.lru_cache(maxsize=4096)
def _getter(step: str) -> Callable[[Any], Any]:
    getter: Callable[[Any], Any] = eval(f"lambda owner: {step.format('owner')}")
    return getter


def _get(owner: Any, step: str) -> Any:
    try:
        return _getter(step)(owner)
    except Exception:
        return _MISSING


def _resolved(step: str, names: Mapping[str, Any]) -> str:
    """The global itself is guarded as any other."""
    key = names.get(step[1:]) if step.startswith("@") else None
    return f"{{}}[{key!r}]" if type(key) in (int, str) and not set("{}") & set(str(key)) else step


def _can_take(owner: Any, step: str) -> bool:
    """An attribute, or what runs nobody's code."""
    if step.startswith("{}."):
        return owner is not os.environ
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    if step.startswith("{}("):
        return isinstance(owner, BuiltinMethodType) and isinstance(owner.__self__, (dict, tensor))
    if step == "len({})" and isinstance(owner, tensor):
        return True
    return type(owner) in _INDEXED and not step.startswith("@")


def _contents(data: Any) -> object:
    if not isinstance(data, np.ndarray | bytearray | array.array):
        flat = _get(data, "{}.detach().cpu().resolve_neg().resolve_conj().contiguous().reshape(-1)")
        raw = None if flat is _MISSING else flat.view(sys.modules["torch"].uint8).numpy().tobytes()
        return str(data.dtype), tuple(data.shape), raw
    data = np.asarray(data)
    return data.dtype, data.shape, data.tobytes()


def _has_items(container: Any, items: tuple[Any, ...]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


def _text_of(function: FunctionType) -> str:
    if (definition := _source.definition_of(function)) is not None:
        return ast.unparse(definition)
    codes = _source.codes_in(function.__code__)
    return repr([(x.co_code, x.co_names, list(filter(_is_plain, x.co_consts))) for x in codes])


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
        self._objects: list[tuple[Any, set[Path]]] = []
        self._loose: set[Path] = set()
        self._reflects = False
        self._work = deque(constants)
        self._body(kernel)
        known = -1
        while self._work or known < len(self._loose):
            known = len(self._loose)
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
        names = [f"v{id(term)}" for term in terms]
        self._terms |= zip(names, terms, strict=True)
        self._tests[form.format(*names)] = None

    def _body(self, function: FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        self._texts.add(text := _text_of(function))
        self.facts.append(text)
        self._opaque.append(code)
        named, loose = mentions(code)
        self._loose |= loose
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, path in named:
            self._reflects |= not _REFLECTION.isdisjoint([name, *(step[3:] for step in path)])
            self.facts.append(name)
            path = tuple(_resolved(step, names) for step in path)
            if name in cells:
                self._follow(cells[name], ("{}.cell_contents", *path))
            elif name in names:
                self._test("{}[{}] is {}", names, name, names[name])
                self._follow(names[name], path)
            else:
                self._test("{} not in {}", name, names)

    def _follow(self, value: Any, path: Path) -> None:
        """Guards each step that can be taken here. Code gets hold of what that leads to."""
        for index, step in enumerate(path):
            if _is_plain(value) or (isinstance(value, ModuleType) and _is_ours(value.__name__)):
                break
            found = _MISSING
            if _can_take(value, step):
                found = self._step(value, step)
            if found is _MISSING:
                # It is computed from what its owner holds, or is not there.
                self._loose.update(path[at:] for at in range(index, len(path)))
                self._loose.update(naming(step[4:-2]))
                break
            value = found
        self._work.append(value)

    def _step(self, owner: Any, step: str) -> Any:
        value = _get(owner, step)
        if value is _MISSING:
            self._test("{}({}, {}) is {}", _get, owner, step, value)
        elif _get(owner, step) is value:
            self._test(step + " is {}", owner, value)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._test(step + " == {}", owner, value)
        elif _is_plain(value):
            self._test(f"repr({step}) == {{}}", owner, repr(value))
        else:
            self._work.append(inspect.getattr_static(owner, step[3:], None))
            return _MISSING
        return value

    def _attributes(self, owner: Any, done: set[Path]) -> None:
        names = [*_DELEGATES * (callable(owner) or isinstance(owner, property))]
        if self._reflects and not isinstance(owner, type | ModuleType):
            names += getattr(owner, "__dict__", ())
        paths = self._loose.union(*map(naming, names)) - done
        done |= paths
        # One that makes up any attribute would lead on for ever.
        invents = _get(owner, "{}.no_attribute_has_this_name") is not _MISSING
        for path in sorted(each for each in paths if each[0].startswith("{}.")):
            name = path[0][3:]
            if owner is os.environ:
                self._test("{}.get({}) == {}", owner, name, owner.get(name))
                self.facts += [name, owner[name]] if name in owner else []
            elif invents and inspect.getattr_static(owner, name, _MISSING) is _MISSING:
                continue
            elif _get(owner, path[0]) is not _MISSING:
                self.facts.append(name)
                self._follow(owner, path)
            elif self._reflects:
                self._step(owner, path[0])

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self.facts.append(repr(value))
            self._loose.update(naming(value))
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
            self._step(value, "{}.__code__")
            self._follow(value, ("{}.__defaults__",))
            self._follow(value, ("{}.__kwdefaults__",))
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
        home = value.__name__ if isinstance(value, ModuleType) else _get(value, "{}.__module__")
        if _is_ours(home) or (is_named and _is_library(home)):
            return
        self._objects.append((value, set()))
        # Operators call methods that no code names.
        for base in (each for each in kind.__mro__ if not _is_library(each.__module__)):
            for name, member in vars(base).items():
                is_special = name.startswith("__") and isinstance(member, FunctionType)
                if is_special and (kind is value or name not in ("__init__", "__repr__")):
                    self._follow(base, (f"{{}}.{name}",))
