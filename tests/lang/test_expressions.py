"""Expressions of tiles against NumPy, natively and in the simulator."""

import math
import operator
import random as choices

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run, seeds


@tl.kernel("m n, m n -> m n")
def mapped(a, b, out, *, f, rows=8, cols=64):
    for i in tl.blocks(range(0, a.shape[0], rows)):
        out[i : i + rows, :cols] = f(tl, a[i : i + rows, :cols], b[i : i + rows, :cols])


class Numpy:
    """The language's functions, for the same lambdas."""

    exp, log, sqrt = np.exp, np.log, np.sqrt
    where = staticmethod(lambda *arguments: np.where(*arguments).view(Array))
    maximum, minimum, arange = np.maximum, np.minimum, staticmethod(lambda n: np.arange(n)[None])
    take = staticmethod(lambda x, i: np.take_along_axis(x, i, axis=1))


class Array(np.ndarray):
    """Whose reductions keep their axis, as those of tiles do."""


def keeping_axes(reduce):
    return lambda self, axis=None: reduce(np.asarray(self), axis, keepdims=True).view(Array)


for _name in ("sum", "prod", "max", "min", "argmax", "argmin"):
    setattr(Array, _name, keeping_axes(getattr(np, _name)))


def expected(f, a, b, rows=8):
    a, b = (x.astype(float if x.dtype.kind == "f" else x.dtype).view(Array) for x in (a, b))
    parts = [
        np.broadcast_to(f(Numpy, a[i : i + rows], b[i : i + rows]), a[i : i + rows].shape)
        for i in range(0, len(a), rows)
    ]
    return np.concatenate(parts)


FLOATS = [
    lambda t, x, y: (2 - x) * y / (3 + abs(y)) - 1 / (x * x + 1),
    lambda t, x, y: t.exp(x) + t.log(abs(y) + 0.1) * t.sqrt(x * x),
    lambda t, x, y: t.maximum(x, 0.5) + t.minimum(-1, -y),
    lambda t, x, y: t.where((x > 0) & ~(y <= x) | (y == 3), x, -2.5),
    lambda t, x, y: x.sum(axis=1) - y.max(axis=0),
    lambda t, x, y: x.min(axis=1) / (y * y + 1) * x.prod(axis=0),
    lambda t, x, y: x.sum() + y.max(axis=1).sum(axis=0) * x.max(axis=1),
    lambda t, x, y: t.where(x.sum(axis=1) > 0, y.sum(axis=0), y.min()),
    lambda t, x, y: x.argmax(axis=1) * 100 + y.argmin(axis=0),
    lambda t, x, y: t.arange(x.shape[1]) - t.arange(x.shape[0]).T * 0.5,
    lambda t, x, y: (x.T * 2 + y.sum(axis=0).T).T,
    lambda t, x, y: (
        t.take(x, y.argmax(axis=1)) + t.take(y, x.argmin(axis=1) + (x > 99).astype(np.int32))
    ),
    lambda t, x, y: (x @ y.T) @ (x + 1) + (x.T @ y).sum(axis=0),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("f", FLOATS, ids=range(len(FLOATS)))
def test_floats(target, f):
    for shape in [(19, 37), (1, 1), (8, 64)] if target == "cpu" else [(11, 37)]:
        a, b = random(shape), random(shape)
        assert_close(run(mapped, target, a, b, f=f), expected(f, a, b))


@pytest.mark.parametrize("target", TARGETS[:2])
def test_integers_are_exact(target):
    def f(t, x, y):
        bits = (x & y | 5) ^ (x >> 3) + (y << 2)
        return t.where(x < y, bits * x, t.where((x >= 7) | (x != y), abs(y), 1 - x.sum(axis=1)))

    a, b = np.random.default_rng(0).integers(-(2**25), 2**25, (2, 11, 37), np.int32)
    b[::2] = a[::2] + np.arange(37) % 3 - 1
    assert_array_equal(run(mapped, target, a, b, f=f), expected(f, a, b).astype(np.int32))


def random_expression(rng, depth):
    if depth == 0:
        side = rng.randrange(2)
        return lambda t, *inputs: inputs[side]
    f, g, h = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    op, axis, k = (
        rng.choice([operator.add, operator.sub, operator.mul]),
        rng.randrange(2),
        rng.randint(-2, 2),
    )
    return rng.choice(
        [
            lambda t, *v: op(f(t, *v), g(t, *v)),
            lambda t, *v: op(k, f(t, *v)),
            lambda t, *v: op(shared := f(t, *v), t.maximum(shared, g(t, *v))),
            lambda t, *v: op(g(t, *v), f(t, *v).max(axis=axis)),
            lambda t, *v: f(t, *v).sum(axis=axis),
            lambda t, *v: t.where(f(t, *v) > k, g(t, *v), h(t, *v)),
        ]
    )


@pytest.mark.parametrize("seed", seeds(6, 24))
def test_random_expressions(seed):
    rng = choices.Random(seed)
    f = random_expression(rng, 4)
    a, b = (
        np.random.default_rng(seed)
        .integers(-2, 3, (2, rng.randint(1, 20), rng.randint(1, 64)))
        .astype(np.float32)
    )
    for target in ("cpu", TARGETS[1 + seed % 2]):
        assert_close(run(mapped, target, a, b, f=f), expected(f, a, b))


@pytest.mark.parametrize("name", ["exp", "log"])
def test_functions_over_all_floats(name):
    x = np.arange(0, 2**32, 65537, dtype=np.uint32).view(np.float32).reshape(-1, 64)
    x[0, :6] = [np.inf, -np.inf, 88.72, 88.73, -86.5, 1]
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(float)).astype(np.float32)
    result = mapped(x, x, f=lambda t, x, y: getattr(t, name)(x))
    assert_allclose(result, wanted, rtol=2**-22, atol=2**-149)


