"""Narrow types, views, and windows with steps, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, random, run
from tileweave.operators._references import E2M1, from_hifloat8, to_hifloat8

WITH_FP8 = ["cpu", "a5"]
BYTES = np.arange(256, dtype=np.uint8)
EVERY_BF16 = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16).astype(np.float32)
FLOATS = np.concatenate(
    [
        EVERY_BF16,
        (EVERY_BF16.view(np.int32) + 1).view(np.float32),
        (EVERY_BF16.view(np.int32) - 1).view(np.float32),
    ]
)


@tl.kernel("n -> m!")
def apply(x, y, *, f, into=None, ratio=1):
    for i in tl.blocks(range(0, x.shape[0], 256)):
        (y if into is None else y.view(into))[ratio * i : ratio * i + ratio * 256] = f(
            x[i : i + 256]
        )


def applied(target, f, x, dtype, ratio=1, **constants):
    return run(apply, target, x, np.zeros(ratio * len(x), dtype), f=f, ratio=ratio, **constants)


@pytest.mark.parametrize("target", WITH_FP8)
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_fp8(target, dtype):
    with np.errstate(all="ignore"):
        wanted = FLOATS.astype(dtype).astype(np.float32)
    assert_array_equal(applied(target, lambda x: x * 1, FLOATS, dtype).astype(np.float32), wanted)
    codes = BYTES.view(dtype)
    assert_array_equal(
        applied(target, lambda x: x * 1, codes, np.float32), codes.astype(np.float32)
    )
    assert_array_equal(applied(target, lambda x: x, codes, dtype).view(np.uint8), BYTES)


@pytest.mark.parametrize("target", WITH_FP8)
def test_hifloat8_and_fp4(target):
    assert_array_equal(
        applied(target, lambda x: x * 1, FLOATS, np.int8, into=tl.hif8), to_hifloat8(FLOATS)
    )
    assert_array_equal(
        applied(target, lambda x: x.view(tl.hif8) * 1, BYTES, np.float32), from_hifloat8(BYTES)
    )
    pairs = np.concatenate([BYTES, BYTES[:-27:-1], BYTES[:3]])
    values = applied(target, lambda x: x.view(tl.e2m1x2).astype(tl.f32), pairs, np.float32, ratio=2)
    assert_array_equal(values, E2M1[np.stack([pairs & 15, pairs >> 4], 1).ravel()])


@pytest.mark.parametrize("target", TARGETS)
def test_truncation_and_views_of_tiles(target):
    with np.errstate(all="ignore"):
        wanted = np.nan_to_num(FLOATS.astype(np.float64)).clip(-(2**31), 2**31 - 1).astype(np.int32)
    assert_array_equal(applied(target, lambda x: x.astype(tl.i32), FLOATS, np.int32), wanted)
    x = random(300)
    assert_array_equal(
        applied(target, lambda x: (x * 2).view(tl.i32) >> 23, x, np.int32),
        (x * 2).view(np.int32) >> 23,
    )


@tl.kernel("n -> n, n")
def divide(x, quotient, rest, by: int):
    for _ in tl.blocks(range(1)):
        quotient[:512], rest[:512] = x[:512] // by, x[:512] % by


@pytest.mark.parametrize("target", TARGETS)
def test_integer_division(target):
    rng = np.random.default_rng(0)
    for by in (1, 3, 48, 4097, 16777217, 2**29):
        x = rng.integers(-(2**31), 2**31, 500) >> rng.integers(0, 31, 500)
        x[:100] = x[:100] // by * by + rng.integers(-1, 2, 100)
        x = np.array([*x.clip(-(2**31), 2**31 - 1), -(2**31), 2**31 - 1, 0], np.int32)
        assert_array_equal(run(divide, target, x, by=by), np.divmod(x, by))


@tl.kernel("m n -> (m+down-1)//down (n-1+along-1)//along")
def thin(x, y, down: int, along: int):
    for _ in tl.blocks(range(1)):
        y[...] = x[::down, 1::along]


@pytest.mark.parametrize("target", TARGETS)
def test_steps(target):
    x = random((11, 50))
    for down, along in [(1, 1), (2, 1), (3, 4), (20, 7)]:
        assert_array_equal(run(thin, target, x, down=down, along=along), x[::down, 1::along])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
def test_transposing_copies(dtype):
    x = np.random.default_rng(0).integers(0, 256, (38, 53)).astype(dtype)
    assert_array_equal(thin(x.T, down=1, along=1), x.T[:, 1:])
    assert_array_equal(thin(x, np.zeros((52, 38), dtype).T, 1, 1), x[:, 1:])


@tl.kernel("2*n: u8, t: i32? -> rows 4: i16!")
def regroup(x, order, y):
    for _ in tl.blocks(range(1)):
        words = x.view(tl.i16)
        y[1:9] = words.reshape(-1, 4)[:8]
        if order is not None:
            y[0] = words[order[:4]]


@pytest.mark.parametrize("target", TARGETS)
def test_optional_inputs_updated_outputs_and_views_of_windows(target):
    x, order = BYTES[:24], np.array([7, 0, 11, 7], np.int32)
    for given, first in ((None, [5] * 4), (order, x.view(np.int16)[order])):
        y = run(regroup, target, x, given, np.full((4, 4), 5, np.int16))
        assert_array_equal(y, [first, *x.view(np.int16).reshape(3, 4)])


def test_their_errors():
    y = np.zeros((4, 4), np.int16)
    with pytest.raises(TypeError, match="needs the output y"):
        regroup(BYTES[:24], None)
    with pytest.raises(ValueError, match=r"must be \[2\*n\]"):
        regroup(BYTES[:25], None, y)
    with pytest.raises(tl.KernelError, match="do not have the shape"):
        regroup(BYTES[:26], None, y)
    with pytest.raises(tl.KernelError, match="divisor must be from 1"):
        divide(np.ones(3, np.int32), by=0)


def test_a_long_product_keeps_each_factor_s_kind_of_fp8():
    @tl.kernel("m k, k n -> m n: f32")
    def product(a, b, c):
        c[:32, :32] = a[:32] @ b[:, :32]

    a = np.full((3, 300), 2.0**-14, ml_dtypes.float8_e5m2)
    b = np.full((300, 3), 1.125, ml_dtypes.float8_e4m3fn)
    for factors in ((a, b), (b.T.copy(), a.T.copy())):
        for c in (product(*factors), product.simulate(*factors, arch="a5").outputs):
            assert (c == 300 * 1.125 * 2.0**-14).all()
