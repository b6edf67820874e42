"""Each family of ops in the simulator, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tile_kernels import BF16, E4M3, E5M2, Kernel, apply

SHAPE = (5, 21)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def floats(rng, shape=SHAPE, dtype=np.float32, low=-4):
    return rng.uniform(low, 4, shape).astype(dtype)


def assert_rounded(got, exact):
    """Within one rounding of a float64 result."""
    assert_allclose(got.astype(float), exact, rtol=float(ml_dtypes.finfo(got.dtype).eps), atol=1e-7)


UNARY = {
    "tabs": np.abs,
    "tneg": np.negative,
    "texp": np.exp,
    "tlog": np.log,
    "tsqrt": np.sqrt,
    "trsqrt": lambda x: x**-0.5,
    "trecip": np.reciprocal,
    "trelu": lambda x: np.maximum(x, 0),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}
BITWISE = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", UNARY)
def test_unary(tmp_path, rng, op, dtype):
    x = floats(rng, dtype=dtype, low=0.1 if "sqrt" in op or op == "tlog" else -4)
    assert_rounded(apply(tmp_path, op, [x], SHAPE, dtype), UNARY[op](x.astype(float)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", BINARY)
def test_binary_rounds_as_numpy_does(tmp_path, rng, name, dtype):
    function = BINARY[name]
    x, y, k = floats(rng, dtype=dtype), floats(rng, dtype=dtype), dtype(-1.5)
    assert_array_equal(apply(tmp_path, f"t{name}", [x, y], SHAPE, dtype, "a5"), function(x, y))
    assert_array_equal(apply(tmp_path, f"t{name}s", [x, k], SHAPE, dtype, "a5"), function(x, k))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("op", "function"), [("trem", np.remainder), ("tfmod", np.fmod)])
def test_remainders_are_as_good_as_their_dividend(tmp_path, rng, op, function, dtype):
    x, y, k = floats(rng, dtype=dtype), floats(rng, dtype=dtype), dtype(-1.5)
    for name, divisor in [(op, y), (f"{op}s", k)]:
        got = apply(tmp_path, name, [x, divisor], SHAPE, dtype, "a5")
        bound = 2 * np.spacing(np.abs(x) + np.abs(divisor))
        assert (np.abs(got - function(x, divisor)) <= bound).all()


def test_bf16_arithmetic(tmp_path, rng):
    x, y = floats(rng, dtype=BF16), floats(rng, dtype=BF16)
    assert_array_equal(apply(tmp_path, "tadd", [x, y], SHAPE, BF16, "a5"), x + y)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32])
@pytest.mark.parametrize("name", [*BITWISE, "add", "mul"])
def test_integers_wrap(tmp_path, rng, name, dtype):
    limits = np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, SHAPE, dtype)
    y = rng.integers(0, 15 if name.startswith("sh") else limits.max, SHAPE, dtype)
    function = (BITWISE | BINARY)[name]
    assert_array_equal(apply(tmp_path, f"t{name}", [x, y], SHAPE, dtype), function(x, y))
    assert_array_equal(apply(tmp_path, f"t{name}s", [x, dtype(3)], SHAPE, dtype), function(x, 3))


@pytest.mark.parametrize(
    ("op", "order", "function"),
    [
        ("tdivs", "kx", lambda k, x: k / x),
        ("tlrelu", "xk", lambda x, k: np.where(x > 0, x, x * k)),
        ("tprelu", "xy", lambda x, y: np.where(x > 0, x, x * y)),
        ("taddrelu", "xy", lambda x, y: np.maximum(x + y, 0)),
        ("tpow", "py", np.power),
        ("tpows", "pk", np.power),
        ("taddc", "xyp", lambda x, y, z: x + y + z),
        ("tsubc", "xyp", lambda x, y, z: x - y + z),
        ("taddsc", "xky", lambda x, k, z: x + k + z),
        ("tsubsc", "xky", lambda x, k, z: x - k + z),
        ("texpands", "k", lambda k: np.full(SHAPE, k)),
    ],
)
def test_other_elementwise(tmp_path, rng, op, order, function):
    values = {"x": floats(rng), "y": floats(rng), "p": floats(rng, low=0.5), "k": np.float32(0.25)}
    inputs = [values[letter] for letter in order]
    got = apply(tmp_path, op, inputs, SHAPE, np.float32)
    exact = function(*(x.astype(float) for x in inputs))
    if op in ("tpow", "tpows"):
        # The logarithm and its product are rounded, and the product is below 6.
        assert_allclose(got, exact, rtol=7 * np.finfo(np.float32).eps)
    else:
        assert_rounded(got, exact)


def test_axpy_and_not(tmp_path, rng):
    x, y, bits = floats(rng), floats(rng), rng.integers(-99, 99, SHAPE, np.int16)
    kernel = Kernel()
    total = kernel.load(y)
    kernel.op("taxpy", [kernel.load(x), kernel.constant(2.0, "f32")], [total])
    position = kernel.store(total, SHAPE, np.float32)
    assert_array_equal(kernel.run(tmp_path)[position], y + 2 * x)
    assert_array_equal(apply(tmp_path, "tnot", [bits], SHAPE, np.int16), ~bits)


@pytest.mark.parametrize("name", ["add", "mul", "max", "min"])
def test_partial(tmp_path, rng, name):
    x, y = floats(rng), floats(rng, (3, 21))
    expected = np.vstack([BINARY[name](x[:3], y), x[3:]])
    assert_array_equal(apply(tmp_path, f"tpart{name}", [x, y], SHAPE, np.float32), expected)


def test_partial_argmax(tmp_path, rng):
    x, y = floats(rng), floats(rng)
    i, j = rng.integers(0, 99, (2, *SHAPE), np.int32)
    kernel = Kernel()
    best, index = kernel.tile(SHAPE, np.float32), kernel.tile(SHAPE, np.int32)
    kernel.op("tpartargmax", [kernel.load(a) for a in (x, y, i, j)], [best, index])
    position = kernel.store(index, SHAPE, np.int32)
    assert_array_equal(kernel.run(tmp_path)[position], np.where(x > y, i, j))


@pytest.mark.parametrize("mode", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_compare_and_select(tmp_path, rng, mode):
    x, y = rng.integers(0, 3, (2, *SHAPE)).astype(np.float32)
    holds = getattr(x, f"__{mode}__")(y)
    kernel = Kernel()
    a, b = kernel.load(x), kernel.load(y)
    mask, chosen = kernel.tile((5, 3), np.uint8), kernel.tile(SHAPE, np.float32)
    kernel.op("tcmp", [a, b], [mask], inside=f"{{cmpMode = #pto<cmp {mode}>}}")
    kernel.op("tsel", [mask, a, b], [chosen])
    positions = kernel.store(mask, (5, 3), np.uint8), kernel.store(chosen, SHAPE, np.float32)
    outputs = kernel.run(tmp_path)
    assert_array_equal(outputs[positions[0]], np.packbits(holds, axis=1, bitorder="little"))
    assert_array_equal(outputs[positions[1]], np.where(holds, x, y))


@pytest.mark.parametrize(("axis", "word"), [(1, "row"), (0, "col")])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin"])
def test_reductions(tmp_path, rng, name, axis, word):
    x = floats(rng, low=0.5)
    expected = getattr(np, name)(x.astype(float), axis=axis, keepdims=True)
    dtype = np.int32 if "arg" in name else np.float32
    got = apply(tmp_path, f"t{word}{name}", [x], expected.shape, dtype)
    assert_allclose(got, expected, rtol=2**-23)


@pytest.mark.parametrize(("shape", "word"), [((5, 1), "row"), ((1, 21), "col")])
@pytest.mark.parametrize("name", [*BINARY, "expdif", ""])
def test_broadcasts(tmp_path, rng, name, shape, word):
    x, line = floats(rng), floats(rng, shape)
    function = {**BINARY, "expdif": lambda x, y: np.exp(x - y), "": lambda x, y: 0 * x + y}[name]
    got = apply(tmp_path, f"t{word}expand{name}", [x, line] if name else [line], SHAPE, np.float32)
    assert_rounded(got, function(x.astype(float), line.astype(float)))


@pytest.mark.parametrize("dtype", [np.float16, BF16, E4M3, E5M2])
def test_narrowing_rounds_to_nearest_even(tmp_path, rng, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    exact = np.sort(codes[np.isfinite(codes)])
    ties = exact[1:] / 2 + exact[:-1] / 2
    wide = (rng.standard_normal(256) * 10.0 ** rng.uniform(-9, 6, 256)).astype(np.float32)
    x = np.resize(np.concatenate([exact, ties, wide]), (8, 96))
    got = apply(tmp_path, "tcvt", [x], x.shape, dtype, "a5")
    with np.errstate(over="ignore", invalid="ignore"):
        expected = x.astype(dtype).astype(np.float32)
    assert_array_equal(got.astype(np.float32), expected)
    assert_array_equal(apply(tmp_path, "tcvt", [got], x.shape, np.float32, "a5"), expected)


@pytest.mark.parametrize(
    ("mode", "function"),
    [
        ("RINT", np.rint),
        ("ROUND", lambda x: np.trunc(x + np.copysign(0.5, x))),
        ("FLOOR", np.floor),
        ("CEIL", np.ceil),
        ("TRUNC", np.trunc),
    ],
)
def test_rounding_modes(tmp_path, mode, function):
    x = np.arange(-32, 32, dtype=np.float32).reshape(4, 16) / 4
    inside = f"{{rmode = #pto<round_mode {mode}>}}"
    assert_array_equal(apply(tmp_path, "tcvt", [x], x.shape, np.int32, inside=inside), function(x))
    # FP16 has steps of 1 from 1,024 on.
    far = x + np.copysign(1500, x).astype(np.float32)
    got = apply(tmp_path, "tcvt", [far], x.shape, np.float16, inside=inside)
    assert_array_equal(got, function(far))


def test_saturation(tmp_path):
    x = np.linspace(-400, 400, 64).round().astype(np.float16).reshape(2, 32)
    inside = "{satmode = #pto<saturation_mode ON>}"
    assert_array_equal(
        apply(tmp_path, "tcvt", [x], x.shape, np.int8, inside=inside), x.clip(-128, 127)
    )


def test_quantize_and_back(tmp_path, rng):
    x, scale, zero = floats(rng), floats(rng, (5, 1), low=1) * 20, np.full((5, 1), 3, np.float32)
    attributes = "{quant_type = #pto<quant_type INT8_SYM>}"
    codes = apply(tmp_path, "tquant", [x, scale], SHAPE, np.int8, attributes=attributes)
    assert_array_equal(codes, np.rint(x * scale).clip(-128, 127))
    back = apply(tmp_path, "tdequant", [codes, scale, zero], SHAPE, np.float32)
    assert_array_equal(back, (codes - zero) * scale)


def test_mx_quantization(tmp_path, rng):
    x = (floats(rng, (8, 128)) * 2.0 ** rng.integers(-20, 20, (8, 1))).astype(np.float32)
    kernel = Kernel("a5")
    codes, exponents = kernel.tile(x.shape, np.int8), kernel.tile((1, 32), np.uint8)
    others = [kernel.tile((1, 32), np.float32, storage=(1, 64)) for _ in range(2)]
    attributes = "{quant_type = #pto<quant_type MXFP8>}"
    kernel.op("tquant.mx", [kernel.load(x)], [codes, exponents, *others], attributes)
    positions = kernel.store(codes, x.shape, np.int8), kernel.store(exponents, (1, 32), np.uint8)
    outputs = kernel.run(tmp_path)
    groups = x.reshape(-1, 32)
    power = np.floor(np.log2(np.abs(groups).max(axis=1, keepdims=True))) - 8
    assert_array_equal(outputs[positions[1]].ravel(), power.ravel() + 127)
    expected = (groups / 2.0**power).clip(-448, 448).astype(E4M3)
    assert_array_equal(outputs[positions[0]].ravel(), expected.view(np.int8).ravel())


def to_cube(kernel, array, space, **options):
    staged = kernel.load(array, space="mat", **options)
    tile = kernel.tile(array.shape, array.dtype, space, **options)
    kernel.op("tmov", [staged], [tile])
    return tile


@pytest.mark.parametrize(
    ("dtype", "arch"),
    [(np.float32, "a3"), (np.float16, "a3"), (BF16, "a5"), (np.int8, "a3"), (E4M3, "a5")],
)
def test_matmul(tmp_path, rng, dtype, arch):
    a, b = (rng.integers(-8, 8, shape).astype(dtype) for shape in [(19, 45), (45, 27)])
    wide = np.int32 if dtype == np.int8 else np.float32
    kernel = Kernel(arch)
    factors = [to_cube(kernel, a, "left"), to_cube(kernel, b, "right")]
    total = kernel.tile((19, 27), wide, "acc")
    kernel.op("tmatmul", factors, [total])
    kernel.op("tmatmul.acc", [total, *factors], [total])
    plain = kernel.store(total, (19, 27), wide)
    rectified = kernel.store(
        total, (19, 27), wide, attributes="{reluPreMode = #pto<relu_pre_mode normal_relu>}"
    )
    outputs = kernel.run(tmp_path)
    expected = 2 * a.astype(float) @ b.astype(float)
    assert_array_equal(outputs[plain], expected)
    assert_array_equal(outputs[rectified], np.maximum(expected, 0))


def test_gemv_with_bias(tmp_path, rng):
    a, b, bias = (floats(rng, shape).round() for shape in [(1, 32), (32, 16), (1, 16)])
    kernel = Kernel()
    row = to_cube(kernel, bias, "bias", storage=(1, 16), layout="")
    total = kernel.tile((1, 16), np.float32, "acc")
    kernel.op("tgemv.bias", [to_cube(kernel, a, "left"), to_cube(kernel, b, "right"), row], [total])
    position = kernel.store(total, (1, 16), np.float32)
    assert_array_equal(kernel.run(tmp_path)[position], a @ b + bias)


def test_mx_matmul(tmp_path, rng):
    a, b = (rng.integers(-8, 8, shape).astype(E4M3) for shape in [(32, 64), (64, 32)])
    sa, sb = (rng.integers(125, 130, shape, np.uint8) for shape in [(32, 2), (2, 32)])
    kernel = Kernel("a5")

    def scales(array, order):
        layout = f", blayout={order}, slayout={order}, fractal=32"
        return to_cube(
            kernel, array, "scaling", storage=array.shape, name="!pto.f8E8M0", layout=layout
        )

    total = kernel.tile((32, 32), np.float32, "acc")
    left, right = to_cube(kernel, a, "left"), to_cube(kernel, b, "right")
    kernel.op(
        "tmatmul.mx", [left, scales(sa, "row_major"), right, scales(sb, "col_major")], [total]
    )
    position = kernel.store(total, (32, 32), np.float32)
    expected = (a.astype(float) * 2.0 ** (sa - 127.0).repeat(32, 1)) @ (
        b.astype(float) * 2.0 ** (sb - 127.0).repeat(32, 0)
    )
    assert_array_equal(kernel.run(tmp_path)[position], expected)


def test_extract_insert_and_pad(tmp_path, rng):
    x, y = floats(rng, (8, 32)), floats(rng, (8, 32))
    kernel = Kernel()
    part, whole = kernel.tile((3, 8), np.float32), kernel.load(y)
    padded = kernel.tile((4, 16), np.float32, extra=", pad=3")
    kernel.op("textract", [kernel.load(x), kernel.constant(2), kernel.constant(8)], [part])
    kernel.op("tinsert", [part, kernel.constant(5), kernel.constant(16)], [whole])
    kernel.op("tfillpad", [part], [padded])
    positions = kernel.store(whole, y.shape, np.float32), kernel.store(padded, (4, 16), np.float32)
    outputs = kernel.run(tmp_path)
    expected = y.copy()
    expected[5:, 16:24] = x[2:5, 8:16]
    assert_array_equal(outputs[positions[0]], expected)
    assert_array_equal(
        outputs[positions[1]], np.pad(x[2:5, 8:16], ((0, 1), (0, 8)), constant_values=-np.inf)
    )


def test_an_atomic_store_adds(tmp_path, rng):
    x, y = floats(rng), floats(rng)
    kernel = Kernel()
    kernel.op(
        "tstore",
        [kernel.load(x)],
        [kernel.tensor(y)],
        "{atomicType = #pto<atomic_type atomic_add>}",
    )
    assert_array_equal(kernel.run(tmp_path)[1], x + y)


def test_generators(tmp_path):
    start = [np.int32(5)]
    assert_array_equal(apply(tmp_path, "tci", start, (1, 21), np.int32)[0], 5 + np.arange(21))
    down = apply(tmp_path, "tci", start, (1, 21), np.int32, attributes="{descending = true}")
    assert_array_equal(down[0], 5 - np.arange(21))
    assert_array_equal(apply(tmp_path, "ttri", start, SHAPE, np.float32), np.tri(*SHAPE, 5))
    # The first known answer of Random123, for a key and a counter of zeros.
    words = apply(tmp_path, "trandom", [np.int32(0)] * 6, (2, 256), np.uint32, "a5")
    assert list(words[0, :4]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_transpose_and_concat(tmp_path, rng):
    x, y = floats(rng, (8, 16)), floats(rng, (8, 24))
    assert_array_equal(apply(tmp_path, "ttrans", [x], (16, 8), np.float32), x.T)
    assert_array_equal(apply(tmp_path, "tconcat", [x, y], (8, 40), np.float32), np.hstack([x, y]))


def test_gather_and_scatter(tmp_path, rng):
    x = floats(rng, (4, 32))
    order = rng.permutation(128).astype(np.int32).reshape(4, 32)
    picked = apply(tmp_path, "tgather", [x, order], x.shape, np.float32)
    assert_array_equal(picked, x.ravel()[order])
    assert_array_equal(apply(tmp_path, "tscatter", [picked, order], x.shape, np.float32), x)
    odd = ", {maskPattern = #pto.mask_pattern<P1010>}"
    assert_array_equal(apply(tmp_path, "tgather", [x], (4, 16), np.float32, inside=odd), x[:, 1::2])
    spread = apply(tmp_path, "tscatter", [x], (4, 64), np.float32, inside=odd, after=', "row"')
    assert_array_equal(spread, np.stack([0 * x, x], axis=2).reshape(4, 64))
    blocks = rng.permutation(16).astype(np.uint32).reshape(4, 4)
    got = apply(tmp_path, "tgatherb", [x, 32 * blocks], x.shape, np.float32, "a5")
    assert_array_equal(got, x.reshape(16, 8)[blocks].reshape(4, 32))


def test_global_gather_and_scatter(tmp_path, rng):
    table, rows = floats(rng, (20, 16)), rng.permutation(20)[None, :8].astype(np.int32)
    kernel = Kernel("a5")
    indices, picked = kernel.load(rows), kernel.tile((8, 16), np.float32)
    by_row = "{coalesce = #pto<coalesce row>}"
    kernel.op("mgather", [kernel.tensor(table), indices], [picked], by_row)
    kernel.op("mscatter", [picked, indices], [kernel.tensor(0 * table)], by_row)
    assert_array_equal(kernel.run(tmp_path)[2], table * np.isin(np.arange(20), rows)[:, None])


def test_sort_and_merge(tmp_path, rng):
    x, indices = floats(rng, (1, 128)), np.arange(128, dtype=np.uint32)[None]
    runs = apply(tmp_path, "tsort32", [x, indices], (1, 256), np.float32)
    assert_array_equal(runs[0, ::2].reshape(4, 32), -np.sort(-x.reshape(4, 32)))
    merged = apply(tmp_path, "tmrgsort", [runs, np.int32(64)], (1, 256), np.float32)
    assert_array_equal(merged[0, 1::2].view(np.uint32), np.argsort(-x[0]))


def test_histogram(tmp_path, rng):
    x = rng.integers(0, 1 << 16, (2, 64), np.uint16)
    got = apply(tmp_path, "thistogram", [x, np.zeros((2, 1), np.uint8)], (2, 256), np.uint32, "a5")
    assert_array_equal(got, [np.bincount(row >> 8, minlength=256).cumsum() for row in x])


def test_tiles_alias_by_address(tmp_path, rng):
    x = floats(rng, (4, 16))
    kernel = Kernel()
    tile = kernel.load(x)
    kind = "!pto.tile_buf<vec, 2x32xi32>"
    bits = kernel.define(f"pto.treshape {tile}", kind, f"{kernel.types[tile]} -> {kind}")
    position = kernel.store(bits, (2, 32), np.int32)
    assert_array_equal(kernel.run(tmp_path)[position], x.view(np.int32).reshape(2, 32))
