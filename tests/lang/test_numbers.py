"""Arithmetic gives the answer of NumPy or Python, or is refused."""

import math
import operator
import random as choices
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, run, seeds


@tl.kernel("n, n -> n!")
def mapped(a, b, y, *, f):
    for i in tl.blocks(range(0, a.shape[0], 256)):
        y[i : i + 256] = f(a[i : i + 256], b[i : i + 256])


def operands(dtype):
    info = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 256), dtype, endpoint=True)
    a[:3], b[:3] = (info.min, info.max, 0), (info.max, info.max, info.min)
    return a, b


def applied(target, f, dtype, into=None):
    return run(mapped, target, *operands(dtype), np.zeros(256, into or dtype), f=f)


def random_bit_operations(rng, depth, width):
    if depth == 0:
        return rng.choice(["a", "b"])
    x, y = (random_bit_operations(rng, rng.randrange(depth), width) for _ in range(2))
    count = rng.randrange(width)
    return rng.choice(
        [
            f"~({x})",
            f"({x}) {rng.choice('&|^')} ({y})",
            f"({x}) {rng.choice('&|^')} {rng.randrange(128)}",
            f"({x}) << {count}",
            f"({x}) >> {count}",
            f"({x}) {rng.choice(['<<', '>>'])} b",
            f"(({x}) {rng.choice('&|^')} 1) ^ (a {rng.choice('+-*')} b)",
        ]
    )


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_random_bit_operations(seed):
    rng, dtype = choices.Random(seed), [np.uint8, np.int8, np.int16, np.int32][seed % 4]
    accepted = 0
    while accepted < 4:
        text = random_bit_operations(rng, 3, 8 * np.dtype(dtype).itemsize)
        f, refusal = eval(f"lambda a, b: {text}"), ""
        try:
            result = applied(TARGETS[accepted % 3], f, dtype)
        except tl.KernelError as error:
            refusal = str(error)
        if refusal:
            assert "NumPy" in refusal
            continue
        # A sum is a number, which keeps its 32 bits when it is shifted.
        if not (">>" in text and " ^ (a" in text):
            assert_array_equal(result, f(*operands(dtype)), text)
        accepted += 1


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize(
    ("f", "dtype", "into"),
    [
        (lambda a, b: ~a, np.uint8, None),
        (lambda a, b: (a << 4) | (a >> 4), np.uint8, None),
        (lambda a, b: (a << 4).astype(np.int8) >> 4, np.int8, None),
        (lambda a, b: (~a & 15) * 0.5, np.uint8, np.float32),
        (lambda a, b: a << 4 | b & 15, np.int32, np.int8),
    ],
)
def test_bit_operations_keep_their_low_bits(target, f, dtype, into):
    wanted = f(*operands(dtype)).astype(into or dtype)
    assert_array_equal(applied(target, f, dtype, into), wanted)


@pytest.mark.parametrize(
    ("f", "dtype", "into"),
    [
        (lambda a, b: a + b, np.uint8, np.uint8),
        (lambda a, b: (a + b) >> 1, np.uint8, np.uint8),
        (lambda a, b: (a & 15) * 20, np.uint8, np.uint8),
        (lambda a, b: a << 8 | b, np.uint8, np.int32),
        (lambda a, b: a << 4, np.uint8, np.int32),
        (lambda a, b: a << 28 >> 28, np.int8, np.int8),
    ],
)
def test_numbers_have_32_bits_and_saturate(f, dtype, into):
    wanted = f(*(each.astype(np.int32) for each in operands(dtype)))
    limits = np.iinfo(into)
    assert_array_equal(applied("cpu", f, dtype, into), wanted.clip(limits.min, limits.max))


