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

from tileweave.workflow import _clock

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

    def sample(self, name: str, call: Callable[[], Any], repeats: int) -> float:
        alone = name == ONE_PROCESS
        torch.set_num_threads(2 if alone else 1)
        time.sleep(0.02)  # Until the threads of the last variant have stopped spinning.
        return _clock.seconds(call, 0 if alone and self.rank > 0 else repeats, self.ours)

    def compare(self, variants: Variants, **facts: Any) -> None:
        if self.only not in "".join(f"{key}={value} " for key, value in facts.items()):
            return
        repeats = {}
        for name, call in variants.items():
            self.sample(name, call, 2)
            repeats[name] = max(1, round(0.05 / self.sample(name, call, 1)))
        end = time.perf_counter() + self.seconds
        rounds = itertools.takewhile(
            lambda turn: turn < 7 or _clock.greatest(time.perf_counter() - end, self.ours) <= 0,
            itertools.count(),
        )
        samples = _clock.in_turn(
            list(variants), lambda name: self.sample(name, variants[name], repeats[name]), rounds
        )
        if self.rank == 0:
            print(json.dumps({**facts, "samples": samples}), flush=True)
