"""Times the tile compiler and the simulator. Run it after scripts/setup."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COMMAND = Path(sys.prefix) / "bin/tileweave"
EXAMPLES = Path(__file__).resolve().parent.parent / "examples/pto"
SYNC = "--enable-insert-sync"

HEAD = """!t = !pto.tile_buf<vec, 8x64xf32>
!v = !pto.tensor_view<8x64xf32>
func.func @kernel(%x: !v, %y: !v, %n: index) {
%c1 = arith.constant 1 : index
"""
STEP = """%t{0} = pto.alloc_tile : !t
pto.tload ins(%x : !v) outs(%t{0} : !t)
pto.texp ins(%t{0} : !t) outs(%t{0} : !t)
pto.tstore ins(%t{0} : !t) outs(%y : !v)
"""
# The text that repeats, and how many ops it has.
SHAPES = {
    "Straight": (STEP, 4),
    "Loops": ("scf.for %i = %c1 to %n step %c1 {{\n" + STEP + "}}\n", 5),
}


def measure(*words: object, rounds: int = 5) -> float:
    """The median seconds of a command, start-up included."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        subprocess.run([COMMAND, *map(str, words)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_scaling(folder: Path) -> None:
    for name, (text, ops) in SHAPES.items():
        for count in (500, 5_000, 50_000):
            body = "".join(text.format(i) for i in range(count // ops))
            (folder / "k.pto").write_text(f"{HEAD}{body}return\n}}\n")
            seconds = measure("compile", folder / "k.pto", SYNC, "-o", os.devnull)
            print(f"{name}, {count} ops: {1e3 * seconds:.0f} ms")


def print_matmul(folder: Path, size: int = 1024) -> None:
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    np.save(folder / "a.npy", a)
    np.save(folder / "b.npy", b)
    arguments = [f"--arg=0={folder}/a.npy", f"--arg=1={folder}/b.npy", f"--arg=3={size}"]
    words = ["sim", EXAMPLES / "matmul.pto", SYNC, *arguments, f"--out=2={folder}/c.npy"]
    ours, peer = [], []
    for _ in range(15):
        ours.append(measure(*words, rounds=1))
        start = time.perf_counter()
        product = a @ b
        peer.append(time.perf_counter() - start)
    np.testing.assert_allclose(np.load(folder / "c.npy"), product, atol=2**-11)
    for name, times in {"Simulated matmul": ours, "NumPy on the same core": peer}.items():
        print(f"{name}: {2e-9 * size**3 / statistics.median(times):.1f} GFLOP/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", nargs="?", type=Path, help="lines of a .pto file and its flags")
    listed = parser.parse_args().list
    # NumPy must start with one thread, so the process pins itself and begins again.
    if len(cpus := os.sched_getaffinity(0)) > 1:
        os.sched_setaffinity(0, {min(cpus)})
        os.execv(sys.executable, [sys.executable, *sys.argv])
    if listed:
        lines = [line.split() for line in listed.read_text().splitlines() if line.strip()]
        times = [1e3 * measure("compile", *line, "-o", os.devnull, rounds=3) for line in lines]
        print(
            f"{len(times)} files: median {statistics.median(times):.1f} ms, most {max(times):.0f}"
        )
    with tempfile.TemporaryDirectory() as folder:
        print_scaling(Path(folder))
        print_matmul(Path(folder))


if __name__ == "__main__":
    main()
