"""Collective kernels in real processes."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

from lang_checks import launch

PROGRAM = Path(__file__).with_name("on_ranks.py")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(("ranks", "threads"), [slow(1, "2"), (3, "1"), slow(4, "2")])
def test_on_one_host(ranks, threads):
    assert (
        launch(
            ranks, sys.executable, PROGRAM, "operators", "fetch", TILEWEAVE_THREADS=threads
        ).count("done")
        == ranks
    )


@pytest.mark.parametrize("scenarios", ["fetch failures", slow("operators")])
def test_across_hosts(scenarios):
    script = f'TILEWEAVE_HOST=host$((TILEWEAVE_RANK / 2)) exec "$0" "$1" {scenarios}'
    assert (
        launch(3, "sh", "-c", script, sys.executable, PROGRAM, UCX_NET_DEVICES="lo").count("done")
        == 3
    )


@pytest.mark.parametrize(("scenario", "survivors"), [slow("failures", 3), ("death", 2)])
def test_every_rank_hears_of_a_failure(scenario, survivors):
    assert launch(3, sys.executable, PROGRAM, scenario).count("done") == survivors


@pytest.mark.parametrize("scenario", ["shared", slow("torch")])
def test_under_torchrun(scenario):
    words = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]
    done = subprocess.run(
        [sys.executable, *words, PROGRAM, scenario], capture_output=True, text=True, timeout=200
    )
    assert done.stdout.count("done") == 3, done.stderr
