"""The ranks of a sharded model stay in step, or all raise."""

import copy
import time
from unittest import mock

import pytest
import torch
import transformers

import tileweave.torch as tw
from ranks import assert_same_on_all, on_ranks
from tiny_models import IDS, build, configure

GREEDY = {"max_new_tokens": 6, "do_sample": False, "attention_mask": IDS != 0}


@pytest.mark.oldest
def test_ranks_sample_and_drop_as_rank_0_would_whatever_their_seeds():
    config = configure("gpt2", n_embd=48, n_head=3, attn_pdrop=0.3, resid_pdrop=0.3)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        for beams in (1, 3):
            options = GREEDY | {"do_sample": True, "num_beams": beams}
            torch.manual_seed(0)
            expected = whole.generate(IDS, **options)
            torch.manual_seed(rank)
            assert torch.equal(model.generate(IDS, **options), expected)
        torch.manual_seed(rank)
        model.train().gradient_checkpointing_enable()
        model(IDS, labels=IDS).loss.backward()
        assert_same_on_all(model.transformer.wpe.weight.grad)


def test_dropout_on_shared_activations_is_that_of_one_process():
    config = configure("gpt2", resid_pdrop=0.3)

    @on_ranks(2)
    def _(rank, size):
        whole, losses = build(config).train(), []
        for each in (whole, tw.parallelize(copy.deepcopy(whole))):
            torch.manual_seed(0)
            losses.append(each(IDS, labels=IDS).loss)
        torch.testing.assert_close(*losses)


def test_changes_that_leave_no_version_are_noticed():
    config = configure("llama", num_hidden_layers=1)

    @on_ranks(2)
    def _(rank, size):
        stepped, written = (tw.parallelize(build(config)) for _ in range(2))
        stepped(IDS, labels=IDS).loss.backward()
        torch.optim.AdamW(stepped.parameters(), 0.01 * (1 + rank), fused=True).step()
        with torch.no_grad(), pytest.raises(RuntimeError, match=r"differ in .*norm\.weight"):
            stepped(IDS)
        written(IDS)
        written.model.norm.weight.data[3] += rank
        with pytest.raises(RuntimeError, match=r"differ in model\.norm\.weight"):
            written.generate(IDS, max_new_tokens=1)


def test_every_input_and_every_replicated_weight_is_compared():
    config = configure("llama", num_hidden_layers=1)

    @on_ranks(3)
    def _(rank, size):
        model, odd = tw.parallelize(build(config)), int(rank == 2)
        embeds, cache = model.get_input_embeddings()(IDS), model(IDS).past_key_values
        cache.crop(-1 - odd)
        for inputs, name in [
            ({"input_ids": IDS - odd * (IDS == 4).long()}, "input_ids"),
            ({"input_ids": IDS, "attention_mask": odd < IDS}, "attention_mask"),
            ({"input_ids": IDS, "labels": IDS if odd else None}, "labels"),
            ({"input_ids": IDS, "position_ids": torch.arange(7)[None] + odd}, "position_ids"),
            ({"input_ids": IDS, "logits_to_keep": odd}, "logits_to_keep"),
            ({"input_ids": IDS, "past_key_values": cache}, "the length of past_key_values"),
            ({"inputs_embeds": embeds * (1 + odd * 1e-6)}, "inputs_embeds"),
        ]:
            with pytest.raises(RuntimeError, match=f"ranks 0 and 2 differ in {name};"):
                model(**inputs)
        with pytest.raises(RuntimeError, match="differ in attention_mask"):
            model.model(IDS, odd < IDS)
        with pytest.raises(RuntimeError, match="differ in max_new_tokens"):
            model.generate(IDS, max_new_tokens=3 + odd)
        with pytest.raises(RuntimeError, match="a token id is 61; it must be from 0 to 60"):
            model(IDS + 1)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        with torch.no_grad(), pytest.raises(RuntimeError, match="differ in attention_mask"):
            compiled(IDS, odd < IDS, use_cache=False)
        with torch.no_grad():
            model.model.norm.weight[-1] += odd * 1e-6
        for action in (lambda: model(IDS), lambda: tw.full_state_dict(model)):
            with pytest.raises(RuntimeError, match=r"ranks 0 and 2 differ in model\.norm\.weight"):
                action()


