import json
import os
import platform
import sys
import time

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
        "tcp": True,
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


def test_bench_reports_fused_operators_and_collectives(tmp_path):
    flags = "--ranks 3 --seconds 0.01 --json"
    (tmp_path / "shapes.csv").write_text("5,64,70\n256,2048,1024\n")
    start = time.monotonic()
    report = tileweave(f"bench all {flags} --dtype bf16 --shapes", tmp_path / "shapes.csv")
    elapsed, cases = time.monotonic() - start, json.loads(report.stdout)["cases"]
    assert len(cases) == 6
    for small, large in zip(cases[:3], cases[3:], strict=True):
        rows = 256 * (3 if large["op"] == "allgather_matmul" else 1)
        flops = 2 * rows * 2048 * 1024
        assert large["gflops_per_rank"] == pytest.approx(flops / large["seconds"] / 1e9)
        # Each variant does the work: no core reaches 5 TFLOP/s.
        for key in ("seconds", "unfused_seconds", "gemm_seconds"):
            assert small[key] > 0
            assert flops / 5e12 / os.cpu_count() < large[key] < elapsed
    gathers = json.loads(tileweave(f"bench all-gather {flags} --bytes 8,64K").stdout)
    assert [case["bytes"] for case in gathers["cases"]] == [8, 65536]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "only", "label"),
    [("fused", "N=1500", "50 × 2880 × 1500"), ("collectives", " 4096 ", "all_to_all_v")],
)
def test_the_comparison_runs_and_agrees_with_its_peers(suite, only, label):
    compare = [sys.executable, ROOT / "bench/compare.py"]
    assert label in run(*compare, suite, "--seconds", 0.01, "--only", only).stdout
