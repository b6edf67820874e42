"""Faults that are planted in the templates must be found, classed and placed."""

import shlex
from pathlib import Path

import pytest

from op_commands import answer, edit, op, shrink

SEND = "tl.put(theirs[rank, i : i + size], x[i : i + size], arrived[i // size])"
WAIT = "tl.wait(arrived[i // size], ranks)"
WRAPPER = """
import ctypes, os, time
from . import kernel

def my_op(x, gate, scale):
    y = kernel.my_op(x, gate, scale=scale)
    {}
    return y
"""


def quick_and_slow(*rows):
    """The first is in the quick tier."""
    return [rows[0], *(pytest.param(*row, marks=pytest.mark.slow) for row in rows[1:])]


def failure(folder, case, *flags):
    (outcome,) = answer("check", folder, "--case", case, *flags, status=1)["cases"]
    return outcome


@pytest.mark.parametrize(
    ("old", "new", "case", "kind", "text"),
    quick_and_slow(
        ("range(0, m, bm)", "range(0, m, bm - 1)", "f32-medium", "race", "kernel.py:"),
        ("tl.exp(", "tl.zeta(", "f32-tiny", "build", "kernel.py:"),
        (
            "import tileweave.lang",
            "import nothing",
            "f32-tiny",
            "build",
            "kernel.py:1: ModuleNotFoundError",
        ),
        ("* scale", "* x[i + bm, 0]", "f32-medium", "crash", "out-of-bounds"),
        ("range(0, m, bm)", "range(0, m, bm - 1)", "f32-tiny", "race", "kernel.py:"),
        (
            "range(0, m, bm)",
            "range(0, m - bm + 1, bm)",
            "f32-ragged-medium",
            "precision",
            "only the tail after whole tiles of bm=8",
        ),
        ("* scale", "* (scale + (i == 16))", "f32-medium", "precision", "in tiles of bm=8: 2"),
    ),
)
def test_a_local_kernel(local, old, new, case, kind, text):
    edit(local / "kernel.py", old, new)
    outcome = failure(local, case)
    assert outcome["status"] == kind
    assert text in outcome["message"]
    assert f"{kind:<10}{case}" in op(*shlex.split(outcome["repeat"])[2:], status=1)


@pytest.mark.parametrize(
    ("line", "kind", "text"),
    quick_and_slow(
        ("ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("os._exit(0)", "crash", "ended with status 0"),
        ("time.sleep(99)", "hang", "line 7 in my_op"),
        ("assert False", "crash", "__init__.py:7: AssertionError"),
        ("x[0] = 0", "precision", "changed its input x"),
        ("y = y.astype('f8')", "build", "y is float64"),
    ),
)
def test_a_function_around_it(local, line, kind, text):
    (local / "__init__.py").write_text(WRAPPER.format(line))
    for case in ("f32-tiny", "f32-medium"):
        outcome = failure(local, case, "--timeout", "2" if kind == "hang" else "10")
        assert outcome["status"] == kind
        assert text in outcome["message"]


def test_small_results_are_not_lost_in_the_tolerance(local):
    edit(local / "design.toml", "[1.0, 0.5]", "1e-4")
    edit(local / "kernel.py", "* scale", "* 0")
    assert failure(local, "bf16-tiny")["status"] == "precision"


@pytest.mark.slow
def test_a_failure_that_needs_earlier_cases_is_repeated_with_them(local):
    (local / "__init__.py").write_text(WRAPPER.format("y += len(my_op.__dict__); my_op.called = 1"))
    _, second = answer("check", local, "--case=f32-medium", "--case=f16-medium", status=1)["cases"]
    assert "1 of 2 cases pass" in op(*shlex.split(second["repeat"])[2:], status=1)


@pytest.mark.parametrize(
    ("old", "new", "case", "kind", "text"),
    quick_and_slow(
        (WAIT, WAIT.replace("ranks", "ranks + 1"), "f32-tiny-3ranks", "hang", "deadlock"),
        (WAIT, WAIT.replace("ranks", "ranks + 1"), "f32-medium-3ranks", "hang", "on rank"),
        (
            WAIT,
            WAIT.replace("ranks", "ranks + (rank == 1)"),
            "f32-medium-3ranks",
            "hang",
            "on rank 1",
        ),
        (WAIT, WAIT.replace("ranks", "ranks - 1"), "f32-tiny-3ranks", "race", "kernel.py:"),
        (
            "= total",
            "= total + (rank == 1)",
            "f32-medium-3ranks",
            "precision",
            "ranks that are wrong: 1\n",
        ),
    ),
)
def test_a_collective_kernel(collective, old, new, case, kind, text):
    edit(collective / "kernel.py", f"{old}\n", f"{new}\n")
    outcome = failure(collective, case, "--timeout", "4" if kind == "hang" else "10")
    assert outcome["status"] == kind
    assert text in outcome["message"]


@pytest.mark.parametrize(
    ("file", "old", "new", "level", "topic"),
    quick_and_slow(
        ("kernel.py", "    n, rank", "    assert x.dtype == tl.f32\n    n, rank", "error", "types"),
        ("design.toml", 'y = "n: T"', 'y = "2*n: T"', "error", "design"),
        ("design.toml", "\nsize =", "\nwidth =", "error", "design"),
        ("design.toml", "[tune]", "[tolerance]\nf32 = 5e-4\n[tune]", "warning", "design"),
        ("kernel.py", "theirs[rank,", "theirs[0,", "error", "buffers"),
        ("kernel.py", "= 2048", "= 65536", "error", "targets"),
        ("kernel.py", WAIT, WAIT.replace("ranks", "ranks + 1"), "error", "signals"),
        (
            "kernel.py",
            "    # Send",
            "    tl.notify(tl.signals(1)[0])\n    # Send",
            "warning",
            "signals",
        ),
        ("kernel.py", "(rank + 1 + hop) % ranks", "hop", "warning", "peers"),
        ("kernel.py", SEND, SEND + "\n        tl.wait(arrived[0], 0)", "warning", "peers"),
        (
            "kernel.py",
            "= total\n",
            "= total\n        y[i : i + 1] = x[i : i + 1]\n",
            "warning",
            "stalls",
        ),
    ),
)
def test_review(collective, file, old, new, level, topic):
    edit(collective / "design.toml", "[2, 3, 4, 8]", "[3]")
    edit(collective / file, old, new)
    remarks = answer("review", collective, status=int(level == "error"))["remarks"]
    assert (level, topic) in [(each["level"], each["topic"]) for each in remarks]


@pytest.mark.slow
def test_the_collective_template_is_clean(collective):
    assert {each["level"] for each in answer("review", collective)["remarks"]} == {"ok"}


def test_a_report_shows_failures_and_keeps_text_as_text(local):
    edit(local / "design.toml", "y = scale", "<script>alert(1)</script>")
    edit(local / "kernel.py", "range(0, m, bm)", "range(0, m - bm + 1, bm)")
    shrink(local)
    op("report", local, status=1)
    page = Path("my_op.html").read_text()
    assert all(
        text in page for text in ("&lt;script&gt;", "only the tail", 'class="wrong"', "MTE2")
    )
    assert not any(text in page for text in ("<script", "src=", "href="))
