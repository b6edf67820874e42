import json
import os
import platform
import sys

import pytest

import tileweave as package
from commands import ROOT, TILEWEAVE, run, tileweave


def test_info_describes_the_machine():
    info = json.loads(tileweave("info --json").stdout)
    assert info["tileweave"] == package.__version__
    assert info["kernels"] == info["supported_kernels"][0]
    assert {way["name"]: way["available"] for way in info["transports"]} == {
        "shm": True,
        "ucx": True,
    }
    assert info["numa_nodes"]
    assert info["kernels"] in tileweave("info").stdout


def test_kernels_can_be_chosen():
    chosen = tileweave("info --json", env={**os.environ, "TILEWEAVE_ISA": "scalar"})
    assert json.loads(chosen.stdout)["kernels"] == "scalar"
    wrong = tileweave("info", env={**os.environ, "TILEWEAVE_ISA": "mmx"}, status=1)
    assert "TILEWEAVE_ISA is 'mmx'" in wrong.stderr


OLDER_CPUS = {
    "x86_64": [("qemu64", "scalar"), ("Nehalem", "sse4"), ("Haswell", "avx2")],
    "aarch64": [("cortex-a53", "neon")],
}


@pytest.mark.parametrize(("cpu", "kernels"), OLDER_CPUS[platform.machine()])
def test_the_same_binary_runs_on_older_cpus(cpu, kernels):
    flags = ["--ranks", 2, "--m", 7, "--k", 33, "--n", 70, "--dtype", "fp16", "--json"]
    result = run(f"qemu-{platform.machine()}", "-cpu", cpu, TILEWEAVE, "run", "all", *flags)
    report = json.loads(result.stdout)
    assert (report["kernels"], report["passed"]) == (kernels, 3)


def test_bench_reports_fused_operators_and_collectives():
    flags = "--ranks 3 --seconds 0.01 --json"
    fused = json.loads(tileweave(f"bench all {flags} --m 5 --k 64 --n 70 --dtype bf16").stdout)
    assert len(fused["cases"]) == 3
    assert all(case["unfused_seconds"] > 0 and case["gemm_seconds"] > 0 for case in fused["cases"])
    gathers = json.loads(tileweave(f"bench all-gather {flags} --bytes 8,64K").stdout)
    assert [case["bytes"] for case in gathers["cases"]] == [8, 65536]


@pytest.mark.parametrize(
    ("suite", "only", "label"),
    [("fused", "N=1500", "50 × 2880 × 1500"), ("collectives", " 4096 ", "all_to_all_v")],
)
def test_the_comparison_runs_and_agrees_with_its_peers(suite, only, label):
    compare = [sys.executable, ROOT / "bench/compare.py"]
    assert label in run(*compare, suite, "--seconds", 0.01, "--only", only).stdout
