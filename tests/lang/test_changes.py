"""A kernel follows all that its Python reads, and so do its tuned constants."""

import importlib
import json
import os
import runpy
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import tileweave.lang as tl
from tileweave.lang.front import _program
from tileweave.lang.run import _tuning

PRELUDE = """
import dataclasses, functools, os, types
import numpy as np
import tileweave.lang as tl

SCALE, LIST, TABLE, ARRAY = 2.0, [[2.0]], {"by": 2.0}, np.array([2.0])
AT, KEY, PAIR = 0, 'by', np.array([2.0, 3.0])
config = types.SimpleNamespace(by=2.0, inner=types.SimpleNamespace(by=2.0), calls=0)
module = types.ModuleType("settings")
module.by = 2.0

@dataclasses.dataclass(eq=False)
class Layer:
    by: float = 2.0
    shared = 2.0

    @property
    def pair(self):
        return [self.by, 0]

    def __call__(self):
        return self.by

    def method(self):
        return self.shared

def inner():
    return 2.0

def outer():
    return inner()

def other():
    return 3.0

def with_defaults(first=2.0, *, second=1.0):
    return first * second

def field_of(holder):
    return holder.by

def counter():
    by = 2.0
    def change():
        nonlocal by
        by = 3.0
    return lambda: by, change

layer, (enclosed, change), partial = Layer(), counter(), functools.partial(field_of, config)

@tl.kernel("1 -> 1")
def scaled(x, y, *, size=1, f=None):
    y[0] = x[0] * ({})
"""
ONE = np.ones(1, np.float32)


def module_with(folder, expression):
    path = folder / "kernel.py"
    path.write_text(PRELUDE.replace("({})", f"({expression})"))
    names = {"__name__": __name__}
    exec(compile(path.read_text(), str(path), "exec"), names)
    return names


@pytest.fixture
def traces(monkeypatch):
    calls, trace = [], _program.trace
    monkeypatch.setattr(_program, "trace", lambda *given: calls.append(given) or trace(*given))
    return calls


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("SCALE", "SCALE = 3.0"),
        ("config.inner.by", "config.inner.by = 3.0"),
        ("module.by", "module.by = 3.0"),
        ("LIST[0][0]", "LIST[0][0] = 3.0"),
        ("len(LIST) + 1", "LIST.append(0)"),
        ("TABLE.get('new', 2.0)", "TABLE['new'] = 3.0"),
        ("TABLE.get('by')", "TABLE['by'] = 3.0"),
        ("TABLE.get('inner', config).by", "config.by = 3.0"),
        ("TABLE[KEY]", "TABLE['by'] = 3.0"),
        ("PAIR[AT]", "AT = 1"),
        ("PAIR[AT]", "PAIR[0] = 3"),
        ("ARRAY[0]", "ARRAY[0] = 3"),
        ("ARRAY.sum()", "ARRAY[0] = 3"),
        ("sum(LIST[len(LIST) - 1])", "LIST[0].append(1)"),
        ("(config if size else layer).by", "config.by = 3.0"),
        ("float(os.environ.get('SCALE_OF_TEST', 2))", "os.environ['SCALE_OF_TEST'] = '3'"),
        ("ARRAY.size + 1", "ARRAY = np.zeros(2)"),
        ("outer()", "inner = other"),
        ("outer()", "inner.__code__ = other.__code__"),
        ("with_defaults()", "with_defaults.__defaults__ = (3.0,)"),
        ("with_defaults()", "with_defaults.__kwdefaults__['second'] = 1.5"),
        ("enclosed()", "change()"),
        ("field_of(config)", "config.by = 3.0"),
        ("partial()", "config.by = 3.0"),
        ("getattr(config, 'new', 2.0)", "config.new = 3.0"),
        ("dataclasses.astuple(layer)[0]", "layer.by = 3.0"),
        ("layer.pair[0]", "layer.by = 3.0"),
        ("layer()", "layer.by = 3.0"),
        ("layer.method()", "Layer.shared = 3.0"),
        ("abs(-2.0)", "abs = lambda x: 3.0"),
        ("float(os.getenv('SCALE_OF_TEST', '2'))", "os.environ['SCALE_OF_TEST'] = '3'"),
    ],
)
def test_a_change_is_followed_and_voids_tuned_constants(tmp_path, traces, expression, change):
    names = module_with(tmp_path, expression)
    _tuning.store(names["scaled"]._source, {"size": 7})
    kernel = names["scaled"]
    try:
        assert [kernel(ONE)[0], kernel(ONE)[0], kernel.defaults["size"]] == [2, 2, 7]
        assert len(traces) == 1
        exec(change, names)
        assert [kernel(ONE)[0], kernel(ONE)[0], kernel.defaults["size"]] == [3, 3, 1]
        assert len(traces) == 2
    finally:
        os.environ.pop("SCALE_OF_TEST", None)


