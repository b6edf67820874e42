"""Ranks are forked, so they share these slow imports. The test process itself computes nothing."""

import os
import tempfile

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # Or it compiles a probe for each instruction set.
# Inductor's cache does not know when an operator's gradient has changed.
INDUCTOR_CACHE = tempfile.TemporaryDirectory()
os.environ["TORCHINDUCTOR_CACHE_DIR"] = INDUCTOR_CACHE.name

import pytest  # noqa: E402
import torch._inductor.compile_fx  # noqa: E402, F401

import tileweave.torch  # noqa: E402, F401

pytest.register_assert_rewrite("ranks", "references")
