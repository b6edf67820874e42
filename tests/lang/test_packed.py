"""A PackedWeight as a factor."""

import numpy as np
import pytest
import torch

import tileweave.lang as tl
import tileweave.torch as tw
from lang_checks import assert_close


@tl.kernel("m k, k n, n -> m n")
def gated(a, w, bias, c, *, bn=100):
    for i, j in tl.blocks(range(0, len(a), 64), range(0, w.shape[1], bn)):
        sums = a[i : i + 64] @ w[:, j : j + bn] + bias[j : j + bn]
        c[i : i + 64, j : j + bn] = sums * tl.sigmoid(sums)


@pytest.mark.parametrize(
    "format", ["fp32", "bf16", "fp16", "int8", "mxfp8", "mxfp4", "q8_0", "q4_0", "q4_k", "q6_k"]
)
def test_any_format_with_an_epilogue(format):
    w, bias = tw.pack_weight(torch.randn(768, 231) / 16, format), torch.randn(231)
    for rows in (1, 70):
        a = torch.randn(rows, 768)
        wanted = torch.nn.functional.silu(a.double() @ w.dequantize().double() + bias).numpy()
        assert_close(gated(a, w, bias).numpy(), wanted, 768)
    run = gated.simulate(a, w, bias, arch="cpu", blocks=3)
    assert not run.findings
    assert_close(run.outputs, wanted, 768)


def test_a_stack_of_experts():
    @tl.kernel("m k, e k n, m: i32 -> m n")
    def routed(x, w, experts, y):
        for i, j in tl.blocks(range(len(x)), range(0, w.shape[2], 64)):
            y[i, j : j + 64] = (x[i, :256] * 2) @ w[experts[i], :, j : j + 64]

    x, w = torch.randn(5, 256), tw.pack_weight(torch.randn(3, 256, 77), "q4_k")
    experts = torch.tensor([2, 0, 1, 1, 2]).int()
    wanted = (2 * x[:, None].double() @ w.dequantize()[experts].double())[:, 0].numpy()
    assert_close(routed(x, w, experts).numpy(), wanted, 256)
    assert_close(routed.simulate(x, w, experts, arch="cpu").outputs, wanted, 256)
    with pytest.raises(tl.KernelError, match="no such weight"):
        routed(x, w, experts + 1)


def test_what_a_packed_weight_cannot_do(tmp_path):
    @tl.kernel("m k, k n -> m n")
    def used(a, w, c, *, f):
        c[:8, :8] = f(a[:8], w)

    a, w = np.ones((8, 8), np.float32), tw.pack_weight(torch.ones(8, 8))
    for f, message in (
        (lambda a, w: a[:, :4] @ w[:4, :8], "over all its rows"),
        (lambda a, w: tl.exp(w), "only be the second factor"),
        (lambda a, w: a[:, :8] + w, "must be a tile"),
    ):
        with pytest.raises(tl.KernelError, match=message):
            used(a, w, f=f)
    with pytest.raises(tl.KernelError, match=r"test_packed.py:\d+.*laid out for a CPU"):
        gated.to_ascend(tl.f32, tl.packed, tl.f32)
    with pytest.raises(TypeError, match="only Python can make"):
        gated.build(tmp_path, tl.f32, tl.packed, tl.f32)
