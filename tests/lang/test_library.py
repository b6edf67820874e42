"""What `tileweave op check` cannot show about the library's operators."""

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run
from tileweave import operators
from tileweave.operators._references import from_hifloat8, to_hifloat8

BF16 = ml_dtypes.bfloat16
SMALL = {"bm": 16, "bn": 32}


def parts(name):
    return [
        getattr(import_module(f"tileweave.operators.{name}.{part}"), name)
        for part in ("kernel", "reference")
    ]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, BF16, np.float16])
def test_matmul(target, dtype):
    kernel, reference = parts("matmul")
    for m, k, n in [(1, 1, 1), (130, 257, 129), (0, 5, 3), (3, 0, 5), (5, 600, 530)]:
        a, b = random((m, k), dtype), random((k, n), dtype)
        assert_close(run(kernel, target, a, b), reference(a, b))


def test_matmul_takes_any_strides():
    kernel, reference = parts("matmul")
    a, b = random((70, 66)), random((66, 90))
    for x, y in [
        (a, b.T.copy().T),
        (a.T.copy().T, b[:, 3:]),
        (a[::-1, ::2], b[::2, ::3]),
        (np.broadcast_to(a[0], a.shape), b),
    ]:
        assert_close(kernel(x, y), reference(x, y))
    out = np.zeros((90, 140), np.float32)
    kernel(a, b, out.T[::2])
    assert_close(out.T[::2], reference(a, b))
    assert not out.T[1::2].any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_rms_norm(target, dtype):
    kernel, reference = parts("rms_norm")
    for m, n in [(1, 1), (21, 1100), (0, 7), (3, 17000)]:
        x, gamma = random((m, n), dtype), random(n, dtype)
        (y, rstd), wanted = run(kernel, target, x, gamma, eps=0.01), reference(x, gamma, 0.01)
        assert_close(y, wanted[0])
        assert_close(rstd[:, None], wanted[1])


def test_rms_norm_spans_the_axes_of_gamma():
    x, gamma = random((2, 3, 5, 7)), random((5, 7))
    for result, wanted in zip(
        operators.rms_norm(x, gamma), parts("rms_norm")[1](x, gamma), strict=True
    ):
        assert_close(result, wanted)
    with pytest.raises(ValueError, match="last extents of x"):
        operators.rms_norm(x, gamma.T)


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_fused_operators_in_the_simulator(arch, ranks):
    cases = {
        "allgather_matmul": [((37, 50), (50, 20 + 9 * rank)) for rank in range(ranks)],
        "matmul_reduce_scatter": [((70, 30 * rank), (30 * rank, 45)) for rank in range(ranks)],
    }
    for name, shapes in cases.items():
        kernel, reference = parts(name)
        a, b = ([random(pair[side]) for pair in shapes] for side in (0, 1))
        results = run(kernel, arch, a, b, ranks=ranks, blocks=3, **SMALL)
        for result, wanted in zip(
            results if ranks > 1 else [results], reference(a, b), strict=True
        ):
            assert_close(result, wanted)


def test_a_plan_shares_out_one_long_row_and_serves_other_lengths_too():
    q, k = random((1, 1, 1, 16)), random((1, 1, 5000, 16))
    plan = operators.flash_attn_metadata(q, k, cores=8)
    assert np.diff([*plan[1:9, 1], 5000]).max() <= 5000 / 8 + 64
    for length in (5000, 700):
        assert_close(
            operators.flash_attn(q, k, k, scale=1, plan=plan, kv_lengths=[length]),
            parts("flash_attn")[1](q, k[:, :, :length], k[:, :, :length], 1)[0],
        )


