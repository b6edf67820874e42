"""Writes an operator's folder from a template."""

from __future__ import annotations

import builtins
import keyword
import sys
import tempfile
from pathlib import Path

from tileweave.workflow._tables import InputError

_TEMPLATES = Path(__file__).with_name("templates")
_PLACEHOLDER = "my_operator"
# The templates' own names, and the modules that a folder of the same name would hide.
_TAKEN = {
    "kernel",
    "reference",
    "baseline",
    "prepare",
    "tl",
    "np",
    "numpy",
    "torch",
    "tileweave",
    *sys.stdlib_module_names,
}


def new(given: str, template: str = "local") -> Path:
    path, name = Path(given), Path(given).name
    if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name):
        raise InputError(
            f"the name is {name!r}, but must be one for a Python function, such as row_softmax"
        )
    if name in _TAKEN or name in dir(builtins):
        raise InputError(
            f"the name {name} is that of a module or a builtin, which the operator would hide"
        )
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} exists already, and is left as it is")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
        draft = Path(temporary) / name
        draft.mkdir()
        for file in (_TEMPLATES / template).glob("*.*"):
            (draft / file.name).write_text(
                file.read_text("utf-8").replace(_PLACEHOLDER, name), "utf-8"
            )
        draft.replace(path)
    return path
