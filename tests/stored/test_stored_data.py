"""What release 0.1 wrote still opens, whole. The files in 0.1/ are its output: never rewrite them.

So does what is in after_0.1/, which has the formats that are newer.

Formats that only other programs read, such as `--json` and traces, keep their fields and types.
"""

import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tileweave import sim
from tileweave._library import library_path
from tileweave.lang.run._tuning import cpu_name

STORED = Path(__file__).with_name("0.1")
# The [K,N] weight of every pickle. All formats hold it exactly, but for int8's scale.
WEIGHT = (np.arange(120) * 5 % 7 - 3).reshape(40, 3).astype(np.float32)


def tileweave(*words, status=0, **options):
    command = [Path(sys.prefix) / "bin/tileweave", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def load(name):
    import torch

    import tileweave.torch  # noqa: F401

    return torch.load(STORED / name)


def assert_holds(tensor, expected, name):
    assert tuple(tensor.shape) == expected.shape, name
    assert_allclose(tensor.dequantize(), expected, rtol=0, atol=3 / 254 * ("int8" in name))


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("version", "names"),
    [
        (1, ["fp32", "bf16", "fp16"]),
        (2, ["int8", "mxfp8", "mxfp8_e5m2", "mxfp4", "stack bf16", "stack mxfp4"]),
    ],
)
def test_packed_weights(version, names):
    weights = load(f"packed_weights_{version}.pt")
    assert list(weights) == names
    for name, weight in weights.items():
        assert weight.format == name.split()[-1]
        assert_holds(weight, np.stack([WEIGHT, -WEIGHT]) if "stack" in name else WEIGHT, name)
        assert weight.__getstate__()["version"] == 2


@pytest.mark.oldest
def test_quantized_tensors():
    tensors = load("quantized_tensors.pt")
    assert len(tensors) == 8
    for name, tensor in tensors.items():
        assert getattr(tensor, "format", "int8") == name.split()[-1]
        assert_holds(tensor, WEIGHT if "transposed" in name else WEIGHT.T, name)


def test_a_tuning_cache_keeps_its_plans_when_it_is_added_to(folder):
    def tune(path):
        flags = [
            "tune",
            "matmul_allreduce",
            "--ranks",
            "2",
            "--m",
            "2",
            "--k",
            "4",
            "--n",
            "4",
            "--seconds",
            "0.01",
        ]
        tileweave(*flags, env=os.environ | {"TILEWEAVE_TUNING": str(path)})
        return path.read_text().splitlines()

    title, _, plan, end = (folder / "tuning.txt").read_text().splitlines()
    this_machine = tune(folder / "new.txt")[1]
    (folder / "tuning.txt").write_text("\n".join([title, this_machine, plan, end]))
    assert plan in tune(folder / "tuning.txt")


def test_bytecode():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 128, 128)).astype(np.float32)
    flags = ["--enable-insert-sync"]
    product = sim.run(STORED / "matmul.mlirbc", [a, b, None, 128], outputs=[2], flags=flags)
    assert not product.findings
    assert_array_equal(product.outputs[2], a @ b)
    ring = STORED / "ring_planned_and_synced.mlirbc"
    assert "no findings" in tileweave("sim", ring, "--ranks=3").stdout
    assert "void ring(__gm__ float* data" in tileweave("compile", ring).stdout


PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "pass_on.h"
#include "scaled_product.h"
int main(void) {
  float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3] = {1, 10, 100}, c[2], x[16], y[16];
  for (int i = 0; i < 16; ++i) x[i] = 10 * atoi(getenv("TILEWEAVE_RANK"));
  if (scaled_product(a[0], b, c, 0.5, 2, 3, 1) || pass_on(x, y, 16)) return 1;
  printf("%g %g %g\n", c[0], c[1], y[15]);
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="they were built for x86-64")
def test_built_kernels_run_on_this_runtime(folder):
    built = folder / "built"
    shutil.copy(library_path(), built)
    (built / "main.c").write_text(PROGRAM)
    flags = ["-L.", "-lscaled_product", "-lpass_on", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "main.c", *flags], cwd=built, check=True)
    lines = tileweave("launch", "--ranks=3", "--", built / "a.out").stdout.splitlines()
    assert sorted(lines) == [f"160.5 327 {value}" for value in (1, 11, 21)]


