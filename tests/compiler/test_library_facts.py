"""What pto-isa does inside its ops: the simulator sees it, and the compiler works around it."""

import os
import re
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tileweave.lang as tl
from emitted import errors_in
from shorthand import HEAD, LOOP, X, function, simulate
from test_between_cores import fifo_pair
from tile_kernels import Kernel, apply, tileweave
from tileweave import sim

TYPES = """
!i = !pto.tile_buf<vec, 8x16xi32>
!column = !pto.tile_buf<vec, 8x1xf32, blayout=col_major>
!block = !pto.tile_buf<vec, 8x8xf32, valid=?x?>
!mask = !pto.tile_buf<vec, 8x32xui8, valid=8x2>
!idx = !pto.tile_buf<vec, 1x8xi32>
"""
V = "pto.barrier <PIPE_V>"
LEVEL3 = ["--pto-level=level3", "--enable-insert-sync"]


def findings(folder, body, **options):
    return simulate(folder, HEAD + TYPES + function(body), **options)[1]


def placed(**tiles):
    """Tiles at constant addresses, or with "n" at the one that the kernel is given."""
    lines = ["%at_n = arith.index_cast %n : index to i64"]
    for name, (kind, address) in tiles.items():
        if address != "n":
            lines.append(f"%at_{name} = arith.constant {address} : i64")
        lines.append(
            f"%{name} = pto.alloc_tile addr = %at_{'n' if address == 'n' else name} : {kind}"
        )
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(("arch", "kinds"), [("a3", ["unbalanced"]), ("a5", [])])
def test_a_flag_held_across_an_op_that_uses_it(tmp_path, arch, kinds):
    body = "%i = pto.alloc_tile : !i; V>S+; pto.tshl ins(%i, %i : !i, !i) outs(%i : !i); V>S-"
    assert [kind for kind, _ in findings(tmp_path, body, flags=[f"--pto-arch={arch}"])] == kinds


@pytest.mark.parametrize(("between", "kinds"), [(V, [("race", "pto.tsels")]), ("V>S", [])])
def test_the_scalar_unit_writes_a_scratch_tile_first(tmp_path, between, kinds):
    select = "pto.tsels ins(%m, %t, %tmp, %one : !mask, !t, !t, f32) outs(%t : !t)"
    tiles = "TILE; %m = pto.alloc_tile : !mask; %tmp = pto.alloc_tile : !t"
    assert findings(tmp_path, f"{tiles}; {select}; {between}; {select}") == kinds


@pytest.mark.parametrize(("between", "kinds"), [("", [("race", "pto.tadd")]), ("S>V", [])])
def test_the_scalar_unit_finishes_an_op(tmp_path, between, kinds):
    body = f"""%i = pto.alloc_tile : !i; %k = arith.constant 3 : i32
      pto.tdivs ins(%i, %k : !i, i32) outs(%i : !i); {between}
      pto.tadd ins(%i, %i : !i, !i) outs(%i : !i)"""
    assert findings(tmp_path, body, flags=["--pto-arch=a5"]) == kinds


@pytest.mark.parametrize(("address", "found"), [(188416 - 256, True), (188416 + 256, False)])
def test_a_live_tile_under_the_librarys_scratch(tmp_path, address, found):
    body = placed(t=("!t", "n"), u=("!t", 0), c=("!column", 1024)) + (
        "LOAD; pto.trowexpandmul ins(%u, %c : !t, !column) outs(%u : !t); STORE"
    )
    got = findings(tmp_path, body, n=address, flags=LEVEL3)
    assert got[:1] == [("race", "pto.tstore")] * found


@pytest.mark.parametrize(("arch", "kinds"), [("a3", [("race", "pto.trecip")]), ("a5", [])])
def test_an_op_that_cannot_work_in_place(tmp_path, arch, kinds):
    body = placed(t=("!t", 512), u=("!t", "n")) + "LOAD; pto.trecip ins(%t : !t) outs(%u : !t)"
    assert findings(tmp_path, body, n=512, flags=[*LEVEL3, f"--pto-arch={arch}"]) == kinds


