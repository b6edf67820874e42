"""PyTorch's own tools give a sharded model one process's numbers, with no call of ours."""

import copy
import functools
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn, optim
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves

import tileweave.torch as tw
from ranks import on_ranks
from tiny_models import IDS, build, configure

# Adam divides by the gradient's size, so rounding noise in a gradient near 0 needs a floor.
ADAM = functools.partial(optim.AdamW, lr=0.01, eps=1e-3)
OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1, foreach=True),
    "adam": ADAM,
    "fused": functools.partial(ADAM, fused=True),
    "foreach": functools.partial(ADAM, foreach=True, amsgrad=True),
    "adafactor": functools.partial(optim.Adafactor, lr=0.01),
}


def train(model, optimizer, steps=2, ids=IDS):
    for _ in range(steps):
        model.zero_grad()
        for half in (ids, ids.flip(1)):
            model(half, labels=half).loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm)


def assert_same_weights(model, whole, tolerance=2e-6):
    state = tw.full_state_dict(model)
    torch.testing.assert_close(state, whole.state_dict(), rtol=0, atol=tolerance)


@pytest.mark.oldest
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_clipping_and_optimizers_also_those_made_and_used_before_sharding(name):
    config = configure("qwen3", tie_word_embeddings=True)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config).train()
        models = [whole, copy.deepcopy(whole)]
        optimizers = [OPTIMIZERS[name](each.parameters()) for each in models]
        for pair in zip(models, optimizers, strict=True):
            train(*pair, steps=1)
        tw.parallelize(models[1])
        expected, norm = (train(*pair) for pair in zip(models, optimizers, strict=True))
        assert norm == pytest.approx(expected, rel=1e-4)
        assert norm > 0.5
        assert_same_weights(models[1], whole)
        state = optimizers[1].state[models[1].lm_head.weight]
        assert all(isinstance(x, tw.ShardedTensor) for x in state.values() if x.shape == (61, 64))


def test_muon_sees_whole_matrices():
    """Both get the same gradients, since it rounds them to BF16."""
    config = configure("llama", num_hidden_layers=1)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        for each in (whole, model):
            torch.manual_seed(1)
            matrices = [p for p in each.parameters() if p.dim() == 2]
            optimizer = optim.Muon(matrices, lr=0.1)
            for _ in range(2):
                for matrix in matrices:
                    matrix.grad = torch.empty_like(matrix).normal_()
                optimizer.step()
        assert_same_weights(model, whole)


@pytest.mark.oldest
@pytest.mark.parametrize("model_type", ["gpt2", "gpt_oss"])
def test_a_distributed_checkpoint_of_two_ranks_resumes_on_three_and_on_one(model_type, tmp_path):
    config = configure(model_type)

    @on_ranks(2)
    def _(rank, size):
        model = tw.parallelize(build(config))
        train(model, optimizer := ADAM(model.parameters()))
        weights, moments = get_state_dict(model, optimizer)
        dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=tmp_path)

    def resume(rank, size):
        whole = build(config)
        train(whole, ADAM(whole.parameters()), steps=4)
        model = tw.parallelize(build(config)) if size > 1 else build(config)
        weights, moments = get_state_dict(model, optimizer := ADAM(model.parameters()))
        dcp.load({"model": weights, "optimizer": moments}, checkpoint_id=tmp_path)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
        train(model, optimizer)
        assert_same_weights(model, whole, 2e-5)

    on_ranks(3)(resume)
    on_ranks(1, backend=None)(resume)


def test_a_distributed_checkpoint_loads_into_a_weight_format(tmp_path):
    config = configure("llama", head_dim=32)

    @on_ranks(2)
    def _(rank, size):
        model, other = (tw.parallelize(build(config), weight_format="mxfp8") for _ in range(2))
        dcp.save(model.state_dict(), checkpoint_id=tmp_path)
        with pytest.raises(dcp.CheckpointException, match="cannot be loaded piece by piece"):
            dcp.load(other.state_dict(), checkpoint_id=tmp_path)
        dcp.load(state := tw.full_state_dict(other), checkpoint_id=tmp_path)
        other.load_state_dict(state)
        assert torch.equal(other(IDS).logits, model(IDS).logits)


