"""Chooses tokens from logits as Transformers does, without most of its passes over them.

A step leaves the CPU's caches cold, and each of PyTorch's operators then takes tens of
microseconds. So the usual settings call none for most tokens.
"""

import bisect
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

# With fewer tokens than so many times k, picking the best first saves nothing.
_LEAST_SHARE = 16
_DRAWS = 64


class Sampler:
    def __init__(self, processors: Any, samples: bool, wants_scores: bool = False) -> None:
        self._all, self._samples = processors, samples
        # The list inspects each one's signature in each call.
        counts = {len(inspect.signature(each.__call__).parameters) for each in processors}
        self._are_plain = type(processors) is transformers.LogitsProcessorList and counts <= {2}
        # Those that end the list in their usual order need only the best k scores.
        self._early = list(processors)
        self._min_p = self._take_last(transformers.MinPLogitsWarper)
        self._top_p = self._take_last(transformers.TopPLogitsWarper)
        best = self._take_last(transformers.TopKLogitsWarper)
        warmth = self._take_last(transformers.TemperatureLogitsWarper)
        self._draws: list[float] = []
        self._temperature = warmth.temperature if warmth else 1
        self._top_k = best.top_k if best and samples and self._are_plain and not wants_scores else 0

    def _take_last(self, kind: type) -> Any:
        last = self._early[-1] if self._early else None
        is_usual = type(last) is kind and getattr(last, "filter_value", -math.inf) == -math.inf
        return self._early.pop() if is_usual else None

    def choose(self, ids: Callable[[], Tensor], logits: Any) -> tuple[list[int], Any]:
        """A token for each row of an array, and the scores if they are wanted. It may change it."""
        if 0 < self._top_k * _LEAST_SHARE <= logits.shape[1]:
            scores = _processed(self._early, ids, logits)
            return [self._among_best(row) for row in scores], scores
        scores = _processed(self._all if self._are_plain else [self._all], ids, logits)
        if not self._samples:
            return scores.argmax(1).tolist(), scores
        return torch.multinomial(torch.from_numpy(scores).softmax(-1), 1)[:, 0].tolist(), scores

    def _among_best(self, row: Any) -> int:
        # The k-th best of the maxima of some parts is at most that of all, and far quicker to find.
        k, parts = self._top_k, self._top_k * _LEAST_SHARE
        maxima = row[: len(row) // parts * parts].reshape(-1, parts).max(0)
        maxima.partition(-k)
        (tokens,) = (~(row < maxima[-k])).nonzero()
        scores = row[tokens].tolist()
        ranked = sorted(zip(scores, tokens.tolist(), strict=True), reverse=True)
        top, least = ranked[0][0], ranked[k - 1][0]
        if not math.isfinite(top) or any(map(math.isnan, scores)):
            raise RuntimeError("cannot sample: the scores have a NaN or +inf, or are all -inf")
        weights = [math.exp((x - top) / self._temperature) for x, _ in ranked if x >= least]
        sums, count = list(itertools.accumulate(weights)), len(weights)
        if rule := self._top_p:
            count = max(
                bisect.bisect_left(sums, rule.top_p * sums[-1]) + 1, rule.min_tokens_to_keep
            )
        if rule := self._min_p:
            count = min(count, max(sum(x >= rule.min_p for x in weights), rule.min_tokens_to_keep))
        self._draws = self._draws or torch.rand(_DRAWS, dtype=torch.float64).tolist()
        drawn = self._draws.pop() * sums[min(count, len(sums)) - 1]
        return int(ranked[bisect.bisect_left(sums, drawn)][1])


def _processed(processors: list[Any], ids: Callable[[], Tensor], logits: Any) -> Any:
    if not processors:
        return logits
    given, scores = ids(), torch.from_numpy(logits)
    for processor in processors:
        scores = processor(given, scores)
    return scores.float().numpy()
