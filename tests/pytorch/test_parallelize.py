import copy
import itertools

import pytest
import torch
import transformers
from torch import nn

import tileweave.torch as tw
from ranks import on_ranks
from references import assert_near
from tileweave.torch._heads import divide_heads

IDS = torch.tensor([[5, 60, 17, 0, 33], [1, 2, 3, 59, 44]])
# Those that docs/pytorch.md promises.
MODEL_TYPES = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "mixtral",
    "smollm3",
    "granite",
    "gpt2",
]


def configure(model_type, heads=4, key_value=2, **more):
    shape = {"hidden_size": 8 * heads, "num_attention_heads": heads, "num_hidden_layers": 2}
    shape |= {"vocab_size": 61, "initializer_range": 0.2}
    shape |= {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    if model_type == "gpt2":
        shape |= {"n_inner": 50, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
    else:
        shape |= {"intermediate_size": 50, "num_key_value_heads": key_value, "head_dim": 8}
    if model_type == "qwen3_moe":
        shape |= {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 11}
        shape |= {"mlp_only_layers": [0]}
    if model_type in ("qwen3_moe", "mixtral"):
        shape |= {"experts_implementation": "eager"}
    config = transformers.AutoConfig.for_model(model_type, **shape | more)
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]  # Imported before ranks are forked.
    return config


def build(config):
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter)
    return model.eval()


