"""Times variants in turn, within a rank's process. Only this file needs PyTorch."""

from __future__ import annotations

import ctypes
import os
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tileweave.lang.run._runtime import seconds_in_phases
from tileweave.workflow import _clock, _data
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder

Variant = Callable[[], _data.Outputs]

_WARM_UPS, _PHASE_ROUNDS = 2, 5
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_LEAST_SWEEP, _MOST_SWEEP = 32 << 20, 512 << 20
# A baseline may round more often than the operator does, but must compute the same thing.
_MOST_DISTANCE = 0.03


def _as_torch(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return getattr(torch, value.name)
    if not isinstance(value, np.ndarray):
        return value
    bits = torch.from_numpy(value.view(f"i{value.itemsize}"))
    return bits.view(getattr(torch, value.dtype.name)).clone()


def _keep_freed_memory() -> None:
    """Otherwise page faults, for whichever variant happens to get them, outweigh the work."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(_M_TRIM_THRESHOLD, -1)
        tune(_M_MMAP_MAX, 0)


def _sweep_bytes() -> int:
    sizes = [
        path.read_text().strip()
        for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("*/size")
    ]
    largest = max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=0)
    return min(max(2 * largest, _LEAST_SWEEP), _MOST_SWEEP)


def differs(ours: _data.Outputs, theirs: _data.Outputs, may_be_short: bool) -> str | None:
    """The first output that does. Theirs may leave out the ends of axes that are undefined."""
    for name, other in theirs.items():
        own = ours[name]
        if may_be_short and other.ndim == own.ndim:
            own = own[tuple(map(slice, other.shape))]
        if own.shape != other.shape:
            return name
        a, b = own.double(), other.double()
        finite = a.isfinite()
        if own.is_floating_point():
            distance = (a - b)[finite].norm() / a[finite].norm().clamp(min=1e-30)
        else:
            distance = (a != b).sum() / max(a.numel(), 1)
        if not distance <= _MOST_DISTANCE or not torch.equal(finite, b.isfinite()):
            return name
    return None


class Session:
    def __init__(self, folder: Folder, case: Case, rank: int, directory: Path) -> None:
        self._design = folder.design
        self.threads = max(len(os.sched_getaffinity(0)) // case.ranks, 1)
        torch.set_num_threads(self.threads)
        _keep_freed_memory()
        torch.set_grad_enabled(False)
        if folder.design.ranks:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group(
                "gloo", (directory / "store").as_uri(), rank=rank, world_size=case.ranks
            )
        self._arguments = {
            name: _as_torch(value) for name, value in _data.arguments_of(folder, case, rank).items()
        }
        self._sweep = torch.zeros(_sweep_bytes() // 4)

    def variant(self, function: Callable[..., Any], who: str) -> Variant:
        own = {
            name: value.clone() if name in self._design.outputs else value
            for name, value in self._arguments.items()
        }
        return lambda: _data.outputs_of(self._design, own, function(**own), who)

    def once(self, variant: Variant) -> float:
        """Seconds of the slowest rank, from cold caches."""
        self._sweep.add_(1)
        return _clock.seconds(variant)

    def phases(self, variant: Variant, rounds: int) -> dict[str, float]:
        """The medians of calls of their own, so that timing these slows no sample."""
        calls = [seconds_in_phases(lambda: self.once(variant)) for _ in range(rounds)]
        if not any(name for call in calls for name in call):
            return {}
        medians = {x: statistics.median(call.get(x, 0) for call in calls) for x in calls[0]}
        ordered = sorted(medians, key=medians.__getitem__, reverse=True)
        return {name or "before any phase": medians[name] for name in ordered}

    def samples(self, variants: Mapping[Any, Variant], rounds: int) -> dict[Any, list[float]]:
        seconds = _clock.in_turn(
            list(variants), lambda key: self.once(variants[key]), range(_WARM_UPS + rounds)
        )
        return {key: each[_WARM_UPS:] for key, each in seconds.items()}


# A way that is so much slower than the best is timed only once, and if eager is not compiled.
_HOPELESS_EAGER, _HOPELESS = 20, 2.5
# Seconds, beyond which a first call is not mostly warming up.
_LONG = 3


def measure(
    folder: Folder, case: Case, rank: int, directory: Path, rounds: int, may_be_short: bool
) -> dict[str, Any]:
    session, name = Session(folder, case, rank, directory), folder.design.name
    variants = {name: session.variant(folder.operator(), "the operator")}
    ours, notes = variants[name](), []
    trials: dict[str, float] = {}

    def add(label: str, function: Callable[..., Any]) -> None:
        variants[label] = session.variant(function, f"the baseline {label}")
        theirs: _data.Outputs = {}
        first = _clock.seconds(lambda: theirs.update(variants[label]()))
        if output := differs(ours, theirs, may_be_short):
            raise Failure(
                "precision",
                f"the baseline {label} computes another {output}, so it cannot be compared",
            )
        trials[label] = (
            first if label.endswith("eager") and first > _LONG else session.once(variants[label])
        )

    ways = {way: folder.function("baseline", way) for way in folder.design.speed.baselines}
    for way, function in ways.items():
        add(f"{way}, eager", function)
    best = min(trials.values())
    for way in [way for way in ways if trials[f"{way}, eager"] < _HOPELESS_EAGER * best]:
        try:
            add(f"{way}, compiled", torch.compile(ways[way], dynamic=False))
        except torch._dynamo.exc.TorchDynamoException as error:
            notes.append(f"torch.compile fails on {way}: {str(error).strip().splitlines()[0]}")
    slow = {
        label: [each] for label, each in trials.items() if each > _HOPELESS * min(trials.values())
    }
    samples = session.samples(
        {label: variants[label] for label in (name, *trials) if label not in slow}, rounds
    )
    found = {"samples": samples | slow, "threads": session.threads, "notes": notes}
    return found | {"phases": session.phases(variants[name], min(rounds, _PHASE_ROUNDS))}
