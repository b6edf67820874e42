"""Every causal language model with a plan matches one process, or is refused."""

import collections
import copy
import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import tileweave.torch as tw
from ranks import on_ranks
from replaying import errors_over, pair, reasons, roomy
from tiny_models import IDS, build, configure, types_with_a_plan

DOCS = Path(__file__).parents[2] / "docs"
SPREAD = ["llama", "qwen3", "qwen3_moe", "qwen4_exp_text", "gemma3_text", "gemma4_text", "phi3"]
SPREAD += ["gpt_oss", "deepseek_v3", "glm4", "olmo2", "mixtral", "gpt2", "gemma2", "gemma3n_text"]
# Its vision tower needs timm. Its decoder is gemma3n_text.
UNBUILT = {"gemma3n"}


def require_the_same(model, whole):
    with torch.no_grad():
        assert (model(IDS).logits - whole(IDS).logits).abs().max() < 1e-4
    for each in (model, whole):
        each(IDS, labels=IDS, use_cache=False).loss.backward()
    pairs = list(zip(model.named_parameters(), whole.parameters(), strict=True))
    largest = max(theirs.grad.abs().max() for _, theirs in pairs if theirs.grad is not None)
    for (name, own), theirs in pairs:
        assert (own.grad is None) == (theirs.grad is None), name
        if theirs.grad is not None:
            limit = 2**-13 * theirs.grad.abs().max() + 2**-20 * largest
            assert (own.grad - theirs.grad).abs().max() <= limit, name


def held(model):
    parts = (p.to_local() if isinstance(p, tw.ShardedTensor) else p for p in model.parameters())
    return sum(part.numel() for part in parts)


@pytest.mark.parametrize("model_type", SPREAD)
def test_a_spread_of_models_gives_one_process_s_logits_gradients_and_tokens(model_type):
    config = configure(model_type)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        require_the_same(model, whole)
        greedy = {"max_new_tokens": 3, "do_sample": False, "attention_mask": IDS != 0}
        assert torch.equal(model.generate(IDS, **greedy), whole.generate(IDS, **greedy))
        assert held(model) < 0.8 * held(whole)


def require_table(page, lines):
    """The page ends with it."""
    old = page.read_text()
    new = old.partition(lines[0])[0] + "\n".join(lines) + "\n"
    page.write_text(new)
    assert new == old, f"docs/{page.name} was out of date, and has been rewritten"


def describe(model):
    """How its attention and its experts have been divided."""
    attention, experts = set(), set()
    for name, module in model.get_decoder().named_modules():
        is_sharded = any(isinstance(p, tw.ShardedTensor) for p in module.parameters())
        if type(module).__name__.endswith(("Attention", "MLA")):
            by_heads = "_tileweave_block" in vars(module)
            attention.add(
                "By heads" if by_heads else "Weights only" if is_sharded else "Replicated"
            )
        elif name.endswith(".experts"):
            fused = getattr(module, "_gating", None)
            experts.add("Fused" if fused else "Own code" if is_sharded else "Replicated")
    return min(attention - {"Replicated"}, default="Replicated"), min(experts, default="None")


def outcomes_on(ranks, configs, file):
    @on_ranks(ranks)
    def _(rank, size):
        outcomes = {}
        for model_type, config in configs.items():
            torch.manual_seed(0)
            whole = build(config)
            try:
                model = tw.parallelize(copy.deepcopy(whole))
            except RuntimeError as error:
                reason = str(error).partition(": ")[2].partition(". ")[0]
                outcomes[model_type] = ["Refused", reason.replace(type(whole).__name__, "It")]
                continue
            try:
                require_the_same(model, whole)
                outcomes[model_type] = describe(model)
            except (AssertionError, RuntimeError) as error:
                outcomes[model_type] = ["Wrong", repr(error)[:300]]
        if rank == 0:
            file.write_text(json.dumps(outcomes))

    return {name: tuple(each) for name, each in json.loads(file.read_text()).items()}


@pytest.mark.slow
def test_all_models_with_a_plan_match_and_the_manual_lists_them(tmp_path):
    configs = {name: configure(name) for name in types_with_a_plan() if name not in UNBUILT}
    two, three = (outcomes_on(ranks, configs, tmp_path / "outcomes") for ranks in (2, 3))
    wrong = [
        f"{n}: {how[1]}" for each in (two, three) for n, how in each.items() if how[0] == "Wrong"
    ]
    assert not wrong, "\n".join(wrong)
    refused = {name for each in (two, three) for name, how in each.items() if how[0] == "Refused"}
    assert len(refused) <= 0.1 * len(configs)
    assert refused.isdisjoint(SPREAD)
    rows = collections.defaultdict(list)
    for name, how in three.items():
        rows[how].append(f"`{name}`")
    lines = ["| Attention | Experts | Model types |", "|---|---|---|"]
    lines += [f"| {' | '.join(how)} | {', '.join(names)} |" for how, names in sorted(rows.items())]
    require_table(DOCS / "models.md", lines)


def replay_outcomes(configs, file):
    @on_ranks(2)
    def _(rank, size):
        outcomes = {}
        for model_type, config in configs.items():
            torch.manual_seed(0)
            try:
                model, whole = pair(config)
            except RuntimeError:
                continue
            with reasons() as lines:
                model.generate(IDS[1:], max_new_tokens=1)
            is_eager = [bool(lines)]
            dist.broadcast_object_list(is_eager)
            if is_eager[0]:
                outcomes[model_type] = "Eager"
                continue
            replay, eager = errors_over(model, whole, 500)
            parts = model._lockstep.replay.current()._lowered.parts
            outcomes[model_type] = "Replayed" if len(parts) == 1 else "Replayed around some layers"
            if not (replay.mean() <= 1.5 * eager.mean() and replay.max() <= 4 * eager.max()):
                errors = [
                    f"{each.mean():.1e}, at most {each.max():.1e}" for each in (replay, eager)
                ]
                outcomes[model_type] = "Off by {}; eager mode by {}".format(*errors)
        if rank == 0:
            file.write_text(json.dumps(outcomes))

    return json.loads(file.read_text())


@pytest.mark.slow
def test_most_models_replay_as_closely_as_they_run_eagerly_and_the_manual_lists_the_rest(tmp_path):
    names, outcomes = [name for name in types_with_a_plan() if name not in UNBUILT], {}
    for first in range(0, len(names), 20):
        configs = {name: roomy(name) for name in names[first : first + 20]}
        outcomes |= replay_outcomes(configs, tmp_path / "outcomes")
    assert not {name: how for name, how in outcomes.items() if how.startswith("Off")}
    rows = collections.defaultdict(list)
    for name, how in outcomes.items():
        rows[how].append(f"`{name}`")
    assert len(rows["Eager"]) <= 0.2 * len(outcomes)
    rows["Replayed"] = [f"The other {len(rows['Replayed'])}"]
    lines = ["| Generation | Model types |", "|---|---|"]
    lines += [f"| {how} | {', '.join(names)} |" for how, names in sorted(rows.items())]
    require_table(DOCS / "generation.md", lines)
