"""Writes a project that pip can install, around a copy of an operator's folder."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tileweave.lang import Kernel
from tileweave.workflow import _cases, _data, _processes
from tileweave.workflow._folder import DESIGN, LIBRARY, Folder
from tileweave.workflow._tables import InputError
from tileweave.workflow.packaging import _ascend
from tileweave.workflow.packaging._files import filled

_TIMEOUT = 300.0
_LEFT_OUT = {"reference.py", "baseline.py", DESIGN}
_SCHEMA_TYPES = {bool: "bool", int: "int", float: "float", str: "str"}


@dataclass(frozen=True)
class Package:
    module: str
    #: As namespace.name.
    operator: str
    #: The kernels, for each target.
    ascend: dict[str, list[str]]


def _type_of(name: str, value: Any) -> str:
    if isinstance(value, np.ndarray | np.dtype):
        return "Tensor" if isinstance(value, np.ndarray) else "ScalarType"
    if isinstance(value, list | tuple) and value:
        return f"{_type_of(name, value[0])}[]"
    if (
        kind := type(value.item() if isinstance(value, np.generic) else value)
    ) not in _SCHEMA_TYPES:
        raise InputError(f"{name} is {value!r:.80}, for which PyTorch's operators have no type")
    return _SCHEMA_TYPES[kind]


def _schema(folder: Folder, function: Any) -> str:
    """Parameters have the types that the cases give them, or else keep their defaults."""
    design, parts = folder.design, []
    cases = [case for case in _cases.derive(design) if case.bytes <= _cases.SIMULATED_BYTES]
    seen: dict[str, set[str]] = {}
    for case in cases or [_cases.for_speed(design, {}, None)]:
        for name, value in _data.arguments_of(folder, case, 0).items():
            seen.setdefault(name, set()).update([] if value is None else [_type_of(name, value)])
    for name, parameter in inspect.signature(function).parameters.items():
        default = parameter.default
        kinds = seen.get(name) or {_SCHEMA_TYPES.get(type(default), "")} - {""}
        if name == "group" or not kinds:
            continue
        kind = "float" if kinds == {"int", "float"} else min(kinds)
        kind += f"({name.replace('_', '')}!)" * (name in design.inputs and name in design.outputs)
        # What is None is left out of the call, so the function's own default holds.
        has_default = default is not parameter.empty
        parts.append((has_default, f"{kind}? {name}=None" if has_default else f"{kind} {name}"))
    if design.ranks and "group" not in inspect.signature(function).parameters:
        raise InputError(f"{design.name} communicates, so it must take `group`, and pass it on")
    texts = [text for _, text in sorted(parts, key=lambda part: part[0])]
    results = ["Tensor" for name in design.outputs if name not in design.inputs]
    texts += ["*", "str? group=None"] * bool(design.ranks)
    return f"({', '.join(texts)}) -> ({', '.join(results)})"


def _entry(folder: Folder) -> tuple[str, str]:
    """The package's __init__.py, and its operator."""
    name, function = folder.design.name, folder.operator()
    if folder.path.parent == LIBRARY:
        from tileweave.operators import pytorch

        operator = str(pytorch.OPERATORS[name])
        lines = [
            "import torch",
            "import tileweave.operators.pytorch",
            "",
            f"{name} = torch.ops.{operator}",
        ]
        return "\n".join(lines), operator
    is_top = getattr(folder._package(), name, None) is function
    lines = [f"from ._operator{'' if is_top else '.kernel'} import {name} as _function", ""]
    if isinstance(function, Kernel):
        lines.append(f'{name} = _function.register("{name}::{name}")')
    else:
        lines.insert(0, "from tileweave.lang import register as _register\n")
        lines.append(
            f'{name} = _register("{name}::{name}", _function, {_schema(folder, function)!r})'
        )
    return "\n".join(lines), f"{name}.{name}"


def _fill(draft: Path, folder: Folder, _rank: int, _: Path) -> Package:
    design, name = folder.design, folder.design.name
    entry, operator = _entry(folder)
    (draft / name).mkdir()
    (draft / name / "__init__.py").write_text(
        f'"""Importing this defines torch.ops.{operator}."""\n\n{entry}\n', "utf-8"
    )
    if folder.path.parent != LIBRARY:
        for path in (*folder.path.rglob("*.py"), *folder.path.glob("tuned.json")):
            own = path.relative_to(folder.path)
            is_inside = all((folder.path / x / "__init__.py").exists() for x in own.parents[:-1])
            if is_inside and str(own) not in _LEFT_OUT:
                (draft / name / "_operator" / own).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / name / "_operator" / own)
        (draft / name / "_operator/__init__.py").touch()
    summary = json.dumps(" ".join(design.summary.split()).replace("\x7f", ""), ensure_ascii=False)
    distribution = name.strip("_").replace("_", "-")
    text = filled("pyproject.toml", distribution=distribution, summary=summary, module=name)
    (draft / "pyproject.toml").write_text(text, "utf-8")
    return Package(name, operator, _ascend.write(folder, draft / "ascend"))


def write(folder: Folder, path: Path) -> Package:
    name = folder.design.name
    if not name.isascii() or not name.strip("_"):
        raise InputError(f"the name is {name!r}, but that of a package must have ASCII letters")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already, and is left as it is")
    if importlib.util.find_spec("torch") is None:
        raise InputError("packaging needs PyTorch, which is not installed")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
        draft = Path(temporary, "draft").resolve()
        draft.mkdir()
        made: Package = _processes.run_one(folder, functools.partial(_fill, draft), 1, _TIMEOUT)
        # Here its files cannot find their neighbours in the folder that they came from.
        command = [sys.executable, "-B", "-c", f"import {name}"]
        tried = subprocess.run(command, cwd=draft, capture_output=True, text=True, check=False)
        if tried.returncode != 0:
            raise InputError(
                f"as a package, {name} does not import: {tried.stderr.strip().splitlines()[-1:]}. "
                "It has the folder's Python files but the reference and the baselines, and those "
                "must import each other as in `from .kernel import ...`"
            )
        draft.replace(path)
    return made
