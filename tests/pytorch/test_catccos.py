import socket

import pytest
import torch

import tileweave.torch.catccos  # noqa: F401
from ranks import on_ranks
from references import assert_near, normal

catccos = torch.ops.catccos


def test_schemas():
    assert [
        str(op.default._schema) for op in (catccos.init, catccos.allgather_matmul, catccos.finalize)
    ] == [
        "catccos::init(int rank_id, int rank_size, int local_mem_size, str ip_port) -> int",
        "catccos::allgather_matmul(Tensor a, Tensor b, int rank_size) -> Tensor",
        "catccos::finalize() -> int",
    ]


@pytest.mark.oldest
def test_a_script_without_a_process_group():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"

    @on_ranks(3, backend=None)
    def _(rank, size):
        shards = [normal(5, 40, key=r, dtype=torch.half) for r in range(size)]
        a, b = shards[rank], normal(40, 7, key="b", dtype=torch.half)
        with pytest.raises(RuntimeError, match="must be tcp://host:port"):
            catccos.init(rank, size, 1 << 30, "nowhere")
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"needs catccos\.init"):
                catccos.allgather_matmul(a, b, size)
            assert catccos.init(rank, size, 1 << 30, url) == 0
            with pytest.raises(RuntimeError, match="called already"):
                catccos.init(rank, size, 1 << 30, url)
            with pytest.raises(RuntimeError, match=f"is 2, but this is rank {rank} of 3"):
                catccos.allgather_matmul(a, b, 2)
            assert_near(
                catccos.allgather_matmul(a, b, size), torch.cat(shards).double() @ b.double()
            )
            assert catccos.finalize() == 0
