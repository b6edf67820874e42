"""Runs `tileweave compile` on a module's text."""

import json
import subprocess
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from tileweave import _installed
from tileweave.ir._nodes import Location


class Diagnostic(NamedTuple):
    #: "error", "warning", "note" or "remark".
    severity: str
    location: Location
    message: str

    def __str__(self) -> str:
        return "{}:{}:{}: {}: {}".format(*self.location, self.severity, self.message)


class CompileError(ValueError):
    """The compiler has rejected a module."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def run_compiler(source: bytes, name: str, flags: Sequence[str]) -> dict[str, Any]:
    """Its report. `name` stands for the source in locations."""
    if isinstance(flags, str):
        raise TypeError(f"flags is the string {flags!r}, but must be a list of strings")
    command = [str(_installed.command()), "compile", "-", "--json", *flags]
    done = subprocess.run(command, input=source, capture_output=True, check=False)
    if not done.stdout.startswith(b"{"):
        raise RuntimeError(
            done.stderr.decode(errors="replace").strip() or f"with {flags=}, nothing was compiled"
        )
    report: dict[str, Any] = json.loads(done.stdout)
    said = [
        Diagnostic(
            each["severity"],
            located(name, each["file"], each["line"], each["column"]),
            each["message"],
        )
        for each in report["diagnostics"]
    ]
    if not report["ok"]:
        raise CompileError(said)
    for each in said:
        if each.severity == "warning":
            warnings.warn(str(each), stacklevel=3)
    return report


def located(name: str, file: str, line: int, column: int) -> Location:
    return Location(name if file.startswith("<stdin>") else file, line, column)
