"""What the simulator finds, and what it must not."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tile_kernels import EXAMPLES, SYNC, peak_memory, tileweave
from tileweave import sim

HEAD = """
!t = !pto.tile_buf<vec, 8x16xf32>
!d = !pto.tile_buf<vec, 8x16xf32, valid=?x?>
!v = !pto.tensor_view<8x16xf32>
!s = !pto.tensor_view<1xi32>
!w = !pto.partition_tensor_view<8x16xf32>
"""
PROLOGUE = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %one = arith.constant 1.0 : f32
  %in = pto.make_tensor_view %x, shape = [%c8, %c16], strides = [%c16, %c1] : !v
  %out = pto.make_tensor_view %y, shape = [%c8, %c16], strides = [%c16, %c1] : !v
"""
WORDS = {
    "LOAD": "pto.tload ins(%in : !v) outs(%t : !t)",
    "ADD": "pto.tadds ins(%t, %one : !t, f32) outs(%t : !t)",
    "STORE": "pto.tstore ins(%t : !t) outs(%out : !v)",
    "READ": "pto.tload ins(%out : !v) outs(%t : !t)",
    "PUT": "pto.comm.tput(%out, %in, buf(%t) : !v, !v, !t)",
    "GET": "pto.comm.tget(%in, %out, buf(%t) : !v, !v, !t)",
    "TILE": "%t = pto.alloc_tile : !t",
}
X = np.arange(128, dtype=np.float32).reshape(8, 16)


def expand(body):
    """`A>B` is a set and a wait, and `A>B+` and `A>B-` one of them."""
    lines = []
    for line in (part.strip() for part in re.split(r"[;\n]", body)):
        if flag := re.fullmatch(r"(\w+)>(\w+)([+-]?)", line):
            verbs = {"": ["set", "wait"], "+": ["set"], "-": ["wait"]}[flag[3]]
            lines += [
                f"pto.{v}_flag[<PIPE_{flag[1]}>, <PIPE_{flag[2]}>, <EVENT_ID0>]" for v in verbs
            ]
        else:
            lines.append(WORDS.get(line, line))
    return "\n".join(lines)


def function(body, name="kernel", kind="vector"):
    return (
        f"func.func @{name}(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>, %n: index, "
        f"%slots: !pto.ptr<f32>) attributes {{pto.kernel_kind = #pto.kernel_kind<{kind}>}} "
        f"{{{PROLOGUE}{expand(body)}\nreturn\n}}\n"
    )


def simulate(folder, text, n=0, x=X, **options):
    path = folder / "kernel.pto"
    path.write_text(text)
    result = sim.run(path, [x, np.zeros_like(X), n], **options)
    lines = text.splitlines()
    return result, [
        (f.kind, re.search(r"pto\.[\w.]+|scf\.\w+", lines[f.line - 1])[0]) for f in result.findings
    ]


def findings(folder, body, **options):
    return simulate(folder, HEAD + function(body), **options)[1]


LOOP = "scf.for %i = %c0 to %n step %c1 {"
STRAIGHT = "LOAD; MTE2>V; ADD; V>MTE3; STORE"
SLICE = "%w = pto.partition_view %in, offsets = [%n, %c0], sizes = [%c8, %c16] : !v -> !w"


