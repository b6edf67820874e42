"""Groups that several threads, or a Future's callbacks, use."""

import queue
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import tileweave.torch as tw
from ranks import on_ranks
from tileweave.operators import allgather_matmul


def summed(value, group=None):
    x = torch.full((3,), value)
    dist.all_reduce(x, group=group)
    return x


def started(value, group=None):
    return dist.all_reduce(torch.full((3,), value), group=group, async_op=True).get_future()


def combined(value, group):
    ids = torch.zeros(1, 1, dtype=torch.long)
    rows, _ = tw.moe_dispatch(torch.full((1, 4), value), ids, 1, group)
    return summed(value, group) if len(rows) == 0 else summed(rows.mean().item(), group)


# Each gives `value` times the number of ranks.
CALLS = {
    "fused": lambda v, g: tw.matmul_allreduce(torch.full((5, 1), v), torch.ones(1, 4), group=g),
    "collective": summed,
    "async": lambda value, group: started(value, group).wait()[0],
    "moe": combined,
}


class Worker(threading.Thread):
    """Makes a call whenever it is told to."""

    def __init__(self):
        super().__init__(daemon=True)
        self.tasks, self.results = queue.Queue(), queue.Queue()
        self.start()

    def run(self):
        for task in iter(self.tasks.get, None):
            try:
                self.results.put(task())
            except Exception as error:
                self.results.put(error)

    def do(self, task, *arguments):
        self.tasks.put(lambda: task(*arguments))
        if isinstance(result := self.results.get(), Exception):
            raise result
        return result


class Here:
    def do(self, task, *arguments):
        return task(*arguments)


@pytest.mark.oldest
def test_calls_that_cross_without_overlapping_raise_on_every_rank():
    @on_ranks(3)
    def _(rank, size):
        if rank == 0:  # Numbers in the other threads' names then differ between ranks.
            threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
        first, second = Worker(), Worker()
        for call in CALLS.values():
            for threads, warm in [((first, second), 0), ((first, second), 1), ((Here(), first), 0)]:
                group = dist.new_group()
                for value, thread in list(enumerate(threads)) * warm:
                    assert thread.do(call, value + 1.0, group).mean() == size * (value + 1)
                dist.barrier()
                for value in (1, 0) if rank == 1 else (0, 1):
                    with pytest.raises(RuntimeError, match="two threads' calls have crossed"):
                        threads[value].do(call, value + 1.0, group)
                dist.destroy_process_group(group)


@pytest.mark.parametrize("backend", ["tileweave", "gloo"])
def test_racing_threads_get_right_values_or_errors(backend):
    @on_ranks(2, backend)
    def _(rank, size):
        def work(value, call, group, seen):
            pauses = random.Random(rank + value)
            for _ in range(30):
                time.sleep(pauses.choice([0, 0, 0.001]))
                try:
                    seen.append(bool((call(value, group) == size * value).all()))
                except RuntimeError as error:
                    seen.append("two threads" in str(error))

        for name in CALLS if backend == "tileweave" else ["fused"]:
            group, seen = dist.new_group(), []
            threads = [
                threading.Thread(target=work, args=(value, CALLS[name], group, seen))
                for value in (1.0, 2.0)
            ]
            for step in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    step(thread)
            assert seen == [True] * 60, name


def test_overlapping_calls_raise_in_both_threads():
    @on_ranks(2)
    def _(rank, size):
        side = dist.new_group()
        if rank == 0:
            with ThreadPoolExecutor(2) as pool:
                for future in [pool.submit(summed, value) for value in (1.0, 2.0)]:
                    assert "two threads made calls in one group" in str(future.exception())
        dist.barrier(side)


def test_a_group_may_be_handed_on_by_all_ranks_or_by_some():
    @on_ranks(3)
    def _(rank, size):
        def check(value):
            for call in CALLS.values():
                assert call(value, None).mean() == size * value
            return value

        for step in range(16):
            results = []
            thread = threading.Thread(
                target=lambda v, to: to.append(check(v)), args=(step + 0.0, results)
            )
            (thread.start(), thread.join()) if step >> rank & 1 else thread.run()
            assert results == [step]
        workers = [Worker(), Worker(), Here()]
        for step in range(9):
            workers[step % 3].do(check, float(step))

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(time.sleep, [0.05] * 3))
            for step in range(12):
                for _ in range(rank):  # So that another worker is next.
                    pool.submit(int).result()
                pool.submit(check, float(step)).result()

        a = torch.ones(2, 3, requires_grad=True)
        workers[0].do(tw.allgather_matmul(a, torch.ones(3, 4)).sum().backward)
        assert a.grad.unique().tolist() == [4 * size]


@pytest.mark.oldest
def test_callbacks_keep_their_place_whether_they_run_early_or_late():
    @on_ranks(3)
    def _(rank, size):
        def twice(value):
            return lambda _: [started(value).wait()[0], summed(value + 0.5)]

        steps, pauses = random.Random(1), random.Random(rank)
        for _ in range(40):
            plain, results = [], {}
            for value in map(float, range(1, 9)):
                time.sleep(pauses.choice([0, 0, 0, 0.004]))
                choice = steps.random()
                if choice < 0.4 and plain:
                    results[value] = plain.pop(0).then(twice(value))
                elif choice < 0.9:
                    plain.append(results.setdefault(value, started(value)))
                else:
                    assert summed(value).mean() == size * value
            for value, future in results.items():
                means = [x.mean() / size for x in future.wait()]
                assert means == [value, value + 0.5][: len(means)]


def test_a_callback_that_is_too_late_for_its_place_in_another_group_raises():
    @on_ranks(2)
    def _(rank, size):
        other, side = dist.new_group(), dist.new_group()
        late = started(1.0).then(lambda _: summed(2.0, other)) if rank == 0 else None
        summed(3.0, other)
        dist.barrier(side)
        if rank == 1:
            summed(1.0)
            return
        with pytest.raises(RuntimeError, match="give the callback a group of its own"):
            late.wait()


def test_collective_kernels_keep_the_groups_timeout_and_tell_threads_apart():
    @on_ranks(2)
    def _(rank, size):
        def call(value, group):
            return allgather_matmul(torch.full((2, 16), value), torch.ones(16, 16), group=group)

        threads, group = [Worker(), Worker()], dist.new_group()
        for value in (0, 1):
            assert threads[value].do(call, value + 1.0, group).mean() == 16 * (value + 1)
        with pytest.raises(Exception, match="two threads' calls have crossed"):
            threads[rank].do(call, 1.0, group)
        hasty = dist.new_group(timeout=timedelta(seconds=2))
        call(1.0, hasty)
        if rank == 0:
            with pytest.raises(Exception, match="timed out after 2 s"):
                call(1.0, hasty)
        dist.barrier()


def test_ddp_hooks_that_communicate_again():
    @on_ranks(2)
    def _(rank, size):
        def hook(group, bucket):
            time.sleep(pauses.choice([0, 0.003]))
            return allreduce_hook(None, bucket).then(
                lambda first: allreduce_hook(group, bucket).wait()
            )

        pauses = random.Random(rank)
        for group in (None, dist.new_group()):
            layers = torch.nn.ModuleList(torch.nn.Linear(300, 300, bias=False) for _ in range(5))
            layers.forward = lambda x, layers=layers: sum(f(x * i) for i, f in enumerate(layers))
            model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.1)
            model.register_comm_hook(group, hook)
            for _ in range(5):
                model.zero_grad()
                model(torch.full((1, 300), 2.0 * rank)).sum().backward()
                assert [f.weight.grad.unique().item() for f in layers] == [0, 1, 2, 3, 4]
