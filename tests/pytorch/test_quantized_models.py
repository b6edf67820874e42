"""Quantized checkpoints, loaded and saved as whole models."""

import copy
import functools
import io
import json
import resource
import struct
import time

import gguf
import peft
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import transformers

import checkpoints
import tileweave.torch as tw
from checkpoints import Q, write_gguf, write_quantized
from ranks import on_ranks
from references import assert_near
from tiny_models import IDS, build, configure

EVERY_TYPE = [Q.Q4_K, Q.Q6_K, Q.Q8_0, Q.F16, Q.Q2_K, Q.Q5_K, Q.IQ4_XS, Q.Q3_K, Q.BF16, Q.MXFP4]
EVERY_TYPE += [Q.IQ4_NL, Q.Q4_1]
SIZES = {"hidden_size": 256, "head_dim": 64, "intermediate_size": 768, "num_hidden_layers": 2}


def small(model_type, **more):
    sizes = SIZES | more
    if "layer_types" not in more and model_type in (
        "gemma2",
        "gemma3_text",
        "gpt_oss",
        "qwen2",
        "qwen3",
        "qwen2_moe",
    ):
        sizes["layer_types"] = None
    return configure(model_type, **sizes)


def formats_of(model):
    return {name: getattr(p, "format", None) for name, p in model.named_parameters()}


def assert_is(model, whole):
    """No value has changed, and no matrix but a router has been dequantized."""
    state = tw.full_state_dict(model)
    torch.testing.assert_close(state, whole.state_dict(), rtol=0, atol=2e-7)
    for name, x in whole.named_parameters():
        if x.dim() > 1 and "_proj" in name and not name.endswith("bias"):
            assert formats_of(model)[name] is not None, name
            assert torch.equal(state[name], x), name
    with torch.no_grad():
        assert_near(model(IDS).logits, whole(IDS).logits.double())


def rounding(whole, like):
    """A copy whose layers round their inputs to q8, where those of `like` are quantized."""

    def round_input(_, inputs):
        blocks = inputs[0].unflatten(-1, (-1, 32))
        scales = blocks.abs().amax(-1, keepdim=True) / 127
        return ((blocks / scales).round() * scales).flatten(-2)

    model, formats = copy.deepcopy(whole), formats_of(like)
    formats.setdefault("lm_head.weight", formats["model.embed_tokens.weight"])
    for name, layer in model.named_modules():
        kind = formats.get(f"{name}.weight")
        if isinstance(layer, torch.nn.Linear) and kind not in (None, "fp16", "bf16"):
            layer.register_forward_pre_hook(round_input)
    return model


