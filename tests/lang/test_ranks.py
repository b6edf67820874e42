"""Collective kernels in real processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from lang_checks import launch

PROGRAM = Path(__file__).with_name("on_ranks.py")


@pytest.mark.parametrize(("ranks", "threads"), [(1, "2"), (3, "1"), (4, "2")])
def test_on_one_host(ranks, threads):
    assert (
        launch(
            ranks, sys.executable, PROGRAM, "operators", "fetch", TILEWEAVE_THREADS=threads
        ).count("done")
        == ranks
    )


def test_across_hosts():
    script = 'TILEWEAVE_HOST=host$((TILEWEAVE_RANK / 2)) exec "$0" "$1" operators fetch failures'
    assert (
        launch(3, "sh", "-c", script, sys.executable, PROGRAM, UCX_NET_DEVICES="lo").count("done")
        == 3
    )


@pytest.mark.parametrize(("scenario", "survivors"), [("failures", 3), ("death", 2)])
def test_every_rank_hears_of_a_failure(scenario, survivors):
    assert launch(3, sys.executable, PROGRAM, scenario).count("done") == survivors


def test_under_torchrun():
    words = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]
    done = subprocess.run(
        [sys.executable, *words, PROGRAM, "torch"], capture_output=True, text=True, timeout=200
    )
    assert done.stdout.count("done") == 3, done.stderr
