"""Writes quantized checkpoints of tiny models, and gives the models of their values."""

import json
import zlib

import gguf
import numpy as np
import safetensors.torch
import torch

from tiny_models import build

Q = gguf.GGMLQuantizationType
# Where a block has its FP16 scales.
_HALVES = {"Q2_K": [80, 82], "Q3_K": [108], "Q6_K": [208], "MXFP4": []}
_HALVES |= {name: [0, 2] for name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K")}


def random_blocks(kind, shape, random, spread=None):
    """Any bytes, or with a `spread` those whose values are about that large."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    data = random.integers(0, 256, (*shape[:-1], shape[-1] // block, size), np.uint8)
    if spread is not None:
        for scale in (1, None):
            scale = scale or spread / gguf.dequantize(data, kind).std()
            for at in _HALVES.get(kind.name, [0]):
                signs = random.choice([-scale, scale], (*data.shape[:-1], 1))
                data[..., at : at + 2] = signs.astype(np.float16).view(np.uint8)
            if kind == Q.MXFP4:
                data[..., 0] = 120 + data[..., 0] % 3
    return data.reshape(*shape[:-1], -1)


def _gguf_tensors(model, architecture):
    """Yields each tensor's name, and the view of the parameter that the file has."""
    names, config = gguf.get_tensor_name_map(architecture, 9), model.config
    for name, x in model.named_parameters():
        layer, is_oss = ".".join(["blk", *name.split(".")[2:3]]), config.model_type == "gpt_oss"
        suffix = "bias" if name.endswith("bias") else "weight"
        if ".experts." in name:
            x = x.mT if is_oss and x.dim() == 3 else x
            halves = (x[:, ::2], x[:, 1::2]) if is_oss else x.chunk(2, 1)
            parts = (
                {"down": x} if "down" in name else dict(zip(("gate", "up"), halves, strict=True))
            )
            yield from ((f"{layer}.ffn_{k}_exps.{suffix}", part) for k, part in parts.items())
            continue
        stem = names.get_name(name.removesuffix(f".{suffix}"))
        if architecture == gguf.MODEL_ARCH.LLAMA and stem.endswith(("attn_q", "attn_k")):
            x = x.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2)
        yield f"{stem}.{suffix}", x[0] if stem.endswith("inp_shexp") else x


def write_gguf(path, config, architecture, kinds, keys=None, extra=None, leaves_out=(), **options):
    """Matrices take the `kinds` in turn, where their rows are whole blocks."""
    model, random = build(config), np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture, **options)
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
    }
    for key, value in (settings | (keys or {})).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_token_list(["a", "<eos>", "<end_of_turn>", "<other>"])
    writer.add_eos_token_id(1)
    known = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    turn = 0
    with torch.no_grad():
        for name, x in _gguf_tensors(model, known):
            if name.split(".")[-2] in leaves_out:
                continue
            if x.dim() == 1 or "gate_inp" in name or name.endswith("bias"):
                raised = architecture.startswith("gemma") and name.endswith("norm.weight")
                writer.add_tensor(name, (x + raised).contiguous().numpy())
                continue
            turn += "up_exps" not in name
            kind = kinds[turn % len(kinds)]
            kind = Q.Q5_0 if x.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] else kind
            shape = (x.shape[:-1].numel(), x.shape[-1]) if x.dim() == 4 else x.shape
            if gguf.GGML_QUANT_SIZES[kind][0] == 1:
                data = gguf.quantize(x.reshape(shape).numpy().copy(), kind)
            else:
                data = random_blocks(kind, shape, random, 0.05)
            x.copy_(torch.tensor(gguf.dequantize(data, kind)).view(x.shape))
            writer.add_tensor(name, data, raw_dtype=kind)
    for name, values in (extra or {}).items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model


def words_of(fields, bits):
    """Packs the last dimension into int32, lowest field first."""
    shifts = torch.arange(0, 32, bits)
    return (fields.long().unflatten(-1, (-1, len(shifts))) << shifts).sum(-1).int()


