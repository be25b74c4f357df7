"""Tiny random models of the architectures that people fine-tune, each with what sets it apart."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

SHAPE = {
    "vocab_size": 800,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 32768,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
}
VISION = {"hidden_size": 16, "intermediate_size": 32}

TEXT_MODELS = {
    "llama": {},
    "mistral": {"sliding_window": None},
    "qwen3": {},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen3_5": LINEAR_ATTENTION,
    "qwen3_5_moe": LINEAR_ATTENTION | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 16},
    "gemma4": SLIDING
    | {"vocab_size_per_layer_input": 800, "hidden_size_per_layer_input": 8, "final_logit_softcapping": 30.0},
    "glm4_moe": EXPERTS | {"n_routed_experts": 4},
    "glm4_moe_lite": EXPERTS | LATENT_ATTENTION | {"n_routed_experts": 4},
    "gpt_oss": SLIDING | {"max_position_embeddings": 131072, "num_local_experts": 4, "num_experts_per_tok": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "smollm3": {"no_rope_layer_interval": 2},
    "gpt2": {"max_position_embeddings": 4096, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}
# These are published with a vision tower, and keep the language model's settings under `text_config`.
VISION_TOWERS = {
    "qwen3_5": VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32},
    "qwen3_5_moe": VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32},
    "gemma4": VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8},
}


def save_architecture(model_type, folder, tokenizer, **changes):
    settings = SHAPE | TEXT_MODELS[model_type] | changes
    torch.manual_seed(0)
    if vision := VISION_TOWERS.get(model_type):
        config = AutoConfig.for_model(model_type, text_config=settings, vision_config=vision)
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **settings))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