def test_whole_states_and_own_shards_load():
    config = configure("gpt2")

    @on_ranks(2)
    def _(rank, size):
        model, whole = tw.parallelize(build(config)), build(config)
        own, before = copy.deepcopy(model.state_dict()), model(IDS).logits
        train(whole, theirs := ADAM(whole.parameters()))
        model.load_state_dict(whole.state_dict())
        (optimizer := ADAM(model.parameters())).load_state_dict(copy.deepcopy(theirs.state_dict()))
        train(model, optimizer)
        train(whole, theirs)
        assert_same_weights(model, whole, 2e-5)
        torch.testing.assert_close(
            tw.full_state_dict(optimizer)["state"], theirs.state_dict()["state"]
        )
        states = get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
        assert not any(isinstance(x, tw.ShardedTensor) for x in tree_leaves(states))
        torch.testing.assert_close(states[0], tw.full_state_dict(model))
        whole.load_state_dict(own)
        torch.testing.assert_close(whole(IDS).logits, before)
        for state, assign in [(own, False), (whole.state_dict(), True), (own, True)]:
            model.load_state_dict(state, assign=assign)
            torch.testing.assert_close(model(IDS).logits, before)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen3_moe"])
def test_a_rank_s_state_from_release_0_1_loads_on_that_rank(model_type):
    """Each of their weights counts its own elements."""
    folder = Path(__file__).parents[1] / "stored" / "0.1"

    @on_ranks(2)
    def _(rank, size):
        own, other = (torch.load(folder / f"shards_of_rank_{r}.pt") for r in (rank, 1 - rank))
        config = transformers.AutoConfig.for_model(model_type, **own[model_type]["sizes"])
        model = tw.parallelize(build(config))
        model.load_state_dict(own[model_type]["state"])
        for name, whole in tw.full_state_dict(model).items():
            assert whole.flatten().tolist() == list(range(whole.numel())), name
        with pytest.raises(RuntimeError, match=f"the shards of rank {1 - rank} of 2"):
            model.load_state_dict(other[model_type]["state"])


@pytest.mark.oldest
@pytest.mark.parametrize("tool", ["ddp", "fsdp"])
def test_data_parallelism_over_another_dimension_of_a_mesh(tool):
    config = configure("qwen3_moe", num_hidden_layers=2, tie_word_embeddings=True)

    @on_ranks(4)
    def _(rank, size):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        whole = build(config).train()
        model = wrapped = tw.parallelize(copy.deepcopy(whole), mesh["tp"].get_group())
        if tool == "ddp":
            wrapped = DistributedDataParallel(model, process_group=mesh["dp"].get_group())
        else:
            for module in (*model.model.layers, model):
                fully_shard(module, mesh=mesh["dp"])
        own = IDS.chunk(2)[mesh["dp"].get_local_rank()]
        norm = train(wrapped, ADAM(model.parameters()), ids=own)
        assert norm == pytest.approx(train(whole, ADAM(whole.parameters())), rel=1e-4)
        assert_same_weights(model, whole, 1e-5)


def test_ddp_over_the_sharding_group_raises_and_leaves_the_weights():
    config = configure("llama")

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model, layer = tw.parallelize(copy.deepcopy(whole)), tw.ColumnParallelLinear(7, 4)
        for module, x in [(model, IDS), (layer, IDS.float())]:
            with pytest.raises(RuntimeError, match=r"takes ranks \[0, 1\] for copies"):
                DistributedDataParallel(module)(x)
        assert_same_weights(model, whole, 0)
        dist.barrier()
