import functools
import itertools
import operator
import os
import random
import time
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

import tileweave.torch as tw
from ranks import on_ranks
from references import whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

FOLDS = {
    "SUM": operator.add,
    "PRODUCT": operator.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": operator.and_,
    "BOR": operator.or_,
    "BXOR": operator.xor,
}
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.half, torch.bfloat16, torch.float, torch.double]


def test_reductions_of_every_type():
    @on_ranks(3)
    def _(rank, size):
        cases = [*itertools.product(INTEGERS, FOLDS), *itertools.product(FLOATS, list(FOLDS)[:4])]
        for dtype, name in [*cases, (torch.complex64, "SUM")]:
            inputs = [whole_numbers(size, 5, key=r).long().to(dtype) for r in range(size)]
            expected = functools.reduce(FOLDS[name], inputs)
            op = getattr(ReduceOp, name)
            everywhere, at_root = inputs[rank].clone(), inputs[rank].clone()
            dist.all_reduce(everywhere, op)
            dist.reduce(at_root, 1, op)
            part = torch.empty(5, dtype=dtype)
            dist.reduce_scatter_tensor(part, inputs[rank].flatten(), op)
            assert torch.equal(everywhere, expected), (dtype, name)
            assert torch.equal(at_root, expected if rank == 1 else inputs[rank])
            assert torch.equal(part, expected[rank])
        for op, expected in [(ReduceOp.AVG, 1), (dist._make_nccl_premul_sum(0.5), 1.5)]:
            value = torch.tensor(float(rank))
            dist.all_reduce(value, op)
            assert value.item() == expected


def every_collective(rank, size, rows, dtype, strided, async_op):
    """Starts them all, and returns (work, actual, expected) for each."""

    def data(r, *key, count=rows):
        values = whole_numbers(count, 3, key=(r, key)).to(dtype)
        return values.t().contiguous().t() if strided else values

    def room(count=rows):
        return data(rank, "room", count=count)

    def start(function, *arguments, **options):
        return function(*arguments, **options, async_op=async_op)

    ranks, root = range(size), size - 1
    every = [data(r) for r in ranks]
    out = data(rank)
    yield start(dist.broadcast, out, root), [out], [every[root]]
    out = [room() for _ in ranks]
    yield start(dist.all_gather, out, data(rank)), out, every
    out = [room(r) for r in ranks]
    yield (
        start(dist.all_gather, out, data(rank, count=rank)),
        out,
        [data(r, count=r) for r in ranks],
    )
    out = room(size * rows)
    yield start(dist.all_gather_into_tensor, out, data(rank)), out.split([rows] * size), every
    out = [room() for _ in ranks] if rank == root else None
    yield start(dist.gather, data(rank), out, root), out or every, every
    out = room()
    yield start(dist.scatter, out, every if rank == root else None, root), [out], [every[rank]]
    sent = [data(rank, r, count=rows * r + rank) for r in ranks]
    got = [data(r, rank, count=rows * rank + r) for r in ranks]
    out = [room(len(part)) for part in got]
    yield start(dist.all_to_all, out, sent), out, got
    if dtype in (torch.float8_e4m3fn, torch.bool):
        return
    out = room(sum(map(len, got)))
    splits = [list(map(len, parts)) for parts in (got, sent)]
    yield start(dist.all_to_all_single, out, torch.cat(sent), *splits), out.split(splits[0]), got
    out = torch.cat([data(rank, r) for r in ranks])
    expected = [data(r, rank) for r in ranks]
    yield start(dist.all_to_all_single, out, out), out.split([rows] * size), expected
    out = data(rank)
    yield start(dist.all_reduce, out), [out], [sum(every)]
    for counts in ([rows] * size, list(ranks)):
        out, parts = room(counts[rank]), [data(rank, r, count=counts[r]) for r in ranks]
        expected = sum(data(r, rank, count=counts[rank]) for r in ranks)
        yield start(dist.reduce_scatter, out, parts), [out], [expected]


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.oldest
def test_every_collective(ranks):
    @on_ranks(ranks)
    def _(rank, size):
        types = [torch.float, torch.int64, torch.bool, torch.float8_e4m3fn]
        for case in itertools.product([0, 2, 3001], types, [False, True], [False, True]):
            calls = list(every_collective(rank, size, *case))
            for index, (work, actual, expected) in reversed(list(enumerate(calls))):
                assert work is None or work.wait()
                for one, other in zip(actual, expected, strict=True):
                    assert torch.equal(one.float(), other.float()), (case, index)


