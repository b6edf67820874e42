import copy
import io
import itertools

import pytest
import torch
from torch import nn

import tileweave.torch as tw
from ranks import on_ranks
from references import assert_near, normal


def mlp(whole, sequence_parallel=False):
    options = {"sequence_parallel": sequence_parallel}
    column = tw.ColumnParallelLinear.from_linear(whole[0], **options)
    return nn.Sequential(column, nn.Tanh(), tw.RowParallelLinear.from_linear(whole[2], **options))


def is_packed(layer):
    return layer.weight._store.packing is not None


def test_training_matches_one_process():
    @on_ranks(3)
    def _(rank, size):
        for sequence_parallel, hidden, bias in itertools.product(
            [False, True], [2, 50], [False, True]
        ):
            whole = nn.Sequential(nn.Linear(7, hidden, bias), nn.Tanh(), nn.Linear(hidden, 7, bias))
            sharded = copy.deepcopy(mlp(whole, sequence_parallel))
            whole.double()
            optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in (whole, sharded)]
            for index in range(3):
                x = normal(2, 6, 7, key=index).double().requires_grad_()
                part = (
                    (lambda t: t.tensor_split(size, 1)[rank]) if sequence_parallel else torch.clone
                )
                own = part(x).detach().float().requires_grad_()
                whole(x).square().sum().backward()
                sharded(own).square().sum().backward()
                assert_near(own.grad, part(x.grad))
                with torch.no_grad():  # Between the backward pass and the step, to be awkward.
                    assert_near(sharded.eval()(own), part(whole(x)))
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
            for name, value in tw.full_state_dict(sharded).items():
                assert_near(value, whole.state_dict()[name])


def test_new_layers_are_shards_of_what_one_process_would_draw():
    @on_ranks(3)
    def _(rank, size):
        layer = tw.ColumnParallelLinear(5, 10, gather_output=True)
        torch.manual_seed(0)
        whole, x = nn.Linear(5, 10), normal(4, 5, key=0)
        assert torch.equal(layer.weight.to_local(), whole.weight.tensor_split(size)[rank])
        torch.manual_seed(0)
        layer.to_empty(device="cpu").reset_parameters()
        assert_near(layer(x), whole.double()(x.double()))
        with pytest.raises(RuntimeError, match=r"it must be an nn\.Linear"):
            tw.RowParallelLinear.from_linear(nn.Tanh())


def reload(layer):
    layer.load_state_dict({"weight": torch.full((6, 4), 2.0)})


def replace(layer):
    layer.weight = nn.Parameter(torch.full((6, 4), 2.0))


def descend(layer):
    layer.weight.grad = torch.full((6, 4), -1.0)
    torch.optim.SGD(layer.parameters(), 1, foreach=True).step()


CHANGES = [
    lambda layer: layer.weight.mul_(2),
    lambda layer: layer.weight.data.mul_(2),
    lambda layer: layer.weight.to_local().detach().numpy().fill(2),
    lambda layer: layer.weight.t()[1:3].add_(2),
    lambda layer: layer.weight.data.__setitem__(slice(None), 2),
    lambda layer: layer.weight.copy_(torch.tensor(2)),
    lambda layer: layer.state_dict()["weight"].fill_(2),
    lambda layer: setattr(layer.weight, "data", torch.full((6, 4), 2.0)),
    lambda layer: nn.init.constant_(layer.weight, 2),
    lambda layer: torch.add(torch.ones(6, 4), 1, out=layer.weight),
    lambda layer: torch.distributed.all_reduce(layer.weight),
    reload,
    replace,
    descend,
]


@pytest.mark.oldest
def test_a_changed_weight_is_never_used_stale():
    @on_ranks(2)
    def _(rank, size):
        x = torch.ones(1, 4)
        for mode, change in itertools.product([torch.no_grad, torch.inference_mode], CHANGES):
            layer = tw.ColumnParallelLinear(4, 6, bias=False).eval()
            nn.init.ones_(layer.weight)
            with mode():
                assert layer(x).tolist() == [[4] * 3]
            assert is_packed(layer)
            with torch.no_grad():
                change(layer)
            with mode():
                assert layer(x).tolist() == [[8] * 3], CHANGES.index(change)
            layer(x).sum().backward()


def test_a_weight_that_something_else_refers_to_is_not_packed():
    @on_ranks(1)
    def _(rank, size):
        layer, x = tw.RowParallelLinear(4, 3, bias=False).eval(), torch.ones(1, 4)
        alias = layer.weight.detach().to_local()
        with torch.no_grad():
            layer(x)
            alias.fill_(3)
            assert layer(x).tolist() == [[12] * 3]
        del alias
        penalty = layer.weight.square().sum()
        with torch.no_grad():
            layer(x)
        penalty.backward()
        assert layer.weight.grad.unique().tolist() == [6]


def test_a_packed_layer_is_an_ordinary_module():
    @on_ranks(1)
    def _(rank, size):
        layer, x = tw.ColumnParallelLinear(40, 9).eval(), normal(2, 40, key=0)
        expected = layer(x).detach()

        def packed():
            with torch.no_grad():
                assert torch.equal(layer(x), expected)
            assert (layer.weight.shape, layer.weight.dtype, layer.weight.numel()) == (
                (9, 40),
                x.dtype,
                360,
            )
            assert "shard=[9, 40]" in repr(layer)
            assert is_packed(layer)
            return layer

        file = io.BytesIO()
        torch.save(packed(), file)
        file.seek(0)
        assert torch.equal(torch.load(file, weights_only=False)(x), expected)
        assert torch.equal(copy.deepcopy(packed())(x), expected)
        assert not is_packed(packed().train())
        layer.eval()
        packed().requires_grad_(False)(x.requires_grad_()).sum().backward()
        assert is_packed(layer)
        assert_near(x.grad[0], layer.weight.double().sum(0))
        assert packed().bfloat16()(x.bfloat16()).dtype == torch.bfloat16


@pytest.mark.oldest
@pytest.mark.parametrize("gradients", [False, True])
def test_packed_layers_compile(gradients):
    @on_ranks(2)
    def _(rank, size):
        whole = nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 7))
        sharded, x = mlp(whole).eval(), normal(3, 7, key=0)
        compiled = torch.compile(sharded, fullgraph=True, backend="aot_eager")
        for _ in range(2):
            with torch.no_grad():
                sharded(x)
            with torch.set_grad_enabled(gradients):
                out = compiled(x)
            assert gradients or is_packed(sharded[0])
            assert_near(out, whole(x).double())
            if gradients:
                out.sum().backward()
                whole(x).sum().backward()
                assert_near(sharded[0].weight.grad.full_tensor(), whole[0].weight.grad)
            del out
            for model in (whole, sharded):
                model[0].weight.data.mul_(2)


def test_compiled_code_may_read_a_packed_weight():
    @on_ranks(1)
    def _(rank, size):
        layer, x = tw.ColumnParallelLinear(4, 3), torch.ones(1, 4)
        expected = layer(x).detach() + layer.weight.detach().sum()
        layer.eval()
        with torch.no_grad():
            out = torch.compile(lambda y: layer(y) + layer.weight.sum(), backend="aot_eager")(x)
        assert_near(out, expected)
