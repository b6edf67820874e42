"""What each process of test_ranks.py runs: `on_ranks.py SCENARIO`."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import assert_close, random
from tileweave.operators import allgather_quant_matmul
from tileweave.operators.allgather_matmul.kernel import allgather_matmul as gather_kernel
from tileweave.operators.allgather_matmul.reference import allgather_matmul
from tileweave.operators.alltoallv.kernel import alltoallv as exchange_kernel
from tileweave.operators.alltoallv.reference import alltoallv
from tileweave.operators.matmul_reduce_scatter.kernel import matmul_reduce_scatter as scatter_kernel
from tileweave.operators.matmul_reduce_scatter.reference import matmul_reduce_scatter

RANK, RANKS = (
    int(os.environ.get(name) or os.environ[f"TILEWEAVE_{name}"]) for name in ("RANK", "WORLD_SIZE")
)
SMALL = {"bm": 16, "bn": 32}


def check_operators():
    rng = np.random.default_rng(0)
    for m, blocks in [(37, None), (2, 5), (0, None), (90, 3), (37, None)] * 2:
        time.sleep(rng.random(RANKS)[RANK] * 0.01)
        a, b = (
            [random((m, 50)) for _ in range(RANKS)],
            [random((50, 30 + 9 * r)) for r in range(RANKS)],
        )
        assert_close(
            gather_kernel(a[RANK], b[RANK], blocks=blocks, **SMALL),
            allgather_matmul(a, b)[RANK],
        )
        a, b = (
            [random((m, 30 * r)) for r in range(RANKS)],
            [random((30 * r, 45)) for r in range(RANKS)],
        )
        assert_close(
            scatter_kernel(a[RANK], b[RANK], blocks=blocks, **SMALL),
            matmul_reduce_scatter(a, b)[RANK],
        )
        counts = list(rng.integers(0, m + 1, (RANKS, RANKS), np.int32))
        x = [random((each.sum(), 13)) for each in counts]
        out, received = exchange_kernel(x[RANK], counts[RANK], capacity=m, blocks=blocks)
        assert_array_equal(
            out[: received.sum()], alltoallv(x, counts, m)[0][RANK][: received.sum()]
        )


@tl.kernel("n -> n", collective=True)
def fetch(x, y):
    """Block 0 waits for the last block of the next rank, which one thread has not even begun."""
    shown, ready = tl.symmetric(x.shape, x.dtype), tl.signals(1)
    if tl.block_index() == tl.block_count() - 1:
        shown[:64] = x[:64]
        tl.notify(ready.peer((tl.rank() - 1) % tl.ranks())[0])
    if tl.block_index() == 0:
        tl.wait(ready[0])
        y[:64] = shown.peer((tl.rank() + 1) % tl.ranks())[:64]


def check_fetch():
    for step in range(20):
        x = np.full(50, RANK + step, np.float32)
        assert_array_equal(fetch(x, blocks=4), np.full(50, (RANK + 1) % RANKS + step))


def fails_with(text, kernel, *arguments, **keywords):
    try:
        kernel(*arguments, **keywords)
    except RuntimeError as error:
        message = str(error)
    assert text in message, message


@tl.kernel("n -> n", collective=True)
def mapped(x, y, *, f):
    y[:64] = f(x[:64])


def check_failures():
    a, b = random((4, 4)), random((4, 4))
    fails_with("symmetric bytes", gather_kernel, random((4 + 99 * RANK, 4)), b)
    fails_with("symmetric shapes", scatter_kernel, a, b[:, : 4 - (RANK == 1)])
    fails_with("b has the shape [3, 4]", gather_kernel, a, b[: 4 - (RANK == 1)])
    fails_with(
        "matmul_reduce_scatter",
        [gather_kernel, scatter_kernel][RANK == 1],
        a,
        b,
    )
    fails_with("hash of", mapped, a[0], f=[lambda x: x + 1, lambda x: x + 2][RANK == 1])
    fails_with("TILEWEAVE_HEAP", exchange_kernel, a, np.zeros(RANKS, np.int32), capacity=1 << 26)
    codes, scales = np.zeros((4, 32), np.uint8), np.zeros((4, 2 + (RANK == 1)), np.uint8)
    fails_with("a_scales has the shape [4, 3]", allgather_quant_matmul, *[codes, scales] * 2)
    check_fetch()
    fails_with(
        "exceeds the capacity",
        exchange_kernel,
        a,
        np.full(RANKS, RANK == 1, np.int32),
        capacity=0,
    )


def check_death():
    def lose_a_rank():
        check_fetch()  # The others may still be in the last of these.
        if RANK == 1:
            os._exit(0)
        fetch(random(5))

    fails_with("rank 1", lose_a_rank)


def check_torch():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    gather = gather_kernel.register("tests::allgather_matmul")
    a, b = torch.from_numpy(random((RANKS, 5, 7))), torch.from_numpy(random((7, 3)))

    def twice(x):
        gather(x, b)
        return gather(x, b) + 1

    for function in (twice, torch.compile(twice, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(function(a[RANK]), a.flatten(0, 1) @ b + 1)
    pair = dist.new_group([0, 2])
    if RANK != 1:
        torch.testing.assert_close(gather_kernel(a[RANK], b, group=pair), a[::2].flatten(0, 1) @ b)
    dist.barrier()
    dist.destroy_process_group()


def check_shared():
    """Launches take their turn among the group's other calls, and start no job or thread."""
    import torch
    import torch.distributed as dist

    import tileweave.torch  # noqa: F401

    def footprint():
        maps = Path("/proc/self/maps").read_text().splitlines()
        return len(list(Path("/proc/self/task").iterdir())), sum(" rw-s " in each for each in maps)

    dist.init_process_group("tileweave")
    a, b, total = torch.ones(300, 200) * RANK, torch.ones(200, 200), torch.ones(1 << 16)
    dist.all_reduce(a @ b, async_op=True).wait()
    before = footprint()
    for _ in range(3):
        pending = dist.all_reduce(total, async_op=True)
        assert gather_kernel(a, b)[::300, 0].tolist() == [200 * rank for rank in range(RANKS)]
        pending.wait()
    assert (total == RANKS**3).all()
    assert footprint() == before
    dist.destroy_process_group()


for scenario in sys.argv[1:]:
    globals()[f"check_{scenario}"]()
print("done")
