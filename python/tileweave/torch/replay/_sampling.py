"""Chooses tokens from logits as Transformers does, without most of its passes over them.

A step leaves the CPU's caches cold, and each of PyTorch's operators then takes tens of
microseconds. So the usual settings call none for most tokens.
"""

import array
import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from tileweave.torch._adapter import adapter

# For fewer tokens than this, Transformers' own sampling costs little.
_LEAST_VOCABULARY = 1024
_DRAWS = 256


class Tokens:
    """All so far, of sequences of one length."""

    def __init__(self, rows: Sequence[Sequence[int]]) -> None:
        self.rows = [array.array("q", row) for row in rows]

    def __len__(self) -> int:
        return len(self.rows[0])

    def add(self, column: list[int]) -> None:
        for row, token in zip(self.rows, column, strict=True):
            row.append(token)

    def tensor(self) -> Tensor:
        if not len(self):
            return torch.empty(len(self.rows), 0, dtype=torch.int64)
        joined = bytearray().join(self.rows)
        return torch.frombuffer(joined, dtype=torch.int64).view(len(self.rows), -1)


class Sampler:
    def __init__(self, processors: Any, samples: bool, wants_scores: bool = False) -> None:
        self._samples = samples
        # The list inspects each one's signature in each call.
        counts = {len(inspect.signature(each.__call__).parameters) for each in processors}
        are_plain = type(processors) is transformers.LogitsProcessorList and counts <= {2}
        self._all = list(processors) if are_plain else [processors]
        # Those that end the list in their usual order are left to a native draw.
        self._early = list(self._all)
        min_p = self._take_last(transformers.MinPLogitsWarper, "min_p", 0)
        top_p = self._take_last(transformers.TopPLogitsWarper, "top_p", 1)
        top_k = self._take_last(transformers.TopKLogitsWarper, "top_k", 0)
        temperature = self._take_last(transformers.TemperatureLogitsWarper, "temperature", 1)
        self._how = (temperature, top_k, top_p, min_p) if samples and not wants_scores else None
        self._draws: list[float] = []

    def _take_last(self, kind: type, field: str, default: float) -> Any:
        last = self._early[-1] if self._early else None
        is_usual = type(last) is kind and getattr(last, "filter_value", -math.inf) == -math.inf
        is_usual = is_usual and getattr(last, "min_tokens_to_keep", 1) == 1
        return getattr(self._early.pop(), field) if is_usual else default

    def choose(self, tokens: Tokens, logits: Any) -> tuple[list[int], Any]:
        """A token for each row of an array, and the scores if they are wanted. It may change it."""
        if self._how is not None and logits.shape[1] >= _LEAST_VOCABULARY:
            scores = _processed(self._early, tokens, logits)
            if len(self._draws) < len(scores):
                self._draws = torch.rand(_DRAWS + len(scores), dtype=torch.float64).tolist()
            rows = range(len(scores))
            return [adapter.draw(scores, i, *self._how, self._draws.pop()) for i in rows], scores
        scores = _processed(self._all, tokens, logits)
        if not self._samples:
            return scores.argmax(1).tolist(), scores
        return torch.multinomial(torch.from_numpy(scores).softmax(-1), 1)[:, 0].tolist(), scores


def _processed(processors: list[Any], tokens: Tokens, scores: Any) -> Any:
    first = processors[0] if processors else None
    is_penalty = type(first) is transformers.RepetitionPenaltyLogitsProcessor
    if is_penalty and getattr(first, "prompt_ignore_length", None) is None:
        for index, row in enumerate(tokens.rows):
            adapter.penalize(scores, index, row, processors[0].penalty)
        processors = processors[1:]
    if not processors:
        return scores
    ids, tensor = tokens.tensor(), torch.from_numpy(scores)
    for processor in processors:
        tensor = processor(ids, tensor)
    return tensor.float().contiguous().numpy()
