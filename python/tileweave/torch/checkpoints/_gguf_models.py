"""What a GGUF file's keys and tensors are to Transformers, for each architecture.

It undoes what llama.cpp's converter does, and fills in what llama.cpp knows without being told.
"""

import math
import re
from typing import Any, NoReturn

import torch
from torch import Tensor

from tileweave.torch.checkpoints._gguf import GgufFiles

_MODEL_TYPES = {name: name for name in ("llama", "qwen2", "qwen3", "gemma", "gemma2", "phi3")} | {
    "gemma3": "gemma3_text",
    "qwen2moe": "qwen2_moe",
    "qwen3moe": "qwen3_moe",
    "gpt-oss": "gpt_oss",
}
# By the keys after the architecture's name. A model takes those that its configuration has.
_SETTINGS = {
    "context_length": "max_position_embeddings",
    "feed_forward_length": "intermediate_size",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
_ENDS = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
_LAYERS = {
    "attn_norm": "input_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in ("q", "k", "v", "qkv")},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
    **{f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")},
}
_OWN_LAYERS = {
    "gemma2": {"ffn_norm": "pre_feedforward_layernorm"},
    "gemma3": {"ffn_norm": "pre_feedforward_layernorm"},
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gpt-oss": {"ffn_gate_inp": "mlp.router"},
}
# Parameters that are no module's weight.
_BARE = {"attn_sinks": "self_attn.sinks"} | {
    f"ffn_{x}_exps": f"mlp.experts.{x}_proj" for x in ("gate_up", "down")
}
_ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
# A file names one token that ends an answer, and often not the one that the model gives.
_LAST_TOKENS = (
    b"<|eot_id|>",
    b"<|eom_id|>",
    b"<|im_end|>",
    b"<end_of_turn>",
    b"<|return|>",
    b"<|call|>",
    b"<|endoftext|>",
    b"<|end_of_text|>",
)
_LAYER = re.compile(r"blk\.(\d+)\.(\w+)\.(weight|bias)")
# The layers of the one size of each that divides its queries by another number than a head's width.
_LARGEST_GEMMA = {"gemma2": 46, "gemma3": 62}


class GgufModel:
    def __init__(self, files: GgufFiles) -> None:
        self._files, self._tensors = files, files.tensors
        self._architecture = name = str(files.metadata.get("general.architecture"))
        if name not in _MODEL_TYPES:
            raise RuntimeError(
                f"{files.path} has the architecture {name!r}; those that are read are "
                f"{', '.join(_MODEL_TYPES)}. If Transformers reads it, pass its model to "
                "tw.parallelize with a weight_format"
            )
        self._heads = self._count("attention.head_count")
        self._shared_heads = self._count("attention.head_count_kv", self._heads)

    def _get(self, key: str, default: Any = None) -> Any:
        return self._files.metadata.get(f"{self._architecture}.{key}", default)

    def _number(self, key: str, default: Any = None) -> Any:
        """Files say 0 for what a model does not have."""
        value = self._get(key) or default
        if value is not None and not (type(value) in (int, float) and 0 < value < math.inf):
            self._refuse(key, value, "a positive number")
        return value

    def _refuse(self, key: str, value: Any, wanted: str) -> NoReturn:
        raise RuntimeError(
            f"{self._files.path} has {self._architecture}.{key} = {str(value)[:40]}; it must be "
            f"{wanted}"
        )

    def _count(self, key: str, default: int | None = None, expected: int | None = None) -> int:
        value = self._get(key, default)
        if type(value) is not int or value < 1 or expected not in (None, value):
            wanted = "a positive integer" if expected is None else f"{expected}, as its tensors are"
            self._refuse(key, value, wanted)
        return value

    def _shape(self, name: str) -> torch.Size:
        if name not in self._tensors:
            raise RuntimeError(f"{self._files.path} lacks {name}")
        return self._tensors[name].shape

    def settings(self) -> dict[str, Any]:
        """Those of Transformers' configuration. Sizes that take memory are checked here."""
        name, tensors = self._architecture, self._tensors
        layers = len({match[1] for match in map(_LAYER.fullmatch, tensors) if match})
        vocabulary, hidden = self._shape("token_embd.weight")
        head = self._shape("blk.0.attn_output.weight")[-1] // self._heads
        settings = {
            "model_type": _MODEL_TYPES[name],
            "vocab_size": vocabulary,
            "hidden_size": self._count("embedding_length", expected=hidden),
            "num_hidden_layers": self._count("block_count", expected=layers),
            "num_attention_heads": self._heads,
            "num_key_value_heads": self._shared_heads,
            "head_dim": self._count("attention.key_length", head, expected=head),
            "tie_word_embeddings": "output.weight" not in tensors,
            "attention_bias": "blk.0.attn_output.bias" in tensors,
            "rope_parameters": self._rope(head),
        }
        settings |= {to: x for key, to in _SETTINGS.items() if (x := self._number(key))}
        return settings | self._tokens() | self._experts() | self._attention(settings)

    def _tokens(self) -> dict[str, Any]:
        def token(name: str) -> Any:
            return self._files.metadata.get(f"tokenizer.ggml.{name}_token_id")

        ids = {text: id for id, text in enumerate(self._files.strings("tokenizer.ggml.tokens"))}
        texts = _LAST_TOKENS + ((b"<|end|>",) if self._architecture == "phi3" else ())
        found = [*map(token, ("eos", "eot", "eom")), *map(ids.get, texts)]
        ends = list(dict.fromkeys(each for each in found if each is not None))
        return {
            "bos_token_id": token("bos"),
            "eos_token_id": ends if len(ends) > 1 else next(iter(ends), None),
            "pad_token_id": token("padding"),
        }

    def _experts(self) -> dict[str, Any]:
        if not self._get("expert_count"):
            return {}
        count = self._count("expert_count", expected=self._shape("blk.0.ffn_gate_inp.weight")[0])
        if (used := self._count("expert_used_count")) > count:
            self._refuse("expert_used_count", used, f"at most the {count} experts")
        if self._architecture.startswith("qwen"):
            return {"num_experts": count, "norm_topk_prob": self._architecture == "qwen3moe"}
        return {"num_local_experts": count} | (
            {"model_type": "mixtral"} if self._architecture == "llama" else {}
        )

    def _attention(self, settings: dict[str, Any]) -> dict[str, Any]:
        name, window = self._architecture, self._number("attention.sliding_window")
        layers, rope = settings["num_hidden_layers"], settings["rope_parameters"]
        if name == "phi3":
            original = self._number("rope.scaling.original_context_length")
            return {"sliding_window": window or None, "original_max_position_embeddings": original}
        if name not in ("gemma2", "gemma3", "gpt-oss"):
            return {}
        window = window or (4096 if name == "gemma2" else None)
        if not isinstance(pattern := self._get(key := "attention.sliding_window_pattern"), list):
            pattern = self._count(key, 6 if name == "gemma3" else 2)
        slides = (
            pattern if isinstance(pattern, list) else [(i + 1) % pattern for i in range(layers)]
        )
        kinds = ["sliding_attention" if window and each else "full_attention" for each in slides]
        own: dict[str, Any] = {"layer_types": kinds} | (
            {"sliding_window": window} if window else {}
        )
        if name in _LARGEST_GEMMA:
            is_largest = layers == _LARGEST_GEMMA[name]
            width = settings["hidden_size"] // self._heads if is_largest else settings["head_dim"]
            own["query_pre_attn_scalar"] = width
        if name == "gemma3":
            local = {"rope_type": "default", "rope_theta": self._number("rope.freq_base_swa", 1e4)}
            own["rope_parameters"] = {"full_attention": rope, "sliding_attention": local}
        return own

    def _rope(self, head: int) -> dict[str, Any]:
        rope = {"rope_type": "default", "rope_theta": self._number("rope.freq_base", 1e4)}
        if (rotated := self._count("rope.dimension_count", head)) != head:
            if self._architecture != "phi3" or rotated > head:
                self._count("rope.dimension_count", expected=head)
            rope["partial_rotary_factor"] = rotated / head
        divisors, long, short = (self._tensors.get(name) for name in _ROPE_TENSORS)
        factor = self._number("rope.scaling.factor", self._number("rope.scale_linear"))
        kind = self._get("rope.scaling.type", "linear")
        original = {
            "original_max_position_embeddings": self._number("rope.scaling.original_context_length")
            or self._count("context_length")
        }
        if long is not None and short is not None:
            rope |= {"long_factor": long.read().tolist(), "short_factor": short.read().tolist()}
            rope["attention_factor"] = self._number("rope.scaling.attn_factor", 1.0)
            return rope | original | {"rope_type": "longrope"}
        if divisors is not None:
            return rope | _rope_dividing_by(divisors.read(), rope["rope_theta"], original)
        if kind == "none" or factor in (None, 1):
            return rope
        if kind == "linear":
            return rope | {"rope_type": kind, "factor": factor}
        if kind != "yarn":
            raise RuntimeError(f"{self._files.path} scales RoPE by {kind!r}, which is not known")
        names = {
            "beta_fast": "beta_fast",
            "beta_slow": "beta_slow",
            "attn_factor": "attention_factor",
        }
        rope |= {
            to: x for key, to in names.items() if (x := self._number(f"rope.scaling.yarn_{key}"))
        }
        rope["truncate"] = self._get("rope.scaling.yarn_truncate", self._architecture != "gpt-oss")
        return rope | original | {"rope_type": kind, "factor": factor}

    def state(self) -> dict[str, Tensor]:
        """By the names of the model's parameters."""
        tensors: dict[str, Tensor] = {
            name: x for name, x in self._tensors.items() if name not in _ROPE_TENSORS
        }
        for gate in [name for name in tensors if ".ffn_gate_exps." in name]:
            self._shape(up := gate.replace("gate", "up"))
            both = torch.cat([tensors.pop(gate), tensors.pop(up)], 1)
            if self._architecture == "gpt-oss":
                both = both.index_select(1, torch.arange(both.shape[1]).view(2, -1).T.flatten())
            tensors[gate.replace("gate", "gate_up")] = both
        return {self._name_of(name): self._undone(name, x) for name, x in tensors.items()}

    def _name_of(self, name: str) -> str:
        stem, _, suffix = name.rpartition(".")
        if stem in _ENDS:
            return f"{_ENDS[stem]}.{suffix}"
        layers = _LAYERS | _OWN_LAYERS.get(self._architecture, {})
        if match := _LAYER.fullmatch(name):
            if match[2] in _BARE:
                return f"model.layers.{match[1]}.{_BARE[match[2]]}{'_bias' * (suffix == 'bias')}"
            if match[2] in layers:
                return f"model.layers.{match[1]}.{layers[match[2]]}.{suffix}"
        raise RuntimeError(
            f"{self._files.path} has {name}, which a {self._architecture} model lacks"
        )

    def _undone(self, name: str, x: Tensor) -> Tensor:
        architecture = self._architecture
        if architecture == "llama" and (match := re.search(r"\.attn_([qk])\.", name)):
            # The file has the two values that RoPE turns together side by side.
            heads = self._heads if match[1] == "q" else self._shared_heads
            if len(x) % (2 * heads) == 0:  # Or it is refused for its shape.
                return x.index_select(0, torch.arange(len(x)).view(heads, -1, 2).mT.flatten())
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            return x - 1
        if architecture == "gpt-oss" and name.endswith("_exps.weight"):
            return x.mT
        return x.view(1, -1) if ".ffn_gate_inp_shexp." in name else x


def _rope_dividing_by(divisors: Tensor, theta: float, original: dict[str, Any]) -> dict[str, Any]:
    """The file has only what each frequency is divided by. Mostly Llama 3's rule gave that."""
    factor, length, low, high = float(divisors.max()), 8192, 1.0, 4.0
    turns = length / (2 * math.pi) * theta ** -(torch.arange(len(divisors)) / len(divisors))
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    if torch.allclose(1 / ((1 - kept) / factor + kept), divisors, rtol=1e-4):
        rule = {"low_freq_factor": low, "high_freq_factor": high, "factor": factor}
        return rule | {"rope_type": "llama3", "original_max_position_embeddings": length}
    each = dict.fromkeys(("long_factor", "short_factor"), divisors.tolist())
    return each | original | {"rope_type": "longrope", "factor": 1.0, "attention_factor": 1.0}
