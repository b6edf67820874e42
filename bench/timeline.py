"""The figure of docs/network.md: one real call, from its trace."""

from __future__ import annotations

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from namespaces import Hosts

OPERATOR = "matmul_allreduce"
COLOURS = {"compute": "C0", "wait": "C3", "transfer": "C2"}


def record(command: Path) -> list[dict[str, Any]]:
    with Hosts() as hosts, tempfile.TemporaryDirectory() as folder:
        hosts.shape(1000)
        trace = Path(folder) / "trace.json"
        words = [str(command), "run", OPERATOR, "--m=512", "--k=4096", "--n=2048", "--threads=1"]
        subprocess.run([*hosts.mpirun(1, 1), *words, f"--trace={trace}"], check=True)
        return [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]


def draw(spans: list[dict[str, Any]], path: Path) -> None:
    call = [span for span in spans if span["name"] == OPERATOR and span["pid"] == 0][-1]
    inside = [span for span in spans if -500 < span["ts"] - call["ts"] < call["dur"]]
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    axes = figure.subplots()
    for kind, colour in COLOURS.items():
        for rank in (0, 1):
            own = (span for span in inside if span["cat"] == kind and span["pid"] == rank)
            bars = [((span["ts"] - call["ts"]) / 1e3, span["dur"] / 1e3) for span in own]
            lane = (2 * rank + (kind == "transfer") - 0.4, 0.8)
            label = None if rank else kind
            axes.broken_barh(bars, lane, facecolor=colour, edgecolor="white", lw=0.4, label=label)
    axes.set_yticks(range(4), ["Rank 0", "Link to rank 0", "Rank 1", "Link to rank 1"])
    axes.set(xlabel="ms", title="Matmul + all-reduce, 512 × 4096 × 2048, at 1 Gbit/s")
    axes.invert_yaxis()
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, format="png", dpi=110)
