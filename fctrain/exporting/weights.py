"""The `merged` and `adapter` exports: folders for transformers and vLLM."""

import shutil
from pathlib import Path

import torch
from transformers import GenerationConfig, PreTrainedModel

from fctrain.exporting.targets import Precision
from fctrain.files import read_json, write_json
from fctrain.models.local.base import BaseLM
from fctrain.models.local.loading import attach_adapter, load_model_config

DTYPES = {Precision.FLOAT32: torch.float32, Precision.BFLOAT16: torch.bfloat16, Precision.FLOAT16: torch.float16}


def stored_precision(base: BaseLM) -> Precision:
    stored = load_model_config(base.folder).dtype
    return next((precision for precision, dtype in DTYPES.items() if dtype == stored), Precision.FLOAT32)


def merged(base: BaseLM, adapter: Path, precision: Precision) -> PreTrainedModel:
    """The adapter's updates and token rows, folded into the weights that it was trained on.

    For QLoRA those are the 4-bit weights, dequantized. The adapter has learned to make up for their rounding.
    """
    model = base.load()
    if base.quantized:
        model = model.dequantize(base.dtype)
    dtype = DTYPES.get(precision, torch.float16)
    model = model if base.dtype == torch.float32 else model.to(dtype)  # so that the sums are rounded only once
    return attach_adapter(model, adapter).merge_and_unload().to(dtype)


def write_merged(model: PreTrainedModel, base: BaseLM, folder: Path) -> None:
    model.generation_config = _generation_config(base)
    model.save_pretrained(folder, max_shard_size="5GB")
    # transformers 5 renames keys such as rope_theta, and a server that looks for the old ones silently takes defaults.
    dtype = str(model.dtype).removeprefix("torch.")
    changes = {"vocab_size": model.config.vocab_size, "eos_token_id": base.encoder.end_of_turn_id}
    changes |= {"dtype": dtype, "torch_dtype": dtype}
    write_json(folder / "config.json", read_json(base.folder / "config.json") | changes)
    for shard in folder.glob("*.safetensors"):  # they are written for their owner only, who may not run the server
        shutil.copymode(folder / "config.json", shard)
    _write_tokenizer(base, folder)


def write_adapter(adapter: Path, base: BaseLM, revision: str | None, folder: Path) -> None:
    shutil.copyfile(adapter / "adapter_model.safetensors", folder / "adapter_model.safetensors")
    config = read_json(adapter / "adapter_config.json")
    write_json(folder / "adapter_config.json", config | {"base_model_name_or_path": base.name, "revision": revision})
    _generation_config(base).save_pretrained(folder)
    _write_tokenizer(base, folder)


def _generation_config(base: BaseLM) -> GenerationConfig:
    """Without the base model's settings, such as Qwen's repetition penalty: the scores were measured without them."""
    return GenerationConfig(eos_token_id=base.encoder.stop_ids, pad_token_id=base.tokenizer.pad_token_id)


def _write_tokenizer(base: BaseLM, folder: Path) -> None:
    """The settings keep the base model's own spelling, which servers built on transformers 4 can read too."""
    tokenizer = base.tokenizer
    tokenizer.save_pretrained(folder)
    for name in ("vocab.json", "merges.txt", "tokenizer.model"):
        if (base.folder / name).exists():
            shutil.copyfile(base.folder / name, folder / name)
    own = base.folder / "tokenizer_config.json"
    changes = {
        "added_tokens_decoder": {i: token.__getstate__() for i, token in tokenizer.added_tokens_decoder.items()},
        "chat_template": tokenizer.chat_template,  # some programs read this one, and others chat_template.jinja
        "eos_token": tokenizer.eos_token,
        "pad_token": tokenizer.pad_token,
    }
    write_json(folder / own.name, read_json(own if own.exists() else folder / own.name) | changes)
