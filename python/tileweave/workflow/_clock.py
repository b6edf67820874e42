"""Times calls in turn, on all ranks of PyTorch's default group or on one process."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

_Key = TypeVar("_Key")


def greatest(value: float, group: Any = None) -> float:
    """Over the ranks."""
    tensor = torch.tensor(value, dtype=torch.float64)
    if dist.is_initialized():
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group)
    return float(tensor)


def seconds(call: Callable[[], Any], repeats: int = 1, group: Any = None) -> float:
    """Of one call on the slowest rank, when all start together. With no repeats, a rank idles."""
    if dist.is_initialized():
        dist.barrier(group)
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return greatest((time.perf_counter() - start) / max(repeats, 1), group)


def in_turn(
    keys: Sequence[_Key], sample: Callable[[_Key], float], rounds: Iterable[int]
) -> dict[_Key, list[float]]:
    """Each round starts with another, so that drift and what ran before touch all alike."""
    samples: dict[_Key, list[float]] = {key: [] for key in keys}
    for turn in rounds:
        for index in range(len(keys)):
            key = keys[(index + turn) % len(keys)]
            samples[key].append(sample(key))
    return samples
