"""Times variants in turn on 2 ranks of PyTorch."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

Variants = dict[str, Callable[[], Any]]
ONE_PROCESS = "peer: one process"


class Session:
    """The default group is gloo's."""

    def __init__(self, seconds: float, only: str) -> None:
        self.seconds = seconds
        self.only = only
        if rank := os.environ.get("OMPI_COMM_WORLD_RANK"):
            dist.init_process_group(
                "gloo", os.environ["TILEWEAVE_RENDEZVOUS"], rank=int(rank), world_size=2
            )
        else:
            dist.init_process_group("gloo")
        self.rank = dist.get_rank()
        self.ours: Any = dist.new_group(backend="tileweave")
        # Rank 0's second thread starts on rank 1's CPU and stays there. gloo's threads stay free.
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cpus[1]])
        torch.set_num_threads(2)
        torch.ones(1 << 20).exp()
        torch.set_num_threads(1)
        os.sched_setaffinity(0, [cpus[self.rank]])

    def slowest(self, seconds: float) -> float:
        value = torch.tensor(seconds, dtype=torch.float64)
        dist.all_reduce(value, dist.ReduceOp.MAX, self.ours)
        return value.item()

    def sample(self, name: str, call: Callable[[], Any], repeats: int) -> float:
        alone = name == ONE_PROCESS
        torch.set_num_threads(2 if alone else 1)
        time.sleep(0.02)  # Until the threads of the last variant have stopped spinning.
        dist.barrier(self.ours)
        start = time.perf_counter()
        for _ in range(0 if alone and self.rank > 0 else repeats):
            call()
        return self.slowest((time.perf_counter() - start) / repeats)

    def compare(self, variants: Variants, **facts: Any) -> None:
        if self.only not in "".join(f"{key}={value} " for key, value in facts.items()):
            return
        repeats = {}
        for name, call in variants.items():
            self.sample(name, call, 2)
            repeats[name] = max(1, round(0.05 / self.sample(name, call, 1)))
        samples: dict[str, list[float]] = {name: [] for name in variants}
        start, names = time.perf_counter(), list(variants)
        for turn in itertools.count():
            if turn >= 7 and self.slowest(time.perf_counter() - start) > self.seconds:
                break
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                samples[name].append(self.sample(name, variants[name], repeats[name]))
        if self.rank == 0:
            print(json.dumps({**facts, "samples": samples}), flush=True)