@pytest.mark.parametrize(
    ("address", "kinds"), [(216 * 1024 - 512, []), (216 * 1024, ["out-of-bounds"])]
)
def test_threads_take_a_part_of_vec(tmp_path, address, kinds):
    body = placed(t=("!t", "n"), idx=("!idx", 0), u=("!t", 512)) + (
        """LOAD; %zero = arith.constant 0 : i32; pto.tci ins(%zero : i32) outs(%idx : !idx)
        pto.mgather ins(%in, %idx : !v, !idx) outs(%u : !t) {coalesce = #pto<coalesce row>}"""
    )
    got = findings(tmp_path, body, n=address, flags=[*LEVEL3, "--pto-arch=a5"])
    assert [kind for kind, _ in got] == kinds


@pytest.mark.parametrize(
    ("kib", "status", "words"),
    [(120, 0, ""), (200, 0, "dynUBufSize of at least"), (230, 1, "216 KiB")],
)
def test_the_planner_leaves_threads_their_cache(kib, status, words):
    big = f"!pto.tile_buf<vec, {kib}x256xf32>"
    fill = f"pto.texpands ins(%one : f32) outs(%big : {big})"
    body = f"""%big = pto.alloc_tile : {big}; TILE; %idx = pto.alloc_tile : !idx; {fill}
      pto.mgather ins(%in, %idx : !v, !idx) outs(%t : !t) {{coalesce = #pto<coalesce row>}}
      {fill}"""
    text = HEAD + TYPES + function(body)
    said = tileweave("compile", "-", "--pto-arch=a5", input=text, status=status).stderr
    assert words in said
    assert bool(said) == bool(words)


@pytest.mark.parametrize(
    ("columns", "kinds"), [(8, []), (1, [("unsupported", "pto.trowexpandadd")])]
)
def test_a_rule_that_only_the_run_decides(tmp_path, columns, kinds):
    body = """TILE; LOAD; %b = pto.alloc_tile valid_row = %c8 valid_col = %n : !block
      pto.tmov ins(%t : !t) outs(%b : !block)
      pto.trowexpandadd ins(%t, %b : !t, !block) outs(%t : !t); STORE"""
    text = HEAD + TYPES + function(body)
    result, found = simulate(tmp_path, text, n=columns, flags=["--enable-insert-sync"])
    assert found == kinds
    if not kinds:
        assert_array_equal(result.outputs[1], X + np.tile(X[:, :8], 2))


def test_padding_that_an_op_writes_over(tmp_path):
    def run(arch):
        kernel = Kernel(arch)
        whole = kernel.load(np.ones((4, 8), np.float32))
        kind = "!pto.tile_buf<vec, 4x8xf32, valid=4x5>"
        part = kernel.define(f"pto.treshape {whole}", kind, f"{kernel.types[whole]} -> {kind}")
        kernel.op("tcolexpand", [kernel.load(np.zeros((1, 5), np.float32))], [part])
        kernel.store(whole, (4, 8), np.float32)
        (tmp_path / "k.pto").write_text(kernel.text())
        return sim.run(tmp_path / "k.pto", kernel.arguments, flags=["--enable-insert-sync"])

    assert [finding.kind for finding in run("a3").findings] == ["uninitialized"]
    assert not run("a5").findings


