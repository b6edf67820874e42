"""Tile ops run natively, as linalg, and lowered to VPTO, against NumPy."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from back_ends import lower, run_command, run_linalg, run_lowered, run_natively
from programs import Program
from tile_kernels import BF16, EXAMPLES, Kernel, tileweave

ALL = pytest.mark.parametrize("run", [run_natively, run_linalg, run_lowered])
ON_A_CPU = pytest.mark.parametrize("run", [run_natively, run_linalg])
SOFTMAX = (EXAMPLES / "softmax.pto").read_text().replace("@softmax", "@kernel")
SOFTMAX = re.sub(
    r"(?s)func.func.*", r'module attributes {pto.target_arch = "a5"} {\n\g<0>}', SOFTMAX
)
SHAPE = (5, 85)


def floats(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).uniform(-4, 4, shape).astype(np.float32)


class Checked(Kernel):
    """Stores each result, and remembers what it must be."""

    def __init__(self):
        super().__init__("a5")
        self.expected = {}

    def gives(self, op, inputs, expected, **options):
        tile = self.tile(expected.shape, expected.dtype)
        self.op(op, inputs, [tile], **options)
        self.expected[self.store(tile, expected.shape, expected.dtype)] = op, expected
        return tile

    def check(self, run, folder, tolerance=0):
        outputs = run(folder, self.text(), self.arguments)
        for position, (op, expected) in self.expected.items():
            got, wanted = outputs[position].astype(float), expected.astype(float)
            assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=op)


@ALL
def test_arithmetic_broadcasts_and_reductions(tmp_path, run):
    x, y, column, row = floats(), floats(seed=1), floats((5, 1)), floats((1, 85))
    k = Checked()
    a, b, by_row, by_column = map(k.load, (x, y, column, row))
    product = k.gives("tmul", [a, b], x * y)
    size = k.gives("tabs", [product], abs(x * y))
    k.gives("trsqrt", [size], abs(x * y) ** -0.5)
    k.gives("tdivs", [k.constant(2.0, "f32"), a], 2 / x)
    k.gives("texp", [a], np.exp(x))
    k.gives("trowexpandsub", [a, by_row], x - column)
    k.gives("tcolexpandmul", [a, by_column], x * row)
    k.gives("trowsum", [product], (x * y).sum(1, keepdims=True))
    k.gives("trowmax", [a], x.max(1, keepdims=True))
    k.gives("tcolmin", [a], x.min(0, keepdims=True))
    k.check(run, tmp_path, 2e-5)


@ALL
def test_integers_and_rearrangement(tmp_path, run):
    rng = np.random.default_rng(0)
    x, counts = rng.integers(-9999, 9999, SHAPE, np.int16), rng.integers(0, 15, SHAPE, np.int16)
    table, picks = floats((8, 16)), rng.integers(0, 128, (3, 21), np.int32)
    k = Checked()
    a, source = k.load(x), k.load(table)
    k.gives("tmul", [a, a], x * x)
    k.gives("tshr", [a, k.load(counts)], x >> counts)
    k.gives(
        "tci",
        [k.constant(7, "i32")],
        np.int32([range(7, -14, -1)]),
        attributes="{descending = true}",
    )
    k.gives("tgather", [source, k.load(picks)], table.ravel()[picks])
    k.gives("ttrans", [source], table.T.copy())
    k.gives("tconcat", [source, source], np.hstack([table, table]))
    k.check(run, tmp_path)


@ALL
def test_each_way_of_rounding(tmp_path, run):
    x = np.float32([[0.5, 1.5, 2.5, -0.5, -2.5, 2.4, -2.6, 3e9, -3e9]])
    # Between two BF16 values: at the tie, and on each side of it.
    step = 2.0**-7
    fine = np.float32([[1 + step / 2, 1 + step / 4, -1 - step / 2, 1 + 0.75 * step] * 4])
    k = Checked()
    whole, close = k.load(x), k.load(fine)
    for mode, function in {
        "RINT": np.rint,
        "ROUND": lambda v: np.trunc(v + np.copysign(0.5, v)),
        "FLOOR": np.floor,
        "CEIL": np.ceil,
        "TRUNC": np.trunc,
    }.items():
        inside = f"{{rmode = #pto<round_mode {mode}>}}"
        k.gives(
            "tcvt",
            [whole],
            function(x.astype(float)).clip(-(2**31), 2**31 - 1).astype(np.int32),
            inside=inside,
        )
        k.gives(
            "tcvt",
            [close],
            (function(fine.astype(float) / step) * step).astype(BF16),
            inside=inside,
        )
    k.check(run, tmp_path)


@ON_A_CPU
@pytest.mark.parametrize(("dtype", "total"), [(np.float16, np.float32), (np.int8, np.int32)])
def test_a_ragged_product_through_tiles_in_boxes(tmp_path, run, dtype, total):
    a, b = floats((19, 70)).round().astype(dtype), floats((70, 37), 1).round().astype(dtype)
    k = Kernel("a5")
    left, right, sums = (
        k.tile(a.shape, dtype, "left"),
        k.tile(b.shape, dtype, "right"),
        k.tile((19, 37), total, "acc", storage=(32, 64 if dtype is np.int8 else 48)),
    )
    k.op("tmov", [k.load(a, space="mat")], [left])
    k.op("tmov", [k.load(b, space="mat")], [right])
    k.op("tmatmul", [left, right], [sums])
    k.op("tmatmul.acc", [sums, left, right], [sums])
    position = k.store(sums, (19, 37), total)
    assert_array_equal(run(tmp_path, k.text(), k.arguments)[position], 2 * (a.astype(total) @ b))


@ALL
@pytest.mark.parametrize("rows", [0, 21])
def test_the_softmax_example(tmp_path, run, rows):
    x = floats((22, 64))
    out = run(tmp_path, SOFTMAX, [x, np.zeros_like(x), rows])[1]
    assert_allclose(out[:rows], (np.exp(x) / np.exp(x).sum(1, keepdims=True))[:rows], rtol=1e-5)
    assert not out[rows:].any()


@ALL
@pytest.mark.parametrize(
    "seeds", [range(1, 4), pytest.param(range(4, 120), marks=pytest.mark.slow)], ids=str
)
def test_random_programs(tmp_path, run, seeds):
    """Those of each fourth seed pass one array twice."""
    for seed in (each for each in seeds if each % 4):
        program = Program(seed)
        outputs = run(tmp_path, program.text().replace('"a3"', '"a5"'), program.kernel.arguments)
        for position, expected in enumerate(program.expected()):
            assert_array_equal(outputs[position], expected, f"seed {seed}")


def test_fusion_stores_only_what_is_read_later(tmp_path):
    x, y = floats(), floats(seed=1)
    k = Checked()
    a, b, product, shifted = k.load(x), k.load(y), *(k.tile(SHAPE, np.float32) for _ in "ab")
    k.op("tmul", [a, b], [product])
    k.op("tadd", [product, a], [shifted])
    k.gives("trowmax", [shifted], (x * y + x).max(1, keepdims=True))

    def moves(*flags):
        text = lower(k.text(), *flags).stdout
        return [text.count(f"pto.{op} ") for op in ("vecscope", "vlds", "vsts")]

    assert (moves(), moves("--enable-op-fusion")) == ([3, 5, 3], [1, 2, 1])
    k.check(run_lowered, tmp_path)


def test_an_op_without_a_lowering_stays_and_says_so(tmp_path):
    k, x = Checked(), floats()
    k.gives(
        "tneg",
        [k.gives("tpartmax", [k.load(x), k.load(-x[:2])], np.vstack([abs(x[:2]), x[2:]]))],
        -np.vstack([abs(x[:2]), x[2:]]),
    )
    lowered = lower(k.text())
    assert re.findall(r"warning: (\S+) stays at the tile level", lowered.stderr) == ["pto.tpartmax"]
    k.check(
        lambda folder, _, given: run_command(
            folder, "sim", lowered.stdout, given, "--pto-level=level3"
        ),
        tmp_path,
    )
    refused = tileweave("compile", "-", "--emit-linalg", input=k.text(), status=1)
    assert "pto.tpartmax: it runs only in the simulator and on an NPU" in refused.stderr


def test_linalg_has_only_upstream_dialects():
    text = tileweave("compile", EXAMPLES / "softmax.pto", "--emit-linalg").stdout
    assert set(re.findall(r"\b([a-z]+)\.[a-z]", re.sub('"line.*', "", text))) == {
        "arith",
        "func",
        "linalg",
        "math",
        "memref",
        "scf",
        "cf",
    }


def test_a_native_run_makes_its_output_and_never_leaves_an_array(tmp_path):
    np.save(tmp_path / "x.npy", floats((21, 64)))
    words = ["run", EXAMPLES / "softmax.pto", "--arg=0=x.npy", "--out=1=y.npy"]
    said = tileweave(*words, "--arg=2=22", cwd=tmp_path, status=1).stderr
    assert said.endswith(".pto:30:5: error: pto.tload: out-of-bounds: it leaves argument 0\n")
    assert said.count("error") == 1
    assert not (tmp_path / "y.npy").exists()
    assert json.loads(tileweave(*words, "--arg=2=21", "--json", cwd=tmp_path).stdout)["ok"]
    assert_allclose(np.load(tmp_path / "y.npy").sum(1), np.ones(21), rtol=1e-6)


def test_blocks_run_natively_and_add_atomically(tmp_path):
    x, k = floats((7, 16)).round(), Kernel()
    row = k.define(
        "arith.index_cast " + k.define("pto.get_block_idx", "i64"), "index", "i64 to index"
    )
    k.lines[0] = k.lines[0].removesuffix(" : i64")
    tile = k.tile((1, 16), np.float32)
    k.op("tload", [k.window(k.tensor(x), [row, 0], (1, 16))], [tile])
    position = k.store(
        tile, (1, 16), np.float32, attributes="{atomicType = #pto<atomic_type atomic_add>}"
    )
    assert_array_equal(
        run_command(tmp_path, "run", k.text(), k.arguments, "--blocks=7")[position][0], x.sum(0)
    )


@pytest.mark.parametrize(("width", "left"), [(21, 13), (5, 0), (32, 16)])
def test_a_subset_has_valid_what_its_source_has(tmp_path, width, left):
    x, k = floats((4, 32)), Kernel("a5")
    whole, part = (f"!pto.tile_buf<vec, 4x{n}xf32, valid=4x?>" for n in (32, 16))
    valid, source = k.argument(width, "index"), k.tensor(x)
    tile = k.define(f"pto.alloc_tile valid_col = {valid}", whole)
    k.op("tload", [k.window(source, [0, 0], (4, 32))], [tile])
    subset = k.define(f"pto.subset {tile}[{k.indices([0, 8])}] sizes [4, 16]", part, whole)
    position = k.store(subset, (4, 16), np.float32)
    expected = np.pad(x[:, 8 : 8 + left], [(0, 0), (0, 16 - left)])
    assert_array_equal(k.run(tmp_path)[position], expected)
    assert_array_equal(run_natively(tmp_path, k.text(), k.arguments)[position], expected)
    assert "GetValidCol" in tileweave("compile", "-", input=k.text()).stdout


@ALL
def test_conversions_at_and_beyond_the_limits(tmp_path, run):
    x = np.float32([[np.nan, np.inf, -np.inf, 1e10, -7e4, 40000, -7, 0.5] * 2])
    with np.errstate(over="ignore"):
        halves = x.astype(np.float16)
    k, saturating = Checked(), "{satmode = #pto<saturation_mode ON>}"
    wide, narrow = k.load(x), k.load(halves)
    k.gives("tcvt", [wide], x.clip(-65504, 65504).astype(np.float16), inside=saturating)
    k.gives("tcvt", [wide], halves)
    whole = np.nan_to_num(halves.astype(float)).clip(-(2**31), 2**31 - 1).round()
    k.gives("tcvt", [narrow], whole.astype(np.int32))
    large = np.float32([[1e10, -1e10, 40000, -70000] * 4])
    k.gives("tcvt", [k.load(large)], large.astype(np.int64).astype(np.int16))
    k.check(run, tmp_path)


@ON_A_CPU
@pytest.mark.parametrize("way", ["call", "select", "loop"])
def test_resizing_a_handle_leaves_the_one_that_it_came_from(tmp_path, run, way):
    x, k, kind = floats((8, 64)), Kernel("a5"), "!pto.tile_buf<vec, 8x64xf32, valid=?x?>"
    zero, four, eight, wide = map(k.constant, (0, 4, 8, 64))
    tile = k.define(f"pto.alloc_tile valid_row = {eight} valid_col = {wide}", kind)
    k.op("tload", [k.tensor(x)], [tile])
    shrink = f"pto.set_validshape %t, {four}, {four} : {kind}"
    k.lines.append(
        {
            "call": f"func.call @shrink({tile}, {four}) : ({kind}, index) -> ()",
            "select": f"%yes = arith.cmpi eq, {k.argument(4, 'index')}, {four} : index\n"
            f"%t = arith.select %yes, {tile}, {tile} : {kind}\n{shrink}",
            "loop": f"%r = scf.for %i = {zero} to {eight} step {four} iter_args(%t = {tile}) "
            f"-> {kind} {{\n{shrink}\nscf.yield %t : {kind} }}",
        }[way]
    )
    k.op("tneg", [tile], [tile])
    k.lines.append(f"pto.set_validshape {tile}, {eight}, {wide} : {kind}")
    position = k.store(tile, x.shape, x.dtype)
    helper = f"func.func private @shrink(%t: {kind}, {four}: index) {{\n{shrink}\nreturn }}\n"
    text = k.text().replace("func.func", helper * (way == "call") + "func.func")
    assert_array_equal(run(tmp_path, text, k.arguments)[position], -x)


def rows_of(k, tile, first, count):
    kind = f"!pto.tile_buf<vec, {count}x64xf32>"
    view = f"pto.subview {tile}[{k.indices([first, 0])}] sizes [{count}, 64]"
    return k.define(view, kind, f"{k.types[tile]} -> {kind}")


@ALL
def test_a_tile_less_its_own_first_row(tmp_path, run):
    k, x = Kernel("a5"), floats((9, 64))
    tile = k.load(x)
    k.op("tcolexpandsub", [tile, rows_of(k, tile, 0, 1)], [tile])
    position = k.store(tile, x.shape, x.dtype)
    assert_array_equal(run(tmp_path, k.text(), k.arguments)[position], x - x[0])


@pytest.mark.parametrize(("read", "written", "races"), [(0, 1, True), (1, 0, False)])
def test_a_move_must_not_write_over_what_it_has_yet_to_read(read, written, races):
    k = Kernel("a5")
    tile = k.load(floats((9, 64)))
    k.op("tmov", [rows_of(k, tile, read, 8)], [rows_of(k, tile, written, 8)])
    k.store(tile, (9, 64), np.float32)
    said = tileweave("sim", "-", "--enable-insert-sync", input=k.text(), status=int(races)).stderr
    assert ("that it has yet to read" in said) == races


def test_linalg_never_leaves_an_array(tmp_path):
    (tmp_path / "k.pto").write_text(SOFTMAX)
    program = (
        "import sys, pathlib, numpy as np, back_ends; path = pathlib.Path(sys.argv[1]);"
        "x = np.zeros((21, 64), 'f');"
        "back_ends.run_linalg(path.parent, path.read_text(), [x, x, 22])"
    )
    words = [sys.executable, "-u", "-c", program, tmp_path / "k.pto"]
    result = subprocess.run(words, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.returncode == -signal.SIGABRT
    assert "pto.tload: out-of-bounds: it leaves argument 0" in result.stdout


@ON_A_CPU
def test_unsigned_integers_keep_their_order(tmp_path, run):
    x, y = np.random.default_rng(0).integers(1, 2**32, (2, 3, 16), np.uint32)
    k = Checked()
    a, b = k.load(x), k.load(y)
    k.gives("tmax", [a, b], np.maximum(x, y))
    k.gives("tdiv", [a, b], x // y)
    k.check(run, tmp_path)
