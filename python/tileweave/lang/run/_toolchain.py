"""Runs the compilers and the linker."""

import functools
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tileweave
from tileweave import _installed
from tileweave._cache import cached_library
from tileweave.lang.ops._trace import KernelError


def _program(name: str) -> Path:
    path = _installed.command().resolve().with_name(name)
    if not path.exists():
        raise KernelError(
            "this Tileweave was built without its compiler, which needs MLIR 19. Install "
            "libmlir-19-dev, mlir-19-tools, llvm-19-dev and liblld-19-dev, and then run "
            "scripts/setup or pip "
            "install again"
        )
    return path


def _run(command: Sequence[str | Path], text: str = "") -> str:
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if unknown := re.search(r"'.*' is not a recognized processor", done.stderr):
        raise KernelError(f"{unknown[0]}; `llc -mcpu=help` lists LLVM's names")
    if done.returncode != 0 and done.stdout.startswith("{"):
        form = "{file}:{line}:{column}: {severity}: {message}"
        raise KernelError(
            "\n".join(form.format(**x) for x in json.loads(done.stdout)["diagnostics"])
        )
    if done.returncode != 0:
        raise KernelError(
            done.stderr.strip() or f"{command[0]} ended with status {done.returncode}"
        )
    return done.stdout


class Lowered(NamedTuple):
    text: str
    #: The positions of the float arguments that must not be rounded to FP32 first.
    delicate: list[int]
    #: The further numbers, each with the Python by which a host computes it in double.
    derived: dict[str, str]
    #: The further pointers, each with its bytes for a block.
    workspaces: dict[str, int]
    #: What those formulas call the arguments.
    names: list[str]

    def notes(self) -> str:
        """Comments for the host."""
        lines = [
            f"The host computes {name} in double: {recipe}" for name, recipe in self.derived.items()
        ]
        lines += [
            f"{name} needs {size} bytes for each block" for name, size in self.workspaces.items()
        ]
        return "".join(f"// {line}\n" for line in lines)


def lower(text: str, target: str | None) -> Lowered:
    """To pto for "a3" or "a5", or for simulating a "cpu". With None, it is only tidied."""
    flags = {None: [], "cpu": ["--pto-arch=a5", "--roomy"]}.get(target, [f"--pto-arch={target}"])
    report = json.loads(_run([_program("tileweave-compiler"), "lower", "-", *flags], text))
    additions = (dict(report.get(key, ())) for key in ("derived", "workspaces"))
    return Lowered(
        report["output"], report["delicate"], next(additions), next(additions), report["arguments"]
    )


def emit_ascend(text: str) -> str:
    return _run([_program("tileweave-compiler"), "compile", "-", "--enable-insert-sync"], text)


def compile_object(text: str, path: Path, cpu: str | None = None) -> None:
    _run([_program("tileweave-codegen"), "-", "-o", path, *([f"--cpu={cpu}"] if cpu else [])], text)


def link(path: Path, *inputs: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        _run([*compiler, "-shared", "-fPIC", "-O1", "-o", path, *inputs, "-lm"])
    except FileNotFoundError:
        raise KernelError(
            f"build() needs a C compiler, but {compiler[0]!r} was not found; install one, or set CC"
        ) from None


@functools.cache
def _machine() -> str:
    """All that the code depends on, besides its text."""
    first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    model = re.findall(
        r"^(?:vendor_id|cpu family|model|flags|Features|CPU part)\s*:.*", first_cpu, re.M
    )
    status = _program("tileweave-codegen").stat()
    return repr(
        [tileweave.__version__, status.st_size, status.st_mtime_ns, platform.machine(), model]
    )


def native_library(text: str) -> Path:
    def build(path: Path) -> None:
        flags = ["-o", str(path.with_suffix(".o")), f"--library={path}"]
        _run([_program("tileweave-codegen"), "-", *flags], text)

    digest = hashlib.sha256((_machine() + text).encode()).hexdigest()
    return cached_library(f"kernel-{digest[:32]}.so", build)
