"""Measure Tileweave against its peers and print tables. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from namespaces import DEVICE, Hosts
from results import Case
from tables import TABLES

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
DRAFT = PAGE.with_suffix(".partial")
PROGRAM = ROOT / "build/dev/bin/tileweave_compare"
SECONDS = {"fused": 6, "fusion": 2, "collectives": 0.5, "threads": 4, "bf16": 3, "unpacked": 4}
SECONDS |= {"torch_all_reduce": 5, "torch_call_cost": 2, "torch_ddp": 10}
SECONDS |= {"torch_model": 15, "formats": 20, "ggml": 3}
SECONDS |= {"torch_formats": 40, "torch_moe": 10}
# These run on two network namespaces, which needs root.
NETWORK = {"overlap": 8, "moe_overlap": 30, "network_collectives": 0.5, "torch_network": 1}
NETWORK |= {"network_fusion": 2}
SECONDS |= {f"{suite}{link}": NETWORK[suite] for suite in NETWORK for link in ("", "_1gbit")}
SECONDS |= {"many_hosts": 0.5, "estimate": 1}


class Peers(NamedTuple):
    ggml: Path | None
    mpi: Path | None
    ucc: bool


def environment(suite: str) -> dict[str, str]:
    threads = "2" if suite == "threads" else "1"
    settings = {"TILEWEAVE_THREADS": threads, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    settings |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    # The job is on one host, so Open MPI has no reason to use any other interface.
    settings |= {"OMPI_MCA_btl": "^tcp", "OMPI_MCA_oob_tcp_if_include": "lo"}
    settings["GLOO_SOCKET_IFNAME"] = "lo"
    return {**os.environ, **settings}


def network_program(suite: str, hosts: Hosts, peers: Peers) -> list[str]:
    if suite.endswith("_1gbit"):
        hosts.shape(1000)
    launcher = hosts.mpirun(1, 1, prefix=peers.mpi, ucc=peers.ucc)
    for setting in ("TILEWEAVE_THREADS=1", "OMP_NUM_THREADS=1", f"GLOO_SOCKET_IFNAME={DEVICE}"):
        launcher += ["-x", setting]
    if suite.startswith("torch_"):
        return [*launcher, sys.executable, str(ROOT / "bench/pytorch.py"), "network"]
    return [*launcher, str(PROGRAM), suite.removesuffix("_1gbit").removeprefix("network_")]


def program(suite: str) -> list[str]:
    if suite.startswith("torch_"):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        return [
            *torchrun,
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            str(ROOT / "bench/pytorch.py"),
        ]
    ranks = ["-n", "2", "--bind-to", "core"]
    alone = ["-n", "1", "--bind-to", "none" if suite == "threads" else "core"]
    launcher = [
        "mpirun",
        *(ranks if suite in ("fused", "fusion", "formats", "collectives") else alone),
    ]
    return [*launcher, str(PROGRAM)]


def measure(suite: str, seconds: float, only: str, peers: Peers) -> list[Case]:
    if suite.removesuffix("_1gbit") not in [*NETWORK, "many_hosts"]:
        peer = [str(peers.ggml)] * (suite == "ggml")
        return collect(suite, [*program(suite), suite, str(seconds), only, *peer])
    if os.geteuid() != 0:
        sys.exit(f"the {suite} suite makes network namespaces, which needs root")
    if suite == "many_hosts":
        return [case for count in (8, 16) for case in measure_many(count, seconds, only, peers)]
    with Hosts() as hosts:
        return collect(suite, [*network_program(suite, hosts, peers), str(seconds), only])


def measure_many(count: int, seconds: float, only: str, peers: Peers) -> list[Case]:
    with Hosts(count, microseconds=200) as hosts:
        hosts.shape(1000)
        words = hosts.mpirun(*[1] * count, prefix=peers.mpi, ucc=peers.ucc)
        words += ["-x", "TILEWEAVE_THREADS=1", str(PROGRAM)]
        return collect("many_hosts", [*words, "collectives", str(seconds), f"all_reduce {only}"])


def collect(suite: str, command: list[str]) -> list[Case]:
    cases = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment(suite)) as process:
        for line in process.stdout or ():
            cases.append(Case(json.loads(line)))
            if sys.stderr.isatty():
                print(f"\r{suite}: {len(cases)} cases\033[K", end="\r", file=sys.stderr)
    if process.returncode != 0:
        sys.exit(f"the {suite} suite failed")
    return cases


def replace_tables(tables: dict[str, str]) -> None:
    text = PAGE.read_text()
    for name, table in tables.items():
        text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{table}\n\2", text)
    DRAFT.write_text(text)
    DRAFT.replace(PAGE)


def update_docs(results: dict[str, list[Case]]) -> None:
    replace_tables({suite: TABLES[suite](cases) for suite, cases in results.items()})
    if "fused" in results and "collectives" in results:
        import plot

        plot.draw(results["fused"], results["collectives"], DRAFT)
        DRAFT.replace(PAGE.with_suffix(".png"))
    if "overlap_1gbit" in results:
        import timeline

        timeline.draw(timeline.record(PROGRAM.with_name("tileweave")), DRAFT)
        DRAFT.replace(PAGE.with_name("overlap.png"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(TABLES)}")
    parser.add_argument("--seconds", type=float, help="time to spend on each case")
    parser.add_argument("--ggml", type=Path, metavar="FOLDER", help="that of libggml-cpu.so")
    parser.add_argument(
        "--mpi", type=Path, metavar="PREFIX", help="across hosts, take Open MPI 5 and UCX from here"
    )
    parser.add_argument("--ucc", action="store_true", help="have that run UCC's collectives")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", default="", help="cases whose label has this, such as 'rows=8 '")
    part.add_argument("--docs", action="store_true", help="rewrite the tables and plot in docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(TABLES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if "ggml" in arguments.suites and arguments.ggml is None:
        parser.error("the ggml suite needs --ggml")

    if arguments.ucc and arguments.mpi is None:
        parser.error("--ucc needs --mpi")

    results, peers = {}, Peers(arguments.ggml, arguments.mpi, arguments.ucc)
    wanted = [s for s in TABLES if not arguments.docs or f"<!-- {s} -->" in PAGE.read_text()]
    for suite in arguments.suites or [s for s in wanted if s != "ggml" or arguments.ggml]:
        seconds = arguments.seconds or SECONDS[suite]
        if cases := measure(suite, seconds, arguments.only, peers):
            results[suite] = cases
        print(f"## {suite}\n\n{TABLES[suite](cases) if cases else 'No cases.'}\n", flush=True)
    if arguments.docs:
        update_docs(results)


if __name__ == "__main__":
    main()
