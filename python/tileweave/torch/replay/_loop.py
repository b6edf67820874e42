"""Greedy search and sampling, in the place of the loop that Transformers has for them."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput, GenerationMixin

from tileweave.torch._groups import Place
from tileweave.torch.parallel._lockstep import gather_numbers
from tileweave.torch.replay._cache import CACHE, PagedCache
from tileweave.torch.replay._program import Feed
from tileweave.torch.replay._replay import Replay
from tileweave.torch.replay._sampling import Sampler, Tokens

# The loop stands in for these as well, so the model must not have its own.
_BYPASSED = ("prepare_inputs_for_generation", "_update_model_kwargs_for_generation")


def suits(model: Any) -> bool:
    methods = ((getattr(model, name), getattr(GenerationMixin, name)) for name in _BYPASSED)
    return all(getattr(own, "__func__", None) is stock for own, stock in methods)


class _Stopping:
    """The two usual criteria cost PyTorch's operators more than all the rest of a token's loop."""

    def __init__(self, criteria: Any, place: Place) -> None:
        self._place, self._ends, self._others = place, set[int](), list[Any]()
        self._lengths = [x for x in criteria if type(x) is transformers.MaxLengthCriteria]
        for each in criteria:
            if type(each) is transformers.EosTokenCriteria:
                self._ends.update(each.eos_token_id.view(-1).tolist())
            elif each not in self._lengths:
                self._others.append(each)

    def __call__(self, ids: Tokens, tokens: list[int], scores: Any) -> list[bool]:
        length, ended = len(ids), [token in self._ends for token in tokens]
        # Past the model's context, a criterion of length also warns.
        due = [
            x
            for x in self._lengths
            if length >= min(x.max_length, x.max_position_embeddings or length + 1)
        ]
        for criterion in due + self._others:
            more = torch.as_tensor(criterion(ids.tensor(), scores)).expand(len(tokens)).tolist()
            ended = [a or bool(b) for a, b in zip(ended, more, strict=True)]
        if self._place.size == 1:
            return ended
        every = gather_numbers(self._place, "asks whether to stop", *ended)
        return [any(votes) for votes in zip(*every, strict=True)]


class _Steps:
    """Gives the logits that follow each new token, by replay for as long as that is possible."""

    def __init__(self, model: Any, replay: Replay, ids: Tensor, inputs: dict[str, Any]) -> None:
        self._model, self._replay, self._cache = model, replay, inputs[CACHE]
        self._mask, self._prompt = inputs.get("attention_mask"), ids.shape[1]
        positions = inputs.get("position_ids")
        last = (
            torch.tensor(self._cache.get_seq_length() - 1)
            if positions is None
            else positions[:, -1]
        )
        self._positions: list[int] = last.expand(len(ids)).tolist()

    def after(self, tokens: list[int], rows: list[int], columns: int) -> Any:
        """Only the given rows are computed, and the others are 0."""
        cache = self._cache
        self._positions = positions = [each + 1 for each in self._positions]
        if (program := self._replay.program_for(cache, is_generating=True)) is None:
            return self._eagerly(tokens, columns)
        feeds = [Feed(cache.sequences[at], (tokens[at],), (positions[at],), 1) for at in rows]
        logits = program.run(cache.pages, feeds)
        cache.columns += 1
        if len(rows) == len(tokens):
            return logits
        whole = np.zeros((len(tokens), logits.shape[1]), np.float32)
        whole[rows] = logits
        return whole

    def _eagerly(self, tokens: list[int], columns: int) -> Any:
        if isinstance(self._cache, PagedCache):
            self._cache.make_dense()
        mask = self._mask
        if mask is not None:
            mask = torch.cat([mask, mask.new_ones(len(mask), columns - self._prompt)], 1)
        ids, positions = (torch.tensor(each)[:, None] for each in (tokens, self._positions))
        given = {"attention_mask": mask, "position_ids": positions, CACHE: self._cache}
        logits: Tensor = self._model(ids, **given, use_cache=True, return_dict=True).logits
        return _last_of(logits)


def _last_of(logits: Tensor) -> Any:
    return logits[:, -1].to(torch.float32, copy=True).contiguous().numpy()


def sample(
    model: Any,
    replay: Replay,
    ids: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    streamer: Any,
    inputs: dict[str, Any],
) -> Any:
    cache, keeps = inputs[CACHE], config.return_dict_in_generate
    scores: Any = () if keeps and config.output_scores else None
    raw: Any = () if keeps and config.output_logits else None
    sampler = Sampler(processors, config.do_sample, scores is not None)
    stopping = _Stopping(criteria, replay.place)
    pads = any(hasattr(each, "eos_token_id") for each in criteria)
    # A sequence that has ended leaves the batch, unless its logits or its cache would show that.
    leaves = pads and not keeps and not getattr(cache, "_is_user_defined", False)

    first = model._prefill(ids, config, inputs, is_first_iteration=not config.is_assistant)
    logits, steps = _last_of(first.logits), _Steps(model, replay, ids, inputs)
    tokens = Tokens(ids.tolist())
    everyone = live = list(range(len(ids)))
    while True:
        if raw is not None:
            raw += (torch.from_numpy(logits.copy()),)
        new, processed = sampler.choose(tokens, logits)
        if scores is not None:
            scores += (torch.from_numpy(processed),)
        if pads and len(live) < len(new):
            pad = int(config._pad_token_tensor)
            new = [token if row in live else pad for row, token in enumerate(new)]
        tokens.add(new)
        ended = stopping(tokens, new, scores)
        live = [row for row in live if not ended[row]]
        if streamer is not None:
            streamer.put(torch.from_numpy(np.array(new)))
        if not live:
            break
        logits = steps.after(new, live if leaves else everyone, len(tokens))
    if streamer is not None:
        streamer.end()
    sequences = tokens.tensor().clone()
    if not keeps:
        return sequences
    fields: Any = {"sequences": sequences, "scores": scores, "logits": raw, CACHE: cache}
    return GenerateDecoderOnlyOutput(**fields)