@pytest.mark.parametrize(
    ("name", "case"), [("gated", "bf16-tiny"), ("spread", "f32-ragged-small-2ranks")]
)
def test_designs(folder, name, case):
    report = json.loads(tileweave("op", "check", folder / name, f"--case={case}", "--json").stdout)
    assert report["ok"]
    assert len(report["cases"]) == 1


def test_tuned_constants(folder):
    path = folder / "gated/tuned.json"
    path.write_text(re.sub(r'(?<="cpu": ")[^"]*', cpu_name(), path.read_text()))
    kernel = runpy.run_path(str(folder / "gated/kernel.py"))["gated"]
    assert (kernel.defaults["bm"], kernel.defaults["bn"]) == (32, 1024)


def test_an_attention_plan_that_cuts_rows():
    from tileweave.operators import flash_attn

    rng = np.random.default_rng(0)
    q = rng.standard_normal((2, 2, 3, 16), np.float32)
    k, v = rng.standard_normal((2, 2, 1, 3000, 16), np.float32)
    lengths, plan = np.array([3000, 70], np.int32), np.load(STORED / "attention_plan.npy")
    out = flash_attn(q, k, v, scale=0.25, causal=True, kv_lengths=lengths, cores=5, plan=plan)
    for batch, row in np.ndindex(2, 3):
        seen = lengths[batch] - 2 + row
        weights = np.exp(0.25 * q[batch, :, row].astype(float) @ k[batch, 0, :seen].T)
        expected = weights / weights.sum(1, keepdims=True) @ v[batch, 0, :seen]
        assert_allclose(out[batch, :, row], expected, rtol=0, atol=2**-19)


def fields(value, path=""):
    """Each place in a JSON value, with its type, or its value where that says how to read it."""
    if isinstance(value, dict):
        return {each for key in value for each in fields(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {each for item in value for each in fields(item, f"{path}[]")}
    if path.endswith(("ersion", ".ph", ".displayTimeUnit")) and ".transports" not in path:
        return {f"{path} = {value}"}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


SHAPE = "--ranks 2 --m 3 --k 64 --n 64"


@pytest.mark.parametrize(
    ("name", "words", "status", "trace"),
    [
        ("info", "info", 0, None),
        ("run", f"run matmul_allreduce {SHAPE} --trace new.json", 0, "run_trace.json"),
        ("bench", f"bench matmul_allreduce {SHAPE} --seconds 0.01", 0, None),
        ("bench_collective", "bench all_reduce --ranks 2 --bytes 8 --seconds 0.01", 0, None),
        ("tune", f"tune all {SHAPE} --seconds 0.01", 0, None),
        ("compile", "compile softmax.pto --explain-sync", 0, None),
        ("sim", "sim softmax.pto --arg 2=8 --trace new.json", 1, "sim_trace.json"),
        ("op_check", "op check gated --case f32-tiny", 0, None),
        ("op_review", "op review gated", 0, None),
    ],
)
def test_reports_and_traces_keep_their_fields(folder, name, words, status, trace):
    variables = os.environ | {"TILEWEAVE_TUNING": "new.txt"}
    report = tileweave(*words.split(), "--json", status=status, cwd=folder, env=variables).stdout
    # Whether tuning finds a better plan is up to the clock.
    stored = fields(json.loads((STORED / f"json/{name}.json").read_text()))
    assert {each for each in stored if ".plan" not in each} <= fields(json.loads(report))
    if trace:
        new = fields(json.loads((folder / "new.json").read_text()))
        assert fields(json.loads((STORED / trace).read_text())) <= new


def test_a_plan_of_version_2_and_a_measurement():
    from tileweave.operators import flash_attn
    from tileweave.workflow import _history

    later = STORED.with_name("after_0.1")
    q, k = np.zeros((2, 1, 1, 16), np.float32), np.zeros((2, 1, 3000, 16), np.float32)
    v = k + np.arange(3000, dtype=np.float32)[:, None]
    out = flash_attn(q, k, v, scale=1, kv_lengths=[3000, 70], plan=np.load(later / "plan.npy"))
    assert_allclose(out[:, 0, 0, 0], [1499.5, 34.5], rtol=2**-19)
    case = json.loads((later / "bench.json").read_text())["case"]
    assert len(_history.load(later / "bench.json", "rms_norm", case, 1).samples["rms_norm"]) == 3
