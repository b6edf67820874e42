import copy
import itertools
import pickle

import pytest
import torch
from torch import nn

import tileweave.torch as tw
from ranks import on_ranks
from references import assert_near
from tileweave.torch.parallel._heads import divide_heads
from tiny_models import IDS, build, configure


def shaped(model_type, heads=4, key_value=2, **more):
    shape = {"hidden_size": 8 * heads, "num_attention_heads": heads, "num_hidden_layers": 2}
    if model_type == "gpt2":
        shape = {"n_embd": 8 * heads, "n_head": heads, "n_layer": 2}
    else:
        shape |= {"num_key_value_heads": key_value, "head_dim": 8}
    if model_type.startswith("qwen"):
        shape["layer_types"] = None
    if model_type == "qwen3_moe":
        shape |= {"num_experts": 7, "num_experts_per_tok": 3, "mlp_only_layers": [0]}
    return configure(model_type, **shape | {"initializer_range": 0.2} | more)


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
        *((3, name, {}) for name in ("qwen3_moe", "gpt2")),
        (2, "llama", {"heads": 9, "key_value": 3, "tie_word_embeddings": True}),
        (2, "llama", {"attention_bias": True, "mlp_bias": True, "attn_implementation": "eager"}),
        (3, "qwen2", {"heads": 2, "key_value": 1}),
        (3, "gpt2", {"heads": 2}),
        (1, "llama", {}),
    ],
    ids=str,
)
def test_inference_and_training_match_one_process(ranks, model_type, options):
    config = shaped(model_type, **options)

    @on_ranks(ranks, "gloo" if ranks == 2 else "tileweave")
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        parts = (p.to_local() if isinstance(p, tw.ShardedTensor) else p for p in model.parameters())
        assert sum(part.numel() for part in parts) < whole.num_parameters() * (1 / size + 0.2)
        greedy = {"max_new_tokens": 8, "do_sample": False, "attention_mask": IDS != 0}
        assert torch.equal(model.generate(IDS, **greedy), whole.generate(IDS, **greedy))
        layers = [m for m in model.modules() if isinstance(m, tw.ColumnParallelLinear)]
        assert all(layer.weight._store.packing for layer in layers)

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


@pytest.mark.oldest
def test_bf16_static_caches_and_compilation():
    config = shaped("llama", heads=3, key_value=3, tie_word_embeddings=True)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        greedy = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
        expected = whole.generate(IDS, **greedy)
        assert torch.equal(model.generate(IDS, **greedy, prefill_chunk_size=3), expected)
        assert torch.equal(model.generate(IDS, **greedy), expected)
        with torch.no_grad():
            expected = whole(IDS).logits
            compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
            assert_near(compiled(IDS, use_cache=False).logits, expected.double())
            own, theirs = (
                (m.bfloat16()(IDS).logits - expected).abs().mean() for m in (model, whole)
            )
        assert own < 1.5 * theirs


def test_compiled_training_of_a_copy_with_shared_heads():
    config = shaped("qwen3", heads=2, key_value=1, num_hidden_layers=1, attention_dropout=1e-9)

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
    config, unplanned = shaped("llama"), configure("opt", ffn_dim=8, word_embed_proj_dim=64)

    @on_ranks(2)
    def _(rank, size):
        model = build(config)
        odd, last_byte, other_epsilon, watched = (copy.deepcopy(model) for _ in range(4))
        odd._tp_plan["model.layers.*.mlp.up_proj"] = "diagonal" if rank else "colwise"
        last_byte.lm_head.weight.data.view(torch.uint8)[-1, -4] ^= rank
        other_epsilon.config.rms_norm_eps += rank
        if rank:
            watched.model.layers[1].mlp.act_fn.register_forward_hook(print)
        for each, message in [
            (nn.Linear(2, 2), "Linear is no Transformers model"),
            (build(unplanned), "OPTForCausalLM has no tensor-parallel plan"),
            (odd, r"mlp\.up_proj the style 'diagonal'"),
            (copy.deepcopy(model).double(), r"is torch\.float64"),
            (last_byte, r"ranks 0 and 1 differ in the values of lm_head\.weight"),
            (other_epsilon, "differ in the configuration's rms_norm_eps"),
            (watched, r"differ in the code or hooks of model\.layers\.1\.mlp"),
        ]:
            with pytest.raises(RuntimeError, match=message):
                tw.parallelize(each)
            assert all(type(p) is nn.Parameter for p in each.parameters())
        tw.parallelize(model)
        with pytest.raises(RuntimeError, match="sharded already"):
            tw.parallelize(model)


