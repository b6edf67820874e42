"""Design files, the cases that follow from them, and `op new`."""

import random
import re
import time
from pathlib import Path

import pytest

from op_commands import ROOT, answer, edit, op
from tileweave.workflow import _cases, _design
from tileweave.workflow._folder import Folder, library_names
from tileweave.workflow._tables import InputError


def test_the_cases_cover_types_sizes_and_ranks(collective):
    default, full = (
        answer("check", collective, "--list", *flags)["cases"] for flags in ([], ["--full"])
    )
    assert len(default) >= 20
    assert {case["ranks"] for case in default} == {2, 3, 4, 8}
    assert all(
        any(word in case["name"] for case in default)
        for word in ("ragged", "edge", "empty", "repeated")
    )
    kinds = {
        (
            case["name"].split("-")[0],
            case["ranks"],
            sum(case["bytes"] > edge for edge in (2**16, 2**20, 2**26)),
        )
        for case in full
        if case["name"] != "speed"
    }
    assert len(kinds) == 2 * 4 * 4


@pytest.mark.parametrize("name", library_names())
def test_cases_keep_the_limits_and_take_every_value(name):
    design = Folder.find(name).design
    cases = _cases.derive(design)
    for key, limits in design.extents.items():
        for value in (extents[key] for case in cases for extents in case.extents):
            assert limits.least <= value <= limits.most
            assert value % limits.multiple == 0
    for key, values in (design.options | design.variants).items():
        assert all(
            any(case.choices[key] == value for case in cases if case.is_default) for value in values
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_design_as_windows_saves_it(local, encoding):
    path = local / "design.toml"
    clean = _design.read(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert _design.read(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("version = 1", "version = 2", "version is 2, but this Tileweave reads version 1"),
        ("[tune]", "[tolerances]", "tolerances is unknown; did you mean tolerance"),
        ('"f32", ', '"float", ', r"types.T is \['float'.*can take only f32"),
        ('y = "m n', 'y = "m q', "q is no extent of an input"),
        ('x = "m n: T"', 'x = "m __import__(1): T"', "must be names and integers"),
        ("m = 512, ", "", "speed.extents.m is missing"),
        ("target = 1.0", "target = nan", "must be a positive multiple"),
        ("[tune]", "[tolerance]\nbf16 = inf\n[tune]", "from 0 to below 1"),
        ("[1.0, 0.5]", "[" * 5000 + "]" * 5000, "nests too deep|not TOML"),
        ("version", "#" * 70000, "has more than 65536 bytes"),
        ("[inputs]", "[inputs", "is not TOML.*line"),
    ],
    ids=lambda value: value[:12],
)
def test_mistakes_are_named(local, old, new, text):
    edit(local / "design.toml", old, new)
    with pytest.raises(InputError, match=text):
        Folder.find(str(local))


X = 'x = "m n: T"'


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("version", "a" + ".a" * 30000, "nests too deep"),
        ("version", "a" + ' . "a.\\"" .\'\'' * 4000, "nests too deep"),
        ("[tune]", "[tune" + ".a" * 30000 + "]", "nests too deep"),
        ("version = 1", "version = " + "{a.a.a.a.a.a.a.a=" * 200 + "1" + "}" * 200, "nests too"),
        ("version = 1", "version = " + "[" * 200 + "]" * 200, "version nests too deep"),
        ("version = 1", "version = " + "9" * 60000, "not TOML|more than 128 bits"),
        ("version = 1", "version = 0x" + "f" * 60000, "version has an integer of more than 128"),
        ("target = 1.0", "target = 1" + "0" * 400, "speed.target has an integer"),
        ("[tune]", "[" + "k" * 60000 + "]", "k is unknown"),
        ("[1.0, 0.5]", "[" + "1," * 30000 + "]", "options.scale has 30000 entries"),
        ('"f32", ', '"f32", ' * 100, "at most 64 types"),
        (X, 'x = "' + "m " * 30000 + ': T"', "at most 32 extents"),
        (X, 'x = "' + "-" * 60000 + 'm: T"', "200 characters"),
        (X, 'x = "' + "(" * 99 + "m" + ")" * 98 + ': T"', "must be names and integers"),
        (X, 'x = "m n*' + "9" * 190 + ': T"', "more than 63 bits"),
        (X, 'x = "m n' + " 99999" * 30 + ': T"', r"2\^63 elements"),
        (f"[inputs]\n{X}", '[variants]\ns = "a"\n[inputs]\nx = "m s*9999999999: T"', "no number"),
        (
            "[tune]",
            "[extents]\n" + "".join(f"e{i} = {{}}\n" for i in range(99)) + "[tune]",
            "101 extents",
        ),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_absurd_is_refused_at_once(local, old, new, text):
    edit(local / "design.toml", old, new)
    start = time.thread_time()
    with pytest.raises(InputError, match=text) as refusal:
        _cases.derive(Folder.find(str(local)).design)
    assert time.thread_time() - start < 1
    assert len(str(refusal.value)) < 1000


def test_the_command_names_a_mistake(local):
    edit(local / "design.toml", "version = 1", "version" + ".a" * 2000 + " = 1")
    assert "design.toml nests too deep" in op("check", local, status=1)


def test_the_manual_s_design_and_its_mutants():
    text, path = (
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/workflow.md").read_text(), re.S)[1],
        Path("design.toml"),
    )
    path.write_text(text)
    assert len(_cases.derive(_design.read(path))) > 20
    rng, refused = random.Random(0), 0
    values = [
        "0",
        "-1",
        "[]",
        "{}",
        '""',
        "true",
        "1.5",
        '"m"',
        "[[1]]",
        '["f32"]',
        '"n-m: T"',
        '"m//0: T"',
        "1979-05-27",
    ]
    for _ in range(300):
        lines = text.splitlines()
        at = rng.randrange(len(lines))
        lines[at] = rng.choice(["", f"{lines[at].split('=')[0]}= {rng.choice(values)}"])
        path.write_text("\n".join(lines))
        try:
            design = _design.read(path)
            _cases.for_speed(design, {}, None)
        except InputError:
            refused += 1
    assert 100 < refused < 300


def test_new_loses_nothing():
    op("new", local := Path("my_op"))
    (local / "kernel.py").write_text("mine")
    assert "exists already" in op("new", local, status=1)
    assert (local / "kernel.py").read_text() == "mine"
    assert "must be one for a Python function" in op("new", "my-op", status=1)
    assert "neither a folder nor one of" in op("check", "nothing", status=1)
    assert "invalid choice" in op("run", local, status=2)
