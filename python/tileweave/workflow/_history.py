"""A measurement that is kept in a file, for a later one to be compared with."""

from __future__ import annotations

import dataclasses
import json
import statistics
from pathlib import Path
from typing import Any

from tileweave._files import write_atomically
from tileweave.workflow._bench import Measurement
from tileweave.workflow._tables import InputError

VERSION = 1
#: With fewer, the quartiles say nothing of the spread.
LEAST_ROUNDS = 7
_MOST_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Earlier:
    path: str
    threads: int
    #: Each round's seconds, of the operator and of each baseline.
    samples: dict[str, list[float]]
    phases: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Change:
    #: The earlier time over this one.
    gain: float
    #: The same for a baseline that both have, which shows how the machine has changed.
    drift: float | None
    baseline: str | None
    #: Whether the middle halves of the two runs lie apart, with each round over that baseline's.
    is_clear: bool
    earlier: Earlier


def _quartiles(
    samples: dict[str, list[float]], name: str, baseline: str | None
) -> tuple[float, float]:
    units = samples[baseline] if baseline else [1.0] * len(samples[name])
    ordered = sorted(own / unit for own, unit in zip(samples[name], units, strict=True))
    return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


def check_target(path: Path, name: str) -> None:
    """Before minutes are spent. It replaces only a measurement of the same operator."""
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"{path} must be a file in a folder that exists")
    if path.is_file() and path.stat().st_size and (other := _record(path)["operator"]) != name:
        raise InputError(f"{path} is for the operator {other!s:.80}, and is left as it is")


def save(path: Path, name: str, speed: Measurement) -> None:
    record = {"version": VERSION, "operator": name, **dataclasses.asdict(speed)}
    write_atomically(path, json.dumps(record, indent=1) + "\n")


def _record(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES or not path.is_file():
        raise InputError(f"{path} is no file of at most {_MOST_BYTES >> 20} MiB")
    try:
        record = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not from `bench --save`: it is no JSON ({error})") from None
    if not isinstance(record, dict) or not {"version", "operator", "samples"} <= record.keys():
        raise InputError(f"{path} is not from `bench --save`: it has no operator's samples")
    if record["version"] != VERSION:
        raise InputError(f"{path} has version {record['version']!r:.20}, but must have {VERSION}")
    return record


def load(path: Path, name: str, case: str, ranks: int) -> Earlier:
    record = _record(path)
    for key, wanted in (("operator", name), ("case", case), ("ranks", ranks)):
        if record.get(key) != wanted:
            raise InputError(
                f"{path} is for the {key} {record.get(key)!s:.300}, but this run is for {wanted}"
            )
    try:
        samples = {key: list(map(float, each)) for key, each in record["samples"].items()}
        if not all(0 < x < float("inf") for each in samples.values() for x in each):
            raise ValueError("a time is not positive")
        if {len(each) for each in samples.values()} != {len(samples[name]) or -1}:
            raise ValueError("the variants lack rounds")
        phases = {key: float(each) for key, each in record["phases"].items()}
        return Earlier(str(path), int(record["threads"]), samples, phases)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def compare(earlier: Earlier, speed: Measurement) -> Change:
    name = next(iter(speed.samples))
    runs = earlier.samples, speed.samples
    then, now = ({key: statistics.median(each) for key, each in run.items()} for run in runs)
    baseline = min(
        (key for key in now if key != name and key in then), key=now.__getitem__, default=None
    )
    drift = then[baseline] / now[baseline] if baseline else None
    first, second = sorted(_quartiles(run, name, baseline) for run in runs)
    is_clear = first[1] < second[0] and min(len(run[name]) for run in runs) >= LEAST_ROUNDS
    return Change(then[name] / now[name], drift, baseline, is_clear, earlier)