def test_what_a_constant_holds_or_reads_is_followed(tmp_path):
    names = module_with(tmp_path, "f()")
    for f, change in ((names["layer"], "layer.by = 3.0"), (names["outer"], "inner = other")):
        assert names["scaled"](ONE, f=f) == 2
        exec(change, names)
        assert names["scaled"](ONE, f=f) == 3


def test_what_is_not_read_or_comes_back_is_not_compiled_again(tmp_path, traces):
    names = module_with(tmp_path, "config.by * len(ARRAY) * TABLE['by'] / 2")
    for step in range(6):
        names["config"].calls = names["ARRAY"][0] = names["TABLE"]["calls"] = step
        names["config"].by = float(2 + step % 2)
        assert names["scaled"](ONE) == 2 + step % 2
    assert len(traces) == 2


@pytest.mark.parametrize(
    ("expression", "harmless", "change"),
    [
        ("weight.size(0)", "weight += 1", "weight.resize_(3)"),
        ("weight.size()[0]", "weight += 1", "weight.resize_(3)"),
        ("weight.numel()", "weight += 1", "weight.resize_(3)"),
        ("len(weight)", "weight += 1", "weight.resize_(3)"),
        ("weight.dim() + 1", "weight += 1", "weight.unsqueeze_(0)"),
        ("TABLE.get('by')", "TABLE['calls'] = 1", "TABLE['by'] = 3.0"),
        ("float(PAIR[AT])", "PAIR[1] = 7", "PAIR[0] = 3"),
    ],
)
def test_only_the_part_that_is_read_is_guarded(tmp_path, expression, harmless, change):
    names = module_with(tmp_path, expression)
    names["weight"] = importlib.import_module("torch").zeros(2)
    reads = names["scaled"]._source.reads({})
    exec(harmless, names)
    assert reads.are_unchanged()
    exec(change, names)
    assert not reads.are_unchanged()


def test_an_object_that_has_every_attribute(tmp_path):
    names = module_with(tmp_path, "field_of(config)")
    names["config"] = Mock(by=2.0)
    assert names["scaled"](ONE) == 2
    names["config"].by = 3.0
    assert names["scaled"](ONE) == 3


def test_tuned_constants_last_until_a_helper_is_edited(tmp_path):
    _tuning.store(module_with(tmp_path, "outer()")["scaled"]._source, {"size": 7})
    path = tmp_path / "kernel.py"
    path.write_text("# A comment.\n" + path.read_text())
    assert runpy.run_path(str(path))["scaled"].defaults["size"] == 7
    path.write_text(path.read_text().replace("return 2.0", "return 2.25"))
    assert runpy.run_path(str(path))["scaled"].defaults["size"] == 1


def test_tuned_constants_that_do_not_say_what_was_read(tmp_path):
    names = module_with(tmp_path, "SCALE")
    _tuning.store(names["scaled"]._source, {"size": 7})
    stored = json.loads((tmp_path / "tuned.json").read_text())
    del stored["entries"][0]["reads"]
    (tmp_path / "tuned.json").write_text(json.dumps(stored))
    assert names["scaled"].defaults["size"] == 7
    names["SCALE"] = 3.0
    assert names["scaled"].defaults["size"] == 1


def test_an_edited_helper_counts_once_it_is_loaded_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path, text = tmp_path / "edited.py", "def first():\n return {0}\ndef second():\n return {0}\n"
    path.write_text(text.format(2))
    edited = importlib.import_module("edited")

    @tl.kernel("1 -> 1")
    def constant(x, y, *, name):
        y[0] = getattr(edited, name)()

    assert constant(ONE, name="first") == 2
    path.write_text(text.format(30))
    assert constant(ONE, name="second") == 2
    importlib.reload(edited)
    assert constant(ONE, name="first") == 30
