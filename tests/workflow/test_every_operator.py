"""The library and the templates, through the command."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from op_commands import ROOT, answer, op
from tileweave import operators
from tileweave.workflow import _cases, _check
from tileweave.workflow._folder import Folder, library_names
from tileweave.workflow._simulate import Simulator

ON_RANKS_ELSEWHERE = ("allgather_matmul", "alltoallv", "matmul_reduce_scatter")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name != "rms_norm"))
        for name in library_names()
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


@pytest.mark.parametrize("name", [x for x in library_names() if x not in ON_RANKS_ELSEWHERE])
def test_one_ragged_case(name):
    """In the simulator and natively, on three ranks if it communicates."""
    folder = Folder.find(name)
    cases = [case for case in _check.select(folder, full=True) if case.ranks in (1, 3)]
    ragged = [x for x in cases if "ragged" in x.name and x.bytes <= _cases.SIMULATED_BYTES]
    case = next((x for x in ragged if x.choices.get("ragged")), ragged[0])
    (outcome,) = _check.check(folder, [case])
    assert outcome.status == "ok", outcome.failure
    assert len(outcome.places) == 2


@pytest.mark.parametrize("name", ["allgather_quant_matmul", "alltoall_quant_matmul"])
def test_on_a5_the_vector_cores_send_while_the_cube_multiplies(name):
    folder = Folder.find(name)
    simulator = Simulator(folder, "a5", traces=True)
    simulator.run(_cases.for_speed(folder.design, {"m": 256, "k": 512, "n": 64}, 2))
    events = [x for x in simulator.timelines[0]["traceEvents"] if x["pid"] == 0]
    tracks = {x["tid"]: x["args"]["name"] for x in events if x["name"] == "thread_name"}
    puts, products = (
        [x for x in events if x["name"] == op and "block 0" in tracks[x["tid"]]]
        for op in ("pto.comm.tput", "pto.tmatmul.mx.acc")
    )
    assert all("vector core" in tracks[x["tid"]] for x in puts)
    assert any(put["ts"] < x["ts"] < put["ts"] + put["dur"] for put in puts for x in products)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["allgather_quant_matmul", "alltoall_quant_matmul"])
def test_sixteen_ranks(name):
    folder = Folder.find(name)
    case = _cases.for_speed(folder.design, {"m": 37, "k": 96, "n": 45}, 16)
    (outcome,) = _check.check(folder, [case], 60)
    assert outcome.status == "ok", outcome.failure


@pytest.mark.slow
@pytest.mark.parametrize("template", ["local", "collective", "fused"])
def test_a_template_passes(template, request):
    assert answer("check", request.getfixturevalue(template))["ok"]


def test_the_manual_has_them_all():
    page = (ROOT / "docs/library.md").read_text()
    names = {name.removesuffix("_metadata").removesuffix("_lists") for name in operators.__all__}
    assert names == set(library_names())
    assert [name for name in operators.__all__ if f"`{name}(" not in page] == []
    assert re.findall(r"^\| `(\w+)` \|", page.split("## Speed")[1], re.M) == library_names()


@pytest.mark.slow
def test_the_manual_s_example():
    page = (ROOT / "docs/library.md").read_text()
    Path("example.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.S)))
    subprocess.run([sys.executable, "example.py"], check=True)
