import json
import os
import signal
import subprocess

import ml_dtypes
import numpy as np
import pytest

from commands import TILEWEAVE, tileweave, wait_for

OPERATORS = ["allgather_matmul", "matmul_reduce_scatter", "matmul_allreduce"]
TYPES = {"fp32": np.float32, "bf16": ml_dtypes.bfloat16, "fp16": np.float16}


def write_inputs(folder, a, b):
    for rank, pair in enumerate(zip(a, b, strict=True)):
        for name, matrix in zip("ab", pair, strict=True):
            matrix.tofile(folder / f"rank_{rank}_{name}.bin")


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize(("ranks", "m"), [(3, 37), (4, 2)])
def test_output_matches_numpy(tmp_path, op, dtype, ranks, m):
    random = np.random.default_rng(1)
    a = random.standard_normal((ranks, m, 531)).astype(TYPES[dtype])
    b = random.standard_normal((ranks, 531, 67)).astype(TYPES[dtype])
    write_inputs(tmp_path, a, b)
    flags = f"--ranks {ranks} --m {m} --k 531 --n 67 --dtype {dtype}"
    assert f"PASS {op} M={m} K=531" in tileweave(f"run {op} {flags} --data-dir", tmp_path).stdout

    a, b = a.astype(np.float64), b.astype(np.float64)
    expected = (a.reshape(-1, 531) @ b if op == "allgather_matmul" else (a @ b).sum(0)).ravel()
    output = np.fromfile(tmp_path / "output.bin", TYPES[dtype]).astype(np.float64)
    assert output.shape == expected.shape
    # Each addition errs by up to 2^-24 of a sum near √terms, and the errors add like noise.
    rounding = float(ml_dtypes.finfo(TYPES[dtype]).eps) / 2 * abs(expected)
    assert np.all(abs(output - expected) <= rounding + 8 * ranks * 531 * 2**-24)
    assert len(list(tmp_path.iterdir())) == 2 * ranks + 1


def test_a_table_of_shapes_gives_a_line_each_and_a_summary(tmp_path):
    (tmp_path / "shapes.csv").write_text("N;M;K\n3;1;2\n0;0;0\n70;9;0\n")
    lines = tileweave("run all --ranks 2 --shapes", tmp_path / "shapes.csv").stdout.splitlines()
    assert [line.split()[:5] for line in lines[1:4]] == [
        ["PASS", op, "M=1", "K=2", "N=3"] for op in OPERATORS
    ]
    assert lines[-1] == "9 passed, 0 failed"


def test_a_result_out_of_tolerance_fails(tmp_path):
    a = np.array([[[1, 1e9, 7, -1e9]]], np.float32)  # FP32 sums cannot keep the small terms.
    write_inputs(tmp_path, a, np.ones((1, 4, 1), np.float32))
    command = "run matmul_allreduce --ranks 1 --m 1 --k 4 --n 1 --data-dir"
    assert "FAIL matmul_allreduce M=1 K=4 N=1" in tileweave(command, tmp_path, status=1).stdout
    report = json.loads(tileweave(command, tmp_path, "--json", status=1).stdout)
    assert (report["version"], report["passed"], report["failed"]) == (1, 0, 1)
    assert "should be 8" in report["cases"][0]["failure"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ranks 2 --m 2 --k 4 --n 4", "rank_0_b.bin has 48 bytes, but [4,4] raw fp32"),
        ("--ranks 2 --m 2 --k 4 --n 3 --dtype bf16", "check --dtype"),
        ("--ranks 3 --m 2 --k 4 --n 3", "rank_2_a.bin: No such file"),
        ("--ranks 2 --m -2 --k 4 --n 3", "--m is '-2'"),
        ("--ranks 0 --m 2 --k 4 --n 3", "--ranks is '0'"),
        ("--ranks 2 --m 9999999 --k 9999999 --n 3", "is available"),
        ("--ranks 2 --m 2 --k 4 --n 3 --heap 1K", "the heap is 1024 bytes"),
        ("--ranks 2 --m 2 --k 4 --n 3 --heap 500T", "is available"),
        ("--ranks 2 --shapes missing.csv", "cannot read missing.csv"),
    ],
)
def test_bad_input_is_refused_before_any_rank_starts(tmp_path, flags, message):
    write_inputs(tmp_path, np.ones((2, 2, 4), np.float32), np.ones((2, 4, 3), np.float32))
    (tmp_path / "output.bin").write_text("precious")
    result = tileweave(f"run matmul_allreduce {flags} --data-dir", tmp_path, status=1)
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert (tmp_path / "output.bin").read_text() == "precious"


@pytest.mark.parametrize(
    "words",
    [
        "",
        "fly",
        "run",
        "run matmul --ranks 2 --m 1 --k 1 --n 1",
        "run all --ranks 2 --m 1 --k 1",
        "run all --ranks 2 --m 1 --k 1 --n 1 --shapes x.csv",
        "run all --ranks 2 --m 1 --k 1 --n 1 --dtype int8",
        "bench all_reduce --ranks 2 --m 1",
        "launch --ranks 2",
    ],
)
def test_wrong_usage_exits_with_2(words):
    assert tileweave(words, status=2).stderr


def test_a_long_run_shows_progress_and_an_interrupt_loses_nothing(tmp_path):
    size = 8192
    for name in ("rank_0_a.bin", "rank_0_b.bin"):
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, 2 * size * size)
    (tmp_path / "output.bin").write_text("precious")
    flags = f"--ranks 1 --threads 1 --dtype fp16 --m {size} --k {size} --n {size} --data-dir"
    command = [TILEWEAVE, "run", "matmul_allreduce", *flags.split(), tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        line = process.stderr.readline()
        process.terminate()
        wait_for(lambda: process.poll() is not None)
    assert b"case 1 of 1, matmul_allreduce M=8192" in line
    assert process.returncode == -signal.SIGTERM
    assert (tmp_path / "output.bin").read_text() == "precious"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("op", ["alltoall_matmul", "matmul_alltoall"])
def test_the_all_to_all_operators_match_numpy(tmp_path, op):
    random = np.random.default_rng(2)
    a, b = (random.integers(-3, 4, shape).astype(np.float32) for shape in [(3, 5, 12), (3, 12, 6)])
    write_inputs(tmp_path, a, b)
    tileweave(f"run {op} --ranks 3 --m 5 --k 12 --n 6 --weights mxfp4 --data-dir", tmp_path)
    if op == "alltoall_matmul":
        expected = a.reshape(3, 3, 5, 4).transpose(1, 2, 0, 3).reshape(3, 5, 12) @ b
    else:
        expected = (a @ b).reshape(3, 5, 3, 2).transpose(2, 0, 1, 3)
    assert np.array_equal(np.fromfile(tmp_path / "output.bin", np.float32), expected.ravel())


@pytest.mark.parametrize(
    "op",
    ["all", "alltoall_matmul", "alltoallv_grouped_matmul", "grouped_matmul_alltoallv", "moe_ffn"],
)
@pytest.mark.parametrize("flags", ["--dtype bf16", "--weights MXFP4 --activations int8"])
def test_formats_and_experts_pass_their_check(op, flags):
    report = json.loads(tileweave(f"run {op} --ranks 3 --m 19 --k 99 --n 70 {flags} --json").stdout)
    assert report["failed"] == 0
    assert report["cases"][0].get("weights") == ("mxfp4" if "weights" in flags else None)