def test_inputs_that_are_part_of_the_output():
    @on_ranks(3)
    def _(rank, size):
        for part in (rank, 1):
            whole = torch.full((size, 5000), float(rank))
            dist.all_gather_into_tensor(whole.view(-1), whole[part])
            assert whole.mean(1).tolist() == [0, 1, 2]
            dist.reduce_scatter_tensor(whole[part], whole.view(-1), ReduceOp.AVG)
            assert whole[part].unique().tolist() == [rank]


@pytest.mark.oldest
def test_coalesced_functional_object_and_sparse_collectives():
    @on_ranks(3)
    def _(rank, size):
        world = dist.group.WORLD
        pair = [torch.full((3,), rank + 1.0), torch.full((6,), rank + 0.0)]
        assert [x[0] for x in functional.all_reduce_coalesced(pair, "sum", world)] == [6, 3]
        assert [x[-1] for x in functional.all_gather_into_tensor_coalesced(pair, world)] == [3, 2]
        parts = functional.reduce_scatter_tensor_coalesced(pair, "max", [0, 0], world)
        assert [x.tolist() for x in parts] == [[3], [2, 2]]
        lists = [[torch.zeros_like(x) for x in pair] for _ in range(size)]
        dist.all_gather_coalesced(lists, pair)
        assert [[x[0] for x in parts] for parts in lists] == [[1, 0], [2, 1], [3, 2]]

        objects = [None] * size
        dist.all_gather_object(objects, {"rank": "x" * rank})
        assert objects == [{"rank": ""}, {"rank": "x"}, {"rank": "xx"}]
        message = [rank]
        dist.broadcast_object_list(message, 2)
        assert message == [2]

        dense = [whole_numbers(6, 2, key=r) * (torch.arange(6) < 2 * r)[:, None] for r in range(3)]
        sparse = dense[rank].to_sparse(1)
        dist.all_reduce(sparse)
        assert torch.equal(sparse.to_dense(), sum(dense))

        if hasattr(dist, "gather_single"):
            out = torch.zeros(size) if rank == 0 else None
            dist.gather_single(torch.tensor([rank + 1.0]), out, 0)
            assert rank != 0 or out.tolist() == [1, 2, 3]


def test_parameters_and_inference_tensors_can_be_written():
    @on_ranks(2)
    def _(rank, size):
        with torch.inference_mode():
            strided = torch.ones(2, 3).t()
            dist.all_reduce(strided, async_op=True).get_future().wait()
        parameter = torch.nn.Parameter(torch.full((2, 3), float(rank)).t())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dist.broadcast(parameter, 1)
        assert strided.unique().tolist() == [2]
        assert parameter.unique().tolist() == [1]


def test_async_calls_go_on_unattended_and_in_any_order_of_groups():
    @on_ranks(2)
    def _(rank, size):
        groups = [dist.new_group(), dist.new_group()]
        values = [torch.ones(100_000), torch.ones(3)]
        works = [
            dist.all_reduce(values[i], group=groups[i], async_op=True) for i in (rank, 1 - rank)
        ]
        assert all(work.wait() for work in works)
        assert [value.mean() for value in values] == [2, 2]

        if rank == 0:
            work = dist.all_reduce(values[0], async_op=True)
            assert not work.is_completed()
            dist.barrier(groups[0])
        else:
            dist.barrier(groups[0])
            dist.all_reduce(values[0])
        dist.barrier(groups[1])
        dist.barrier()
        assert values[0].mean() == 4


@pytest.mark.oldest
def test_a_callback_may_communicate():
    @on_ranks(3)
    def _(rank, size):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        delays = random.Random(rank)
        for _ in range(30):
            works = [dist.all_reduce(torch.full((2,), x), async_op=True) for x in (1.0, 10.0)]
            time.sleep(delays.choice([0, 0.003]))
            assert works[0].get_future().then(again).wait().tolist() == [9, 9]
            assert works[1].get_future().wait()[0].tolist() == [30, 30]


def test_a_tensor_in_flight_may_be_given_other_memory():
    @on_ranks(2)
    def _(rank, size):
        sent, summed = torch.ones(1 << 22), torch.ones(1 << 22)
        side = dist.new_group()
        if rank == 0:
            works = [dist.isend(sent, 1), dist.all_reduce(summed, async_op=True)]
            sent.data = summed.data = torch.zeros(1)
        dist.barrier(side)
        if rank == 1:
            works = [dist.irecv(sent.zero_(), 0), dist.all_reduce(summed, async_op=True)]
        assert all(work.wait() for work in works)
        assert rank == 0 or (sent.min(), summed.min()) == (1, 2)


