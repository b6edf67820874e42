"""`generate` on the recorded step gives what Transformers' own code does."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
import transformers

import tileweave.torch as tw
from ranks import assert_same_on_all, on_ranks
from replaying import GREEDY, LOGITS, errors_over, pair, ragged, reasons, replayed, roomy
from tileweave.torch.replay import _batching
from tileweave.torch.replay._pages import Pages, Sequence
from tileweave.torch.replay._program import Feed, Program
from tileweave.torch.replay._sampling import Sampler, Tokens
from tiny_models import build


def count_steps():
    """The tokens of each step from now on, in this process."""
    counts, step = [], Program._step

    def counting(self, pages, feeds):
        counts.append(sum(len(feed.tokens) for feed in feeds))
        return step(self, pages, feeds)

    Program._step = counting
    return counts


@pytest.mark.parametrize(
    ("model_type", "ranks"),
    [
        ("gemma2", 1),
        pytest.param("gpt_oss", 3, marks=pytest.mark.oldest),
        pytest.param("deepseek_v3", 2, marks=pytest.mark.oldest),
        ("jamba", 1),
    ],
)
def test_logits_stay_as_close_to_float64_as_eager_ones(model_type, ranks):
    config = roomy(model_type)

    @on_ranks(ranks)
    def _(rank, size):
        with replayed():
            replay, eager = errors_over(*pair(config), 260)
        assert replay.mean() <= 1.5 * eager.mean()
        assert replay.max() <= 4 * eager.max()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_model_has_a_16_bit_cache(dtype):
    config = roomy("qwen3")

    @on_ranks(1)
    def _(rank, size):
        whole = build(config).to(dtype)
        model = tw.parallelize(copy.deepcopy(whole))
        with replayed():
            replay, eager = errors_over(model, whole, 100)
        assert replay.mean() <= eager.mean()
        output = model.generate(**ragged(3), max_new_tokens=1, **GREEDY, **LOGITS)
        assert output.cache.pages.page_bytes == 256 * 4 * 2 * (2 * 16) * 2


@pytest.mark.parametrize(
    ("model_type", "weight_format"), [("gemma2", None), ("gpt_oss", None), ("llama", "q8_0")]
)
def test_a_sequence_s_bits_depend_on_nothing_else(model_type, weight_format):
    config = roomy(model_type, **({} if model_type == "llama" else {"sliding_window": 300}))

    @on_ranks(1)
    def _(rank, size):
        model, _ = pair(config, weight_format=weight_format)
        model.generate(**ragged(1), max_new_tokens=1, **GREEDY)
        program, draw = model._lockstep.replay.current(), random.Random(0)
        texts = [[draw.randrange(61) for _ in range(length)] for length in (700, 257, 31, 1)]
        alone = [
            program.run(Pages(program.layout), [Feed(Sequence(), x, range(len(x)), len(x))])
            for x in texts
        ]
        for threads in (1, 3):
            torch.set_num_threads(threads)
            pages, sequences = Pages(program.layout), [Sequence() for _ in texts]
            while rest := [i for i, x in enumerate(texts) if sequences[i].length < len(x)]:
                feeds, wanted = [], []
                for i in draw.sample(rest, draw.randint(1, len(rest))):
                    start = sequences[i].length
                    end = min(start + draw.choice([1, 1, 1, 2, 11, 12, 50, 140]), len(texts[i]))
                    kept = draw.randint(0, end - start)
                    feeds.append(Feed(sequences[i], texts[i][start:end], range(start, end), kept))
                    wanted.append(alone[i][end - kept : end])
                assert np.array_equal(program.run(pages, feeds), np.concatenate(wanted))


@pytest.mark.oldest
def test_every_way_of_decoding_is_replayed():
    config, small = roomy("llama"), roomy("llama", num_hidden_layers=1)

    @on_ranks(2)
    def _(rank, size):
        (model, whole), (draft, _) = pair(config), pair(small)
        batch, one, steps = ragged(250, 3, 14), ragged(9), count_steps()
        one = {name: x.repeat(1, 3) for name, x in one.items()}
        for inputs, options in [
            (batch, {"num_beams": 3}),
            (batch, {"eos_token_id": list(range(20, 32)), "repetition_penalty": 1.3}),
            (batch, {"do_sample": True, "top_p": 0.9, "num_return_sequences": 2}),
            (ragged(40), {"prefill_chunk_size": 16}),
            (one, {"prompt_lookup_num_tokens": 4}),
            (one, {"assistant_model": draft}),
        ]:
            steps.clear()
            with replayed():
                torch.manual_seed(1)
                own = model.generate(**inputs, max_new_tokens=12, **GREEDY | options)
            assert steps, options
            torch.manual_seed(1)
            options.pop("assistant_model", None)
            assert torch.equal(own, whole.generate(**inputs, max_new_tokens=12, **GREEDY | options))
            if "prompt_lookup_num_tokens" in options:
                assert max(steps) == 27 + 4
            if "eos_token_id" in options:  # Neither padding nor a sequence that has ended is run.
                assert sum(steps[:2]) == 267
                assert sum(steps[2:]) < 3 * len(steps[2:])


@pytest.mark.parametrize("model_type", ["gemma2", "deepseek_v3", "lfm2_moe"])
def test_the_cache_goes_on_and_turns_into_an_ordinary_one(model_type):
    config = roomy(model_type)

    @on_ranks(1)
    def _(rank, size):
        model, whole = pair(config)
        inputs, options = ragged(8, 3), GREEDY | LOGITS | {"max_new_tokens": 4}
        own, theirs = (each.generate(**inputs, **options) for each in (model, whole))
        more = {"input_ids": torch.cat([own.sequences, torch.tensor([[3, 4], [5, 6]])], 1)}
        more["attention_mask"] = torch.nn.functional.pad(inputs["attention_mask"], (0, 6), value=1)
        expected = whole.generate(**more, cache=theirs.cache, **options).logits
        copied, stored = copy.deepcopy(own.cache), pickle.loads(pickle.dumps(own.cache))
        assert type(stored) is transformers.DynamicCache
        assert len(copied.layers) == 4
        with reasons() as lines:
            for cache in (own.cache, copied, stored):
                logits = model.generate(**more, cache=cache, **options).logits
                torch.testing.assert_close(logits, expected, rtol=0, atol=2e-5)
        assert lines == ["its cache was filled eagerly, or has been looked into"]
        assert type(own.cache).__name__ == "PagedCache"


def test_a_model_with_states_can_draft_and_be_drafted_for():
    config = roomy("lfm2_moe")

    @on_ranks(1, backend=None)
    def _(rank, size):
        (model, whole), (draft, _), inputs = pair(config), pair(config), ragged(9)
        expected = whole.generate(**inputs, max_new_tokens=8, **GREEDY)
        for options in ({"assistant_model": draft}, {"assistant_early_exit": 2}):
            assert torch.equal(
                model.generate(**inputs, max_new_tokens=8, **GREEDY | options), expected
            )
        beams = [
            x.generate(**inputs, max_new_tokens=8, num_beams=3, **GREEDY) for x in (model, whole)
        ]
        assert torch.equal(*beams)


def test_requests_join_and_leave_a_batch():
    config = roomy("llama")

    @on_ranks(2)
    def _(rank, size):
        model, whole = pair(config)
        prompts = [torch.randint(61, (length,)).tolist() for length in (5, 600, 1, 40, 17, 3, 9)]
        settings = transformers.GenerationConfig(
            max_new_tokens=9, eos_token_id=list(range(8)), forced_eos_token_id=3
        )
        _batching._MOST_SEQUENCES = 3
        with replayed():
            results = model.generate_batch(prompts, settings)
        assert list(results) == [f"req_{i}" for i in range(7)]
        for prompt, result in zip(prompts, results.values(), strict=True):
            ids = torch.tensor([prompt])
            expected = whole.generate(ids, settings, attention_mask=torch.ones_like(ids))
            assert result.is_finished()
            assert result.prompt_ids + result.generated_tokens == expected[0].tolist()
        assert len({len(each.generated_tokens) for each in results.values()}) > 2
        torch.manual_seed(rank)
        settings.update(do_sample=True, eos_token_id=-1)
        results = model.generate_batch(prompts[2:], settings).values()
        assert_same_on_all(torch.tensor([each.generated_tokens for each in results]))


@pytest.mark.parametrize(
    ("top_k", "top_p", "min_p"), [(9, 0.9, 0.01), (9, 1.0, 0.15), (0, 0.6, 0), (0, 1.0, 0)]
)
def test_a_native_draw_has_the_distribution_of_transformers(top_k, top_p, min_p):
    @on_ranks(1, backend=None)
    def _(rank, size):
        processors = transformers.LogitsProcessorList(
            [
                transformers.RepetitionPenaltyLogitsProcessor(3.0),
                transformers.TemperatureLogitsWarper(0.3),
                *([transformers.TopKLogitsWarper(top_k)] if top_k else []),
                transformers.TopPLogitsWarper(top_p),
                transformers.MinPLogitsWarper(min_p),
            ]
        )
        logits = torch.randn(1, 5003)
        logits[0, -1], logits[0, :70] = logits.max() - 0.1, -torch.inf
        ids, draws = logits.argmax(1, keepdim=True).repeat(1, 2), 4000
        expected = processors(ids, logits).softmax(1)[0]
        sampler, seen = Sampler(processors, True), Tokens(ids.tolist() * draws)
        tokens, _ = sampler.choose(seen, logits.repeat(draws, 1).numpy())
        shares = torch.bincount(torch.tensor(tokens), minlength=5003) / draws
        assert (expected > 0.01).count_nonzero() > 2
        assert not shares[expected == 0].any()
        assert ((shares - expected).abs() <= 4 * (expected / draws).sqrt() + 2 / draws).all()
        for bad in (torch.nan, torch.inf):
            logits[0, 4000] = bad
            with pytest.raises(RuntimeError, match="cannot sample"):
                sampler.choose(Tokens([[1]]), logits.numpy().copy())


def test_layers_with_a_window_give_back_the_pages_behind_it():
    config = roomy("gemma2", sliding_window=100)

    @on_ranks(1)
    def _(rank, size):
        model, whole = pair(config)
        inputs, options = ragged(1500), GREEDY | LOGITS | {"max_new_tokens": 3}
        own = model.generate(**inputs, **options)
        with torch.no_grad():
            expected = whole(own.sequences[:, :-1]).logits[0, -3:]
        torch.testing.assert_close(torch.cat(own.logits), expected, rtol=0, atol=2e-5)
        pages, (sequence,) = own.cache.pages, own.cache.sequences
        for index, slab in enumerate(pages.read([sequence], [0], 1502)):
            held = slab[0].any(2).any(0)
            assert int(held.sum()) == (1502 - 4 * 256 if index in pages.layout.windowed else 1502)
        assert len(pages.layout.windowed) == 4
        with pytest.raises(ValueError, match="cannot crop 400 of this cache's 1502 tokens"):
            own.cache.crop(-400)
        own.cache.crop(-256)
        with replayed():
            again = model.generate(**inputs, cache=own.cache, **options)
        assert torch.equal(torch.cat(again.logits), torch.cat(own.logits))
