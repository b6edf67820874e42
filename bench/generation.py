"""Compare `generate()` with llama.cpp, on the same GGUF files and cores, in alternate rounds."""

import argparse
import copy
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compare import DRAFT, PAGE, replace_tables
from llama_cpp import LlamaCpp, Work, output_of
from results import Case
from tables import markdown

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Of random weights, with that model's tokenizer.
COMMON = {"vocab_size": 49152, "max_position_embeddings": 8192, "tie_word_embeddings": True}
SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "1B": (
        "llama",
        {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
        | {"num_attention_heads": 32, "num_key_value_heads": 8},
    ),
    "MoE": (
        "qwen3_moe",
        {"hidden_size": 1024, "moe_intermediate_size": 512, "num_hidden_layers": 12}
        | {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 64}
        | {"num_experts": 32, "num_experts_per_tok": 4},
    ),
}
KINDS = {"1B": ["Q4_K_M", "Q8_0", "BF16"], "360M": ["Q4_K_M", "Q8_0", "BF16"], "MoE": ["Q4_K_M"]}
WORKS = {
    "Prompt of 512": Work(1, 512, 0),
    "One sequence": Work(1, 1, 48),
    "8 sequences": Work(8, 8, 24),
    "After 4,096 tokens": Work(1, 4096, 24),
}


def file_of(name: str, kind: str, peer: LlamaCpp, folder: Path) -> Path:
    file = folder / f"{name}-{kind}.gguf"
    if not file.exists():
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            made = Path(temporary, "made.gguf")
            if kind == "BF16":
                output_of(sys.executable, __file__, "--checkpoint", name, temporary)
                peer.convert(Path(temporary), made)
            else:
                peer.quantize(file_of(name, "BF16", peer, folder), made, kind)
            made.rename(file)
    return file


def save_checkpoint(name: str, folder: str) -> None:
    import torch
    import transformers

    if name in SHAPES:
        kind, sizes = SHAPES[name]
        config = transformers.AutoConfig.for_model(kind, **COMMON, **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMALL)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)


def resident_mib(field: str) -> float:
    """A rank counts only its share of the symmetric heaps, which all of them map."""
    text = "".join(Path("/proc/self", name).read_text() for name in ("status", "smaps_rollup"))
    asked, own, whole = (
        int(re.findall(rf"(?m)^{name}:\s*(\d+)", text)[0])
        for name in (field, "Pss_Shmem", "RssShmem")
    )
    return (asked - (whole - own)) / 1024


class Clock:
    """A streamer."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def serve(file: str) -> None:
    """A rank. The first reads a Work from each line, and answers with its speed."""
    import torch
    import torch.distributed as dist
    from transformers import AutoModelForCausalLM, LlamaForCausalLM  # noqa: F401

    import tileweave.torch as tw

    def generate(ids: torch.Tensor, count: int, **options: Any) -> Any:
        options |= {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
        return model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options
        )

    def answer(value: Any) -> None:
        if dist.get_rank() == 0:
            print(json.dumps(value), flush=True)

    dist.init_process_group("tileweave")
    imported, start = resident_mib("VmRSS"), time.perf_counter()
    model = tw.from_pretrained(file)
    generate(torch.ones(1, 8, dtype=torch.int64), 1)
    answer(time.perf_counter() - start)
    long: dict[Work, Any] = {}
    while True:
        line = [sys.stdin.readline() if dist.get_rank() == 0 else ""]
        dist.broadcast_object_list(line)
        if not line[0]:
            break
        if (sizes := json.loads(line[0])) is None:
            peak = torch.tensor(resident_mib("VmHWM") - imported)
            dist.all_reduce(peak)
            answer(float(peak))
            continue
        work, clock, options = Work(*sizes), Clock(), {}
        torch.manual_seed(0)
        ids = torch.randint(100, 40000, (work.sequences, work.prompt))
        if work.generated and work.prompt > 512:
            if work not in long:
                long[work] = generate(ids, 1, return_dict_in_generate=True)
            ids, options = long[work].sequences, {"cache": copy.deepcopy(long[work].cache)}
        start = time.perf_counter()
        generate(ids, work.generated + 1, streamer=clock, **options)
        if work.generated:
            answer(work.sequences * work.generated / (clock.times[-1] - clock.times[1]))
        else:
            answer(work.prompt / (time.perf_counter() - start))
    dist.destroy_process_group()


class Ours:
    """Its ranks sleep between their turns."""

    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.first_token = self._answer()

    def _answer(self) -> float:
        assert self._process.stdout is not None
        return float(self._process.stdout.readline() or sys.exit("a rank has failed"))

    def ask(self, work: Work | None) -> float:
        """Its speed, or for None the peak of its memory."""
        sizes = work and [work.sequences, work.prompt, work.generated]
        print(json.dumps(sizes), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.communicate()


def start_here(file: Path, ranks: int, threads: int) -> Ours:
    words = ["env", f"OMP_NUM_THREADS={threads // ranks}", "TQDM_DISABLE=1", sys.executable]
    words += ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return Ours([*words, f"--nproc-per-node={ranks}", __file__, "--rank", str(file)])


def interleaved(variants: dict[str, Callable[[], float]], rounds: int) -> Case:
    """Of the peer's settings, those that lose clearly in the first round get no second."""
    samples: dict[str, list[float]] = {name: [] for name in variants}
    for turn in range(rounds):
        for name in list(samples)[:: -1 if turn % 2 else 1]:
            samples[name].append(1 / variants[name]())
        best = min(each[0] for name, each in samples.items() if name.startswith("peer: "))
        samples = {
            name: each
            for name, each in samples.items()
            if not name.startswith("peer: ") or each[0] < 1.15 * best
        }
    return Case({"samples": samples})


