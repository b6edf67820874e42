import io
import itertools
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import torch

import tileweave.torch as tw
from ranks import on_ranks
from references import ALL_OPERATORS, assert_near, normal, operands, results

TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
}
STORAGE = {"e4m3": "mxfp8", "e5m2": "mxfp8_e5m2", "e2m1": "mxfp4", "int8": "int8"}


def values_of(codes, kind):
    return torch.from_numpy(codes.numpy().view(kind).astype(np.float64))


def decoded(tensor):
    """The values of a quantized tensor's bytes, by ml_dtypes."""
    if isinstance(tensor, tw.Int8Tensor):
        return tensor.data.double() * tensor.scales
    codes, depth = tensor.data, tensor.shape[-1]
    if tensor.format == "e2m1":
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., :depth]
    scales = values_of(tensor.scales, ml_dtypes.float8_e8m0fnu).repeat_interleave(32, -1)
    return values_of(codes, TYPES[tensor.format]) * scales[..., :depth]


def quantize(x, name):
    return tw.int8_quantize(x) if name == "int8" else tw.mx_quantize(x, name)


def stored(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file)


def test_codecs_agree_with_ml_dtypes_on_every_code_and_every_bf16_value():
    @on_ranks(1, None)
    def _(rank, size):
        x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
        x = x[~x.isnan()]
        for name, kind in {**TYPES, "e8m0": ml_dtypes.float8_e8m0fnu}.items():
            codes = torch.arange(16 if name == "e2m1" else 256).byte()
            np.testing.assert_array_equal(tw.decode(codes, name), values_of(codes, kind))
            if name == "e8m0":
                continue
            limit = float(ml_dtypes.finfo(kind).max)
            for saturate, wide in {True: x.clamp(-limit, limit), False: x}.items():
                expected = wide.float().numpy().astype(kind).view(np.uint8)
                np.testing.assert_array_equal(tw.encode(x, name, saturate=saturate), expected)
        codes = torch.arange(256).byte()
        again = tw.encode(tw.decode(codes, "hifloat8"), "hifloat8", saturate=False)
        assert torch.equal(again, codes)


def test_the_bound_for_fp32_fails_a_result_that_passed_through_fp16():
    @on_ranks(1, None)
    def _(rank, size):
        a, b = normal(3, 4096, key=0), normal(4096, 5, key=1)
        assert_near(a @ b, a.double() @ b.double(), terms=4096)
        with pytest.raises(AssertionError, match="times its bound"):
            assert_near((a @ b).half().float(), a.double() @ b.double(), terms=4096)


def test_known_blocks():
    @on_ranks(1, None)
    def _(rank, size):
        for name, rule, values, scale, data in [
            ("e4m3", "floor", [500, 1, -0.3, 0.001], 127, "7e38aa01"),
            ("e4m3", "rceil", [500, 1, -0.3, 0.001], 128, "7830a200"),
            ("e4m3", "floor", [2**-125, 2**-130], 0, "4820"),
            ("e5m2", "rceil", [1, -0.1, 2**-20], 112, "78ea28"),
            ("e2m1", "floor", [7, -2.5, 0.75, 0.25], 127, "c702"),
            ("e2m1", "rceil", [7, -2.5, 0.75], 128, "a601"),
        ]:
            torch.set_flush_denormal(False)
            x = torch.tensor(values)
            torch.set_flush_denormal(True)
            block = tw.mx_quantize(x, name, rule)
            assert (block.scales.tolist(), block.data.numpy().tobytes().hex()) == ([scale], data)


def test_weights_are_small_and_keep_their_values():
    @on_ranks(1, None)
    def _(rank, size):
        for (name, storage), shape in itertools.product(STORAGE.items(), [(70, 67), (3, 5, 33)]):
            w = normal(*shape, key=0)
            tensor = quantize(w, name)
            expected = decoded(tensor).float()
            assert torch.equal(stored(tensor).dequantize(), expected)
            for packed in (tw.pack_weight(w.mT, storage), tw.pack_weight(stored(tensor.t()))):
                for each in (packed, stored(packed)):
                    assert (each.format, each.shape) == (storage, w.mT.shape)
                    assert torch.equal(each.dequantize(), expected.mT)
            bits = {"int8": 8.1, "e2m1": 4.3}.get(name, 8.3)
            assert tw.pack_weight(torch.ones(1024, 512), storage).nbytes < 2**19 * bits / 8


def test_the_layouts_of_torchao_and_gpt_oss_load_unchanged():
    @on_ranks(1, None)
    def _(rank, size):
        kinds = {
            "e4m3": torch.float8_e4m3fn,
            "e5m2": torch.float8_e5m2,
            "e2m1": torch.float4_e2m1fn_x2,
        }
        # What MXTensor.to_mx of torchao 0.18 made of a [130, 160] weight, and its dequantize().
        arrays = np.load(Path(__file__).with_name("torchao_layouts.npz"))
        for (name, kind), layout in itertools.product(kinds.items(), ["scale", "swizzled"]):
            data, scale, values = (
                torch.from_numpy(arrays[f"{name}_{part}"]) for part in ("qdata", layout, "values")
            )
            data, scale = (
                data if name == "e2m1" else data.view(kind),
                scale.view(torch.float8_e8m0fnu),
            )
            facts = {"elem_dtype": kind, "block_size": 32, "is_swizzled_scales": layout != "scale"}
            loaded = tw.MXTensor.from_torchao(SimpleNamespace(qdata=data, scale=scale, **facts))
            assert torch.equal(loaded.dequantize(), values)
            packed = tw.pack_weight(SimpleNamespace(qdata=data.t(), scale=scale.t(), **facts))
            assert torch.equal(packed.dequantize(), values.t())
        blocks, scales = (
            torch.randint(256, (2, 6, 3, 16)).byte(),
            torch.randint(9, 240, (2, 6, 3)).byte(),
        )
        experts = tw.MXTensor.from_gpt_oss(blocks, scales)
        assert torch.equal(tw.pack_weight(experts.t()).dequantize().double(), decoded(experts).mT)
        assert torch.equal(experts.mT[1:][0].dequantize().double(), decoded(experts)[1].t())


