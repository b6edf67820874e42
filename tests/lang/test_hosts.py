"""Kernels called from PyTorch and from C, their cache and their code, and the IR builder."""

import os
import re
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch._subclasses import FakeTensorMode

import tileweave.lang as tl
from lang_checks import assert_close, launch, random
from tileweave import ir, sim
from tileweave.operators.allgather_matmul.kernel import allgather_matmul
from tileweave.operators.matmul.kernel import matmul
from tileweave.operators.rms_norm.kernel import rms_norm

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.oldest
def test_tensors_are_used_in_place():
    a, b, out = torch.randn(33, 20).bfloat16(), torch.randn(50, 20).bfloat16(), torch.zeros(33, 100)
    view = out[:, 25:75]
    assert matmul(a, b.T, view) is view
    torch.testing.assert_close(out[:, 25:75], a.float() @ b.float().T)
    assert not out[:, :25].any()
    assert_close(matmul.simulate(a, b.T).outputs, view.double().numpy())
    with pytest.raises(ValueError, match="CPU's memory"):
        matmul(a.to("meta"), b.T)


def test_an_output_without_memory_is_refused():
    x = torch.ones(2, 2)
    with FakeTensorMode(allow_non_fake_inputs=True), pytest.raises(ValueError, match="FakeTensor"):
        matmul(x, x)


def test_constants_that_are_only_equal_are_told_apart():
    @tl.kernel("1 -> 1")
    def lowest(x, y, *, given):
        y[0] = 1 / (x[0] * given.low)

    forwards, backwards = (namedtuple("Pair", names) for names in ("low high", "high low"))
    one = make_dataclass("One", ["low"], frozen=True)
    constants = forwards(1, 2), backwards(1, 2), one(0.0), one(-0.0)
    assert [lowest(torch.ones(1), given=each).item() for each in constants] == [
        1,
        0.5,
        np.inf,
        -np.inf,
    ]


def test_a_backward_pass_does_not_skip_a_kernel():
    x = torch.ones(2, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        (matmul(x, x) + x).sum().backward()


def test_a_kernel_follows_the_modules_and_tensors_that_it_reads():
    layer, table = torch.nn.Linear(2, 2), torch.ones(3).bfloat16()

    def width(module):
        return module.weight.shape[0]

    @tl.kernel("1 -> 1")
    def product(x, y):
        y[0] = x[0] * width(layer) * table.sum().item()

    assert product(torch.ones(1)) == 6
    table.data[0] = 2
    assert product(torch.ones(1)) == 8
    layer.weight = torch.nn.Parameter(torch.ones(3, 2))
    assert product(torch.ones(1)) == 12


def test_a_registered_operator():
    operator = rms_norm.register("tests::rms_norm")
    x, gamma = torch.randn(5, 70), torch.randn(70)
    torch.library.opcheck(operator.default, (x, gamma), {"bm": 2})
    y, rstd = torch.ops.tests.rms_norm(x.to("meta").half(), gamma.to("meta"))
    assert (y.shape, y.dtype, rstd.shape, rstd.dtype) == ((5, 70), torch.half, (5,), torch.float32)
    compiled = torch.compile(
        lambda x: operator(x, gamma, 0.5)[0], backend="aot_eager", fullgraph=True, dynamic=True
    )
    torch.testing.assert_close(compiled(x), torch.rms_norm(x, (70,), gamma, 0.5))


PROGRAM = r"""
#include <stdio.h>
#include "allgather_matmul.h"
#include "rms_norm.h"

int main(void) {
  float x[2][2] = {{3, 3}, {-2, 2}}, gamma[2] = {1, 5}, y[2][2], rstd[2], all[6][1];
  if (rms_norm(x[0], gamma, y[0], rstd, 0, 2, 2)) return 1;
  if (allgather_matmul(y[0], gamma, all[0], 2, 2, 1)) return 1;
  if (!rms_norm(x[0], gamma, y[0], rstd, 0, -1, 2)) return 2;
  printf("%g %g, %s\n", all[4][0], all[5][0], rms_norm_error());
}
"""


def test_libraries_for_c(tmp_path):
    for kernel in (rms_norm, allgather_matmul):
        kernel.build(tmp_path / "built", tl.f32, np.float32)
    folder = (tmp_path / "built").rename(tmp_path / "moved")
    (folder / "main.c").write_text(PROGRAM)
    flags = ["-Wall", "-Werror", "-L.", "-lrms_norm", "-lallgather_matmul", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "main.c", *flags], cwd=folder, check=True)
    assert launch(3, folder / "a.out").count("26 24, rms_norm: an extent is negative") == 3
    assert not re.search(
        "LLVM|python",
        subprocess.check_output(["ldd", "a.out"], cwd=folder, text=True).replace(str(folder), ""),
    )


WITH_A_LAUNCHER = r"""
#include <cstdio>
#include <tileweave/tileweave.h>
#include "allgather_matmul.h"
#include "rms_norm.h"

int main() {
  tileweave::Runtime runtime;
  tileweave::Launcher launcher(runtime);
  float x[2][2] = {{3, 3}, {-2, 2}}, gamma[2] = {1, 5}, y[2][2], rstd[2], all[6][1];
  launcher.Run(rms_norm_with, x[0], gamma, y[0], rstd, 0, 2, 2);
  try {
    launcher.Run(allgather_matmul_with, y[0], gamma, all[0], runtime.world().rank() - 1, 2, 1);
  } catch (const tileweave::Error& error) {
    std::puts(error.what());
  }
  runtime.world().Barrier();
  launcher.Run(allgather_matmul_with, y[0], gamma, all[0], 2, 2, 1);
  std::printf("%g %g\n", all[4][0], all[5][0]);
}
"""


