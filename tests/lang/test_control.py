"""Python's statements mean in a kernel what they mean in Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run


@pytest.mark.parametrize("target", TARGETS)
def test_searches_that_end_at_run_time(target):
    def first_above(x, limit):
        for i in range(len(x)):
            if x[i] > limit:
                return i, (x[i : i + 2] * 2).sum()
        return -1, tl.zeros((1, 1))

    def steps_to_one(n):
        count = 0
        while True:
            for _ in range(2):
                break
            if n == 1:
                return count
            n, count = 3 * n + 1 if n % 2 else n // 2, count + 1

    @tl.kernel("n -> 4!")
    def searched(x, y, limit: float):
        root = tl.full((1,), 1.0)
        while abs(root * root - limit).item() > 1e-3:
            root = (root + limit / root) / 2
        y[0], y[1] = tl.round(root.item() * 100), steps_to_one(int(limit))
        at, found = first_above(x, limit)
        if at < 0:
            return
        y[2], y[3] = at, found.item()

    x = np.float32([1, 5, 9, 30])
    for limit, wanted in ((4, [200, 2, 1, 28]), (27, [520, 111, 3, 60]), (64, [800, 6, 0, 0])):
        assert_array_equal(run(searched, target, x, 0 * x, limit), wanted)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_a_mask_as_a_condition_and_a_counter_after_a_break(target):
    @tl.kernel("m 8 -> 8")
    def first_negative(x, y):
        for i in range(len(x)):
            if (x[i] < 0).any() and not (x[i] > 5).any():
                break
        y[...] = (x[i] * 2 if (x[i] != 0).all() else x[i]) + i

    x = np.ones((5, 8), np.float16)
    x[1, :2], x[2, 3] = (9, -1), -1
    assert_array_equal(run(first_negative, target, x), x[2] * 2 + 2)
    assert_array_equal(run(first_negative, target, 0 * abs(x)), np.full(8, 4))


def test_two_variables_that_leave_a_branch_alike():
    @tl.kernel("8 -> 8, 8")
    def both(x, y, z, count: int):
        t = x * 3
        if count > 0:
            first = t = t + 1
        else:
            first = t
        for _ in range(count):
            t = t * 2
        y[...], z[...] = t, first

    x = np.arange(8, dtype=np.float32)
    assert_array_equal(both(x, count=2), [12 * x + 4, 3 * x + 1])


def scaled(x, by=2.0):
    return x * by


@pytest.mark.parametrize("target", TARGETS[:2])
def test_what_runs_at_compile_time(target):
    @tl.kernel("4 n -> n")
    def mix(x, y, *, weights):
        def row(i, extra=0):
            return x[i, :32] + extra

        parts = [scaled(row(i), by=w) for i, w in enumerate(weights)]
        for i in tl.unroll(range(9)):
            if i == 3:
                break
            parts[i] = parts[i] + i
        while len(parts) > 1:
            parts.append(parts.pop() + parts.pop())
        y[:32] = parts[0] + row(-1, extra=1)

    x = random((4, 20))
    assert_close(
        run(mix, target, x, weights=(1, 0.5, 3), blocks=1),
        np.dot([1, 0.5, 3, 1], x.astype(float)) + 4,
    )


@pytest.mark.parametrize("target", TARGETS[:2])
def test_scalars(target):
    @tl.kernel("n, n: i64 -> 3, 2: i64")
    def statistics(x, keys, reals, integers, limit: float):
        total, best, last = 0.0, 0, 0
        for i in range(len(x)):
            if i + 1 < len(x) and x[i + 1] > limit:
                total += x[i] / 2
            best, last = max(best, keys[i]), int(x[i] * 10)
        reals[0], reals[1], reals[2] = total, tl.sqrt(float(len(x))), x[:64].max().item()
        integers[0], integers[1] = best, last

    x, keys = random(9), np.arange(9) << 40
    reals, integers = run(statistics, target, x, keys, limit=0.0, blocks=1)
    assert_close(reals, np.array([x[:-1][x[1:] > 0].sum() / 2, 3, x.max()]))
    assert_array_equal(integers, [8 << 40, int(x[-1] * 10)])


@pytest.mark.parametrize("target", TARGETS)
def test_sums_through_nested_loops_and_branches(target):
    @tl.kernel("t 16 16 -> 16 16")
    def squares(x, y):
        total = first = x[0] @ x[0]
        other = tl.zeros((16, 16))
        for i in range(x.shape[0]):
            for j in range(i):
                if j != 1:
                    other += x[i] @ x[j]
            before = total
            total += x[i] @ x[i]
            y[...] = total + x[0] @ x[1] - before
        y[...] = total + other - first

    x = random((4, 16, 16)).astype(float)
    wanted = sum(x[i] @ x[j] for i in range(4) for j in range(i + 1) if j != 1 or i == j)
    assert_close(run(squares, target, x.astype(np.float32), blocks=1), wanted)


@pytest.mark.parametrize("blocks", [None, 1, 3, 500])
def test_each_point_of_a_grid_runs_once(blocks):
    @tl.kernel("m n -> m n!")
    def count(x, y):
        for i, j in tl.blocks(range(x.shape[0] - 1, -1, -1), range(1, x.shape[1], 2)):
            y[i, j] += 1

    y = np.zeros((37, 9), np.int32)
    assert_array_equal(count(y.copy(), y, blocks=blocks), np.tile(np.arange(9) % 2, (37, 1)))


def test_numbers_mean_what_they_do_in_python():
    @tl.kernel("n -> 8")
    def facts(x, y, k: int, *, zero):
        for i in range(4):
            y[i] = x[(i * 6364136223846793005 + 1) % 8] + ~(i < 4)
        y[4], y[5] = isinstance(k, int) and x.dtype == np.float32, k**-0.5
        y[6], y[7] = (
            1 / (x[0] * 0 + 1) / zero,
            x[np.int64(-99) :][:16].sum(0).item() + x[-2:].mean().item(),
        )

    x = np.arange(8, dtype=np.float32)
    for zero in (0.0, -0.0):
        assert_array_equal(
            facts(x, k=4, zero=zero), [1, 6, 3, 0, 1, 0.5, np.copysign(np.inf, zero), 34.5]
        )


def test_one_axis_reduces_as_in_numpy():
    @tl.kernel("n -> n")
    def shares(x, y, *, n):
        positive = x**2 * (x > 0)
        y[...] = positive / positive.sum(axis=0, keepdims=True)

    assert_array_equal(shares(np.float32([1, -5, 1, 0])), [0.5, 0, 0.5, 0])
