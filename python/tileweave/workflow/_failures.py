"""The classes of failure."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from pathlib import Path

from tileweave import sim
from tileweave.lang import KernelError
from tileweave.lang.front._blocks import RaceError
from tileweave.lang.run._runtime import DeadlineError, LaunchError
from tileweave.workflow._tables import InputError

#: From the first cause to the last symptom.
KINDS = ("build", "race", "hang", "crash", "precision")
_FINDINGS = {"race": "race", "unbalanced": "race", "deadlock": "hang"}
_OWN_CODE = [str(Path(__file__).parent.with_name(name)) for name in ("lang", "workflow")]


@dataclass(eq=False)
class Failure(Exception):  # noqa: N818
    kind: str
    message: str
    #: For a picture: the share of wrong elements in each part of one output, by rows.
    picture: list[list[float]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def __reduce__(self) -> tuple[object, ...]:
        return Failure, (self.kind, self.message, self.picture)

    @classmethod
    def of_findings(cls, findings: list[sim.Finding], communicates: bool) -> Failure:
        # A read that misses its wait can halt the run before the write that it races with.
        kinds = _FINDINGS | {"uninitialized": "race" if communicates else "precision"}
        kind = min((kinds.get(each.kind, "crash") for each in findings), key=KINDS.index)
        return cls(kind, "the simulator finds:\n" + "\n".join(map(str, findings[:3])))

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, Failure):
            return error
        if isinstance(error, LaunchError):
            return cls("hang" if isinstance(error, DeadlineError) else "crash", str(error))
        if isinstance(error, RaceError):
            return cls("race", str(error))
        if isinstance(error, KernelError | InputError):
            # The simulator reports a failed assertion as it does an error of the compiler.
            return cls("crash" if "has reached this trap" in str(error) else "build", str(error))
        frames = [
            f"{frame.filename}:{frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(
                ("<", *_OWN_CODE, traceback.__file__.rpartition("/")[0])
            )
        ]
        if isinstance(error, SyntaxError):
            return cls("build", f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}")
        kind = (
            "crash"
            if isinstance(
                error, AssertionError | IndexError | ArithmeticError | MemoryError | SystemExit
            )
            else "build"
        )
        return cls(kind, f"{''.join(frames[-1:])}{type(error).__name__}: {error}")
