"""Finds the parts of the package that are not Python."""

import shutil
import sysconfig
from pathlib import Path

import tileweave

# Found on import, which one thread does: sysconfig's first use is not safe from several.
_SCRIPTS = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]


def native_folder() -> Path:
    for folder in tileweave.__path__:
        if (native := Path(folder) / "_native").is_dir():
            return native
    raise ImportError("Tileweave's C++ part is not built; run `pip install .` or scripts/setup")


def bundled_libraries() -> list[Path]:
    """Those of a self-contained wheel that the package's own library needs."""
    folder = native_folder().parent.with_name("tileweave.libs")
    return [file for name in ("fmt", "hwloc", "udev") for file in folder.glob(f"lib{name}-*")]


def command() -> Path:
    found = shutil.which("tileweave", path=":".join(_SCRIPTS)) or shutil.which("tileweave")
    if found is None:
        raise RuntimeError(f"the tileweave command is neither in {_SCRIPTS[0]} nor on PATH")
    return Path(found)
