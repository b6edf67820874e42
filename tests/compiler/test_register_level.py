"""VPTO and VMI: values against NumPy, races, the verifier, and the scheduler."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from back_ends import lower, run_command
from tile_kernels import tileweave

X = np.random.default_rng(0).uniform(-4, 4, 1024).astype(np.float32)
FRAME = """
!v = !pto.vreg<64xf32>
!i = !pto.vreg<64xsi32>
!h = !pto.vreg<128xf16>
!m = !pto.mask<b32>
!p = !pto.ptr<f32, ub>
module attributes {pto.target_arch = "a5", pto.kernel_kind = #pto.kernel_kind<vector>} {
func.func @kernel(%x: !pto.ptr<f32>, %y: !pto.ptr<f32>) attributes {pto.entry} {
  CONSTANTS
  %none = arith.constant 0 : i64
  %once = arith.constant 1 : i64
  %bytes = arith.constant 4096 : i64
  %two = arith.constant 2.0 : f32
  %in = pto.castptr %none : i64 -> !p
  %out = pto.castptr %bytes : i64 -> !p
  pto.mte_gm_ub %x, %in, %none, %bytes nburst(%once, %bytes, %bytes)
    : !pto.ptr<f32>, !p, i64, i64, i64, i64, i64
  pto.mte_gm_ub %y, %out, %none, %bytes nburst(%once, %bytes, %bytes)
    : !pto.ptr<f32>, !p, i64, i64, i64, i64, i64
  pto.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]
  pto.wait_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]
  pto.vecscope {
    BODY
  }
  pto.set_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]
  pto.wait_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]
  pto.mte_ub_gm %out, %y, %bytes nburst(%once, %bytes, %bytes)
    : !p, !pto.ptr<f32>, i64, i64, i64, i64
  pto.barrier <PIPE_ALL>
  return
}}
"""
START = """
%all = pto.pset_b32 "PAT_ALL" : !m
%a = pto.vlds %in[%c0] : !p -> !v
%b = pto.vlds %in[%c64] : !p -> !v
"""
END = "\npto.vsts %r, %out[%c0], %all : !v, !p, !m"
A, B = X[:64], X[64:128]
LANES = np.arange(64)


def kernel(body):
    numbers = sorted(set(re.findall(r"%c(\d+)\b", body)))
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in numbers)
    return FRAME.replace("CONSTANTS", constants).replace("BODY", body)


def output(folder, text):
    return run_command(folder, "sim", text, [X, np.zeros_like(X)], "--pto-level=level3")[1]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%r = pto.vsub %a, %b, %all : !v, !v, !m -> !v", A - B),
        ("%r = pto.vmuls %a, %two, %all : !v, f32, !m -> !v", 2 * A),
        ("%r = pto.vmula %a, %b, %b, %all : !v, !v, !v, !m -> !v", A + B.astype(float) ** 2),
        ("%r = pto.vexp %a, %all : !v, !m -> !v", np.exp(A)),
        (
            '%k = pto.vcmp %a, %b, %all, "lt" : !v, !v, !m -> !m\n'
            "%r = pto.vsel %a, %b, %k : !v, !v, !m -> !v",
            np.minimum(A, B),
        ),
        ("%r = pto.vcadd %a, %all : !v, !m -> !v", np.pad([A.sum(dtype=float)], (0, 63))),
        ("%r = pto.vcgmax %a, %all : !v, !m -> !v", np.pad(A.reshape(8, 8).max(1), (0, 56))),
        ("%r, %s = pto.vintlv %a, %b : !v, !v -> !v, !v", np.stack([A, B], 1).ravel()[:64]),
        ("%s, %r = pto.vdintlv %a, %b : !v, !v -> !v, !v", X[1:128:2]),
        ('%r = pto.vlds %in[%c5] {dist = "BRC_B32"} : !p -> !v', np.full(64, X[5])),
        ('%r = pto.vtrc %a, %all, "F" : !v, !m -> !v', np.floor(A)),
        (
            '%n = pto.vcvt %a, %all {rnd = "R", sat = "SAT", part = "ODD"} : !v, !m -> !h\n'
            '%k = pto.pset_b16 "PAT_ALL" : !pto.mask<b16>\n'
            '%r = pto.vcvt %n, %k {part = "ODD"} : !h, !pto.mask<b16> -> !v',
            A.astype(np.float16),
        ),
        (
            "%first = arith.constant 200 : i32\n"
            '%n = pto.vci %first {order = "DESC"} : i32 -> !i\n'
            "%r = pto.vgather2 %in, %n, %all : !p, !i, !m -> !v",
            X[200 - LANES],
        ),
    ],
    ids=lambda value: re.findall(r"pto\.(\w+)", value)[0] if isinstance(value, str) else "",
)
def test_values(tmp_path, body, expected):
    text = kernel(START + body + END)
    assert_allclose(output(tmp_path, text)[:64], expected, rtol=1e-6, atol=1e-6)
    printed = tileweave("compile", "-", "--emit-pto-ir", input=text).stdout
    assert tileweave("compile", "-", "--emit-pto-ir", input=printed).stdout == printed


def test_a_counting_mask_stores_the_tail_alone(tmp_path):
    body = """
    %count = arith.constant 77 : i32
    scf.for %at = %c0 to %c128 step %c64 iter_args(%left = %count) -> i32 {
      %some, %next = pto.plt_b32 %left : i32 -> !m, i32
      %a = pto.vlds %in[%at] : !p -> !v
      pto.vsts %a, %out[%at], %some : !v, !p, !m
      scf.yield %next : i32
    }"""
    assert_array_equal(output(tmp_path, kernel(body)), np.pad(X[:77], (0, 1024 - 77)))


REREAD = """
pto.vsts %b, %out[%c64], %all : !v, !p, !m
pto.mem_bar "VST_VLD"
%r = pto.vlds %out[%c64] : !p -> !v"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pto.mem_bar.*", "", r'race: pto.vlds .* put a mem_bar "VST_VLD"'),
        ("pto.*_flag.<PIPE_MTE2>.*", "", "race: pto.vlds on V .* pto.mte_gm_ub on MTE2"),
        ("pto.*_flag.<PIPE_V>.*", "", "race: pto.mte_ub_gm on MTE3 .* pto.vsts on V"),
        ("constant 64 :", "constant 65 :", "misaligned"),
        ("constant 64 :", "constant 65536 :", "out-of-bounds"),
        (r"vlds %out\[%c64\]", "vlds %out[%c2048]", "uninitialized"),
    ],
)
def test_findings(tmp_path, old, new, message):
    text = kernel(START + REREAD + END + "// %c2048")
    assert_array_equal(output(tmp_path, text)[:64], B)
    with pytest.raises(AssertionError, match=message):
        output(tmp_path, re.sub(old, new, text))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = pto.vadd %a, %b : !v, !v -> !v", "pto.vadd"),
        ("%r = pto.vadd %a, %b, %all : !v, !v, !m -> !h", "but must be !pto.vreg<64xf32>"),
        ("%r = pto.vcvt %a, %all : !v, !m -> !h", "part must be EVEN or ODD"),
        ('%r = pto.vlds %in[%c0] {dist = "ANY"} : !p -> !v', 'dist is "ANY", but must be one of'),
        ("%r = pto.vlds %x[%c0] : !pto.ptr<f32> -> !v", "but must be in vec"),
        ('%k = pto.pset_b32 "PAT_SOME" : !m', 'the pattern is "PAT_SOME"'),
        ("pto.vecscope {}", "vector scopes cannot nest"),
        ("%r = pto.get_tid_x : i32", "SIMT is not compiled"),
    ],
)
def test_refusals(body, message):
    text = kernel(START + body)
    line = text.splitlines().index(body) + 1
    said = tileweave("compile", "-", "--emit-vpto", input=text, status=1).stderr
    assert re.match(rf"<stdin>:{line}:\d+: error: .*{re.escape(message)}", said)


