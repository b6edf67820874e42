"""Compare the perplexity of quantized models with llama.cpp's, on the same files and text."""

from __future__ import annotations

import argparse
import math
import re
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from llama_cpp import output_of
from tables import markdown

CONTEXT = 512
# By the name of a file: llama-quantize's arguments, and the weight_format that chooses its types.
RECIPES: dict[str, tuple[list[str], str, str | None]] = {
    "Q8_0": ([], "Q8_0", "q8_0"),
    "Q4_K_M": ([], "Q4_K_M", None),
    "Q4_K": (["--pure", "--token-embedding-type", "q8_0"], "Q4_K_S", "q4_k"),
}


def evaluate(file: str, text: str, chunks: str, weight_format: str) -> None:
    """As llama-perplexity does: chunks of the text, each scored on its second half."""
    import torch
    import torch.distributed as dist

    import tileweave.torch as tw

    dist.init_process_group("tileweave")
    model = tw.from_pretrained(file, weight_format=weight_format or None)
    tokenizer = tw.load_tokenizer(file)
    ids = tokenizer(Path(text).read_text(), return_tensors="pt").input_ids[0]
    losses = []
    with torch.inference_mode():
        for chunk in ids[: int(chunks) * CONTEXT].view(-1, CONTEXT).clone():
            if ids[0] == tokenizer.bos_token_id:
                chunk[0] = ids[0]
            logits = model(chunk[None], logits_to_keep=CONTEXT // 2, use_cache=False).logits[0]
            losses.append(torch.nn.functional.cross_entropy(logits[:-1], chunk[CONTEXT // 2 + 1 :]))
    if dist.get_rank() == 0:
        print(f"PPL = {math.exp(sum(losses) / len(losses))}")
    dist.destroy_process_group()


def perplexity(*command: object) -> float:
    return float(re.findall(r"PPL = ([\d.]+)", output_of(*command))[-1])


def rows_for(original: Path, arguments: Any, folder: Path) -> list[list[str]]:
    def ours(file: Path, ranks: int, weight_format: str = "") -> float:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        launcher += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        job = [file, arguments.text, arguments.chunks, weight_format]
        return perplexity(*launcher, __file__, "--rank", *job)

    rows = []
    for name, (options, kind, weight_format) in RECIPES.items():
        file = folder / "quantized.gguf"
        output_of(arguments.programs / "llama-quantize", *options, original, file, kind)
        theirs = perplexity(
            arguments.programs / "llama-perplexity",
            *("-m", file, "-f", arguments.text, "-c", CONTEXT, "-b", CONTEXT),
            *("--chunks", arguments.chunks, "--no-escape"),
        )
        measured = [ours(file, ranks) for ranks in (1, 2, 3)]
        measured += [ours(original, 2, weight_format)] if weight_format else []
        cells = [f"{each / theirs - 1:+.2%}" for each in measured]
        size = f"{file.stat().st_size / 2**20:.0f}"
        rows.append(
            [f"{original.stem.removesuffix('-BF16')}, {name}", size, f"{theirs:.3f}", *cells, ""][
                :7
            ]
        )
        print(rows[-1], file=sys.stderr)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files in BF16")
    parser.add_argument("--text", type=Path, help="by default Python's own reference manual")
    parser.add_argument("--chunks", type=int, default=12, help=f"of {CONTEXT} tokens")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.text is None:
            arguments.text = Path(folder, "text.txt")
            arguments.text.write_text("".join(topics.values())[: 10 * CONTEXT * arguments.chunks])
        rows = [row for each in arguments.models for row in rows_for(each, arguments, Path(folder))]
    header = ["File", "MiB", "llama.cpp", "Ours, 1 rank", "2 ranks", "3 ranks", "Our own rounding"]
    print(markdown(header, rows))


if __name__ == "__main__":
    evaluate(*sys.argv[2:]) if sys.argv[1:2] == ["--rank"] else main()
