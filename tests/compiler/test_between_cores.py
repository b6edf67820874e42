"""What the simulator finds between the cores of a device: barriers, FIFOs and flags."""

import pytest
from numpy.testing import assert_array_equal

from shorthand import HEAD, LOOP, STRAIGHT, X, findings, function, simulate
from tile_kernels import SYNC, tileweave


def test_blocks_race_unless_a_barrier_orders_them(tmp_path):
    assert findings(tmp_path, f"TILE; {STRAIGHT}", blocks=3) == [("race", "pto.tstore")]
    barrier = (
        "pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<aiv_only>"
    )
    first = (
        "%b = pto.get_block_idx; %z = arith.constant 0 : i64; %first = arith.cmpi eq, %b, %z : i64"
    )
    body = f"TILE; {first}; scf.if %first {{; {STRAIGHT}; }}; BARRIER; READ"
    assert findings(tmp_path, body.replace("BARRIER", barrier), blocks=3) == []
    assert ("race", "pto.tload") in findings(tmp_path, body.replace("BARRIER", ""), blocks=3)
    assert findings(tmp_path, f"{first}; scf.if %first {{; {barrier}; }}", blocks=2) == [
        ("deadlock", "pto.syncall")
    ]


@pytest.mark.parametrize(("n", "kinds"), [(1, ["deadlock"]), (2, []), (4, ["unbalanced"])])
def test_a_barrier_for_two_of_five_blocks(tmp_path, n, kinds):
    body = """%p = pto.castptr %slots : !pto.ptr<f32> -> !pto.ptr<i32>
      %two = arith.constant 2 : i32
      %b = pto.get_block_idx; %i = arith.index_cast %b : i64 to index
      %joins = arith.cmpi slt, %i, %n : index
      scf.if %joins {; pto.syncall(%p, %two : !pto.ptr<i32>, i32) mode = #pto.sync_all_mode<soft>,
        core_type = #pto.sync_core_type<aiv_only>; }"""
    assert [kind for kind, _ in findings(tmp_path, body, n=n, blocks=5)] == kinds


@pytest.mark.parametrize(("n", "kinds"), [(4, []), (6, []), (7, ["deadlock"])])
def test_a_barrier_may_count_the_vector_core_that_does_not_run(tmp_path, n, kinds):
    body = """%p = pto.castptr %slots : !pto.ptr<f32> -> !pto.ptr<i32>
      %count = arith.index_cast %n : index to i32
      pto.syncall(%p, %count : !pto.ptr<i32>, i32) mode = #pto.sync_all_mode<soft>,
        core_type = #pto.sync_core_type<mix>"""
    text = HEAD + function(body, "cube", "cube") + function(body)
    assert [kind for kind, _ in simulate(tmp_path, text, n=n, blocks=2)[1]] == kinds


def test_an_argument_that_tells_the_vector_cores_apart(tmp_path):
    body = f"%unused = arith.addi %n, %n : index; TILE; {STRAIGHT}"
    assert findings(tmp_path, body, n=0) == []
    (race,) = simulate(tmp_path, HEAD + function(body), n="subblock_idx")[0].findings
    assert "ffts_mode = 1" in race.message


@pytest.mark.parametrize("form", ["--emit-pto-ir", "--emit-bytecode"])
def test_the_ir_keeps_the_argument_that_tells_them_apart(tmp_path, form):
    text = HEAD + function(f"%unused = arith.addi %n, %n : index; TILE; {STRAIGHT}")
    written = tmp_path / "written.pto"
    tileweave("compile", "-", form, "-o", written, input=text.replace("%n", "%subblock_idx"))
    assert "ffts_mode = 1" in tileweave("sim", written, status=1).stderr