def test_replicated_weights_are_hashed_only_when_they_may_have_changed():
    config = configure("llama")

    @on_ranks(2)
    def _(rank, size):
        model = tw.parallelize(build(config))
        model(IDS)
        with mock.patch("tileweave.torch.parallel._lockstep.require_same_replicas") as compare:
            model.generate(IDS, max_new_tokens=3)
            compare.assert_not_called()
            model.model.norm = copy.deepcopy(model.model.norm)
            model(IDS)
            compare.assert_called_once()


class Failing:
    """A hook or a streamer that raises at one of its calls."""

    def __init__(self, at):
        self.left = at

    def __call__(self, *_):
        self.left -= 1
        if self.left == 0:
            raise MemoryError("no room")

    put = end = __call__


@pytest.mark.parametrize("backend", ["tileweave", "gloo"])
def test_the_request_after_a_caught_exception_works(backend):
    config = configure("llama")

    @on_ranks(3, backend, timeout=20)
    def _(rank, size):
        whole = build(config)
        model, expected = tw.parallelize(copy.deepcopy(whole)), whole.generate(IDS, **GREEDY)

        def hooked(module, at, request):
            with module.register_forward_hook(Failing(at * (rank == 1))):
                request()

        requests = [
            lambda: hooked(model.model.layers[1], 3, lambda: model.generate(IDS, **GREEDY)),
            lambda: hooked(model.lm_head, 1, lambda: model(IDS)),  # After the last product.
            lambda: model.generate(IDS[:1], max_new_tokens=6, streamer=Failing(8 * (rank == 1))),
        ]
        for request in requests:
            with pytest.raises(MemoryError if rank == 1 else RuntimeError, match="no room"):
                request()
            assert torch.equal(model.generate(IDS, **GREEDY), expected)
        loss = model(IDS, labels=IDS).loss
        if rank != 1:  # Which has raised in its own code, and gone on.
            with pytest.raises(RuntimeError, match="disagree"):
                loss.backward()
        assert torch.equal(model.generate(IDS, **GREEDY), expected)


class Spelling:
    def decode(self, tokens, **_):
        return "".join(f"{token} " for token in tokens)


@pytest.mark.oldest
def test_ranks_stop_together_and_only_the_first_prints(capfd):
    config = configure("llama")

    @on_ranks(2)
    def _(rank, size):
        model = tw.parallelize(build(config))

        def at_nine(ids, _scores):
            return torch.full((len(ids),), ids.shape[1] >= 9)

        def slow(_ids, scores):
            time.sleep(0.3 * rank)
            return scores

        for beams in (1, 2):
            options = GREEDY | {"num_beams": beams}
            assert model.generate(IDS, **options, stopping_criteria=[at_nine] * rank).shape[1] == 9
            assert (
                model.generate(IDS, **options, logits_processor=[slow], max_time=0.2).shape[1] == 8
            )
        with pytest.raises(RuntimeError, match="the ranks chose different tokens"):
            model.generate(IDS, max_new_tokens=1, logits_processor=[lambda _, x: -x] * rank)
        model.generate(IDS[:1], max_new_tokens=2, streamer=transformers.TextStreamer(Spelling()))

    assert capfd.readouterr().out.count("5 60 17 0 33") == 1


def test_continuous_batching_samples_in_step():
    config = configure("llama", num_attention_heads=6, num_key_value_heads=3, hidden_size=48)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))

        def tokens(each, samples):
            results = each.generate_batch(
                IDS.tolist(),
                transformers.GenerationConfig(max_new_tokens=6, do_sample=samples, eos_token_id=-1),
                transformers.ContinuousBatchingConfig(num_blocks=32, max_batch_tokens=64),
            )
            assert [result.error for result in results.values()] == [None, None]
            return torch.tensor([result.generated_tokens for result in results.values()])

        assert torch.equal(tokens(model, False), tokens(whole, False))
        torch.manual_seed(rank)
        sampled = tokens(model, True)
        assert sampled.shape == (2, 6)
        assert_same_on_all(sampled)