@pytest.mark.parametrize(
    ("body", "n", "expected"),
    [
        (f"TILE; {STRAIGHT}", 0, []),
        ("TILE; LOAD; ADD; V>MTE3; STORE", 0, [("race", "pto.tadds")]),
        ("TILE; LOAD; MTE2>V; ADD; MTE2>MTE3; STORE", 0, [("race", "pto.tstore")]),
        ("TILE; MTE2>V+; LOAD; MTE2>V-; ADD", 0, [("race", "pto.tadds")]),
        ("TILE; LOAD; MTE2>V; ADD; ADD", 0, [("race", "pto.tadds")]),
        ("TILE; LOAD; MTE2>V; ADD; pto.barrier <PIPE_V>; ADD", 0, []),
        ("TILE; LOAD; MTE2>V; V>MTE3; STORE", 0, []),
        ("TILE; LOAD; MTE2>S; STORE", 0, []),
        ("TILE; LOAD; pto.barrier <PIPE_ALL>; STORE", 0, []),
        ("TILE; LOAD; LOAD; MTE2>MTE3; STORE", 0, []),
        (f"TILE; {LOOP}; LOAD; MTE2>V; ADD; }}", 1, []),
        (f"TILE; {LOOP}; LOAD; MTE2>V; ADD; }}", 2, [("race", "pto.tload")]),
        (f"TILE; MTE3>MTE2+; {LOOP}; MTE3>MTE2-; {STRAIGHT}; MTE3>MTE2+; }}; MTE3>MTE2-", 0, []),
        (f"TILE; MTE3>MTE2+; {LOOP}; MTE3>MTE2-; {STRAIGHT}; MTE3>MTE2+; }}; MTE3>MTE2-", 5, []),
        (f"{LOOP}; V>S+; }}; V>S-", 0, [("deadlock", "pto.wait_flag")]),
        (f"{LOOP}; V>S+; }}; V>S-", 2, [("unbalanced", "pto.set_flag")]),
        ("V>S+", 0, [("unbalanced", "pto.set_flag")]),
        ("TILE; MTE3>MTE2+; PUT; MTE3>MTE2-", 0, [("unbalanced", "pto.comm.tput")]),
        ("TILE; V>MTE2+; PUT; V>MTE2-", 0, []),
        (
            f"TILE; {SLICE}; pto.tload ins(%w : !w) outs(%t : !t)",
            1,
            [("out-of-bounds", "pto.tload")],
        ),
        (
            "%d = pto.alloc_tile valid_row = %n valid_col = %c8 : !d",
            -1,
            [("out-of-bounds", "pto.alloc_tile")],
        ),
        (
            "%s = pto.load_scalar %x[%n] : !pto.ptr<f32> -> f32",
            128,
            [("out-of-bounds", "pto.load_scalar")],
        ),
        ("TILE; ADD; V>MTE3; STORE", 0, [("uninitialized", "pto.tadds")]),
        ("TILE; ADD; V>MTE2; LOAD; MTE2>MTE3; STORE", 0, []),
    ],
)
def test_within_a_core(tmp_path, body, n, expected):
    assert findings(tmp_path, body, n=n) == expected


def test_a5_needs_no_vector_barrier(tmp_path):
    assert findings(tmp_path, "TILE; LOAD; MTE2>V; ADD; ADD", flags=["--pto-arch=a5"]) == []


def test_a_token_must_be_given_back(tmp_path):
    take, give = (f"pto.{verb}_buf[#pto.pipe_event_type<TVEC>, 3]" for verb in ("get", "rls"))
    flags = ["--pto-arch=a5"]
    assert findings(tmp_path, f"{take}; {give}", flags=flags) == []
    assert findings(tmp_path, take, flags=flags) == [("unbalanced", "pto.get_buf")]


def test_a_copy_between_ranks_reads_on_one_pipe_and_writes_on_another(tmp_path):
    stored = "TILE; %u = pto.alloc_tile : !t; pto.texpands ins(%one : f32) outs(%u : !t); V>MTE3; "
    stored += "pto.tstore ins(%u : !t) outs(%out : !v); pto.barrier <PIPE_MTE3>"
    assert findings(tmp_path, f"{stored}; PUT") == []
    (race,) = simulate(tmp_path, HEAD + function(f"{stored}; GET"))[0].findings
    assert "from PIPE_MTE3 to PIPE_MTE2" in race.message
    assert findings(tmp_path, f"{stored}; MTE3>MTE2; GET") == []


def test_computed_addresses(tmp_path):
    body = "%at = arith.index_cast %n : index to i64; %t = pto.alloc_tile addr = %at : !t"
    for n, kinds in {64: [], 8: ["misaligned"], 196608 - 32: ["out-of-bounds"]}.items():
        assert [
            kind for kind, _ in findings(tmp_path, body, n=n, flags=["--pto-level=level3"])
        ] == kinds


def test_a_short_array_is_out_of_bounds(tmp_path):
    assert findings(tmp_path, "TILE; LOAD", x=X[:7]) == [("out-of-bounds", "pto.tload")]


def test_a_race_names_both_accesses_and_the_remedy(tmp_path):
    result, _ = simulate(tmp_path, HEAD + function("TILE; LOAD; ADD"))
    (race,) = result.findings
    for part in [
        "pto.tadds on V",
        "bytes 0 to 511 of vec",
        "pto.tload on MTE2",
        f"line {race.line - 1}",
        "from PIPE_MTE2 to PIPE_V",
    ]:
        assert part in race.message
    assert [note.split(":")[1] for note in race.notes] == [str(race.line - 1)]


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


