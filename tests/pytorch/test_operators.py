import io
import itertools
import os
import random
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import tileweave.torch as tw
from ranks import on_ranks
from references import (
    ALL_OPERATORS,
    FLOATS,
    OPERATORS,
    assert_near,
    normal,
    operands,
    results,
    whole_numbers,
)


def keyword(name, dim):
    return {} if name == "matmul_allreduce" else {"dim": dim}


@pytest.mark.parametrize(("ranks", "backend"), [(1, "tileweave"), (3, "tileweave"), (2, "gloo")])
def test_results_for_every_type_packed_or_not(ranks, backend):
    @on_ranks(ranks, backend)
    def _(rank, size):
        shapes = [((1,), 33, 65), ((37,), 515, 70), ((0,), 4, 5), ((5,), 0, 3), ((2,), 3, 0)]
        for name, dtype, shape in itertools.product(ALL_OPERATORS, FLOATS, shapes):
            inputs = [operands(name, r, *shape, dtype, size=size) for r in range(size)]
            a, b, bias = inputs[rank]
            out = getattr(tw, name)(a, b, bias)
            assert out.dtype == dtype
            assert_near(out, results(name, inputs)[rank])
            assert torch.equal(getattr(tw, name)(a, tw.pack_weight(b), bias=bias), out)


def scrambled(tensor, choose):
    """The same values, permuted in memory, strided and offset."""
    order = choose.sample(range(tensor.dim()), tensor.dim())
    step = choose.choice([1, 1, 2])
    room = torch.full([tensor.shape[d] * step + 1 for d in order], torch.nan)
    view = room[(slice(1, None, step),) * tensor.dim()].permute(
        torch.tensor(order).argsort().tolist()
    )
    return view.copy_(tensor) if choose.random() < 0.7 else tensor


def test_random_batch_shapes_and_strides_are_exact():
    @on_ranks(3)
    def _(rank, size):
        shared, own = random.Random(1), random.Random(rank)
        for _ in range(300):
            name = shared.choice(ALL_OPERATORS)
            rows = [shared.choice([0, 1, 1, 2, 3, 7, 50]) for _ in range(shared.randint(1, 3))]
            dim = shared.randrange(len(rows)) - shared.choice([0, len(rows) + 1])
            shape = (rows, shared.randint(0, 9), shared.randint(1, 9))
            inputs = [operands(name, r, *shape, make=whole_numbers) for r in range(size)]
            out = getattr(tw, name)(
                *(scrambled(x, own) for x in inputs[rank]), **keyword(name, dim)
            )
            assert out.is_contiguous()
            assert torch.equal(out.double(), results(name, inputs, dim)[rank]), (name, shape, dim)


def test_broadcast_operands_and_a_single_row():
    @on_ranks(2)
    def _(rank, size):
        ones = torch.ones(())
        out = tw.matmul_allreduce(ones.expand(2, 3, 5), ones.expand(5, 4), ones.expand(4))
        assert torch.equal(out, torch.full((2, 3, 4), 11.0))
        assert tw.matmul_allreduce(torch.ones(5), torch.ones(5, 2)).tolist() == [10, 10]


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_gradients(name):
    @on_ranks(3)
    def _(rank, size):
        layouts = [((6,), -2), ((7,), -2), ((2, 6), -2), ((4, 2), 0), ((1,), 0)]
        for (rows, dim), wanted in itertools.product(layouts, [(0, 1, 2), (0,), (1,), (2,)]):
            inputs = [operands(name, r, rows, 9, 5) for r in range(size)]
            leaves = [[x.double().requires_grad_() for x in own] for own in inputs]
            outs = results(name, leaves, dim)
            shared = name == "matmul_allreduce"
            seeds = [normal(*out.shape, key=0 if shared else r) for r, out in enumerate(outs)]
            torch.autograd.backward(*(([outs[rank]], [seeds[rank]]) if shared else (outs, seeds)))

            a, b, bias = inputs[rank]
            own = [a, b.t().contiguous().t() if dim == 0 else b, bias]
            for index in wanted:
                own[index].requires_grad_()
            b = tw.pack_weight(b) if wanted == (0,) else own[1]
            getattr(tw, name)(a, b, bias, **keyword(name, dim)).backward(seeds[rank])
            for index in wanted:
                assert_near(own[index].grad, leaves[rank][index].grad)


@pytest.mark.parametrize("name", ALL_OPERATORS)
@pytest.mark.oldest
def test_opcheck(name):
    @on_ranks(2)
    def _(rank, size):
        place = () if name == "matmul_allreduce" else (rank, size, -2)
        for rows, order in [((2, 4), None), ((5,), torch.zeros(1))]:
            inputs = [x.requires_grad_() for x in operands(name, rank, rows, 6, 3, size=size)]
            arguments = (*inputs, dist.group.WORLD.group_name, *place, order)
            verdicts = torch.library.opcheck(getattr(torch.ops.tileweave, name).default, arguments)
            assert set(verdicts.values()) == {"SUCCESS"}


