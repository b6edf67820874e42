"""Loads the model, and gives every rank the lines that the first one reads."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

import tileweave.torch as tw
from tileweave.chat._conversation import Conversation


def _read_line() -> str | None:
    """The next that is not empty. None ends the chat."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # Or the terminal stays raw.
    try:
        while not (line := input("> " if sys.stdin.isatty() else "").strip("\ufeff \t\r")):
            pass
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None
    finally:
        signal.signal(signal.SIGINT, before)
    return line


def _lines(rank: int) -> Iterator[str]:
    sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    if sys.stdin.isatty():
        import readline  # noqa: F401  It lets `input` edit the line.
    # People take longer than a rank that has stalled is given.
    patient: Any = dist.new_group(timeout=timedelta(days=365)) if dist.is_initialized() else None
    if rank > 0:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        line = [_read_line() if rank == 0 else None]
        if patient is not None:
            dist.broadcast_object_list(line, 0, patient)
        if line[0] is None:
            return
        yield line[0]


def _chat(rank: int, name: str, weight_format: str | None, prompt: str | None) -> None:
    model = tw.from_pretrained(name, weight_format=weight_format)
    if not model.can_generate():
        raise ValueError(f"{name} is a {type(model).__name__}, which generates no text")
    conversation = Conversation(model, tw.load_tokenizer(name))
    for text in _lines(rank) if prompt is None else [prompt]:
        try:
            remark = conversation.answer(os.fsencode(text).decode(errors="replace"))
        except ValueError as error:
            if prompt is not None:
                raise
            remark = str(error)
        if rank == 0:
            print(f"[{remark}]", file=sys.stderr, flush=True)


def run() -> int:
    """Its arguments are the model, the weights' format or nothing, and then any prompt."""
    name, weight_format, *prompt = sys.argv[1:]
    rank, ranks = (int(os.environ[f"TILEWEAVE_{each}"]) for each in ("RANK", "WORLD_SIZE"))
    try:
        if ranks > 1:
            file = Path(tempfile.gettempdir(), f"tileweave-{os.environ['TILEWEAVE_JOB_ID']}")
            dist.init_process_group("tileweave", file.as_uri(), rank=rank, world_size=ranks)
        _chat(rank, name, weight_format or None, next(iter(prompt), None))
        if ranks > 1:
            dist.destroy_process_group()
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        if rank == 0 or isinstance(error, MemoryError):
            print(f"tileweave: error: {error}", file=sys.stderr)
        return 1
    return 0
