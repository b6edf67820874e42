"""The weights of quantized checkpoints, one tensor at a time."""

import io
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch

import checkpoints
import tileweave.torch as tw
from checkpoints import Q, random_blocks
from ranks import on_ranks
from references import assert_near, normal
from tileweave.torch._formats import TRAITS

TYPES = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()  # noqa: SIM905


def assert_same_bits(x, y):
    assert torch.equal(x.isnan(), y.isnan())
    assert torch.equal(
        *(each.nan_to_num(0, torch.inf, -torch.inf).view(torch.int32) for each in (x, y))
    )


def reloaded(x):
    torch.save(x, file := io.BytesIO())
    file.seek(0)
    return torch.load(file)


def assert_holds(tensor, values, stored_bytes):
    """As codes, packed, pickled, and in a product."""
    packed = tw.pack_weight(tensor.t())
    for each in (tensor.t(), reloaded(tensor).t(), packed, reloaded(packed)):
        assert_same_bits(each.dequantize().mT.contiguous(), values)
    assert packed.nbytes <= 1.06 * stored_bytes
    if values.isfinite().all():
        x = normal(3, values.shape[1], key=0)
        assert_near(tw.matmul_allreduce(x, packed), x.double() @ values.double().T)
        error = tw.matmul_allreduce(x, packed, activations="q8") - x @ values.T
        assert 0 < error.norm() < 0.01 * (x @ values.T).norm()


def test_any_bytes_of_gguf_have_the_values_that_its_package_gives():
    @on_ranks(1)
    def _(rank, size):
        random = np.random.default_rng(0)
        for name in TYPES:
            for spread in (None, 0.1):
                data = random_blocks(Q[name], (128, 768), random, spread)
                with np.errstate(all="ignore"):
                    values = torch.tensor(gguf.dequantize(data, Q[name]))
                assert_holds(tw.BlockTensor.from_gguf(data, Q[name]), values, data.nbytes)


