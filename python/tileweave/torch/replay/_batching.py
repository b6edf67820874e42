"""`generate_batch`: requests join the batch as there is room, and leave it as they end."""

import collections
import time
from dataclasses import dataclass, field
from typing import Any

from transformers import LogitsProcessorList
from transformers.generation.continuous_batching.requests import GenerationOutput, RequestStatus
from transformers.utils import logging

from tileweave.torch.parallel._lockstep import gather_numbers
from tileweave.torch.replay._arena import CAPACITY
from tileweave.torch.replay._attention import PAGE
from tileweave.torch.replay._pages import Pages, Sequence, available_memory
from tileweave.torch.replay._program import Feed
from tileweave.torch.replay._replay import Replay
from tileweave.torch.replay._sampling import Sampler, Tokens

# More rows make a product no faster for each.
_MOST_SEQUENCES = 128
_SHARE_OF_MEMORY = 0.8


@dataclass
class _Request:
    output: GenerationOutput
    sampler: Sampler
    ends: set[int]
    #: The most tokens that it can come to.
    limit: int
    tokens: Tokens
    sequence: Sequence = field(default_factory=Sequence)

    @property
    def pages(self) -> int:
        return -(-self.limit // PAGE)

    def feed(self, room: int) -> Feed:
        done = self.sequence.length
        new = self.tokens.rows[0][done : done + room]
        wanted = int(done + len(new) == len(self.tokens))
        return Feed(self.sequence, new, range(done, done + len(new)), wanted)

    def take(self, logits: Any) -> bool:
        """Whether that was its last token."""
        (token,), _ = self.sampler.choose(self.tokens, logits[None])
        self.tokens.add([token])
        self.output.generated_tokens.append(token)
        if self.output.timestamps is not None:
            self.output.timestamps.append(time.perf_counter())
        return token in self.ends or len(self.tokens) >= self.limit


def _requests(model: Any, inputs: list[list[int]], config: Any, stamps: bool) -> list[_Request]:
    model._prepare_special_tokens(config, True, device="cpu")
    ends = config._eos_token_tensor
    requests = []
    for index, prompt in enumerate(inputs):
        if not len(prompt):
            raise ValueError(f"generate_batch: input {index} has no tokens")
        config.max_length = len(prompt) + config.max_new_tokens
        processors = model._get_logits_processor(
            config, len(prompt), logits_processor=LogitsProcessorList(), device="cpu"
        )
        output = GenerationOutput(f"req_{index}", list(prompt), timestamps=[] if stamps else None)
        requests.append(
            _Request(
                output,
                Sampler(processors, config.do_sample),
                set() if ends is None else set(ends.tolist()),
                config.max_length,
                Tokens([prompt]),
            )
        )
    return requests


def generate_batch(
    model: Any, replay: Replay, inputs: list[list[int]], config: Any, stamps: bool, shows: bool
) -> dict[str, GenerationOutput]:
    program = replay.current()
    assert program is not None
    pages, requests = Pages(program.layout), _requests(model, inputs, config, stamps)
    room = int(available_memory() * _SHARE_OF_MEMORY) // pages.page_bytes
    (room,) = min(gather_numbers(replay.place, "sizes its cache", room))
    waiting, running = collections.deque(requests), list[_Request]()
    with logging.tqdm(total=len(requests), disable=not shows, unit="request") as progress:
        while waiting or running:
            # The first always joins. It may end long before its limit, or else is refused then.
            while waiting and len(running) < _MOST_SEQUENCES:
                if running and sum(each.pages for each in (*running, waiting[0])) > room:
                    break
                running.append(waiting.popleft())
                running[-1].output.lifespan = time.perf_counter(), -1
            feeds, left = [], CAPACITY
            for request in running:  # Those that came first are generating.
                if left:
                    feeds.append(request.feed(left))
                    left -= len(feeds[-1].tokens)
            if (program := replay.current()) is None or program.layout != pages.layout:
                raise RuntimeError("generate_batch: the model was changed while it was generating")
            answered = [each for each, feed in zip(running, feeds, strict=False) if feed.kept]
            for request, logits in zip(answered, program.run(pages, feeds), strict=True):
                if request.take(logits):
                    pages.crop(request.sequence, 0)
                    running = [each for each in running if each is not request]
                    request.output.status = RequestStatus.FINISHED
                    request.output.lifespan = request.output.lifespan[0], time.perf_counter()
                    progress.update()
    return {each.output.request_id: each.output for each in requests}
