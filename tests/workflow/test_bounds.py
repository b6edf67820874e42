"""The bounds that `op check` derives pass what is rightly rounded, and fail what is slightly wrong.

The results here are NumPy's, so that any order of summation and any rounding can be tried.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from op_commands import answer, edit
from tileweave.workflow import _cases, _compare, _data
from tileweave.workflow._bounds import Expected
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
DESIGN = """version = 1
name = "f"
summary = ""
inputs = {{ x = "m n: {dtype}", y = "m n: {dtype}" }}
outputs = {{ z = "m _: {dtype}" }}
speed = {{ baselines = ["plain"], target = 1, extents = {{ m = {m}, n = {n} }} }}
tolerance = {{ {tolerance} }}
"""
REFERENCE = """import numpy as np
def prepare(arguments, case):
    x, y = arguments.values()
    {prepare}
def f(x, y):
    bits, x, y = x, x.astype(float), y.astype(float)
    return {formula}
"""
DOT, SOFTMAX = "(x * y).sum(1, keepdims=True)", "np.exp(x) / np.exp(x).sum(1, keepdims=True)"
GRADIENT = f"{SOFTMAX} - (np.arange(x.shape[1]) == 0)"
ROWS_DIFFER = "x *= 10.0 ** case.rng.integers(-8, 8, (case.m, 1))"
MASKED = "np.where(y < 1, -1e30, x / 3)"


def passes(formula, compute, dtype="f32", m=64, n=300, prepare="pass", tolerance=""):
    path = Path(f"f{len(list(Path().iterdir()))}")
    path.mkdir()
    (path / "design.toml").write_text(DESIGN.format(**locals()))
    (path / "reference.py").write_text(REFERENCE.format(**locals()))
    folder = Folder.find(str(path))
    case = _cases.for_speed(folder.design, {}, None)
    x, y = _data.arguments_of(folder, case, 0).values()
    result = compute(x.astype(F32), y.astype(F32)).astype(x.dtype)
    try:
        _compare.compare(folder.design, case, [{"z": result}], Expected(folder, case), {})
    except Failure as failure:
        if failure.kind != "precision":
            raise
        return False
    return True


def plainly(formula):
    return lambda x, y: eval(formula)


def term_by_term(x, y, dtype=F32):
    return np.add.accumulate((x * y).astype(dtype), 1, dtype)[:, -1:]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("1 / (1 + np.exp(-x))", {}),
        ("x * (1 + np.tanh(3 * x))", {}),
        ("x + y", {"n": 20000}),
        ("1e-9 * x * y", {}),
        ("x / 3", {"m": 1, "n": 5}),
        (SOFTMAX, {"n": 20000}),
        (DOT, {"n": 20000}),
        (DOT, {"prepare": ROWS_DIFFER.replace("-8, 8", "-2, 2"), "m": 500}),
        (MASKED.replace("1e30", "6e4"), {}),
        ("x / 3 + y", {"tolerance": "f32 = 4.8e-4"}),
    ],
)
def test_fp32_passes_and_fails_once_it_went_through_fp16(formula, options):
    assert passes(formula, plainly(formula), **options)
    assert not passes(formula, lambda x, y: plainly(formula)(x, y).astype(F16), **options)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("n", [1, 7, 1000, 100000])
def test_the_worst_order_of_summation_passes(dtype, n):
    assert passes(DOT, term_by_term, dtype, m=2000000 // (n + 99), n=n)


def test_large_terms_that_cancel_pass_but_hide_no_small_row():
    assert passes(DOT, term_by_term, m=5000, prepare=ROWS_DIFFER)
    assert not passes(MASKED, lambda x, y: np.where(y < 1, -1e30, x / 3.001))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_missing_small_term_fails(dtype):
    options = {"dtype": dtype, "m": 8, "n": 30000}
    assert passes(GRADIENT, plainly(GRADIENT), **options)
    assert not passes(GRADIENT, plainly(f"0 * x - (np.arange({options['n']}) == 0)"), **options)
    assert not passes("x + 1e-4 * y", plainly("x"), **options)


def test_16_bits_suffice_for_factors_but_not_for_sums():
    formula = f"({SOFTMAX} * y).sum(1, keepdims=True)"

    def weights(x):
        return plainly(SOFTMAX)(x, None).astype(BF16).astype(F32)

    assert passes(formula, lambda x, y: term_by_term(weights(x), y), "bf16", m=5000)
    assert not passes(formula, lambda x, y: term_by_term(weights(x), y, BF16), "bf16", m=5000)


def test_a_rounding_of_the_definition_may_fall_either_way():
    formula = "((x * 1.1 * 0.7).astype(np.float16) * y).sum(1, keepdims=True) / 64"
    assert passes(formula, plainly(formula), m=2000)


def test_a_reference_that_reads_bits_is_not_probed():
    formula = "x * (bits.view(np.int16).reshape(x.shape) > 0)"
    assert passes(formula, plainly("np.maximum(x, 0)"), "f16")
    assert not passes(formula, plainly("np.maximum(x, 1e-4)"), "f16")


def test_a_stated_tolerance_tightens_or_replaces_the_bound():
    assert not passes("x / 3", plainly("x / 3"), tolerance="f32 = 0")
    assert not passes("x / 3", plainly("x / 3"), tolerance="f32 = 1e-9")
    assert passes("x / 3", plainly("(x / 3).astype(F16)"), tolerance="f32 = 1e-3")


def test_through_the_command_in_the_simulator_and_natively(local):
    edit(local / "kernel.py", "tl.exp(-g)", "tl.exp(-g).astype(tl.f16)")
    cases = answer("check", local, "--case=f32-tiny", "--case=f32-medium", status=1)["cases"]
    assert [(each["status"], len(each["ran_on"])) for each in cases] == [("precision", 1)] * 2
