"""The operators of the kernel language as PyTorch's, and against their own baselines."""

import os
from pathlib import Path

import pytest
import torch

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
        assert _timing.differs(eager, theirs) is None, way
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
    assert f"tileweave.{'lang_' * ('lang_' in graphs[0].code)}{name}" in graphs[0].code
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
