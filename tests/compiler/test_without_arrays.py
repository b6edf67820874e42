"""Without arrays, a fault is reported if constants and given numbers decide it."""

import pytest

from shorthand import HEAD, LOOP, STRAIGHT, function
from tile_kernels import SYNC, tileweave

# Counts to 24 in steps of 8, and is no constant to the verifier.
COUNT = "%c25 = arith.constant 25 : index; scf.for %k = %c0 to %c25 step %c8 {"
LOADED = """%ints = pto.castptr %slots : !pto.ptr<f32> -> !pto.ptr<i32>
  %word = pto.load_scalar %ints[%c0] : !pto.ptr<i32> -> i32
  %loaded = arith.index_cast %word : i32 to index"""


def window(row, column="%c0"):
    return f"""TILE; %w = pto.partition_view %in, offsets = [{row}, {column}], \
      sizes = [%c8, %c16] : !v -> !w; pto.tload ins(%w : !w) outs(%t : !t)"""


def faults(number):
    """Each goes wrong at the latest when the number is 24."""
    part = "!pto.tile_buf<vec, 4x8xf32>"
    ring = "!pto.multi_tile_buf<!t, count=2>"
    return {
        "are to be valid": f"""%rest = arith.subi %c8, {number} : index
          %d = pto.alloc_tile valid_row = %rest valid_col = %c8 : !d""",
        "along dimension 0": window(number),
        "the slot is": f"""%ring = pto.alloc_multi_tile : {ring}
          %s = pto.multi_tile_get %ring[{number}] : {ring} -> !t""",
        "misaligned": f"""TILE; %at = arith.minsi {number}, %c1 : index
          %b = pto.subview %t[%c0, %at] sizes [4, 8] : !t -> {part}
          pto.texpands ins(%one : f32) outs(%b : {part})""",
        "reads bytes -": f"""%back = arith.subi %c0, {number} : index
          %s = pto.load_scalar %x[%back] : !pto.ptr<f32> -> f32""",
        "its result is undefined": f"""%least = arith.minsi {number}, %c1 : index
          %zero = arith.subi %c1, %least : index; %q = arith.divsi %n, %zero : index""",
        "has reached this trap": f"""%bad = arith.cmpi sgt, {number}, %c0 : index
          scf.if %bad {{; pto.trap; }}""",
    }


def said(body, *words, before=""):
    text = HEAD + before + function(body)
    done = tileweave("sim", "-", *SYNC, *words, input=text, status=None)
    assert done.returncode == ("error" in done.stderr)
    return done.stderr


@pytest.mark.parametrize("message", faults(""))
def test_each_fault_by_where_its_number_comes_from(message):
    assert message in said(f"{COUNT}; {faults('%k')[message]}; }}")
    assert message in said(f"{LOOP}; {COUNT}; {faults('%k')[message]}; }}; }}")
    assert message in said(faults("%n")[message], "--arg=2=24")
    assert said(f"{LOOP}; {faults('%i')[message]}; }}") == ""
    assert said(f"{LOADED}; {faults('%loaded')[message]}") == ""


def test_a_condition_that_is_made_up_excuses_only_what_it_tests():
    def behind(left):
        return f"""{COUNT}; %fits = arith.cmpi sle, {left}, %far : index
          scf.if %fits {{; {window("%k")}; }}; }}"""

    far = "%far = arith.muli %n, %c16 : index"
    assert said(f"{far}; {behind('%k')}") == ""
    assert "out-of-bounds" in said(f"{far}; {behind('%c1')}")


def test_each_dimension_is_judged_on_its_own():
    assert "along dimension 1" in said(f"{COUNT}; {window('%n', '%k')}; }}")


def test_a_helper_is_judged_by_what_each_call_passes():
    helper = """func.func private @rows(%count: index) {
      %d = pto.alloc_tile valid_row = %count valid_col = %count : !d
      return }\n"""
    made_up = "%m = arith.muli %n, %c16 : index; func.call @rows(%m) : (index) -> ()"
    assert said(made_up, before=helper) == ""
    assert "16 rows" in said(f"{made_up}; func.call @rows(%c16) : (index) -> ()", before=helper)