def shared(write):
    """Runs `write` on the first rank, and gives all ranks the model that it returns."""
    box = [write().state_dict() if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(box)
    return box[0]


def written(config, write):
    whole = build(config)
    whole.load_state_dict(shared(write))
    return whole


@pytest.mark.oldest
@pytest.mark.parametrize(("ranks", "tied"), [(1, False), (2, True), (3, False)])
def test_a_gguf_file_of_every_type_keeps_its_values(tmp_path, ranks, tied):
    config, path = small("llama", tie_word_embeddings=tied), tmp_path / "tiny.gguf"

    @on_ranks(ranks)
    def _(rank, size):
        whole = written(config, lambda: write_gguf(path, config, "llama", EVERY_TYPE))
        model = tw.from_pretrained(path, activations="exact")
        assert_is(model, whole)
        assert model.generation_config.eos_token_id == [1, 2]
        assert None not in (model.lm_head.weight.format, model.model.embed_tokens.weight.format)
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
        fast = tw.from_pretrained(tmp_path, gguf_file=path.name)
        gaps = []
        for name, layer in rounding(whole, fast).named_modules():
            if isinstance(layer, torch.nn.Linear) and size == 1:
                fast.get_submodule(name).register_forward_hook(
                    lambda _, x, y, layer=layer: gaps.append((y - layer(*x)).norm() / y.norm())
                )
        expected = whole(IDS, labels=IDS)
        error = (fast(IDS).logits - expected.logits).norm() / expected.logits.norm()
        assert 1e-4 < error < 0.03
        assert size > 1 or max(gaps) < 1e-3
        # The default gives way to training, where the inputs of the layers need gradients.
        for each in (fast.train(), whole):
            each(IDS, labels=IDS).loss.backward()
        norms = [each.model.layers[0].input_layernorm.weight.grad for each in (fast, whole)]
        torch.testing.assert_close(*norms, rtol=1e-3, atol=1e-5)
        fast.eval().save_pretrained(tmp_path / "saved")
        assert (tmp_path / "saved/model.safetensors").stat().st_size < 1.01 * path.stat().st_size
        assert torch.equal(tw.from_pretrained(tmp_path / "saved")(IDS).logits, fast(IDS).logits)


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
EXPERTS = {"expert_count": 8, "expert_used_count": 2}
WINDOW = {"attention.sliding_window": 4}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0, "rope.freq_base": 150000.0}
ARCHITECTURES = {
    "llama": (
        "llama",
        {"rope_parameters": LLAMA_3, "max_position_embeddings": 9000},
        {"rope.freq_base": 5e5},
    ),
    "mixtral": (
        "llama",
        {"intermediate_size": 64, "sliding_window": None},
        EXPERTS | {"rope.freq_base": 1e6},
    ),
    "qwen2": ("qwen2", {}, {}),
    "qwen3": ("qwen3", {}, {}),
    "qwen2_moe": (
        "qwen2moe",
        {"moe_intermediate_size": 32, "shared_expert_intermediate_size": 96},
        EXPERTS | {"expert_feed_forward_length": 32, "expert_shared_feed_forward_length": 96},
    ),
    "qwen3_moe": (
        "qwen3moe",
        {"moe_intermediate_size": 256, "norm_topk_prob": True},
        EXPERTS | {"expert_feed_forward_length": 256},
    ),
    "gemma": ("gemma", {}, {}),
    "gemma2": ("gemma2", {"query_pre_attn_scalar": 64}, WINDOW),
    "gemma3_text": (
        "gemma3",
        {"query_pre_attn_scalar": 64, "num_hidden_layers": 6, "intermediate_size": 64},
        WINDOW | {"rope.freq_base": 1e6},
    ),
    "phi3": ("phi3", {}, WINDOW | {"rope.scaling.original_context_length": 64}),
    "gpt_oss": (
        "gpt-oss",
        {"intermediate_size": 96},
        EXPERTS | WINDOW | YARN | {"rope.scaling.original_context_length": 4096},
    ),
}


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_each_architecture_of_gguf_is_that_of_transformers(tmp_path, model_type):
    architecture, settings, keys = ARCHITECTURES[model_type]
    config, path = small(model_type, **settings), tmp_path / "tiny.gguf"

    def write():
        extra = {}
        if model_type == "llama":
            plain = 5e5 ** -(torch.arange(32) / 32)
            extra["rope_freqs.weight"] = (plain / build(config).model.rotary_emb.inv_freq).numpy()
        kinds = [Q.MXFP4, Q.Q4_K, Q.Q8_0]
        return write_gguf(path, config, architecture, kinds, keys, extra)

    @on_ranks(2)
    def _(rank, size):
        whole = written(config, write)
        model = tw.from_pretrained(path, activations="exact")
        assert type(model) is type(whole)
        assert_is(model, whole)
        ours, theirs = (dict(each.named_buffers()) for each in (model, whole))
        torch.testing.assert_close(ours, theirs)
        fast, exact = (each(IDS).logits for each in (tw.from_pretrained(path), whole))
        assert (fast - exact).abs().median() < 0.03 * exact.std()


def test_a_split_file_loads_from_any_of_its_parts(tmp_path):
    config = small("llama")

    @on_ranks(1, backend=None)
    def _(rank, size):
        whole = write_gguf(tmp_path / "tiny.gguf", config, "llama", [Q.Q4_0], split_max_tensors=8)
        first, second, last = sorted(tmp_path.iterdir())
        assert_is(tw.from_pretrained(second, activations="exact"), whole)
        last.unlink()
        with pytest.raises(Exception, match=f"there is no file {last}"):
            tw.from_pretrained(first)
        with pytest.raises(RuntimeError, match="is one of 3 parts"):
            tw.from_pretrained(first.rename(tmp_path / "alone.gguf"))