@pytest.mark.oldest
def test_splitting_a_group():
    @on_ranks(3)
    def _(rank, size):
        part = dist.group.WORLD.split_group([1] if rank == 1 else [0, 2])
        value = torch.tensor([rank + 1])
        part.allreduce([value]).wait()
        assert value == (2 if rank == 1 else 4)


def test_sends_and_receives_match_by_tag_in_any_order():
    @on_ranks(3)
    def _(rank, size):
        def message(sender, tag):
            return whole_numbers([0, 1, 70, 100_000][tag % 4], 2, key=(sender, tag))

        choose = random.Random(rank)
        cases = [(peer, tag) for peer in range(size) if peer != rank for tag in range(8)]
        for _ in range(5):
            sends = [dist.isend(message(rank, t), p, tag=t) for p, t in choose.sample(cases, 16)]
            for peer, tag in choose.sample(cases, 16):
                out = torch.empty_like(message(peer, tag)).t().contiguous().t()
                dist.recv(out, peer, tag=tag)
                assert torch.equal(out, message(peer, tag))
            assert all(work.wait() for work in sends)


def test_any_source_batches_and_unattended_receives():
    @on_ranks(3)
    def _(rank, size):
        out = torch.zeros(1)
        if rank == 0:
            assert {(dist.recv(out), out.item()) for _ in range(2)} == {(1, 1), (2, 2)}
        else:
            dist.send(torch.tensor([float(rank)]), 0)
        dist.barrier()

        mine, out = torch.full((1 << 20,), float(rank)), torch.zeros(1 << 20)
        ring = [
            dist.P2POp(dist.isend, mine, (rank + 1) % 3),
            dist.P2POp(dist.irecv, out, (rank - 1) % 3),
        ]
        assert all(work.wait() for work in dist.batch_isend_irecv(ring))
        assert out.unique().tolist() == [(rank - 1) % 3]

        work = dist.irecv(out, 1) if rank == 0 else None
        dist.barrier()
        if rank == 1:
            dist.send(mine, 0)
        dist.barrier()
        assert rank != 0 or (work.wait() and out.unique().tolist() == [1])


def test_subgroups_next_to_gloo():
    @on_ranks(4)
    def _(rank, size):
        members = [[0, 2, 3], [1, 2]]
        for ranks, backend in itertools.product(members, [None, "gloo"]):
            group = dist.new_group(ranks, backend=backend)
            if rank not in ranks:
                with pytest.raises(RuntimeError, match="not a member"):
                    tw.matmul_allreduce(torch.ones(1, 1), torch.ones(1, 1), group=group)
                continue
            assert dist.get_backend(group) == (backend or "tileweave")
            value = torch.tensor([[float(rank)]])
            assert (
                tw.allgather_matmul(value, torch.ones(1, 1), group=group).flatten().tolist()
                == ranks
            )
            dist.broadcast(value, ranks[-1], group)
            assert value.item() == ranks[-1]
        if rank in (0, 3):
            pair = dist.new_group([0, 3], use_local_synchronization=True)
            value = torch.tensor(rank)
            dist.all_reduce(value, group=pair)
            assert value == 3
        dist.barrier()


def heaps():
    return Path("/proc/self/maps").read_text().count("tileweave-heap")


@pytest.mark.parametrize("backend", ["tileweave", "gloo"])
def test_starting_again_on_a_store_with_old_keys(backend, tmp_path):
    @on_ranks(2, backend=None)
    def _(rank, size):
        store = dist.FileStore(str(tmp_path / "store"), -1)
        for attempt in range(4):
            time.sleep(0.1 * (attempt % 2 == rank))
            own = store if backend == "tileweave" else dist.PrefixStore(str(attempt), store)
            dist.init_process_group(backend, store=own, rank=rank, world_size=size)
            assert tw.matmul_allreduce(torch.ones(1, 1), torch.ones(1, 1)).item() == 2
            assert heaps() == 2
            dist.destroy_process_group()
        assert backend == "gloo" or heaps() == 0


def test_forked_children_neither_use_nor_disturb_the_group():
    @on_ranks(2)
    def _(rank, size):
        dist.barrier(async_op=True).wait()
        loader = torch.utils.data.DataLoader(
            range(6), num_workers=1, multiprocessing_context="fork"
        )
        assert sum(loader) == 15
        if (child := os.fork()) == 0:
            try:
                dist.barrier()
            except RuntimeError as error:
                dist.destroy_process_group()
                os._exit(0 if "forked" in str(error) else 1)
            os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        dist.barrier()
