"""A rank of `tileweave chat`. The command has started it, bound it and set its threads."""

import contextlib
import itertools
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers import TextStreamer

import tileweave.torch as tw
from tileweave.torch._context import check_prompt, context_of
from tileweave.torch.decode._arena import CAPACITY
from tileweave.torch.decode._cache import CACHE, PagedCache

# For a model that names no context.
_LONGEST_ANSWER = 1 << 15


class _Interrupt:
    """A stopping criterion. Raising within a step would end the job of all ranks."""

    is_due = False

    def __call__(self, ids: torch.Tensor, *_: Any) -> bool:
        return self.is_due

    @contextlib.contextmanager
    def armed(self) -> Iterator[None]:
        self.is_due = False
        before = signal.signal(signal.SIGINT, lambda *_: setattr(self, "is_due", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)


class _Printer(TextStreamer):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)  # type: ignore[no-untyped-call]


class Conversation:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._messages: list[dict[str, str]] = []
        self._cache: Any = None
        self._cached: list[int] = []
        self._interrupt = _Interrupt()

    def _tokens_for(self, messages: list[dict[str, str]]) -> list[int]:
        """A model that has no template continues the text."""
        tokenizer = self._tokenizer
        if not tokenizer.chat_template:
            return list(tokenizer("".join(each["content"] for each in messages)).input_ids)
        return list(tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids)

    def _keep_common_start(self, tokens: list[int]) -> None:
        """A template may write an earlier answer otherwise than the model did."""
        pairs = zip(self._cached, tokens[:-1], strict=False)
        common = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if common == len(self._cached):
            return
        if isinstance(self._cache, PagedCache) and not self._cache.pages.layout.has_states:
            self._cache.crop(common - len(self._cached))
            del self._cached[common:]
        else:
            self._cache, self._cached = None, []

    def _generate(self, tokens: list[int], count: int, streamer: Any = None) -> list[int]:
        ids = torch.tensor([tokens])
        output = self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=count,
            streamer=streamer,
            stopping_criteria=[self._interrupt],
            return_dict_in_generate=True,
            **{CACHE: self._cache},
        )
        whole: list[int] = output.sequences[0].tolist()
        self._cache = output.get(CACHE)
        self._cached = [] if self._cache is None else whole[:-1]
        return whole[len(tokens) :]

    def _is_interrupted(self) -> bool:
        votes = torch.tensor(int(self._interrupt.is_due))
        if dist.is_initialized():
            dist.all_reduce(votes)
        return bool(votes)

    def answer(self, text: str) -> str:
        """Prints it, and returns a line on its speed."""
        messages = [*self._messages, {"role": "user", "content": text}]
        tokens = self._tokens_for(messages)
        check_prompt(self._model, len(tokens))
        self._keep_common_start(tokens)
        new, start, printer = (
            len(tokens) - len(self._cached),
            time.perf_counter(),
            _Printer(self._tokenizer),
        )
        room = (context_of(self._model) or len(tokens) + _LONGEST_ANSWER) - len(tokens)
        with self._interrupt.armed():
            for end in range(len(self._cached) + CAPACITY, len(tokens), CAPACITY):
                self._generate(tokens[:end], 1)
                if self._is_interrupted():
                    return "interrupted while reading the prompt"
            answer = self._generate(tokens, max(room, 1), printer)
        content = self._tokenizer.decode(answer, skip_special_tokens=True)
        self._messages = [*messages, {"role": "assistant", "content": content}]
        if not printer.times:  # Only the first rank prints.
            return ""
        first, last = printer.times[1], printer.times[-1]
        speed = f"{new} tokens read in {first - start:.2f} s; {len(answer)} written"
        speed += f" at {(len(answer) - 1) / (last - first):.1f} a second" if len(answer) > 1 else ""
        return speed + "; the context is full" * (len(answer) >= room)


def _read_line() -> str | None:
    """The next that is not empty. None ends the chat."""
    try:
        while not (line := input("> " if sys.stdin.isatty() else "")).strip():
            pass
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        return None
    return line


def _lines(rank: int) -> Iterator[str]:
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
            remark = conversation.answer(text)
        except ValueError as error:
            if prompt is not None:
                raise
            remark = str(error)
        if rank == 0:
            print(f"[{remark}]", file=sys.stderr, flush=True)


def main() -> int:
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
    except KeyboardInterrupt:
        return 1
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        if rank == 0 or isinstance(error, MemoryError):
            print(f"tileweave: error: {error}", file=sys.stderr)
        return 1
    return 0
