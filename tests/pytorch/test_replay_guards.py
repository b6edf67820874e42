"""A program is never stale or wrong. What cannot be replayed runs eagerly, and says why."""

import copy
import functools
import gc
import os
import signal
import threading
import time
import types
import weakref

import peft
import pytest
import torch
from torch import nn
from torch.distributed import DistBackendError
from transformers import AttentionInterface, DynamicCache
from transformers.models.llama import modeling_llama

import tileweave.torch as tw
from ranks import on_ranks
from replaying import GREEDY, LOGITS, pair, ragged, reasons, replayed, roomy
from tileweave.torch.replay import _pages, _program
from tiny_models import build, configure


def logits_of(model, inputs, **options):
    return torch.stack(
        model.generate(**inputs, max_new_tokens=5, **GREEDY | LOGITS | options).logits
    )


def require_the_same(model, whole, inputs, **options):
    own, theirs = (logits_of(each, inputs, **options) for each in (model, whole))
    torch.testing.assert_close(own, theirs, rtol=0, atol=3e-5)
    return own


def first(model):
    return model.model.layers[0]


def load_other_weights(model):
    torch.manual_seed(5)
    model.load_state_dict(build(model.config).state_dict())


def step_an_optimizer(model):
    ids = torch.arange(9)[None]
    model.train()(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.eval().parameters(), 0.01, fused=True).step()


CHANGES = [
    lambda model: first(model).input_layernorm.weight.data.mul_(2),
    lambda model: setattr(first(model).input_layernorm.weight, "data", torch.ones(64)),
    lambda model: first(model).mlp.up_proj.weight.data.mul_(2),
    lambda model: model.model.rotary_emb.inv_freq.mul_(0.5),
    lambda model: setattr(first(model).self_attn, "scaling", 0.7),
    load_other_weights,
    lambda model: setattr(model.model, "norm", nn.LayerNorm(64).eval()),
    step_an_optimizer,
    lambda model: setattr(model.config, "num_hidden_layers", 3),
    lambda _: setattr(modeling_llama, "rotate_half", lambda x: x * 0.5),
]


def test_a_changed_model_is_captured_again():
    config = roomy("llama")

    @on_ranks(2)
    def _(rank, size):
        (model, whole), inputs = pair(config), ragged(6, 2)
        with replayed():
            before = require_the_same(model, whole, inputs)
            program = model._lockstep.replay.current()
            require_the_same(model, whole, inputs)
            assert model._lockstep.replay.current() is program
            require_the_same(copy.deepcopy(model), whole, inputs)
            for index, change in enumerate(CHANGES):
                change(model)
                change(whole)
                after = require_the_same(model, whole, inputs)
                assert (after - before).abs().max() > 1e-3, index
                before = after


def test_adapters_are_replayed_as_they_are_switched():
    config = roomy("llama")

    @on_ranks(2)
    def _(rank, size):
        def adapted(each):
            torch.manual_seed(1)
            options = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False}
            return peft.get_peft_model(each, peft.LoraConfig(**options)).eval()

        (model, whole), inputs = map(adapted, pair(config)), ragged(6, 2)
        with replayed():
            require_the_same(model, whole, inputs)
            with model.disable_adapter(), whole.disable_adapter():
                require_the_same(model, whole, inputs)
            require_the_same(model, whole, inputs)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.model.norm.register_forward_hook(lambda _, __, y: y * 2),
        lambda model: model.lm_head.weight.data.mul_(2),
        lambda model: setattr(model.model, "norm", nn.LayerNorm(64).eval()),
        lambda model: setattr(model.model.norm, "weight", nn.Parameter(torch.ones(64) * 2)),
        lambda model: model.train(),
    ],
    ids=["hook", "weight", "module", "parameter", "train"],
)
def test_a_change_between_two_tokens_takes_effect(change):
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        def changing(model):
            def process(ids, scores):
                if ids.shape[1] == 8:
                    change(model)
                return scores

            return [process]

        inputs = ragged(6, 2)
        own, theirs = (logits_of(x, inputs, logits_processor=changing(x)) for x in pair(config))
        torch.testing.assert_close(own, theirs, rtol=0, atol=3e-5)