@pytest.mark.parametrize(
    ("f", "dtype", "into", "message"),
    [
        (lambda a, b: (a << 4) >> 4, np.int8, np.int8, r"astype\(i8\) after the `<<`"),
        (lambda a, b: ((a << 4) >> 4) * 0.5, np.int8, np.float32, "after the `<<`"),
        (lambda a, b: tl.where(~a > 7, 1, 0), np.uint8, np.uint8, "a comparison would differ"),
        (lambda a, b: ~a, np.uint8, np.int32, "a wider type would differ"),
        (lambda a, b: (a << 1) // 2, np.uint8, np.uint8, "a division would differ"),
        (lambda a, b: a >> 8, np.int32, np.uint8, "`& 0xff` to keep its low bits"),
        (lambda a, b: a.sum(), np.int32, np.int64, "summed and multiplied in 32 bits"),
        (lambda a, b: 255, np.int8, np.int8, "255 does not fit i8"),
    ],
)
def test_what_would_differ_is_refused(f, dtype, into, message):
    with pytest.raises(tl.KernelError, match=message):
        applied("cpu", f, dtype, into)


@pytest.mark.parametrize("target", TARGETS[:2])
def test_bits_pass_through_numbers_loops_and_branches(target):
    @tl.kernel("n, n: i64 -> n, n, n, 1: i64")
    def carried(x, wide, inverted, packed, either, same, k: int):
        for i in range(len(x)):
            inverted[i] = ~x[i]
        word = tl.zeros(x[:8].shape, tl.i32)
        for _ in range(k):
            word = word << 4 | x[:8] & 15
        packed[:8] = word
        either[:8] = ~x[:8] if k > 0 else x[:8] ^ 1
        same[0] = wide[1:2].item()

    x, wide = np.array([0, 1, 0x1F, 200], np.uint8), np.arange(4) << 40
    results = run(carried, target, x, wide, k=3)
    for result, wanted in zip(results, (~x, x << 4 | x & 15, ~x, [1 << 40]), strict=True):
        assert_array_equal(result, wanted)


@tl.kernel("n, n -> 3 n")
def divided(a, b, y):
    for i in range(len(a)):
        y[0, i], y[1, i], y[2, i] = a[i] // b[i], a[i] % b[i], tl.cdiv(a[i], b[i])


@pytest.mark.parametrize("target", TARGETS[:2])
def test_divisions_of_numbers(target):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**63) + 1, 2**63, (2, 60)) >> rng.integers(0, 64, (2, 60))
    a[:3], b[:3], b[b == 0] = (2**63 - 1, 0, 8), (2, -4, -4), 1
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    wanted = [[x // y, x % y, -(-x // y)] for x, y in pairs]
    assert_array_equal(run(divided, target, a, b).T, wanted)
    with pytest.raises(tl.KernelError, match="division by zero"):
        run(divided, target, a, b * 0)


def test_cdiv_of_tiles_and_constants():
    wanted = -(-operands(np.int32)[0].astype(int) // 7)
    assert_array_equal(applied("cpu", lambda a, b: tl.cdiv(a, 7), np.int32), wanted)
    assert [tl.cdiv(11, -4), tl.cdiv(0, -4), tl.cdiv(0.5, 2)] == [-2, 0, 1]


@tl.kernel("1 -> 1")
def computed(x, y, p: float, q: float, k: int, *, f):
    y[0:1] = x[:1] * f(tl, p, q, k)


ONE = np.ones(1, np.float32)


def truncated(t, p, q, k):
    return int(p * 1e9) % 1000 + int((k + 2**24) / 1) % 8


FORMULAS = [
    lambda t, p, q, k: 1 - p**10,
    lambda t, p, q, k: (p - q) / (1 - q),
    lambda t, p, q, k: 1 - t.exp(k * t.log(p)),
    lambda t, p, q, k: t.sqrt(p) - q**0.5,
    truncated,
    lambda t, p, q, k: 2.0 - (p < 0.999999 + 1e-12),
    lambda t, p, q, k: 2.0 - (abs(-p) == 0.999999 + 1e-12),
    lambda t, p, q, k: p * 1e-60 * 1e60,
    lambda t, p, q, k: 1 / abs(p * 0) > 0 if t is tl else 1,
]


@pytest.mark.parametrize("target", TARGETS[:2])
@pytest.mark.parametrize("f", FORMULAS, ids=range(len(FORMULAS)))
def test_float_arguments_are_doubles(target, f):
    given = {"p": 0.999999, "q": 0.9999999, "k": 3}
    assert_allclose(run(computed, target, ONE, **given, f=f), f(math, **given), rtol=2**-22)


def test_functions_of_doubles():
    @tl.kernel("1 -> 3: i32")
    def errors(x, y, p: float, exp: float, log: float, sqrt: float):
        """Whether each is within two units of the last place."""
        for i, (ours, theirs) in enumerate([(tl.exp(p), exp), (tl.log(p), log), (p**0.5, sqrt)]):
            is_near = abs(ours - theirs) <= abs(theirs) * 2.0**-51 + 5e-324
            y[i] = is_near | (ours == theirs) | (ours != ours) & (theirs != theirs)

    rng = np.random.default_rng(0)
    edges = [0, 5e-324, 1, math.inf, -math.inf, math.nan, 709.7, 709.8, -745, 1 - 2**-53]
    for p in [*edges, *rng.uniform(-750, 720, 300), *2 ** rng.uniform(-1074, 1024, 300)]:
        with np.errstate(all="ignore"):
            assert errors(ONE, None, p, np.exp(p), np.log(p), np.sqrt(p)).all(), p
    f = lambda t, p, q, k: t.sqrt(p) == q  # noqa: E731
    assert all(computed(ONE, None, n * n, n, 0, f=f) == 1 for n in range(0, 10**5, 97))


def test_doubles_in_loops_and_for_other_hosts(tmp_path):
    @tl.kernel("1 -> 1")
    def corrected(x, y, beta: float, steps: int):
        power = 1.0
        for _ in range(steps):
            power *= beta
        y[0] = 1 - power

    assert_allclose(corrected(ONE, beta=0.999999, steps=10), 1 - 0.999999**10, rtol=2**-23)
    with pytest.raises(tl.KernelError, match="an NPU has no doubles"):
        corrected.to_ascend(tl.f32)
    cpp = computed.to_ascend(tl.f32, f=lambda t, p, q, k: (1 - p) * q)
    assert "The host computes derived0 in double: (1 - p)" in cpp
    header = computed.build(tmp_path / "other", tl.f32, f=lambda t, p, q, k: abs(q) * (p < 1))
    assert "double /*p*/, float /*q*/" in header.with_name("computed.h").read_text()
    assert "derived" not in computed.to_ascend(tl.f32, f=lambda t, p, q, k: p / q)

    corrected.build(tmp_path, tl.f32)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "corrected.h"\n'
        'int main(void) { float x, y; corrected(&x, &y, 0.999999, 10); printf("%.9g", y); }'
    )
    subprocess.run(["cc", "main.c", "-L.", "-lcorrected", "-Wl,-rpath,."], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path)
    assert_allclose(float(printed), 1 - 0.999999**10, rtol=2**-23)


def test_what_is_read_from_a_tensor_stays_fp32():
    @tl.kernel("n -> 1")
    def total(x, y, scale: float):
        so_far = 0.0
        for i in range(len(x)):
            so_far += x[i] * scale
        y[0] = so_far

    x = np.random.default_rng(0).random(1000, np.float32)
    assert total(x, scale=0.1) == np.cumsum(x * 0.1)[-1]


def test_floats_without_an_integer_and_powers_that_would_wrap():
    with pytest.raises(tl.KernelError, match="needs a finite number"):
        computed(ONE, None, math.nan, 0, 0, f=truncated)
    wanted = operands(np.int32)[0] ** 2.0
    assert_allclose(applied("cpu", lambda a, b: a**2.0, np.int32, np.float32), wanted, rtol=2**-22)
    assert all(map(math.isnan, (tl.maximum(1.0, math.nan), tl.minimum(math.nan, 1.0))))


@pytest.mark.parametrize("target", TARGETS)
def test_reductions_over_no_elements(target):
    @tl.kernel("m n -> 4 m, 4 m")
    def reduced(x, rows, columns):
        for i, name in enumerate(["sum", "prod", "max", "min"]):
            rows[i, :8] = operator.methodcaller(name, 1)(x[:8, :8])
            columns[i, :8] = operator.methodcaller(name, 0)(x[:8, :8].T * 1)

    for result in run(reduced, target, np.ones((3, 0), np.float32)):
        assert_array_equal(result.T, [[0, 1, -np.inf, np.inf]] * 3)
