"""What the simulator is given, and what it gives back."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tile_kernels import BF16, E4M3, E5M2, EXAMPLES, SYNC, Kernel, tileweave
from tileweave import sim

SOFTMAX = EXAMPLES / "softmax.pto"


def copying(folder, dtype):
    kernel, x = Kernel("a5"), np.ones((2, 32), dtype)
    kernel.store(kernel.load(x), x.shape, dtype)
    (folder / "copy.pto").write_text(kernel.text())
    return folder / "copy.pto"


def test_scalars_alone_choose_the_path_on_which_sync_is_checked():
    assert sim.run(SOFTMAX, [None, None, 0]).findings == []
    assert {f.kind for f in sim.run(SOFTMAX, [None, None, 20]).findings} == {"race"}
    assert sim.run(SOFTMAX, [None, None, 20], flags=SYNC).findings == []


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("rank", True),
        ("__pypto_spmd_block_idx", True),
        ("lora_rank", False),
        ("kv_block_idx", False),
    ],
)
def test_which_names_are_a_cores_own_numbers(tmp_path, name, own):
    (tmp_path / "k.pto").write_text(f"func.func @k(%{name}: index) {{ return }}")
    remarks = sim.run(tmp_path / "k.pto").remarks
    assert any("is taken to be `" in remark for remark in remarks) == own


@pytest.mark.parametrize(
    ("pointer", "given"),
    [(BF16, BF16), (BF16, np.int16), (E5M2, E5M2), (E4M3, E4M3), (E4M3, np.float32)],
)
def test_an_array_comes_back_as_it_came(tmp_path, pointer, given):
    x = (np.arange(64).reshape(32, 2).T % 7).astype(given)
    y = sim.run(copying(tmp_path, pointer), [x, np.zeros_like(x)], flags=SYNC).outputs[1]
    assert y.dtype == x.dtype
    assert_array_equal(y, x)


@pytest.mark.parametrize(
    ("pointer", "given"),
    [(E4M3, E5M2), (E5M2, E4M3), (np.int8, E4M3), (E4M3, bool), (np.float16, BF16)],
)
def test_another_type_of_the_same_size_is_refused(tmp_path, pointer, given):
    with pytest.raises(RuntimeError, match=f"has the type {np.dtype(given).name}"):
        sim.run(copying(tmp_path, pointer), [np.ones((2, 32), given)])


def test_the_outputs_of_several_ranks_can_be_given_again(tmp_path):
    path, xs = copying(tmp_path, np.float32), [np.full((2, 32), r, np.float32) for r in range(3)]
    once = sim.run(path, [xs], outputs=[1], ranks=3, flags=SYNC).outputs[1]
    assert_array_equal(sim.run(path, [once], outputs=[1], ranks=3, flags=SYNC).outputs[1], xs)


def test_gaps_in_an_output_get_a_remark(tmp_path):
    kernel = Kernel()
    tile, tensor = (
        kernel.load(np.ones((2, 8), np.float32)),
        kernel.tensor(np.ones((5, 8), np.float32)),
    )
    kernel.op("tstore", [tile], [kernel.window(tensor, [1, 0], (2, 8))])
    (tmp_path / "k.pto").write_text(kernel.text())
    result = sim.run(tmp_path / "k.pto", kernel.arguments[:1], outputs=[1], flags=SYNC)
    assert "nothing has written 24 of the 40 elements of argument 1 (%a1)" in result.remarks


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"flags": "--enable-insert-sync"}, TypeError, "must be a list"),
        ({"flags": ["--ranks=2"]}, ValueError, "own parameters"),
        ({"flags": ["--help"]}, RuntimeError, "no kernel has run"),
        ({"arguments": [SOFTMAX]}, TypeError, "argument 0 must be .* but is PosixPath"),
        ({"arguments": [None, None, [1, 2]], "ranks": 3}, TypeError, "but is a list of 2"),
    ],
)
def test_a_wrong_call(options, error, message):
    with pytest.raises(error, match=message):
        sim.run(SOFTMAX, **options)


@pytest.mark.parametrize(
    ("kind", "fits", "too_large"),
    [("f16", "65504", "1e5"), ("f32", "-inf", "-1e39"), ("f64", "1e308", "9" * 100_000)],
    ids=lambda value: value[:6],
)
def test_a_number_must_fit_its_float(tmp_path, kind, fits, too_large):
    (tmp_path / "k.pto").write_text(f"func.func @k(%x: {kind}) {{ return }}")
    assert sim.run(tmp_path / "k.pto", [fits]).finished
    with pytest.raises(RuntimeError, match=f"is {kind}, but .* is too large"):
        sim.run(tmp_path / "k.pto", [too_large])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("9" * 60_000, "its shape has the extent"),
        ("1," * 30_000, "its shape has the extent"),
        ("1," * 1_000_000, "at most 65535 are read"),
        (f"{1 << 62}, {1 << 62}", "has 0 bytes of data"),
    ],
    ids=lambda value: str(len(value)),
)
def test_an_absurd_header_is_refused(tmp_path, shape, message):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({shape})}}".encode()
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\2\0" + len(header).to_bytes(4, "little") + header)
    assert message in tileweave("sim", SOFTMAX, f"--arg=0={tmp_path}/x.npy", status=1).stderr


def test_two_arguments_can_be_one_array(tmp_path):
    x = np.arange(64).reshape(2, 32).astype(BF16)
    result = sim.run(copying(tmp_path, BF16), [x, "arg0"], outputs=[1], flags=SYNC)
    assert result.outputs[1].dtype == x.dtype
    assert_array_equal(result.outputs[1], x)


def test_the_step_limit_leaves_a_report_and_a_timeline(tmp_path):
    words = [*SYNC, "--max-steps=40", "--json", "--trace", tmp_path / "trace.json"]
    report = json.loads(tileweave("sim", SOFTMAX, *words, status=1).stdout)
    assert (report["ok"], report["finished"], report["findings"]) == (False, False, 0)
    assert "step limit" in report["diagnostics"][0]["message"]
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_a_list_for_one_rank_gives_lists():
    x = np.ones((1, 64), np.float32)
    (y,) = sim.run(SOFTMAX, [[x], np.zeros_like(x), True], flags=SYNC).outputs[1]
    assert_array_equal(y, x / 64)