def test_a_program_keeps_no_weight_that_the_model_has_let_go():
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        model, _ = pair(config)
        gc.disable()
        for change in (model.train, model.half):
            logits_of(model.eval(), ragged(2))
            program = weakref.ref(model._lockstep.replay.current())
            change()
            assert program() is None


class Odd(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, torch.zeros(())

    def forward(self, x):
        return self.function(self, x)


ODDITIES = {
    "Odd reads the values of a tensor in Python": lambda _, x: x if x.sum() > 0 else -x,
    "Odd reads the values": lambda _, x: x * len(str(x[0, 0, 0].tolist() > 0)),
    "Odd may mix tokens in cumsum": lambda _, x: x.cumsum(1),
    "Odd may mix tokens in mean": lambda _, x: x - x.mean(),
    "Odd may mix tokens in arange": lambda _, x: x + torch.arange(x.shape[1])[:, None],
    "Odd may mix tokens in renorm": lambda _, x: x.renorm(2, 2, 0.1),
    "Odd may mix tokens in repeat": lambda _, x: x.repeat(1, 2, 1).view(1, -1, 2, 64).sum(2),
    "Odd calls aten::unsafe_split": lambda _, x: torch.cat(x.unsafe_split(32, 2), 2),
    "views as complex": lambda _, x: [torch.view_as_complex(x.view(1, -1, 32, 2)).mul_(2), x][1],
    "the number of tokens": lambda _, x: x * (t := torch.tensor([1.0, x.shape[1]]))[0] / t[1],
    "Odd takes a view across tokens": lambda _, x: x + x[:, :1],
    "depends on the number of tokens": lambda _, x: x / x.shape[1],
    "Odd changes a tensor that outlives the step": lambda _, x: x + 0 * _.calls.add_(1),
    "changes its own attributes": lambda _, x: setattr(_, "last", x) or x,
}


def test_what_cannot_be_replayed_runs_eagerly_and_says_why_once():
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        inputs = ragged(6)
        for reason, function in ODDITIES.items():
            model, whole = pair(config)
            model.model.norm = whole.model.norm = Odd(function).eval()
            with reasons() as lines:
                for _ in range(2):
                    require_the_same(model, whole, inputs)
            assert len(lines) == 1, lines
            assert reason in lines[0]
        model, whole = pair(config)
        holed = ragged(6, 6)
        holed["attention_mask"][0, 2] = 0
        with reasons() as lines:
            require_the_same(model, whole, inputs, cache_implementation="dynamic")
            require_the_same(model, whole, inputs, output_hidden_states=True)
            require_the_same(model, whole, holed)
        assert lines == [
            "it is given output_hidden_states",
            "its mask or its positions are more than padding on the left",
        ]


def test_code_around_the_forward_pass_or_in_place_of_attention_is_not_bypassed():
    config = roomy("llama")

    def wrap(model):
        inner = model.forward

        @functools.wraps(inner)
        def doubled(*args, **kwargs):
            output = inner(*args, **kwargs)
            output.logits *= 2
            return output

        model.forward = doubled

    def flatten(model):
        stock = modeling_llama.ALL_ATTENTION_FUNCTIONS["sdpa"]
        AttentionInterface.register(
            "flat", lambda m, q, *rest, **more: stock(m, 0 * q, *rest, **more)
        )
        model.set_attn_implementation("flat")

    @on_ranks(1)
    def _(rank, size):
        for change, reason in ((wrap, "is wrapped"), (flatten, "attention function of its own")):
            (model, whole), inputs = pair(config), ragged(6)
            require_the_same(model, whole, inputs)
            change(model)
            change(whole)
            with reasons() as lines:
                require_the_same(model, whole, inputs)
            assert reason in lines[0]


def test_a_weight_that_is_widened_and_then_changed_is_used_as_changed():
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        (model, whole), w = pair(config), torch.randn(64, 64).bfloat16() / 8
        odd = Odd(lambda _, x: x @ w.float().mul_(2).T + x @ w.float())
        model.model.norm = whole.model.norm = odd.eval()
        with replayed():
            require_the_same(model, whole, ragged(6, 2))


def test_a_hook_on_one_rank_keeps_all_eager():
    config = roomy("llama")

    @on_ranks(3)
    def _(rank, size):
        (model, whole), inputs, seen = pair(config), ragged(6), []
        require_the_same(model, whole, inputs)
        if rank == 2:
            model.model.norm.register_forward_hook(lambda *_: seen.append(1))
        with reasons() as lines:
            require_the_same(model, whole, inputs)
        assert lines == ["model.norm has a forward hook"] * (rank == 0)
        assert len(seen) == 5 * (rank == 2)


def test_what_does_not_fit_is_refused_on_all_ranks_with_the_sizes():
    config = configure("llama")

    @on_ranks(2)
    def _(rank, size):
        model, whole = pair(config)
        with pytest.raises(
            (ValueError, DistBackendError), match=r"has 65 tokens, .* context has 64"
        ):
            logits_of(model, ragged(65, 3))
        with pytest.raises(DistBackendError, match="a token id is 61; it must be from 0 to 60"):
            logits_of(model, {"input_ids": torch.tensor([[3, 61]])})
        available = _pages.available_memory
        _pages.available_memory = available if rank else lambda: 1 << 20
        with pytest.raises(
            DistBackendError if rank else MemoryError, match=r"for 80 tokens needs 5 MiB .* 1 are"
        ):
            logits_of(model, ragged(*[2] * 40))
        _pages.available_memory = available
        require_the_same(model, whole, ragged(64))


def test_a_value_beyond_the_cache_s_type_is_refused():
    config = configure("llama")

    @on_ranks(1)
    def _(rank, size):
        whole = build(config)
        first(whole).self_attn.v_proj.weight.data.mul_(1e6)
        model = tw.parallelize(whole, weight_format="bf16")
        with pytest.raises(RuntimeError, match="exceeds the range of a cache in FP16"):
            logits_of(model, ragged(4))


def test_a_rank_that_dies_in_a_step_is_named():
    config = roomy("llama")

    @on_ranks(3, lost=[1])
    def _(rank, size):
        model, _ = pair(config)
        logits_of(model, ragged(2))
        if rank == 1:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGKILL]).start()
        start = time.monotonic()
        with pytest.raises(DistBackendError, match="rank 1 died"):
            model.generate(**ragged(2), max_new_tokens=10**6, **GREEDY)
        assert time.monotonic() - start < 10


