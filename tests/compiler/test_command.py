"""`tileweave compile` and `sim` as users run them, on good files and broken ones."""

import json
import os
import random
import re
import runpy
import shlex

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tile_kernels import EXAMPLES, ROOT, SYNC, tileweave

SOFTMAX = EXAMPLES / "softmax.pto"
MUTANTS = int(os.environ.get("TILEWEAVE_TEST_MUTANTS", "600"))


@pytest.fixture(scope="module")
def cpp():
    return tileweave("compile", SOFTMAX, *SYNC).stdout


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("// café\n" + text.replace("  ", "\t").rstrip()).encode("latin-1"),
    ],
)
def test_files_as_editors_save_them(tmp_path, cpp, save):
    (tmp_path / "a b.pto").write_bytes(save(SOFTMAX.read_text()))
    assert tileweave("compile", tmp_path / "a b.pto", *SYNC).stdout == cpp


def test_bytecode_keeps_the_program_and_its_names(tmp_path, cpp):
    tileweave("compile", SOFTMAX, *SYNC, "--emit-bytecode", "-o", tmp_path / "k.mlirbc")
    assert (tmp_path / "k.mlirbc").read_bytes().startswith(b"ML\xefR")
    assert tileweave("compile", tmp_path / "k.mlirbc").stdout == cpp


def test_bytecode_of_version_1_still_opens(cpp):
    # It has the addresses and the scratch tiles that its release chose.
    stored = tileweave("compile", ROOT / "tests/compiler/softmax-v1.mlirbc", *SYNC).stdout
    calls = re.compile(r"\bT(?!ASSIGN)[A-Z]+\(\w+, \w+")
    assert calls.findall(stored) == calls.findall(cpp) != []


def test_flags_as_build_scripts_pass_them(cpp):
    flags = [
        "--pto-arch",
        "a3",
        "-pto-level=level2",
        "--enable-graph-sync-solver",
        "--plan-memory-impl=modern",
    ]
    assert tileweave("compile", "-", *flags, "-o", "-", input=SOFTMAX.read_text()).stdout == cpp
    assert (
        "pipe_barrier(PIPE_V)" not in tileweave("compile", SOFTMAX, *SYNC, "--pto-arch=a5").stdout
    )


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("compile", 2, "positional"),
        ("compile K --pto-arch=a7", 2, "'a7', but must be one of"),
        ("compile K --bogus", 2, "--bogus"),
        ("compile K -o K", 2, "names the input"),
        ("compile K --enable-insert-sync --enable-bufid_sync", 2, "only one way"),
        ("compile K --enable-insert-sync=false --explain-sync", 2, "contradicts"),
        ("compile K --pto-backend=vpto", 1, "needs --pto-arch=a5"),
        ("compile K --enable-op-fusion", 1, "needs --pto-arch=a5"),
        ("compile K -o absent/k.cpp", 1, "absent/k.cpp"),
        ("compile absent.pto", 1, "cannot open absent.pto"),
        ("sim K --ranks 0", 2, "--ranks"),
        ("sim K --arg two=1", 2, "must be INDEX="),
        ("sim K --arg 2=1 --arg 2=1", 2, "given twice"),
        ("sim K --arg 7=1", 1, "there is no argument 7"),
        ("sim K --arg 2=many", 1, "many"),
        ("sim K --arg 2=" + "9" * 100_000, 1, "argument 2"),
        ("sim K --arg 0=arg1 --arg 1=arg0", 1, "has none of its own"),
        ("sim K --arg 0=arg2", 1, "has none of its own"),
        ("sim K --arg 0=5 --arg 2=1", 1, "needs an .npy file"),
        (
            "sim K --arg 0=f64.npy --arg 2=1",
            1,
            "points to f32, but its array has the type float64",
        ),
        ("sim K --arg 0=f32.npy", 1, "add --arg 2=NUMBER"),
        ("sim K --arg 2=f32.npy", 1, "needs a number"),
        ("sim K --arg 0=cut.npy --arg 2=1", 1, "its shape needs 256"),
        ("sim K --arg 0=K --arg 2=1", 1, "not an .npy file"),
        ("sim K --out 2=n.npy --arg 2=1", 1, "cannot be an output"),
        ("sim K --arg 2=1 --out 0=a.npy --out 1=./a.npy", 2, "named for two outputs"),
        ("sim K --arg 2=1 --out 0=a.npy --out 1=absent/b.npy", 1, "cannot write absent/b.npy"),
        ("sim K --trace K", 2, "is the kernel's file"),
        ("sim K --enable-insert-sync --arg 2=1 --out 1=/dev/null", 1, "(%x) has no array"),
        ("sim K --kernel other", 1, "it has: softmax"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_refusals(tmp_path, words, status, message):
    (tmp_path / "k.pto").write_text(SOFTMAX.read_text())
    np.save(tmp_path / "f64.npy", np.zeros(64))
    np.save(tmp_path / "f32.npy", np.zeros(64, np.float32))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "f32.npy").read_bytes()[:-1])
    command = re.sub(r"\bK\b", "k.pto", words).split()
    assert message in tileweave(*command, status=status, cwd=tmp_path).stderr
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("compile", "--plan-memory-impl=modern --plan-memory-order-by-size --emit-addptr-trace"),
        ("compile", "--enable-op-fusion --enable-shape-inference --disable-infer-layout"),
        ("compile", "--cann-output-version=9 --enable-bufid_sync --color"),
        ("sim", "--graph-sync-solver-event-id-max=2 --disable-infer-layout --distinct-pointers"),
        ("sim", "--enable-graph-sync-solver --blocks=1 --blocks=1"),
    ],
)
def test_an_option_that_is_ignored_says_so(command, flags):
    words = [command, SOFTMAX, "--pto-arch=a5", *flags.split(), *["--arg=2=0"] * (command == "sim")]
    names = sorted({flag.partition("=")[0] for flag in flags.split()})
    assert re.findall(r"warning: (\S+)", tileweave(*words).stderr) == names
    warnings = json.loads(tileweave(*words, "--json").stdout)["diagnostics"]
    assert [each["message"].split()[0] for each in warnings] == names