def test_inputs_survive_an_op_that_destroys_them(tmp_path):
    x, y = np.random.default_rng(3).integers(1, 999, (2, 5, 21), np.int32)
    kernel = Kernel()
    a, b = kernel.load(x), kernel.load(y)
    kernel.op("trem", [a, b], [a])
    positions = [kernel.store(tile, x.shape, np.int32) for tile in (a, b)]
    outputs = kernel.run(tmp_path)
    assert_array_equal([outputs[i] for i in positions], [x % y, y])
    assert errors_in(tileweave("compile", "-", input=kernel.text()).stdout) == ""


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_tiles_of_different_pitch_and_pad_get_one_type(tmp_path, arch):
    x, y = np.random.default_rng(4).integers(0, 999, (2, 5, 21), np.int16)
    kernel = Kernel(arch)
    a, b = kernel.load(x, storage=(6, 64)), kernel.load(y, extra=", pad=1")
    result = kernel.tile(x.shape, np.int16)
    kernel.op("tand", [a, b], [result])
    position = kernel.store(result, x.shape, np.int16)
    assert_array_equal(kernel.run(tmp_path)[position], x & y)
    assert errors_in(tileweave("compile", "-", input=kernel.text()).stdout) == ""


def test_values_that_follow_the_headers(tmp_path):
    x = np.arange(-16, 16, dtype=np.float32).reshape(2, 16) / 4
    none = "{rmode = #pto<round_mode NONE>}"
    assert_array_equal(apply(tmp_path, "tcvt", [x], x.shape, np.int32, inside=none), np.trunc(x))
    assert_array_equal(apply(tmp_path, "tcvt", [x], x.shape, np.float32, inside=none), np.rint(x))

    kernel = Kernel()
    cleared, best, winner = kernel.load(x + 9), *(kernel.tile(x.shape, t) for t in ("f4", "i4"))
    places = np.arange(8, dtype=np.int32)[None]
    kernel.op("tscatter", [kernel.load(x[:1, :8]), kernel.load(places)], [cleared])
    first, second = np.zeros(x.shape, np.int32), np.ones(x.shape, np.int32)
    kernel.op("tpartargmax", [kernel.load(a) for a in (x, x, first, second)], [best, winner])
    positions = kernel.store(cleared, x.shape, "f4"), kernel.store(winner, x.shape, "i4")
    outputs = kernel.run(tmp_path)
    assert_array_equal(outputs[positions[0]], np.pad(x[:1, :8], ((0, 1), (0, 8))))
    assert_array_equal(outputs[positions[1]], first)


@pytest.mark.parametrize(("columns", "is_defined"), [(8, True), (16, False)])
def test_a_load_pads_only_to_the_end_of_a_block(tmp_path, columns, is_defined):
    kernel = Kernel()
    tile = kernel.load(np.ones((2, 5), np.float32), storage=(2, 16), extra=", pad=1")
    kind = f"!pto.tile_buf<vec, 2x16xf32, valid=2x{columns}>"
    more = kernel.define(f"pto.treshape {tile}", kind, f"{kernel.types[tile]} -> {kind}")
    kernel.store(more, (2, columns), np.float32)
    (tmp_path / "k.pto").write_text(kernel.text())
    result = sim.run(tmp_path / "k.pto", kernel.arguments, flags=["--enable-insert-sync"])
    assert (not result.findings) == is_defined


def fifo_findings(folder, text, arch, n):
    return simulate(folder, text, n=n, flags=["--enable-insert-sync", f"--pto-arch={arch}"])[1]


def test_a_fifo_gives_its_slots_back_in_batches(tmp_path):
    # One free slot of two does not let a third push go on.
    assert fifo_findings(tmp_path, fifo_pair("a3", pops="%c1"), "a3", 3) == [
        ("deadlock", "pto.tpush_to_aiv")
    ]
    odd = fifo_pair("a3").replace("slot_num = 2", "slot_num = 5")
    assert "it must be even" in tileweave("compile", "-", input=odd, status=1).stderr


def test_a_slot_is_freed_before_the_next_pop(tmp_path):
    twice = "%next = pto.tpop_from_aic {split = 1} -> !h; USE; FREE; FREE"
    for arch, kinds in [("a3", []), ("a5", [("unbalanced", "pto.tfree_from_aic")])]:
        assert fifo_findings(tmp_path, fifo_pair(arch, "%c1", twice), arch, 2) == kinds


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_a_pop_reads_a_slot_by_its_own_columns(tmp_path, arch):
    text = fifo_pair(arch, consume="FREE").replace(
        "{split = 1} -> !h", "{split = 1} -> !pto.tile_buf<vec, 4x24xf32>"
    )
    assert fifo_findings(tmp_path, text, arch, 1) == [("unsupported", "pto.tpop_from_aic")]


