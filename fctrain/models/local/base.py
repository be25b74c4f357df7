"""The base model: what a run knows of it, and its weights with an adapter on them."""

import gc
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase

from fctrain.chat.dialects import DIALECTS
from fctrain.chat.encoder import Encoder
from fctrain.config.settings import AdapterConfig, ModelConfig
from fctrain.console import log
from fctrain.errors import FctrainError
from fctrain.models.local import special_tokens as markers
from fctrain.models.local.tokenizer import model_folder, open_tokenizer
from fctrain.tree.attention import why_unsupported
from fctrain.tree.layers import use_tree

_SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True)
class BaseLM:
    name: str  # what an adapter records as its base
    folder: Path
    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    window: int
    device: torch.device
    dtype: torch.dtype
    tree: bool
    added_tokens: tuple[str, ...]
    quantized: bool = False

    def load(self) -> PreTrainedModel:
        options = {"quantization_config": _nf4(self.dtype)} if self.quantized else {}
        try:
            model = self.load_from(self.folder, **options)
        except (OSError, SafetensorError) as error:
            raise FctrainError(f"Cannot load the weights of {self.name}: {error}") from error
        except torch.OutOfMemoryError as error:
            advice = "" if self.quantized else ", or train with model.quantization=nf4"
            raise FctrainError(
                f"The weights of {self.name} do not fit in the GPU's free memory. Free some{advice}."
            ) from error
        for layer in model.modules():
            if hasattr(layer, "support_avx512bf16_for_cpu"):  # it would repack its weight, and then not train
                layer.support_avx512bf16_for_cpu = False
        markers.grow_tables(model, len(self.tokenizer))
        if self.tree:  # the plain path stays all stock code, to be the reference
            use_tree(model)
        model.name_or_path = model.config.name_or_path = self.name
        return model

    def load_from(self, folder: Path, **options: Any) -> PreTrainedModel:
        """On a GPU, transformers would by default download kernels from the Hub, and fail without a network."""
        return AutoModelForCausalLM.from_pretrained(
            folder, dtype=self.dtype, device_map={"": self.device}, use_kernels=False, **options
        )

    def check_adapter(self, adapter: AdapterConfig) -> PeftModel:
        """Try the adapter on a model that has no weights, which takes no time, and return that."""
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(self.folder))
            adapted = self._adapted(model, adapter, [])
        if not adapter.train_markers and (untrained := self._untrained_markers(model)):
            raise FctrainError(
                f"{self.name} was never trained on {', '.join(untrained)}, and LoRA cannot teach it to write them. "
                "Set adapter.train_markers=true to train their rows, or use the model's instruct version."
            )
        return adapted

    def _untrained_markers(self, model: PreTrainedModel) -> list[str]:
        ids = markers.marker_ids(self.tokenizer, self.encoder.dialect)
        own = {token: index for token, index in ids.items() if token not in self.added_tokens}
        return markers.untrained_markers(self.folder, markers.table_names(model), own)

    def with_new_adapter(self, adapter: AdapterConfig, seed: int) -> PeftModel:
        model = self.load()
        ids = markers.marker_ids(self.tokenizer, self.encoder.dialect)
        fresh = [*self.added_tokens, *(self._untrained_markers(model) if adapter.train_markers else ())]
        torch.manual_seed(seed)
        adapted = self._adapted(model, adapter, [ids[token] for token in (ids if adapter.train_markers else fresh)])
        markers.start_rows(adapted, self.tokenizer, fresh)
        return self._ready(adapted)

    def _adapted(self, model: PreTrainedModel, adapter: AdapterConfig, rows: list[int]) -> PeftModel:
        targets, tables = adapter.target_modules, markers.table_names(model)
        config = LoraConfig(
            task_type="CAUSAL_LM",
            r=adapter.rank,
            lora_alpha=adapter.alpha,
            lora_dropout=adapter.dropout,
            target_modules=targets if isinstance(targets, str) else list(targets),
            trainable_token_indices=(rows if len(tables) == 1 else dict.fromkeys(tables, rows)) if rows else None,
        )
        try:
            adapted = get_peft_model(model, config)
        except ValueError as error:
            raise FctrainError(f"adapter.target_modules does not fit {self.name}: {error}") from error
        if not rows and not isinstance(adapted.get_output_embeddings(), torch.nn.Linear):
            raise FctrainError("adapter.target_modules must not name the output head.")
        return adapted

    def with_adapter(self, folder: Path) -> PeftModel:
        return self._ready(PeftModel.from_pretrained(self.load(), folder, is_trainable=True, torch_device="cpu"))

    def _ready(self, model: PeftModel) -> PeftModel:
        if not hasattr(head := model.get_output_embeddings(), "bias"):  # TRL asks PEFT's wrapper of trained rows for it
            head.bias = head.token_adapter.base_layer.bias
        return model

    def for_generation(self, adapter: Path | None) -> torch.nn.Module:
        model = self.with_adapter(adapter) if adapter else self.load()
        # Merging is faster, but in 16 or 4 bits it would round away a DPO round's small update.
        if adapter and self.dtype == torch.float32 and not self.quantized:
            model = model.merge_and_unload()
        if self.device.type == "cpu":
            _store_by_column(model)
        return model.eval()

    def fingerprint(self) -> str:
        """Hashes the vocabulary, and the end of each weights file: enough to notice a swap, without reading it all."""
        digest = hashlib.sha256(repr(sorted(self.tokenizer.get_vocab().items())).encode())
        for path in sorted([*self.folder.glob("*.safetensors"), *self.folder.glob("pytorch_model*.bin")]):
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _SAMPLED_BYTES))
                digest.update(file.read())
        return digest.hexdigest()


