"""An operator's folder: its design, and the Python files beside that."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import shlex
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import tileweave
from tileweave.workflow import _design
from tileweave.workflow._tables import InputError

LIBRARY = Path(tileweave.__file__).resolve().with_name("operators")
DESIGN = "design.toml"


def library_names() -> list[str]:
    return sorted(path.parent.name for path in LIBRARY.glob(f"*/{DESIGN}"))


@dataclass(frozen=True)
class Folder:
    #: As the user named it.
    given: str
    path: Path
    design: _design.Design

    @classmethod
    def find(cls, given: str) -> Folder:
        """A folder here comes before the library's operator of that name."""
        path = Path(given).parent if Path(given).is_file() else Path(given)
        if not (path / DESIGN).exists() and given in library_names():
            path = LIBRARY / given
        if not path.is_dir():
            raise InputError(f"{given} is neither a folder nor one of {', '.join(library_names())}")
        return cls(given, path.resolve(), _design.read(path / DESIGN))

    def command(self, verb: str, *flags: str) -> str:
        return shlex.join(["tileweave", "op", verb, self.given, *flags])

    def _package(self) -> ModuleType:
        if self.path.parent == LIBRARY:
            return importlib.import_module(f"tileweave.operators.{self.path.name}")
        name = f"tileweave_folder_{zlib.crc32(bytes(self.path)):x}"
        if name not in sys.modules:
            start = self.path / "__init__.py"
            loader = (
                importlib.machinery.SourceFileLoader(name, str(start)) if start.exists() else None
            )
            spec = importlib.machinery.ModuleSpec(name, loader, origin=str(start), is_package=True)
            spec.submodule_search_locations, spec.has_location = [str(self.path)], bool(loader)
            # Its files may also import each other as a script's neighbours do.
            sys.path.append(str(self.path))
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                if loader:
                    loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def module(self, name: str) -> ModuleType:
        if not (self.path / f"{name}.py").is_file():
            raise InputError(f"{self.path / name}.py is missing")
        return importlib.import_module(f"{self._package().__name__}.{name}")

    def function(self, module: str, name: str) -> Any:
        found = getattr(self.module(module), name, None)
        if not callable(found):
            raise InputError(
                f"{self.path / module}.py has no function {name}, which {DESIGN} names"
            )
        return found

    def operator(self) -> Any:
        found = getattr(self._package(), self.design.name, None)
        return found if callable(found) else self.function("kernel", self.design.name)
