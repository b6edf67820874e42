"""Chooses tokens from logits as Transformers does, without most of its passes over them."""

import inspect
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

# These give the same on the best k scores as on all, once the others are -inf.
_BEFORE_TOP_K = (transformers.TemperatureLogitsWarper,)
_AFTER_TOP_K = (transformers.TopPLogitsWarper, transformers.MinPLogitsWarper)
# With fewer tokens than so many times k, picking the best first saves nothing.
_LEAST_SHARE = 16


class Sampler:
    def __init__(self, processors: Any, samples: bool, wants_scores: bool = False) -> None:
        self._all, self._samples = processors, samples
        # The list inspects each one's signature in each call.
        counts = [len(inspect.signature(each.__call__).parameters) for each in processors]
        self._are_plain = type(processors) is transformers.LogitsProcessorList and set(counts) <= {
            2
        }
        self._top_k, self._early, self._late = 0, list(processors), list[Any]()
        if samples and self._are_plain and not wants_scores:
            self._find_top_k(list(processors))

    def _find_top_k(self, early: list[Any]) -> None:
        late: list[Any] = []
        while early and type(early[-1]) in _AFTER_TOP_K:
            late.insert(0, early.pop())
        if not early or type(best := early.pop()) is not transformers.TopKLogitsWarper:
            return
        if all(each.filter_value == -np.inf for each in (best, *late)):
            while early and type(early[-1]) in _BEFORE_TOP_K:
                late.insert(0, early.pop())
            self._top_k, self._early, self._late = best.top_k, early, late

    def choose(self, ids: Tensor, logits: Tensor) -> tuple[list[int], Tensor]:
        """A token for each row, and the scores if they are wanted. It may change `logits`."""
        if 0 < self._top_k * _LEAST_SHARE <= logits.shape[1]:
            scores = _processed(self._early, ids, logits)
            return [self._among_best(ids, row) for row in scores.numpy()], scores
        scores = _processed(self._all, ids, logits) if self._are_plain else self._all(ids, logits)
        if self._samples:
            return torch.multinomial(scores.softmax(-1), 1).view(-1).tolist(), scores
        return scores.float().numpy().argmax(1).tolist(), scores

    def _among_best(self, ids: Tensor, row: Any) -> int:
        # The k-th best of the maxima of some parts is at most that of all, and far quicker to find.
        parts = self._top_k * _LEAST_SHARE
        maxima = row[: len(row) // parts * parts].reshape(-1, parts).max(0)
        # A NaN is kept, for `multinomial` to refuse.
        tokens = np.flatnonzero(~(row < np.partition(maxima, -self._top_k)[-self._top_k]))
        scores = row[tokens]
        best = ~(scores < np.partition(scores, -self._top_k)[-self._top_k])
        weights = _processed(self._late, ids, torch.from_numpy(scores[None, best])).softmax(-1)
        return int(tokens[best][int(torch.multinomial(weights, 1))])


def _processed(processors: list[Any], ids: Tensor, scores: Tensor) -> Tensor:
    for processor in processors:
        scores = processor(ids, scores)
    return scores
