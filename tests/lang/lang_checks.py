"""What the tests of the language share."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

TARGETS = ["cpu", "a3", "a5"]
_RNG = np.random.default_rng(0)


def seeds(quick, total):
    """The others are for the slow tier."""
    # The ranks' processes do without it.
    import pytest

    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(total)]


def random(shape, dtype=np.float32):
    return _RNG.standard_normal(shape).astype(dtype)


def run(kernel, target, *arguments, **keywords):
    if target == "cpu":
        return kernel(*arguments, **keywords)
    simulation = kernel.simulate(*arguments, arch=target, **keywords)
    assert not simulation.findings, "\n".join(map(str, simulation.findings))
    return simulation.outputs


def assert_close(result, wanted, terms=64, size=None):
    """Within one rounding to the result's type, after a sum of so many terms in FP32.

    Each term brings an error of at most 2^-24 of `size`, which is that of the partial sums, and by
    default the largest element's. Those errors add up like a random walk, to four deviations here.
    """
    assert result.shape == wanted.shape
    if size is None:
        size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    if result.dtype.kind in "iu":
        np.testing.assert_array_equal(result, wanted)
        return
    kind = ml_dtypes.finfo(result.dtype)
    np.testing.assert_allclose(
        result.astype(float),
        wanted,
        rtol=float(kind.eps) / 2,
        atol=4 * terms**0.5 * 2.0**-24 * size + float(kind.smallest_subnormal),
    )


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
