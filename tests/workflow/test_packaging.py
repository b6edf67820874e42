"""`tileweave op package`, and what it writes."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from op_commands import ROOT, answer, edit, op, shrink

STAND_IN = ROOT / "tests/compiler/stand_in"
AROUND = """
import tileweave.lang as tl

from . import kernel


def my_op(x, gate, scale=1.0, twice=False):
    y = kernel.my_op(x, gate, scale=scale)
    return kernel.my_op(y, gate, scale=scale) if twice else y
"""
LOCAL_USE = """
import torch
from my_op import my_op
from my_op._operator import kernel

x, gate = torch.randn(2, 5, 7)
twice = lambda x: torch.ops.my_op.my_op(x, gate, twice=True)
compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
assert torch.equal(compiled(x), kernel.my_op(my_op(x, gate), gate))
"""
ON_RANKS = """
import torch, torch.distributed as dist, my_op

dist.init_process_group("tileweave")
assert "site-packages" in my_op.__file__
a, b = (torch.randn(shape, generator=torch.manual_seed(0)) for shape in ((2, 33, 70), (70, 9)))
compiled = torch.compile(torch.ops.my_op.my_op, fullgraph=True, backend="aot_eager")
wanted = torch.nn.functional.silu(a.flatten(0, 1) @ b)
torch.testing.assert_close(compiled(a[dist.get_rank()], b), wanted, atol=1e-4, rtol=1e-4)
print("right")
dist.destroy_process_group()
"""
META = """
import pytest, torch

torch.ops.load_library("build/libmy_op_ascend.so")
a, b = (torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((33, 70), (70, 9)))
shared = [torch.empty(9, device="meta")] * 3
c = torch.ops.my_op_ascend.my_op(a, b, 24, 1, 3, *shared)
assert (c.shape, c.dtype) == ((99, 9), torch.bfloat16)
for arguments, text in (((a, b[1:]), "b has the shape"), ((a.half(), b.half()), "built only for")):
    with pytest.raises(RuntimeError, match=text):
        torch.ops.my_op_ascend.my_op(*arguments, 24, 1, 3, *shared)
"""
STREAM = "namespace c10_npu { struct Stream { void* stream(); }; Stream getCurrentNPUStream(); }"


def compiles(*arguments):
    subprocess.run(
        [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", *arguments], check=True
    )


def kernels_compile(project):
    for path in project.glob("a?/kernels/*_0.cpp"):
        macros = ["-D__CPU_SIM", "-D__DAV_CUBE__", "-D__DAV_VEC__"]
        compiles(*macros, *["-DPTO_NPU_ARCH_A5"] * ("a5" in path.parts), f"-I{STAND_IN}", path)


def test_a_function_around_kernels_becomes_an_operator(local):
    shrink(local)
    (local / "__init__.py").write_text(AROUND)
    made = answer("package", local, "-o", "out")
    assert made["operator"] == "my_op.my_op"
    assert made["ascend"] == {arch: ["torch.ops.my_op_ascend.my_op"] for arch in ("a3", "a5")}
    assert not list(Path("out").rglob("reference.py"))
    subprocess.run([sys.executable, "-c", LOCAL_USE], cwd="out", check=True)
    kernels_compile(Path("out/ascend"))
    assert "exists already" in op("package", local, "-o", "out", status=1)


@pytest.mark.slow
def test_files_that_would_not_find_each_other_are_refused(local):
    edit(local / "__init__.py", "from .kernel", "from kernel")
    assert "No module named 'kernel'" in op("package", local, status=1)
    assert [path.name for path in Path().iterdir()] == ["my_op"]


@pytest.mark.slow
def test_a_fused_operator_installs_and_runs_on_two_ranks(monkeypatch):
    op("new", "--fused", "my_op")
    op("package", "my_op")
    # It is empty, but sees this one's Tileweave and PyTorch.
    venv.create("fresh")
    own = next(Path("fresh/lib").glob("*/site-packages"))
    (own / "outer.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    python = str(Path("fresh/bin/python").absolute())
    subprocess.run([python, "-m", "pip", "install", "./my_op-package"], check=True)
    monkeypatch.chdir("fresh")
    Path("use.py").write_text(ON_RANKS)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    output = subprocess.check_output([python, *torchrun, "--nproc-per-node=2", "use.py"], text=True)
    assert output.count("right") == 2

    monkeypatch.chdir("../my_op-package/ascend")
    refused = subprocess.run(["cmake", "-B", "build"], capture_output=True, text=True)
    assert "bisheng was not found" in refused.stderr
    subprocess.run(["cmake", "-B", "build", "-DWITH_NPU=OFF"], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)
    subprocess.run([sys.executable, "-c", META], check=True)
    kernels_compile(Path())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quant_lightning_indexer", "allgather_quant_matmul"])
def test_the_host_code_of_a_library_operator_compiles(name):
    assert answer("package", name, "-o", "out")["operator"] == f"tileweave.{name}"
    header = Path("torch_npu/csrc/core/npu/NPUStream.h")
    header.parent.mkdir(parents=True)
    header.write_text(STREAM)
    include = Path(sysconfig.get_path("purelib"), "torch/include")
    compiles("-DWITH_NPU", "-I.", f"-I{include}", "out/ascend/a5/operators.cpp")
    kernels_compile(Path("out/ascend"))
