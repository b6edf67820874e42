"""Whatever is done to a sharded tensor gives what it gives for the whole one."""

import io
import random

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

import tileweave.torch as tw
from ranks import on_ranks
from tileweave.torch._groups import place_in
from tileweave.torch.tensors._shard import by_units, divided
from tileweave.torch.tensors._sharded import from_whole

STEPS = [
    lambda x, y: x + y,
    lambda x, y: x.mul_(y),
    lambda x, y: x * torch.arange(x.shape[-1]),
    lambda x, y: x + torch.arange(len(x))[:, None],
    lambda x, y: x + torch.ones(2, 1, 1),
    lambda x, y: torch.ones(x.shape).add_(x),
    lambda x, y: x.t()[1:3].add_(1),
    lambda x, y: x.view(-1)[::5].zero_(),
    lambda x, y: x.data[2].copy_(y[3]),
    lambda x, y: x.chunk(2, 1)[1].neg_(),
    lambda x, y: x.__setitem__(y > 0, 0.5),
    lambda x, y: x.__setitem__(torch.tensor([0, 4]), y[:2]),
    lambda x, y: x.view(torch.int32).bitwise_and_(-256),
    lambda x, y: x @ y.T,
    lambda x, y: x.reshape(3, -1).softmax(0),
    lambda x, y: torch.cat([x, y])[3:],
    lambda x, y: torch.where(x > y, x, 2.0).bfloat16(),
    lambda x, y: torch.stack([x.norm(), x.norm(1), x.norm(torch.inf), x.norm(-1), x.norm(0)]),
    lambda x, y: x.norm(dim=0),
    lambda x, y: torch.stack([x.sum(), x.amax(), x.std(), x[1, 2]]),
    lambda x, y: torch.frexp(x)[1],
    lambda x, y: x.normal_(),
    lambda x, y: x.add_(torch.rand_like(x)),
    lambda x, y: nn.functional.dropout(x),
    lambda x, y: nn.init.orthogonal_(x),
    lambda x, y: torch.sub(y, 1, out=x),
    lambda x, y: torch._foreach_lerp_([x, y], [y, torch.ones(x.shape)], [0.25, 0.5]),
    lambda x, y: torch.stack(torch._foreach_norm([x, torch.ones(3), y]) + torch._foreach_max([x])),
    lambda x, y: torch.tensor(x.tolist()) + torch.tensor(y),
    lambda x, y: torch.empty(0).set_(x.clone()),
    lambda x, y: x.new_ones(x.shape) + x.new_full((1,), 3),
    lambda x, y: setattr(x, "data", y * 2),
]


def shards(place):
    shared = [range(0, 1), range(0, 1), range(1, 3)]
    return [
        divided(0, 12, place),
        divided(1, 6, place, unit=4),  # The last rank has nothing.
        by_units(0, 12, place, shared, 4),
        by_units(0, 12, place, shared, 2),  # Two runs each.
    ]


def plain(x):
    return x.full_tensor() if isinstance(x, tw.ShardedTensor) else x


@pytest.mark.oldest
@pytest.mark.filterwarnings("ignore:To copy construct")
def test_random_programs_equal_those_on_whole_tensors():
    @on_ranks(3)
    def _(rank, size):
        chance, kinds = random.Random(0), shards(place_in(None))
        for trial in range(40):
            whole = [torch.randn(12, 6), torch.randn(12, 6)]
            own = [from_whole(x, chance.choice(kinds[trial % 4 :][:2])) for x in whole]
            with chance.choice([torch.no_grad, torch.inference_mode])():
                for index in chance.sample(range(len(STEPS)), 12):
                    if chance.random() < 0.5:
                        own[0]._store.pack(transposed=True)
                    results = []
                    for operands in (whole, own):
                        torch.manual_seed(trial)
                        results.append([plain(x) for x in (STEPS[index](*operands), *operands)])
                    torch.testing.assert_close(*results, msg=lambda text, i=index: f"{i}: {text}")


def test_gradients_through_any_use_are_those_of_the_whole():
    @on_ranks(3)
    def _(rank, size):
        for shard in shards(place_in(None)):
            whole, other = nn.Parameter(torch.randn(12, 6)), nn.Parameter(torch.randn(12, 6))
            grads = []
            for w in (whole, nn.Parameter(from_whole(whole, shard))):
                loss = (w * other).sin().sum() + w[3:].t().square().mean() + plain(w).cos().sum()
                grads.append([plain(x) for x in torch.autograd.grad(loss, [w, other])])
            torch.testing.assert_close(*grads)


def test_what_would_lose_a_write_or_pass_a_shard_off_as_the_whole_is_refused(tmp_path):
    @on_ranks(2)
    def _(rank, size):
        layer = tw.ColumnParallelLinear(4, 6).eval()
        weight, other = layer.weight.detach(), torch.zeros(6, 4)
        for action, message in [
            (lambda: weight.t_(), "change the shape"),
            (lambda: setattr(weight, "data", torch.ones(7, 4)), "cannot take the data"),
            (lambda: (setattr(other, "data", weight), other + 1), "use its full_tensor"),
            (lambda: torch.from_dlpack(weight).sum(), "use its full_tensor"),
            (
                lambda: safetensors.torch.save_file({"w": weight}, tmp_path / "w"),
                "use its full_tensor",
            ),
            (lambda: tw.matmul_allreduce(torch.ones(1, 6), weight), "pass its to_local"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                action()
        assert layer.weight.data_ptr() == weight.data_ptr() != weight.clone().data_ptr()
        twin = tw.ColumnParallelLinear(4, 6).weight
        twin.data = weight
        assert twin.data_ptr() == weight.data_ptr()
        with pytest.raises(ValueError, match="read-only"):
            weight.numpy().fill(0)
        assert "ShardedTensor([6, 4], torch.float32, rank" in (
            repr(weight) if rank else str(weight)
        )
        torch.save(layer.state_dict(), tmp_path / str(rank))
        dist.barrier()
        layer.load_state_dict(torch.load(tmp_path / str(rank)))
        with pytest.raises(RuntimeError, match=f"the shard of rank {1 - rank} of 2"):
            torch.load(tmp_path / str(1 - rank))
        with pytest.raises(RuntimeError, match="all ranks must use alike"):
            dist.barrier() if rank else weight.sum()

    with pytest.raises(RuntimeError, match="the shard of rank 0 of 2"):
        torch.load(io.BytesIO((tmp_path / "0").read_bytes()))
