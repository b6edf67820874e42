"""The figures of docs/performance.md."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from results import Case, format_bytes


def draw_fused(axes: Axes, cases: Sequence[Case]) -> None:
    grid = [
        case
        for case in cases
        if case["op"] == "matmul_allreduce" and case["dtype"] == "fp32" and case["k"] == 4096
    ]
    rows = [case["rows"] for case in grid]
    lines = [
        ("Tileweave, fused", "o-", ["fused"] * len(grid)),
        ("Our GEMM + Open MPI", "s--", ["gemm+mpi"] * len(grid)),
        ("Best BLAS + Open MPI", "^-", [case.best_peer("fused") for case in grid]),
    ]
    for label, style, variants in lines:
        rates = [c["flops"] / c.seconds(v) / 1e9 for c, v in zip(grid, variants, strict=True)]
        axes.plot(rows, rates, style, label=label, markersize=4)
    peak = statistics.median(case["peak_flops"] / case.seconds("peak") / 1e9 for case in grid)
    axes.axhline(peak, color="gray", linestyle=":", label="FMA peak, measured")
    axes.set(xscale="log", xlabel="Rows", ylabel="GFLOP/s per rank", ylim=(0, 1.08 * peak))
    axes.set_xticks(rows, [str(count) for count in rows])
    axes.set_title("Matmul + all-reduce, FP32, 2 ranks")
    axes.legend(frameon=False, loc="lower right")


def draw_collectives(axes: Axes, cases: Sequence[Case]) -> None:
    for op in dict.fromkeys(case["op"] for case in cases):
        own = [case for case in cases if case["op"] == op]
        speedups = [case.ratio("mpi", "tileweave") for case in own]
        width = 2.5 if op == "all_reduce" else 1
        axes.plot([case["bytes"] for case in own], speedups, label=op, linewidth=width)
    axes.axhline(1, color="gray", linestyle=":")
    axes.set(xscale="log", xlabel="Size", ylabel="Times the speed of Open MPI")
    axes.set_ylim(0, 1.35 * axes.get_ylim()[1])
    ticks = [8, 512, 16 << 10, 1 << 20, 32 << 20]
    axes.set_xticks(ticks, [format_bytes(tick) for tick in ticks])
    axes.set_title("Collectives, FP32, 2 ranks")
    axes.legend(frameon=False, ncol=4, fontsize="x-small", loc="upper center")


def draw(fused: Sequence[Case], collectives: Sequence[Case], path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    draw_fused(left, fused)
    draw_collectives(right, collectives)
    save(figure, path)


def draw_generation(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """Takes those of each kind of work, by file."""
    figure = Figure(figsize=(11, 3), layout="constrained")
    files = list(dict.fromkeys(file for each in ratios.values() for file in each))
    for axes, (work, own) in zip(
        figure.subplots(1, len(ratios), sharex=True, sharey=True), ratios.items(), strict=True
    ):
        bars = axes.barh([files.index(file) for file in own], list(own.values()))
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.axvline(1, color="gray", linestyle=":")
        axes.set(title=work, xmargin=0.2, ylim=(len(files) - 0.5, -0.5))
        axes.set_yticks(range(len(files)), files)
    figure.supxlabel("Times the speed of llama.cpp", fontsize="medium")
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="png", dpi=110, metadata={"Software": None})