def test_mistakes_are_named():
    @on_ranks(1)
    def _(rank, size):
        x, bytes_ = torch.ones(2, 64), torch.zeros(2, 64, dtype=torch.uint8)
        mx = tw.mx_quantize(x, "e2m1")
        for call, message in [
            (lambda: tw.mx_quantize(x, "e3m2"), "format is 'e3m2'"),
            (lambda: tw.mx_quantize(x, "e4m3", "ceil"), "scale_rule is 'ceil'"),
            (lambda: tw.mx_quantize(x.double(), "e4m3"), "x is float64"),
            (lambda: tw.MXTensor(bytes_, bytes_[:, :2], "e2m1"), r"must be \[2, 64\] and \[2, 4\]"),
            (lambda: tw.MXTensor.from_gpt_oss(bytes_, bytes_), r"K/32,16\]"),
            (lambda: mx.t()[0], "only along its first dimension"),
            (lambda: tw.pack_weight(mx), r"pass its \.t\(\)"),
            (lambda: tw.pack_weight(mx.t(), "int8"), "but b is mxfp4"),
            (lambda: tw.decode(bytes_ + 16, "e2m1"), "a code is 16"),
            (lambda: tw.matmul_allreduce(mx.t(), x), "a is transposed"),
            (lambda: tw.matmul_allreduce(x, x.t(), activations="bf16"), "activations is 'bf16'"),
            (lambda: tw.matmul_allreduce(mx, x.t(), out_dtype=torch.int32), "out_dtype is int32"),
            (
                lambda: (
                    tw.matmul_allreduce(x.requires_grad_(), x.t(), activations="int8")
                    .sum()
                    .backward()
                ),
                "no gradient",
            ),
        ]:
            with pytest.raises(RuntimeError, match=message):
                call()


@pytest.mark.parametrize("name", ALL_OPERATORS)
def test_every_operator_takes_every_pairing(name):
    @on_ranks(3)
    def _(rank, size):
        op = getattr(tw, name)
        for left, right, rows in itertools.product(STORAGE, STORAGE, [(1,), (2, 7)]):
            inputs = [operands(name, r, rows, 75, 9) for r in range(size)]
            quantized = [(quantize(a, left), quantize(b.t(), right), bias) for a, b, bias in inputs]
            exact = [(decoded(a), decoded(b).t(), bias) for a, b, bias in quantized]
            expected = results(name, exact)[rank]
            a, b, bias = quantized[rank]
            out = op(a, tw.pack_weight(b.t()), bias)
            assert out.dtype == torch.bfloat16
            magnitudes = results(name, [[x.abs() for x in own] for own in exact])[rank]
            ulp = 2.0 ** (expected.abs().log2().floor() - 7)
            assert ((out - expected).abs() <= ulp + 230 * 2**-24 * magnitudes).all()
            wide = op(a, b.t(), bias, out_dtype=torch.float32)
            assert_near(wide, expected)
            assert torch.equal(op(inputs[rank][0], b.t(), bias, activations=STORAGE[left]), wide)


@pytest.mark.parametrize("ranks", [3, 4, 6])
def test_mxfp4_of_90_blocks_divides_unevenly(ranks):
    @on_ranks(ranks)
    def _(rank, size):
        x, w = normal(5, 2880, key=0), tw.mx_quantize(normal(40, 2880, key=1), "e2m1")
        shards = w.t().tensor_split(size)
        a = x.split([shard.shape[0] for shard in shards], 1)[rank].requires_grad_()
        assert a.shape[1] == 32 * len(torch.arange(90).tensor_split(size)[rank])
        out = tw.matmul_allreduce(a, tw.pack_weight(shards[rank]))
        assert_near(out, x.double() @ decoded(w).t())
        out.sum().backward()
        assert_near(a.grad, shards[rank].dequantize().double().sum(1).expand_as(a))


def test_quantized_collectives():
    @on_ranks(3, "gloo")
    def _(rank, size):
        xs = [normal(6, 2, 45, key=r, dtype=torch.bfloat16) for r in range(size)]
        for name, storage in STORAGE.items():
            rounded = [decoded(quantize(x, name)).float().bfloat16() for x in xs]
            assert torch.equal(tw.quantized_all_gather(xs[rank], storage), torch.cat(rounded))
            parts = torch.cat([x.chunk(size)[rank] for x in rounded])
            assert torch.equal(tw.quantized_all_to_all(xs[rank], storage), parts)