def test_arrays_in_any_order_and_for_each_rank(tmp_path):
    x = np.arange(128, dtype=np.float32).reshape(2, 64)
    np.save(tmp_path / "x0.npy", np.asfortranarray(x))
    np.save(tmp_path / "x1.npy", (-x).astype(">f4"))
    words = "--ranks=2 --arg=0=x{rank}.npy --arg=2=0 --out=0=y.npy --out=1=z{rank}.npy"
    tileweave("sim", SOFTMAX, *words.split(), cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "y.npy"), [x, -x])
    assert np.load(tmp_path / "z1.npy").shape == (0, 64)


def test_a_rejected_file_leaves_the_output_alone(tmp_path):
    (tmp_path / "k.pto").write_text(SOFTMAX.read_text().replace("pto.trowsum", "pto.trowsun"))
    (tmp_path / "k.cpp").write_text("old")
    report = json.loads(
        tileweave("compile", "k.pto", "-o", "k.cpp", "--json", status=1, cwd=tmp_path).stdout
    )
    (error,) = report["diagnostics"]
    assert (report["version"], report["ok"], error["line"], error["column"]) == (1, False, 33, 5)
    assert "the nearest op is pto.trowsum" in error["message"]
    assert (tmp_path / "k.cpp").read_text() == "old"


def chain(first, step, count):
    return "\n".join([first, *(step.format(i + 1, i) for i in range(count))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no function"),
        ("PTOBC\0\0\0", ".ptobc bytecode, which is not supported"),
        ("\x7fELF\0\0", "zero bytes"),
        ("func.func @f() { pto.get_tid_x\n pto.get_tid_y }", "SIMT"),
        ('func.func @f() { "pto.get_tid_x"() : () -> ()\n return }', "SIMT"),
        ("module {" * 100_000, "nest more than 256"),
        ("#a = " + "[" * 100_000, "nest more than 256"),
        (chain("!t0 = i32", "!t{} = !pto.struct<!t{}>", 1000), "nest more than 256"),
        (chain("!t0 = i32", "!t{0} = tuple<!t{1}, !t{1}>", 100), "stands for more than"),
        ("#m = affine_map<(d) -> (" + "-" * 100_000 + "d)>", "affine expression"),
        ("func.func @f() { return %x#4000000000 : i32 }", "the number of a result"),
        (
            "func.func @f() { scf.if %c { } else { %c = arith.constant true }\n return }",
            "needs it already",
        ),
        ("#a = " + "9" * 100_000 + " : i32", "number has 100000 characters"),
        ("#a = 0x" + "F" * 400 + " : f32", "number or shape has 402 characters"),
        ("#a = 0." + "3" * 100_000 + " : f32", "number or shape has 100002 characters"),
        ("#a = " + "9" * 400 + ".5 : f64", "number has 400 characters"),
        ("!t = !pto.tensor_view<?x" + "1x" * 1000 + "f32>", "number or shape has"),
        ("pto." + "t" * 100_000, "name has 100004 characters"),
        ("func.func @f(%" + "x" * 100_000 + ": i32)", "name has 100000 characters"),
        ('"pto.' + "t" * 100_000 + '"() : () -> ()', "string has 100004 characters"),
        ("func.func @f(%x: i16000000) { return }", "the width of an integer"),
        (
            chain(
                "func.func @f0() { return }",
                "func.func @f{}() {{ call @f{}() : () -> ()\n return }}",
                100,
            ),
            "calls nest more than 64",
        ),
    ],
    ids=lambda value: re.sub(r"\W", "", value[:20]),
)
def test_one_clear_message(tmp_path, content, message):
    (tmp_path / "k.pto").write_text(content)
    errors = tileweave("compile", tmp_path / "k.pto", status=1).stderr
    assert message in errors
    assert errors.count("error:") == 1


