"""examples/fine_tune.py as its docstring runs it, on the real model, which it downloads."""

import json
import os
import sys

import pytest

from commands import ROOT, run

EXAMPLE = ROOT / "examples/fine_tune.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
COMPARE = """
import sys, torch, transformers
load, ids = transformers.AutoModelForCausalLM.from_pretrained, torch.arange(100, 132)[None]
tuned, reference, base = (load(name, dtype=torch.float32)(ids).logits for name in sys.argv[1:])
assert "tileweave" not in sys.modules and "peft" not in sys.modules
assert (tuned - reference).abs().max() < 0.01 * (tuned - base).abs().max()
"""


def losses(folder):
    history = json.loads((folder / "checkpoint-8/trainer_state.json").read_text())["log_history"]
    return [entry["loss"] for entry in history if "loss" in entry]


@pytest.mark.slow
def test_two_ranks_resume_and_save_what_one_process_trains(tmp_path):
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    tuned, reference = tmp_path / "tuned", tmp_path / "reference"
    run(sys.executable, EXAMPLE, reference, "--plain", env=online, timeout=900)
    for steps in (4, 8):
        command = [*TORCHRUN, "--nproc-per-node=2", EXAMPLE, tuned, f"--steps={steps}"]
        assert run(sys.executable, *command, env=online).stdout.count("'grad_norm'") == 4
    assert len(losses(reference)) == 8
    assert losses(tuned) == pytest.approx(losses(reference), abs=1e-4)
    folders = [tuned / "merged", reference / "merged", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    run(sys.executable, "-c", COMPARE, *folders, env=online)
