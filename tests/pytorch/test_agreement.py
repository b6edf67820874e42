"""What ranks must agree on, and tensors that are more than plain memory."""

import itertools
import random
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError

import tileweave.torch as tw
from ranks import communication, on_ranks
from references import ALL_OPERATORS, whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def each(x):
    return [x.clone() for _ in range(dist.get_world_size())]


def stacked(x):
    return torch.cat(each(x))


def only_root(tensors):
    return tensors if dist.get_rank() == 0 else None


def receive(x):
    work = dist.isend(sevens(x), 1 - dist.get_rank())
    dist.recv(x, 1 - dist.get_rank())
    work.wait()


def sevens(x):
    return torch.full(x.shape, 7, dtype=x.dtype)


# On two ranks, each leaves 7 everywhere in `x`.
WRITES = {
    "scatter": lambda x: dist.scatter(x, only_root(each(sevens(x)))),
    "all_gather": lambda x: dist.all_gather([sevens(x), x], sevens(x)),
    "uneven all_gather": lambda x: dist.all_gather(
        [sevens(x)[:1], x], sevens(x) if dist.get_rank() else sevens(x)[:1]
    ),
    "all_gather_into_tensor": lambda x: dist.all_gather_into_tensor(x, sevens(x)[: len(x) // 2]),
    "reduce_scatter": lambda x: dist.reduce_scatter(x, each(sevens(x)), dist.ReduceOp.AVG),
    "reduce_scatter_tensor": lambda x: dist.reduce_scatter_tensor(
        x, stacked(sevens(x)), dist.ReduceOp.AVG
    ),
    "all_to_all": lambda x: dist.all_to_all([x, sevens(x)], each(sevens(x))),
    "all_to_all_single": lambda x: dist.all_to_all_single(x, sevens(x)),
}


def test_operators_compare_whole_shapes():
    @on_ranks(3)
    def _(rank, size):
        pairs = [((3, 6), (6, 3)), ((18,), (3, 6)), ((3, 2, 3), (3, 3, 2)), ((2, 3, 3), (3, 2, 3))]
        for name, shapes, activations in itertools.product(ALL_OPERATORS, pairs, [None, "int8"]):
            a = torch.ones(*shapes[rank == 1], 4)
            b = torch.ones(12 if name == "alltoall_matmul" else 4, 3)
            dim = (
                {}
                if name == "matmul_allreduce"
                else {"dim": shapes[rank == 1].index(3) if 3 in shapes[rank == 1] else 0}
            )
            with pytest.raises(DistBackendError, match=r"disagree.*shape=\[.*rank 1 .*shape=\["):
                getattr(tw, name)(a, b, activations=activations, **dim)
        with pytest.raises(DistBackendError, match=r"dim=0.*dim=1"):
            tw.allgather_matmul(torch.ones(3, 3, 4), torch.ones(4, 2), dim=rank % 2)
        for trade in (tw.quantized_all_gather, tw.quantized_all_to_all):
            with pytest.raises(DistBackendError, match=r"\[3, 6, 32\].*\[6, 3, 32\]"):
                trade(torch.ones(*pairs[0][rank == 1], 32), "int8")
        assert tw.matmul_allreduce(torch.ones(2, 1), torch.ones(1, 1)).tolist() == [[3], [3]]


def test_collectives_compare_shapes_and_types():
    @on_ranks(3)
    def _(rank, size):
        def uneven(x):
            return [x.clone(), x[:1].clone(), x[:1].clone()]

        calls = [
            dist.all_reduce,
            lambda x: dist.all_reduce(x, async_op=True).wait(),
            lambda x: dist.all_reduce_coalesced([torch.ones(2, dtype=x.dtype), x]),
            lambda x: dist.reduce(x, 0),
            lambda x: dist.all_gather(each(x), x),
            lambda x: dist.all_gather(uneven(x), uneven(x)[rank]),
            lambda x: dist.all_gather_into_tensor(stacked(x), x),
            lambda x: dist.gather(x, only_root(each(x))),
            lambda x: dist.scatter(x, only_root(each(x))),
            lambda x: dist.reduce_scatter(x, each(x)),
            lambda x: dist.reduce_scatter_tensor(x, stacked(x)),
            lambda x: dist.all_to_all(each(x), each(x)),
            lambda x: dist.all_to_all_single(stacked(x), stacked(x)),
        ]
        x = torch.ones(2, 3, dtype=torch.uint8)
        for call in calls:
            with pytest.raises(DistBackendError, match=r"disagree.*, 3\].*rank 1 .*, 2\]"):
                call(x.view(3, 2) if rank == 1 else x)
        for call in [*calls, lambda x: dist.broadcast(x, 0)]:
            with pytest.raises(DistBackendError, match=r"torch\.uint8.*torch\.bool"):
                call(x.bool() if rank == 1 else x)
        with pytest.raises(DistBackendError, match=r"\[4, 2\].*\[5, 2\]"):
            dist.all_reduce(torch.ones(4 + rank % 2, 2).to_sparse(1))
        with pytest.raises(DistBackendError, match=r"tensors=2.*tensors=3"):
            dist.all_reduce_coalesced(each(x)[: 2 + rank % 2])
        with pytest.raises(DistBackendError, match=r"has shape \[3, 2\]; it must be \[2, 3\]"):
            dist.scatter(x, only_root(each(x.view(3, 2))))
        dist.barrier()


def test_shapes_may_differ_where_no_element_is_mistaken_for_another():
    @on_ranks(2)
    def _(rank, size):
        values = torch.arange(6.0)
        x = values.clone().view([(2, 3), (6,)][rank]) * (1 - rank)
        dist.broadcast(x, 0)
        assert torch.equal(x.flatten(), values)
        x = torch.ones([(), (1, 1)][rank])
        dist.all_reduce(x)
        assert x.item() == 2
        for shapes in ([(6,), (6,)], [(2, 3), (3, 2)]):
            out = [torch.zeros(shape) for shape in shapes]
            dist.all_gather(out, values.view((2, 3) if shapes[0] == (6,) else shapes[rank]))
            assert [x.flatten().tolist() for x in out] == [values.tolist()] * 2
        out = torch.zeros(2, 3) if rank else torch.zeros(0)
        sent = torch.zeros(0) if rank else values.view(2, 3)
        dist.all_to_all_single(out, sent, [2 * rank, 0], [0, 2 - 2 * rank])
        assert out.sum() == 15 * rank


@pytest.mark.oldest
def test_ranks_agree_on_the_gradients_that_need_communication():
    @on_ranks(2)
    def _(rank, size):
        def ones(*shape, differs=False):
            return torch.ones(shape, requires_grad=differs and rank == 0)

        ids, counts = torch.zeros(2, 1, dtype=torch.long), [1, 1]
        calls = [
            lambda: tw.allgather_matmul(ones(2, 4, differs=True), ones(4, 2)),
            lambda: tw.matmul_reduce_scatter(ones(2, 4), ones(4, 2, differs=True)),
            lambda: tw.alltoall_matmul(ones(2, 2), ones(4, 2, differs=True)),
            lambda: tw.matmul_alltoall(ones(2, 4), ones(4, 2), ones(2, differs=True)),
            lambda: tw.moe_ffn(
                ones(2, 4, differs=True), ids, ones(2, 1), ones(1, 4, 2), ones(1, 1, 4)
            ),
            lambda: tw.moe_dispatch(ones(2, 4, differs=True), ids, 2),
            lambda: tw.moe_combine(ones(4 - 4 * rank, 3), ids, ones(2, 1, differs=True), 2),
            lambda: tw.alltoallv_grouped_matmul(
                ones(2, 4).requires_grad_(), counts, ones(1, 4, 2, differs=True)
            ),
            lambda: tw.grouped_matmul_alltoallv(ones(2, 4, differs=True), counts, ones(1, 4, 2)),
        ]
        for call in [*calls, torch.compile(calls[0], backend="aot_eager")]:
            with pytest.raises(DistBackendError, match=r"rank 0 called .*needs a gradient for"):
                call()
            with torch.no_grad():
                call()

        b = ones(4, 2, differs=True)  # Its gradient is local.
        out = tw.allgather_matmul(ones(2, 4).requires_grad_(), b)
        with pytest.raises(DistBackendError, match="in the backward pass"):
            tw.matmul_reduce_scatter(ones(4, 2), ones(2, 4)) if rank else out.sum().backward()


def test_a_second_derivative_raises_rather_than_being_zero():
    @on_ranks(1)
    def _(rank, size):
        x, w = torch.ones(2, 4, requires_grad=True), torch.ones(1, 4, 4, requires_grad=True)
        ids = torch.zeros(2, 1, dtype=torch.long)
        outs = [getattr(tw, name)(x, w[0]) for name in ALL_OPERATORS]
        outs += [tw.moe_ffn(x, ids, x[:, :1], w, w[:, :2]), tw.grouped_matmul_alltoallv(x, [2], w)]
        for out in [*outs, tw.alltoallv_grouped_matmul(x, [2], w)[0]]:
            with pytest.raises(RuntimeError, match="no second derivative"):
                torch.autograd.grad(out.sum(), x, create_graph=True)


def test_a_weight_that_is_packed_while_it_trains_fails_the_backward_pass():
    @on_ranks(1)
    def _(rank, size):
        x, w = torch.ones(2, 4, requires_grad=True), torch.nn.Parameter(torch.ones(1, 4, 4))
        calls = [
            lambda b: tw.matmul_allreduce(x, tw.pack_weight(b[0])),
            lambda b: tw.grouped_matmul_alltoallv(x, [2], tw.pack_weight(b)),
            lambda b: tw.alltoallv_grouped_matmul(x, [2], [tw.pack_weight(b[0])])[0],
        ]
        for call in calls:
            assert call(w).unique().tolist() == [4]
            with pytest.raises(RuntimeError, match="needed a gradient when it was packed"):
                call(w).sum().backward()
            assert torch.autograd.grad(call(w.detach()).sum(), x)[0].unique().tolist() == [4]


@pytest.mark.oldest
def test_a_compiled_call_without_its_order_is_not_dropped():
    @on_ranks(2)
    def _(rank, size):
        name = dist.group.WORLD.group_name

        def function(x):
            unused = torch.ops.tileweave.matmul_allreduce(x, x, None, name)
            used = torch.ops.tileweave.matmul_allreduce(x + 1, x, None, name)
            return used + 0 * unused if rank else used

        compiled = torch.compile(function, backend="aot_eager")
        compiled(torch.ones(1, 1))
        out, calls = communication(lambda: compiled(torch.ones(1, 1)))
        assert (out.item(), len(calls)) == (4, 2)


def negated(x):
    return torch._neg_view(-x)


def conjugated(x):
    return (x + 1j).conj()


@pytest.mark.oldest
def test_negated_and_conjugated_views_are_read_and_written():
    @on_ranks(2)
    def _(rank, size):
        for name, write in {**WRITES, "receive": receive}.items():
            write(x := negated(torch.ones(4, 3)))
            assert x.unique().tolist() == [7], name
        values = [whole_numbers(4, 3, key=r) for r in range(size)]
        for async_op in (False, True):
            x = negated(values[0]) if rank == 0 else values[1].clone()
            work = dist.all_reduce(x, dist.ReduceOp.MAX, async_op=async_op)
            assert work is None or work.wait()
            assert torch.equal(x, torch.maximum(*values))
        for view in (negated, conjugated):
            x, expected = view(values[rank]), [view(own).clone() for own in values]
            out = [view(torch.zeros(4, 3)) for _ in values]
            dist.group.WORLD.allgather([out], [x]).wait()
            assert all(map(torch.equal, out, expected))
            dist.group.WORLD.broadcast(x, 1).wait()
            assert torch.equal(x, expected[1])
        out = tw.matmul_allreduce(
            negated(values[rank]), negated(torch.eye(3)), negated(values[0][0])
        )
        assert torch.equal(out, sum(values) + values[0][0])

        gloo = dist.new_group(backend="gloo")
        out = torch.zeros(8, 3)
        dist.all_gather_into_tensor(out, negated(values[0]) if rank == 0 else values[1], gloo)
        assert torch.equal(out, torch.cat(values))


@pytest.mark.oldest
def test_outputs_that_cannot_be_written_are_refused():
    @on_ranks(2)
    def _(rank, size):
        plain = torch.ones(4, 3)
        for name, write in WRITES.items():
            for x in (plain[:1].expand(4, 3), torch.ones(6).unfold(0, 3, 1)):
                with pytest.raises(DistBackendError, match="expanded"):
                    write(x if rank else plain)
            with pytest.raises(DistBackendError, match=r"memory|storage"):
                write(torch._efficientzerotensor(4, 3) if rank else plain)
            write(plain.zero_())
            assert plain.unique().tolist() == [7], name
        for call in (
            lambda: dist.all_gather([plain] * 2, plain.clone()),
            lambda: dist.all_to_all([plain[:3], plain[1:]], each(plain[:3])),
            lambda: dist.all_reduce_coalesced([plain, plain[1]]),
            lambda: dist.all_gather_coalesced(
                [[plain[0], plain[1]], [plain[2], plain[3]]], [torch.ones(3), plain[0]]
            ),
        ):
            with pytest.raises(DistBackendError, match="share"):
                call()
        odd = [
            plain.to_sparse_csr(),
            plain.to_mkldnn(),
            torch.quantize_per_tensor(plain, 1, 0, torch.qint8),
            torch.nested.nested_tensor([plain, plain]),
        ]
        for x, call in itertools.product(odd, [dist.all_reduce, lambda x: dist.broadcast(x, 0)]):
            with pytest.raises(RuntimeError, match=r"dense|c10d::"):
                call(x)
        with pytest.raises(DistBackendError, match="expanded"):
            dist.recv(plain[:1].expand(4, 3), 1 - rank)


def test_views_are_refused_exactly_if_they_overlap():
    @on_ranks(2)
    def _(rank, size):
        choose, verdicts = random.Random(1), set()
        for _ in range(300):
            shape = [choose.randint(1, 3) for _ in range(choose.randint(1, 3))]
            layouts = [([choose.randint(1, 9) for _ in shape], choose.randint(0, 9)) for _ in "ab"]
            places = torch.stack([torch.arange(70).as_strided(shape, *one) for one in layouts])
            memory, expected = torch.zeros(70), torch.zeros(70)
            values = torch.stack([whole_numbers(*shape, key=r) for r in range(size)])
            out = [memory.as_strided(shape, *one) for one in layouts]
            verdicts.add(apart := len(places.unique()) == places.numel())
            if apart:
                dist.all_gather(out, values[rank])
                expected[places] = values
            else:
                with pytest.raises(DistBackendError, match="share memory"):
                    dist.all_gather(out, values[rank])
            assert torch.equal(memory, expected)
        assert verdicts == {False, True}


def test_inputs_that_share_memory_with_outputs_of_unequal_sizes():
    @on_ranks(2)
    def _(rank, size):
        x = torch.arange(5.0)
        out = x[:3] if rank else x[2:4]
        dist.reduce_scatter(out, [x[:2], x[2:]])
        assert out.tolist() == [[0, 2], [4, 6, 8]][rank]
        x = torch.arange(12.0)
        dist.all_gather([x[:4:2], x[4:10:2]], [x[2:6:2], x[2:8:2]][rank])
        assert x[:10:2].tolist() == [2, 4, 2, 4, 6]


@pytest.mark.oldest
def test_autograd_hears_of_writes():
    @on_ranks(2)
    def _(rank, size):
        writes = {**WRITES, "receive": receive, "all_reduce": dist.all_reduce}
        writes |= {
            "broadcast": lambda x: dist.broadcast(x, 0),
            "reduce": lambda x: dist.reduce(x, 1),
        }
        for name, write in writes.items():
            w, x = torch.ones(4, 3, requires_grad=True), torch.ones(4, 3)
            loss = (w * x).sum()
            write(x)
            if rank == 0 and name in ("broadcast", "reduce"):
                assert torch.autograd.grad(loss, w)[0].unique().tolist() == [1]
                continue
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


@pytest.mark.parametrize("backend", ["tileweave", "gloo"])
@pytest.mark.oldest
def test_the_debugging_wrapper_keeps_the_groups_timeout(backend):
    @on_ranks(2, "gloo")
    def _(rank, size):
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        dist.barrier()
        group = dist.new_group(backend=backend, timeout=timedelta(seconds=2))
        assert "Wrapper" in type(group._get_backend(torch.device("cpu"))).__name__
        assert tw.matmul_allreduce(torch.ones(1, 1), torch.ones(1, 1), group=group).item() == 2
        assert Path("/proc/self/maps").read_text().count("tileweave-heap") == size
        if rank == 0:
            start = time.monotonic()
            with pytest.raises(DistBackendError, match="timed out after 2 s"):
                tw.matmul_allreduce(torch.ones(1, 1), torch.ones(1, 1), group=group)
            assert time.monotonic() - start < 20
        dist.barrier()
