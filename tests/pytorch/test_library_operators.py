"""The operators of the kernel language as PyTorch's, and against their own baselines."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from ranks import on_ranks
from tileweave import operators
from tileweave.workflow import _cases, _compare, _data, _timing
from tileweave.workflow._bounds import Expected
from tileweave.workflow._folder import Folder, library_names

COMMANDS = Path(__file__).parents[2] / ".venv/bin"
QUICK = ["allgather_matmul", "flash_attn", "kv_compress_epilog", "voxel_conv"]


def small_case(folder, size):
    """The one that it is measured with, but for the long axes."""
    extents = folder.design.speed.extents
    shorter = {
        name: min(value, 512 if name in ("k", "d", "dv") else 64) for name, value in extents.items()
    }
    return _cases.for_speed(folder.design, shorter, size)


def as_numpy(tensor):
    bits = tensor.contiguous().view(getattr(torch, f"int{8 * tensor.itemsize}"))
    return bits.numpy().view(str(tensor.dtype).removeprefix("torch."))


def check(name, rank, size):
    folder, function = Folder.find(name), getattr(operators, name)
    case = small_case(folder, size)
    expected = Expected(folder, case)
    arguments = {
        key: _timing._as_torch(value)
        for key, value in _data.arguments_of(folder, case, rank).items()
    }

    def assert_right(results, who, room):
        """Each element is within the bound of `op check`. What is undefined may be left out."""
        for key, tensor in results.items():
            wanted = expected.outputs[rank][key]
            result = np.zeros(wanted.shape, as_numpy(tensor).dtype)
            result[tuple(map(slice, tensor.shape))] = as_numpy(tensor)
            errors = _compare._errors(result, wanted)
            assert (errors <= room * expected.bounds(rank, key, errors / room)).all(), (
                name,
                who,
                key,
            )

    def outputs(way):
        own = {
            key: value.clone() if torch.is_tensor(value) else value
            for key, value in arguments.items()
        }
        return _data.outputs_of(folder.design, own, way(**own))

    eager = outputs(function)
    assert_right(eager, "ours", 1)
    for way in folder.design.speed.baselines:
        theirs = outputs(folder.function("baseline", way))
        # It rounds after each of PyTorch's operators.
        assert_right(theirs, way, 2)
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
@pytest.mark.parametrize(
    "names",
    [QUICK, pytest.param(sorted({*library_names()} - {*QUICK}), marks=pytest.mark.slow)],
    ids=["some", "the rest"],
)
def test_each_compiles_whole_and_agrees_with_its_baselines(names, size, tmp_path):
    @on_ranks(size, backend="gloo")
    def _(rank, size):
        os.environ |= {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "TILEWEAVE_CACHE": str(tmp_path)}
        for name in names:
            if bool(Folder.find(name).design.ranks) == (size > 1):
                check(name, rank, size)
        x, cache = torch.randn(3, 128).bfloat16(), torch.zeros(1, 4, 1, 256, dtype=torch.uint8)
        torch.library.opcheck(
            torch.ops.tileweave.kv_compress_epilog, (cache, x, torch.tensor([3, -1, 0]))
        )
        torch.library.opcheck(
            torch.ops.tileweave.flash_attn, [x[None, None]] * 3, {"scale": 0.1, "causal": True}
        )


def test_tracing_and_gradients(tmp_path):
    @on_ranks(1, backend=None)
    def _(rank, size):
        os.environ |= {"PATH": f"{COMMANDS}:{os.environ['PATH']}", "TILEWEAVE_CACHE": str(tmp_path)}
        x, gamma = torch.randn(9, 1, 16), torch.nn.Parameter(torch.ones(16))
        for function in (
            operators.batch_matmul,
            torch.compile(operators.batch_matmul, backend="aot_eager", fullgraph=True),
        ):
            y = function(x, gamma.view(1, 1, 16))
            with pytest.raises(RuntimeError, match="has no gradient"):
                y.sum().backward()
        for name in ("flash_attn", "flash_mla_with_kvcache", "sparse_flash_attention"):
            assert "float scale," in str(getattr(torch.ops.tileweave, name).default._schema)
        assert "tileweave.matmul" in make_fx(lambda a: operators.matmul(a, a.T))(x[:, 0]).code
        assert operators.rms_norm(x.to("meta"), gamma.to("meta"))[1].shape == (9, 1, 1)

        def attend(q, starts):
            return (
                operators.flash_attn(q, q, q, scale=0.25, cu_seqlens_q=starts, cu_seqlens_kv=starts)
                + 1
            )

        compiled = torch.compile(attend, fullgraph=True)
        for starts in (torch.tensor([0, 2, 9]), torch.tensor([0, 1, 1, 7])):
            assert torch.equal(compiled(x[: starts[-1]], starts), attend(x[: starts[-1]], starts))
