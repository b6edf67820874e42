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
_MOST_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class Earlier:
    path: str
    threads: int
    #: The median seconds of the operator, and then of each baseline.
    medians: dict[str, float]
    #: The operator's, in the rounds' first and third quartile.
    quartiles: tuple[float, float]
    phases: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Change:
    #: The earlier time over this one.
    gain: float
    #: The same for a baseline that both have, which shows how the machine has changed.
    drift: float | None
    baseline: str | None
    #: Whether the middle halves of the two runs' rounds lie apart, after allowing for that.
    is_clear: bool
    earlier: Earlier


def _quartiles(samples: list[float]) -> tuple[float, float]:
    ordered = sorted(samples)
    return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


def check_target(path: Path) -> None:
    """Before minutes are spent. It replaces only its own kind of file."""
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise InputError(f"{path} must be a file in a folder that exists")
    if path.is_file() and path.stat().st_size:
        _record(path)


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
        medians = {key: statistics.median(each) for key, each in samples.items()}
        phases = {key: float(each) for key, each in record["phases"].items()}
        return Earlier(
            str(path), int(record["threads"]), medians, _quartiles(samples[name]), phases
        )
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def compare(earlier: Earlier, speed: Measurement) -> Change:
    name = next(iter(speed.samples))
    now = {key: statistics.median(each) for key, each in speed.samples.items()}
    shared = [key for key in now if key != name and key in earlier.medians]
    baseline = min(shared, key=now.__getitem__, default=None)
    drift = earlier.medians[baseline] / now[baseline] if baseline else None
    low, high = (each * (drift or 1) for each in _quartiles(speed.samples[name]))
    is_clear = high < earlier.quartiles[0] or low > earlier.quartiles[1]
    return Change(earlier.medians[name] / now[name], drift, baseline, is_clear, earlier)
