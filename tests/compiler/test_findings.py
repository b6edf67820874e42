"""What the simulator finds within one core, and what it must not."""

import pytest
from numpy.testing import assert_array_equal

from shorthand import HEAD, LOOP, STRAIGHT, X, findings, function, simulate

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
      pto.texpands ins(%one : f32) outs(%d : !d); V>MTE3
      pto.tstore ins(%d : !d) outs(%out : !v)"""
    flags = [f"--pto-arch={arch}"]
    assert findings(tmp_path, body, n=8, flags=flags) == []
    assert findings(tmp_path, body, n=3, flags=flags) == [("uninitialized", "pto.tstore")]


@pytest.mark.parametrize(("start", "kinds"), [("%c0", []), ("%c8", ["out-of-bounds"])])
def test_a_store_moves_all_valid_columns_even_if_its_window_has_fewer(tmp_path, start, kinds):
    part = "!pto.partition_tensor_view<8x?xf32>"
    body = f"""TILE; LOAD; MTE2>MTE3
      %w = pto.partition_view %out, offsets = [%c0, {start}], sizes = [%c8, %n] : !v -> {part}
      pto.tstore ins(%t : !t) outs(%w : {part})"""
    assert findings(tmp_path, body, n=5, flags=["--pto-arch=a3"]) == [("unsupported", "pto.tstore")]
    result, found = simulate(tmp_path, HEAD + function(body), n=5, flags=["--pto-arch=a5"])
    assert [kind for kind, _ in found] == kinds
    if not kinds:
        assert_array_equal(result.outputs[1], X)


def test_the_step_limit_keeps_the_findings(tmp_path):
    with pytest.raises(RuntimeError, match=r"race: .*\n.*step limit"):
        findings(tmp_path, f"TILE; LOAD; ADD; {LOOP}; }}", n=1 << 40, flags=["--max-steps=1000"])
