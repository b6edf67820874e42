"""Dispatches a few tokens between two ranks, eagerly and compiled. From `examples`:

torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 -m moe_dispatch.demo
"""

import torch
import torch.distributed as dist

from .pytorch import moe_dispatch


def main() -> None:
    dist.init_process_group("gloo")
    assert dist.get_world_size() == 2, "the demo needs 2 ranks"
    rank = dist.get_rank()

    # Rank 0 has three tokens and the experts 0 and 1. Rank 1 has two, and the experts 2 and 3.
    tokens = [torch.randn(t, 64, generator=torch.manual_seed(t)).bfloat16() for t in (3, 2)]
    ids = torch.tensor([[[1, 2], [0, -1], [3, 1]], [[2, 0], [-1, 1]]][rank], dtype=torch.int32)
    expected_counts = [[2, 3], [2, 1]][rank]
    expected = [[[0, 2], [1, 1], [0, 0], [0, 5], [1, 3]], [[0, 1], [1, 0], [0, 4]]][rank]

    compiled = torch.compile(moe_dispatch, fullgraph=True, backend="aot_eager")
    for dispatch in (moe_dispatch, compiled):
        rows, counts, origins = dispatch(tokens[rank], ids, experts=2, capacity=4)
        n = int(counts.sum())  # The rows after these are undefined.
        assert counts.tolist() == expected_counts
        assert origins[:n].tolist() == expected
        assert torch.equal(rows[:n], torch.stack([tokens[r][slot // 2] for r, slot in expected]))

    checks = ("test_schema", "test_faketensor")  # The others would compare the undefined rows.
    torch.library.opcheck(moe_dispatch, (tokens[rank], ids, 2, 4), test_utils=checks)
    print(f"rank {rank}: its experts received {counts.tolist()} rows")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
