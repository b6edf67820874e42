"""Runs `tileweave op` as a user does."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(sys.prefix) / "bin"


def op(*words, status=0):
    done = subprocess.run(
        [BIN / "tileweave", "op", *words], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr * bool(status)


def answer(*words, status=0):
    return json.loads(op(*words, "--json", status=status).splitlines()[0])


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def shrink(local):
    """Leaves the local template one type and small extents, so that all its cases are quick."""
    edit(local / "design.toml", ', "bf16", "f16"]', "]")
    edit(local / "design.toml", 'T = "bf16"', 'T = "f32"')
    edit(local / "design.toml", "[options]", "[extents]\nm.most = 45\nn.most = 45\n[options]")
