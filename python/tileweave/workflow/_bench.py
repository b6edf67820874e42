"""Measures an operator against the baselines of its design."""

from __future__ import annotations

import functools
import importlib.util
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileweave.workflow import _cases, _check, _processes
from tileweave.workflow._cases import Case
from tileweave.workflow._design import BUS_FACTORS
from tileweave.workflow._folder import Folder
from tileweave.workflow._tables import InputError

# torch.compile and slow baselines take minutes.
_TIMEOUT = 1800.0


@dataclass(frozen=True)
class Measurement:
    case: str
    ranks: int
    threads: int
    #: In seconds, with the operator first.
    samples: dict[str, list[float]]
    baseline: str
    #: The baseline's time over the operator's: the median of the rounds, and its quartiles.
    ratio: float
    quartiles: tuple[float, float]
    target: float
    #: In GB/s, if it communicates.
    bus_bandwidth: float | None
    notes: list[str]
    #: Rank 0's seconds in each `tl.phase` of one call, summed over its threads.
    phases: dict[str, float]

    def verdict(self) -> str:
        return (
            f"{self.ratio:.2f} times the speed of {self.baseline} (half of the rounds: "
            f"{self.quartiles[0]:.2f} to {self.quartiles[1]:.2f}), "
            f"which {'meets' if self.ratio >= self.target else 'misses'} the target of "
            f"{self.target:g}"
        )


def ratios(slower: list[float], faster: list[float]) -> list[float]:
    return sorted(a / b for a, b in zip(slower, faster, strict=True))


def run_timed(folder: Folder, case: Case, job: Callable[..., Any]) -> tuple[Any, list[str]]:
    """Gives rank 0's result, and notes. A wrong operator is not worth timing."""
    if importlib.util.find_spec("torch") is None:
        raise InputError("measuring needs PyTorch, which is not installed")
    (outcome,) = _check.check(folder, [case], 6 * _check.TIMEOUT, {})
    if outcome.failure:
        raise outcome.failure
    timed = functools.partial(job, may_be_short=outcome.has_undefined_parts)
    return _processes.run_one(folder, timed, case.ranks, _TIMEOUT, case.bytes), _check.heap_notes(
        [outcome]
    )


def _on_rank(
    case: Case, rounds: int, folder: Folder, rank: int, directory: Path, may_be_short: bool
) -> dict[str, Any]:
    from tileweave.workflow import _timing

    return _timing.measure(folder, case, rank, directory, rounds, may_be_short)


def bench(folder: Folder, case: Case, rounds: int) -> Measurement:
    design = folder.design
    found, notes = run_timed(folder, case, functools.partial(_on_rank, case, rounds))
    samples = found["samples"]
    ours, *others = samples
    best = min(
        (name for name in others if len(samples[name]) == rounds),
        key=lambda name: statistics.median(samples[name]),
    )
    each, bandwidth = ratios(samples[best], samples[ours]), None
    if design.speed.bus:
        kind, tensor = design.speed.bus
        counted = (design.inputs | design.outputs)[tensor.removeprefix("ranks*")]
        size = _cases.bytes_of(design, counted, case.values(0)) * (
            case.ranks if "*" in tensor else 1
        )
        bandwidth = size * BUS_FACTORS[kind](case.ranks) / statistics.median(samples[ours]) / 1e9
    return Measurement(
        str(case),
        case.ranks,
        found["threads"],
        samples,
        best,
        statistics.median(each),
        (each[rounds // 4], each[-1 - rounds // 4]),
        design.speed.target,
        bandwidth,
        found["notes"] + notes,
        found["phases"],
    )
