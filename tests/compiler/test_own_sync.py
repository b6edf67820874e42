"""A function's own flags are kept, and get what they lack and nothing else."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shorthand import HEAD, LOOP, STRAIGHT, X, findings, function, simulate
from tile_kernels import tileweave

OFF = "--enable-insert-sync=false"
DRAIN = "barrier ALL"


def compiled(text, *flags, status=0):
    return tileweave("compile", "-", "--emit-pto-ir", *flags, input=text, status=status)


def sync_in(text):
    words = []
    for op, rest in re.findall(r"pto\.(set_flag|barrier)\w* ?(.*)", text):
        pipes = ">".join(re.findall(r"PIPE_(\w+)", rest))
        words.append(pipes if op == "set_flag" else f"barrier {pipes}")
    return words


def completed(folder, body, *flags, trips=(0, 1, 2, 3, 6), text=None):
    """What is added. The result must be right on every path, and must need nothing more."""
    text = text or HEAD + function(body)
    before, after = compiled(text, OFF, *flags[:1]).stdout, compiled(text, *flags).stdout
    assert compiled(after, *flags).stdout == after
    for n in trips:
        assert simulate(folder, after, n=n)[1] == [], f"{n} trips"
    added = sync_in(after)
    for word in sync_in(before):
        added.remove(word)
    assert added or after == before
    return added


def computed(word, number):
    first, second, verb = re.fullmatch(r"(\w+)>(\w+)([+-])", word).groups()
    verb = "set" if verb == "+" else "wait"
    return f"pto.{verb}_flag_dyn[<PIPE_{first}>, <PIPE_{second}>, {number}]"


def stage(number, tile="%t"):
    """One trip of a pipeline, on its own id."""
    return f"""{computed("MTE3>MTE2-", number)}
      pto.tload ins(%in : !v) outs({tile} : !t); MTE2>V
      pto.tadds ins({tile}, %one : !t, f32) outs({tile} : !t); V>MTE3
      pto.barrier <PIPE_MTE3>; pto.tstore ins({tile} : !t) outs(%out : !v)
      {computed("MTE3>MTE2+", number)}"""


def primed(body):
    both = [
        "; ".join(computed(f"MTE3>MTE2{verb}", number) for number in ("%c0", "%c1"))
        for verb in "+-"
    ]
    return f"{both[0]}; {body}; {both[1]}"


def ping_pong(body):
    ring = "!pto.multi_tile_buf<!t, count=2>"
    return f"""%c2 = arith.constant 2 : index; %ring = pto.alloc_multi_tile : {ring}
      {body}""".replace(
        "SLOT",
        f"""%slot = arith.remsi %i, %c2 : index; %other = arith.subi %c1, %slot : index
        %t = pto.multi_tile_get %ring[%slot] : {ring} -> !t""",
    )


def distinct(body):
    text = (HEAD + function(body)).replace("attributes {", "attributes {pto.entry, ")
    return text.replace("%y: !pto.ptr<f32>", "%y: !pto.ptr<f32> {llvm.noalias}")


def guarded(first, last):
    """No flag is primed: the first trips do not wait, and the last ones do not set."""
    return ping_pong(f"""{LOOP}; SLOT
      %warm = arith.cmpi sge, %i, {first} : index
      scf.if %warm {{; {computed("MTE3>MTE2-", "%slot")}; }}
      LOAD; MTE2>V; ADD; V>MTE3; pto.barrier <PIPE_MTE3>; STORE
      %then = arith.addi %i, {last} : index; %more = arith.cmpi slt, %then, %n : index
      scf.if %more {{; {computed("MTE3>MTE2+", "%slot")}; }}; }}""")


TWO_TILES = "TILE; %u = pto.alloc_tile : !t; %c2 = arith.constant 2 : index"
RIGHT = {
    "straight": f"TILE; {STRAIGHT}",
    "through a third pipe": "TILE; LOAD; MTE2>V; V>MTE3; STORE",
    "a wait on S holds all pipes": "TILE; LOAD; MTE2>S; STORE",
    "a wait in each arm": """TILE; %odd = arith.cmpi eq, %n, %c1 : index; LOAD; MTE2>V+
      scf.if %odd {; MTE2>V-; ADD; } else {; MTE2>V-; }; V>MTE3; STORE""",
    "primed": f"TILE; MTE3>MTE2+; {LOOP}; MTE3>MTE2-; {STRAIGHT}; MTE3>MTE2+; }}; MTE3>MTE2-",
    "primed outside two loops": ping_pong(
        primed(f"{LOOP.replace('%i', '%j')}; {LOOP}; SLOT; {stage('%slot')}; }}; }}")
    ),
    "computed ids": ping_pong(primed(f"{LOOP}; SLOT; {stage('%slot')}; }}")),
    "unrolled": f"{TWO_TILES}; " + primed(f"{LOOP}; {stage('%c0')}; {stage('%c1', '%u')}; }}"),
    "a branch for each buffer": f"{TWO_TILES}; "
    + primed(f"""{LOOP}; %slot = arith.remsi %i, %c2 : index
      %even = arith.cmpi eq, %slot, %c0 : index
      scf.if %even {{; {stage("%c0")}; }} else {{; {stage("%c1", "%u")}; }}; }}"""),
    "guarded": guarded("%c2", "%c2"),
    "prefetching": f"""{TWO_TILES}; %true = arith.constant true; {LOOP}
      %first = arith.cmpi eq, %i, %c0 : index; %later = arith.xori %first, %true : i1
      scf.if %first {{; LOAD; MTE2>V+; }}; scf.if %later {{; MTE3>V-; }}
      MTE2>V-; pto.tmov ins(%t : !t) outs(%u : !t); V>MTE3; pto.tstore ins(%u : !t) outs(%out : !v)
      %last = arith.subi %n, %c1 : index; %more = arith.cmpi ne, %i, %last : index
      scf.if %more {{; V>MTE2; LOAD; MTE2>V+; MTE3>V+; }}; }}""",
    "while": f"""TILE; MTE3>MTE2+; %end = scf.while (%k = %c0) : (index) -> index {{
      %more = arith.cmpi slt, %k, %n : index; scf.condition(%more) %k : index
      }} do {{; ^bb0(%i: index):; MTE3>MTE2-; {STRAIGHT}; MTE3>MTE2+
      %next = arith.addi %i, %c1 : index; scf.yield %next : index; }}; MTE3>MTE2-""",
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_function_that_is_rightly_synced_is_left_as_it_is(tmp_path, name):
    assert completed(tmp_path, None, text=distinct(RIGHT[name])) == []


def test_a_function_that_is_no_entry_must_finish_its_work(tmp_path):
    assert completed(tmp_path, f"TILE; {STRAIGHT}") == [DRAIN]
    assert completed(tmp_path, f"TILE; {STRAIGHT}; MTE3>S") == []
    assert completed(tmp_path, f"TILE; {STRAIGHT}; {LOOP}; MTE3>S; }}") == [DRAIN]


def test_tokens_order_their_holders(tmp_path):
    def holding(kind, work):
        token = f"_buf[#pto.pipe_event_type<{kind}>, 3]"
        return f"pto.get{token}; {work}; pto.rls{token}"

    load, store = holding("TLOAD", "LOAD"), holding("TSTORE_VEC", "STORE")
    right = f"TILE; {LOOP}; {load}; {holding('TVEC', 'ADD')}; {store}; }}"
    assert completed(tmp_path, right, "--pto-arch=a5") == [DRAIN]
    assert "MTE2>V" in completed(tmp_path, f"TILE; {load}; ADD; {store}", "--pto-arch=a5")


@pytest.mark.parametrize(
    ("body", "missing"),
    [
        ("TILE; LOAD; MTE2>V; ADD; STORE", ["V>MTE3"]),
        ("TILE; LOAD; ADD; V>MTE3; STORE", ["MTE2>V"]),
        ("TILE; LOAD; MTE2>V; ADD; ADD; V>MTE3; STORE", ["barrier V"]),
        ("TILE; MTE2>V+; LOAD; MTE2>V-; ADD; V>MTE3; STORE", ["MTE2>V"]),
        (f"TILE; LOAD; {LOOP}; MTE2>V; }}; ADD", ["MTE2>V"]),
        (f"TILE; {LOOP}; LOAD; MTE2>V; ADD; }}", ["V>MTE2"] * 2),
    ],
)
def test_only_what_is_missing_is_added(tmp_path, body, missing):
    assert any(findings(tmp_path, body, n=n) for n in (0, 2))
    assert completed(tmp_path, body) == [*missing, DRAIN]


@pytest.mark.parametrize(
    "body",
    [
        # Two ids, for one buffer.
        f"{TWO_TILES}; " + primed(f"{LOOP}; {stage('%c0')}; {stage('%c1')}; }}"),
        f"{TWO_TILES}; "
        + primed(f"{LOOP}; %slot = arith.remsi %i, %c2 : index; {stage('%slot')}; }}"),
        # The flags are set and waited for only in trips that never come.
        guarded("%c8", "%c8"),
    ],
    ids=["unrolled", "computed", "never"],
)
def test_wrong_double_buffering_is_mended(tmp_path, body):
    assert {kind for kind, _ in simulate(tmp_path, distinct(body), n=6)[1]} == {"race"}
    assert completed(tmp_path, None, text=distinct(body))


def test_a_long_function_needs_nothing_more():
    body = "; ".join([f"{LOOP}; TILE; LOAD; ADD; STORE; }}"] * 2000)
    synced = compiled(distinct(body)).stdout
    assert compiled(synced).stdout == synced


def test_new_flags_avoid_the_ids_of_own_ones(tmp_path):
    body = "TILE; MTE2>V+; LOAD; ADD; MTE2>V-"
    assert "<PIPE_V>, <EVENT_ID1>" in compiled(HEAD + function(body)).stdout
    one_id = ["--pto-arch=a3", "--graph-sync-solver-event-id-max=1"]
    assert completed(tmp_path, body, *one_id) == [DRAIN, DRAIN]


def test_sync_can_be_turned_off_and_sim_takes_a_file_as_written(tmp_path):
    text = HEAD + function("TILE; LOAD; ADD; STORE")
    assert sync_in(compiled(text).stdout) == ["MTE2>V", "V>MTE3", DRAIN]
    assert sync_in(compiled(text, OFF).stdout) == []
    assert {kind for kind, _ in simulate(tmp_path, text)[1]} == {"race"}


@pytest.mark.parametrize(
    ("body", "message"),
    [("V>S+", "still set when the kernel returns"), ("V>S+; V>S", "already set here")],
)
def test_a_flag_that_no_path_balances_is_refused(body, message):
    assert message in compiled(HEAD + function(body), status=1).stderr
    assert "warning: unbalanced" in compiled(HEAD + function(body), OFF).stderr


@pytest.mark.parametrize(
    "body",
    [
        "TILE; MTE3>MTE2+; PUT; MTE3>MTE2-",
        ping_pong(primed(f"{LOOP}; SLOT; {stage('%slot')}; PUT; }}")),
    ],
    ids=["constant", "computed"],
)
def test_a_flag_cannot_be_held_across_an_op_that_uses_its_id(body):
    errors = compiled(HEAD + function(body), status=1).stderr
    assert "tput: pto-isa uses the flag from MTE3 to MTE2 with id 0" in errors


def test_helpers_and_their_callers_are_completed(tmp_path):
    helper = function("TILE; LOAD; MTE2>V; ADD; STORE", "helper").replace(
        "func @", "func private @"
    )
    types = "!pto.ptr<f32>, !pto.ptr<f32>, index, !pto.ptr<f32>"
    call = f"func.call @helper(%x, %y, %n, %slots) : ({types}) -> ()"
    text = HEAD + helper + function(f"TILE; {STRAIGHT}; {LOOP}; {call}; }}; READ")
    assert "V>MTE3" in completed(tmp_path, None, text=text)


def test_tiles_that_move_are_ordered_at_each_of_their_addresses(tmp_path):
    def moving(address):
        return f"""%here = arith.constant 0 : i64; %there = arith.constant {address} : i64
          %a = pto.declare_tile -> !t; %b = pto.declare_tile -> !t
          %t = pto.tassign %a, %here : !t -> !t; %u = pto.tassign %b, %there : !t -> !t
          LOAD; pto.texpands ins(%one : f32) outs(%u : !t)"""

    assert completed(tmp_path, moving(512), "--pto-level=level3") == [DRAIN]
    assert completed(tmp_path, moving(256), "--pto-level=level3") == ["MTE2>V", DRAIN]


def test_arguments_may_be_the_same_memory_unless_declared_distinct(tmp_path):
    body = f"{TWO_TILES}; {STRAIGHT}; pto.tload ins(%in : !v) outs(%u : !t)"
    body += "; pto.tadd ins(%u, %u : !t, !t) outs(%u : !t); pto.tstore ins(%u : !t) outs(%out : !v)"
    plain, path = HEAD + function(body), tmp_path / "kernel.pto"
    np.save(tmp_path / "x.npy", X)
    same = [f"--arg=0={tmp_path}/x.npy", "--arg=1=arg0", f"--out=1={tmp_path}/y.npy"]
    path.write_text(compiled(plain).stdout)
    tileweave("sim", path, *same)
    assert_array_equal(np.load(tmp_path / "y.npy"), 2 * (X + 1))
    for declared in (compiled(distinct(body)), compiled(plain, "--distinct-pointers")):
        assert "MTE3>MTE2" not in sync_in(declared.stdout)
        path.write_text(declared.stdout)
        assert "race: pto.tload" in tileweave("sim", path, *same, status=1).stderr
        assert re.search(r"// Declared distinct: .*arg1", tileweave("compile", path).stdout)


@pytest.mark.parametrize(
    ("columns", "stride", "marks", "apart"),
    [
        ("%c16", "%c16", "", True),
        ("%n", "%n", "", True),
        ("%n", "%twice", "", True),
        ("%c16", "%c8", "", False),
        ("%c16", "%n", "", False),
        ("%n", "%c16", "", False),
        ("%c16", "%n", "{tileweave.one_to_one}", True),
    ],
)
def test_rows_are_apart_only_if_their_strides_show_it(columns, stride, marks, apart):
    tensor = "!pto.tensor_view<?x?xf32>"
    body = f"""{TWO_TILES}; %twice = arith.muli %c2, %n : index
      %all = pto.make_tensor_view %y, shape = [%c16, {columns}], strides = [{stride}, %c1] \
        {marks} : {tensor}"""
    for row in ("c0", "c8"):
        body += f"""
          %at{row} = pto.partition_view %all, offsets = [%{row}, %c0], sizes = [%c8, %c16] \
            : {tensor} -> !w; pto.tstore ins(%t : !t) outs(%at{row} : !w)"""
    assert sync_in(compiled(HEAD + function(body)).stdout) == ["barrier MTE3"] * (not apart) + [
        DRAIN
    ]


def test_a_store_that_is_wider_than_its_window_is_ordered():
    part = "!pto.partition_tensor_view<8x?xf32>"
    body = "%t = pto.alloc_tile valid_row = %c8 valid_col = %n : !d"
    for column in ("c0", "c8"):
        body += f"""
          %at{column} = pto.partition_view %out, offsets = [%c0, %{column}], sizes = [%c8, %c8] \
            : !v -> {part}; pto.tstore ins(%t : !d) outs(%at{column} : {part})"""
    assert sync_in(compiled(HEAD + function(body)).stdout) == ["barrier MTE3", DRAIN]
    assert sync_in(compiled(HEAD + function(body.replace("= %n", "= %c8"))).stdout) == [DRAIN]
