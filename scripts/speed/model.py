"""The model that both trainers train: one set of frozen weights, and a fresh copy of one adapter for each run."""

import copy
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from fctrain.chat.dialects.qwen import QWEN
from fctrain.models.local.loading import load_weights, model_folder
from fctrain.models.local.special_tokens import grow_embeddings
from fctrain.models.local.tokenizer import open_tokenizer
from speed.qwen import qwen_7b_config, qwen_tokenizer

RANDOM_7B = "random-7b"
SHRUNK_LAYERS = 2


@dataclass(frozen=True)
class BenchmarkModel:
    """A model with a LoRA adapter, from which every timed run starts."""

    name: str
    model: PeftModel
    tokenizer: PreTrainedTokenizerBase

    def fresh(self) -> PeftModel:
        """Returns a copy that has an adapter of its own, and shares the frozen weights with the original."""
        frozen = {id(parameter): parameter for parameter in self.model.parameters() if not parameter.requires_grad}
        return copy.deepcopy(self.model, frozen)

    def shrunk(self, vocabulary: int) -> "BenchmarkModel":
        """Returns a random model of the same width with only a few layers, so that a CPU can train on long rows.

        The vocabulary shrinks too, because otherwise the output head would be most of the work.
        """
        config = copy.deepcopy(self.model.config)
        config.update({"num_hidden_layers": min(SHRUNK_LAYERS, config.num_hidden_layers), "vocab_size": vocabulary})
        name = f"{config.num_hidden_layers} random layers of {self.name}, with {vocabulary} tokens"
        return BenchmarkModel(name, _with_lora(_random_model(config, self.model.dtype)), self.tokenizer)


def load_benchmark_model(name: str, device: torch.device) -> BenchmarkModel:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    torch.manual_seed(0)
    if name == RANDOM_7B:
        with device:
            return BenchmarkModel(name, _with_lora(_random_model(qwen_7b_config(), dtype)), qwen_tokenizer())
    tokenizer, _ = open_tokenizer(name, None, QWEN)
    folder = model_folder(name, None, weights=True)
    model = load_weights(AutoModelForCausalLM, folder, dtype=dtype).to(device)
    grow_embeddings(model, len(tokenizer))
    return BenchmarkModel(Path(name).name, _with_lora(model), tokenizer)


def _random_model(config: PreTrainedConfig, dtype: torch.dtype) -> PreTrainedModel:
    return AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)


def _with_lora(model: PreTrainedModel) -> PeftModel:
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear"))
    perturb_adapter(adapted, seed=0)  # While B is zero, A has no gradient to compare.
    return adapted


@torch.no_grad()
def perturb_adapter(model: PeftModel, seed: int) -> None:
    """Adds a little seeded noise to the adapter's B matrices."""
    generator = torch.Generator(model.device).manual_seed(seed)
    for name, parameter in model.named_parameters():
        if "lora_B.default" in name:
            parameter += 1e-3 * torch.randn(parameter.shape, generator=generator, device=model.device)
