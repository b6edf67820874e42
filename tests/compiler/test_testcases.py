"""The folders of --emit-testcase, and the command that stands in for PTOAS."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from emitted import errors_in
from tile_kernels import EXAMPLES, Kernel, tileweave

SOFTMAX = EXAMPLES / "softmax.pto"
# In place of the kernel, which only pto-isa could run.
HOST_SOFTMAX = """
#include <cmath>
extern "C" void run_vector(void* const* pointers, int, int, int) {
  const float* x = static_cast<const float*>(pointers[0]);
  for (int i = 0; i < 21 * 64; ++i) {
    double sum = 0;
    for (int j = 0; j < 64; ++j) sum += std::exp(x[i / 64 * 64 + j] - x[i]);
    static_cast<float*>(pointers[1])[i] = 1 / sum;
  }
}
"""


def run(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_case_passes_with_right_outputs_and_with_no_others(tmp_path):
    case = tmp_path / "case"
    tileweave("compile", SOFTMAX, "--emit-testcase", case, "--arg=2=21")
    assert not errors_in((case / "kernel.cpp").read_text())
    assert json.loads((case / "case.json").read_text())["version"] == 1
    (case / "host.cpp").write_text(HOST_SOFTMAX)
    for words in (
        [sys.executable, "generate.py"],
        [os.environ.get("CXX", "c++"), "-std=c++20", "-D__CPU_SIM", "main.cpp", "host.cpp"],
        ["./a.out"],
        [sys.executable, "compare.py"],
    ):
        result = run(case, *words)
        assert result.returncode == 0, result.stdout + result.stderr
    x = np.exp(np.fromfile(case / "input_0_0.bin", np.float32)[: 21 * 64].reshape(21, 64))
    assert_allclose(
        np.fromfile(case / "expected_1_0.bin", np.float32),
        (x / x.sum(1, keepdims=True)).ravel(),
        rtol=1e-5,
    )
    right = np.fromfile(case / "output_1_0.bin", np.float32)
    for at, value, message in [
        (70, 0.5, "element 70 is 0.5"),
        (9, np.nan, "is nan"),
        (21 * 64, 0, "has changed outside"),
    ]:
        np.where(np.arange(right.size) == at, np.float32(value), right).tofile(
            case / "output_1_0.bin"
        )
        result = run(case, sys.executable, "compare.py")
        assert (result.returncode, message in result.stdout) == (1, True), result.stdout


def compare(case, outputs):
    """As if the kernel had written these over the start of its last argument."""
    assert run(case, sys.executable, "generate.py").returncode == 0
    inputs = sorted(case.glob("input_*"))
    for path in inputs:
        start = outputs.tobytes() if path == inputs[-1] else b""
        Path(str(path).replace("input_", "output_")).write_bytes(
            start + path.read_bytes()[len(start) :]
        )
    return run(case, sys.executable, "compare.py").returncode


def test_a_mask_of_huge_values_hides_no_wrong_ones(tmp_path):
    k, x = Kernel(), np.ones((8, 32), np.float32)
    mask, both = k.tile(x.shape, x.dtype), k.tile((8, 64), x.dtype)
    k.op("texpands", [k.constant(-1.5e30, "f32")], [mask])
    k.op("tconcat", [k.load(x), mask], [both])
    k.store(both, (8, 64), x.dtype)
    tileweave("compile", "-", "--emit-testcase=.", input=k.text(), cwd=tmp_path)
    right = np.fromfile(tmp_path / "expected_1_0.bin", np.float32)
    assert (compare(tmp_path, right), compare(tmp_path, np.minimum(right, 0))) == (0, 1)


def test_made_up_integers_tell_a_maximum_from_a_minimum(tmp_path):
    k, x = Kernel(), np.ones((8, 32), np.int32)
    a, b = k.load(x), k.load(x)
    k.op("tmax", [a, b], [a])
    k.op("tneg", [a], [a])
    k.store(a, x.shape, x.dtype)
    tileweave("compile", "-", "--emit-testcase=.", input=k.text(), cwd=tmp_path)
    given = [np.fromfile(tmp_path / f"pattern_{at}_0.bin", np.int32, x.size) for at in (0, 1)]
    assert [compare(tmp_path, -f(*given)) for f in (np.maximum, np.minimum)] == [0, 1]


def test_each_rank_has_its_own_inputs_and_cleared_signals(tmp_path):
    case = tmp_path / "case"
    tileweave(
        "compile", EXAMPLES / "ring.pto", "--emit-testcase", case, "--ranks=3", "--run-mode=cpu"
    )
    assert run(case, sys.executable, "generate.py").returncode == 0
    arguments = json.loads((case / "case.json").read_text())["arguments"]
    inputs = {
        each["type"]: [(case / f"input_{at}_{rank}.bin").read_bytes() for rank in range(3)]
        for at, each in enumerate(arguments)
        if "bytes" in each
    }
    assert len(set(inputs["f32"])) == 3
    assert not any(b"".join(inputs["i32"]))
    assert [each.get("value") for each in arguments].count("context") == 1
    assert "mode=cpu" in (case / "run.sh").read_text()


def test_a_given_array_is_the_input(tmp_path):
    x = np.arange(128, dtype=np.float32)
    np.save(tmp_path / "x.npy", x)
    tileweave(
        "compile", SOFTMAX, "--emit-testcase=case", "--arg=0=x.npy", "--arg=2=2", cwd=tmp_path
    )
    run(tmp_path / "case", sys.executable, "generate.py")
    assert_array_equal(np.fromfile(tmp_path / "case/input_0_0.bin", np.float32), x)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--emit-testcase=taken"], 1, "taken exists already"),
        (["--emit-testcase=new", "--enable-insert-sync=false"], 1, "error: race"),
        (["--emit-testcase=new", "--run-mode=gpu"], 2, "must be npu or cpu"),
        (["--emit-testcase=taken/notes/new"], 1, "cannot write taken/notes/new: Not a directory"),
        (["--emit-testcase="], 2, "needs the name of a folder"),
        (["--arg=2=1"], 2, "are for --emit-testcase"),
    ],
)
def test_a_refusal_leaves_no_folder(tmp_path, flags, status, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes").write_text("mine")
    assert message in tileweave("compile", SOFTMAX, *flags, status=status, cwd=tmp_path).stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["notes", "taken"]


def test_a_link_named_ptoas_takes_its_flags_and_still_inserts_sync(tmp_path):
    (tmp_path / "ptoas").symlink_to(Path(sys.prefix) / "bin/tileweave")
    result = run(tmp_path, "./ptoas", SOFTMAX, "--mlir-print-ir-after=cse", "-o", "k.cpp")
    assert result.returncode == 0
    assert "is ignored" in result.stderr
    assert (tmp_path / "k.cpp").read_text() == tileweave("compile", SOFTMAX).stdout
    assert run(tmp_path, "./ptoas", SOFTMAX, "--no-such-flag").returncode == 1
    tileweave("compile", SOFTMAX, "--no-such-flag", status=2)