@pytest.mark.parametrize(("kind", "status"), [("mix", 1), ("aiv_only", 0)])
def test_fifos_keep_off_the_flags_of_a_syncall(kind, status):
    body = f"""%ring = arith.constant 0 : i32
      %fifo = pto.initialize_l2l_pipe {{dir_mask = 1, slot_size = 512, flag_base = 10}}
        (%ring : i32) -> !pto.pipe
      pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<{kind}>"""
    said = tileweave("compile", "-", input=HEAD + function(body), status=status).stderr
    assert ("the syncall at line" in said) == bool(status)


def test_large_integers_have_no_remainder_on_a3(tmp_path):
    x, k = np.full((1, 8), 2**24 + 1, np.int32), np.int32(2)
    assert_array_equal(apply(tmp_path, "trems", [x, k], x.shape, np.int32, "a5"), x % 2)
    with pytest.raises(AssertionError, match=r"unsupported: .* within 2\^24"):
        apply(tmp_path, "trems", [x, k], x.shape, np.int32)


# Counts the credits of a FIFO whose consumer frees a batch only when the producer waits for it.
CREDITS = """
#include <cassert>
#include <cstdint>
#define AICORE
#define __gm__
enum class TileSplitAxis { kAny };
uint32_t credits, freed;
template <uint32_t kSlots>
struct Counted {
  static constexpr uint32_t SyncPeriod = kSlots > 2 ? kSlots / 2 : kSlots;
  struct Producer {
    uint32_t tileIndex = 0;
    template <TileSplitAxis> void allocate() {
      if (credits > 0) --credits; else freed += SyncPeriod;
      assert(freed <= tileIndex);
    }
  } prod;
  Counted(void*, uint32_t, uint32_t) { credits = SyncPeriod, freed = 0; }
  ~Counted() { assert(false); }
};
HELPER
template <uint32_t kSlots> void Check() {
  constexpr uint32_t kBatch = Counted<kSlots>::SyncPeriod;
  for (uint32_t count = 0; count < 40; ++count) {
    {
      BoundedFifo<Counted<kSlots>, kSlots, TileSplitAxis::kAny> fifo(nullptr, 0, 0);
      for (uint32_t& i = fifo.pipe.prod.tileIndex; i < count; ++i) {
        fifo.BeforeClaim();
        if (i >= kSlots && i % kBatch == 0) fifo.pipe.prod.template allocate<TileSplitAxis::kAny>();
        assert(i < freed + kSlots);
      }
    }
    assert(credits == 0 && freed == count / kBatch * kBatch);
  }
}
int main() { Check<1>(), Check<2>(), Check<3>(), Check<4>(), Check<8>(); }
"""


def test_a_producer_on_a5_stays_within_the_slots(tmp_path):
    cpp = tileweave("compile", "-", "--pto-arch=a5", input=fifo_pair("a5")).stdout
    assert not errors_in(cpp)
    assert len(re.findall(r"(\w+)\.BeforeClaim\(\);\s+TPUSH<decltype\(\1\.pipe\)", cpp)) == 1
    helper = re.search(r"template <typename Pipe.*?\n};", cpp, re.DOTALL)[0]
    build = [os.environ.get("CXX", "c++"), "-xc++", "-", "-o", tmp_path / "count"]
    subprocess.run(build, input=CREDITS.replace("HELPER", helper), text=True, check=True)
    subprocess.run([tmp_path / "count"], check=True)
    assert "BoundedFifo" not in tileweave("compile", "-", input=fifo_pair("a3")).stdout