def run_ring(folder, ranks=2, edit=lambda text: text):
    """Edits the example after its sync has been inserted."""
    path = folder / "ring.pto"
    path.write_text(
        edit(tileweave("compile", EXAMPLES / "ring.pto", *SYNC, "--emit-pto-ir").stdout)
    )
    rows = [np.full(64, rank, np.float32) for rank in range(ranks)]
    return sim.run(
        path, [rows, np.zeros(64, np.float32), np.zeros(2, np.int32), None, 4], ranks=ranks
    )


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_put_notify_and_wait(tmp_path, ranks):
    result = run_ring(tmp_path, ranks)
    assert result.findings == []
    assert_array_equal([row[0] for row in result.outputs[0]], np.roll(np.arange(ranks), 4))


def without_first(pattern):
    return lambda text: re.sub(f".*{pattern}.*\n", "", text, count=1)


def test_a_notify_that_overtakes_its_data(tmp_path):
    found = run_ring(tmp_path, edit=without_first("fence")).findings
    assert any(
        f.kind == "race" and "tput" in f.message and "rank 0" in f.message and "rank 1" in f.message
        for f in found
    )


def test_a_window_that_is_reused_too_early(tmp_path):
    found = run_ring(tmp_path, edit=without_first("twait")).findings
    assert any(f.kind == "race" and "argument 1" in f.message for f in found)


def test_both_ranks_wait_first(tmp_path):
    (found,) = run_ring(
        tmp_path, edit=lambda text: text.replace("wait_cmp ge", "wait_cmp gt", 1)
    ).findings
    assert found.kind == "deadlock"
    assert "nothing has notified it" in found.message
    assert "every other core is waiting too" in found.message


REMOTE = """
  %r = arith.index_cast %n : index to i64; %shift = arith.constant 48 : i64
  %far = arith.shli %r, %shift : i64; %back = arith.index_cast %far : i64 to index
  %delta = arith.subi %c0, %back : index
  %first = pto.addptr %y, %delta : !pto.ptr<f32> -> !pto.ptr<f32>
  %root = pto.make_tensor_view %first, shape = [%c8, %c16], strides = [%c16, %c1] : !v
  TILE
"""


def test_atomic_puts_do_not_race_but_plain_ones_do(tmp_path):
    put = REMOTE + "pto.comm.tput(%root, %in, buf(%t) : !v, !v, !t)"
    adding = HEAD + function(put + " {atomicType = #pto<atomic_type atomic_add>}")
    result, found = simulate(tmp_path, adding, n="rank", ranks=3)
    assert found == []
    assert_array_equal(result.outputs[1], [3 * X, 0 * X, 0 * X])
    assert findings(tmp_path, put, n="rank", ranks=3) == [("race", "pto.comm.tput")]


def test_collectives(tmp_path):
    reduce = "pto.comm.treduce(%out, %u, recv(%t), group(%in, %in, %in) : !v, !t, !t, !v, !v, !v)"
    body = f"TILE; %u = pto.alloc_tile : !t; {reduce} {{reduceOp = #pto<reduce_op sum>, root = 0}}"
    assert_array_equal(simulate(tmp_path, HEAD + function(body))[0].outputs[1], 3 * X)
    body = "TILE; pto.comm.tbroadcast(%in, recv(%t), group(%out) : !v, !t, !v) {root = 0}"
    assert_array_equal(simulate(tmp_path, HEAD + function(body))[0].outputs[1], X)


def test_an_asynchronous_copy_must_be_awaited(tmp_path):
    flat = "!pto.tensor_view<128xf32>"
    body = f"""
      TILE; %c128 = arith.constant 128 : index
      %a = pto.make_tensor_view %x, shape = [%c128], strides = [%c1] : {flat}
      %b = pto.make_tensor_view %y, shape = [%c128], strides = [%c1] : {flat}
      %s = pto.comm.build_async_session(%t, %slots : !t, !pto.ptr<f32>) -> !pto.async_session
      %e = pto.comm.tput_async(%b, %a, %s : {flat}, {flat}, !pto.async_session) -> !pto.async_event
      WAIT; pto.tload ins(%out : !v) outs(%t : !t)"""
    wait = "%done = pto.comm.wait_async_event(%e, %s : !pto.async_event, !pto.async_session) -> i1"
    assert findings(tmp_path, body.replace("WAIT", wait)) == []
    assert findings(tmp_path, body.replace("WAIT", "")) == [("race", "pto.tload")]


