"""Times the kernels of tileweave.lang against their peers. Run it after scripts/setup."""

from __future__ import annotations

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import tileweave.lang as tl
import tileweave.torch as tw
from results import Case
from tileweave import operators
from tileweave.workflow import _clock

Variants = dict[str, Callable[[], Any]]


def compare(title: str, variants: Variants, rounds: int, tolerance: float = 2**-14) -> None:
    """The first variant is ours. All run in turn, and a sample is that of the slowest rank."""
    ours, *peers = names = list(variants)
    for name in peers if tolerance < math.inf else ():
        torch.testing.assert_close(
            variants[ours](), variants[name](), rtol=tolerance, atol=tolerance
        )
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


@tl.kernel("m k, k n -> m n")
def packed_product(a: tl.Tensor, w: Any, c: tl.Tensor, *, bm: int = 256, bn: int = 512) -> None:
    for i, j in tl.blocks(range(0, c.shape[0], bm), range(0, c.shape[1], bn)):
        c[i : i + bm, j : j + bn] = a[i : i + bm] @ w[:, j : j + bn]


def time_packed() -> None:
    b = torch.randn(4096, 4096) / 64
    for format, dtype in (
        ("fp32", torch.float32),
        ("bf16", torch.bfloat16),
        ("q4_k", torch.float32),
    ):
        w = tw.pack_weight(b, format)
        for rows in (1, 32, 512):
            a = torch.randn(rows, 4096).to(dtype)
            variants: Variants = {
                "ours": partial(packed_product, a, w),
                "C++": partial(tw.matmul_allreduce, a, w),
            }
            compare(f"packed {format}, {rows} × 4096 × 4096", variants, 41, tolerance=0)


def time_attention() -> None:
    sdpa = torch.nn.functional.scaled_dot_product_attention
    for dtype, tolerance in ((torch.float32, 2**-14), (torch.bfloat16, 2**-6)):
        for heads, groups, queries, keys in (
            (8, 8, 1024, 1024),
            (8, 8, 4096, 4096),
            (32, 32, 1, 4096),
            (32, 8, 1, 4096),
        ):
            q, (k, v) = (
                torch.randn(1, heads, queries, 128).to(dtype),
                torch.randn(2, 1, groups, keys, 128).to(dtype),
            )
            variants: Variants = {
                "ours": partial(operators.flash_attn, q, k, v, scale=128**-0.5, causal=True),
                "PyTorch": partial(sdpa, q, k, v, is_causal=queries > 1, enable_gqa=True),
            }
            title = f"flash_attn, {dtype}, {heads} heads on {groups}, {queries} × {keys}"
            compare(title, variants, 21 if queries > 1 else 201, tolerance)