def test_grouped_integers_and_fp8_have_the_values_of_their_makers():
    @on_ranks(1)
    def _(rank, size):
        def check(tensor, stored, values):
            assert_holds(tensor, values, sum(x.nbytes for x in stored.values()))

        for group_size in (32, 64, 128, 256, 1024):
            stored, values = checkpoints.awq(128, 1024, group_size)
            check(tw.BlockTensor.from_awq(**stored), stored, values)
        for bits, version, shuffled in [(4, 1, True), (4, 2, False), (8, 1, True)]:
            stored, values = checkpoints.gptq(128, 1056, bits, 128, shuffled, version)
            check(tw.BlockTensor.from_gptq(**stored, bits=bits, version=version), stored, values)
        for by_blocks in (True, False):
            stored, values = checkpoints.fp8(192, 1056, by_blocks)
            check(tw.BlockTensor.from_fp8(*stored.values()), stored, values)
        stored, values = checkpoints.fp8(64, 8192)  # As many scales as channels.
        check(tw.BlockTensor.from_fp8(*stored.values()), stored, values)
        for dtype in (torch.bfloat16, torch.float32):
            codes, _, scales, groups, _ = checkpoints.grouped(256, 4096, 4, 32, dtype)
            tensor = tw.BlockTensor.from_groups((codes - 8).char(), scales, None, 4, 32)
            values = (codes - 8) * scales.float()[:, groups]
            assert_holds(tensor, values, codes.numel() // 2 + scales.nbytes)


def test_our_own_blocks_are_gguf_s_and_nearer_than_those_of_its_package():
    @on_ranks(1)
    def _(rank, size):
        w = normal(70, 512, key=0) * normal(70, 1, key=1).exp() / 50
        for name in ("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"):
            packed, kind = tw.pack_weight(w.T, name), Q[name.upper()]
            blocks = packed.__getstate__()["values"].data.numpy()
            assert_same_bits(
                torch.tensor(gguf.dequantize(blocks, kind)), packed.dequantize().T.contiguous()
            )
            plain = Q[
                name.upper().replace("4_K", "4_0").replace("5_K", "5_0").replace("6_K", "5_1")
            ]
            theirs = torch.tensor(gguf.dequantize(gguf.quantize(w.numpy(), plain), plain))
            assert (packed.dequantize().T - w).norm() < (theirs - w).norm(), name


@pytest.mark.parametrize("name", ["Q4_K", "Q8_0"])
def test_operators_take_shards_of_blocks(name):
    data = random_blocks(Q[name], (69, 1280), np.random.default_rng(1), 0.1)

    @on_ranks(3)
    def _(rank, size):
        w, x = tw.BlockTensor.from_gguf(data, name), normal(6, 1280, key=0)
        # Each block of 32 has a largest value of 127, so that q8 holds it exactly.
        x = (x * 30).round().clamp(-127, 127).index_fill(1, torch.arange(0, 1280, 32), 127)
        expected = x.double() @ w.dequantize().double().T
        parts = w.t().tensor_split(size, -2)
        own = x.split([part.shape[0] for part in parts], 1)[rank]
        for activations in ("exact", "q8"):
            options = {"activations": activations}
            assert_near(tw.matmul_allreduce(own, parts[rank], **options), expected)
            scattered = tw.matmul_reduce_scatter(own, parts[rank], **options)
            assert_near(scattered, expected.chunk(size)[rank])
            assert_near(tw.allgather_matmul(x.chunk(size)[rank], w.t(), **options), expected)


def test_what_fits_no_format_is_refused():
    @on_ranks(1)
    def _(rank, size):
        stored, _ = checkpoints.gptq(8, 96)
        shuffled = tw.BlockTensor.from_gptq(**stored, group_size=32)
        bytes_, one = torch.zeros(2, 35, dtype=torch.uint8), torch.ones(2, 1)
        for call, text in [
            (lambda: tw.BlockTensor.from_gguf(bytes_, "IQ2_XS"), "type is IQ2_XS"),
            (lambda: tw.BlockTensor.from_gguf(bytes_, "Q8_0"), "35 bytes; a Q8_0 block has 34"),
            (lambda: tw.BlockTensor.from_gptq(**stored, group_size=64), "g_idx does not give"),
            (lambda: tw.BlockTensor.from_gptq(**stored, bits=3), "3 bits"),
            (lambda: tw.BlockTensor.from_awq(**checkpoints.awq(8, 96, 16)[0]), "no multiple of 32"),
            (lambda: tw.BlockTensor.from_groups(bytes_.char() + 8, one, None, 4, 64), "-8 to 7"),
            (lambda: shuffled.tensor_split(2, 1), "has an activation order"),
            (lambda: tw.matmul_allreduce(shuffled, torch.ones(96, 2)), "only weights can be"),
            (lambda: tw.pack_weight(torch.ones(32, 2), "iq4_nl"), "read but never made"),
            (lambda: tw.pack_weight(torch.ones(32, 2), "q4_k_m"), "must be one of fp32.* q4_k"),
        ]:
            with pytest.raises(RuntimeError, match=text):
                call()


def test_the_manual_has_the_table_of_formats():
    def row(name, each):
        size = each.block // each.groups or "all"
        bits = each.bits + (8 * each.record_bytes / each.block if each.block else 0)
        uses = ["weights"] * each.for_weights + ["activations"] * each.for_activations
        marks = [
            "yes" if x else "" for x in (each.has_offset, each.is_made, each.has_integer_codes)
        ]
        return f"| `{name}` | {bits:.3g} | {size} | {' | '.join(marks)} | {', '.join(uses)} |"

    named = {
        re.sub(r"(g\d+)_[bf][fp]16", r"\1_fp16", n): x for n, x in TRAITS.items() if x.is_quantized
    }
    rows = [row(name, each) for name, each in named.items() if not name.endswith("_fp32")]
    page = (Path(__file__).parents[2] / "docs/quantization.md").read_text()
    assert "\n".join(rows) in page, "\n".join(rows)
