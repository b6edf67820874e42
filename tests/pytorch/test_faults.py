import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError

import tileweave.torch as tw
from ranks import on_ranks
from references import OPERATORS

A, B = torch.ones(2, 3), torch.ones(3, 4)
WAITS = {
    "fused": lambda: tw.matmul_allreduce(A, B),
    "collective": lambda: dist.all_reduce(A.clone()),
    "async": lambda: dist.all_reduce(A.clone(), async_op=True).wait(),
    "future": lambda: dist.all_reduce(A.clone(), async_op=True).get_future().wait(),
    "receive": lambda: dist.recv(A.clone(), 1),
}


def freed():
    tensor = torch.ones(2, 3)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize("backend", ["tileweave", "gloo"])
def test_one_ranks_bad_argument_is_named_on_all_and_the_group_goes_on(backend):
    @on_ranks(3, backend)
    def _(rank, size):
        cases = [
            ((A.double(), B), "a is float64; it must be float32"),
            ((A, B.long()), "b is int64"),
            ((A, B.byte()), "b is uint8, but did not come from pack_weight"),
            ((A, B, torch.ones(5)), r"bias has shape \[5\]; it must be \[4\]"),
            ((A, B.t()), r"a has 3 columns and b is \[4, 3\]"),
            ((A, tw.pack_weight(B.t())), r"a has 3 columns and b is \[4,3\]"),
            ((A, tw.pack_weight(B)._data[:2]), "cut or shifted"),
            ((A, B[0]), r"b has shape \[4\]"),
            ((A[0, 0], B), "a is a scalar"),
            ((A, B.to("meta")), "b is on meta"),
            ((A.to_sparse(), B), "a is sparse"),
            ((A.tolist(), B), "a is a list"),
            ((A, None), "b is None"),
            ((None, B), "a is None"),
            ((A, B, 1.0), "bias is a float"),
            ((freed(), B), "its storage does not hold that much"),
        ]
        for name in OPERATORS:
            for bad, message in cases:
                with pytest.raises(RuntimeError, match=f"{name}.*{message}") as caught:
                    getattr(tw, name)(*(bad if rank == 1 else (A, B)))
                assert ("rank 1 refused" in str(caught.value)) == (rank != 1)
        for dim in (1, 7, "rows"):
            with pytest.raises(RuntimeError, match="dim is"):
                tw.allgather_matmul(A, B, dim=dim if rank == 2 else 0)
        assert tw.matmul_allreduce(A, B).unique().tolist() == [9]


@pytest.mark.oldest
def test_bad_arguments_of_collectives():
    @on_ranks(2)
    def _(rank, size):
        good = torch.ones(4)
        cases = [
            (lambda: dist.all_reduce(good, dist.ReduceOp.BAND), "it needs integers"),
            (lambda: dist.all_reduce(good.to(torch.float8_e5m2)), "cannot be reduced"),
            (lambda: dist.all_reduce(good[:1].expand(4)), "expanded"),
            (lambda: dist.all_reduce(freed()), "storage"),
            (lambda: dist.all_gather([good.clone()], good), "one for each of 2 ranks"),
            (
                lambda: dist.all_to_all_single(good.clone(), good, [1, 1], [2, 2]),
                "output_split_sizes",
            ),
            (lambda: dist.group.WORLD.broadcast(good, 5).wait(), "root is 5"),
        ]
        for call, message in cases:
            with pytest.raises(DistBackendError, match=message):
                call() if rank == 0 else dist.barrier()
        dist.barrier()


def test_ranks_that_disagree_see_both_sides():
    @on_ranks(3)
    def _(rank, size):
        with pytest.raises(DistBackendError, match=r"ranks 0 and 2 called .*N=4.*rank 1 .*N=3"):
            tw.matmul_allreduce(A, B[:, : 3 if rank == 1 else 4])
        with pytest.raises(
            DistBackendError, match=r"rank 0 called barrier.*called matmul_allreduce"
        ):
            tw.matmul_allreduce(A, B) if rank else dist.barrier()
        with pytest.raises(DistBackendError, match=r"batch=2.*batch=3"):
            tw.allgather_matmul(torch.ones(3, 2, 3) if rank else torch.ones(2, 3, 3), B)
        group = dist.new_group([1, 2])
        if rank:
            work = dist.all_reduce(torch.ones(rank), group=group, async_op=True)
            with pytest.raises(DistBackendError, match=r"count=1.*count=2.*group \[1, 2\]"):
                work.wait()
        dist.barrier()