@pytest.mark.parametrize(
    ("pitch", "n", "words"),
    [
        ("%c16", 0, ""),
        ("%c32", 0, "error: pto.talloc_to_aic: the rows of a slot are 32"),
        ("%n", 16, ""),
        ("%n", 32, "error: unsupported: "),
    ],
)
def test_the_lower_half_of_a_slot_is_found_by_its_extents(pitch, n, words):
    half = "!pto.tensor_view<4x16xf32>"
    body = f"""%c32 = arith.constant 32 : index
      %ring = pto.make_tensor_view %slots, shape = [%c8, %c16], strides = [{pitch}, %c1] : !v
      pto.aiv_initialize_pipe {{dir_mask = 2, slot_size = 1024}} (gm_slot_tensor = %ring : !v)
      %slot = pto.talloc_to_aic {{split = 1}} -> {half}
      pto.tpush_to_aic(%slot : {half}) {{split = 1}}"""
    done = tileweave("sim", "-", f"--arg=2={n}", input=HEAD + function(body), status=bool(words))
    assert words in done.stderr


@pytest.mark.parametrize(
    ("arch", "coalesce", "calls"),
    [
        ("a3", "row", "MGATHER MSCATTER"),
        ("a3", "elem", "dcci MGATHER dcci MSCATTER dcci dsb"),
        ("a5", "elem", "dcci MGATHER dcci MSCATTER dcci dsb"),
    ],
)
def test_indexed_transfers_leave_nothing_in_the_cache(arch, coalesce, calls):
    kind, how = "!idx" if coalesce == "row" else "!i", f"{{coalesce = #pto<coalesce {coalesce}>}}"
    body = f"""TILE; %i = pto.alloc_tile : {kind}
      pto.mgather ins(%in, %i : !v, {kind}) outs(%t : !t) {how}
      pto.mscatter ins(%t, %i : !t, {kind}) outs(%out : !v) {how}"""
    text = HEAD + TYPES + function(body)
    cpp = tileweave("compile", "-", f"--pto-arch={arch}", input=text).stdout
    assert re.findall(r"\b(dcci|dsb|MGATHER|MSCATTER)\b", cpp) == calls.split()
    assert not errors_in(cpp)


@pytest.mark.parametrize(
    ("arch", "apart", "races"), [("a3", 8, True), ("a3", 16, False), ("a5", 8, False)]
)
def test_blocks_that_scatter_into_one_cache_line(tmp_path, arch, apart, races):
    row = "!pto.tile_buf<vec, 1x8xf32>"
    body = f"""%b = pto.get_block_idx; %k = arith.trunci %b : i64 to i32
      %apart = arith.index_cast %n : index to i32; %first = arith.muli %k, %apart : i32
      %i = pto.alloc_tile : !idx; pto.tci ins(%first : i32) outs(%i : !idx)
      %r = pto.alloc_tile : {row}; pto.texpands ins(%one : f32) outs(%r : {row})
      pto.mscatter ins(%r, %i : {row}, !idx) outs(%out : !v) {{coalesce = #pto<coalesce elem>}}"""
    flags = ["--enable-insert-sync", f"--pto-arch={arch}"]
    result, _ = simulate(tmp_path, HEAD + TYPES + function(body), n=apart, blocks=2, flags=flags)
    assert ["cache lines" in finding.message for finding in result.findings] == [True] * races


PUT = "pto.store_scalar %one, %{}[%c1] : !pto.ptr<f32>, f32"
GET = "%got = pto.load_scalar %{}[%c1] : !pto.ptr<f32> -> f32; " + PUT.format("slots").replace(
    "%one", "%got"
)