SIGNAL = """
  TILE; %k0 = arith.constant 0 : i32; %k1 = arith.constant 1 : i32
  %k = arith.index_cast %n : index to i32
  %p = pto.castptr %slots : !pto.ptr<f32> -> !pto.ptr<i32>
  %sig = pto.make_tensor_view %p, shape = [%c1], strides = [%c1] : !s
  %b = pto.get_block_idx; %z = arith.constant 0 : i64; %first = arith.cmpi eq, %b, %z : i64
"""
SIGNALLING = {
    "NOTIFY": "pto.comm.tnotify(%sig, %k1 : !s, i32) {notifyOp = #pto<notify_op atomic_add>}",
    "RESET": "pto.comm.tnotify(%sig, %k0 : !s, i32) {notifyOp = #pto<notify_op set>}",
    "CLEAR": "pto.store_scalar %k0, %p[%c0] : !pto.ptr<i32>, i32",
    "MEET": "pto.syncall() mode = #pto.sync_all_mode<hard>, "
    "core_type = #pto.sync_core_type<aiv_only>",
    "WAIT": "pto.comm.twait(%sig, %k : !s, i32) {cmp = #pto<wait_cmp ge>}",
    "TEST": "%early = pto.comm.ttest(%sig, %k : !s, i32) {cmp = #pto<wait_cmp lt>} -> i1",
}
SPIN = "scf.while : () -> () {; TEST; scf.condition(%early); } do {; scf.yield; }"


def signalling(first, second):
    body = f"{SIGNAL}; scf.if %first {{; {first}; }} else {{; {second}; }}"
    for word, line in SIGNALLING.items():
        body = body.replace(word, line)
    return body


@pytest.mark.parametrize(
    ("first", "second", "blocks", "kinds"),
    [
        (SPIN, "", 1, []),
        ("WAIT", "", 1, []),
        (SPIN, "NOTIFY", 2, []),
        ("WAIT", "WAIT", 2, ["deadlock"]),
    ],
)
def test_signals_without_arrays(tmp_path, first, second, blocks, kinds):
    (tmp_path / "k.pto").write_text(HEAD + function(signalling(first, second)))
    result = sim.run(tmp_path / "k.pto", blocks=blocks)
    assert [f.kind for f in result.findings] == kinds
    assert result.finished == (not kinds)


@pytest.mark.parametrize(
    ("reset", "kinds"),
    [
        ("CLEAR", []),
        (
            "%all = pto.make_tensor_view %slots, shape = [%c8, %c16], strides = [%c16, %c1] : !v;"
            "pto.tstore ins(%t : !t) outs(%all : !v)",
            [],
        ),
        ("", ["race"]),
    ],
)
def test_a_signal_that_a_store_resets_without_arrays(tmp_path, reset, kinds):
    body = signalling(
        "NOTIFY; MEET; MEET; LOAD; STORE; NOTIFY", f"WAIT; MEET; {reset}; MEET; WAIT; READ"
    )
    (tmp_path / "k.pto").write_text(HEAD + function(body))
    result = sim.run(tmp_path / "k.pto", [None, None, 1], blocks=2, flags=SYNC)
    assert [f.kind for f in result.findings] == kinds


@pytest.mark.parametrize("wait", ["WAIT", SPIN])
@pytest.mark.parametrize(("n", "assumed"), [(3, False), (4, True)])
def test_a_signal_is_taken_to_come_only_if_no_block_gives_it(tmp_path, wait, n, assumed):
    context = "%word = pto.load_scalar %context[%c0] : !pto.ptr<i64> -> i64"
    body = signalling(f"{context}; {wait}; READ", "NOTIFY")
    text = function(body).replace("%slots:", "%context: !pto.ptr<i64>, %slots:")
    (tmp_path / "k.pto").write_text(HEAD + text)
    result = sim.run(tmp_path / "k.pto", [None, None, n], blocks=4, flags=SYNC)
    assert result.findings == []
    assert any("taken to come" in remark for remark in result.remarks) == assumed