def measure(file: Path, works: list[str], peer: LlamaCpp, rounds: int) -> dict[str, Any]:
    ours = start_here(file, 1, peer.threads)
    record: dict[str, Any] = {"first token": ours.first_token, "MiB": file.stat().st_size / 2**20}
    for title in works:
        work = WORKS[title]
        if work.prompt <= 512:
            ours.ask(work)
        if title == "Prompt of 512":
            record["peak MiB"] = ours.ask(None)
        variants: dict[str, Any] = {"ours": lambda work=work: ours.ask(work)}
        for flash in (False, True):
            variants[f"peer: -fa {flash:d}"] = lambda work=work, flash=flash: peer.speed(
                file, work, flash
            )
        two = (
            start_here(file, 2, peer.threads)
            if title == "One sequence" and peer.threads > 1
            else None
        )
        if two is not None:
            variants["two ranks"] = lambda work=work, two=two: two.ask(work)
        case = interleaved(variants, 1 if work.prompt > 512 else rounds)
        record[title] = case.record
        if two is not None:
            two.ask(WORKS["Prompt of 512"])
            record["peak MiB of two"] = two.ask(None)
            two.close()
        print(file.name, title, cell(case), file=sys.stderr, flush=True)
    ours.close()
    return record


def cell(case: Case) -> str:
    peer = case.best_peer("ours")
    ours, theirs = (statistics.median(1 / x for x in case.samples(name)) for name in ("ours", peer))
    digits = int(ours < 100)
    return f"**{case.ratio(peer, 'ours'):.2f}** ({ours:.{digits}f} / {theirs:.{digits}f})"


def report(records: dict[str, Any]) -> str:
    def row(name: str, record: dict[str, Any]) -> list[str]:
        cells = [cell(Case(record[title])) if title in record else "" for title in WORKS]
        one = Case(record.get("One sequence", {"samples": {}}))
        cells.append(
            f"{one.ratio('ours', 'two ranks'):.2f}" if "two ranks" in one["samples"] else ""
        )
        peaks = [record[key] for key in ("peak MiB", "peak MiB of two") if key in record]
        cells += f"{record['MiB']:.0f}", "; ".join(f"{each:.0f}" for each in peaks)
        return [name, *cells, f"{record['first token']:.1f}"]

    header = ["File", *WORKS, "Two ranks over one", "File, MiB", "Peak, MiB", "First token, s"]
    return markdown(header, (row(*each) for each in records.items()))


def update_docs(records: dict[str, Any]) -> None:
    import plot

    ratios: dict[str, dict[str, float]] = {title: {} for title in WORKS}
    for name, record in records.items():
        for title in WORKS.keys() & record.keys():
            case = Case(record[title])
            ratios[title][name] = case.ratio(case.best_peer("ours"), "ours")
    replace_tables({"generation": report(records)})
    plot.draw_generation(ratios, DRAFT)
    DRAFT.replace(PAGE.with_name("generation.png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="its source, built in build/")
    parser.add_argument("models", type=Path, help="a folder for the GGUF files, which are kept")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--docs", action="store_true", help="rewrite the table and plot in docs/")
    part.add_argument("--only", default="", help='a pattern for names such as "1B, Q8_0: One"')
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="where to write the samples")
    arguments = parser.parse_args()
    peer = LlamaCpp(arguments.llama_cpp, len(os.sched_getaffinity(0)))
    arguments.models.mkdir(exist_ok=True)
    records = {}
    for model, kinds in KINDS.items():
        for kind in kinds:
            name = f"{model}, {kind}"
            works = [
                x for x in WORKS if WORKS[x].prompt <= 512 or (kind == "Q4_K_M" and model != "MoE")
            ]
            if works := [x for x in works if re.search(arguments.only, f"{name}: {x}")]:
                file = file_of(model, kind, peer, arguments.models)
                records[name] = measure(file, works, peer, arguments.rounds)
    if arguments.json:
        arguments.json.write_text(json.dumps({"version": 1, "files": records}))
    print(report(records))
    if arguments.docs:
        update_docs(records)


if __name__ == "__main__":
    roles: dict[str, Any] = {"--rank": serve, "--checkpoint": save_checkpoint}
    roles[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in roles else main()
