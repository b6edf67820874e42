"""Compiles the C++ adapter against the installed PyTorch, once, and loads it.

PyTorch's C++ interface changes with every release, so a binary built for one could crash another.
"""

import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import tileweave
from tileweave._cache import cached_library
from tileweave._installed import native_folder
from tileweave._library import library

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "tileweave.torch needs PyTorch, and does not install it: pip install torch", name="torch"
    ) from None

_OLDEST = (2, 13)
_MODULE = "_tileweave_adapter"
_TORCH = Path(torch.__file__).parent


def _check_torch() -> None:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise ImportError(f"PyTorch is {torch.__version__}; Tileweave needs {oldest} or later")
    if not torch.distributed.is_available() or not torch.compiled_with_cxx11_abi():
        raise ImportError("this PyTorch was built without torch.distributed or the C++11 ABI")


def _fingerprint(native: Path) -> str:
    libraries = sorted((_TORCH / "lib").glob("lib[tc][o1]*.so"))
    facts = [torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI")]
    facts += [file.stat().st_size for file in libraries]
    digest = hashlib.sha256(repr(facts).encode())
    for source in [Path(__file__), *sorted(native.rglob("*.h")), *sorted(native.rglob("*.cc"))]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def compile_flags() -> list[str]:
    python_headers = Path(sysconfig.get_path("include"))
    if not (python_headers / "Python.h").exists():
        raise ImportError(f"{python_headers} lacks Python.h; install python3-dev or its like")
    flags = ["-std=c++20", "-O1", "-DNDEBUG", "-DUSE_DISTRIBUTED", "-fvisibility=hidden"]
    flags += ["-isystem", str(_TORCH / "include"), "-isystem", str(python_headers)]
    backend = _TORCH / "include/torch/csrc/distributed/c10d/Backend.hpp"
    if " gather_single(" in backend.read_text(encoding="utf-8"):
        flags.append("-DTILEWEAVE_HAS_GATHER_SINGLE")
    return flags


def _compile(native: Path, output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise ImportError(
            f"the first import of tileweave.torch needs a C++20 compiler, and '{compiler[0]}' was "
            "not found; install g++, or name another in CXX"
        )
    print(
        f"tileweave: compiling the adapter for PyTorch {torch.__version__}; "
        "this happens once, and takes about a minute",
        file=sys.stderr,
        flush=True,
    )
    # As one file, because nearly all the time goes into PyTorch's headers.
    whole = "".join(f'#include "{file.name}"\n' for file in sorted(native.glob("adapter/*.cc")))
    command = [*compiler, *compile_flags(), "-shared", "-fPIC", "-o", str(output)]
    command += ["-iquote", str(native / "adapter"), f"-I{native / 'include'}", "-xc++", "-"]
    command += [f"-L{native / 'lib'}", "-ltileweave_bridge", f"-L{_TORCH / 'lib'}"]
    command += ["-ltorch_cpu", "-lc10", "-ltorch_python", "-Wl,-rpath,$ORIGIN"]
    result = subprocess.run(command, input=whole, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ImportError(
            f"Tileweave {tileweave.__version__} could not be compiled for PyTorch "
            f"{torch.__version__} with {compiler[0]}:\n{result.stderr[:3000]}"
        )


def _load() -> ModuleType:
    _check_torch()
    native = native_folder()
    try:
        library()  # The adapter links it.
        name = f"adapter-torch{torch.__version__}-{_fingerprint(native)}.so"
        if not (path := native / "lib" / name).exists():  # A wheel has those of some releases.
            path = cached_library(name, lambda output: _compile(native, output))
    except OSError as error:
        raise ImportError(f"tileweave.torch cannot be loaded: {error}") from error
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


adapter: Any = _load()
ops: Any = torch.ops.tileweave