def _nf4(dtype: torch.dtype) -> BitsAndBytesConfig:
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )


def _store_by_column(model: torch.nn.Module) -> None:
    """On a CPU, the product of a few rows and a weight matrix is about twice as fast with this layout."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.weight = torch.nn.Parameter(layer.weight.detach().T.contiguous().T, requires_grad=False)


def save_adapter(model: PeftModel, folder: Path) -> None:
    config = model.peft_config["default"]
    if isinstance(config.target_modules, set):  # or the file's bytes would depend on the process's hash seed
        config.target_modules = sorted(config.target_modules)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # PEFT's blank model card


def free_memory() -> None:
    """A model is part of reference cycles, as with its trainer, and must be gone before the next one is loaded."""
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def if_out_of_memory(work: str, advice: str) -> Iterator[None]:
    """Only CUDA's allocator has an error class of its own. cuBLAS and the CPU's raise a plain RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if not re.search("out of memory|ALLOC_FAILED|can't allocate memory", str(error)):
            raise
        raise FctrainError(f"{work} ran out of memory. {advice}") from error


def _dtype(setting: str, device: torch.device) -> torch.dtype:
    if setting in ("auto", "fastest") and device.type == "cuda":
        halved = torch.cuda.is_bf16_supported(including_emulation=False)
    elif setting == "fastest":  # without these instructions, bfloat16 is many times slower than float32
        halved = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    else:
        halved = setting == "bfloat16"
    return torch.bfloat16 if halved else torch.float32


def open_model(config: ModelConfig, device: torch.device, *, tree: bool, weights: bool = True) -> BaseLM:
    """Fetch and check a model's files. No weights are loaded yet."""
    dialect = DIALECTS[config.dialect]
    tokenizer, added = open_tokenizer(config.name, config.revision, dialect)
    folder = model_folder(config.name, config.revision, weights=weights)
    try:
        architecture = AutoConfig.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise FctrainError(f"{config.name} is not a model that transformers can load: {error}") from error
    if config.max_length > (limit := getattr(architecture, "max_position_embeddings", config.max_length)):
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
        dtype=_dtype(config.dtype, device),
        tree=tree,
        added_tokens=tuple(added),
        quantized=config.quantization is not None,
    )
