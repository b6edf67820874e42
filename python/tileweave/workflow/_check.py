"""Runs cases in the simulator and natively, against the reference."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tileweave.workflow import _cases, _compare, _data, _processes
from tileweave.workflow._bounds import Expected
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Poisoning
from tileweave.workflow._simulate import Simulator, arch_for
from tileweave.workflow._tables import InputError

TIMEOUT = 10.0
# Beyond this many bytes on all ranks, a case is given more time in proportion.
_QUICK_BYTES = 16 << 20
_SIMULATOR_SLOWNESS = 2
_MOST_BYTES = 4 << 30
# The runtime keeps the other half for itself.
_USUAL_HEAP_MIB = 31


@dataclass
class Outcome:
    case: Case
    #: "a3" or "a5" if it ran in the simulator, and "native".
    places: list[str] = field(default_factory=list)
    #: The greatest error, as a share of its bound.
    error: float = 0.0
    failure: Failure | None = None
    symmetric_bytes: int = 0
    has_undefined_parts: bool = False
    #: The flags of `check` that repeat its failure.
    flags: list[str] = field(default_factory=list)
    #: Of the first call, from the simulated run until the native one.
    expected: Expected | None = None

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


def _arch(folder: Folder, case: Case) -> str:
    return arch_for(folder, zlib.crc32(case.name.encode()))


def _in_simulator(
    case: Case, folder: Folder, _rank: int, _: Path
) -> tuple[list[_data.Outputs] | Failure, dict[str, int]]:
    """A failure is only a result here, so that the process goes on to the next case."""
    simulator = Simulator(folder, _arch(folder, case))
    try:
        results = simulator.run(case)
    except (Exception, SystemExit) as error:
        return Failure.of(error), {}
    return results, {
        name: size for launch in simulator.launches for name, size in launch.tiles().items()
    }


def _simulate(folder: Folder, outcomes: list[Outcome], timeout: float) -> None:
    small = [each for each in outcomes if each.case.bytes <= _cases.SIMULATED_BYTES]
    jobs = [functools.partial(_in_simulator, each.case) for each in small]
    with contextlib.closing(
        _processes.run(folder, jobs, 1, timeout * _SIMULATOR_SLOWNESS, 0)
    ) as answers:
        for outcome, answer in zip(small, answers, strict=True):
            case = outcome.case
            outcome.places.append(_arch(folder, case))
            results, tiles = (answer, {}) if isinstance(answer, Failure) else answer[0]
            with _caught(outcome):
                if isinstance(results, Failure):
                    raise results
                outcome.expected = expected = Expected(folder, case)
                outcome.error = _compare.compare(folder.design, case, results, expected, tiles)
            if isinstance(answer, Failure) and answer.kind == "hang":
                return


def _trace(case: Case, folder: Folder, _rank: int, _: Path) -> dict[str, Any] | None:
    simulator = Simulator(folder, _arch(folder, case), traces=True)
    # The check reports that, and a run that halts still has a timeline.
    with contextlib.suppress(Exception):
        simulator.run(case)
    return max(
        simulator.timelines,
        key=lambda trace: sum(each.get("dur", 0) for each in trace["traceEvents"]),
        default=None,
    )


def timeline(folder: Folder, cases: Sequence[Case], timeout: float) -> dict[str, Any] | None:
    """Of the longest launch in the first case that is small enough."""
    for case in [each for each in cases if each.bytes <= _cases.SIMULATED_BYTES][:1]:
        with contextlib.suppress(Failure):
            trace: dict[str, Any] | None = _processes.run_one(
                folder, functools.partial(_trace, case), 1, timeout * _SIMULATOR_SLOWNESS
            )
            if trace:
                trace["otherData"]["case"] = case.name
            return trace
    return None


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
        expected = outcome.expected or Expected(folder, case, seed)
        wanted, outcome.expected = expected.outputs, None
        outcome.has_undefined_parts = any(
            np.ma.is_masked(each) for own in wanted for each in own.values()
        )
        outcome.error = max(
            outcome.error,
            _compare.compare(folder.design, case, results, expected, by_rank[0].tiles),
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
    except (Exception, SystemExit) as error:
        outcome.failure = Failure.of(error)


def _natively(
    folder: Folder, outcomes: list[Outcome], timeout: float, constants: Mapping[str, Any]
) -> Generator[Outcome, None, None]:
    """They have one number of ranks, and share their processes."""
    ranks, most = outcomes[0].case.ranks, max(each.case.bytes for each in outcomes)
    jobs = [functools.partial(_on_rank, each.case, constants) for each in outcomes]
    seconds = timeout * max(1, most * ranks // _QUICK_BYTES)
    with contextlib.closing(_processes.run(folder, jobs, ranks, seconds, most)) as answers:
        for outcome, answer in zip(outcomes, answers, strict=True):
            with _caught(outcome):
                _judge(folder, outcome, answer)
            yield outcome


def check(
    folder: Folder,
    cases: Sequence[Case],
    timeout: float = TIMEOUT,
    constants: Mapping[str, Any] | None = None,
) -> Iterator[Outcome]:
    """With `constants`, which are for a CPU, nothing is simulated. A hang ends the native runs."""
    if (largest := max(cases, key=lambda case: case.bytes)).bytes > _MOST_BYTES:
        raise InputError(
            f"the case {largest.name} has {largest.bytes} bytes on a rank, but at most "
            f"{_MOST_BYTES} are tried: {largest}"
        )
    is_over, needs_others = False, None
    for ranks in sorted({case.ranks for case in cases}):
        flags = ["--timeout", f"{timeout:g}"] * (timeout != TIMEOUT)
        outcomes = [
            Outcome(case, flags=["--case", case.name, *flags])
            for case in cases
            if case.ranks == ranks
        ]
        if constants is None and not is_over:
            _simulate(folder, outcomes, timeout)
        # What the simulator has found, a native run could only hide, or take long to show.
        simulated = [each.status for each in outcomes if each.places]
        is_over |= "hang" in simulated or (len(simulated) > 1 and set(simulated) == {"build"})
        left = [each for each in outcomes if not each.failure]
        with contextlib.closing(_natively(folder, left, timeout, constants or {})) as judged:
            for index, outcome in enumerate(outcomes):
                if not outcome.failure and not is_over:
                    is_over = next(judged).status == "hang"
                if outcome.status == "precision" and index and constants is None:
                    # State that the operator keeps between calls would not show in one case.
                    if needs_others is None:
                        (alone,) = check(folder, [outcome.case], timeout)
                        needs_others = not alone.failure
                    if needs_others:
                        outcome.flags[:0] = [
                            f"--case={each.case.name}" for each in outcomes[:index]
                        ]
                yield outcome
