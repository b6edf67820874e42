"""Sorting, boolean tensors, scatters, atomics, scratch memory and printing."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run

RNG = np.random.default_rng(2)


def is_shared(kernel, *arguments):
    return not any("one block" in each for each in kernel.simulate(*arguments, arch="a5").remarks)


@pytest.mark.parametrize("target", TARGETS)
def test_the_order_of_ties_zeros_and_nans(target):
    @tl.kernel("n -> n, n: i32, 4: i32")
    def ordered(x, values, indices, top):
        values[:16], indices[:16] = tl.sort(x[:16])
        top[...] = tl.topk(x[:16], 4)[1]

    x = np.float32([1, -0.0, math.nan, 0, -math.inf, 1, math.inf, -math.nan, -0.0, 1e-45, -3])
    values, indices, top = run(ordered, target, x)
    assert_array_equal(indices, np.argsort(x, kind="stable"))
    assert_array_equal(values.view(np.int32), x[indices].view(np.int32))
    assert_array_equal(top, [2, 7, 6, 0])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32])
def test_rotating_pairs_and_halves(target, dtype):
    @tl.kernel("m 2*h -> m 2*h, m 2*h")
    def rotated(x, pairs, halves, *, h):
        for i in tl.blocks(range(0, len(x), 4)):
            tile = tl.load(x[i : i + 4])
            pairs[i : i + 4, 0::2], pairs[i : i + 4, 1::2] = tile[:, 1::2], x[i : i + 4, ::2]
            halves[i : i + 4] = tl.concatenate([tile[:, h:], tile[:, :h]], axis=1)

    x = (random((7, 42)) * 9).astype(dtype)
    pairs, halves = run(rotated, target, x)
    assert_array_equal(pairs, x.reshape(7, 21, 2)[..., ::-1].reshape(7, 42))
    assert_array_equal(halves, np.roll(x, 21, 1))


@pytest.mark.parametrize("target", TARGETS)
def test_boolean_tensors(target):
    @tl.kernel("m n, m n: bool -> m n, m n: bool, m: i32, 1: bool")
    def masked(x, keep, y, both, counts, first):
        y[:8, :40] = tl.where(keep[:8, :40], x[:8, :40], -1)
        both[:8, :40] = keep[:8, :40] & (x[:8, :40] > 0)
        counts[:8] = keep[:8, :40].sum(axis=1)
        first[0] = not keep[0, 0] or keep[:8, :40].all().item()

    x, keep = random((5, 33)), random((5, 33)) > 0
    wanted = np.where(keep, x, -1), keep & (x > 0), keep.sum(1), [not keep[0, 0]]
    for ours, theirs in zip(run(masked, target, x, keep), wanted, strict=True):
        assert_array_equal(ours, theirs)
        assert (ours.dtype == bool) == (np.asarray(theirs).dtype == bool)


@pytest.mark.parametrize("target", TARGETS)
def test_scatter(target):
    @tl.kernel("m n, m: i32 -> k n!, k: i32!")
    def scattered(x, ids, y, origins, *, unique=False):
        for i in tl.blocks(range(0, len(x), 8), independent=unique):
            y[ids[i : i + 8], :32] = x[i : i + 8, :32]
            origins[ids[i : i + 8]] = tl.arange(len(ids[i : i + 8])) + i

    x = random((30, 21))
    for ids, unique in (
        (RNG.integers(0, 9, 30, np.int32), False),
        (np.int32(RNG.permutation(30)), True),
    ):
        wanted = np.zeros((30, 21), np.float32), np.zeros(30, np.int32)
        y, origins = run(scattered, target, x, ids, *map(np.copy, wanted), unique=unique, blocks=3)
        wanted[0][ids], wanted[1][ids] = x, range(30)
        assert_array_equal(y, wanted[0])
        assert_array_equal(origins, wanted[1])
    run_with_repeats = scattered.simulate(x, ids % 3, y, origins, unique=True)
    assert {finding.kind for finding in run_with_repeats.findings} == {"race"}


@pytest.mark.parametrize("target", TARGETS)
def test_atomics(target):
    @tl.kernel("m n, m: i32 -> k n!, k: i32!, n!")
    def summed(x, ids, sums, counts, tops):
        for i in tl.blocks(range(0, len(x), 4)):
            tl.atomic_add(sums[:, :32], x[i : i + 4, :32], ids[i : i + 4])
            tl.atomic_add(counts, 1, ids[i : i + 4])
            (tl.atomic_add if target == "a3" else tl.atomic_max)(
                tops[:32], x[i : i + 4, :32].max(axis=0)
            )

    count = 40_000 if target == "cpu" else 40
    x, ids = np.float32(RNG.integers(-9, 99, (count, 21))), RNG.integers(0, 5, count, np.int32)
    outputs = np.ones((5, 21), np.float32), np.zeros(5, np.int32), np.zeros(21, np.float32)
    assert is_shared(summed, x[:9], ids[:9], *outputs)
    sums, counts, tops = run(summed, target, x, ids, *outputs, blocks=5)
    assert_array_equal(sums, [x[ids == k].sum(0) + 1 for k in range(5)])
    assert_array_equal(counts, np.bincount(ids))
    assert_array_equal(tops, x.reshape(-1, 4, 21).max(1).sum(0) if target == "a3" else x.max(0))


def test_an_atomic_beside_another_access_is_left_to_one_block():
    @tl.kernel("n -> 1")
    def total(x, y):
        y[:1] = 0
        for i in tl.blocks(range(0, len(x), 8)):
            tl.atomic_add(y[:1], x[i : i + 8].sum())

    x = np.ones(1 << 16, np.float32)
    assert total(x, blocks=7) == len(x)
    assert not is_shared(total, x[:64])


@pytest.mark.parametrize("target", TARGETS)
def test_scratch_memory(target):
    @tl.kernel("m 16 -> m 16")
    def running(x, y, *, restarts):
        sums = tl.scratch((2, 16))
        sums[0] = 0
        for i in tl.blocks(range(len(x))):
            own = tl.scratch((2, 16)) if restarts else sums
            own[1] = x[i] * 2
            if not restarts:
                own[0] += own[1]
            y[i] = own[int(restarts)]

    x = random((9, 16))
    assert_array_equal(run(running, target, x, restarts=True, blocks=3), 2 * x)
    assert_close(run(running, target, x, restarts=False, blocks=3), 2 * x.astype(float).cumsum(0))
    remarks = [" ".join(running.simulate(x, restarts=each).remarks) for each in (True, False)]
    assert ["within the loop" in each for each in remarks] == [False, True]


def test_scratch_memory_between_the_passes_of_an_outer_loop():
    @tl.kernel("8 4 -> 8 4!")
    def handed_on(x, y):
        kept = tl.scratch((8, 4))
        for step in range(2):
            for i in tl.blocks(range(step, 8), independent=True):
                if step == 0:
                    kept[i] = x[i]
                else:
                    y[i] = kept[i]

    x = random((8, 4))
    assert_array_equal(handed_on(x, 0 * x, blocks=3)[1:], x[1:])


def test_scratch_memory_starts_undefined():
    @tl.kernel("8 -> 8")
    def careless(x, y):
        y[...] = x + tl.scratch((8,))

    assert [each.kind for each in careless.simulate(random(8)).findings] == ["uninitialized"]


@pytest.mark.parametrize("target", TARGETS[:2])
def test_printing(target, capfd):
    @tl.kernel("m 3 -> m 3")
    def talking(x, y, scale: float):
        print("100% of", x.shape, f"by {scale}", sep="; ")
        for i in tl.blocks(range(len(x))):
            y[i] = x[i]
            if i == 1:
                print(f"row {i}" + ": " + str(x[i] * scale), x[i, 0] > 1, tl.arange(2).T)

    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    if target == "cpu":
        talking(x, scale=0.5, blocks=2)
        lines = capfd.readouterr().out.splitlines()
    else:
        remarks = "\n".join(talking.simulate(x, scale=0.5).remarks)
        lines = re.findall(r" prints (.*)", remarks)
        assert "TPRINT" in talking.to_ascend(tl.f32)
    assert sorted(lines) == ["100% of; (3, 3); by 0.5", "row 1: [1.5 2 2.5] 1 [0][1]"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("turned", [0, 4, 8])
def test_slices_that_are_always_empty(target, turned):
    @tl.kernel("m 8 -> m 8")
    def negated(x, y):
        tile = x[:4] * 1
        y[:4] = tl.concatenate([-x[:4, :turned], tile[:, turned:]], 1) + tile[:, :0].sum(axis=1)

    x = random((3, 8))
    assert_array_equal(run(negated, target, x), np.where(np.arange(8) < turned, -x, x))


def test_moving_integers_of_64_bits():
    @tl.kernel("4 6 -> 6 4")
    def moved(x, y):
        y[...] = tl.concatenate([tl.load(x)[2:], x[:2]]).reshape(6, 4)

    x = RNG.integers(-(1 << 62), 1 << 62, (4, 6))
    assert_array_equal(moved(x), np.roll(x, 2, 0).reshape(6, 4))
    with pytest.raises(tl.KernelError, match=r"the simulator move i64 only.*astype"):
        moved.simulate(x, arch="cpu")


def test_a_jump_out_of_blocks_leaves_the_work_to_one():
    @tl.kernel("n -> n!")
    def copied(x, y, *, skips):
        for i in tl.blocks(range(len(x))):
            if x[i] < 0:
                if skips:
                    continue
                break
            y[i] = x[i]

    x = np.float32([1, 2, -1, 4, 5])
    for skips, wanted in ((True, [1, 2, 0, 4, 5]), (False, [1, 2, 0, 0, 0])):
        assert_array_equal(copied(x, 0 * x, skips=skips, blocks=3), wanted)
        remarks = " ".join(copied.simulate(x, 0 * x, skips=skips).remarks)
        assert ("one block" not in remarks) == skips


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_both_vector_cores_take_half_of_the_rows(arch):
    @tl.kernel("m 32, 32 32 -> m 32")
    def twice(a, b, c):
        for i in tl.blocks(range(0, len(a), 64)):
            scores = a[i : i + 64] @ b
            c[i : i + 64] = tl.exp(scores - scores.max(axis=1)) @ b + a[i : i + 64]

    for rows in (64 + 37, 5):
        a, b = random((rows, 32)), random((32, 32))
        scores = a.astype(float) @ b
        assert_close(
            run(twice, arch, a, b), np.exp(scores - scores.max(1, keepdims=True)) @ b + a, 4096
        )
    text = twice.to_pto(tl.f32, tl.f32, arch=arch)
    assert "vec, 32x32xf32" in text
    assert "vec, 64x32xf32" not in text
