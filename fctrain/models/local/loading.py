"""Reading a model's files without running any code that comes with them.

A model or an adapter may come from anyone, so every file of one is opened through this module. Left to its defaults,
transformers would offer to run Python from the model's folder, and would download kernels from the Hub. Pickled weights
are read with torch's `weights_only` loader, which builds tensors and calls nothing else.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub import snapshot_download
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from fctrain.errors import FctrainError
from fctrain.files import read_json
from fctrain.models.local.hub_kernels import import_bitsandbytes_offline

import_bitsandbytes_offline()

ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # PEFT reads the first of these that exists.
_LIBRARY_IMPLEMENTATIONS = (None, "eager", "sdpa", "batched_mm", "grouped_mm")
# What torch and the libraries raise for a file that is cut short, or does not hold what it should.
_FILE_ERRORS = (OSError, EOFError, ValueError, TypeError, KeyError, SafetensorError, UnpicklingError)


def model_folder(name: str, revision: str | None, *, weights: bool) -> Path:
    """Returns the folder of a model, which is downloaded first if `name` is a Hub name and not a local folder.

    A download holds the configuration and the tokenizer, and with `weights` the safetensors files. It holds no Python.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    patterns = ["*.json", "*.jinja", "*.txt", "*.model"]
    if weights:
        patterns.append("*.safetensors")
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise FctrainError(f"The model {name} is not a folder, and cannot be downloaded: {_one_line(error)}") from error


def load_model_config(folder: Path) -> PreTrainedConfig:
    """Reads a model's config.json. If that names a kernel to download, transformers' own code is used in its place."""
    with _explain_errors(folder, "the model's configuration"):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config._attn_implementation not in _LIBRARY_IMPLEMENTATIONS:
        config._attn_implementation = None
    if config._experts_implementation not in _LIBRARY_IMPLEMENTATIONS:
        config._experts_implementation = None
    return config


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    with _explain_errors(folder, "a tokenizer"):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_weights(auto_class: Any, folder: Path, **options: Any) -> PreTrainedModel:
    """Loads the model in `folder` with an auto class of transformers. `options` are passed to `from_pretrained`."""
    config = load_model_config(folder)
    with _explain_errors(folder, "the model's weights"):
        return auto_class.from_pretrained(
            folder, config=config, trust_remote_code=False, weights_only=True, use_kernels=False, **options
        )


def build_without_weights(auto_class: Any, folder: Path) -> PreTrainedModel:
    """Builds the model in `folder` on torch's meta device, which reads no weights and takes no memory."""
    config = load_model_config(folder)
    with _explain_errors(folder, "the model's architecture"), torch.device("meta"):
        return auto_class.from_config(config, trust_remote_code=False)


def open_safetensors(path: Path) -> Any:
    """Opens a safetensors file for a `with` block. Opening it checks its header against its length."""
    with _explain_damage(path):
        return safe_open(path, "pt")


def check_adapter_files(folder: Path) -> Path:
    """Raises a FctrainError that names the file if a file of the adapter is missing, damaged or cut short.

    Returns the path of the adapter's weights.
    """
    config_path = folder / ADAPTER_CONFIG
    with _explain_damage(config_path):
        settings = read_json(config_path)
        if not isinstance(settings, dict) or not settings.get("peft_type"):
            raise ValueError("it has no peft_type")
        if settings.get("megatron_config"):  # PEFT would import the module that the file names in `megatron_core`.
            raise FctrainError(f"{config_path} is for Megatron, and names a module to import. fctrain imports none.")
        PeftConfig.from_pretrained(folder)

    weights = next((folder / name for name in _ADAPTER_WEIGHTS if (folder / name).exists()), None)
    if weights is None:  # PEFT would look for a Hub repository with the folder's name.
        raise FctrainError(f"{folder / _ADAPTER_WEIGHTS[0]} is missing. Replace it with a whole copy.")
    if weights.suffix == ".safetensors":
        with open_safetensors(weights):
            pass
    else:
        with _explain_damage(weights):
            torch.load(weights, map_location="meta", weights_only=True)
    return weights


def attach_adapter(model: PreTrainedModel, folder: Path, *, trainable: bool = False) -> PeftModel:
    """Puts the adapter that is saved in `folder` on the model. It must hold every weight that its config describes."""
    weights = check_adapter_files(folder)
    try:
        return PeftModel.from_pretrained(
            model, folder, is_trainable=trainable, torch_device="cpu", strict_adapter_check="error"
        )
    except torch.OutOfMemoryError:
        raise
    except (*_FILE_ERRORS, RuntimeError) as error:
        raise FctrainError(
            f"{weights} does not fit its {ADAPTER_CONFIG}, or the model {model.name_or_path}: {_one_line(error)}"
        ) from error


@contextmanager
def _explain_errors(folder: Path, part: str) -> Iterator[None]:
    try:
        yield
    except _FILE_ERRORS as error:
        if "trust_remote_code" in str(error):
            raise FctrainError(
                f"The model in {folder} needs Python code of its own, which fctrain never runs. "
                "Use a model whose architecture and tokenizer are built into transformers."
            ) from error
        raise FctrainError(f"Cannot load {part} from {folder}: {_one_line(error)}") from error


@contextmanager
def _explain_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_FILE_ERRORS, RuntimeError) as error:
        raise FctrainError(
            f"{path} is damaged or incomplete ({_one_line(error)}). Replace it with a whole copy."
        ) from error


def _one_line(error: Exception) -> str:
    """Returns a library's error message as one short line, to be quoted in a FctrainError.

    The message for a refused pickle file is replaced, because torch's own advises turning the protection off.
    """
    if isinstance(error, UnpicklingError):
        return "it is not a file of plain tensors"
    return " ".join(str(error).split())[:400]
