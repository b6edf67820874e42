"""Results as lines of text, and as values for JSON."""

from __future__ import annotations

import collections
import statistics
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from tileweave.workflow._bench import Measurement
from tileweave.workflow._check import Outcome
from tileweave.workflow._folder import Folder
from tileweave.workflow._history import LEAST_ROUNDS, Change
from tileweave.workflow._review import Remark

_INDENT = " " * 10


def size_text(count: int) -> str:
    return f"{count / 2**20:.1f} MiB" if count >= 2**20 else f"{count / 2**10:.1f} KiB"


def summary(outcomes: Sequence[Outcome]) -> str:
    counts = collections.Counter(each.status for each in outcomes)
    passed = f"{counts.pop('ok', 0)} of {len(outcomes)} cases pass"
    return "; ".join([passed, *(f"{status}: {count}" for status, count in counts.items())])


def of_outcome(folder: Folder, outcome: Outcome, in_full: bool) -> str:
    case, failure = outcome.case, outcome.failure
    line = (
        f"{outcome.status:<10}{case.name:<32}{size_text(case.bytes):>10}  "
        f"{' + '.join(outcome.places):<13}"
    )
    if not failure:
        return line + f"{outcome.error:4.0%} of the bound" * (outcome.status == "ok")
    details = [str(case), failure.message] * in_full + [
        f"repeat: {folder.command('check', *outcome.flags)}"
    ]
    return "\n".join([line.rstrip(), textwrap.indent("\n".join(details), _INDENT)])


def outcome_values(folder: Folder, outcome: Outcome) -> dict[str, Any]:
    case = outcome.case
    values = {
        "name": case.name,
        "status": outcome.status,
        "ranks": case.ranks,
        "bytes": case.bytes,
        "values": str(case),
        "ran_on": outcome.places,
    }
    if outcome.failure:
        return values | {
            "message": outcome.failure.message,
            "repeat": folder.command("check", *outcome.flags),
        }
    return values | {"error": outcome.error}


def of_remark(remark: Remark) -> str:
    return f"{remark.level:<10}{remark.topic}: " + remark.message.replace("\n", "\n" + _INDENT)


def of_measurement(speed: Measurement) -> Iterator[str]:
    yield f"{speed.case}; ranks: {speed.ranks}; threads of each: {speed.threads}; cold caches"
    for name, samples in speed.samples.items():
        yield f"{1e3 * statistics.median(samples):12.3f} ms  {name}" + " (timed once)" * (
            len(samples) == 1
        )
    if speed.bus_bandwidth is not None:
        yield f"bus bandwidth: {speed.bus_bandwidth:.2f} GB/s"
    if speed.phases:
        yield "phases on rank 0, summed over its threads:"
    for name, seconds in speed.phases.items():
        yield f"{1e3 * seconds:12.3f} ms  {seconds / sum(speed.phases.values()):4.0%}  {name}"
    yield from speed.notes
    yield speed.verdict()


def of_change(change: Change, speed: Measurement) -> Iterator[str]:
    earlier, net = change.earlier, change.gain / (change.drift or 1)
    yield f"against {earlier.path}: {change.gain:.2f} times its speed"
    for name in {**earlier.phases, **speed.phases}:
        before, now = (1e3 * each.get(name, 0) for each in (earlier.phases, speed.phases))
        yield f"{before:12.3f} ms then, {now:.3f} now  {name}"
    if earlier.threads != speed.threads:
        yield f"that run had {earlier.threads} threads for each rank"
    allowing = (
        f"{change.baseline} has {change.drift:.2f} times its speed, which leaves {net:.2f}"
        if change.drift
        else "they share no baseline, by which to allow for the machine"
    )
    verdict = ("faster" if net > 1 else "slower") if change.is_clear else "within the spread"
    if min(len(next(iter(run.samples.values()))) for run in (earlier, speed)) < LEAST_ROUNDS:
        verdict = f"a verdict needs {LEAST_ROUNDS} rounds in both runs"
    yield f"{allowing}: {verdict}"


def of_trial(trial: dict[str, Any]) -> str:
    constants = " ".join(f"{name}={value}" for name, value in trial["constants"].items())
    if trial["problem"]:
        return f"rejected  {constants}: {trial['problem']}"
    kept = (
        f"  passes its cases, and is stored in {trial['stored_in']}" if "stored_in" in trial else ""
    )
    return f"{trial['gain']:6.2f} ×  {constants}{kept}"
