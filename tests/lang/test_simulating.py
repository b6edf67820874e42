"""simulate() checks what a call would run, and the two take the same arguments."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import random, seeds


@tl.kernel("m n -> m n", cpu={"rows": 512})
def doubled(x, y, *, rows=8, step=None, height=None):
    for i in tl.blocks(range(0, x.shape[0], step or rows)):
        for j in range(0, x.shape[1], 512):
            part = slice(i, i + (height or rows)), slice(j, j + 512)
            y[part] = x[part] * 2


def test_the_constants_of_a_cpu_are_checked_too():
    x = random((20, 30))
    run = doubled.simulate(x)
    assert not run.findings
    assert_array_equal(run.outputs, 2 * x)
    for fault, kind in (({"step": 8}, "race"), ({"height": 8}, "uninitialized")):
        (finding,) = doubled.simulate(x, **fault).findings
        assert finding.kind == kind
        assert finding.message.endswith("(with the CPU's constants, rows=512)")
        assert not doubled.simulate(x, rows=8, **fault).findings


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_elements_that_are_left_out(dtype):
    x = np.ones((20, 30), dtype)
    (finding,) = doubled.simulate(x, rows=8, height=7).findings
    assert finding.kind == "uninitialized"
    assert finding.message.startswith("60 elements of y are not written")
    assert not doubled.simulate(x, x.copy(), rows=8, height=7).findings


def test_a_result_may_have_all_bits_set():
    @tl.kernel("8 -> 8")
    def copied(x, y):
        y[:] = x[:]

    for dtype in (np.float32, np.int32):
        assert not copied.simulate(np.full(8, -1, np.int32).view(dtype)).findings


def test_a_failure_that_only_a_cpu_meets():
    @tl.kernel("n -> n", cpu={"last": 99})
    def picked(x, y, *, last=0):
        y[:8] = x[last]

    with pytest.raises(tl.KernelError, match=r"out-of-bounds.*\n?.*CPU's constants, last=99"):
        picked.simulate(random(8))


def test_a_layout_that_a_call_refuses():
    @tl.kernel("m n, k: i32 -> k n")
    def gathered(x, rows, y):
        y[:8, :8] = x[rows[:8], :8]

    for attempt in (gathered, gathered.simulate):
        with pytest.raises(tl.KernelError, match="whose rows have no gaps"):
            attempt(random((8, 8)).T, np.zeros(2, np.int32))


def test_the_result_says_what_was_checked(monkeypatch):
    def checked(*arguments, **keywords):
        runs = doubled.simulate(*arguments, **keywords).checked
        return [(each.arch, each.blocks, each.constants["rows"], each.races) for each in runs]

    x = random((20, 30))
    assert checked(x) == [("a3", 2, 8, ("pipes", "blocks")), ("cpu", 2, 512, ("blocks",))]
    assert checked(x, rows=8, blocks=1, arch="a5") == [("a5", 1, 8, ("pipes",))]
    assert [arch for arch, *_ in checked(x.T, rows=8)] == ["a3", "cpu"]
    assert checked(x, arch="cpu") == [("cpu", 1, 512, ())]


def test_a_call_is_simulated_with_its_own_blocks_and_strides():
    @tl.kernel("m n -> m n, 1: i32", cpu={"rows": 64})
    def counted(x, y, count, *, rows=8):
        for i in tl.blocks(range(0, len(x), rows)):
            y[i : i + rows, :64] = x[i : i + rows, :64] * 2
        count[0] = tl.block_count()

    x = random((128, 400))
    for view in (x[:64].T, x[::-2].T[::2], np.broadcast_to(x[0, :64], (300, 64)), x[:3, :5]):
        memory = np.zeros((2, len(view), 3 * view.shape[1]), np.float32)
        run = counted.simulate(view, memory[0, :, ::3], arch="cpu")
        y, count = counted(view, memory[1, :, ::3])
        assert not run.findings
        assert run.outputs[1] == count == run.checked[0].blocks
        assert_array_equal(run.outputs[0], y)


@tl.kernel("m n -> m n, m n")
def both(x, first, second):
    first[:8, :8], second[:8, :8] = x[:8, :8] + 1, x[:8, :8] + 2


def test_views_are_refused_only_if_they_share_memory():
    rng, verdicts = np.random.default_rng(0), set()
    for trial in range(200):
        memory = np.zeros((12, 18), np.float32)
        views = [
            memory[rng.integers(6) :: rng.integers(1, 3), rng.integers(14) :][:3, :4]
            for _ in range(3)
        ]
        overlap = any(np.shares_memory(views[i], views[j]) for i, j in ((0, 1), (0, 2), (1, 2)))
        verdicts.add((overlap, trial < 6))
        for attempt in [both.simulate] * (trial < 6) + [both]:
            if overlap:
                with pytest.raises(ValueError, match="overlaps"):
                    attempt(*views)
            else:
                attempt(*views)
        assert memory.sum() == (0 if overlap else 36)
    assert len(verdicts) == 4


def test_interleaved_and_reversed_views():
    memory = np.zeros((3, 8), np.float32)
    both(np.zeros((3, 4), np.float32), memory[::-1, ::2], memory[:, 1::2])
    assert_array_equal(memory, [[1, 2] * 4] * 3)


FIRST_CALLS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import tileweave.lang as tl

@tl.kernel("n -> n")
def scaled(x, y, *, by):
    for i in tl.blocks(range(0, x.shape[0], 64)):
        y[i : i + 64] = x[i : i + 64] * by

def call(index):
    start.wait()
    if index == 0:
        return scaled.simulate(x, by=0).outputs[0]
    return scaled(x, by=index % 2)[0]

x, start = np.ones(100, np.float32), threading.Barrier(6)
sys.setswitchinterval(1e-6)
assert list(ThreadPoolExecutor(6).map(call, range(6))) == [0, 1] * 3
"""


@pytest.mark.parametrize("attempt", seeds(1, 10))
def test_first_calls_from_several_threads(tmp_path, attempt):
    (tmp_path / "first.py").write_text(FIRST_CALLS)
    subprocess.run([sys.executable, tmp_path / "first.py"], check=True)