def test_one_block_is_not_taken_for_the_number_that_is_meant():
    body = """%all = pto.get_block_num; %blocks = arith.index_cast %all : i64 to index
      %c64 = arith.constant 64 : index; %rows = arith.divsi %c64, %blocks : index
      %d = pto.alloc_tile valid_row = %rows valid_col = %c8 : !d"""
    assert said(body) == said(body, "--blocks=8") == ""
    assert "32 rows" in said(body, "--blocks=2")


@pytest.mark.parametrize(
    ("body", "reader"),
    [
        ("STORE", "pto.tstore"),
        (f"{LOOP}; ADD; STORE; LOAD; }}", "pto.tadds"),
        (
            f"""{COUNT}; %late = arith.cmpi sgt, %k, %c0 : index
            scf.if %late {{; LOAD; }}; STORE; }}""",
            "pto.tstore",
        ),
        ("ADD; LOAD; STORE", None),
        ("%many = arith.cmpi sgt, %n, %c8 : index; scf.if %many {; LOAD; }; STORE", None),
    ],
)
def test_a_tile_that_nothing_has_written(body, reader):
    errors = said(f"TILE; {body}")
    assert f"uninitialized: {reader} reads elements of %t" in errors if reader else errors == ""


PART = "!pto.tile_buf<vec, 4x16xf32>"
COLUMN = "!pto.tile_buf<vec, 8x1xf32, blayout=col_major>"
ROW = "!pto.tile_buf<vec, 1x16xf32>"
UPPER = f"""%p = pto.subview %t[%c0, %c0] sizes [4, 16] : !t -> {PART}
  pto.texpands ins(%one : f32) outs(%p : {PART}); %c4 = arith.constant 4 : index"""
STORE_UPPER = f"""%w = pto.partition_view %out, offsets = [%c0, %c0], sizes = [%c4, %c16] \
  : !v -> !pto.partition_tensor_view<4x16xf32>
  pto.tstore ins(%p : {PART}) outs(%w : !pto.partition_tensor_view<4x16xf32>)"""


def spread(axis, kind):
    return f"""%r = pto.alloc_tile : {kind}; pto.t{axis}max ins(%t : !t) outs(%r : {kind})
      pto.t{axis}expand ins(%r : {kind}) outs(%t : !t)"""


@pytest.mark.parametrize(
    ("body", "reader"),
    [
        ("STORE", "pto.tstore"),
        ("ADD; STORE", "pto.tadds"),
        (f"ADD; {STORE_UPPER}", None),
        (f"{spread('row', COLUMN)}; {STORE_UPPER}", None),
        (f"{spread('col', ROW)}; {STORE_UPPER}", "pto.tcolmax"),
        ("ADD; LOAD; STORE", None),
    ],
)
def test_a_tile_of_which_only_the_upper_half_is_written(body, reader):
    errors = said(f"TILE; {UPPER}; {body}")
    assert f"uninitialized: {reader} reads elements of %t" in errors if reader else errors == ""


def test_memory_that_is_made_up_has_any_size():
    far = "%far = arith.constant 4000000000 : index"
    assert said(f"{far}; %s = pto.load_scalar %x[%far] : !pto.ptr<f32> -> f32") == ""


@pytest.mark.parametrize("condition", ["eq, %n, %c0", "sgt, %n, %big", "sgt, %loaded, %big"])
def test_a_race_is_found_on_a_path_that_the_first_numbers_miss(condition):
    def text(body):
        return HEAD + function(f"""
        %big = arith.constant 500 : index
        {LOADED}
        %rare = arith.cmpi {condition} : index
        TILE; scf.if %rare {{; {body}; }}""")

    assert "other made-up integers" in tileweave("sim", "-", input=text(STRAIGHT)).stdout
    result = tileweave("sim", "-", input=text("LOAD; ADD"), status=1)
    assert "error: race: pto.tadds" in result.stderr
    assert "the race shows only with other integers" in result.stdout
