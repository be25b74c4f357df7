"""Opening a base model: checking its files, choosing its precision, and loading its weights when they are needed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase

from fctrain.chat.dialect import Dialect
from fctrain.chat.encoder import Encoder
from fctrain.config.settings import ModelConfig
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.models.local.dialects import choose_dialect, dialect_without_new_tokens, warn_of_unused_options
from fctrain.models.local.kept_weights import KeptWeights
from fctrain.models.local.loading import load_model_config, load_weights, model_folder
from fctrain.models.local.special_tokens import grow_embeddings
from fctrain.models.local.tokenizer import open_tokenizer
from fctrain.tree.attention import why_unsupported
from fctrain.tree.layers import use_tree

_FINGERPRINT_BYTES = 1 << 20  # The fingerprint reads this much from the end of each weights file.


@dataclass(frozen=True)
class BaseLM:
    """A base model whose files have been found and checked. Its weights are read only when `load` is called."""

    name: str  # The Hub name or absolute path that an adapter records as its base model.
    folder: Path
    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    window: int  # The most tokens that a sequence may have.
    device: torch.device
    dtype: torch.dtype
    tree: bool  # Whether the model runs on the prefix tree, or on padded batches.
    added_tokens: tuple[str, ...]  # The dialect's special tokens that the model's own vocabulary lacked.
    quantized: bool = False
    # A dialect that the model can write without an adapter: the same one, unless that needed `added_tokens`.
    untuned_dialect: Dialect | None = None
    kept: KeptWeights | None = None  # It is set inside `keeping_weights`.

    def load(self, *, writable: bool = False) -> PreTrainedModel:
        """Loads the base model onto its device, with embeddings for any added tokens and without an adapter.

        A caller that changes the weights in place, as merging an adapter does, must pass `writable=True`. Otherwise the
        weights may be shared with the models of other `load` calls.
        """
        return self.kept.model(self._read, writable=writable) if self.kept else self._read()

    @contextmanager
    def keeping_weights(self) -> Iterator["BaseLM"]:
        """Yields a copy of this object that keeps its weights in memory, so that a run reads the files only once.

        Each call of its `load` returns a new model over those weights. They are released when the `with` block ends.
        """
        base = replace(self, kept=KeptWeights(self.device))
        try:
            yield base
        finally:
            base.release_weights()

    def untuned(self) -> "BaseLM":
        """Returns this model as it generates without an adapter, if possible in a dialect that it can write."""
        return replace(self, encoder=replace(self.encoder, dialect=self.untuned_dialect or self.encoder.dialect))

    def release_weights(self) -> None:
        """Drops the weights that `keeping_weights` holds in memory, so that the next `load` reads the files again."""
        if self.kept:
            self.kept.release()

    def _read(self) -> PreTrainedModel:
        options = {"quantization_config": _nf4_config(self.dtype)} if self.quantized else {}
        try:
            model = self.load_from(self.folder, **options)
        except torch.OutOfMemoryError as error:
            advice = "" if self.quantized else ", or train with model.quantization=nf4"
            raise FctrainError(
                f"The weights of {self.name} do not fit in the GPU's free memory. Free some{advice}."
            ) from error
        for layer in model.modules():
            # On such a CPU, bitsandbytes would repack the layer's weight for inference, after which it cannot train.
            if hasattr(layer, "support_avx512bf16_for_cpu"):
                layer.support_avx512bf16_for_cpu = False
        grow_embeddings(model, len(self.tokenizer))
        if self.tree:  # Without the tree, only the libraries' own code runs, which makes it the tests' reference.
            use_tree(model)
        model.name_or_path = model.config.name_or_path = self.name
        return model

    def load_from(self, folder: Path, **options: Any) -> PreTrainedModel:
        """Loads the model in `folder` as transformers builds it, on the device and in the dtype of this base model."""
        return load_weights(AutoModelForCausalLM, folder, dtype=self.dtype, device_map={"": self.device}, **options)

    def fingerprint(self) -> str:
        """Returns a hash that identifies this base model, so that a run can tell if its model's files have changed.

        It covers the vocabulary and only the end of each weights file, which makes it quick for a model of any size.
        """
        digest = hashlib.sha256(repr(sorted(self.tokenizer.get_vocab().items())).encode())
        for path in sorted([*self.folder.glob("*.safetensors"), *self.folder.glob("pytorch_model*.bin")]):
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _FINGERPRINT_BYTES))
                digest.update(file.read())
        return digest.hexdigest()


def open_model(
    config: ModelConfig,
    device: torch.device,
    *,
    tree: bool,
    weights: bool = True,
    dtype: torch.dtype | None = None,
    dialect: Dialect | None = None,
) -> BaseLM:
    """Finds or downloads a model's files and checks them, without loading the weights.

    `tree` asks for the prefix tree, which is used if it supports the architecture. With `weights=False`, the weights
    are not downloaded either. `dtype` and `dialect` replace those of `config`, for a caller that has resolved them.
    """
    dialect = dialect or choose_dialect(config)
    warn_of_unused_options(config.name, config.template_options, dialect)
    tokenizer, added_tokens = open_tokenizer(config.name, config.revision, dialect)
    folder = model_folder(config.name, config.revision, weights=weights)
    architecture = load_model_config(folder)
    limit = getattr(architecture, "max_position_embeddings", config.max_length)
    if config.max_length > limit:
        raise FctrainError(
            f"{config.name} reads at most {limit} tokens. Set model.max_length={limit}, or --max-length, to no more."
        )
    if tree and (feature := why_unsupported(architecture, config.max_length)):
        log.info("The prefix tree does not support %s, so this run uses packing=none.", feature)
        tree = False
    return BaseLM(
        name=str(folder.resolve()) if Path(config.name).expanduser().is_dir() else config.name,
        folder=folder,
        tokenizer=tokenizer,
        encoder=Encoder(dialect, tokenizer.backend_tokenizer),
        window=config.max_length,
        device=device,
        dtype=dtype or resolve_dtype(config.dtype, device),
        tree=tree,
        added_tokens=tuple(added_tokens),
        quantized=config.quantization is not None,
        untuned_dialect=dialect_without_new_tokens(config) if added_tokens else dialect,
    )


def resolve_dtype(setting: str, device: torch.device) -> torch.dtype:
    """Returns the precision, bfloat16 or float32, that a `model.dtype` setting means on this device.

    `auto` and `fastest` both choose bfloat16 on a GPU that supports it. On a CPU, `auto` chooses float32, and `fastest`
    chooses bfloat16 if the CPU has instructions for it, without which bfloat16 is many times slower.
    """
    if setting in ("auto", "fastest") and device.type == "cuda":
        use_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    elif setting == "fastest":
        use_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        use_bfloat16 = setting == "bfloat16"
    return torch.bfloat16 if use_bfloat16 else torch.float32


def _nf4_config(dtype: torch.dtype) -> BitsAndBytesConfig:
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
