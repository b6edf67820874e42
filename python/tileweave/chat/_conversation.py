"""The turns of a chat, and the cache that they share."""

import contextlib
import itertools
import math
import signal
import time
from collections.abc import Iterator
from typing import Any

import jinja2
import torch
import torch.distributed as dist
from transformers import TextStreamer

from tileweave.torch._context import check_prompt, context_of
from tileweave.torch.replay._arena import CAPACITY
from tileweave.torch.replay._cache import CACHE, PagedCache

# For a model that names no context.
_LONGEST_ANSWER = 1 << 15
_SHARE_OF_PROMPT = 0.75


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
        try:
            return list(
                tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
            )
        except jinja2.TemplateError as error:
            raise ValueError(f"the model's template refuses this chat: {error}") from None

    def _fitted(self, text: str) -> tuple[list[dict[str, str]], list[int]]:
        """With a new message, and without the earliest turns if they leave no room to answer."""
        messages = [*self._messages, {"role": "user", "content": text}]
        room = _SHARE_OF_PROMPT * (context_of(self._model) or math.inf)
        while len(tokens := self._tokens_for(messages)) > room and len(messages) > 1:
            del messages[:2]
        if not tokens:
            raise ValueError("the prompt has no tokens")
        check_prompt(self._model, len(tokens))
        return messages, tokens

    def _keep_common_start(self, tokens: list[int]) -> None:
        """A template may write an earlier answer otherwise than the model did."""
        pairs = zip(self._cached, tokens[:-1], strict=False)
        common = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if common == len(self._cached):
            return
        if isinstance(self._cache, PagedCache) and self._cache.can_remove(
            len(self._cached) - common
        ):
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
        messages, tokens = self._fitted(text)
        dropped = (len(self._messages) + 1 - len(messages)) // 2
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
        speed += f"; {dropped} earlier turns forgotten, to make room" if dropped else ""
        return speed + "; the context is full" * (len(answer) >= room)