def test_a_polling_loop_can_miss_its_value(tmp_path):
    spin = SPIN.replace("TEST", SIGNALLING["TEST"].replace("lt>", "ne>"))
    body = signalling(f"NOTIFY; {spin}", f"{spin}; NOTIFY")
    (found,) = simulate(tmp_path, HEAD + function(body), n=1, blocks=2)[0].findings
    assert found.kind == "deadlock"
    assert "to be eq 1; it is 2" in found.message


def test_the_step_limit_names_a_signal_that_is_polled(tmp_path):
    counting = """scf.while (%i = %c0) : (index) -> index {; TEST; scf.condition(%early) %i : index
      } do {; ^bb0(%j: index):; %next = arith.addi %j, %c1 : index; scf.yield %next : index; }"""
    text = HEAD + function(signalling("%trips = " + counting, "NOTIFY"))
    with pytest.raises(RuntimeError, match=r"only polled.* to be ge 2; it is 1"):
        simulate(tmp_path, text, n=2, blocks=2, flags=["--max-steps=1000"])


def test_a_race_names_the_wait_that_falls_short(tmp_path):
    text = HEAD + function(signalling("NOTIFY; LOAD; STORE; NOTIFY", "WAIT; READ"))
    (found,) = simulate(tmp_path, text, n=1, blocks=2, flags=SYNC)[0].findings
    line = int(found.notes[1].split(":")[1])
    assert "twait" in text.splitlines()[line - 1]


@pytest.mark.parametrize(("n", "remarked"), [(4_000, False), (4_200, True)])
def test_a_remark_says_when_notifies_are_forgotten(tmp_path, n, remarked):
    body = signalling("scf.for %i = %c0 to %n step %c1 {; NOTIFY; }", "WAIT")
    result, _ = simulate(tmp_path, HEAD + function(body), n=n, blocks=2)
    assert any("notifies ahead" in remark for remark in result.remarks) == remarked


def test_a_loop_that_looks_at_nothing_is_no_deadlock(tmp_path):
    (tmp_path / "k.pto").write_text(
        HEAD + function(SPIN.replace("TEST", "%early = arith.constant true"))
    )
    with pytest.raises(RuntimeError, match="never end with the values that are made up"):
        sim.run(tmp_path / "k.pto")


def test_a_hang_that_needs_a_slow_core_gives_no_outputs(tmp_path):
    exact = SIGNALLING["WAIT"].replace("ge>", "eq>")
    body = signalling(exact, "NOTIFY; NOTIFY")
    result, found = simulate(tmp_path, HEAD + function(body), blocks=2)
    assert found == [("deadlock", "pto.comm.twait")]
    assert (result.finished, result.outputs) == (False, {})


@pytest.mark.parametrize(
    ("first", "second", "n", "kinds"),
    [
        ("NOTIFY; LOAD; STORE; NOTIFY", "WAIT; READ", 2, []),
        # Both notifies have come by then, but the wait needs only the first.
        ("NOTIFY; LOAD; STORE; NOTIFY", "WAIT; READ", 1, ["race"]),
        (f"{SPIN}; READ", "LOAD; STORE; NOTIFY", 1, []),
        ("LOAD; STORE; NOTIFY", "TEST; READ", 1, ["race"]),
        ("RESET; WAIT", "NOTIFY", 1, ["race"]),
        ("NOTIFY", "WAIT; RESET", 1, []),
        (SPIN, "NOTIFY", 2, ["deadlock"]),
        (SPIN, SPIN, 1, ["deadlock"]),
    ],
)
def test_what_a_signal_orders(tmp_path, first, second, n, kinds):
    body = signalling(first, second)
    assert [kind for kind, _ in findings(tmp_path, body, n=n, blocks=2, flags=SYNC)] == kinds


