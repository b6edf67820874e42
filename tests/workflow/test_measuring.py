"""What bench and tune do with their times. No test asserts a speed."""

import json
import statistics
import subprocess
import sys

import pytest

from op_commands import answer, edit, op, shrink
from tileweave.workflow import _cases, _tune
from tileweave.workflow._folder import Folder

DEFAULTS = "from my_op import my_op; print(my_op.defaults['bm'])"


def bm_in_use():
    return subprocess.run([sys.executable, "-c", DEFAULTS], capture_output=True, text=True)


@pytest.mark.slow
def test_bus_bandwidth_follows_nccl(collective):
    speed = answer("bench", collective, "--rounds=3", "--ranks=3", "--extent=n=1000")
    seconds = statistics.median(speed["samples"]["my_op"])
    assert speed["bus_bandwidth"] == pytest.approx(4000 * 4 / 3 / seconds / 1e9)
    assert {"plain, eager", "plain, compiled"} <= set(speed["samples"])


def test_nothing_wrong_is_timed(local):
    edit(local / "baseline.py", "* scale", "* 2")
    assert "the baseline plain, eager computes another y" in op("bench", local, status=1)
    edit(local / "kernel.py", "* scale", "* 2")
    assert "precision: y" in op("bench", local, status=1)


def test_tune_keeps_the_first_winner_that_passes(local, monkeypatch):
    shrink(local)
    edit(
        local / "kernel.py", "range(0, m, bm)", "range(0, m - (m % 2 if bm == 32 else 0) * bm, bm)"
    )
    trials = [
        {"constants": {"bm": bm}, "gain": bm, "problem": None, "is_finalist": True}
        for bm in (32, 4, 2)
    ]
    monkeypatch.setattr(_tune._bench, "run_timed", lambda *_: (trials, []))
    folder = Folder.find(str(local))
    wrong, kept, slower = _tune.tune(folder, _cases.for_speed(folder.design, {}, None), 1)
    assert "precision" in wrong["problem"]
    assert "stored_in" in kept
    assert "stored_in" not in slower
    assert bm_in_use().stdout == "4\n"

    path = local / "tuned.json"
    stored = json.loads(path.read_text())
    edit(local / "kernel.py", "bm == 32", "bm == 64")
    assert bm_in_use().stdout == "8\n"
    path.write_text(json.dumps(stored | {"version": 2}))
    assert "its version is 2, but must be 1" in bm_in_use().stderr
