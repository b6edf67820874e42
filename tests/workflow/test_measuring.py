"""What bench and tune do with their times. No test asserts a speed."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tileweave.lang as tl
from op_commands import answer, edit, op, shrink
from tileweave.lang.run._runtime import seconds_in_phases
from tileweave.workflow import _cases, _history, _report, _text, _tune
from tileweave.workflow._bench import Measurement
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


@pytest.mark.slow
def test_a_measurement_is_kept_with_its_phases_and_compared(fused):
    flags = fused, "--rounds=3", "--extent=k=64", "--extent=n=64"
    first = answer("bench", *flags, "--save=last.json")
    assert first["phases"].keys() >= {"send", "own rows", "wait", "others' rows"}
    second = answer("bench", *flags, "--against=last.json", "--save=last.json")
    times = [statistics.median(each["samples"]["my_op"]) for each in (first, second)]
    assert second["against"]["gain"] == pytest.approx(times[0] / times[1])
    assert json.loads(Path("last.json").read_text())["samples"] == second["samples"]


def measurement(own, baseline):
    samples = {"my_op": [own * x for x in (0.99, 1, 1.01) * 3], "plain, eager": [baseline] * 9}
    return Measurement("m=1", 1, 2, samples, "plain, eager", 1, (1, 1), 1, None, [], {"<b>": own})


@pytest.mark.parametrize(
    ("own", "baseline", "verdict"),
    [(1, 4, "faster"), (1, 2, "within the spread"), (2, 2, "slower")],
)
def test_a_comparison_allows_for_the_machine(own, baseline, verdict):
    _history.save(Path("last.json"), "my_op", measurement(2, 4))
    now = measurement(own, baseline)
    lines = list(
        _text.of_change(
            _history.compare(_history.load(Path("last.json"), "my_op", "m=1", 1), now), now
        )
    )
    assert lines[0] == f"against last.json: {2 / own:.2f} times its speed"
    assert lines[-1].endswith(verdict)
    assert "&lt;b&gt;" in _report._speed(now)


def test_only_a_measurement_of_the_same_case_is_read_or_replaced(local):
    design = (local / "design.toml").read_text()
    assert "is no JSON" in op("bench", local, "--save", local / "design.toml", status=1)
    assert (local / "design.toml").read_text() == design
    _history.save(Path("last.json"), "my_op", measurement(2, 4))
    _history.save(Path("other.json"), "other", measurement(2, 4))
    assert "is for the operator other" in op("bench", local, "--save=other.json", status=1)
    assert "is for the case m=1, but" in op("bench", local, "--against=last.json", status=1)


def test_phases_are_timed_only_when_asked_for():
    @tl.kernel("n -> n")
    def two_parts(x, y):
        for i in tl.blocks(range(x.shape[0])):
            tl.phase("short")
            total = x[i]
            tl.phase("long")
            for _ in range(100_000):
                total = tl.sqrt(total + 1)
            y[i] = total

    x = np.ones(9, np.float32)
    expected = two_parts(x)
    seconds = seconds_in_phases(lambda: two_parts(x))
    assert seconds.keys() == {"", "short", "long"}
    assert max(seconds, key=seconds.get) == "long"
    assert expected == pytest.approx((1 + 5**0.5) / 2)
    two_parts(x)
    assert seconds_in_phases(lambda: None) == {}
    assert "phase" not in two_parts.to_pto(tl.f32)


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
