"""Tiny random models of each architecture that is exported, with an adapter that changes them."""

import shutil

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from fctrain.models.local.adapters import save_adapter
from tests.trainers import adapted

LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 5e3, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ARCHITECTURES = {
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE | {"original_max_position_embeddings": 64}},
}


def random_model(open_tiny, tiny_folder, folder, kind, changes=None, **settings):
    """The base model, and the folder of its adapter."""
    shutil.copytree(tiny_folder, folder / "base")
    tiny = AutoConfig.from_pretrained(tiny_folder)
    shared = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    sizes = {key: getattr(tiny, key) for key in [*shared.split(), "initializer_range", "max_position_embeddings"]}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes, **(changes or ARCHITECTURES[kind])))
    for vector in (parameter for parameter in model.parameters() if parameter.dim() == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    model.save_pretrained(folder / "base")
    base = open_tiny(tree=False, folder=folder / "base", **settings)
    save_adapter(adapted(base), folder / "adapter")
    return base, folder / "adapter"
