"""PyTorch's and Transformers' own parallelism, unchanged, against gloo."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel
from transformers import LlamaConfig, LlamaForCausalLM

from ranks import communication, on_ranks
from references import normal

IDS = torch.tensor([[5, 60, 17, 3, 33]])


def mlp():
    return nn.Sequential(nn.LayerNorm(10), nn.Linear(10, 24), nn.GELU(), nn.Linear(24, 10))


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


def ddp(rank, size, folder):
    dense = DistributedDataParallel(mlp(), bucket_cap_mb=0.001, find_unused_parameters=True)
    sparse = DistributedDataParallel(nn.Sequential(nn.Embedding(9, 10, sparse=True), mlp()))
    return train(dense, normal(4, 10, key=rank)) + train(sparse, torch.tensor([rank, 5]))


def ddp_with_a_hook(rank, size, folder):
    model = DistributedDataParallel(mlp())
    model.register_comm_hook(None, fp16_compress_hook)
    return train(model, normal(4, 10, key=rank))


def fsdp(rank, size, folder):
    model, mesh = mlp(), init_device_mesh("cpu", (size,))
    for module in (model[1], model):
        fully_shard(module, mesh=mesh)
    trained = [p.clone() for p in train(model, normal(4, 10, key=rank))]
    dcp.save(model.state_dict(), checkpoint_id=folder)
    for parameter in model.parameters():
        parameter.detach().zero_()
    dcp.load(model.state_dict(), checkpoint_id=folder)
    loaded = [p.full_tensor() for p in model.parameters()]
    torch.testing.assert_close(loaded, trained, rtol=0, atol=0)
    return trained


def tensor_parallel(rank, size, folder):
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    return train(
        parallelize_module(mlp(), init_device_mesh("cpu", (size,)), plan), normal(4, 10, key=0)
    )


def sequence_parallel(rank, size, folder):
    plan = {
        "0": SequenceParallel(),
        "1": ColwiseParallel(input_layouts=Shard(1)),
        "3": RowwiseParallel(output_layouts=Shard(1)),
    }
    mesh = init_device_mesh("cpu", (size,))
    moved = DTensor.from_local(normal(3, 6, key=rank), mesh, [Shard(0)]).redistribute(
        mesh, [Shard(1)]
    )
    trained = train(parallelize_module(mlp(), mesh, plan), normal(2, 4, 10, key=rank))
    return [*trained, moved.to_local(), moved.redistribute(mesh, [Replicate()]).to_local()]


def fsdp_over_tensor_parallel(rank, size, folder):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
    model = parallelize_module(
        mlp(), mesh["model"], {"1": ColwiseParallel(), "3": RowwiseParallel()}
    )
    return train(fully_shard(model, mesh=mesh["data"]), normal(4, 10, key=rank // 2))


def transformers_plan(rank, size, folder):
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 64}
    LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **shape)).save_pretrained(folder)
    dist.barrier()
    if tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 18):
        plan = {"tp_plan": "auto"}
    else:
        plan = {"distributed_config": transformers.distributed.DistributedConfig(tp_size=size)}
    model = LlamaForCausalLM.from_pretrained(folder, **plan)
    logits, calls = communication(lambda: model(IDS).logits)
    assert len(calls) >= 4
    return [logits, model.generate(IDS, max_new_tokens=5, do_sample=False)]


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("ranks", "workload"),
    [
        (3, ddp),
        (2, ddp_with_a_hook),
        (3, fsdp),
        (3, tensor_parallel),
        (3, sequence_parallel),
        (4, fsdp_over_tensor_parallel),
        (2, transformers_plan),
    ],
)
def test_matches_gloo(ranks, workload, tmp_path):
    for backend in ("gloo", "tileweave"):

        @on_ranks(ranks, backend)
        def _(rank, size, backend=backend):
            with pytest.MonkeyPatch.context() as patch:
                for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size}.items():
                    patch.setenv(name, str(value))
                results = [x.detach().clone() for x in workload(rank, size, tmp_path / backend)]
            if backend == "gloo":
                torch.save(results, tmp_path / f"{rank}.pt")
            else:
                torch.testing.assert_close(results, torch.load(tmp_path / f"{rank}.pt"))
