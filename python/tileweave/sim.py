"""Runs `.pto` kernels in the simulator, on NumPy arrays."""

import itertools
import json
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileweave import _installed

__all__ = ["Finding", "Result", "run"]

_KINDS = (
    "race",
    "deadlock",
    "out-of-bounds",
    "uninitialized",
    "misaligned",
    "unbalanced",
    "unsupported",
)

# The call has parameters for these.
_OWN_FLAGS = ("arg", "out", "ranks", "blocks", "json")

_Value = NDArray[Any] | np.generic | float | str


@dataclass(frozen=True)
class Finding:
    kind: str
    file: str
    line: int
    column: int
    message: str
    #: The other places that matter, each as `FILE:LINE:COL: note: ...`.
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: error: {self.kind}: {self.message}"


@dataclass(frozen=True)
class Result:
    #: By position. Each is a list if there are several ranks, or if an argument was one. Empty
    #: unless the run has finished.
    outputs: dict[int, Any]
    findings: list[Finding]
    #: What was run, what is no fault in itself, and what the kernel has printed.
    remarks: list[str]
    #: False if a finding, such as a deadlock, has kept a core from its end.
    finished: bool


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of those of ml_dtypes."""
    return dtype.isbuiltin == 2


def _save(path: str, array: NDArray[Any]) -> None:
    if not _is_foreign(array.dtype):
        np.save(path, array, allow_pickle=False)
        return
    # np.save would not say which type it is.
    with Path(path).open("wb") as file:
        header = {"descr": array.dtype.name, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(array.tobytes())


def _scalar_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool | np.bool_) else value)


def _write_argument(position: int, value: _Value | Sequence[_Value], ranks: int, stem: Path) -> str:
    if isinstance(value, str | int | float | np.generic):
        return _scalar_text(value)
    each_rank = isinstance(value, list | tuple) and len(value) == ranks
    if each_rank and all(np.isscalar(each) for each in value):
        return ",".join(map(_scalar_text, value))
    arrays = list(value) if each_rank else [value]
    for rank, array in enumerate(arrays):
        if not isinstance(array, np.ndarray):
            what = f"a list of {len(array)}" if isinstance(array, list) else type(array).__name__
            raise TypeError(
                f"argument {position} must be a number, a NumPy array, or a list of {ranks} of "
                f"either, one for each rank, but is {what}"
            )
        _save(f"{stem}_{rank}.npy", array)
    return f"{stem}_{'{rank}' if len(arrays) > 1 else 0}.npy"


def _check_flags(flags: Sequence[str]) -> None:
    if isinstance(flags, str):
        raise TypeError(f"flags is the string {flags!r}, but must be a list of strings")
    for flag in flags:
        if flag.startswith("-") and flag.lstrip("-").partition("=")[0] in _OWN_FLAGS:
            raise ValueError(f"flags has {flag!r}, but the call's own parameters set that")


def _read_findings(diagnostics: list[dict[str, Any]]) -> list[Finding]:
    """Passes warnings on, and raises RuntimeError for any other error."""

    def text(entry: dict[str, Any]) -> str:
        return "{file}:{line}:{column}: {severity}: {message}".format(**entry)

    findings = []
    errors = [entry for entry in diagnostics if entry["severity"] == "error"]
    for at, entry in enumerate(diagnostics):
        if entry["severity"] == "warning":
            warnings.warn(f"{entry['file']}:{entry['line']}: {entry['message']}", stacklevel=3)
        if entry["severity"] != "error":
            continue
        kind, _, message = entry["message"].partition(": ")
        if kind not in _KINDS:
            raise RuntimeError("\n".join(map(text, errors)))
        notes = itertools.takewhile(lambda each: each["severity"] == "note", diagnostics[at + 1 :])
        place = entry["file"], entry["line"], entry["column"]
        findings.append(Finding(kind, *place, message, tuple(map(text, notes))))
    return findings


def run(
    file: str | PathLike[str],
    arguments: Sequence[_Value | Sequence[_Value] | None] = (),
    *,
    outputs: Iterable[int] | None = None,
    ranks: int = 1,
    blocks: int = 1,
    flags: Sequence[str] = (),
) -> Result:
    """Simulates the kernel in `file`, as `tileweave sim` does. The arrays are not changed.

    An argument is a number, an array, a list with one for each rank, or None for memory that starts
    unwritten. Each gets its own copy of its array; "arg0" makes it the same memory as argument 0.
    `outputs` are the positions to return, by default those of all arrays. `flags` are further ones
    of the command. Raises RuntimeError if the file or an argument is rejected, and at a trap or the
    step limit; its message then has the findings so far.
    """
    _check_flags(flags)
    given = {position: value for position, value in enumerate(arguments) if value is not None}
    types = {
        position: first.dtype
        for position, value in given.items()
        for first in (value[:1] if isinstance(value, list | tuple) else [value])
        if isinstance(first, np.ndarray)
    }
    listed = any(isinstance(value, list | tuple) for value in given.values())
    wanted = list(types if outputs is None else outputs)
    types |= {
        position: dtype
        for owner, dtype in types.items()
        for position, value in given.items()
        if isinstance(value, str) and value == f"arg{owner}"
    }
    with tempfile.TemporaryDirectory(prefix="tileweave-sim-") as name:
        folder = Path(name)
        command = [
            str(_installed.command()),
            "sim",
            "--json",
            f"--ranks={ranks}",
            f"--blocks={blocks}",
            *flags,
        ]
        for position, value in given.items():
            text = _write_argument(position, value, ranks, folder / f"in{position}")
            command.append(f"--arg={position}={text}")
        command += [f"--out={position}={folder}/out{position}-{{rank}}.npy" for position in wanted]
        done = subprocess.run(
            [*command, "--", str(Path(file))], capture_output=True, text=True, check=False
        )
        if not done.stdout.startswith("{"):
            raise RuntimeError(done.stderr.strip() or f"with flags={flags!r}, no kernel has run")
        report = json.loads(done.stdout)
        findings = _read_findings(report["diagnostics"])
        arrays: dict[int, Any] = {}
        for position in wanted if report["finished"] else []:
            parts = [np.load(folder / f"out{position}-{rank}.npy") for rank in range(ranks)]
            if position in types and _is_foreign(types[position]):
                parts = [part.view(types[position]) for part in parts]
            arrays[position] = parts if ranks > 1 or listed else parts[0]
    printed = [each for each in report["diagnostics"] if each["severity"] == "remark"]
    lines = ["{file}:{line}:{column}: {message}".format(**each) for each in printed]
    return Result(arrays, findings, report["remarks"] + lines, report["finished"])