def test_the_tokenizer_and_chat_template_are_those_in_the_file(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "tiny.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(["<\u2581end>", "a", "b", "ab", "1", "2", "12"])
    writer.add_token_types([3, 1, 1, 1, 1, 1, 1])
    writer.add_token_merges(["a b", "1 2"])
    writer.add_eos_token_id(0)
    writer.add_chat_template("{% for each in messages %}{{ each.content }}<\u2581end>{% endfor %}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()

    @on_ranks(1, backend=None)
    def _(rank, size):
        tokenizer = tw.load_tokenizer(tmp_path / "tiny.gguf")
        chat = tokenizer.apply_chat_template([{"role": "user", "content": "ab12"}])
        assert (chat["input_ids"], tokenizer.eos_token_id) == ([3, 4, 5, 0], 0)
        assert len(tokenizer) == 7


def after(name, skipped, layout, *values):
    """Overwrites what follows a key's or a tensor's name."""

    def change(data):
        struct.pack_into(layout, data, data.index(name.encode()) + len(name) + skipped, *values)
        return data

    return change


DOWN = "blk.1.ffn_down.weight"
DAMAGE = [
    (lambda data: data[:-40], "is cut off within output.weight"),
    (lambda data: data[:600], "is damaged: its header reaches byte"),
    (lambda data: b"", "is no GGUF file"),
    (lambda data: b"version https://git-lfs", "is no GGUF file: it begins with b'vers'"),
    (after("GGUF", 0, "<I", 9), "version 9"),
    (after("GGUF", 4, "<Q", 1 << 60), "states 1,152,921,504,606,846,976 tensors"),
    (after("GGUF", 12, "<Q", 1 << 40), "keys"),
    (after("GGUF", 20, "<Q", 1 << 62), "its header reaches byte"),
    (after("llama.context_length", 0, "<IIQ", 9, 0, 1 << 50), "elements of arrays"),
    (after("llama.block_count", 4, "<I", 1 << 30), "block_count = 1073741824; it must be 2"),
    (after("llama.attention.head_count", 4, "<I", 0), "head_count = 0"),
    (after("llama.feed_forward_length", 4, "<I", 1 << 30), r"by its metadata it is \[.*1073741824"),
    (after("general.architecture", 12, "5s", b"mamba"), "the architecture 'mamba'"),
    (after(DOWN, 4, "<QQ", 1 << 40, 1 << 40), f"is cut off within {DOWN}"),
    (after(DOWN, 4, "<Q", 100), "no shape of a Q4_0 tensor"),
    (after(DOWN, 20, "<I", 16), f"has {DOWN} as IQ2_XXS; the types that are read are F32, "),
    (after(DOWN, 20, "<I", 999), f"has {DOWN} as type 999"),
    (after(DOWN, 24, "<Q", 0), "overlaps"),
    (lambda data: data.replace(b"1.ffn_down", b"1.ffn_dawn"), "has blk.1.ffn_dawn.weight, which"),
]


def test_a_damaged_gguf_file_is_refused_at_once_and_in_little_memory(tmp_path):
    config, path = small("llama"), tmp_path / "tiny.gguf"

    @on_ranks(1, backend=None)
    def _(rank, size):
        write_gguf(path, config, "llama", [Q.Q4_0])
        tw.from_pretrained(path)
        good = path.read_bytes()
        with open("/proc/self/statm") as sizes:  # noqa: PTH123
            cap = int(sizes.read().split()[0]) * resource.getpagesize() + (512 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for change, text in DAMAGE:
            path.write_bytes(change(bytearray(good)))
            start = time.process_time()
            with pytest.raises(RuntimeError, match=text):
                tw.from_pretrained(path)
            assert time.process_time() - start < 5, text
        huge = {"feed_forward_length": 1 << 24}
        write_gguf(
            path, config, "llama", [Q.Q4_0], huge, leaves_out=("ffn_up", "ffn_gate", "ffn_down")
        )
        with pytest.raises(
            RuntimeError, match=r"lacks model.layers.0.mlp.down_proj.weight and 5 more"
        ):
            tw.from_pretrained(path)


def test_each_layer_s_activations_are_saved(tmp_path):
    config, path = small("llama", tie_word_embeddings=True), tmp_path / "tiny.gguf"

    @on_ranks(1, backend=None)
    def _(rank, size):
        write_gguf(path, config, "llama", [Q.F16, Q.Q8_0])
        for options in [
            {"weight_format": "int8"},
            {"weight_format": "q4_k"},
            {"weight_format": "bf16", "activations": "int8", "dtype": torch.bfloat16},
        ]:
            (model := tw.from_pretrained(path, **options)).save_pretrained(tmp_path / "saved")
            loaded = tw.from_pretrained(tmp_path / "saved")
            assert torch.equal(loaded(IDS).logits, model(IDS).logits)


def test_an_adapter_trains_on_a_16_bit_quantized_model(tmp_path):
    config, path = small("llama"), tmp_path / "named by its hash"

    @on_ranks(2)
    def _(rank, size):
        whole = written(config, lambda: write_gguf(path, config, "llama", [Q.Q4_K, Q.Q8_0]))
        model = tw.from_pretrained(path, dtype=torch.bfloat16)
        before, adapted = formats_of(model), []
        for each in (model, whole):
            peft.prepare_model_for_kbit_training(each, use_gradient_checkpointing=False)
            assert formats_of(model) == before or adapted
            torch.manual_seed(1)
            lora = peft.LoraConfig(target_modules=["o_proj", "down_proj"], init_lora_weights=False)
            adapted.append(peft.get_peft_model(each, lora).train())
            adapted[-1](IDS, labels=IDS).loss.backward()
        ours, theirs = (
            torch.cat([p.grad.flatten() for p in m.parameters() if p.requires_grad])
            for m in adapted
        )
        assert (ours - theirs).norm() < 0.03 * theirs.norm()  # Its norms were rounded to BF16.


def by_compressed_tensors(**weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    settings["format"] = checkpoints.compressed_format(weights)
    return settings, functools.partial(checkpoints.compressed, **weights)


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
METHODS = {
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"},
        checkpoints.awq,
    ),
    "gptq": (GPTQ, checkpoints.gptq),
    "fp8": ({"quant_method": "fp8", "weight_block_size": [128, 128]}, checkpoints.fp8),
    "w4": by_compressed_tensors(num_bits=4, strategy="group", group_size=128, symmetric=False),
    "w8": by_compressed_tensors(num_bits=8, strategy="group", group_size=32),
    "w8 by channel": by_compressed_tensors(num_bits=8, strategy="channel"),
    "fp8 by channel": by_compressed_tensors(num_bits=8, type="float", strategy="channel"),
    "fp8 by group": by_compressed_tensors(
        num_bits=8, type="float", strategy="group", group_size=128
    ),
    "fp8 by tensor": by_compressed_tensors(num_bits=8, type="float", strategy="tensor"),
}


@pytest.mark.parametrize(
    ("method", "model_type"),
    [
        *((name, "llama") for name in METHODS),
        ("gptq", "qwen3_moe"),
        ("awq", "mixtral"),
        ("fp8", "deepseek_v3"),
    ],
)
def test_a_quantized_folder_keeps_its_values_and_is_saved_for_other_ranks(
    tmp_path, method, model_type
):
    own = {"qwen3_moe": {"moe_intermediate_size": 64}, "mixtral": {"intermediate_size": 64}}
    config = (
        configure(model_type)
        if model_type == "deepseek_v3"
        else small(model_type, **own.get(model_type, {}))
    )
    first, saved = tmp_path / "first", tmp_path / "saved"

    @on_ranks(3)
    def _(rank, size):
        whole = written(config, lambda: write_quantized(first, config, *METHODS[method]))
        model = tw.from_pretrained(first, activations="exact")
        assert_is(model, whole)
        fast, exact = (each(IDS).logits for each in (tw.from_pretrained(first), model))
        assert torch.equal(fast, exact) == method.startswith("fp8")
        assert (fast - exact).abs().median() < 0.05 * exact.std()
        copies = {name: x.clone() for name, x in tw.full_state_dict(model).items()}
        model.load_state_dict(copies)
        copies["model.layers.1.self_attn.o_proj.weight"][0, 0] += 1
        if method != "w8 by channel":
            with pytest.raises(RuntimeError, match="which nothing can be rounded to"):
                model.load_state_dict(copies)
        model.save_pretrained(saved)
        pair = dist.new_group([0, 2])
        if rank != 1:
            assert_is(tw.from_pretrained(saved, group=pair), whole)


def test_gpt_oss_keeps_its_experts_in_mxfp4(tmp_path):
    config = small("gpt_oss", intermediate_size=96)

    def write():
        model = build(config)
        model.save_pretrained(tmp_path)
        stored = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
        for name, x in model.named_parameters():
            if x.dim() == 3:
                codes = tw.mx_quantize(stored.pop(name).mT, "e2m1")
                stored[f"{name}_blocks"] = codes.data.unflatten(-1, (-1, 16))
                stored[f"{name}_scales"] = codes.scales
                x.data = codes.dequantize().mT.contiguous()
        safetensors.torch.save_file(stored, tmp_path / "model.safetensors")
        settings = config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
        (tmp_path / "config.json").write_text(json.dumps(settings))
        return model

    @on_ranks(3)
    def _(rank, size):
        whole = written(config, write)
        model = tw.from_pretrained(tmp_path, activations="exact")
        assert [each for each in formats_of(model).values() if each] == ["mxfp4"] * 4
        torch.testing.assert_close(tw.full_state_dict(model), whole.state_dict(), rtol=0, atol=0)
        assert_near(model(IDS).logits, whole(IDS).logits.double())


def test_a_method_that_would_give_other_values_is_refused(tmp_path):
    @on_ranks(1, backend=None)
    def _(rank, size):
        write_quantized(tmp_path, small("llama"), *METHODS["gptq"])
        stored = safetensors.torch.load((file := tmp_path / "model.safetensors").read_bytes())
        bias = "model.layers.0.mlp.up_proj.bias"
        for name in ("model.layers.0.mlp.act_fn.scales", bias):
            safetensors.torch.save_file(stored | {name: torch.ones(768)}, file)
            with pytest.raises(RuntimeError, match=f"has {name}, which LlamaForCausalLM lacks"):
                tw.from_pretrained(tmp_path)
        safetensors.torch.save_file({k: x for k, x in stored.items() if "g_idx" not in k}, file)
        with pytest.raises(RuntimeError, match=r"by gptq, but lacks model.*g_idx"):
            tw.from_pretrained(tmp_path)
        safetensors.torch.save_file(stored | {bias: torch.zeros(768)}, file)
        tw.from_pretrained(tmp_path)
        config, rotated = json.loads((tmp_path / "config.json").read_text()), METHODS["w4"][0]
        for settings, text in [
            (GPTQ | {"bits": 3}, "as gptq: its bits is 3"),
            (GPTQ | {"checkpoint_format": "marlin"}, "its checkpoint_format is 'marlin'"),
            (GPTQ | {"group_size": 64}, r"at model\.layers\.0.*g_idx does not give"),
            ({"quant_method": "awq", "version": "gemv"}, "its version is 'gemv'"),
            ({"quant_method": "awq"}, r"at model\.layers\.0.*scales has shape"),
            (rotated | {"transform_config": {"u": "hadamard"}}, "its transform_config is"),
            (rotated | {"format": "nvfp4-pack-quantized"}, "its format is 'nvfp4-pack-quantized'"),
            ({"quant_method": "tileweave", "version": 2}, "version 2 of the format"),
        ]:
            (tmp_path / "config.json").write_text(
                json.dumps(config | {"quantization_config": settings})
            )
            with pytest.raises(RuntimeError, match=text):
                tw.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "format", "share"),
    [
        ("llama", "q4_k", 0.16),
        ("llama", "int8", 0.27),
        ("qwen3_moe", "q5_k", 0.19),
        ("gpt2", "mxfp4", 0.16),
    ],
)
def test_a_weight_format_is_saved_at_its_size_and_is_the_same_on_any_ranks(
    tmp_path, model_type, format, share
):
    own = {"qwen3_moe": {"moe_intermediate_size": 256}, "llama": {"tie_word_embeddings": True}}
    config = (
        configure("gpt2", n_embd=256, n_inner=800)
        if model_type == "gpt2"
        else small(model_type, **own[model_type])
    )

    @on_ranks(3)
    def _(rank, size):
        whole, alone = build(config), [dist.new_group([each]) for each in range(size)][rank]
        model = tw.parallelize(copy.deepcopy(whole), weight_format=format)
        state = tw.full_state_dict(model)
        single = tw.parallelize(copy.deepcopy(whole), alone, weight_format=format)
        torch.testing.assert_close(tw.full_state_dict(single), state, rtol=0, atol=0)
        assert (model.lm_head.weight.format == "q6_k") == format.endswith("_k")
        model.save_pretrained(tmp_path / "own")
        model.save_pretrained(tmp_path / "given", state_dict=state)
        model.save_pretrained(tmp_path / "values", dequantize=True)
        for name in ("own", "given"):
            stored = (tmp_path / name / "model.safetensors").stat().st_size
            assert stored < share * sum(x.nbytes for x in whole.parameters())
            loaded = tw.from_pretrained(tmp_path / name, group=alone)
            assert formats_of(loaded) == formats_of(model)
            assert torch.equal(loaded(IDS).logits, single(IDS).logits)
        load = transformers.AutoModelForCausalLM.from_pretrained
        torch.testing.assert_close(load(tmp_path / "values").state_dict(), state, rtol=0, atol=0)
        with pytest.raises(RuntimeError, match="mismatch"):
            load(tmp_path / "own")
        torch.save(model.state_dict(), file := io.BytesIO())
        assert file.tell() < 0.6 * stored + 200_000
        file.seek(0)
        for given in (torch.load(file), state, whole.state_dict()):
            other = tw.parallelize(build(config), weight_format=format)
            other.load_state_dict(given)
            assert torch.equal(other(IDS).logits, model(IDS).logits)