def test_the_vector_cores_signal_each_other(tmp_path):
    meet = "; ".join(
        f"pto.sync.{half}, 2 {{ffts_mode = 1 : i32}}"
        for half in ("set <PIPE_MTE3>", "wait <PIPE_MTE2>")
    )
    body = f"TILE; %first = arith.cmpi eq, %n, %c0 : index; scf.if %first {{; {STRAIGHT}; }}"
    assert findings(tmp_path, f"{body}; {meet}; READ", n="subblock_idx") == []


CUBE_TYPES = """
!m = !pto.tile_buf<mat, 16x16xf32, valid=8x16, blayout=col_major, slayout=row_major>
!sq = !pto.tile_buf<mat, 16x16xf32, valid=16x16, blayout=col_major, slayout=row_major>
!l = !pto.tile_buf<left, 16x16xf32, valid=8x16, slayout=row_major>
!r = !pto.tile_buf<right, 16x16xf32, slayout=col_major>
!a = !pto.tile_buf<acc, 16x16xf32, valid=8x16, blayout=col_major, slayout=row_major, fractal=1024>
!h = !pto.tile_buf<vec, 4x16xf32>
!hw = !pto.partition_tensor_view<4x16xf32>
"""
PRODUCT = """
%m = pto.alloc_tile : !m; %sq = pto.alloc_tile : !sq; %l = pto.alloc_tile : !l
%r = pto.alloc_tile : !r; %a = pto.alloc_tile : !a
pto.tload ins(%in : !v) outs(%m : !m); pto.texpands ins(%one : f32) outs(%sq : !sq)
pto.barrier <PIPE_ALL>
pto.tmov ins(%m : !m) outs(%l : !l); pto.tmov ins(%sq : !sq) outs(%r : !r)
pto.barrier <PIPE_ALL>
pto.tmatmul ins(%l, %r : !l, !r) outs(%a : !a)
pto.barrier <PIPE_ALL>
"""
ROW_SUMS = X.sum(axis=1, keepdims=True).repeat(16, axis=1)


def fifo_pair(arch, pops="%n", consume="USE; FREE"):
    """The cube core pushes a product %n times, and each vector core adds up its halves."""
    detour = "gm_slot_buffer = %slots : !pto.ptr<f32>, " * (arch == "a3")
    opening = (
        f"{{dir_mask = 1, slot_size = 512, slot_num = 2}} ({detour}c2v_consumer_buf = %ring : i32)"
    )
    cube = f"""
        %ring = pto.import_reserved_buffer {{name = "ring", peer_func = @vector}} -> i32
        pto.aic_initialize_pipe {opening}; {PRODUCT}
        {LOOP}; pto.tpush_to_aiv(%a : !a) {{split = 1}}; }}"""
    consume = consume.replace("FREE", "pto.tfree_from_aic {split = 1}")
    consume = consume.replace("USE", "pto.tadd ins(%sum, %half : !h, !h) outs(%sum : !h)")
    vector = f"""
        %ring = pto.reserve_buffer {{name = "ring", size = 1024, location = <vec>,
                                    auto = true}} -> i32
        pto.aiv_initialize_pipe {opening}
        %sum = pto.alloc_tile : !h; pto.texpands ins(%one : f32) outs(%sum : !h)
        scf.for %i = %c0 to {pops} step %c1 {{
          %half = pto.tpop_from_aic {{split = 1}} -> !h; {consume}; }}
        %s = pto.get_subblock_idx; %si = arith.index_cast %s : i64 to index
        %c4 = arith.constant 4 : index; %row = arith.muli %si, %c4 : index
        %w = pto.partition_view %out, offsets = [%row, %c0], sizes = [%c4, %c16] : !v -> !hw
        pto.tstore ins(%sum : !h) outs(%w : !hw)"""
    return HEAD + CUBE_TYPES + function(cube, "cube", "cube") + function(vector, "vector")


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_fifos(tmp_path, arch):
    def run(text, n):
        return simulate(tmp_path, text, n=n, flags=[*SYNC, f"--pto-arch={arch}"])

    result, found = run(fifo_pair(arch), 5)
    assert found == []
    assert_array_equal(result.outputs[1], 1 + 5 * ROW_SUMS)
    assert run(fifo_pair(arch, pops="%c8"), 5)[1] == [("deadlock", "pto.tpop_from_aic")]
    assert run(fifo_pair(arch, pops="%c1"), 5)[1] == [("deadlock", "pto.tpush_to_aiv")]
    assert run(fifo_pair(arch, pops="%c1"), 2)[1] == [("unbalanced", "pto.tpush_to_aiv")]
    assert run(fifo_pair(arch, consume="USE"), 2)[1] == [("unbalanced", "pto.tpop_from_aic")]