def test_ctrl_c_ends_generating_and_threads_can_share_a_model():
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        model, whole = pair(config)
        batches, results = [ragged(3 + i, 2) for i in range(3)], {}
        threads = [
            threading.Thread(target=lambda i=i: results.update({i: logits_of(model, batches[i])}))
            for i in range(3)
        ]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        for i, inputs in enumerate(batches):
            assert torch.equal(results[i], require_the_same(model, whole, inputs))
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            model.generate(**ragged(2), max_new_tokens=10**6, **GREEDY)
        require_the_same(model, whole, batches[0])


def test_a_step_pauses_for_signals_and_can_be_cut_off():
    config = roomy("llama")

    @on_ranks(1)
    def _(rank, size):
        (model, _), inputs = pair(config), ragged(300)
        expected, _program._SLICE, pauses = logits_of(model, inputs), 0, []
        parts = model._lockstep.replay.current()._lowered.parts
        (step,) = parts

        def run(*arguments):
            pauses.append(step.run(*arguments))
            if len(pauses) == 9:
                signal.raise_signal(signal.SIGINT)
            return pauses[-1]

        parts[0], cache = types.SimpleNamespace(run=run), DynamicCache()
        with pytest.raises(KeyboardInterrupt):
            logits_of(model, inputs, cache=cache)
        assert pauses == list(range(1, 10))
        assert torch.equal(logits_of(model, inputs, cache=cache), expected)