def test_a_model_without_a_plan_takes_the_user_s():
    config = configure("opt", ffn_dim=50, word_embed_proj_dim=64, dropout=0.0)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config)
        model, block = copy.deepcopy(whole), "model.decoder.layers.*"
        model._tp_plan = {f"{block}.self_attn.{n}_proj": "colwise" for n in "qkv"}
        model._tp_plan |= {f"{block}.self_attn.out_proj": "rowwise"}
        model._tp_plan |= {f"{block}.fc1": "colwise", f"{block}.fc2": "rowwise"}
        assert_near(tw.parallelize(model)(IDS).logits, whole(IDS).logits.double())


@pytest.mark.parametrize("model_type", ["llama", "gemma3_text", "phi3"])
def test_layers_put_in_by_hand_are_right_where_a_block_mixes_features(model_type):
    config = configure(model_type)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = copy.deepcopy(whole)
        for name, layer in list(model.named_modules()):
            if name.endswith("_proj"):
                is_row = name.endswith(("o_proj", "down_proj"))
                kind = tw.RowParallelLinear if is_row else tw.ColumnParallelLinear
                model.set_submodule(name, kind.from_linear(layer))
        for each in (whole, model):
            each(IDS, labels=IDS).loss.backward()
        for own, theirs in zip(model.parameters(), whole.parameters(), strict=True):
            torch.testing.assert_close(own.grad, theirs.grad, rtol=1e-4, atol=1e-5)
        if model_type == "llama":
            assert model.model.layers[0].mlp.up_proj(torch.ones(64)).shape == (25,)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def ramp(x):
    """It depends on each feature's place in the whole."""
    return x * torch.linspace(0, 2, x.shape[-1])


def alter_layers(model):
    attention, mlp = model.model.layers[0].self_attn, model.model.layers[0].mlp
    attention.k_proj.register_forward_hook(lambda _, x, y: ramp(y))
    attention.o_proj.register_forward_pre_hook(lambda _, x: ramp(x[0]))
    attention.q_proj.weight.register_hook(lambda grad: ramp(grad))
    attention.v_proj = nn.Sequential(attention.v_proj, nn.Softmax(-1))
    mlp.down_proj.register_forward_pre_hook(lambda _, x: ramp(x[0]))
    mlp.gate_proj.weight.requires_grad_(False)
    model.model.embed_tokens.register_forward_hook(lambda _, x, y: ramp(y))
    model.lm_head.register_forward_hook(lambda _, x, y: ramp(y))
    torch.manual_seed(1)
    model.model.layers[1].self_attn.k_proj = Doubled(32, 16)
    model.model.layers[1].mlp.up_proj.weight = nn.Parameter(torch.randn(50, 32) / 8)
    nn.utils.parametrizations.weight_norm(model.model.layers[1].mlp.down_proj)


def alter_mlps(model):
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda _, x, y: ramp(y))
    model.model.layers[1].mlp.act_fn = nn.Sequential(nn.PReLU(), nn.Softmax(-1))


def move_layers(model):
    mlp = model.model.layers[0].mlp
    model.model.layers[0].mlp = nn.Sequential(mlp.up_proj, nn.Softmax(-1), mlp.down_proj)


def alter_attention(model):
    model.model.layers[1].self_attn.q_norm.register_forward_hook(lambda _, x, y: y.flip(-2))


@pytest.mark.parametrize(
    ("alter", "first"),
    [
        *itertools.product([alter_layers, alter_mlps, move_layers], [True, False]),
        (alter_attention, True),
    ],
)
def test_what_a_user_attached_or_changed_survives(alter, first):
    config = shaped("qwen3", tie_word_embeddings=True)

    @on_ranks(3)
    def _(rank, size):
        whole = build(config)
        model = copy.deepcopy(whole)
        alter(whole)
        if first:
            alter(model)
        model.lm_head.weight.label, earlier = "kept", model(IDS).logits
        tw.parallelize(model)
        if not first:
            alter(model)
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert model.lm_head.weight.label == "kept"
        for each in (whole, model):
            each(IDS, labels=IDS).loss.backward()
        assert_near(model(IDS).logits, whole(IDS).logits.double())
        for own, theirs in zip(model.parameters(), whole.parameters(), strict=True):
            torch.testing.assert_close(own.grad, theirs.grad, rtol=1e-4, atol=1e-5)
        with pytest.raises(RuntimeError, match="before the model was sharded"):
            earlier.sum().backward()
        if alter in (alter_mlps, move_layers):
            with pytest.raises(RuntimeError, match="a hook on q_norm would see only this rank's"):
                alter_attention(model)


