"""The example kernels in the simulator: their results and their timeline."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tile_kernels import EXAMPLES, SYNC, tileweave
from tileweave import sim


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
