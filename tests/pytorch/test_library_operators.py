"""The operators of the kernel language as PyTorch's, and against their own baselines."""

import os
import re
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ranks import on_ranks
from tileweave import operators
from tileweave.workflow import _cases, _data, _timing
from tileweave.workflow._folder import Folder, library_names

COMMANDS = Path(__file__).parents[2] / ".venv/bin"


def small_arguments(folder, rank, size):
    """Those that it is measured with, but for the long axes."""
    extents = folder.design.speed.extents
    shorter = {
        name: min(value, 512 if name in ("k", "d", "dv") else 64) for name, value in extents.items()
    }
    case = _cases.for_speed(folder.design, shorter, size)
    return {
        name: _timing._as_torch(value)
        for name, value in _data.arguments_of(folder, case, rank).items()
    }


def check(name, rank, size):
    folder, function = Folder.find(name), getattr(operators, name)
    arguments = small_arguments(folder, rank, size)

    def outputs(way):
        own = {
            key: value.clone() if torch.is_tensor(value) else value
            for key, value in arguments.items()
        }
        return _data.outputs_of(folder.design, own, way(**own))

    eager = outputs(function)
    for way in folder.design.speed.baselines:
        theirs = outputs(folder.function("baseline", way))
        assert _timing.differs(eager, theirs, name == "alltoallv") is None, way
    graphs = []
    compiled = outputs(
        torch.compile(
            lambda **given: function(**given),
            backend=lambda graph, inputs: (
                graphs.append(graph) or torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
            ),
            fullgraph=True,
            dynamic=True,
        )
    )
    torch._dynamo.reset()
    assert re.search(f"tileweave.(lang_)?{name}", graphs[-1].code)
    for key, value in compiled.items():
        defined = tuple(map(slice, theirs[key].shape))
        assert value.stride() == eager[key].stride()
        assert torch.equal(value[defined].float(), eager[key][defined].float())


@pytest.mark.parametrize("size", [1, 2])
def test_each_compiles_whole_and_agrees_with_its_baselines(size, tmp_path):
    @on_ranks(size, backend="gloo")
    def _(rank, size):
        os.environ |= {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "TILEWEAVE_CACHE": str(tmp_path)}
        for name in library_names():
            if bool(Folder.find(name).design.ranks) == (size > 1):
                check(name, rank, size)
        x, cache = torch.randn(3, 128).bfloat16(), torch.zeros(1, 4, 1, 256, dtype=torch.uint8)
        torch.library.opcheck(
            torch.ops.tileweave.kv_compress_epilog, (cache, x, torch.tensor([3, -1, 0]))
        )
        torch.library.opcheck(torch.ops.tileweave.flash_attn, [x[None, None]] * 3, {"causal": True})


def test_tracing_and_gradients(tmp_path):
    @on_ranks(1, backend=None)
    def _(rank, size):
        os.environ |= {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "TILEWEAVE_CACHE": str(tmp_path)}
        x, gamma = torch.randn(9, 1, 16), torch.nn.Parameter(torch.ones(16))
        for function in (
            operators.rms_norm,
            torch.compile(operators.rms_norm, backend="aot_eager", fullgraph=True),
        ):
            y, _ = function(x, gamma)
            with pytest.raises(RuntimeError, match="has no gradient"):
                y.sum().backward()
        assert "tileweave.matmul" in make_fx(operators.matmul)(x[:, 0], x[:, 0].T).code
        assert operators.rms_norm(x.to("meta"), gamma.to("meta"))[1].shape == (9, 1, 1)

        def attend(q, starts):
            return operators.flash_attn(q, q, q, cu_seqlens_q=starts, cu_seqlens_kv=starts) + 1

        compiled = torch.compile(attend, fullgraph=True)
        for starts in (torch.tensor([0, 2, 9]), torch.tensor([0, 1, 1, 7])):
            assert torch.equal(compiled(x[: starts[-1]], starts), attend(x[: starts[-1]], starts))
