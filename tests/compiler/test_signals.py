"""What the simulator finds in copies between ranks, and in signals."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shorthand import HEAD, LOOP, X, findings, function, simulate
from tile_kernels import EXAMPLES, SYNC, peak_memory, tileweave
from tileweave import sim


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


FLAT = "!pto.tensor_view<128xf32>"
SESSION = f"""
  TILE; %scratch = pto.alloc_tile : !t; %c128 = arith.constant 128 : index
  %a = pto.make_tensor_view %x, shape = [%c128], strides = [%c1] : {FLAT}
  %b = pto.make_tensor_view %y, shape = [%c128], strides = [%c1] : {FLAT}
  %s = pto.comm.build_async_session(%scratch, %slots : !t, !pto.ptr<f32>) -> !pto.async_session
"""


def copy(verb, event="%e", views="%b, %a"):
    types = f"{FLAT}, {FLAT}, !pto.async_session"
    return f"{event} = pto.comm.t{verb}_async({views}, %s : {types}) -> !pto.async_event"


def completion(verb, event="%e"):
    types = "!pto.async_event, !pto.async_session"
    return f"%done = pto.comm.{verb}_async_event({event}, %s : {types}) -> i1"


@pytest.mark.parametrize(
    ("arch", "body", "races"),
    [
        ("a3", f"{copy('put')}; {completion('wait')}", False),
        ("a3", copy("put"), True),
        ("a3", f"{copy('put')}; {completion('test')}", True),
        ("a5", copy("put"), False),
        ("a5", copy("get"), True),
        ("a5", f"{copy('get')}; {copy('put', '%f', '%c, %a')}; {completion('wait', '%f')}", True),
    ],
)
def test_an_asynchronous_copy_must_be_awaited(tmp_path, arch, body, races):
    third = f"""%far = pto.addptr %slots, %c128 : !pto.ptr<f32> -> !pto.ptr<f32>
      %c = pto.make_tensor_view %far, shape = [%c128], strides = [%c1] : {FLAT}"""
    body, target = f"{SESSION}; {third}; {body}; READ", f"--pto-arch={arch}"
    assert findings(tmp_path, body, flags=[target]) == [("race", "pto.tload")] * races
    assert findings(tmp_path, body, flags=[target, *SYNC]) == []


@pytest.mark.parametrize(
    ("body", "order"),
    [
        (f"{copy('put')}; LOAD; READ", ["TPUT_ASYNC", "TLOAD", "Wait", "TLOAD"]),
        (f"{copy('put')}; LOAD", ["TPUT_ASYNC", "TLOAD", "Wait"]),
        (f"{copy('put')}; {completion('wait')}; READ", ["TPUT_ASYNC", "Wait", "TLOAD"]),
        (f"{LOOP}; READ; {copy('put')}; }}", ["TLOAD", "TPUT_ASYNC", "Wait"]),
    ],
)
def test_sync_awaits_a_copy_where_it_is_needed(body, order):
    text = HEAD + function(f"{SESSION}; {body}")
    once = tileweave("compile", "-", "--distinct-pointers", "--emit-pto-ir", input=text).stdout
    cpp = tileweave("compile", "-", input=once).stdout
    assert re.findall(r"\b(TPUT_ASYNC|TLOAD|Wait)\b", cpp) == order


def test_a_session_keeps_using_its_scratch():
    body = f"{SESSION.replace('(%scratch', '(%t')}; LOAD; {copy('put')}; STORE"
    said = tileweave("compile", "-", input=HEAD + function(body), status=1).stderr
    assert "overwrites the scratch of its session (%t)" in said


def test_a_wait_comes_before_the_next_use_of_its_scratch():
    body = f"{SESSION.replace('(%scratch', '(%t')}; {copy('put')}; LOAD; STORE"
    cpp = tileweave("compile", "-", "--distinct-pointers", input=HEAD + function(body)).stdout
    assert re.findall(r"\b(TLOAD|Wait|TSTORE)\b", cpp) == ["Wait", "TLOAD", "TSTORE"]


def test_a_session_is_not_passed_through_a_branch():
    kind = "!pto.async_session"
    arm = f"{{; scf.yield %s : {kind}; }}"
    body = (
        f"{SESSION}; %k = arith.cmpi eq, %n, %c0 : index; %r = scf.if %k -> {kind} {arm} else {arm}"
    )
    said = tileweave("compile", "-", input=HEAD + function(body), status=1).stderr
    assert "a session cannot be passed on" in said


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
            "%none = arith.constant 0.0 : f32; pto.texpands ins(%none : f32) outs(%t : !t);"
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
