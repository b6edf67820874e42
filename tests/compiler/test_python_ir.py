"""Reading, walking, editing, verifying and compiling a module in Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from programs import Program
from test_register_level import END, START, kernel
from tile_kernels import EXAMPLES, SYNC, tileweave
from tileweave import ir, sim

SOFTMAX = EXAMPLES / "softmax.pto"
CALLS = """
func.func private @outside(i32) -> i32
func.func private @twice(%n: index) -> index attributes {"odd key" = 2.5 : f32, text = "é\\22"} {
  %sum = arith.addi %n, %n : index
  return %sum : index
}
func.func @kernel(%n: index, %rank: i32) {
  %m = func.call @twice(%n) : (index) -> index
  %k = func.call @outside(%rank) : (i32) -> i32
  return
}
"""


@pytest.mark.parametrize(
    "text",
    [
        *(path.read_text() for path in sorted(EXAMPLES.glob("*.pto"))),
        CALLS,
        kernel(START + "%r = pto.vabs %a, %all : !v, !m -> !v" + END),
    ],
    ids=lambda text: str(len(text)),
)
@pytest.mark.filterwarnings("ignore:.*no sync is inserted")
def test_a_module_that_is_read_compiles_as_its_file_does(text):
    assert (
        ir.parse(text).compile(["--emit-pto-ir"])
        == tileweave("compile", "-", "--emit-pto-ir", input=text).stdout
    )


def test_printing_and_reading_again_changes_nothing():
    for seed in range(8):
        text = str(ir.parse(Program(seed).text()))
        assert str(ir.parse(text)) == text


def test_edits_before_after_and_in_place_of_an_op(tmp_path):
    module = ir.load(SOFTMAX)
    (load,), (divide,), (loop,) = map(module.walk, ["pto.tload", "pto.trowexpanddiv", "scf.for"])
    assert load.location == (str(SOFTMAX), 30, 5)
    assert load in loop.regions[0].operations
    tile, sums, _ = divide.operands
    with module.after(load):
        module.tmuls(tile, module.constant(2.0, "f32"), tile)
    with module.before(divide):
        module.trowexpandmul(tile, sums, tile)
    module.erase(divide)
    with module.before(loop):
        (fewer,) = module.op("arith.subi", [loop.operands[1], module.constant(3)], ["index"])
    module.replace_uses(loop.operands[1], fewer)
    module.verify()
    assert "TROWEXPANDMUL" in module.compile()

    x = np.random.default_rng(0).random((14, 64), np.float32)
    (tmp_path / "k.pto").write_text(str(module))
    out = sim.run(tmp_path / "k.pto", [x, np.zeros_like(x), 14], flags=SYNC).outputs[1]
    powers = np.exp(2 * (x - x.max(1, keepdims=True)))
    assert_allclose(out[:11], (powers * powers.sum(1, keepdims=True))[:11], rtol=1e-5)
    assert not out[11:].any()


def test_errors_have_the_locations_of_the_source():
    with pytest.raises(ir.CompileError, match=r"^mine.pto:2:3: error: pto.tadz.* nearest op"):
        ir.parse("func.func @f() {\n  pto.tadz\n}", "mine.pto")
    module = ir.load(SOFTMAX)
    (reduce,) = module.walk("pto.trowmax")
    with module.after(reduce):
        module.tadd(*reduce.operands, reduce.operands[0])
    for step in (module.verify, module.compile):
        with pytest.raises(ir.CompileError) as caught:
            step()
        (fault,) = caught.value.diagnostics
        assert (fault.severity, fault.location, fault.message[:9]) == (
            "error",
            reduce.location,
            "pto.tadd:",
        )
    module.erase(module.walk("pto.multi_tile_get")[0])
    with pytest.raises(
        ir.CompileError,
        match=r"softmax.pto:25:5: error: pto.set_validshape uses tile, which nothing",
    ):
        module.verify()


def test_a_type_that_cannot_be_read_is_reported_at_its_op():
    module = ir.parse(SOFTMAX.read_text(), 'a "b" 100%.pto')
    (load,) = module.walk("pto.tload")
    with module.after(load):
        module.op("pto.alloc_tile", [], ["!pto.tile_buf<nowhere>"])
    with pytest.raises(ir.CompileError) as caught:
        module.verify()
    assert caught.value.diagnostics[0].location == load.location


def test_a_value_cannot_be_used_before_it_is_made():
    module = ir.load(SOFTMAX)
    (loop,), (load,) = module.walk("scf.for"), module.walk("pto.tload")
    with module.before(loop), pytest.raises(ValueError, match="tile"):
        module.tabs(load.operands[1], load.operands[1])