@pytest.mark.parametrize(
    ("body", "calls"),
    [
        (f"{PUT.format('x')}; LOAD", "] dcci dsb TLOAD"),
        (f"LOAD; {PUT.format('x')}", "TLOAD ]"),
        (f"LOAD; STORE; {GET.format('y')}", "TLOAD TSTORE dcci ] ]"),
        (f"LOAD; STORE; {GET.format('x')}", "TLOAD TSTORE ] ]"),
        (f"LOAD; {LOOP}; {GET.format('y')}; STORE; }}", "TLOAD dcci ] ] TSTORE"),
    ],
)
def test_scalars_leave_the_cache_where_a_transfer_meets_them(body, calls):
    text = HEAD + function(f"TILE; {body}")
    once = tileweave("compile", "-", "--distinct-pointers", "--emit-pto-ir", input=text).stdout
    cpp = tileweave("compile", "-", input=once).stdout
    assert re.findall(r"\b(?:dcci|dsb|TLOAD|TSTORE)\b|]", cpp) == calls.split()
    assert not errors_in(cpp)


@pytest.mark.parametrize(("apart", "races"), [(1, True), (16, False)])
def test_blocks_that_store_scalars_into_one_cache_line(tmp_path, apart, races):
    body = """%b = pto.get_block_idx; %k = arith.index_cast %b : i64 to index
      %at = arith.muli %k, %n : index; pto.store_scalar %one, %y[%at] : !pto.ptr<f32>, f32"""
    result, _ = simulate(tmp_path, HEAD + function(body), n=apart, blocks=2)
    assert ["cache lines" in finding.message for finding in result.findings] == [True] * races


def test_fifos_that_the_flags_cannot_serve_are_refused():
    def refusal(text):
        return tileweave("compile", "-", "--pto-arch=a5", input=text, status=1).stderr

    text = fifo_pair("a5")
    assert "has no tfree" in refusal(re.sub(r".*pto\.tfree.*", "", text))
    assert "slot_num is 16" in refusal(re.sub(r"slot_num = \d+", "slot_num = 16", text))


def test_floats_out_of_range_wrap_only_where_the_library_sees_to_it(tmp_path):
    x = np.resize(np.float32([40000, -70000, 5, 32767]), (2, 16))
    wrapped = x.astype(np.int32).astype(np.int16)
    for arch, part in [("a3", np.s_[:, :13]), ("a5", np.s_[:, :]), ("a5", np.s_[:1, :13])]:
        given = x[part].copy()
        assert_array_equal(apply(tmp_path, "tcvt", [given], given.shape, "i2", arch), wrapped[part])
    with pytest.raises(AssertionError, match=r"unsupported: .* all columns valid"):
        apply(tmp_path, "tcvt", [x[:, :13].copy()], (2, 13), "i2", "a5")
    huge = np.resize(np.float32([3e9, -3e9]), (1, 16))
    assert_array_equal(apply(tmp_path, "tcvt", [huge], huge.shape, "i2"), -1 * (huge > 0))


@pytest.mark.parametrize(("factor", "kinds"), [(1, []), (1000, [("unsupported", "pto.tcvt")])])
def test_floats_do_not_wrap_without_scratch(tmp_path, factor, kinds):
    short = "!pto.tile_buf<vec, 8x16xi16>"
    body = placed(t=("!t", 0), s=(short, 512)) + f"LOAD; pto.tcvt ins(%t : !t) outs(%s : {short})"
    assert findings(tmp_path, body, x=X * factor, flags=LEVEL3) == kinds


def test_remainders_and_powers_take_the_librarys_steps(tmp_path):
    x = np.float32(1e9) + 64 * np.arange(16, dtype=np.float32)[None]
    y, precise = np.full_like(x, 7), "{precisionType = #pto<fmod_precision high_precision>}"
    rough = x - np.trunc(x / y) * y
    assert (rough != np.fmod(x, y)).any()
    for arch in ("a3", "a5"):
        assert_array_equal(apply(tmp_path, "tfmod", [x, y], x.shape, "f4", arch), rough)
    got = apply(tmp_path, "trem", [x, y], x.shape, "f4")
    assert_array_equal(got, np.where(rough < 0, rough + y, rough))
    got = apply(tmp_path, "tfmod", [x, y], x.shape, "f4", "a5", attributes=precise)
    assert_array_equal(got, np.fmod(x, y))
    base, power = np.linspace(-9, 9, 16, dtype=np.float32)[None], np.float32(31)
    logarithm = power * np.log(np.abs(base), dtype=float).astype("f4")
    expected = np.copysign(np.exp(logarithm, dtype=float), base).astype("f4")
    assert_array_equal(apply(tmp_path, "tpows", [base, power], base.shape, "f4"), expected)


