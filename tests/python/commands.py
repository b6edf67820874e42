"""Runs what scripts/setup has installed."""

import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = Path(sys.prefix)
TILEWEAVE = PREFIX / "bin/tileweave"


def run(*command, status=0, timeout=240, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def tileweave(words, *more, **options):
    return run(TILEWEAVE, *words.split(), *more, **options)


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
