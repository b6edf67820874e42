"""A fused kernel: every rank multiplies a part of K, and all get the sum.

tileweave launch --ranks 3 -- python examples/lang/2_over_ranks.py
"""

import os

import numpy as np

import tileweave.lang as tl


@tl.kernel("m k, k n -> m n", collective=True)
def matmul_allreduce(a: tl.Tensor, b: tl.Tensor, c: tl.Tensor, *, size: int = 64) -> None:
    (m, k), n = a.shape, b.shape[1]
    # Every rank has a copy of these. The signals are 0 at each launch.
    inbox = tl.symmetric((tl.ranks(), m, n), tl.f32)
    arrived = tl.signals(tl.cdiv(m, size), tl.cdiv(n, size))

    # Each tile leaves as soon as it is done, and travels while the next is computed.
    for i, j in tl.blocks(range(0, m, size), range(0, n, size)):
        part = tl.zeros(c[i : i + size, j : j + size].shape)
        for d in range(0, k, size):
            part += a[i : i + size, d : d + size] @ b[d : d + size, j : j + size]
        for peer in range(tl.ranks()):
            slot = inbox.peer(peer)[tl.rank(), i : i + size, j : j + size]
            tl.put(slot, part, arrived[i // size, j // size])

    for i, j in tl.blocks(range(0, m, size), range(0, n, size)):
        tl.wait(arrived[i // size, j // size], tl.ranks())
        total = tl.zeros(c[i : i + size, j : j + size].shape)
        for source in range(tl.ranks()):
            total += inbox[source, i : i + size, j : j + size]
        c[i : i + size, j : j + size] = total


rank = int(os.environ.get("TILEWEAVE_RANK", "0"))
ranks = int(os.environ.get("TILEWEAVE_WORLD_SIZE", "1"))
numbers = np.random.default_rng(0)
a = numbers.standard_normal((ranks, 100, 70), np.float32)
b = numbers.standard_normal((ranks, 70, 90), np.float32)

# The simulator plays all ranks in one process. A list has an argument for each.
if rank == 0:
    assert not matmul_allreduce.simulate(list(a), list(b), ranks=ranks).findings

np.testing.assert_allclose(matmul_allreduce(a[rank], b[rank]), (a @ b).sum(axis=0), atol=1e-4)
print(f"rank {rank} has the sum")
