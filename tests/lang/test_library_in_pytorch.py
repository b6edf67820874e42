"""To torch.compile each of the library is one operator, with the results that it has alone."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from library_cases import arguments_for, planner_of
from tileweave import operators
from tileweave.operators import pytorch
from tileweave.workflow._folder import Folder, library_names
from tileweave.workflow._timing import _as_torch

QUICK = ("attn_prologue", "indexer_prologue_k", "quant_lightning_indexer", "qwen_sparse_attn")
LOCAL = [name for name in library_names() if not Folder.find(name).design.ranks]


def require_the_same(name, rank=0, backend="aot_eager"):
    """Its Meta kernel gives the shapes, types and strides, which the compiler checks."""
    operator, found = getattr(operators, name), []

    def call(arguments):
        if f"{name}_metadata" in operators.__all__:
            arguments = arguments | {"plan": planner_of(name, arguments)}
        return operator(**arguments)

    def traced(arguments, keys):
        if keys:
            plan = getattr(operators, f"{name}_metadata")(**{key: arguments[key] for key in keys})
            arguments = arguments | {"plan": plan}
        return operator(**arguments)

    wanted = pytorch._ANNOTATIONS.get(f"{name}_metadata", ())
    for is_compiled in (False, True):
        arguments = {key: _as_torch(x) for key, x in arguments_for(name, rank).items()}
        keys = tuple(key for key in arguments if key in wanted)
        torch._dynamo.reset()
        compiled = torch.compile(traced, fullgraph=True, backend=backend, dynamic=True)
        results = compiled(arguments, keys) if is_compiled else call(arguments)
        results = list(results) if isinstance(results, tuple) else [results]
        if name in ("moe_dispatch", "alltoallv"):  # They end with undefined rows.
            results[::2] = [x[: results[1].sum()] for x in results[::2]]
        found.append([x for x in (*results, *arguments.values()) if isinstance(x, torch.Tensor)])
    for eager, compiled in zip(*found, strict=True):
        assert (eager.shape, eager.dtype) == (compiled.shape, compiled.dtype)
        assert torch.equal(*(x.contiguous().flatten().view(torch.uint8) for x in (eager, compiled)))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in LOCAL]
)
def test_under_torch_compile(name):
    require_the_same(name, backend="aot_eager" if name in QUICK else "inductor")


@pytest.mark.slow
def test_those_between_ranks_under_torch_compile():
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, *torchrun, "--nproc-per-node=2", __file__], check=True)


def test_lists_of_groups_under_torch_compile():
    x, w = [torch.randn(m, 5) for m in (3, 0, 4)], list(torch.randn(3, 5, 6))
    compiled = torch.compile(operators.group_matmul_lists, fullgraph=True, backend="aot_eager")
    expected = [a @ b for a, b in zip(x, w, strict=True)]
    torch.testing.assert_close(compiled(x, w), expected)
    torch.testing.assert_close(compiled([torch.cat(x)], w, [3, 3, 7]), [torch.cat(expected)])


def test_the_example_of_a_sparse_layer():
    example = Path(__file__).parents[2] / "examples/sparse_attention_layer.py"
    assert "decode: the median token is off" in subprocess.check_output(
        [sys.executable, example], text=True
    )


if __name__ == "__main__":
    torch.distributed.init_process_group("tileweave")
    for each in sorted(set(library_names()) - set(LOCAL)):
        require_the_same(each, torch.distributed.get_rank(), "inductor")
    torch.distributed.destroy_process_group()