def test_it_stops_at_the_ir():
    text = kernel(START)
    assert "has no register level" in tileweave("compile", "-", input=text, status=1).stderr
    said = tileweave("compile", "-", "--pto-backend=vpto", input=text, status=1).stderr
    assert "a device object needs the vendor's compiler" in said


@pytest.mark.parametrize(("lanes", "count"), [(64, 64), (128, 77), (256, 201)])
def test_vmi_gives_the_same_before_and_after_its_lowering(tmp_path, lanes, count):
    v, h, m = (
        f"!pto.vmi.{kind}<{lanes}x{of}>"
        for kind, of in [("vreg", "f32"), ("vreg", "f16"), ("mask", "pred")]
    )
    text = kernel(f"""
    %some = pto.vmi.create_mask %c{count} : index -> {m}
    %all = pto.vmi.create_mask %c{lanes} : index -> {m}
    %a = pto.vmi.vload %in[%c0] : !p -> {v}
    %n = pto.vmi.vcvt %a {{saturate = "SAT"}} : {v} -> {h}
    %w = pto.vmi.vcvt %n : {h} -> {v}
    %d = pto.vmi.vsub %a, %w : {v}, {v} -> {v}
    pto.vmi.vstore %d, %out[%c0], %some : {v}, !p, {m}
    %top = pto.vmi.vcmax %a, %all {{group = 2}} : {v}, {m} -> !pto.vmi.vreg<2xf32>
    %wide = pto.vmi.vbrc %top {{group = 2}} : !pto.vmi.vreg<2xf32> -> {v}
    pto.vmi.vstore %wide, %out[%c512] : {v}, !p""")
    expected = np.zeros_like(X)
    expected[:count] = (X - X.astype(np.float16))[:count]
    expected[512 : 512 + lanes] = X[:lanes].reshape(2, -1).max(1).repeat(lanes // 2)
    lowered = lower(text).stdout
    assert "vmi" not in lowered
    assert_array_equal(output(tmp_path, text), expected)
    assert_array_equal(output(tmp_path, lowered), expected)


def test_a_product_on_the_cube_core(tmp_path):
    a, b = (X[at : at + 512].round().astype(np.float16) for at in (0, 512))
    spaces = {
        "a1": "f16, mat",
        "b1": "f16, mat",
        "a0": "f16, left",
        "b0": "f16, right",
        "c0": "f32, acc",
    }
    numbers = "".join(f"%n{n} = arith.constant {n} : i64\n" for n in (0, 1, 16, 32, 64, 1024))
    pointers = "".join(
        f"%{name} = pto.castptr %n{1024 * (name == 'b1')} : i64 -> !pto.ptr<{kind}>\n"
        for name, kind in spaces.items()
    )
    a1, b1, a0, b0, c0 = (f"!pto.ptr<{kind}>" for kind in spaces.values())

    def flag(start, end):
        return "".join(
            f"pto.{x}_flag[<PIPE_{start}>, <PIPE_{end}>, <EVENT_ID0>]\n" for x in ("set", "wait")
        )

    def fractals(source, target):
        return (
            f"pto.mte_gm_l1_frac {source}, {target}, nd2nz, shape(%n16, %n32), src_layout(%n64), "
            "dst_group(%n1, %n1, %n16, %n0), ctrl(%n0, %no) : "
            f"!pto.ptr<f16>, {a1}, nd2nz, shape i64, i64, src_layout(i64), "
            "dst_group i64, i64, i64, i64, ctrl i64, i1\n"
        )

    text = f"""module attributes {{pto.target_arch = "a5",
      pto.kernel_kind = #pto.kernel_kind<cube>}} {{
    func.func @kernel(%a: !pto.ptr<f16>, %b: !pto.ptr<f16>, %c: !pto.ptr<f32>) {{
    %no = arith.constant false
    {numbers}{pointers}{fractals("%a", "%a1")}{fractals("%b", "%b1")}{flag("MTE2", "MTE1")}
    pto.mte_l1_l0a %a1, %a0, %n16, %n32, %n0, %n0 : {a1}, {a0}, i64, i64, i64, i64
    pto.mte_l1_l0b %b1, %b0, %n32, %n16, %n0, %n0 : {b1}, {b0}, i64, i64, i64, i64
    {flag("MTE1", "M")}
    pto.mad %a0, %b0, %c0, %n16, %n16, %n32 : {a0}, {b0}, {c0}, i64, i64, i64
    {flag("M", "FIX")}
    pto.mte_l0c_gm %c0, %c, %n16, %n16, %n16, %n16, %n0, %n0, nz2nd
      : {c0}, !pto.ptr<f32>, i64, i64, i64, i64, i64, i64
    return
    }}}}"""
    arguments = [a, b, np.zeros((16, 16), np.float32)]
    expected = a.reshape(16, 32).astype(float) @ b.reshape(16, 32).T
    assert_array_equal(run_command(tmp_path, "sim", text, arguments)[2], expected)
    with pytest.raises(AssertionError, match=r"race: pto\.mad on M"):
        run_command(tmp_path, "sim", text.replace(flag("MTE1", "M"), ""), arguments)


def chains(count):
    """Independent ones, written one after the other."""
    body = '%all = pto.pset_b32 "PAT_ALL" : !m\n'
    for i in range(count):
        body += f"""%a{i} = pto.vlds %in[%c{64 * i}] : !p -> !v
        %e{i} = pto.vexp %a{i}, %all : !v, !m -> !v
        pto.vsts %e{i}, %out[%c{64 * i}], %all : !v, !p, !m\n"""
    return kernel(body)


def test_the_scheduler_overlaps_chains_and_reports_the_same_each_time(tmp_path):
    off, analyzed, on = (
        lower(chains(4), f"--vpto-scheduler={mode}") for mode in ("off", "analyze", "on")
    )
    assert off.stdout == analyzed.stdout != on.stdout == lower(chains(4)).stdout
    assert "cycles" not in off.stderr + on.stderr
    before, after = map(
        int, re.search(r"(\d+) modelled cycles, then (\d+)", analyzed.stderr).groups()
    )
    assert after < before / 2
    for words in (
        "dependences:",
        "critical path:",
        "resources: 5 compute, 4 load, 4 store",
        "registers:",
    ):
        assert words in analyzed.stderr
    first, second = (lower(chains(4), "--vpto-scheduler-trace").stderr for _ in "ab")
    assert first == second
    assert first.count("  cycle ") == 13
    assert_allclose(output(tmp_path, on.stdout)[:256], np.exp(X[:256]), rtol=1e-6)


def test_the_scheduler_keeps_a_load_before_the_store_over_it(tmp_path):
    body = """
    %slow = pto.vexp %a, %all : !v, !m -> !v
    pto.vsts %slow, %out[%c64], %all : !v, !p, !m
    %r = pto.vlds %in[%c128] : !p -> !v
    pto.vsts %b, %in[%c128], %all : !v, !p, !m
    pto.vsts %b, %out[%c64], %all : !v, !p, !m"""
    assert_array_equal(
        output(tmp_path, lower(kernel(START + body + END)).stdout)[:128], np.hstack([X[128:192], B])
    )


def crowded(constants, loads):
    """All its vectors are used twice, so they are live at once."""
    body = START + "".join(
        f"%k{i} = arith.constant {i}.0 : f32\n%v{i} = pto.vbr %k{i} : f32 -> !v\n"
        for i in range(constants)
    )
    count = constants + loads
    body += "".join(
        f"%v{i} = pto.vlds %in[%c{8 * i}] : !p -> !v\n" for i in range(constants, count)
    )
    names = ["%a", *(f"%s{i}" for i in range(2 * count - 1)), "%r"]
    body += "".join(
        f"{names[i + 1]} = pto.vadd {names[i]}, %v{i % count}, %all : !v, !v, !m -> !v\n"
        for i in range(2 * count)
    )
    return kernel(body + END)


@pytest.mark.parametrize(
    ("constants", "loads", "outcome"), [(40, 0, "kept"), (4, 36, "rolled back")]
)
def test_recomputing_is_kept_only_if_it_makes_the_registers_fit(
    tmp_path, constants, loads, outcome
):
    text = crowded(constants, loads)
    lowered = lower(text, "--vpto-scheduler-trace")
    assert f"so it is {outcome}" in lowered.stderr
    assert lowered.stdout.count("pto.vbr ") == constants * (2 if outcome == "kept" else 1)
    assert lower(text, "--vpto-scheduler-remat=false").stdout.count("pto.vbr ") == constants
    assert_array_equal(output(tmp_path, lowered.stdout), output(tmp_path, text))