@pytest.mark.parametrize(("algorithm", "exponent"), [("ocp", 247), ("nv", 254)])
def test_the_mx_exponent_of_an_infinity(tmp_path, algorithm, exponent):
    x = np.ones((8, 128), np.float32)
    x[0, 3], x[0, 40] = -np.inf, np.nan
    kernel = Kernel("a5")
    codes, exponents = kernel.tile(x.shape, np.int8), kernel.tile((1, 32), np.uint8)
    others = [kernel.tile((1, 32), np.float32, storage=(1, 64)) for _ in range(2)]
    rule = f"quantScaleAlg = #pto<quant_scale_alg {algorithm}>"
    how = f"{{quant_type = #pto<quant_type MXFP8>, {rule}}}"
    kernel.op("tquant.mx", [kernel.load(x)], [codes, exponents, *others], how)
    position = kernel.store(exponents, (1, 32), np.uint8)
    assert list(kernel.run(tmp_path)[position][0, :2]) == [exponent, 255]


def test_a_spare_row_is_no_part_of_the_strides():
    whole, part = (f"!pto.tile_buf<vec, {rows}x16xf32, compact=2>" for rows in (8, 4))
    body = placed(t=(whole, 0), u=("!t", 256)) + (
        f"""%c4 = arith.constant 4 : index
        %p = pto.subview %t[%c4, %c0] sizes [4, 16] : {whole} -> {part}
        pto.texpands ins(%one : f32) outs(%p : {part}); pto.barrier <PIPE_ALL>
        %d = pto.treshape %u : !t -> !pto.tile_buf<vec, 8x16xf32, valid=4x16>
        %w = pto.partition_view %out, offsets = [%c0, %c0], sizes = [%c4, %c16] : !v -> !half
        pto.tstore ins(%d : !pto.tile_buf<vec, 8x16xf32, valid=4x16>) outs(%w : !half)"""
    )
    text = "!half = !pto.partition_tensor_view<4x16xf32>" + HEAD + function(body)
    tileweave("sim", "-", *LEVEL3, input=text)


def test_a_merge_leaves_the_tail_that_is_no_four_runs(tmp_path):
    indices = np.arange(160, dtype=np.uint32)[None]
    x = np.sin(indices, dtype=np.float32)
    runs = apply(tmp_path, "tsort32", [x, indices], (1, 320), np.float32)
    kernel = Kernel()
    merged = kernel.load(np.zeros_like(runs))
    kernel.op("tmrgsort", [kernel.load(runs), kernel.constant(64, "i32")], [merged])
    position = kernel.store(merged, runs.shape, np.float32)
    assert_array_equal(
        kernel.run(tmp_path)[position][0, ::2], np.pad(-np.sort(-x[0, :128]), (0, 32))
    )


def test_a_softmax_that_fills_vec():
    @tl.kernel("m n -> m n")
    def softmax(x, y, *, n):
        for i in tl.blocks(range(0, x.shape[0], 8)):
            powers = tl.exp(x[i : i + 8] - x[i : i + 8].max(axis=1))
            y[i : i + 8] = powers / powers.sum(axis=1)

    calls = re.findall(r"TROWEXPAND\w+\((.*)\)", softmax.to_ascend(tl.f32, n=1200))
    assert [call.count(",") for call in calls] == [3, 3]
    x = np.random.default_rng(5).standard_normal((11, 1200)).astype(np.float32)
    result = softmax.simulate(x)
    assert not result.findings
    exact = np.exp(x.astype(float))
    assert_allclose(result.outputs, exact / exact.sum(axis=1, keepdims=True), rtol=2e-6)