def test_every_head_is_computed_once_with_its_own_keys():
    for key_value, per_group, ranks in itertools.product(range(1, 9), range(1, 8), range(1, 20)):
        query = key_value * per_group
        pairs = []
        for rank in range(ranks):
            heads = divide_heads(query, key_value, ranks, rank)
            assert heads.spare == (rank >= query)
            own = len(heads.query) // len(heads.key_value)
            if not heads.spare:
                pairs += [(q, heads.key_value[i // own]) for i, q in enumerate(heads.query)]
        shares = [divide_heads(query, key_value, ranks, rank) for rank in range(ranks)]
        assert {heads.even for heads in shares} == {len({len(h.query) for h in shares}) == 1}
        assert pairs == [(q, q // per_group) for q in range(query)]


@pytest.mark.oldest
@pytest.mark.parametrize(
    ("ranks", "model_type", "options"),
    [
        *((3, name, {}) for name in MODEL_TYPES),
        (2, "llama", {"heads": 9, "key_value": 3, "tie_word_embeddings": True}),
        (2, "llama", {"attention_bias": True, "mlp_bias": True, "attn_implementation": "eager"}),
        (3, "qwen2", {"heads": 2, "key_value": 1}),
        (3, "gpt2", {"heads": 2}),
        (1, "llama", {}),
    ],
    ids=str,
)
def test_inference_and_training_match_one_process(ranks, model_type, options):
    config = configure(model_type, **options)

    @on_ranks(ranks, "gloo" if ranks == 2 else "tileweave")
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        held, total = (
            sum(p.numel() for p in m.parameters() if p.shape[0] < 999) for m in (model, whole)
        )
        assert held < total * (1 / size + 0.2)
        greedy = {"max_new_tokens": 8, "do_sample": False, "attention_mask": IDS != 0}
        assert torch.equal(model.generate(IDS, **greedy), whole.generate(IDS, **greedy))
        layers = [m for m in model.modules() if isinstance(m, tw.ColumnParallelLinear)]
        assert not any(type(layer.weight) is nn.Parameter for layer in layers)

        before = copy.deepcopy(whole.double().state_dict())
        for each in (whole, model):
            optimizer = torch.optim.SGD(each.parameters(), 0.1)
            each.train()
            for _ in range(2):
                optimizer.zero_grad()
                each(IDS, labels=IDS).loss.backward()
                if each is whole:
                    nn.utils.clip_grad_norm_(whole.parameters(), 2)
                else:
                    assert tw.clip_grad_norm_(model, 2) > 2
                optimizer.step()
        state = tw.full_state_dict(model)
        assert state.keys() == whole.state_dict().keys()
        for name, value in whole.state_dict().items():
            update = value - before[name]
            # Each step rounds the weight, however small its update is.
            limit = 2**-14 * update.abs().max() + 2**-23 * value.abs().max()
            assert (state[name] - value).abs().max() <= limit, name
        with torch.no_grad():
            assert_near(model.eval()(IDS).logits, whole(IDS).logits.double())


def test_ranks_sample_and_drop_alike_whatever_their_seeds():
    config = configure("gpt2", heads=3, attn_pdrop=0.3, resid_pdrop=0.3)

    @on_ranks(2)
    def _(rank, size):
        model = build(config)
        torch.manual_seed(rank)
        tw.parallelize(model)
        tokens = model.generate(IDS, max_new_tokens=10, do_sample=True)
        model.train().gradient_checkpointing_enable()
        model(IDS, labels=IDS).loss.backward()
        seen = [None] * size
        torch.distributed.all_gather_object(seen, (tokens, model.transformer.wpe.weight.grad))
        torch.testing.assert_close(*seen, rtol=0, atol=0)

        torch.manual_seed(rank)
        with pytest.raises(RuntimeError, match="ranks 0 and 1 differ in their token ids"):
            model.eval().generate(IDS, max_new_tokens=10, do_sample=True)
        with pytest.raises(RuntimeError, match="a token id is 61; it must be from 0 to 60"):
            model(IDS + rank)


@pytest.mark.oldest
def test_bf16_static_caches_and_compilation():
    config = configure("llama", heads=3, key_value=3, tie_word_embeddings=True)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        greedy = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
        assert torch.equal(model.generate(IDS, **greedy), whole.generate(IDS, **greedy))
        with torch.no_grad():
            expected = whole(IDS).logits
            compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
            assert_near(compiled(IDS, use_cache=False).logits, expected.double())
            own, theirs = (
                (m.bfloat16()(IDS).logits - expected).abs().mean() for m in (model, whole)
            )
        assert own < 1.5 * theirs


@pytest.mark.oldest
def test_only_a_whole_model_is_saved(tmp_path):
    config = configure("gpt2")

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        for each, state in [(model, None), (model.base_model, None), (model, model.state_dict())]:
            with pytest.raises(RuntimeError, match="full_state_dict"):
                each.save_pretrained(tmp_path, state_dict=state)
        model.save_pretrained(tmp_path, state_dict=tw.full_state_dict(model))
        torch.distributed.barrier()
        loaded = type(whole).from_pretrained(tmp_path)
        torch.testing.assert_close(loaded.state_dict(), whole.state_dict(), rtol=0, atol=0)
        torch.testing.assert_close(tw.parallelize(loaded)(IDS).logits, model(IDS).logits)


def test_whole_states_and_own_shards_load_and_others_do_not():
    config = configure("gpt2")

    @on_ranks(2)
    def _(rank, size):
        model, other = tw.parallelize(build(config)), build(config)
        states = [None] * size
        torch.distributed.all_gather_object(states, model.state_dict())
        before = model(IDS).logits
        model.load_state_dict(other.state_dict())
        assert_near(model(IDS).logits, other(IDS).logits.double())
        model.load_state_dict(states[rank])
        assert torch.equal(model(IDS).logits, before)
        with pytest.raises(RuntimeError, match=f"shards of rank {1 - rank} of 2"):
            model.load_state_dict(states[1 - rank])
        model.transformer.ln_f.weight.data += rank
        with pytest.raises(RuntimeError, match=r"ln_f\.weight have drifted"):
            tw.full_state_dict(model)


def test_compiled_training_of_a_copy_with_shared_heads():
    config = configure("qwen3", heads=2, key_value=1, num_hidden_layers=1, attention_dropout=1e-9)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config).train()
        model = copy.deepcopy(tw.parallelize(copy.deepcopy(whole)))
        for each in (whole, torch.compile(model, fullgraph=True, backend="aot_eager")):
            each(IDS, use_cache=False).logits.square().mean().backward()
        for name in ("k_proj", "q_norm"):
            own, theirs = (getattr(m.model.layers[0].self_attn, name) for m in (model, whole))
            assert_near(own.weight.grad, theirs.weight.grad)


def test_what_cannot_be_sharded_is_refused_on_all_ranks_and_left_whole():
    config, unknown = configure("llama"), configure("opt", ffn_dim=8)

    @on_ranks(2)
    def _(rank, size):
        for model in (build(unknown), nn.Linear(2, 2)):
            with pytest.raises(RuntimeError, match=r"does not know .* llama.*from_linear"):
                tw.parallelize(model)
        model = build(config)
        odd = copy.deepcopy(model)
        odd.model.layers[1].mlp.up_proj = nn.Sequential()
        with pytest.raises(RuntimeError, match=r"mlp\.up_proj is a Sequential"):
            tw.parallelize(odd if rank else model)
        with pytest.raises(RuntimeError, match=r"is torch\.float64"):
            tw.parallelize(copy.deepcopy(model).double())
        torch.manual_seed(rank)
        with pytest.raises(RuntimeError, match="ranks 0 and 1 hold different values of"):
            tw.parallelize(build(config))
        tw.parallelize(model)
        with pytest.raises(RuntimeError, match="sharded already"):
            tw.parallelize(model)


def assert_rounds_to_int8(model, whole):
    """Layer by layer, since a value that rounds the other way would change all that follows."""
    state, checked = tw.full_state_dict(model), []
    for name, exact in whole.state_dict().items():
        assert (state[name] - exact).abs().max() <= exact.abs().max() / 253, name

    def check(layer, inputs, out):
        (x,) = inputs
        scales = x.abs().amax(-1, keepdim=True).clamp(min=2**-100) / 127
        expected = (x / scales).round().double() * scales @ layer.weight.dequantize().double()
        if isinstance(layer, tw.RowParallelLinear):
            torch.distributed.all_reduce(expected)
        assert_near(out, expected if layer.bias is None else expected + layer.bias)
        checked.append(layer)

    for layer in model.modules():
        if isinstance(getattr(layer, "weight", None), tw.PackedWeight):
            layer.register_forward_hook(check)
    assert model(IDS).logits.isfinite().all()
    assert len(checked) >= 8


@pytest.mark.parametrize(
    ("model_type", "format"), [("llama", "mxfp4"), ("gpt2", "mxfp8"), ("qwen3_moe", "mxfp4")]
)
def test_a_weight_format_equals_the_whole_model_with_rounded_weights(model_type, format):
    sizes = {"n_inner": 170} if model_type == "gpt2" else {"intermediate_size": 170, "head_dim": 32}
    config = configure(model_type, **sizes, hidden_size=128)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole), weight_format=format)
        fast = tw.parallelize(copy.deepcopy(whole), weight_format="int8", activations="int8")
        with torch.no_grad():
            assert_rounds_to_int8(fast, whole)
            for name, w in whole.named_parameters():
                if w.dim() > 1 and any(part in name for part in ("proj", "c_attn", "c_fc")):
                    b = w if model_type == "gpt2" else w.mT
                    b.copy_(tw.pack_weight(b, format).dequantize())
        assert not any("proj.weight" in name for name, _ in model.named_parameters())
        assert_near(model(IDS).logits, whole(IDS).logits.double())
        state = tw.full_state_dict(model)
        torch.testing.assert_close(state, whole.state_dict(), rtol=0, atol=0)
        other = tw.parallelize(build(config), weight_format=format)
        other.load_state_dict(state)
        assert torch.equal(copy.deepcopy(other)(IDS).logits, model(IDS).logits)
        with pytest.raises(RuntimeError, match="weight_format is 'fp4'"):
            tw.parallelize(whole, weight_format="fp4" if rank == 1 else "mxfp4")
