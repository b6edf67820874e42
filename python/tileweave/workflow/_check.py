"""Runs cases in the simulator and natively, against the reference."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tileweave.workflow import _cases, _compare, _data, _processes
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Poisoning
from tileweave.workflow._simulate import Simulator, arch_for
from tileweave.workflow._tables import InputError

TIMEOUT = 10.0
# Beyond this many bytes on all ranks, a case is given more time in proportion.
_QUICK_BYTES = 16 << 20
# The runtime keeps the other half for itself.
_USUAL_HEAP_MIB = 31


@dataclass
class Outcome:
    case: Case
    #: "a3" or "a5" if it ran in the simulator, and "native".
    places: list[str] = field(default_factory=list)
    #: The greatest error, as a share of its tolerance.
    error: float = 0.0
    failure: Failure | None = None
    symmetric_bytes: int = 0

    @property
    def status(self) -> str:
        return self.failure.kind if self.failure else "ok" if "native" in self.places else "not run"


@dataclass
class _Run:
    """On one rank."""

    calls: list[_data.Outputs]
    tiles: dict[str, int]
    symmetric_bytes: int


def heap_notes(outcomes: Sequence[Outcome]) -> list[str]:
    """The cases are given as large a heap as they need, but a user's program is not."""
    most = max(each.symmetric_bytes for each in outcomes) >> 20
    text = (
        f"its symmetric tensors take up to {most} MiB here, for which a program must set "
        f"TILEWEAVE_HEAP={2 * most + 4}M"
    )
    return [text] * (most >= _USUAL_HEAP_MIB)


def select(folder: Folder, full: bool, names: Sequence[str] = ()) -> list[Case]:
    cases = {
        case.name: case
        for case in [*_cases.derive(folder.design), _cases.for_speed(folder.design, {}, None)]
    }
    if unknown := [name for name in names if name not in cases]:
        raise InputError(
            f"there is no case {unknown[0]}; `{folder.command('check', '--full', '--list')}` "
            "names them"
        )
    return [cases[name] for name in dict.fromkeys(names)] or [
        case for case in cases.values() if full or case.is_default
    ]


def simulator_for(folder: Folder, case: Case, traces: bool = False) -> Simulator:
    return Simulator(folder, arch_for(folder, zlib.crc32(case.name.encode())), traces)


def _simulate(folder: Folder, outcome: Outcome) -> None:
    case, simulator = outcome.case, simulator_for(folder, outcome.case)
    outcome.places.append(simulator.arch)
    results = simulator.run(case)
    tiles = {name: size for launch in simulator.launches for name, size in launch.tiles().items()}
    outcome.error = _compare.compare(
        folder.design, case, results, _data.expected(folder, case, 0), tiles
    )


def _on_rank(case: Case, constants: Mapping[str, Any], folder: Folder, rank: int, _: Path) -> _Run:
    calls = [_data.arguments_of(folder, case, rank, seed) for seed in case.seeds]
    handler = Poisoning(folder, constants, rank, case.ranks)
    with handler.installed():
        outputs = [_data.call(folder.design, folder.operator(), each) for each in calls]
    return _Run(outputs, handler.tiles, handler.symmetric_bytes)


def _judge(folder: Folder, outcome: Outcome, by_rank: list[Any] | Failure) -> None:
    outcome.places.append("native")
    if isinstance(by_rank, Failure):
        raise by_rank
    case, outcome.symmetric_bytes = outcome.case, by_rank[0].symmetric_bytes
    for index, seed in enumerate(case.seeds):
        results, first = [run.calls[index] for run in by_rank], case.seeds.index(seed)
        wanted = _data.expected(folder, case, seed)
        outcome.error = max(
            outcome.error, _compare.compare(folder.design, case, results, wanted, by_rank[0].tiles)
        )
        for rank, calls in enumerate(run.calls for run in by_rank):
            for name, result in calls[index].items():
                if not _compare.are_identical(result, calls[first][name], wanted[rank][name]):
                    raise Failure(
                        "race", f"two calls with the same inputs differ in {name}, on rank {rank}"
                    )


@contextlib.contextmanager
def _caught(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcome.failure = Failure.of(error)


def check(
    folder: Folder,
    cases: Sequence[Case],
    timeout: float = TIMEOUT,
    constants: Mapping[str, Any] | None = None,
) -> Iterator[Outcome]:
    """With `constants`, which are for a CPU, nothing is simulated. A hang ends the native runs."""
    first, is_over = Outcome(cases[0]), False
    with _caught(first):
        folder.operator()
        folder.function("reference", folder.design.name)
    if first.failure:
        yield from (first, *map(Outcome, cases[1:]))
        return
    for ranks in sorted({case.ranks for case in cases}):
        outcomes = [Outcome(case) for case in cases if case.ranks == ranks]
        for outcome in outcomes:
            if constants is None and outcome.case.bytes <= _cases.SIMULATED_BYTES:
                with _caught(outcome):
                    _simulate(folder, outcome)
        # What the simulator has found, a native run could only hide, or take long to show.
        simulated = [each.status for each in outcomes if each.places]
        is_over |= "hang" in simulated or (len(simulated) > 1 and set(simulated) == {"build"})
        left = [each.case for each in outcomes if not each.failure]
        most = max((case.bytes for case in left), default=0)
        jobs = [functools.partial(_on_rank, case, constants or {}) for case in left]
        with contextlib.closing(
            _processes.run(
                folder, jobs, ranks, timeout * max(1, most * ranks // _QUICK_BYTES), most
            )
        ) as results:
            for outcome in outcomes:
                if not outcome.failure and not is_over:
                    with _caught(outcome):
                        _judge(folder, outcome, next(results))
                    is_over = outcome.status == "hang"
                yield outcome
