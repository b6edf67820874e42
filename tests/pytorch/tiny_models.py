"""Tiny random models of any type that Transformers has."""

import dataclasses

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

IDS = torch.tensor([[5, 60, 17, 0, 33, 8, 9], [1, 2, 3, 59, 44, 21, 4]])

_SIZES = {
    64: "hidden_size n_embd max_position_embeddings n_positions embed_dim adapter_in_dim "
    "adapter_out_dim adapter_input_size ext_pw_out_channel depthwise_separable_out_channel "
    "nemo_conv_channels",
    61: "vocab_size vocab_size_per_layer_input unpadded_vocab_size",
    50: "intermediate_size n_inner intermediate_size_mlp ffn_hidden_size dense_intermediate_size "
    "first_dense_intermediate_size mlp_only_intermediate_size shared_experts_intermediate_size",
    22: "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "expert_ffn_hidden_size moe_shared_expert_intermediate_size expert_intermediate_size",
    24: "q_lora_rank kv_lora_rank o_lora_rank",
    16: "head_dim global_head_dim v_head_dim qk_nope_head_dim linear_key_head_dim index_head_dim "
    "linear_value_head_dim hidden_size_per_layer_input mamba_d_head mamba_head_dim swa_head_dim "
    "linear_head_dim",
    8: "qk_rope_head_dim rotary_dim num_experts num_local_experts n_routed_experts moe_num_experts "
    "mamba_d_state ssm_state_size mamba_n_heads mamba_num_heads mamba_chunk_size laurel_rank",
    4: "num_attention_heads n_head num_hidden_layers n_layer linear_num_value_heads sliding_window "
    "swa_num_attention_heads linear_num_heads",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts n_group num_layers "
    "linear_num_key_heads index_n_heads swa_num_key_value_heads",
    1: "topk_group first_k_dense_replace num_dense_layers mamba_n_groups n_groups depth "
    "num_blocks bos_token_id n_shared_experts",
    0: "pad_token_id num_kv_shared_layers attn_pdrop resid_pdrop embd_pdrop",
    None: "eos_token_id",
    0.1: "initializer_range",
}
_SIZE_OF = {name: size for size, names in _SIZES.items() for name in names.split()}
# Where the sizes above do not fit together, or leave out what is particular to a model.
_MIXED = {"layer_types": ["linear_attention", "full_attention"] * 2}
_OWN = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [3, 3, 2],
            }
        }
    },
    "dory": {
        "n_input_layers": 1,
        "n_recurrent_layers": 2,
        "n_output_layers": 1,
        "sliding_window": 32,
    },
    "dots3_note_text": {
        f"swa_{k}": _SIZE_OF[k]
        for k in (
            "q_lora_rank",
            "kv_lora_rank",
            "qk_nope_head_dim",
            "qk_rope_head_dim",
            "v_head_dim",
        )
    }
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4, "swa_head_dim": 24},
    "emu3_text_model": {"eos_token_id": 60},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": {"activation_sparsity_pattern": [0.5, 0.0] * 2},
    "gemma4_text": {"enable_moe_block": True, "num_kv_shared_layers": 2, "global_head_dim": 32},
    "gemma4_unified_text": {
        "global_head_dim": 32,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
    },
    "granitemoehybrid": _MIXED,
    "inkling2_loop_text": {
        "loop_layer_index_start": 1,
        "loop_layer_index_end": 3,
        "n_layers_per_attn_res_block": 1,
    },
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_num_heads": 1, "index_layers": [1], "kv_source_layers": [0, 1, 2, 3]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8, "zero_expert_num": 3},
    "qwen4_exp_text": {
        f"indexer_{k}": n
        for k, n in [
            ("n_heads", 2),
            ("kv_heads", 1),
            ("head_dim", 16),
            ("budget", 4),
            ("compress_ratio", 2),
        ]
    },
    "zaya": {"num_experts_per_tok": 1},
}


def types_with_a_plan():
    def has_plan(kind):
        own = getattr(kind, "base_model_tp_plan", None) or getattr(kind, "base_model_ep_plan", None)
        return own or any(map(has_plan, getattr(kind, "sub_configs", {}).values()))

    names = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return sorted(n for n in names if n == "gpt2" or has_plan(transformers.CONFIG_MAPPING[n]))


def _shrunk(default):
    fields = {field.name for field in dataclasses.fields(default)}
    sizes = {name: size for name, size in _SIZE_OF.items() if name in fields}
    sizes |= {name: 0.0 for name in sizes if name.endswith("pdrop")}
    if "kv_lora_rank" in fields:
        sizes |= {"num_key_value_heads": 4}
        sizes.pop("head_dim", None)
    for name in ("layer_types", "mlp_layer_types", "layers_block_type"):
        if name in fields and (kinds := list(dict.fromkeys(getattr(default, name) or ()))):
            sizes[name] = (kinds * 4)[:4]
    for name in default.sub_configs:
        if (part := getattr(default, name, None)) is not None:
            sizes[name] = _shrunk(part) | {"model_type": part.model_type}
    return sizes | _OWN.get(default.model_type, {})


def configure(model_type, **more):
    kind = transformers.CONFIG_MAPPING[model_type]
    config = kind(**_shrunk(kind()) | {"experts_implementation": "eager"} | more)
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[kind]  # Imported before ranks are forked.
    return config


def build(config):
    """No weight is 0 or 1, as biases and norms start out."""
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return model.eval()