def grouped(rows, columns, bits, group_size, dtype=torch.float16, shuffled=False):
    """Unsigned codes, zero points, scales and each column's group; and their values."""
    groups = torch.arange(columns) // group_size
    groups = groups[torch.randperm(columns)] if shuffled else groups
    count = int(groups.max()) + 1
    codes, zeros = (torch.randint(1 << bits, (rows, n)) for n in (columns, count))
    scales = ((torch.rand(rows, count) + 0.5) * 0.1 / (1 << bits)).to(dtype)
    values = (codes - zeros[:, groups]).float() * scales.float()[:, groups]
    return codes, zeros, scales, groups, values


def awq(rows, columns, group_size=64):
    codes, zeros, scales, _, values = grouped(rows, columns, 4, group_size)
    order = torch.arange(rows).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    stored = {"qweight": words_of(codes[order].T, 4), "qzeros": words_of(zeros[order].T, 4)}
    return stored | {"scales": scales.T}, values


def gptq(rows, columns, bits=4, group_size=32, shuffled=True, version=1):
    codes, zeros, scales, groups, values = grouped(
        rows, columns, bits, group_size, shuffled=shuffled
    )
    ones = words_of(torch.ones(32 // bits), bits)
    stored = {
        "qweight": words_of(codes, bits).T,
        "qzeros": words_of(zeros.T, bits) - ones * (version == 1),
    }
    return stored | {"scales": scales.T, "g_idx": groups.int()}, values


def fp8(rows, columns, by_blocks=True):
    codes = (torch.randn(rows, columns) * 60).to(torch.float8_e4m3fn)
    shape = (-(-rows // 128), -(-columns // 128)) if by_blocks else (rows, 1)
    scales = (torch.rand(shape) + 0.5) / 1000
    each = scales.repeat_interleave(128, 0).repeat_interleave(128, 1) if by_blocks else scales
    name = "weight_scale_inv" if by_blocks else "weight_scale"
    return {"weight": codes, name: scales}, codes.float() * each[:rows, :columns]


def compressed(rows, columns, **weights):
    """By the compressed-tensors package, both ways."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    args = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = BaseCompressor.get_value_from_registry(compressed_format(weights))
    shape = {
        "group": (rows, columns // (args.group_size or 1)),
        "channel": (rows, 1),
        "tensor": (1,),
    }
    shape = shape.get(args.strategy) or (-(-rows // 128), -(-columns // 128))
    step = 0.3 / (448 if args.type == "float" else 1 << args.num_bits)
    state = {
        "weight": torch.randn(rows, columns) / 20,
        "weight_scale": (torch.rand(shape) + 0.5) * step,
    }
    if not args.symmetric:
        state["weight_zero_point"] = torch.randint(-8, 8, shape, dtype=torch.int8)
    stored = compressor.compress(state, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"]


def compressed_format(weights):
    if weights.get("type") == "float":
        return "float-quantized"
    return "pack-quantized" if weights["strategy"] == "group" else "int-quantized"


def write_quantized(folder, config, settings, make):
    """`make(rows, columns)` gives the tensors and values of each linear layer and expert."""
    import transformers

    build(config).save_pretrained(folder)
    file = folder / "model.safetensors"
    plain, stored = safetensors.torch.load(file.read_bytes()), {}
    for name, x in plain.items():
        if ".layers." in name and x.dim() == 2 and not name.endswith(".gate.weight"):
            # The gate and up have the same inputs, and so the same order.
            torch.manual_seed(zlib.crc32(name.replace("up_proj", "gate_proj").encode()))
            parts, plain[name] = make(*x.shape)
            stored |= {name.removesuffix("weight") + k: v.contiguous() for k, v in parts.items()}
        else:
            stored[name] = x
    safetensors.torch.save_file(plain, file)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    file.unlink()
    safetensors.torch.save_file(stored, file)
    described = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(described | {"quantization_config": settings}))
    return model