def test_a_message_of_another_size_fails_both_sides():
    @on_ranks(2)
    def _(rank, size):
        with pytest.raises(DistBackendError, match=r"rank 0 sent count=100000.*expected count=3"):
            dist.recv(torch.ones(3), 0) if rank else dist.send(torch.ones(100_000), 1)


def test_a_message_of_another_type_of_that_size_fails_both_sides():
    @on_ranks(2)
    def _(rank, size):
        x = torch.ones(100_000).to([torch.float8_e4m3fn, torch.float8_e5m2][rank])
        with pytest.raises(DistBackendError, match="tensors have different types"):
            dist.recv(x, 0) if rank else (dist.send(x, 1), dist.barrier())


@pytest.mark.parametrize(
    ("wait", "backend"), [*((w, "tileweave") for w in WAITS), ("fused", "gloo")]
)
def test_a_killed_rank_is_named_within_two_seconds(wait, backend):
    @on_ranks(3, backend, lost=[1])
    def _(rank, size):
        WAITS["fused"]()
        if rank == 1:
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        start = time.monotonic()
        for _ in range(2):
            with pytest.raises(RuntimeError, match="rank 1 died"):
                WAITS[wait]()
        assert time.monotonic() - start < 2


@pytest.mark.parametrize(
    ("wait", "backend"), [*((w, "tileweave") for w in WAITS), ("fused", "gloo")]
)
def test_a_stopped_rank_is_named_after_the_groups_timeout(wait, backend):
    @on_ranks(2, backend, timeout=1.5, lost=[1])
    def _(rank, size):
        WAITS["fused"]()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        with pytest.raises(
            RuntimeError, match=r"(#2|tag 0): rank 0 timed out after 1.5 s .* rank 1"
        ):
            WAITS[wait]()


@pytest.mark.oldest
def test_timeouts_of_single_calls():
    @on_ranks(2)
    def _(rank, size):
        short = timedelta(seconds=0.2)
        groups = [dist.new_group() for _ in range(3)]
        if rank == 0:
            work = dist.all_reduce(torch.ones(1), group=groups[0], async_op=True)
            with pytest.raises(DistBackendError, match=r"has not ended after 0\.2 s"):
                work.wait(short)
            with pytest.raises(DistBackendError, match=r"0\.2 s waiting for rank 1"):
                groups[1].monitored_barrier(short)
            with pytest.raises(DistBackendError, match=r"0\.2 s waiting for rank 1"):
                dist.irecv(torch.ones(1), 1, groups[2]).wait(short)
        dist.barrier()
        assert work.wait() if rank == 0 else dist.all_reduce(torch.ones(1), group=groups[0]) is None


def test_a_rank_that_never_starts_is_named(tmp_path):
    @on_ranks(2, backend=None)
    def _(rank, size):
        store = dist.FileStore(str(tmp_path / "store"), -1)
        with pytest.raises(DistBackendError, match="rank 2 did not arrive"):
            dist.init_process_group(
                "tileweave", store=store, rank=rank, world_size=3, timeout=timedelta(seconds=1)
            )


@pytest.mark.parametrize("wait", [name for name in WAITS if name != "future"])
def test_ctrl_c_ends_a_wait_and_tells_the_others(wait):
    @on_ranks(2)
    def _(rank, size):
        side = dist.new_group()
        if rank == 0:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                WAITS[wait]()
        dist.barrier(side)
        with pytest.raises(DistBackendError, match="interrupted"):
            dist.barrier()


def test_a_signal_whose_handler_returns_does_no_harm():
    @on_ranks(2)
    def _(rank, size):
        signals = []
        signal.signal(signal.SIGALRM, lambda *_: signals.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        time.sleep(0.4 * rank)
        assert WAITS["fused"]().unique().tolist() == [6]
        assert signals == [1]


def test_without_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        tw.matmul_allreduce(A, B)
    with pytest.raises(RuntimeError, match="group is a str"):
        tw.matmul_allreduce(A, B, group="world")