def time_mx_collectives() -> None:
    ranks, m, k, n = dist.get_world_size(), 256, 4096, 2048
    for format, dtype in (("e4m3", torch.float8_e4m3fn), ("e2m1", torch.uint8)):
        w = tw.mx_quantize(torch.randn(n, k) / 64, format)
        packed = tw.pack_weight(w.t())
        for name, shape in (("allgather", (m, k)), ("alltoall", (ranks * m, k // ranks))):
            a, peer = tw.mx_quantize(torch.randn(shape), format), getattr(tw, f"{name}_matmul")
            factors = [y for x in (a, w) for y in (x.data.view(dtype), x.scales.view(torch.uint8))]
            variants: Variants = {
                "ours": partial(getattr(operators, f"{name}_quant_matmul"), *factors),
                "C++": partial(peer, a, w.t()),
                "C++ with a packed weight": partial(peer, a, packed),
            }
            compare(f"{name}_quant_matmul, {format}, {m} × {k} × {n}", variants, 15, 2**-6)


def time_experts() -> None:
    tokens, width, top, own = 256, 2048, 8, 64
    total, capacity = own * dist.get_world_size(), tokens * top
    x, (weights, ids) = torch.randn(tokens, width).bfloat16(), torch.rand(tokens, total).topk(top)
    rows, counts, origins = operators.moe_dispatch(x, ids, own, capacity)
    used = int(counts.sum())
    variants: Variants = {
        "ours": lambda: operators.moe_dispatch(x, ids, own, capacity)[0][:used],
        "C++": lambda: tw.moe_dispatch(x, ids, total)[0],
    }
    compare(f"moe_dispatch, {tokens} × {width}, top {top}", variants, 101, 0)
    variants = {
        "ours": partial(operators.moe_combine, rows, counts, origins, weights),
        "C++": partial(tw.moe_combine, rows[:used], ids, weights, total),
    }
    compare(f"moe_combine, {tokens} × {width}, top {top}", variants, 101, 2**-6)


def time_sparsity() -> None:
    """An eighth of the keys against all of them, so the results differ."""
    keys, page = 8192, 128
    for batch, queries in ((8, 1), (1, 128)):
        tokens, pages = batch * queries, keys // page
        table, lengths = torch.randperm(batch * pages).view(batch, -1), torch.full([batch], keys)
        options: dict[str, Any] = {"scale": 0.1, "block_table": table, "kv_lengths": lengths}
        options["cu_seqlens_q"] = torch.arange(batch + 1) * queries
        q, (k, v) = (
            torch.randn(tokens, 32, 128).bfloat16(),
            torch.randn(2, batch * pages, page, 2, 128).bfloat16(),
        )
        listed = torch.rand(2, tokens, pages - 1).topk(pages // 8).indices.int()
        counts = torch.full((2, tokens), pages // 8)
        variants: Variants = {
            "ours": partial(operators.qwen_sparse_attn, q, k, v, listed, counts, **options),
            "flash_attn": partial(operators.flash_attn, q, k, v, layout="BSND", **options),
        }
        compare(f"qwen_sparse_attn, {batch} × {queries} queries", variants, 11, math.inf)
        q, cache = (
            torch.randn(tokens, 64, 512).bfloat16(),
            torch.randn(batch * pages, page, 1, 512).bfloat16(),
        )
        listed = torch.rand(tokens, 1, keys).topk(keys // 8).indices.int()
        sparse = partial(operators.sparse_flash_attention, q, cache, listed, **options)
        dense = partial(operators.flash_mla_with_kvcache, q, cache, **options)
        variants = {"ours": sparse, "flash_mla_with_kvcache": dense}
        compare(f"sparse_flash_attention, {batch} × {queries} queries", variants, 5, math.inf)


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


FIRST_CALL = """
import time, torch
from tileweave.operators import *
q = torch.ones(1, 2, 64, 128, dtype=torch.bfloat16)
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


@tl.kernel("n, n -> n")
def scaled_sum(a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, by: float) -> None:
    c[:16] = a[:16] + b[:16] * by


def time_launches() -> None:
    """A launch's time includes its kernel."""
    for call in ("rms_norm(q[0, 0], q[0, 0, 0])", "flash_attn(q, q, q, scale=0.1)"):
        with tempfile.TemporaryDirectory() as empty:
            command = [sys.executable, "-c", FIRST_CALL.format(call)]
            seconds = float(
                subprocess.check_output(command, env=os.environ | {"TILEWEAVE_CACHE": empty})
            )
        print(f"first call of {call.partition('(')[0]}: {seconds:.2f} s")
    for tensors in (np.ones((3, 16), np.float32), torch.ones(3, 16)):
        times = timeit.repeat(partial(scaled_sum, *tensors, 0.5), number=1000, repeat=101)
        print(f"launch, {type(tensors).__name__}: {1e3 * statistics.median(times):.2f} µs")


def main() -> None:
    parts: Variants = {
        "launch": time_launches,
        "matmul": partial(time_products, ["matmul"]),
        "packed": time_packed,
        "attention": time_attention,
        "norm": time_norm,
        "sparse": time_sparsity,
    }
    fused = ["allgather_matmul", "matmul_reduce_scatter", "matmul_allreduce"]
    shared: Variants = {
        "fused": partial(time_products, fused),
        "mx": time_mx_collectives,
        "moe": time_experts,
    }
    parts |= shared
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    if "RANK" in os.environ:
        dist.init_process_group("tileweave")
        for name in chosen:
            parts[name]()
        dist.destroy_process_group()
        return
    cores = len(os.sched_getaffinity(0))
    for ranks, names in (
        (1, [name for name in chosen if name not in shared]),
        (2, [name for name in chosen if name in shared]),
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