@pytest.mark.parametrize("target", TARGETS[::2])
@pytest.mark.parametrize(
    "dtype",
    [
        np.float16,
        ml_dtypes.bfloat16,
        ml_dtypes.float8_e4m3fn,
        np.int8,
        np.uint8,
        np.int16,
        np.int32,
    ],
)
def test_casts(target, dtype):
    x = np.linspace(-400, 400, 9 * 50, dtype=np.float32).reshape(9, 50)
    x[0, :2] = 99.99, 1.00390625
    integer = np.issubdtype(dtype, np.integer)
    wanted = (np.trunc(x).clip(np.iinfo(dtype).min, np.iinfo(dtype).max) if integer else x).astype(
        dtype
    )
    narrow = run(mapped, target, x, x, np.zeros(x.shape, dtype), f=lambda t, x, y: x.astype(dtype))
    assert_array_equal(narrow, wanted)
    assert_array_equal(
        run(mapped, target, narrow, x, x.copy(), f=lambda t, x, y: x + 0), wanted.astype(np.float32)
    )


def test_the_bound_of_fp32_fails_what_has_passed_through_fp16():
    a, b = random((11, 37)), random((11, 37))
    wanted = expected(FLOATS[-1], a, b)
    with pytest.raises(AssertionError):
        assert_close(mapped(a, b, f=lambda *given: FLOATS[-1](*given).astype(tl.f16)), wanted)


def test_nan_reaches_maxima():
    x = random((3, 40))
    x[1, 35] = math.nan
    for f in (
        lambda t, x, y: x.max(axis=1),
        lambda t, x, y: x.min(axis=0),
        lambda t, x, y: t.maximum(0, x),
    ):
        assert_array_equal(mapped(x, x, f=f), expected(f, x, x).astype(np.float32))


@pytest.mark.parametrize("target", TARGETS)
def test_columns_transposes_and_gathered_rows(target):
    @tl.kernel("m n, k -> k n, n m, m n")
    def moves(x, picks, picked, flipped, doubled):
        if tl.block_index() == 0:
            picked[:16, :40] = x[picks[:16], :40]
            flipped[:40, :32] = x[:32, :40].T
            for j in range(x.shape[1]):
                doubled[:32, j] = x[:32, j] * 2

    x, picks = random((21, 13)), np.array([20, 0, 3, 3, 7])
    for result, wanted in zip(run(moves, target, x, picks), (x[picks], x.T, 2 * x), strict=True):
        assert_array_equal(result, wanted)
    if target == "cpu":
        with pytest.raises(tl.KernelError, match="outside its table"):
            moves(x, picks + 1)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_products_of_bytes_are_exact(target):
    @tl.kernel("m k, k n -> m n: i32")
    def product(a, b, c, *, bk):
        for i in tl.blocks(range(0, a.shape[0], 16)):
            total = tl.zeros(c[i : i + 16, :32].shape, tl.i32)
            for k in range(0, a.shape[1], bk):
                total += a[i : i + 16, k : k + bk] @ b[k : k + bk, :32]
            c[i : i + 16, :32] = total

    a, b = (
        np.random.default_rng(0).integers(100, 128, shape, np.int8)
        for shape in ((19, 3001), (3001, 21))
    )
    assert_array_equal(
        run(product, target, a, b, bk=4000 if target == "cpu" else 512), a.astype(int) @ b
    )


@pytest.mark.parametrize("target", TARGETS[::2])
@pytest.mark.parametrize("pairs", [False, True])
def test_mx_products(target, pairs):
    @tl.kernel("m k, m g, n k, n g -> m n: f32")
    def product(a, a_scales, b, b_scales, c, *, codes, groups):
        for i in tl.blocks(range(0, a.shape[0], 16)):
            total = tl.zeros(c[i : i + 16, :32].shape)
            for k in range(0, a.shape[1], 64):
                g = k // 64 * groups
                scales = a_scales[i : i + 16, g : g + groups], b_scales[:32, g : g + groups].T
                total += tl.matmul(
                    a.view(codes)[i : i + 16, k : k + 64], b.view(codes)[:32, k : k + 64].T, scales
                )
            c[i : i + 16, :32] = total

    rng, arguments, values = np.random.default_rng(0), [], []
    for rows in (19, 21):
        small = random((rows, 160)).astype(
            ml_dtypes.float4_e2m1fn if pairs else ml_dtypes.float8_e4m3fn
        )
        codes, scales = small.view(np.uint8), rng.integers(124, 129, (rows, 5), np.uint8)
        arguments += [codes[:, ::2] | codes[:, 1::2] << 4 if pairs else codes, scales]
        values.append(small.astype(float) * np.repeat(2.0 ** (scales - 127.0), 32, axis=1))
    result = run(
        product, target, *arguments, codes=tl.e2m1x2 if pairs else tl.e4m3, groups=4 if pairs else 2
    )
    assert_close(result, values[0] @ values[1].T)
