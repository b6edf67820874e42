"""Generates text with a model that is sharded over the ranks, and prints the speed.

torchrun --standalone --nproc-per-node 2 examples/generate.py --check
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM

import tileweave.torch as tw

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder or GGUF file"
    )
    parser.add_argument("--prompt", default="Explain why the sky is blue.")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    rounding = parser.add_mutually_exclusive_group()
    rounding.add_argument("--weights", metavar="FORMAT", help="such as q8_0, q4_k or mxfp8")
    rounding.add_argument("--check", action="store_true", help="compare with one process's tokens")
    arguments = parser.parse_args()
    if arguments.check and Path(arguments.model).is_file():
        parser.error("--check needs a model that is not quantized, in a folder")

    dist.init_process_group("tileweave")
    first, ranks = dist.get_rank() == 0, dist.get_world_size()
    name, dtype = arguments.model, DTYPES[arguments.dtype]
    model = tw.from_pretrained(name, dtype=dtype, weight_format=arguments.weights)
    tokenizer = tw.load_tokenizer(name)
    text = arguments.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(text, return_tensors="pt")

    def generate(model: Any, count: int) -> Any:
        tokens = model.generate(**inputs, max_new_tokens=count, do_sample=False)
        return tokens[0, inputs.input_ids.shape[1] :]

    generate(model, 2)  # Warms up.
    start = time.perf_counter()
    tokens = generate(model, arguments.tokens)
    seconds = time.perf_counter() - start
    dist.destroy_process_group()

    if first:
        print(tokenizer.decode(tokens, skip_special_tokens=True))
        rate = len(tokens) / seconds
        print(f"\n{len(tokens)} tokens on {ranks} ranks: {rate:.1f} tokens per second")
    if first and arguments.check:
        whole = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        expected = generate(whole, arguments.tokens)
        if not torch.equal(tokens, expected):
            sys.exit(f"One process wrote instead:\n{tokenizer.decode(expected)}")
        print("The tokens equal those of one process.")


if __name__ == "__main__":
    main()
