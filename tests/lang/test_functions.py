"""Functions of elements, random numbers and narrow floats, on every target."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run

RNG = np.random.default_rng(1)
EDGES = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, 1, -1, 1e-30, 3e38, -3e38, math.inf, -math.inf, math.nan]
WIDE = np.float32(
    [
        *EDGES,
        *RNG.normal(0, 1, 400),
        *RNG.normal(0, 30, 300),
        *RNG.choice([-1, 1], 300) * 2 ** RNG.uniform(-100, 127, 300),
    ]
)
FUNCTIONS = {
    **{
        name: getattr(np, name) for name in ("tanh", "sin", "cos", "exp2", "floor", "ceil", "round")
    },
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
VALUES_OF_FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@tl.kernel("n, n? -> n!")
def mapped(a, b, y, *, f):
    for i in tl.blocks(range(0, len(a), 256)):
        y[i : i + 256] = f(*[each[i : i + 256] for each in (a, b) if each is not None])


def assert_within(result, exact, places):
    with np.errstate(all="ignore"):
        assert_allclose(result, exact.astype(np.float32), rtol=places * 2.0**-23, atol=2.0**-126)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_three_places(name, target):
    with np.errstate(all="ignore"):
        exact = FUNCTIONS[name](WIDE.astype(float))
    assert_within(run(mapped, target, WIDE, None, WIDE.copy(), f=getattr(tl, name)), exact, 3)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_functions_of_numbers(target):
    @tl.kernel("1 -> 12")
    def each(x, y, p: float):
        for i, name in enumerate(FUNCTIONS):
            y[i] = getattr(tl, name)(p) + getattr(tl, name)(x[0]) - getattr(tl, name)(0.25)
        y[10], y[11] = 10**p + x[0] ** p, round(p) + math.floor(x[0])

    wanted = [f(2.5) + f(1.75) - f(0.25) for f in FUNCTIONS.values()] + [10**2.5 + 1.75**2.5, 3]
    assert_close(run(each, target, np.float32([1.75]), p=2.5), np.array(wanted), size=4)


@pytest.mark.parametrize("target", TARGETS)
def test_powers(target):
    edges = [each.ravel() for each in np.meshgrid([*EDGES, -3, 2], [*EDGES, 3, -3, 2])]
    a = np.float32([*edges[0], *2 ** RNG.uniform(-20, 20, 500)])
    b = np.float32([*edges[1], *RNG.uniform(-6, 6, 500)])
    with np.errstate(all="ignore"):
        assert_within(run(mapped, target, a, b, a.copy(), f=pow), a.astype(float) ** b, 6)
    steps = np.arange(128, dtype=np.float32) / -128
    assert_within(
        run(mapped, target, steps, None, steps.copy(), f=lambda x: 1e6**x),
        1e6 ** steps.astype(float),
        3,
    )


def philox(key, counter):
    """Philox4x32-10, as Salmon and others define it."""
    (k0, k1), (a, b, c, d) = key, counter
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


@tl.kernel("n: i32 -> n: i32, n: f32, n: f32")
def drawn(counters, bits, uniform, normal, seed: int, stream: int = 0):
    for i in tl.blocks(range(0, len(counters), 64)):
        own = counters[i : i + 64]
        bits[i : i + 64], uniform[i : i + 64] = (
            tl.randint(seed, own, stream),
            tl.rand(seed, own, stream),
        )
        normal[i : i + 64] = tl.randn(seed, own, stream)


@pytest.mark.parametrize("target", TARGETS)
def test_random_numbers_are_philox(target):
    assert philox((0, 0), (0, 0, 0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    counters, seed, stream = np.int32([*range(70), -1, -(2**31)]), -0x123456789ABCDEF, (5 << 32) + 7
    key = divmod(seed % 2**64, 2**32)[::-1]
    words = np.array([philox(key, (each % 2**32, 0, 7, 5))[:2] for each in counters.tolist()])
    u, v = (words.T >> 8) / 2**24
    bits, uniform, normal = run(drawn, target, counters, seed=seed, stream=stream)
    assert_array_equal(bits.view(np.uint32), words[:, 0])
    assert_array_equal(uniform, u)
    assert_close(normal, np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v))


def unpacked(codes):
    if codes.dtype != np.uint8:
        return codes.astype(np.float32)
    return VALUES_OF_FP4[np.stack([codes & 15, codes >> 4], -1)].reshape(len(codes), -1)


@pytest.mark.parametrize("target", TARGETS)
def test_narrowing_to_fp4(target):
    @tl.kernel("m 2*n -> m n: u8")
    def narrowed(x, y):
        y[:8, :64] = x[:8, :128].astype(tl.e2m1x2).view(tl.u8)

    x = np.float32(
        [*np.arange(-32, 32) / 4, *RNG.normal(0, 3, 128), 1e9, -math.inf, 0.24, 0.26, -0.0, 5.01]
    ).reshape(3, 66)
    wanted = x.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert_array_equal(unpacked(run(narrowed, target, x)).view(np.int32), wanted.view(np.int32))


MX = {
    tl.e4m3: ml_dtypes.float8_e4m3fn,
    tl.e5m2: ml_dtypes.float8_e5m2,
    tl.e2m1x2: ml_dtypes.float4_e2m1fn,
}


def as_mx(x, dtype):
    """The codes' values, and the scales."""
    info, groups = ml_dtypes.finfo(MX[dtype]), x.astype(float).reshape(len(x), -1, 32)
    with np.errstate(divide="ignore"):
        powers = np.floor(np.log2(abs(groups).max(-1, keepdims=True))) - (info.maxexp - 1)
    scales = 2 ** powers.clip(-127)
    codes = (groups / scales).clip(float(info.min), float(info.max)).astype(MX[dtype])
    return codes.astype(float).reshape(x.shape), scales[..., 0]


@pytest.mark.parametrize("target", ["cpu", "a5"])
@pytest.mark.parametrize("dtype", MX, ids=str)
def test_mx_scales_that_a_kernel_computes(dtype, target):
    @tl.kernel("m 32*g -> m w!, m g: e8m0, m 32*g")
    def quantized(x, codes, scales, back):
        own, powers = tl.quantize_mx(x[:8, :128], dtype)
        codes[:8, :128], scales[:8, :4] = own.view(codes.dtype), powers
        back[:8, :128] = own.astype(tl.f32)

    x = np.float32(random((5, 96)) * 2.0 ** RNG.integers(-30, 30, (5, 1)))
    x[1, :32] = 0
    room = np.zeros((5, 48), np.uint8) if dtype is tl.e2m1x2 else np.zeros((5, 96), MX[dtype])
    codes, scales, back = run(quantized, target, x, room)
    values, powers = as_mx(x, dtype)
    for ours, theirs in ((unpacked(codes), values), (back, values), (scales.astype(float), powers)):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("target", ["cpu", "a5"])
@pytest.mark.parametrize("dtype", MX, ids=str)
def test_a_product_of_what_it_has_quantized(dtype, target):
    @tl.kernel("m 32*g, n 32*g -> m n")
    def product(a, b, c):
        (x, sx), (y, sy) = (tl.quantize_mx(each[:32, :128], dtype) for each in (a, b))
        c[:32, :32] = tl.matmul(x, y.T, (sx, sy.T))

    a, b = random((19, 96)), random((7, 96))
    x, y = (codes * scales.repeat(32, 1) for codes, scales in (as_mx(a, dtype), as_mx(b, dtype)))
    assert_close(run(product, target, a, b), x @ y.T)