def in_nz(x):
    """Element [r, c] lies in strip c // w, at row r."""
    width = 32 // x.itemsize
    stored = np.zeros((*x.shape[:-2], x.shape[-1] // width, x.shape[-2] // 16, 16, width), x.dtype)
    for r, c in np.ndindex(x.shape[-2:]):
        stored[..., c // width, r // 16, r % 16, c % width] = x[..., r, c]
    return stored


def test_weights_in_nz_order_and_transposed():
    a, w = random((5, 80), BF16), random((2, 80, 48), BF16)
    expected = parts("matmul")[1](a, w[0])
    assert_close(operators.matmul(a, in_nz(w[0])), expected)
    for b in (w[0].T.copy(), in_nz(w[0].T)):
        assert_close(operators.matmul(a, b, b_transposed=True), expected)
        assert_close(operators.fused_matmul(a, b), expected)
    assert_array_equal(*(operators.group_matmul(a, x, [2, 5]) for x in (w, in_nz(w))))
    codes, scales = random((16, 64), ml_dtypes.float8_e4m3fn), np.full((16, 2), 126, np.uint8)
    assert_array_equal(
        *(operators.quant_matmul_mx(codes, scales, b, scales) for b in (codes, in_nz(codes)))
    )
    with pytest.raises(ValueError, match=r"in NZ order and end in \[16, 16\]"):
        operators.matmul(a, in_nz(w[0])[..., :8])


def test_lists_of_groups():
    x, w = (
        [random((m, k)) for m, k in ((3, 5), (0, 9), (140, 2))],
        [random((k, 7)) for k in (5, 9, 2)],
    )
    expected = list(map(parts("matmul")[1], x, w))
    for result, wanted in zip(operators.group_matmul_lists(x, w), expected, strict=True):
        assert_close(result, wanted)
    assert_close(*operators.group_matmul_lists(x, w, joined=True), np.concatenate(expected))
    rows, stack = random((150, 5)), random((3, 5, 7))
    assert_array_equal(
        *operators.group_matmul_lists([rows], list(stack), [4, 0, 141], counts=True),
        operators.group_matmul(rows, stack, [4, 4, 145]),
    )
    with pytest.raises(ValueError, match=r"w\[1\] has the shape \[9, 7\], but must be \[5, 7\]"):
        operators.group_matmul_lists([rows], w, [1, 2, 3])


def test_convolution_by_three_rows():
    reference = parts("voxel_conv")[1]
    for h, w, kw, padding, groups in [
        (1, 1, 1, (1, 1, 0, 0), 1),
        (9, 37, 3, (1, 1, 1, 1), 2),
        (12, 250, 4, (0, 3, 5, 1), 1),
        (40, 7, 3, (4, 0, 0, 0), 1),
    ]:
        x, weight = random((2, 33 * groups, h, w)), random((260, 33, 3, kw))
        options = {"padding": padding, "groups": groups}
        assert_close(operators.voxel_conv(x, weight, **options), reference(x, weight, **options))


def test_the_references_against_published_vectors():
    philox = import_module("tileweave.operators.dynamic_mx_quant_sr.reference").philox
    assert philox([0] * 4, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344]
    assert philox(pi, 0x299F31D0A4093822) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    codes = np.frombuffer(bytes.fromhex("01077e180809102040606e"), np.int8)
    values = np.array([2**-22, 2**-16, 2**-15, 0.5, 1, 1.125, 2, 4, 16, 256, 32768])
    assert_array_equal(from_hifloat8(codes), values)
    assert_array_equal(to_hifloat8(values), codes)
    assert_array_equal(
        from_hifloat8(to_hifloat8(np.array([1.0625, 40959, -40960]))), [1.125, 32768, -np.inf]
    )


def test_stochastic_rounding_keeps_the_mean():
    x = np.full((2048, 32), 1.03125, np.float32)
    x[:, 0] = 448
    y, scales = operators.dynamic_mx_quant_sr(x, seed=7)
    assert (scales[..., 0] == 127).all()
    assert set(y[:, 1:].astype(float).flat) == {1, 1.125}
    assert abs(y[:, 1:].astype(float).mean() - 1.03125) < 1e-3


X, Q = random((4, 128)), random((2, 4, 8, 16))
BYTES, CACHE = np.zeros((4, 64), np.uint8), np.zeros((2, 4, 1, 256), np.uint8)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "text"),
    [
        ("batch_matmul", (Q, Q[:, :3]), {}, r"b has the shape \[2, 3, 8, 16\], but must broadcast"),
        ("fused_matmul", (X, X), {"activation": "tanh"}, "activation is 'tanh'"),
        ("group_matmul", (X, X.T[None], [5]), {}, "ends before it starts, or beyond"),
        ("quant_matmul", (X, X.T, 1, 1), {}, "the type of a is f32"),
        (
            "quant_matmul_mx",
            (BYTES, BYTES[:, :3], BYTES, BYTES[:, :4]),
            {},
            r"must be \[4, 2, 2\] or \[4, 4\]",
        ),
        ("flash_attn", (Q, Q[:, :3], Q[:, :3]), {}, "a multiple of that of k, 3"),
        ("flash_attn", (Q, Q, Q), {"kv_lengths": [9, 0]}, "exceeds the room"),
        (
            "flash_attn",
            (Q, Q, Q),
            {"block_table": [[0], [2]], "kv_lengths": [1, 1]},
            "a page that the cache lacks",
        ),
        ("flash_attn", (Q, Q, Q.astype("i1")), {}, "the type of v is i8"),
        (
            "sparse_flash_attention",
            (Q, Q[:, :, :1], np.zeros((2, 4, 1, 1), int)),
            {"block_table": [[0], [1 << 32]], "kv_lengths": [1, 1]},
            "a page that the cache lacks",
        ),
        ("flash_attn", (Q[0], Q[0], Q[0]), {}, "cu_seqlens_q is for 3 axes"),
        ("kv_compress_epilog", (CACHE, X.astype(BF16), [0, 1, 2, 8]), {}, "outside the cache"),
        (
            "kv_compress_epilog",
            (CACHE, X.astype(BF16), [0] * 4),
            {"quant_mode": 1, "round_scale": False},
            "powers of two",
        ),
        ("voxel_conv", (Q, Q), {"groups": 2}, "weight has the shape"),
    ],
)
def test_bad_arguments(name, arguments, options, text):
    with pytest.raises((ValueError, TypeError, tl.KernelError), match=text):
        getattr(operators, name)(*arguments, **options | ({"scale": 1} if "flash" in name else {}))


@pytest.mark.parametrize(
    ("name", "count"),
    [("flash_attn", 3), ("sparse_flash_attention", 3), ("flash_mla_with_kvcache", 5)],
)
def test_attention_needs_its_scale(name, count):
    with pytest.raises(TypeError, match="required keyword-only argument: 'scale'"):
        getattr(operators, name)(*[Q] * count)


@pytest.mark.parametrize("keys", [40, 3000])
def test_an_infinite_value_stays_so_when_its_weight_underflows(keys):
    q, k = np.ones((1, 1, 1, 16), np.float16), np.zeros((1, 1, keys, 16), np.float16)
    v = np.ones_like(k)
    k[0, 0, -1], v[0, 0, 0, :2] = 10, (np.inf, -np.inf)
    out = operators.flash_attn(q, k, v, scale=1, cores=4)
    assert_array_equal(out[0, 0, 0], [np.inf, -np.inf, *[1] * 14])
