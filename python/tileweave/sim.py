"""Runs `.pto` kernels in the simulator, on NumPy arrays."""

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

_KINDS = ("race", "deadlock", "out-of-bounds", "uninitialized", "misaligned", "unbalanced")

_Value = NDArray[Any] | np.generic | float | str


@dataclass(frozen=True)
class Finding:
    kind: str
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: error: {self.kind}: {self.message}"


@dataclass(frozen=True)
class Result:
    #: By position. With several ranks, each has a first axis for the rank, or is a list if the
    #: ranks' shapes differ. Empty if the run halted.
    outputs: dict[int, Any]
    findings: list[Finding]
    #: What was run, and what is no fault in itself.
    remarks: list[str]


def _write_argument(position: int, value: _Value | Sequence[_Value], ranks: int, stem: Path) -> str:
    if isinstance(value, str | int | float | np.generic):
        return str(value)
    arrays = [value] if isinstance(value, np.ndarray) else list(value)
    if isinstance(value, list | tuple) and all(np.isscalar(each) for each in arrays):
        return ",".join(map(str, arrays))
    if not isinstance(value, np.ndarray) and (
        len(arrays) != ranks or not all(isinstance(array, np.ndarray) for array in arrays)
    ):
        raise TypeError(
            f"argument {position} must be a number, an array, or a list of {ranks} of either, "
            "one for each rank"
        )
    for rank, array in enumerate(map(np.asarray, arrays)):
        # The types of ml_dtypes are passed as their bits.
        plain = array if array.dtype.isbuiltin != 2 else array.view(f"u{array.itemsize}")
        np.save(f"{stem}_{rank}.npy", plain, allow_pickle=False)
    return f"{stem}_{'{rank}' if len(arrays) > 1 else 0}.npy"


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

    An argument is a number, an array, a list with an array for each rank, or None for memory that
    starts unwritten. `outputs` are the positions to return, by default those of all arrays. `flags`
    are further ones of the command. Raises RuntimeError if the file or an argument is rejected.
    """
    given = {position: value for position, value in enumerate(arguments) if value is not None}
    types = {
        position: np.asarray(value if isinstance(value, np.ndarray) else value[0]).dtype
        for position, value in given.items()
        if isinstance(value, np.ndarray)
        or (isinstance(value, list | tuple) and value and not np.isscalar(value[0]))
    }
    wanted = list(types if outputs is None else outputs)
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
        if not done.stdout:
            raise RuntimeError(done.stderr.strip())
        report = json.loads(done.stdout)
        for entry in report["diagnostics"]:
            if entry["severity"] == "warning":
                warnings.warn(f"{entry['file']}:{entry['line']}: {entry['message']}", stacklevel=2)
        errors = [entry for entry in report["diagnostics"] if entry["severity"] == "error"]
        findings = []
        for error in errors:
            kind, _, message = error["message"].partition(": ")
            place = (error["file"], error["line"], error["column"])
            if kind not in _KINDS:
                raise RuntimeError("{}:{}:{}: error: {}".format(*place, error["message"]))
            findings.append(Finding(kind, *place, message))
        arrays: dict[int, Any] = {}
        for position in wanted if report.get("finished") else []:
            parts = [np.load(folder / f"out{position}-{rank}.npy") for rank in range(ranks)]
            if position in types and types[position].isbuiltin == 2:
                parts = [part.view(types[position]) for part in parts]
            alike = all(part.shape == parts[0].shape for part in parts)
            arrays[position] = parts[0] if ranks == 1 else np.stack(parts) if alike else parts
    return Result(arrays, findings, report.get("remarks", []))