@pytest.mark.parametrize("model_type", ["gemma2", "gpt2", "phi"])
def test_resizing_copying_and_pickling(model_type):
    config = configure(model_type)

    @on_ranks(2)
    def _(rank, size):
        whole = build(config)
        model = tw.parallelize(copy.deepcopy(whole))
        other, expected = copy.deepcopy(model), whole(IDS).logits.double()
        for each in (whole, model):
            torch.manual_seed(1)
            each.resize_token_embeddings(70, mean_resizing=False)
        assert model.get_output_embeddings().weight.to_local().shape == (35, 64)
        assert_near(model(IDS + 9).logits, whole(IDS + 9).logits.double())
        assert_near(pickle.loads(pickle.dumps(other))(IDS).logits, expected)


def assert_rounds_to_int8(model, whole):
    """Layer by layer, since a value that rounds the other way would change all that follows."""
    state, checked = tw.full_state_dict(model), []
    for name, exact in whole.state_dict().items():
        assert (state[name] - exact).abs().max() <= exact.abs().max() / 253, name

    def check(layer, inputs, out):
        (x,) = inputs
        weight = layer.weight.full_tensor().double()
        weight = weight.t() if isinstance(layer, nn.Linear) else weight
        shard, expected = layer._features, 0 if layer.bias is None else layer.bias
        for part in [(range(len(weight)),)] if layer._IS_COLUMN else shard.parts:
            own = x[..., list(part[0])]  # Each rank rounds its own features.
            if own.numel():
                scales = own.abs().amax(-1, keepdim=True).clamp(min=2**-100) / 127
                expected = (
                    expected + (own / scales).round().double() * scales @ weight[list(part[0])]
                )
        assert_near(out, expected)
        checked.append(layer)

    for layer in model.modules():
        if getattr(getattr(layer, "weight", None), "format", None) == "int8":
            layer.register_forward_hook(check)
    assert model(IDS).logits.isfinite().all()
    assert len(checked) >= 8


@pytest.mark.parametrize(
    ("model_type", "format"), [("llama", "mxfp4"), ("gpt2", "mxfp8"), ("qwen3_moe", "mxfp4")]
)
def test_a_weight_format_equals_the_whole_model_with_rounded_weights(model_type, format):
    sizes = {"n_inner": 170} if model_type == "gpt2" else {"intermediate_size": 170, "head_dim": 32}
    config = shaped(
        model_type, **sizes, **{"n_embd" if model_type == "gpt2" else "hidden_size": 128}
    )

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
        assert not any("proj.weight" in n and p.requires_grad for n, p in model.named_parameters())
        assert_near(model(IDS).logits, whole(IDS).logits.double())
        state = tw.full_state_dict(model)
        torch.testing.assert_close(state, whole.state_dict(), rtol=0, atol=0)
        other = tw.parallelize(build(config), weight_format=format)
        other.load_state_dict(state)
        assert torch.equal(copy.deepcopy(other)(IDS).logits, model(IDS).logits)
        frozen = next(p for p in other.parameters() if getattr(p, "format", None))
        frozen.data += 0
        with pytest.raises(RuntimeError, match=f"in {format} would round this change away"):
            frozen.data += 1e-3
        formats = [getattr(p, "format", None) for p in other.bfloat16().parameters()]
        assert format in formats
        assert other(IDS).logits.dtype == torch.bfloat16
        with pytest.raises(RuntimeError, match=f"a weight in {format} cannot be trained"):
            other.requires_grad_()(IDS)
        with pytest.raises(RuntimeError, match="weight_format is 'fp4'"):
            tw.parallelize(whole, weight_format="fp4" if rank == 1 else "mxfp4")