def test_meta_tensors_give_shapes_without_communicating():
    @on_ranks(3)
    def _(rank, size):
        a, b = torch.empty(2, 7, 4, device="meta"), torch.empty(4, 5, device="meta")
        for _ in range(rank + 1):
            assert tw.allgather_matmul(a, b).shape == (2, 21, 5)
            assert tw.matmul_reduce_scatter(a, b).shape == (2, [3, 2, 2][rank], 5)
            assert tw.matmul_allreduce(a, b).shape == (2, 7, 5)


def test_autocast():
    @on_ranks(2)
    def _(rank, size):
        inputs = [operands(OPERATORS[2], r, (3,), 8, 4, make=whole_numbers) for r in range(size)]
        a, b, bias = inputs[rank]
        with torch.autocast("cpu"):
            out = tw.matmul_allreduce(a, b.requires_grad_(), bias)
        assert out.dtype == torch.bfloat16
        assert_near(out, results(OPERATORS[2], inputs)[rank].detach())
        out.sum().backward()
        assert torch.equal(b.grad, a.sum(0)[:, None].expand_as(b))


def test_packed_weights_keep_their_values_when_stored():
    @on_ranks(1)
    def _(rank, size):
        b = normal(515, 67, key=0)
        for name, dtype in {"fp32": b.dtype, "bf16": torch.bfloat16, "fp16": torch.half}.items():
            file = io.BytesIO()
            torch.save(tw.pack_weight(b, name), file)
            file.seek(0)
            packed = torch.load(file)
            assert (packed.shape, packed.format) == (b.shape, name)
            assert torch.equal(packed.dequantize(), b.to(dtype).float())
            assert packed.nbytes < 2 * b.to(dtype).nbytes
            columns = torch.tensor([[66, 0], [17, 17]])
            rows = torch.ops.tileweave._gather_columns(packed._data, 515, columns, dtype)
            assert torch.equal(rows, b.to(dtype).t()[columns])
        with pytest.raises(RuntimeError, match="version 3 of the format"):
            packed.__setstate__({"version": 3})
        with pytest.raises(RuntimeError, match="format is 'int3'"):
            tw.pack_weight(b, "int3")


def threads():
    return len(list(Path("/proc/self/task").iterdir()))


def test_threads_are_pytorchs_own():
    @on_ranks(2)
    def _(rank, size):
        a, b = normal(200, 512, key=rank), normal(512, 512, key=rank)
        count, mask = threads(), os.sched_getaffinity(0)
        alone = tw.matmul_allreduce(a, b)
        assert threads() == count
        torch.set_num_threads(3)
        count = threads()
        assert torch.equal(tw.matmul_allreduce(a, b), alone)
        assert threads() == count + 2
        torch.ones(1 << 20).exp()
        assert threads() == count + 2
        assert mask == os.sched_getaffinity(0) == os.sched_getaffinity(os.getppid())


def test_a_waiting_call_lets_other_threads_run():
    @on_ranks(2)
    def _(rank, size):
        side = dist.new_group(backend="gloo")
        late = threading.Thread(target=lambda: (time.sleep(0.2), dist.barrier(side)))
        late.start()
        if rank == 1:
            late.join()  # Which needs rank 0's thread, while rank 0 is in the call.
        assert tw.matmul_allreduce(torch.ones(1, 1), torch.ones(1, 1)).item() == 2
        late.join()


@pytest.mark.oldest
def test_the_symmetric_memory_operators():
    @on_ranks(3)
    def _(rank, size):
        ops, name = torch.ops.symm_mem, dist.group.WORLD.group_name
        shards = [whole_numbers(3, 6, 4, key=r) for r in range(size)]
        for dim, count, keep in itertools.product([0, 1, 2], [1, 2], [True, False]):
            whole = torch.cat(shards, dim)
            bs = [whole_numbers(whole.shape[-1], 5, key=(rank, i)) for i in range(count)]
            gathered, outs = ops.fused_all_gather_matmul(shards[rank], bs, dim, name, return_A=keep)
            assert torch.equal(gathered, whole) if keep else gathered is None
            assert [out.tolist() for out in outs] == [(whole @ b).tolist() for b in bs]
        b = whole_numbers(4, 6, key="b")
        for dim, op in itertools.product([0, 1, 2], ["sum", "avg"]):
            expected = (sum(shards) @ b / (size if op == "avg" else 1)).chunk(size, dim)[rank]
            assert torch.equal(
                ops.fused_matmul_reduce_scatter(shards[rank], b, op, dim, name), expected
            )
