"""Generates text with a model that is sharded over the ranks, and prints the speed.

torchrun --standalone --nproc-per-node 2 examples/generate.py --check
"""

import argparse
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer

import tileweave.torch as tw

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def load(names: list[str], dtype: torch.dtype) -> tuple[Any, Any]:
    """The first of the models that can be had, and its tokenizer."""
    for name in names:
        try:
            model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
            return model, AutoTokenizer.from_pretrained(name)
        except OSError as error:
            print(f"cannot load {name}: {error}", file=sys.stderr)
    sys.exit(1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", help=f"a name or a folder; by default {' or '.join(MODELS)}")
    parser.add_argument("--prompt", default="Explain why the sky is blue.")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    rounding = parser.add_mutually_exclusive_group()
    rounding.add_argument("--weights", metavar="FORMAT", help="such as int8, mxfp8 or mxfp4")
    rounding.add_argument("--check", action="store_true", help="compare with one process's tokens")
    arguments = parser.parse_args()

    dist.init_process_group("tileweave")
    first, ranks = dist.get_rank() == 0, dist.get_world_size()
    model, tokenizer = load(
        [arguments.model] if arguments.model else MODELS, DTYPES[arguments.dtype]
    )
    text = arguments.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(text, return_tensors="pt")

    def generate(count: int) -> Any:
        tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)
        return tokens[0, inputs.input_ids.shape[1] :]

    expected = generate(arguments.tokens) if arguments.check and first else None
    tw.parallelize(model, weight_format=arguments.weights)
    generate(2)  # Warms up.
    start = time.perf_counter()
    tokens = generate(arguments.tokens)
    seconds = time.perf_counter() - start
    dist.destroy_process_group()

    if first:
        print(tokenizer.decode(tokens, skip_special_tokens=True))
        rate = len(tokens) / seconds
        print(f"\n{len(tokens)} tokens on {ranks} ranks: {rate:.1f} tokens per second")
    if expected is not None:
        if not torch.equal(tokens, expected):
            sys.exit(f"One process wrote instead:\n{tokenizer.decode(expected)}")
        print("The tokens equal those of one process.")


if __name__ == "__main__":
    main()
