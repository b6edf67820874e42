"""Emitted C++ compiles, against declarations with pto-isa's signatures."""

import re

import pytest

import tileweave.lang as tl
from emitted import errors_in
from programs import Program
from tile_kernels import EXAMPLES, ROOT, tileweave
from tileweave.operators.allgather_matmul.kernel import allgather_matmul
from tileweave.operators.matmul.kernel import matmul
from tileweave.operators.rms_norm.kernel import rms_norm

SOFTMAX = EXAMPLES / "softmax.pto"


def errors_of(text, *flags):
    return errors_in(tileweave("compile", "-", *flags, input=text).stdout)


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.pto")), ids=lambda path: path.name)
def test_the_examples(path, arch):
    text = re.sub(r'pto.target_arch = "\w+"', "", path.read_text())
    assert errors_of(text, f"--pto-arch={arch}") == ""


@pytest.mark.parametrize(
    "name", ["emit", "library-facts", "library-facts-a5", "round-trip", "structure-control-flow"]
)
def test_the_lit_programs(name):
    for text in (ROOT / f"tests/compiler/lit/{name}.pto").read_text().split("// -----"):
        assert errors_of(text) == ""


def test_random_programs():
    for seed in range(12):
        assert errors_of(Program(seed).text()) == "", seed


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize("kernel", [matmul, rms_norm, allgather_matmul], ids=repr)
def test_kernels_of_the_language(kernel, arch):
    assert errors_in(kernel.to_ascend(tl.bf16, tl.bf16, arch=arch)) == ""


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_the_rarer_parts_of_the_language(arch):
    @tl.kernel("m n, m: i32 -> m n!")
    def mixture(x, ids, y, p: float):
        own = tl.scratch((32, 64))
        own[...] = tl.sort(tl.sin(x[:32, :64]) ** (1 - p))[0] + tl.rand(1, tl.arange(64))
        while (own @ own.T).max().item() > 1:
            own[...] /= 2
        print("at", p, own[0])
        tl.atomic_add(y[:, :64], own, ids[:32])
        for dtype in [tl.e4m3, tl.e2m1x2] * (arch == "a5"):
            codes, scales = tl.quantize_mx(x[:32, :128], dtype)
            tl.atomic_max(y[:32, :32], tl.matmul(codes, codes.T, (scales, scales.T)))

    assert errors_in(mixture.to_ascend(tl.f32, tl.i32, arch=arch)) == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (r"TLOAD\((\w+), (\w+)\)", r"TLOAD(\2, \1)"),
        (r"(TROWMAX\(\w+, \w+), \w+\)", r"\1)"),
        ("TSTORE", "TSTORE<AtomicType::AtomicAdd>"),
        ("EVENT_ID0", "EVENT_ID8"),
        ("float, 8, 64", "float, 8, 65"),
    ],
)
def test_the_declarations_refuse_a_wrong_call(right, wrong):
    cpp, changes = re.subn(
        right, wrong, tileweave("compile", SOFTMAX, "--enable-insert-sync").stdout
    )
    assert changes > 0
    assert "error" in errors_in(cpp)
