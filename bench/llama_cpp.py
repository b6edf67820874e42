"""llama.cpp as a peer: the GGUF files that it makes, and its speed on them."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def output_of(*command: object) -> str:
    run = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{run.stderr[-2000:]}")
    return run.stdout + run.stderr


@dataclass(frozen=True)
class Work:
    """Each of so many sequences has a prompt, after which either that or generating is timed."""

    sequences: int
    prompt: int
    generated: int


@dataclass(frozen=True)
class LlamaCpp:
    #: Its source, with the programs in build/bin.
    folder: Path
    threads: int
    #: Words before each program, and further options for its benchmarks.
    launcher: Sequence[str] = ()
    options: Sequence[object] = ()

    def _run(self, program: str, *arguments: object) -> str:
        return output_of(*self.launcher, self.folder / "build/bin" / program, *arguments)

    def _records(self, program: str, *arguments: object) -> list[Any]:
        lines = self._run(program, *arguments).splitlines()
        return [json.loads(line) for line in lines if line.startswith('{"')]

    def convert(self, checkpoint: Path, file: Path) -> None:
        script = self.folder / "convert_hf_to_gguf.py"
        output_of(sys.executable, script, checkpoint, "--outtype", "bf16", "--outfile", file)

    def quantize(self, original: Path, file: Path, kind: str) -> None:
        self._run("llama-quantize", original, file, kind)

    def speed(self, file: Path, work: Work, flash: bool) -> float:
        """In tokens per second."""
        common = ["-m", file, "-t", self.threads, "-fa", "on" if flash else "off", *self.options]
        if work.sequences > 1:
            sizes = ["-npp", work.prompt, "-ntg", work.generated, "-npl", work.sequences]
            sizes += ["-c", 2048, "--output-format", "jsonl"]
            return float(self._records("llama-batched-bench", *common, *sizes)[0]["speed_tg"])
        if work.generated:
            sizes = ["-p", 0, "-n", work.generated, "-d", work.prompt, "-r", 2]
        else:
            # A short run first takes the place of its own warming up, which would be a whole one.
            sizes = ["-p", f"16,{work.prompt}", "-n", 0, "-r", 1, "--no-warmup"]
        last = self._records("llama-bench", *common, *sizes, "-o", "jsonl")[-1]
        return float(max(last["samples_ts"]))
