"""What the tests of the language share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

TARGETS = ["cpu", "a3", "a5"]
_RNG = np.random.default_rng(0)


def random(shape, dtype=np.float32):
    return _RNG.standard_normal(shape).astype(dtype)


def run(kernel, target, *arguments, **keywords):
    if target == "cpu":
        return kernel(*arguments, **keywords)
    simulation = kernel.simulate(*arguments, arch=target, **keywords)
    assert not simulation.findings, "\n".join(map(str, simulation.findings))
    return simulation.outputs


def assert_close(result, wanted):
    tolerance = {"float32": 2**-11, "float16": 2**-8, "bfloat16": 2**-7}.get(result.dtype.name, 0)
    assert result.shape == wanted.shape
    scale = np.maximum(np.abs(np.nan_to_num(wanted, posinf=0, neginf=0)), 1)
    np.testing.assert_allclose(result.astype(float) / scale, wanted / scale, rtol=0, atol=tolerance)


def launch(ranks, *command, **variables):
    words = [Path(sys.prefix) / "bin/tileweave", "launch", f"--ranks={ranks}", "--", *command]
    done = subprocess.run(
        words,
        env=os.environ | {"TILEWEAVE_TIMEOUT": "60"} | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
