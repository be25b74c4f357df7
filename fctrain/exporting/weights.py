"""Writes the `merged` and `adapter` exports, which are folders that transformers and vLLM load."""

import shutil
from pathlib import Path

import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import GenerationConfig, PreTrainedModel

from fctrain.exporting.options import Precision
from fctrain.exporting.rounding import round_stochastically
from fctrain.files import read_json, write_json
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import attach_adapter, load_model_config
from fctrain.models.local.tokenizer import OPTIONS_KEY

DTYPES = {Precision.FLOAT32: torch.float32, Precision.BFLOAT16: torch.bfloat16, Precision.FLOAT16: torch.float16}


def stored_precision(base: BaseLM) -> Precision:
    """Returns the precision that the base model's config.json states, or float32 if it states none."""
    stored = load_model_config(base.folder).dtype
    return next((precision for precision, dtype in DTYPES.items() if dtype == stored), Precision.FLOAT32)


def merge_adapter(base: BaseLM, adapter: Path, precision: Precision) -> PreTrainedModel:
    """Returns the base model with the adapter's LoRA updates and trained token embeddings merged into its weights.

    For QLoRA it merges into the dequantized 4-bit weights, because the adapter has learned to make up for their
    rounding. The same adapter always gives the same weights on one kind of device.
    """
    model = base.load()
    if base.quantized:
        model = model.dequantize(base.dtype)
    dtype = DTYPES.get(precision, torch.float16)
    adapted = attach_adapter(model, adapter)
    generator = torch.Generator(base.device).manual_seed(0)
    # Each layer is merged in float32 and rounded before the next, so that the whole model is never in float32.
    for layer in [module for module in adapted.modules() if isinstance(module, BaseTunerLayer)]:
        target = layer.get_base_layer().float()
        layer.merge()
        for weight in target.parameters():
            weight.data = round_stochastically(weight.data, dtype, generator)
    return adapted.unload().to(dtype)


def write_merged(model: PreTrainedModel, base: BaseLM, folder: Path) -> None:
    """Saves a merged model, with its tokenizer and configuration, in transformers' format."""
    model.generation_config = _generation_config(base)
    model.save_pretrained(folder, max_shard_size="5GB")
    # config.json starts from the base model's own file. transformers 5 renames keys such as rope_theta when it saves,
    # and a server that looks for the old keys would silently use its defaults.
    dtype = str(model.dtype).removeprefix("torch.")
    changes = {"vocab_size": model.config.vocab_size, "eos_token_id": base.encoder.end_of_turn_id}
    changes |= {"dtype": dtype, "torch_dtype": dtype}
    write_json(folder / "config.json", read_json(base.folder / "config.json") | changes)
    # safetensors makes files that only their owner can read, and the server may run as another user.
    for shard in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", shard)
    _write_tokenizer(base, folder)


def write_adapter(adapter: Path, base: BaseLM, revision: str | None, folder: Path) -> None:
    """Copies the LoRA adapter and its tokenizer into `folder`, and names the exact base model in its config."""
    shutil.copyfile(adapter / "adapter_model.safetensors", folder / "adapter_model.safetensors")
    config = read_json(adapter / "adapter_config.json")
    write_json(folder / "adapter_config.json", config | {"base_model_name_or_path": base.name, "revision": revision})
    _generation_config(base).save_pretrained(folder)
    _write_tokenizer(base, folder)


def _generation_config(base: BaseLM) -> GenerationConfig:
    """Returns a generation config that sets only the stop and padding tokens.

    The base model's other settings, such as Qwen's repetition penalty, are dropped because scoring did not use them.
    """
    return GenerationConfig(eos_token_id=base.encoder.stop_ids, pad_token_id=base.tokenizer.pad_token_id)


def _write_tokenizer(base: BaseLM, folder: Path) -> None:
    """Saves the tokenizer into `folder`, with the chat template that training used.

    tokenizer_config.json starts from the base model's own file, so that servers built on transformers 4 can read it.
    """
    tokenizer = base.tokenizer
    tokenizer.save_pretrained(folder)
    for name in ("vocab.json", "merges.txt", "tokenizer.model"):
        if (base.folder / name).exists():
            shutil.copyfile(base.folder / name, folder / name)
    original = base.folder / "tokenizer_config.json"
    changes = {
        "added_tokens_decoder": {
            token_id: token.__getstate__() for token_id, token in tokenizer.added_tokens_decoder.items()
        },
        "chat_template": tokenizer.chat_template,  # Some programs read this key, and others chat_template.jinja.
        "eos_token": tokenizer.eos_token,
        "pad_token": tokenizer.pad_token,
    }
    if options := base.encoder.dialect.template_options:
        changes[OPTIONS_KEY] = options
    saved = folder / original.name
    write_json(saved, read_json(original if original.exists() else saved) | changes)
