import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint

import tileweave.torch as tw
from ranks import communication, on_ranks
from references import normal, whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def step(function, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    out = function(*leaves)
    out.backward(normal(*out.shape, key="seed"))
    return [out, *(leaf.grad for leaf in leaves)]


def assert_compiles_alike(function, compiled, *inputs):
    step(compiled, *inputs)
    expected, eager_calls = communication(lambda: step(function, *inputs))
    actual, calls = communication(lambda: step(compiled, *inputs))
    assert calls == eager_calls
    torch.testing.assert_close(actual, expected)
    return calls


@pytest.mark.oldest
def test_unused_repeated_and_independent_calls_are_kept_in_order():
    @on_ranks(2)
    def _(rank, size):
        other = dist.new_group(backend="gloo")
        packed = tw.pack_weight(normal(8, 5, key=rank))

        def function(x, w, bias):
            last = tw.matmul_allreduce(x, w, bias)
            tw.allgather_matmul(x[:, :3], packed)
            twice = [tw.matmul_reduce_scatter(x, w, group=other) for _ in range(2)]
            first = tw.allgather_matmul(x[:, :2], w)
            return torch.cat([first, *twice, last], 1)

        compiled = torch.compile(function, fullgraph=True, dynamic=True)
        w, bias = normal(8, 4, key=rank), normal(4, key=0)
        assert (
            len(assert_compiles_alike(function, compiled, normal(3, 6, 8, key=rank), w, bias)) == 8
        )
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_compiles_alike(function, compiled, normal(5, 10, 8, key=rank), w, bias)
        with torch.inference_mode():
            inputs = normal(3, 7, 8, key=rank), w, bias
            compiled(*inputs)
            assert (
                communication(lambda: compiled(*inputs))[1]
                == communication(lambda: function(*inputs))[1]
            )


@pytest.mark.oldest
def test_activation_checkpointing_with_uneven_shards():
    @on_ranks(3)
    def _(rank, size):
        def block(x, w):
            return tw.matmul_allreduce((x @ w).tanh(), w).tanh()

        def function(x, w):
            for _ in range(2):
                x = checkpoint(block, x, w, use_reentrant=False)
            return checkpoint(
                lambda y: tw.matmul_reduce_scatter(y, w).sin(), x, use_reentrant=False
            )

        compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
        for rows in (7, 9):
            calls = assert_compiles_alike(
                function, compiled, normal(rows, 4, key=0), normal(4, 4, key=rank)
            )
            assert len(calls) == 7


@pytest.mark.slow
def test_activation_checkpointing_under_inductor():
    @on_ranks(2)
    def _(rank, size):
        def block(x, w):
            return x + tw.matmul_reduce_scatter(tw.allgather_matmul(x, w).relu(), w.t())

        def function(x, w):
            for _ in range(2):
                x = checkpoint(block, x, w, use_reentrant=False).repeat(2, 1)
            return x

        compiled = torch.compile(function, fullgraph=True, dynamic=True)
        inputs = whole_numbers(5, 4, key=rank), whole_numbers(4, 6, key=rank)
        assert len(assert_compiles_alike(function, compiled, *inputs)) == 12
        assert_compiles_alike(
            lambda *both: function(*both) * function(*both),
            lambda *both: compiled(*both) * compiled(*both),
            *inputs,
        )


@pytest.mark.parametrize(
    ("backend", "layout", "expected"),
    [
        pytest.param("tileweave", None, ["_addmm_allreduce"] * 2, marks=pytest.mark.slow),
        ("gloo", Shard(1), ["_allgather_and_matmul", "_addmm_reduce_scatter"] * 2),
    ],
    ids=["tensor_parallel", "sequence_parallel"],
)
@pytest.mark.oldest
def test_fusion_of_dtensor_layers_forward_and_backward(backend, layout, expected):
    @on_ranks(2, backend)
    def _(rank, size):
        model = nn.Sequential(nn.Linear(40, 96), nn.ReLU(), nn.Linear(96, 40))
        plan = {
            "0": ColwiseParallel(input_layouts=layout),
            "2": RowwiseParallel(output_layouts=layout),
        }
        parallelize_module(model, init_device_mesh("cpu", (size,)), plan)
        compiled = torch.compile(model, fullgraph=True, options=tw.fusion_options())

        def gradients(function, x):
            model.zero_grad()
            return [*step(function, x), *(p.grad.to_local() for p in model.parameters())]

        x = normal(3, 10, 40, key=rank if layout else 0)
        gradients(compiled, x)
        actual, calls = communication(lambda: gradients(compiled, x))
        torch.testing.assert_close(actual, gradients(model, x))
        # DTensor sums the gradient of a sequence-parallel bias by itself.
        assert [name for name, _ in calls if name != "allreduce_" or not layout] == expected


def test_fusion_of_hand_written_collectives_leaves_what_it_must():
    @on_ranks(3)
    def _(rank, size):
        world = dist.group.WORLD

        def function(x, w, bias):
            shared = x @ w
            return (
                nn.functional.linear(functional.all_gather_tensor(x, 1, world), w.t(), bias),
                functional.all_gather_tensor(x[0], 0, world) @ w,
                functional.reduce_scatter_tensor((x + 1) @ w + bias, "sum", 0, world),
                functional.all_reduce((x + 2) @ w + bias, "sum", world),
                functional.all_reduce(shared, "sum", world) + shared,
                functional.all_reduce((x + 3) @ w, "max", world),
                functional.reduce_scatter_tensor((x + 4) @ w, "sum", 2, world),
                (whole := functional.all_gather_tensor(x[1], 0, world)) @ whole.t(),
            )

        compiled = torch.compile(function, fullgraph=True, options=tw.fusion_options())
        w, bias = whole_numbers(40, 36, key=rank), whole_numbers(36, key=rank)
        x = whole_numbers(3, 5, 40, key=rank)
        torch._dynamo.mark_dynamic(x, 1)
        compiled(x, w, bias)
        x = whole_numbers(3, 7, 40, key=rank)
        actual, calls = communication(lambda: compiled(x, w, bias))
        torch.testing.assert_close(actual, function(x, w, bias), rtol=0, atol=0)
        fused = sorted(name for name, _ in calls if "matmul" in name or "addmm" in name)
        assert fused == ["_addmm_allreduce", "_addmm_reduce_scatter", *["allgather_matmul"] * 2]
        assert len(calls) == 8


@pytest.mark.slow
def test_ranks_that_fuse_differently_raise():
    @on_ranks(2)
    def _(rank, size):
        def function(x, w):
            product = x @ w
            padded = nn.functional.pad(product, (0, 0, 0, 1)) if rank else product
            return functional.reduce_scatter_tensor(padded, "sum", 0, dist.group.WORLD)

        compiled = torch.compile(function, fullgraph=True, options=tw.fusion_options())
        with pytest.raises(RuntimeError, match="the ranks disagree"):
            compiled(torch.ones(4 - rank, 40), torch.ones(40, 36))
