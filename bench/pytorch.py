"""The suites that are measured from PyTorch. compare.py starts this on 2 ranks."""

from __future__ import annotations

import copy
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from transformers.distributed.configuration_utils import DistributedConfig

import tileweave.torch as tw
from torch_moe import moe
from torch_session import ONE_PROCESS, Session, Variants

LLAMA = {"num_hidden_layers": 4, "hidden_size": 2048, "intermediate_size": 5632, "vocab_size": 4096}
LLAMA |= {"num_attention_heads": 16, "num_key_value_heads": 4}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def all_reduce(session: Session) -> None:
    for size in (8, 16 << 10, 1 << 20, 32 << 20):
        call = partial(dist.all_reduce, torch.zeros(size // 4))
        session.compare({"ours": partial(call, group=session.ours), "peer: gloo": call}, bytes=size)


def call_cost(session: Session) -> None:
    a, b = torch.ones(2, 8), torch.ones(8, 8)
    weights: dict[str, Any] = {"tensor": b, "packed": tw.pack_weight(b)}
    for op in (tw.allgather_matmul, tw.matmul_reduce_scatter, tw.matmul_allreduce):
        calls: Variants = {
            name: partial(op, a, w, None, session.ours) for name, w in weights.items()
        }
        session.compare(calls, op=op.__name__)


def transformers_own(whole: Any, backend: str) -> Any:
    def make_mesh(*args: Any, mesh_dim_names: Any, **kwargs: Any) -> Any:
        """Transformers makes its own mesh, on the default group's backend."""
        is_other = "tp" in mesh_dim_names and backend != dist.get_backend()
        chosen: Any = {"tp": backend} if is_other else {}
        return init_device_mesh(
            *args, mesh_dim_names=mesh_dim_names, backend_override=chosen, **kwargs
        )

    with tempfile.TemporaryDirectory() as own_folder:
        folder = [own_folder]
        dist.broadcast_object_list(folder)
        whole.save_pretrained(folder[0])
        dist.barrier()
        plan = DistributedConfig(tp_size=2)
        with mock.patch.object(dist, "init_device_mesh", make_mesh):
            sharded = type(whole).from_pretrained(folder[0], distributed_config=plan)
        dist.barrier()
    mesh = sharded.model.layers[0].mlp.up_proj.weight.device_mesh
    assert dist.get_backend(mesh.get_group()) == backend
    return sharded


def llamas() -> Iterator[tuple[str, Any]]:
    torch.manual_seed(0)
    whole = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("llama", **LLAMA)
    )
    yield "FP32", whole.eval()
    yield "BF16", whole.bfloat16().eval()


def equal_meshes(a: Any, b: Any, equal: Any = DeviceMesh.__eq__) -> bool:
    """Or DTensor's caches would take the meshes of the two backends for one."""
    return bool(equal(a, b) and a._dim_group_names == b._dim_group_names)


@mock.patch.object(DeviceMesh, "__eq__", equal_meshes)
def model(session: Session) -> None:
    for dtype, whole in llamas():
        models = {
            "ours": tw.parallelize(copy.deepcopy(whole), session.ours),
            "backend": transformers_own(whole, "tileweave"),
            "peer: gloo": transformers_own(whole, "gloo"),
            ONE_PROCESS: whole,
        }
        for batch, tokens in ((1, 1), (8, 1), (1, 128)):
            ids = torch.randint(4096, (batch, tokens))
            with torch.no_grad():
                expected = whole(ids).logits.float()
                for each in models.values():
                    error = (each(ids).logits - expected).norm() / expected.norm()
                    assert error < (1e-4 if dtype == "FP32" else 0.05), error
                calls: Variants = {name: partial(each, ids) for name, each in models.items()}
                session.compare(calls, dtype=dtype, batch=batch, tokens=tokens)


def formats(session: Session) -> None:
    whole: Any = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    text = (Path(__file__).parent / "text.txt").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)(
        text, return_tensors="pt"
    ).input_ids
    pairs: list[Any] = [
        (name, None) for name in ("fp32", "bf16", "int8", "mxfp8", "mxfp8_e5m2", "mxfp4")
    ]
    pairs += [("int8", "int8"), ("mxfp4", "int8"), ("q8_0", "q8"), ("q4_k", "q8"), ("q4_0", "q8")]
    models = {
        f"{activations or 'fp32'} × {weights}": tw.parallelize(
            copy.deepcopy(whole), session.ours, weight_format=weights, activations=activations
        )
        for weights, activations in pairs
    }
    with torch.no_grad():
        perplexities = {name: m(ids, labels=ids).loss.exp().item() for name, m in models.items()}
        calls: Variants = {n: partial(m, ids[:, :256], logits_to_keep=1) for n, m in models.items()}
        session.compare(calls, tokens=256, perplexities=perplexities)


def ddp(session: Session) -> None:
    def trainer(width: int, group: Any) -> Callable[[], None]:
        layers = nn.Sequential(*(m for _ in range(4) for m in (nn.Linear(width, width), nn.GELU())))
        wrapped = DistributedDataParallel(layers, process_group=group)
        optimizer, x = torch.optim.SGD(wrapped.parameters(), 1e-3), torch.randn(32, width)

        def step() -> None:
            optimizer.zero_grad()
            wrapped(x).square().mean().backward()
            optimizer.step()

        return step

    for width in (256, 2048):
        session.compare(
            {"ours": trainer(width, session.ours), "peer: gloo": trainer(width, None)}, width=width
        )


def network(session: Session) -> None:
    def collectives(size: int, group: Any) -> Variants:
        whole, other, part = (torch.zeros(count) for count in (size // 4, size // 4, size // 8))
        return {
            "all_reduce": partial(dist.all_reduce, whole, group=group),
            "all_gather": partial(dist.all_gather_into_tensor, whole, part, group=group),
            "reduce_scatter": partial(dist.reduce_scatter_tensor, part, whole, group=group),
            "all_to_all": partial(dist.all_to_all_single, other, whole, group=group),
            # A root could run ahead, so there is one broadcast each way.
            "broadcast": lambda: [dist.broadcast(whole, root, group) for root in (0, 1)],
        }

    for size in (8, 16 << 10, 1 << 20, 8 << 20):
        ours, theirs = collectives(size, session.ours), collectives(size, None)
        for op in ours:
            session.compare({"ours": ours[op], "peer: gloo": theirs[op]}, op=op, bytes=size)

    a, b = torch.randn(512, 4096), torch.randn(4096, 2048)
    packed, gathered, part = tw.pack_weight(b), torch.empty_like(a), torch.empty(256, 2048)
    unfused: Variants = {
        "allgather_matmul": lambda: (dist.all_gather_into_tensor(gathered, a[:256]), gathered @ b),
        "matmul_reduce_scatter": lambda: dist.reduce_scatter_tensor(part, a @ b),
        "matmul_allreduce": lambda: dist.all_reduce(a @ b),
    }
    for op, peer in unfused.items():
        fused = partial(
            getattr(tw, op), a[:256] if "gather" in op else a, packed, None, session.ours
        )
        session.compare({"ours": fused, "peer: gloo": peer}, op=op, bytes=0)


def main() -> None:
    suite, seconds, only = sys.argv[1:]
    warnings.simplefilter("ignore", FutureWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    suites = {
        run.__name__: run for run in (all_reduce, call_cost, model, formats, moe, ddp, network)
    }
    suites[suite.removeprefix("torch_")](Session(float(seconds), only))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