def test_a_slot_that_is_freed_before_it_is_read(tmp_path):
    _, found = simulate(
        tmp_path, fifo_pair("a5", consume="FREE; USE"), n=5, flags=[*SYNC, "--pto-arch=a5"]
    )
    assert [kind for kind, _ in found] == ["race"]


@pytest.mark.parametrize(
    ("arch", "before", "kinds"),
    [
        ("a5", "V>MTE3", []),
        ("a5", "S>MTE3", ["race"]),
        ("a5", "", ["race"]),
        ("a3", "MTE2>MTE3", []),
    ],
)
def test_on_a5_only_the_vector_pipe_waits_for_a_popped_tile(tmp_path, arch, before, kinds):
    store = f"""{before}; %to = pto.get_subblock_idx; %k = arith.index_cast %to : i64 to index
      %at = arith.muli %k, %c8 : index
      %many = pto.make_tensor_view %slots, shape = [%c16, %c16], strides = [%c16, %c1] : !sv
      %far = pto.partition_view %many, offsets = [%at, %c0], sizes = [%four, %c16] : !sv -> !hw
      pto.tstore ins(%half : !h) outs(%far : !hw); pto.barrier <PIPE_ALL>; FREE"""
    text = fifo_pair(arch, consume=f"%four = arith.constant 4 : index; {store}")
    text = "!sv = !pto.tensor_view<16x16xf32>" + text
    _, found = simulate(tmp_path, text, n=1, flags=[f"--pto-arch={arch}"])
    assert [kind for kind, _ in found] == kinds


@pytest.mark.parametrize("arch", ["a3", "a5"])
@pytest.mark.parametrize(("pipe", "kinds"), [("FIX", []), ("M", ["race"])])
def test_a_flag_between_cores_announces_only_its_pipe(tmp_path, arch, pipe, kinds):
    cube = f"{PRODUCT}; pto.tstore ins(%a : !a) outs(%out : !v); pto.sync.set <PIPE_{pipe}>, 3"
    vector = "TILE; pto.sync.wait <PIPE_MTE2>, 3; pto.tload ins(%out : !v) outs(%t : !t)"
    text = HEAD + CUBE_TYPES + function(cube, "cube", "cube") + function(vector, "vector")
    flags = [f"--pto-arch={arch}"]
    assert [kind for kind, _ in simulate(tmp_path, text, flags=flags)[1]] == kinds
    assert simulate(tmp_path, text.replace("MTE2>, 3", "MTE2>, 4"), flags=flags)[1] == [
        ("deadlock", "pto.sync.wait")
    ]


@pytest.mark.parametrize(
    ("sets", "waits", "message"),
    [(15, "%n", None), (16, "%n", "counts only to 15"), (3, "%c1", "waits for it, by 2")],
)
def test_a_flag_between_cores_counts(tmp_path, sets, waits, message):
    cube = function(f"{LOOP}; pto.sync.set <PIPE_FIX>, 3; }}", "cube", "cube")
    vector = function(f"{LOOP.replace('%n', waits)}; pto.sync.wait <PIPE_V>, 3; }}", "vector")
    result, _ = simulate(tmp_path, HEAD + cube + vector, n=sets)
    assert [message in f.message for f in result.findings] == [True] * bool(message)
