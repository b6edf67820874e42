"""Fine-tunes a sharded model with LoRA and Trainer, and saves it for plain Transformers.

torchrun --standalone --nproc-per-node 2 examples/fine_tune.py tuned --steps 4
torchrun --standalone --nproc-per-node 2 examples/fine_tune.py tuned --steps 8   # resumes
python examples/fine_tune.py reference --steps 8 --plain                         # the same losses
"""

import argparse
from pathlib import Path
from typing import Any

import peft
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import tileweave.torch as tw

SAMPLE_TOKENS = 64


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the checkpoints and the merged model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "README.md")
    parser.add_argument("--steps", type=int, default=8, help="counting those of earlier runs")
    parser.add_argument("--plain", action="store_true", help="one process, without Tileweave")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = torch.tensor(tokenizer(arguments.text.read_text("utf-8-sig")).input_ids)
    if len(tokens) < SAMPLE_TOKENS:
        parser.error(f"{arguments.text} has {len(tokens)} tokens; it needs {SAMPLE_TOKENS}")
    rows = tokens.unfold(0, SAMPLE_TOKENS, SAMPLE_TOKENS)

    load: Any = AutoModelForCausalLM.from_pretrained
    if not arguments.plain:  # Nothing else is particular to Tileweave.
        dist.init_process_group("tileweave")
        load = tw.from_pretrained
    model = load(arguments.model, dtype=torch.float32)

    torch.manual_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear")
    tuned: Any = peft.get_peft_model(model, lora)
    settings = TrainingArguments(
        str(arguments.folder),
        use_cpu=True,
        max_steps=arguments.steps,
        per_device_train_batch_size=2,
        learning_rate=5e-4,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=4,
    )
    samples = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Trainer(tuned, settings, train_dataset=samples, processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=any(arguments.folder.glob("checkpoint-*")))

    tuned.merge_and_unload().save_pretrained(arguments.folder / "merged")
    if trainer.is_world_process_zero():
        tokenizer.save_pretrained(arguments.folder / "merged")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
