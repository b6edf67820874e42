"""The library and the example, through the command."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from op_commands import ROOT, answer, op
from tileweave import operators
from tileweave.workflow._folder import library_names

EXAMPLE = ROOT / "examples/moe_dispatch"
ON_RANKS_ELSEWHERE = ("allgather_matmul", "alltoallv", "matmul_reduce_scatter")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, id=Path(name).name, marks=[pytest.mark.slow] * (name != "rms_norm"))
        for name in [*library_names(), EXAMPLE]
    ],
)
def test_it_passes_check_and_review(name):
    cases = answer("check", name, "--list")["cases"]
    assert len(cases) >= 20
    # Starting many ranks is slow, and tests/lang does that for these.
    chosen = [
        case["name"] for case in cases if case["ranks"] == 3 or name not in ON_RANKS_ELSEWHERE
    ]
    report = op("check", name, *(f"--case={each}" for each in chosen))
    assert f"{len(chosen)} of {len(chosen)} cases pass" in report
    remarks = answer("review", name)["remarks"]
    assert {remark["level"] for remark in remarks} <= {"ok", "note"}
    assert not any("but could be" in remark["message"] for remark in remarks)


@pytest.mark.parametrize(
    "name", ["alltoallv", "reduce_scatter", EXAMPLE], ids=lambda x: Path(x).name
)
def test_one_case_on_ranks(name):
    cases = answer("check", name, "--list")["cases"]
    case = next(each for each in cases if each["ranks"] == 3 and "empty" not in each["name"])
    assert "1 of 1 cases pass" in op("check", name, "--case", case["name"])


@pytest.mark.slow
@pytest.mark.parametrize("template", ["local", "collective"])
def test_a_template_passes(template, request):
    assert answer("check", request.getfixturevalue(template))["ok"]


@pytest.mark.slow
def test_the_example_under_torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    output = subprocess.check_output(
        [sys.executable, *torchrun, "-m", "moe_dispatch.demo"], cwd=EXAMPLE.parent, text=True
    )
    assert "rank 1: its experts received [2, 1] rows" in output


def test_the_manual_has_them_all():
    page = (ROOT / "docs/library.md").read_text()
    assert set(operators.__all__) == {*library_names(), "flash_attn_metadata"}
    assert all(f"`{name}(" in page for name in operators.__all__)
    assert re.findall(r"^\| `(\w+)` \|", page, re.M) == library_names()


@pytest.mark.slow
def test_the_manual_s_example():
    page = (ROOT / "docs/library.md").read_text()
    subprocess.run(
        [sys.executable, "-c", re.search(r"```python\n(.*?)```", page, re.S)[1]], check=True
    )