def test_the_deepest_nesting_compiles_and_runs(tmp_path):
    loops = "".join(f"scf.for %i{i} = %c0 to %n step %n {{\n" for i in range(250))
    tile = "!pto.tile_buf<vec, 8x8xf32>"
    (tmp_path / "k.pto").write_text(
        f"func.func @f(%n: index, %v: f32) {{ %c0 = arith.constant 0 : index\n"
        f"%t = pto.alloc_tile : {tile}\n"
        f"{loops}pto.texpands ins(%v : f32) outs(%t : {tile})\n{'}' * 250}\nreturn }}"
    )
    assert tileweave("compile", tmp_path / "k.pto", *SYNC).stdout.count("for (") == 250
    tileweave("sim", tmp_path / "k.pto", *SYNC, "--arg=0=1", "--arg=1=0")


def mutate(rng, text, others):
    tokens = re.findall(r"[%!#@]?[\w.]+|\s+|.", text)
    numbers = ["0", "-1", "1", "3", "17", "4096", "2147483648", "9223372036854775807", "?"]
    for _ in range(rng.choice([1, 1, 2, 5])):
        i = rng.choice([i for i, token in enumerate(tokens) if token.strip()])
        alike = [token for token in rng.choice([tokens, others]) if token[:1] == tokens[i][:1]]
        kind = rng.random()
        if kind < 0.7 and tokens[i][0].isdigit():
            tokens[i] = re.sub(r"^\d+", rng.choice(numbers), tokens[i])
        elif kind < 0.8 and alike:
            tokens[i] = rng.choice(alike)
        else:
            tokens[i : i + rng.randint(1, 6)] = rng.choices(others, k=rng.randrange(2))
    return "".join(tokens)


def test_no_mutant_crashes(tmp_path):
    paths = sorted([*EXAMPLES.glob("*.pto"), *(ROOT / "tests/compiler/lit").glob("*.pto")])
    parts = [part for path in paths for part in path.read_text().split("// -----")]
    texts = [re.sub(r"//.*", "", part) for part in parts if "expected-error" not in part]
    tokens = re.findall(r"[%!#@]?[\w.]+|\S", "".join(texts))
    rng = random.Random(MUTANTS)
    for index in range(MUTANTS):
        (tmp_path / "k.pto").write_text(mutate(rng, rng.choice(texts), tokens))
        command = ["compile"] if index % 2 else ["sim", "--max-steps=20000"]
        assert tileweave(*command, tmp_path / "k.pto", *SYNC, status=None).returncode in (0, 1)


def test_no_damaged_bytecode_crashes(tmp_path):
    whole = (ROOT / "tests/compiler/softmax-v1.mlirbc").read_bytes()
    rng = random.Random(1)
    for _ in range(MUTANTS // 10):
        damaged = bytearray(whole)
        damaged[rng.randrange(4, len(whole))] = rng.randrange(256)
        (tmp_path / "k").write_bytes(damaged)
        assert tileweave("compile", tmp_path / "k", status=None).returncode in (0, 1)


def test_the_op_reference_is_current():
    generated = runpy.run_path(str(ROOT / "scripts/op_reference.py"))["reference"]()
    assert (ROOT / "docs/pto-ops.md").read_text() == generated + "\n"


@pytest.mark.parametrize(
    "page",
    [
        "compiler.md",
        "simulator.md",
        "register-level.md",
        "running-pto.md",
        "python-ir.md",
        "ptoas.md",
    ],
)
def test_the_examples_in_the_docs(tmp_path, monkeypatch, page):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else []:
            tileweave(*shlex.split(line)[1:])
