"""Times the kernels of tileweave.lang against their peers, in FP32. Run it after scripts/setup."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist

import tileweave.torch as tw
from results import Case
from tileweave import operators
from tileweave.operators.matmul import kernel
from tileweave.workflow import _clock

Variants = dict[str, Callable[[], Any]]


def compare(title: str, variants: Variants, rounds: int) -> None:
    """The first variant is ours. All run in turn, and a sample is that of the slowest rank."""
    ours, *peers = names = list(variants)
    for name in peers:
        torch.testing.assert_close(variants[ours](), variants[name](), rtol=2**-14, atol=2**-14)
    samples = _clock.in_turn(names, lambda name: _clock.seconds(variants[name]), range(rounds))
    case = Case({"samples": samples})
    ratios = [
        f"{case.ratio(name, ours):.2f} ± {case.spread(name, ours):.2f} × {name}" for name in peers
    ]
    if dist.get_rank() == 0:
        print(
            f"{title}: {1e3 * case.seconds(ours):.3f} ms; as fast as {', '.join(ratios)}",
            flush=True,
        )


def time_products(names: list[str]) -> None:
    """With one rank, a fused operator is a plain matmul."""
    b = torch.randn(4096, 2048) / 64
    packed = tw.pack_weight(b)
    for name in names:
        a = torch.randn(512 // (dist.get_world_size() if name == "allgather_matmul" else 1), 4096)
        peer = getattr(tw, "matmul_allreduce" if name == "matmul" else name)
        variants: Variants = {
            "ours": partial(getattr(operators, name), a, b),
            "C++": partial(peer, a, b),
            "C++ with a packed weight": partial(peer, a, packed),
        }
        compare(f"{name}, 512 × 4096 × 2048", variants, 21)


def time_attention() -> None:
    for tokens in (1024, 4096):
        q, k, v = torch.randn(3, 1, 8, tokens, 128)
        variants: Variants = {
            "ours": partial(operators.flash_attn, q, k, v, scale=128**-0.5, causal=True),
            "PyTorch": partial(
                torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=True
            ),
        }
        compare(f"flash_attn, 8 heads of {tokens} × 128", variants, 21)


def time_norm() -> None:
    for rows in (1, 128, 2048):
        x, gamma = torch.randn(rows, 4096), torch.randn(4096)
        eager = partial(torch.rms_norm, normalized_shape=(4096,), weight=gamma, eps=1e-6)
        variants: Variants = {
            "ours": lambda x=x, gamma=gamma: operators.rms_norm(x, gamma)[0],  # type: ignore[misc]
            "eager": partial(eager, x),
            "torch.compile": partial(torch.compile(eager, dynamic=False), x),
        }
        compare(f"rms_norm, {rows} × 4096", variants, 201)


def time_launches() -> None:
    q = torch.randn(1, 1, 64, 64)
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, TILEWEAVE_CACHE=empty):
        for name, call in {
            "matmul": partial(operators.matmul, q[0, 0], q[0, 0].T),
            "flash_attn": partial(operators.flash_attn, q, q, q, scale=0.125),
        }.items():
            print(f"first call of {name}: {_clock.seconds(call):.2f} s")
    for x in (np.ones((1, 1), np.float32), torch.ones(1, 1)):
        samples = []
        for _ in range(5000):
            start = time.perf_counter()
            kernel.matmul(x, x)
            samples.append(time.perf_counter() - start)
        print(f"launch, {type(x).__name__}: {1e6 * statistics.median(samples):.1f} µs")


def main() -> None:
    parts = {
        "launch": time_launches,
        "matmul": partial(time_products, ["matmul"]),
        "attention": time_attention,
        "norm": time_norm,
        "fused": partial(time_products, ["allgather_matmul", "matmul_reduce_scatter"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    if "RANK" in os.environ:
        dist.init_process_group("tileweave")
        for name in chosen:
            parts[name]()  # type: ignore[operator]
        dist.destroy_process_group()
        return
    cores = len(os.sched_getaffinity(0))
    for ranks, names in (
        (1, [name for name in chosen if name != "fused"]),
        (2, ["fused"] * ("fused" in chosen)),
    ):
        torchrun = [
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        ]
        variables = os.environ | {"OMP_NUM_THREADS": str(max(cores // ranks, 1))}
        if names:
            subprocess.run(
                [sys.executable, *torchrun, __file__, "--only", *names], env=variables, check=True
            )


if __name__ == "__main__":
    main()