def test_kernels_share_the_job_of_a_cpp_program(tmp_path):
    for kernel in (rms_norm, allgather_matmul):
        kernel.build(tmp_path, tl.f32, tl.f32)
    (tmp_path / "main.cc").write_text(WITH_A_LAUNCHER)
    flags = [
        f"-I{sys.prefix}/include",
        "-L.",
        f"-L{sys.prefix}/lib",
        f"-Wl,-rpath,$ORIGIN:{sys.prefix}/lib",
    ]
    libraries = ["-ltileweave", "-lrms_norm", "-lallgather_matmul"]
    subprocess.run(["c++", "-std=c++20", "main.cc", *flags, *libraries], cwd=tmp_path, check=True)
    output = launch(3, tmp_path / "a.out")
    assert output.count("26 24") == output.count("an extent is negative") == 3


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_kernel_is_compiled_once(tmp_path, ranks):
    program = f"""
import numpy, sys, tileweave.operators as o
def note(event, arguments):
    if event == "subprocess.Popen":
        open({str(tmp_path / "runs")!r}, "a").write("\\n")
sys.addaudithook(note)
x = numpy.eye(3, dtype="f4")
print(o.matmul(x, x).sum(), "LLVM" in open("/proc/self/maps").read())
"""
    for _ in range(2):
        output = launch(
            ranks, sys.executable, "-c", program, TILEWEAVE_CACHE=str(tmp_path), CC="absent"
        )
        assert output.count("3.0") == output.count("False") == ranks
    assert (tmp_path / "runs").read_text() == "\n"


def test_threads_and_forked_children_may_launch():
    a, b = random((600, 40)), random((40, 600))
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: matmul(a, b), range(12)):
            assert_close(result, a.astype(float) @ b)
    if (child := os.fork()) == 0:
        os._exit(0 if (matmul(a, b) == result).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_chains_fuse_and_moves_fold():
    def code(kernel):
        command = [Path(sys.prefix) / "bin/tileweave-codegen", "-", "--emit-llvm"]
        return subprocess.check_output(command, input=kernel.to_tile(tl.f32, tl.f32), text=True)

    @tl.kernel("8 64, 8 64 -> 8 64")
    def chain(x, y, out):
        out[...] = tl.where(x > 0, tl.exp(x) * y, y - 1)

    @tl.kernel("32 32, 32 32 -> 32 32")
    def product(a, b, c):
        c[...] = a @ b

    # The second word of the image is the memory of all tiles.
    assert re.search(r"\{ i64 \d+, i64 0, ptr", code(chain))
    assert code(chain).count("store <16 x float>") == 1
    assert re.search(r"\{ i64 \d+, i64 0, ptr", code(product))


def test_the_ir_builder(tmp_path):
    b, tile, view = ir.Builder("a3"), ir.TileType("vec", (1, 8), "f32"), "!pto.tensor_view<1x8xf32>"
    with b.at(b.function("square", {"x": "!pto.ptr<f32>", "n": "index"}, core="vector")) as (x, n):
        zero, one, eight = map(b.constant, (0, 1, 8))
        window, t = b.make_tensor_view(x, [one, eight], [eight, one], view), b.alloc_tile(tile)
        b.tload(window, t)
        b.location = ir.Location("front.end", 7)
        with b.at(b.for_(zero, n, one)[0]) as (counter,):
            b.tmul(t, t, t)
        b.tstore(t, window)
        with pytest.raises(ValueError, match="must be an integer"):
            b.constant(2.5)
        with pytest.raises(ValueError, match="cannot be used outside"):
            b.addptr(x, counter, x.type)
    (tmp_path / "k.pto").write_text(str(b))
    x = np.arange(8, dtype=np.float32)
    assert_array_equal(
        sim.run(tmp_path / "k.pto", [x, 2], flags=["--enable-insert-sync"]).outputs[0], x**4
    )
    assert str(sim.run(tmp_path / "k.pto", [x, 2]).findings[0]).startswith(
        "front.end:7:1: error: race"
    )


def test_the_builder_has_the_ops_of_the_records():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "scripts/op_builders.py"], text=True
    )
    assert (ROOT / "python/tileweave/ir/_ops.py").read_text() == generated


@pytest.mark.parametrize(
    ("name", "ranks", "text"),
    [
        ("1_first_kernel", 1, "TROWMAX"),
        pytest.param("2_over_ranks", 3, "rank 2 has the sum", marks=pytest.mark.slow),
        ("3_finding_a_race", 1, "3_finding_a_race.py:"),
        ("4_top_k_router", 1, "tokens for each expert"),
        ("5_paged_attention", 1, "races=('pipes', 'blocks')"),
        ("6_cross_entropy", 1, "the loss is"),
    ],
)
def test_the_tutorials(name, ranks, text):
    assert text in launch(ranks, sys.executable, ROOT / f"examples/lang/{name}.py")


@pytest.mark.slow
def test_the_examples_in_the_manual(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/language.md").read_text(), re.S)
    (tmp_path / "manual.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "manual.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "out/libmatmul.so").exists()