@pytest.mark.parametrize(
    ("offsets", "n", "kinds"),
    [
        ("%c0, %n", 0, []),
        ("%c0, %n", 8, []),
        ("%c0, %n", 1, ["misaligned"]),
        ("%n, %c0", 1, ["race"]),
    ],
)
def test_a_window_as_the_destination(tmp_path, offsets, n, kinds):
    part = "!pto.tile_buf<vec, 4x8xf32>"
    body = f"""
      TILE; %a = pto.subview %t[%c0, %c0] sizes [4, 8] : !t -> {part}
      %b = pto.subview %t[{offsets}] sizes [4, 8] : !t -> {part}
      pto.texp ins(%a : {part}) outs(%b : {part})"""
    assert [kind for kind, _ in findings(tmp_path, body, n=n)] == kinds


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_a_window_with_more_rows_than_are_valid(tmp_path, arch):
    body = """%d = pto.alloc_tile valid_row = %n valid_col = %c16 : !d
      pto.tload ins(%in : !v) outs(%d : !d)"""
    with pytest.warns(UserWarning, match="has 8 rows and %d only 3 valid ones"):
        assert findings(tmp_path, body, n=3, flags=[f"--pto-arch={arch}"]) == []


@pytest.mark.parametrize(("start", "kinds"), [("%c0", []), ("%c8", ["out-of-bounds"])])
def test_a_store_moves_all_valid_columns_even_if_its_window_has_fewer(tmp_path, start, kinds):
    part = "!pto.partition_tensor_view<8x?xf32>"
    body = f"""TILE; LOAD; MTE2>MTE3
      %w = pto.partition_view %out, offsets = [%c0, {start}], sizes = [%c8, %n] : !v -> {part}
      pto.tstore ins(%t : !t) outs(%w : {part})"""
    result, found = simulate(tmp_path, HEAD + function(body), n=5)
    assert [kind for kind, _ in found] == kinds
    if not kinds:
        assert_array_equal(result.outputs[1], X)


def test_memory_does_not_grow_with_the_trips(tmp_path):
    wait = SIGNALLING["WAIT"].replace("%k ", "%k0 ").replace("ge>", "eq>")
    give = SIGNALLING["RESET"].replace("%k0", "%k1")
    body = signalling(
        f"scf.for %i = %c0 to %n step %c1 {{; {wait}; LOAD; STORE; {give}; }}",
        f"scf.for %i = %c0 to %n step %c1 {{; {wait.replace('%k0', '%k1')}; READ; "
        "pto.barrier <PIPE_ALL>; RESET; }",
    )
    (tmp_path / "k.pto").write_text(HEAD + function(body))
    few, many = (
        peak_memory("sim", tmp_path / "k.pto", *SYNC, "--blocks=2", f"--arg=2={trips}")
        for trips in (3_000, 15_000)
    )
    assert many < few + 2**20


def test_the_step_limit_keeps_the_findings(tmp_path):
    with pytest.raises(RuntimeError, match=r"race: .*\n.*step limit"):
        findings(tmp_path, f"TILE; LOAD; ADD; {LOOP}; }}", n=1 << 40, flags=["--max-steps=1000"])


@pytest.mark.parametrize("rows", [0, 1, 8, 21, 64])
def test_the_softmax_example(rows):
    x = np.random.default_rng(rows).standard_normal((rows, 64)).astype(np.float32)
    result = sim.run(EXAMPLES / "softmax.pto", [x, None, rows], outputs=[1], flags=SYNC)
    assert result.findings == []
    powers = np.exp(x.astype(float))
    assert_allclose(result.outputs[1], powers / powers.sum(axis=1, keepdims=True), rtol=2**-20)


def test_the_matmul_example_on_three_blocks():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 256, 256)).astype(np.float32)
    result = sim.run(EXAMPLES / "matmul.pto", [a, b, None, 256], outputs=[2], blocks=3, flags=SYNC)
    assert result.findings == []
    assert_array_equal(result.outputs[2], a @ b)


def test_the_timeline_shows_double_buffers_overlapping(tmp_path):
    def estimate(text):
        (tmp_path / "k.pto").write_text(text)
        flags = ["--arg=2=512", f"--trace={tmp_path}/trace.json", "--json", *SYNC]
        return json.loads(tileweave("sim", tmp_path / "k.pto", *flags).stdout)["estimate"]

    text = (EXAMPLES / "softmax.pto").read_text()
    single, double = estimate(text.replace("%ring[%slot]", "%ring[%c0]")), estimate(text)
    assert double["microseconds"] < 0.6 * single["microseconds"]
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert trace["tileweaveVersion"] == 1
    assert "estimate" in trace["otherData"]["timing"]
    assert sum(event["name"] == "pto.tload" for event in trace["traceEvents"]) == 64
