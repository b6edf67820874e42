"""Each operator against its reference, natively and in the simulator, and as C++ for an NPU."""

from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run
from tileweave import operators

BF16 = ml_dtypes.bfloat16
SMALL = {"bm": 16, "bn": 32, "bk": 24}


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


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("causal", "dtype"), [(False, np.float32), (True, np.float32), (True, BF16)]
)
def test_flash_attn(target, causal, dtype):
    kernel, reference = parts("flash_attn")
    q, k, v = (
        random((4, 4, 37, 40), dtype),
        random((4, 2, 150, 40), dtype),
        random((4, 2, 150, 24), dtype),
    )
    lengths = np.array([[37, 30, 20, 0], [150, 11, 0, 70]], np.int32)
    for b, length in enumerate(lengths[1]):
        k[b, :, length:] = v[b, :, length:] = np.nan
    tiles = {"bq": 16, "bk": 64}
    results = run(kernel, target, q, k, v, *lengths, scale=0.2, causal=causal, **tiles)
    for result, wanted in zip(results, reference(q, k, v, *lengths, 0.2, causal), strict=True):
        assert_close(result, wanted)


def test_flash_attn_with_its_own_tiles():
    q, k, v = (random((1, 2, 700, 128)) for _ in range(3))
    wanted, _ = parts("flash_attn")[1](q, k, v, [700], [700], 0.1, True)
    assert_close(operators.flash_attn(q, k, v, scale=0.1, causal=True), wanted)
    with pytest.raises(tl.KernelError, match=r"kernel\.py:\d+:\d+: error: a length is negative"):
        operators.flash_attn(q, k, v, kv_lengths=[701])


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


def test_alltoallv_in_the_simulator():
    kernel, reference = parts("alltoallv")
    counts = list(np.array([[2, 0, 7], [0, 0, 0], [5, 1, 3]], np.int32))
    x = [random((each.sum() + 1, 13)) for each in counts]
    outs, received = run(kernel, "a3", x, counts, capacity=7, ranks=3)
    wanted, wanted_counts = reference(x, counts)
    assert_array_equal(received, wanted_counts)
    for out, rows in zip(outs, wanted, strict=True):
        assert_array_equal(out[: len(rows)], rows)


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize("dtype", [tl.f32, tl.bf16])
def test_all_fit_an_npu(arch, dtype):
    for name in operators.__all__:
        types = {"flash_attn": [dtype] * 3, "alltoallv": [dtype]}.get(name, [dtype] * 2)
        constants = {"d": 128, "dv": 128, "causal": True} if name == "flash_attn" else {}
        cpp = parts(name)[0].to_ascend(*types, arch=arch, **constants)
        assert f'extern "C" __global__ AICORE void {name}(' in cpp
        assert ("TPUSH" in cpp) == (name == "flash_attn")
