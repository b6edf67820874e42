"""Compare `generate()` on two hosts of one core with one such host, and with llama.cpp's RPC mode.

The hosts are network namespaces at 1 Gbit/s, so it needs root.
"""

import argparse
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import generation
from generation import SHAPES, WORKS, Ours, file_of, interleaved
from llama_cpp import LlamaCpp
from namespaces import ADDRESSES, Hosts
from tables import markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="its source, built with GGML_RPC in build/")
    parser.add_argument("models", type=Path, help="a folder for the GGUF files, which are kept")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    file = file_of("1B", "Q4_K_M", LlamaCpp(arguments.llama_cpp, 1), arguments.models)
    cpus = sorted(os.sched_getaffinity(0))
    with Hosts() as hosts, ExitStack() as stack:
        hosts.shape(1000)
        on = [[*hosts.on(host), "taskset", "-c", str(cpus[host])] for host in (0, 1)]

        def start(*words: object) -> None:
            process = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL)
            stack.callback(stack.enter_context(process).kill)

        def rank(number: int, size: int) -> list[str]:
            job = [f"RANK={number}", f"WORLD_SIZE={size}", "TQDM_DISABLE=1", "OMP_NUM_THREADS=1"]
            job += [f"MASTER_ADDR={ADDRESSES[0]}", f"MASTER_PORT={29500 + size}"]
            program = [sys.executable, generation.__file__, "--rank", str(file)]
            return [*on[number], "env", *job, *program]

        start(*rank(1, 2))
        two, one = Ours(rank(0, 2)), Ours(rank(0, 1))
        stack.callback(two.close)
        stack.callback(one.close)
        server = arguments.llama_cpp / "build/bin/ggml-rpc-server"
        start(*on[1], server, "--host", ADDRESSES[1], "--threads", 1)
        half = SHAPES["1B"][1]["num_hidden_layers"] // 2
        options = ("--rpc", f"{ADDRESSES[1]}:50052", "-ngl", half)
        peer = LlamaCpp(arguments.llama_cpp, 1, on[0], options)
        rows = []
        for title in ("One sequence", "Prompt of 512"):
            work = WORKS[title]
            variants = {"two": partial(two.ask, work), "one": partial(one.ask, work)}
            variants["peer: RPC"] = partial(peer.speed, file, work, True)
            case = interleaved(dict(variants), arguments.rounds)
            speeds = (statistics.median(1 / x for x in case.samples(name)) for name in variants)
            gains = (f"**{case.ratio(name, 'two'):.2f}**" for name in ("one", "peer: RPC"))
            rows.append([title, *(f"{speed:.1f}" for speed in speeds), *gains])
    header = ["Tokens per second", "Two hosts", "One", "llama.cpp, RPC", "Over one", "Over RPC"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
